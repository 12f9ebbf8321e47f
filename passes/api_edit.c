// The part of irc_pass.h that builds, infers and replaces ops. It checks what the rewriter beneath it only asserts.
#include "ir/infer.h"
#include "ir/print.h"
#include "ir/text/read_formula.h"
#include "passes/pass.h"

static bool is_live(Module *module, const Value *value, const char *role) {
    if (!value)
        return misuse(module, "%s is null", role);
    return !value->op || value->op->block || misuse(module, "%s belongs to an op that has been erased", role);
}

static bool fill_in(Op *op, int count, Value *const *operands, const char *attributes) {
    Module *module = op->module;
    if (op->kind == OP_UNKNOWN || is_core(op))
        return misuse(module, "there is no op named '%s' to build", op->name);
    if (has_trait(op, IS_BOUNDARY | IS_CONTROL_FLOW | IS_PARAMETER))
        return misuse(module, "a pattern cannot build %s", op->name);
    for (int i = 0; i < count; i++) {
        if (operands[i] && !is_live(module, operands[i], "an operand"))
            return false;
        op_add_operand(op, operands[i]);
    }
    for (int i = 0; i < signature_count(op->kind->results); i++)
        op_add_result(op, (Type){0});
    FormulaReader reader = {.module = module};
    formula_start(&reader, (Passage){attributes, op->location, false});
    return read_attributes(&reader, op);
}

irc_value *irc_build_op(irc_rewriter *rewriter, const char *name, int operand_count, irc_value *const *operands,
                        const char *attributes, ...) {
    Module *module = rewriter->module;
    if (module->errors || (module->is_lowered && !misuse(module, "%s cannot be built after lower_to_core", name)))
        return NULL;
    WITH_ARGUMENTS(attributes,
                   const char *text = attributes ? arena_vprintf(&module->arena, attributes, arguments) : "");
    Op *op = build_op(rewriter, op_kind_named(module, name)), *before = op->previous;
    op->name = op->location.op_name = module_text(module, "%s", name);
    if (!fill_in(op, operand_count, operands, text) || !infer_new_op(op))
        return NULL;
    for (Op *made = before ? before->next : op->block->first; made != op->next; made = made->next)
        made->location = rewriter->location; // attributes that stood for operands have become ops too
    return result(op, 0);
}

// Before the lowering, an extent that is spelt differently is no fault: inference takes it on to the users.
static bool may_stand_for(const Value *value, const Value *replacement) {
    const Type *a = &value->type, *b = &replacement->type;
    if (module_of(value)->is_lowered || a->kind != b->kind || a->dtype != b->dtype || a->shape.rank != b->shape.rank)
        return type_equal(a, b);
    for (int i = 0; i < a->shape.rank; i++)
        if (a->shape.dims[i] != b->shape.dims[i] && dim_is_constant(dim_sub(a->shape.dims[i], b->shape.dims[i])))
            return false;
    return a->items.count == b->items.count;
}

bool irc_replace_uses(irc_rewriter *rewriter, irc_value *value, irc_value *replacement) {
    Module *module = rewriter->module;
    if (module->errors || !is_live(module, value, "the value to replace") ||
        !is_live(module, replacement, "the replacement"))
        return false;
    if (value == replacement || !may_stand_for(value, replacement))
        return misuse(module, "%%%s is %s, but is replaced by %s", value_name(value), type_of(value),
                      value == replacement ? "itself" : type_of(replacement));
    if (!module->is_lowered)
        module->dialect->note_replacement(value, replacement);
    replace_uses(value, replacement);
    // Later patterns must not build on types that were inferred from the old value.
    bool is_stale = value->contents || value->type.kind != TYPE_TENSOR || !type_equal(&value->type, &replacement->type);
    return module->is_lowered || !is_stale || infer_block(module->body);
}

bool irc_erase_op(irc_rewriter *rewriter, irc_op *op) {
    if (rewriter->module->errors || !op || !op->block)
        return misuse(rewriter->module, "the op to erase is %s", op ? "erased already" : "null");
    if (has_trait(op, IS_BOUNDARY | IS_YIELD) ||
        (op->blocks.count && block_encloses(op->blocks.items[0], rewriter->block)) ||
        (op->blocks.count > 1 && block_encloses(op->blocks.items[1], rewriter->block)))
        return misuse(rewriter->module, "a pattern cannot erase %s", op->name);
    if (used_result(op))
        return misuse(rewriter->module, "%s is erased while its result is in use", op->name);
    if (rewriter->before == op)
        rewriter->before = op->next;
    op_erase(op);
    return true;
}

bool irc_replace_op(irc_rewriter *rewriter, irc_op *op, irc_value *replacement) {
    return irc_replace_uses(rewriter, irc_result(op, 0), replacement) &&
           (used_result(op) || irc_erase_op(rewriter, op));
}

bool take_shape(Module *module, int rank, const Dim *const *dims, Shape *shape) {
    *shape = (Shape){0};
    if (rank < 0 || rank > MAX_RANK)
        return misuse(module, "a rank of %d is out of range", rank);
    for (int i = 0; i < rank; i++)
        if (!dims[i])
            return misuse(module, "extent or index %d is null", i);
    *shape = shape_of(rank, dims);
    return true;
}

static bool is_being_inferred(const Op *op) {
    return op && ((op->kind->expand && op->module->focus == op) ||
                  misuse(op->module, "only an op's inference states its types and needs"));
}

bool irc_set_result(irc_op *op, int index, irc_dtype dtype, int rank, const irc_dim *const *extents) {
    Shape shape;
    if (!is_being_inferred(op) || !take_shape(op->module, rank, extents, &shape))
        return false;
    if (!is_dtype(dtype) || index < 0 || rank == MAX_RANK)
        return misuse(op->module, "irc_set_result is given a dtype, an index or a rank that does not exist");
    return require_extents(op, shape) && set_result(op, index, (DType)dtype, shape);
}

static bool require_relation(Op *op, Relation relation, const Dim *a, const Dim *b, const char *message) {
    Shape both;
    return is_being_inferred(op) && take_shape(op->module, IRC_DIMS(a, b), &both) &&
           require(op, (Check){relation, a, b, .message = module_text(op->module, "%s", message)});
}

bool irc_require_equal(irc_op *op, const irc_dim *a, const irc_dim *b, const char *message) {
    return require_relation(op, CHECK_EQUAL, a, b, message);
}

bool irc_require_at_most(irc_op *op, const irc_dim *a, const irc_dim *b, const char *message) {
    return require_relation(op, CHECK_AT_MOST, a, b, message);
}

static bool may_use_expr(const irc_rewriter *rewriter, const Expr *expr) {
    Module *module = rewriter->module;
    if (module->errors || !expr)
        return misuse(module, "the expression is null");
    if (!module->is_lowered && !current_pass(module)->is_expanding)
        return misuse(module, "core ops cannot be built before lower_to_core, except in the lowering of an op");
    FOR_ALL (node, expr_nodes(expr))
        if ((*node)->kind == EXPR_LOAD && !is_live(module, (*node)->tensor, "a tensor that is loaded"))
            return false;
    return true;
}

static Value *verified(Value *value) { return infer_op(value->op) ? value : NULL; }

irc_value *irc_build_map(irc_rewriter *rewriter, int rank, const irc_dim *const *extents, const irc_expr *body) {
    Shape shape;
    if (!may_use_expr(rewriter, body) || !take_shape(body->module, rank, extents, &shape))
        return NULL;
    return verified(build_map(rewriter, shape, body));
}

irc_value *irc_build_reduce(irc_rewriter *rewriter, const char *combiner, int rank, const irc_dim *const *extents,
                            int space_rank, const irc_dim *const *space, const irc_expr *body) {
    Shape outer, inner;
    if (!may_use_expr(rewriter, body) || !take_shape(body->module, rank, extents, &outer) ||
        !take_shape(body->module, space_rank, space, &inner) ||
        !(text_is_one_of(combiner, "add mul min max") || misuse(body->module, "'%s' is not a combiner", combiner)))
        return NULL;
    return verified(build_reduce(rewriter, expr_kind_named(combiner), outer, inner, body));
}

bool irc_op_set_expr(irc_rewriter *rewriter, irc_op *op, const char *name, const irc_expr *expr) {
    const Expr *old = irc_attr_expr(op, name);
    if (!may_use_expr(rewriter, expr) || !old || !op->block)
        return misuse(rewriter->module, "the op to change is null or erased");
    if (old->dtype != expr->dtype)
        return misuse(op->module, "its %s gives %s, but is replaced by one that gives %s", name, dtype_name(old->dtype),
                      dtype_name(expr->dtype));
    op_set_expr(op, attr_find(op, name)->name, expr);
    return infer_op(op);
}
