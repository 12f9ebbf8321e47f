// A step of decoding has one query for each head, and so would occupy few blocks. This has several blocks share out the
// keys, each giving its sums with their peak and total, and a map that joins those. With many queries there is one
// part.
#include "passes/cuda/ops.h"

#include <math.h>

enum {
    MOST_PARTS = 16,
    PART_KEYS = 64, // the fewest that are worth a part
    MANY_KEYS = 4 * PART_KEYS,
    FEW_QUERIES = 16,
    ENOUGH_HEADS = 256, // to fill the GPU
};

static Value *build_parts(Builder *b, const Op *op, const Dim *parts) {
    Shape out = shape(result(op, 0));
    int columns = (int)attr_int(op, "column_axis");
    Shape extents = shape_insert(shape_with(out, columns, dim_plus(dim_times(out.dims[columns], 2), 2)), 0, parts);
    Op *split = build_op(b, OP_CUDA_ATTENTION);
    op_add_result(split, tensor_type(DT_F32, extents));
    FOR_EACH (attr, op->attrs)
        if (attr->kind != ATTR_EXPR)
            attr_set(split, *attr);
    static const char *const names[] = {"query", "key", "score", "value"};
    for (int i = 0; i < COUNT(names); i++) {
        Shape space = attr_shape(op, module_text(op->module, "%s_space", names[i]));
        const Dim *indices[MAX_AXES] = {0};
        for (int axis = 0; axis < out.rank + space.rank; axis++)
            indices[axis] = dim_index(axis + 1, axis < out.rank ? extents.dims[axis + 1] : space.dims[axis - out.rank]);
        const char *body = module_text(op->module, "%s_body", names[i]);
        op_set_expr(split, body, expr_substitute(attr_expr(op, body), indices));
    }
    set_epilogue(split, expr_result(op->module, DT_F32));
    set_int(split, "query_axis", attr_int(op, "query_axis") + 1);
    set_int(split, "column_axis", columns + 1);
    set_bool(split, "in_parts", true);
    give_reason(split, "generated: attention of few queries, whose keys several blocks share out");
    return result(split, 0);
}

static const Expr *if_present(const Value *parts, int part, const Expr *then, double otherwise) {
    const Expr *exists = expr_less(dim_like(extent(parts, 0), part), extent(parts, 0));
    return part ? expr_guard(exists, then, expr_like(then, otherwise)) : then;
}

static const Expr *joined(const Op *op, Value *parts) {
    enum { SUM, FLOORS, PEAK, TOTAL, FIGURES };
    int axis = (int)attr_int(op, "column_axis"), most = (int)fmin((double)extent(parts, 0)->facts.high, MOST_PARTS);
    Shape at = indices_of(result(op, 0));
    const Dim *width = extent(result(op, 0), axis), *ends = dim_times(width, 2);
    const Dim *columns[] = {at.dims[axis], dim_add(at.dims[axis], width), ends, dim_plus(ends, 1)};
    const Expr *figures[MOST_PARTS][FIGURES], *peak = NULL, *sum = NULL, *total = NULL;
    for (int part = 0; part < most; part++) {
        for (int i = 0; i < FIGURES; i++) {
            const Expr *load = expr_load(parts, shape_insert(shape_with(at, axis, columns[i]), 0, constant(op, part)));
            figures[part][i] = if_present(parts, part, load, i == PEAK ? -INFINITY : 0);
        }
        peak = peak ? expr_max(peak, figures[part][PEAK]) : figures[part][PEAK];
    }
    for (int part = 0; part < most; part++) {
        const Expr *const *own = figures[part];
        const Expr *weight =
            expr_select(expr_eq(own[PEAK], peak), expr_like(peak, 1), expr_exp(expr_sub(own[PEAK], peak)));
        const Expr *own_sum = expr_add(expr_mul(weight, own[SUM]), own[FLOORS]),
                   *own_total = expr_mul(weight, own[TOTAL]);
        sum = sum ? expr_add(sum, own_sum) : own_sum;
        total = total ? expr_add(total, own_total) : own_total;
    }
    const Expr *zero = expr_like(sum, 0), *has_keys = expr_less(constant(op, 0), attr_shape(op, "score_space").dims[0]);
    const Expr *inverse = expr_select(expr_eq(total, zero), expr_like(sum, NAN), expr_div(expr_like(sum, 1), total));
    return expr_select(has_keys, expr_mul(sum, inverse), zero);
}

// As in self-attention, where a mask may broadcast the length.
static bool is_as_long(const Dim *keys, const Dim *queries) {
    const Atom *atom = dim_as_atom(keys);
    return keys == queries ||
           (atom && atom->kind == ATOM_BROADCAST && (atom->args[0] == queries || atom->args[1] == queries));
}

static bool split(Builder *b, Op *op, void *context) {
    Shape out = shape(result(op, 0));
    uint32_t tile_axes = 1U << attr_int(op, "query_axis") | 1U << attr_int(op, "column_axis");
    const Dim *queries = out.dims[attr_int(op, "query_axis")], *keys = attr_shape(op, "score_space").dims[0];
    if (attr_bool(op, "in_parts") || out.rank + 1 >= MAX_RANK || is_as_long(keys, queries) ||
        is_as_long(queries, keys) || queries->facts.low > FEW_QUERIES || keys->facts.high < MANY_KEYS)
        return irc_decline(b, "it has many queries, few keys, or as many of each");
    if (typical_value(volume(op->module, shape_drop(out, tile_axes))) >= ENOUGH_HEADS)
        return irc_decline(b, "it has heads enough to fill the GPU");
    const Dim *one = constant(op, 1), *wanted = dim_ceil_div(keys, constant(op, PART_KEYS));
    const Dim *parts = dim_if_negative(dim_sub(constant(op, FEW_QUERIES), queries), one,
                                       dim_min(dim_max(wanted, one), constant(op, MOST_PARTS)));
    const Expr *mixed = joined(op, build_parts(b, op, parts));
    return irc_replace_op(b, op,
                          build_map(b, out, expr_replace(epilogue_of(op), expr_result(op->module, DT_F32), mixed)));
}

bool split_attention(Module *module) { return irc_apply_once(module, "cuda.attention", split, NULL); }
