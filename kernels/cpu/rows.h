// What the descriptions of the kernels that search rows share.
#pragma once

#include "passes/kernel.h"

// The loops over `rows` come first, and those over the `steps` of each row follow. Says whether the load reads its
// tensor as if that had the three `extents` of some of the rows' axes, all the steps, and the other axes.
static inline bool reads_as_rows(const Expr *load, Shape rows, Shape steps, Shape *extents) {
    DimPool *pool = &load->module->dims;
    for (int split = rows.rank; load->kind == EXPR_LOAD && split >= 0; split--) {
        Shape outer = shape_range(rows, 0, split), inner = shape_range(rows, split, rows.rank);
        Shape at = SHAPE(shape_offset(pool, outer, shape_indices(outer, 0)),
                         shape_offset(pool, steps, shape_indices(steps, rows.rank)),
                         shape_offset(pool, inner, shape_indices(inner, split)));
        *extents = SHAPE(shape_count(pool, outer), shape_count(pool, steps), shape_count(pool, inner));
        if (shape_offset(pool, *extents, at) == load_offset(load))
            return true;
    }
    return false;
}
