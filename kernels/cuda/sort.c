// A GPU's sort needs room for whole rows, however few places are wanted. Booleans need no sort.
#include "passes/cuda/ops.h"
#include "passes/kernel.h"

// A running count of the flags that come first gives every flag its place.
static Value *place_flags(Builder *b, const Op *op) {
    Value *flags = operand(op, 0);
    Shape extents = shape(result(op, 0)), at = shape_indices(shape(flags), extents.rank);
    int last = extents.rank - 1;
    const Expr *leading = expr_constant(b->module, DT_BOOL, (Scalar){attr_bool(op, "descending")});
    Value *counts = build_scan(b, EXPR_ADD, shape(flags), expr_cast(expr_eq(load_element(flags), leading), DT_I64));
    const Expr *count = expr_load(counts, at), *index = expr_dim(at.dims[last]), *none = expr_like(count, -1);
    const Expr *all = expr_load(counts, shape_with(at, last, dim_plus(extent(flags, last), -1)));
    const Expr *place = expr_select(expr_eq(expr_load(flags, at), leading), expr_add(count, none),
                                    expr_add(all, expr_sub(index, count)));
    const Expr *row = expr_dim(shape_offset(&b->module->dims, extents, shape_with(at, last, constant(op, 0))));
    const Expr *target = expr_select(expr_lt(place, expr_dim(extents.dims[last])), expr_add(row, place), none);
    return build_scatter(b, extents, expr_like(index, 0), shape(flags), 0, target, index);
}

static bool build(Builder *b, Op *op, void *context) {
    Value *keys = operand(op, 0), *out = result(op, 0);
    if (dtype(keys) == DT_BOOL)
        return irc_replace_op(b, op, place_flags(b, op));
    Value *order = build_gpu_sort(b, keys, shape_last(shape(out)), attr_bool(op, "descending"));
    return irc_replace_op(
        b, op,
        shape_equal(shape(out), shape(keys)) ? order : build_map(b, shape(out), expr_load(order, indices_of(out))));
}

static const KernelKind whole_sort = {"whole_sort", ON_GPU, "core.sort", .build = build};

EXTENSION(registry) { add_kernel(registry, &whole_sort); }
