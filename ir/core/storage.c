#include "ir/core/storage.h"

#include "ir/core/group.h"

const Expr *home_of(const Value *value) {
    const Op *op = is_group(value->op) ? last_member(value->op) : value->op;
    return op ? expr_if_any(attr_find(op, "home")) : NULL;
}

static const Expr *load_from_owner(const Expr *expr, void *context) {
    const Expr *home = expr->kind == EXPR_LOAD ? home_of(expr->tensor) : NULL;
    return home ? expr_inline(as_stored(home), expr) : expr;
}

const Expr *as_stored(const Expr *expr) { return expr_rewrite(expr, load_from_owner, NULL); }

const Expr *storage_of(Value *value) { return home_of(value) ? as_stored(home_of(value)) : load_element(value); }

bool is_dense(Value *value) {
    return !home_of(value) || (stored_offset(value) == load_offset(load_element(value)) &&
                               element_count(value) == element_count(owner_of(value)));
}

static bool is_single(const Value *value, int axis) { return extent(value, axis)->facts.high <= 1; }

const Dim *stored_stride(Value *value, int axis) {
    return is_single(value, axis) ? dim_like(extent(value, axis), 1) : dim_stride(stored_offset(value), axis);
}

const Dim *pitch_of(Value *value, int first) {
    for (int axis = rank(value) - 2; axis >= first && home_of(value); axis--)
        if (!is_single(value, axis))
            return stored_stride(value, axis);
    return shape_last(shape(value));
}

bool has_pitch(const Value *value, const Dim *offset, int first) {
    const Dim *wanted = dim_like(offset, 1);
    for (int axis = rank(value) - 1; axis >= first; axis--) {
        const Dim *stride = is_single(value, axis) ? wanted : dim_stride(offset, axis);
        if (!is_single(value, axis) && (!stride || stride->facts.axes || (wanted && stride != wanted)))
            return false;
        wanted = axis == rank(value) - 1 || !stride ? NULL : dim_mul(stride, extent(value, axis));
    }
    return true;
}

Atoms launch_symbols(Arena *arena, const Op *op) {
    Atoms symbols = op_symbols(arena, op);
    FOR_EACH (value, op->operands)
        if (home_of(*value))
            dim_collect_symbols(arena, stored_offset(*value), &symbols);
    FOR_EACH (block, op->blocks)
        FOR_OPS (member, *block)
            FOR_ALL (symbol, op_symbols(arena, member))
                dim_collect_symbols(arena, (*symbol)->dim, &symbols);
    return symbols;
}

// A piece of a concat that is one element long is loaded only where the result's index is its own.
static bool lies_at_home(const Expr *load, Value *alias) {
    Shape own = indices_of(alias), at;
    const Dim *indices[MAX_AXES] = {0};
    if (!load_position(load, &at) || owner_of(load->tensor) != owner_of(alias))
        return false;
    for (int i = 0; i < at.rank && at.rank == own.rank; i++)
        if (is_single(load->tensor, i) && at.dims[i]->facts.axes && dim_is_constant(dim_sub(own.dims[i], at.dims[i])))
            indices[i] = dim_sub(own.dims[i], at.dims[i]);
    const Dim *offset = load_offset(as_stored(load));
    return offset && dim_substitute(offset, indices) == dim_substitute(stored_offset(alias), indices);
}

static bool verify_alias(Op *op) {
    if (!verify_expressions(op))
        return false;
    FOR_ALL (node, expr_nodes(body_of(op)))
        if ((*node)->kind == EXPR_LOAD && !lies_at_home(*node, result(op, 0)))
            return op_error(op, "its body loads elements that do not lie at its home");
    return true;
}

OP(CORE_ROOM, "core.room", "", "", "out", NULL, .traits = IS_CORE | IS_CHOSEN)
OP(CORE_ALIAS, "core.alias", "...", "body:expr home:expr", "out", verify_alias, .traits = IS_CORE | IS_CHOSEN)
