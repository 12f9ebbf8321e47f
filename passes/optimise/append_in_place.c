// An output that is an input with more rows after it, as a decoder's cache is, becomes a scatter of the new rows alone
// into memory that has room for more. That holds while the output is fed back to the input, which only the run knows:
// otherwise there is no spare room, and the scatter writes the old rows too. runtime/caches.c is the other half.
#include "passes/inlining.h"

// The room grows by so many rows at a time, and only then is the cache copied.
enum { GROWTH = 128 };

static const Expr *along(const Op *map, int axis, const Dim *index) {
    const Dim *indices[MAX_AXES] = {0};
    indices[axis] = index;
    return expr_substitute(body_of(map), indices);
}

static bool loads_from(const Expr *expr, const Value *tensor) {
    FOR_ALL (node, expr_nodes(expr))
        if ((*node)->kind == EXPR_LOAD && (*node)->tensor == tensor)
            return true;
    return false;
}

// An input that is fed back has the output's fixed extents, even where the program leaves its own open.
static bool is_alike_across(const Value *input, const Value *out, int axis) {
    for (int i = 0; i < rank(out); i++) {
        bool becomes_fixed = dim_is_constant(extent(out, i)) && !dim_is_constant(extent(input, i));
        if (i != axis && extent(input, i) != extent(out, i) && !becomes_fixed)
            return false;
    }
    return true;
}

static bool extends(const Op *map, Value *input, int axis) {
    const Value *out = result(map, 0);
    const Dim *old = extent(input, axis), *added = dim_sub(extent(out, axis), old);
    return !dim_is_constant(old) && !added->facts.late && added->facts.low >= 0 && added->facts.high > 0 &&
           is_alike_across(input, out, axis) &&
           along(map, axis, dim_index(axis, old)) ==
               expr_load(input, shape_indices(shape_with(shape(out), axis, old), 0)) &&
           !loads_from(along(map, axis, dim_add(old, dim_index(axis, added))), input);
}

Value *extended_input(const Op *map, int *axis) {
    const Value *out = result(map, 0);
    int outputs = 0;
    FOR_EACH (user, out->users)
        outputs += is_output(*user);
    if (map->kind != OP_CORE_MAP || outputs != 1 || body_of(map)->kind != EXPR_GUARD || rank(out) >= MAX_RANK - 1)
        return NULL;
    FOR_EACH (input, map->operands)
        for (*axis = 0; is_input((*input)->op) && rank(*input) == rank(out) && *axis < rank(out); ++*axis)
            if (sole_user(*input) == map && extends(map, *input, *axis))
                return *input;
    return NULL;
}

static Value *build_append(Builder *b, const Op *map, const Dim *old, int axis, const Dim *is_fed_back) {
    Shape extents = shape(result(map, 0));
    const Dim *length = extents.dims[axis], *test = dim_plus(is_fed_back, -1);
    const Dim *first = dim_if_negative(test, constant(map, 0), old);
    const Dim *rounded = dim_times(dim_ceil_div(length, constant(map, GROWTH)), GROWTH);
    Shape room = shape_with(extents, axis, dim_if_negative(test, length, rounded));
    Shape space = shape_with(extents, axis, dim_sub(length, first)), at = shape_indices(space, extents.rank);
    at.dims[axis] = dim_add(at.dims[axis], first);
    const Dim *indices[MAX_AXES] = {0};
    for (int i = 0; i < at.rank; i++)
        indices[i] = at.dims[i];
    const Expr *body = expr_substitute(body_of(map), indices);
    Value *grown = build_scatter(b, room, expr_zero(b->module, body->dtype), space, 0,
                                 expr_dim(offset_in(b->module, room, at)), body);
    leave_unfilled(grown->op);
    give_reason(grown->op, "a cache: while it is fed back, only the new rows are written");
    return grown;
}

static bool append(Builder *b, Op *output, void *context) {
    Value *out = operand(output, 0);
    int axis;
    Value *input = defined_by(out, OP_CORE_MAP) ? extended_input(out->op, &axis) : NULL;
    if (!input)
        return irc_decline(b, "it is not an input, which nothing else uses, with more along an open extent");
    const char *name = attr_text(input->op, "name");
    const Dim *is_fed_back = dim_input_symbol(&b->module->dims, name, rank(input));
    Op *map = out->op;
    Builder before = builder_before(map);
    Value *grown = build_append(&before, map, extent(input, axis), axis, is_fed_back);
    set_dims(input->op, "fed_back", SHAPE(is_fed_back));
    set_string(output, "extends", name);
    set_int(output, "axis", axis);
    set_dims(output, "extents", shape(out));
    op_set_operand(output, 0, grown);
    op_set_expr(map, "body", expr_load(grown, indices_of(out)));
    return true;
}

bool append_in_place(Module *module) { return irc_apply_once(module, "core.output", append, NULL); }
