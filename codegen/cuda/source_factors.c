// How a kernel reads the operands that it multiplies in fragments; see kernels/cuda/staging.cuh.
#include "codegen/cuda/source.h"

// The cast goes inside a guard, where it cancels that of a load. The elements then reach shared memory untouched.
static const Expr *narrow(const Expr *expr, DType half) {
    if (expr->kind == EXPR_GUARD)
        return expr_guard(expr->args[0], narrow(expr->args[1], half), narrow(expr->args[2], half));
    return expr_cast(expr, half);
}

const Expr *as_factor(const Op *op, const Expr *element) {
    return factor_bytes(op) == 2 ? narrow(element, attr_dtype(op, "factors")) : element;
}

int dividing_lanes(int64_t count, int most) { return count % most ? dividing_lanes(count, most / 2) : most; }

static bool moves_along(const Expr *element, int axis) {
    bool moves = false;
    FOR_ALL (node, expr_nodes(element)) {
        const Dim *stride = (*node)->kind == EXPR_LOAD ? load_stride(*node, axis) : NULL;
        moves |= stride && dim_is(stride, 1);
    }
    return moves;
}

Reading choose_reading(const Expr *element, int along, const Dim *width, int down) {
    Lanes lanes = {along, dividing_lanes(dim_value(width), ACCESS_BYTES / dtype_size(element->dtype)), width, 0};
    while (lanes.lanes > 1 && !(suits_lanes(element, lanes) && moves_whole_packs(element, lanes, ~0U)))
        lanes.lanes /= 2;
    return (Reading){lanes,
                     lanes.lanes == 1 && down >= 0 && !moves_along(element, along) && moves_along(element, down)};
}

const char *reading_code(Source *s, Reading reading) {
    return arena_printf(s->arena, "%d, %s", reading.lanes.lanes, reading.is_downwards ? "true" : "false");
}
