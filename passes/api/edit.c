// The part of irc_pass.h that builds, infers, changes and replaces ops.
#include "ir/infer.h"
#include "ir/paddle/family.h"
#include "ir/print.h"
#include "ir/text/read_formula.h"
#include "passes/api/api.h"

// Dead code removal also takes single results and arguments from branches and loops.
bool is_erased(const Value *value) {
    const Op *op = value->op ? value->op : value->block->owner;
    bool is_listed = !op->blocks.count;
    FOR_EACH (each, value->op ? op->results : value->block->args)
        is_listed |= *each == value;
    return !op->block || !is_listed;
}

bool may_use(const Builder *b, const Value *value, const char *role) {
    if (b->module->errors || !value)
        return REFUSE(b, "%s is null", role);
    return !is_erased(value) || REFUSE(b, "%s belongs to an op that has been erased", role);
}

// The verifier would say so too, but dead code is removed first, and a block is erased only if its values stay inside.
static bool reaches(const Op *user, const Value *value) {
    if (!value || !value->block->owner)
        return true;
    const Op *op = user;
    while (op && op->block != value->block)
        op = op->block->owner;
    bool is_inside = op != NULL;
    for (op = op && value->op ? op->previous : NULL; op && op != value->op;)
        op = op->previous;
    return (is_inside && op == value->op) ||
           REFUSE(user, "%%%s is out of scope: it is defined later, or inside another block",
                  value_name((Value *)value));
}

bool reaches_operands(const Op *op) {
    FOR_EACH (value, op->operands)
        if (!reaches(op, *value))
            return false;
    return true;
}

bool may_change(const Builder *b, const Op *op) {
    return (!b->module->errors && op && op->block) || REFUSE(b, "the op is %s", op ? "erased already" : "null");
}

// New ops go after inputs and before the outputs and stores that end a program, so a new input or output is in reach.
bool may_build(Builder *b) {
    if (b->module->errors || (b->block->owner && !b->block->owner->block))
        return REFUSE(b, "the block to build in has been erased");
    while (b->before && (!b->before->block || is_input(b->before)))
        b->before = b->before->next;
    for (Op *op = b->before ? b->before->previous : b->block->last; has_trait(op, IS_BOUNDARY) && !op->results.count;
         op = op->previous)
        b->before = op;
    return b->before || !b->block->owner || REFUSE(b, "nothing can be built after a yield");
}

static Builder *kept(Builder b) { return memcpy(NEW(&b.module->arena, Builder, 1), &b, sizeof b); }

irc_rewriter *irc_rewriter_at_end(irc_module *module) { return kept((Builder){module, .block = module->body}); }

irc_rewriter *irc_rewriter_at(irc_module *module, irc_side side, irc_op *op) {
    if (!may_change(&(Builder){.module = module}, op))
        return irc_rewriter_at_end(module);
    Builder b = side == IRC_BEFORE ? builder_before(op) : builder_after(op);
    return may_build(&b) ? kept(b) : irc_rewriter_at_end(module);
}

// A symbol that the reader meets is a new one, whatever its name.
bool set_attributes(Op *op, const char *text) {
    FormulaReader reader = {.module = op->module};
    formula_start(&reader, (Passage){text, op->location, false});
    Op given = *op;
    given.attrs = (Attrs){0};
    if (!read_attributes(&reader, &given))
        return false;
    if (reader.names.count)
        return REFUSE(op, "attributes that name an open extent must be given as formulas, not as text");
    FOR_EACH (attr, given.attrs) {
        if (is_core(op) && !*attribute_kind(op, attr->name))
            return REFUSE(op, "%s has no attribute '%s'", op->name, attr->name);
        if (attr->kind == ATTR_EXPR)
            op_set_expr(op, attr->name, attr->expr);
        else
            attr_set(op, *attr);
    }
    return true;
}

static bool fill_in(const Builder *b, Op *op, int count, Value *const *operands, const char *attributes) {
    if (op->kind == OP_UNKNOWN || is_core(op))
        return REFUSE(b, "there is no op named '%s' to build", op->name);
    if (has_trait(op, IS_BOUNDARY | IS_CONTROL_FLOW | IS_PARAMETER))
        return REFUSE(b, "%s has a function of its own to build it", op->name);
    for (int i = 0; i < count; i++) {
        if (operands[i] && !may_use(b, operands[i], "an operand"))
            return false;
        op_add_operand(op, operands[i]);
    }
    bool unpacks = op->kind == OP_UNPACK && operand(op, 0);
    for (int i = unpacks ? operand(op, 0)->type.items.count : signature_count(op->kind->results); i > 0; i--)
        op_add_result(op, (Type){0});
    return reaches_operands(op) && set_attributes(op, attributes);
}

irc_value *irc_build_op(irc_rewriter *rewriter, const char *name, int operand_count, irc_value *const *operands,
                        const char *attributes, ...) {
    Module *module = rewriter->module;
    if (!may_build(rewriter) ||
        (module->is_lowered && !REFUSE(rewriter, "%s cannot be built after lower_to_core", name)))
        return NULL;
    WITH_ARGUMENTS(attributes,
                   const char *text = attributes ? arena_vprintf(&module->arena, attributes, arguments) : "");
    Op *op = build_op(rewriter, op_kind_named(module, name)), *before = op->previous;
    op->name = op->location.op_name = module_text(module, "%s", name);
    if (op->kind == OP_UNKNOWN && !text_ends_with(name, "_")) // nothing is built in place
        module->dialect->identify(op, op->name);
    if (!fill_in(rewriter, op, operand_count, operands, text) || !infer_new_op(op))
        return NULL;
    for (Op *made = before ? before->next : op->block->first; made != op->next; made = made->next)
        made->location = rewriter->location; // attributes that stood for operands have become ops too
    return result(op, 0);
}

typedef struct {
    bool is_pending; // types may be stale, and the program may make no sense until further edits
} Retyping;

// How many integers the run reads from a tensor follows from its type, so inference must find those anew.
static void forget_reads(Values values) {
    FOR_EACH (each, values) {
        Value *value = *each;
        if (value->is_read)
            value->contents = NULL;
        value->is_read = false;
        forget_reads(value->items);
    }
}

static bool forget_reads_of(Op *op, void *context) {
    forget_reads(op->results);
    FOR_EACH (block, op->blocks)
        forget_reads((*block)->args);
    return true;
}

// Inference hands the doubt on to each declared type that the change spoils.
void expect_new_types(Op *op) {
    op = is_yield(op) ? op->block->owner : op;
    FOR_EACH (value, op->results)
        add_doubt(*value, DOUBT_ALL);
    FOR_EACH (block, op->blocks)
        FOR_EACH (arg, (*block)->args)
            add_doubt(*arg, DOUBT_ALL);
    walk_ops(op->module->body, forget_reads_of, NULL);
    PASS_TABLE(op->module, Retyping)->is_pending = true;
}

bool irc_infer(irc_module *module) {
    PASS_TABLE(module, Retyping)->is_pending = false;
    return !module->errors && verify_module(module);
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

static bool is_in_plugin(Module *module) {
    const CurrentPass *pass = current_pass(module);
    const Step *step = pass->options ? find_step(pass->options->registry.pipeline, pass->name) : NULL;
    return pass->is_expanding || (step && step->plugin);
}

// The ops through which the replacement is computed from the value, if they stand just after it.
static Map ops_between(Arena *arena, const Value *value, const Value *replacement) {
    enum { NEAR = 256 };
    Map between = {0};
    const Op *first = value->op ? value->op->next : value->block->first, *op = first;
    for (int i = 0; op && op != replacement->op && i < NEAR; i++)
        op = op->next;
    if (!op || op != replacement->op)
        return between;
    map_add_bits(arena, &between, op, 1);
    for (; op != first->previous; op = op->previous)
        for (int i = 0; map_find_bits(&between, op) && i < op->operands.count; i++)
            if (operand(op, i) && operand(op, i)->op)
                map_add_bits(arena, &between, operand(op, i)->op, 1);
    return between;
}

static Value *exchange(Value *value, void *pair) { return value == ((Value **)pair)[0] ? ((Value **)pair)[1] : value; }

static void replace_other_uses(Value *value, Value *replacement) {
    Arena scratch = {0};
    Map between = ops_between(&scratch, value, replacement);
    Ops others = {0};
    FOR_EACH (user, value->users)
        if (!map_find_bits(&between, *user))
            PUSH(&scratch, others, *user);
    if (others.count == value->users.count || !others.count) // the second is a cycle, which the verifier reports
        replace_uses(value, replacement);
    else
        FOR_EACH (user, others)
            replace_operands(*user, exchange, (Value *[]){value, replacement});
    arena_free(&scratch);
}

bool irc_replace_uses(irc_rewriter *rewriter, irc_value *value, irc_value *replacement) {
    Module *module = rewriter->module;
    if (!may_use(rewriter, value, "the value to replace") || !may_use(rewriter, replacement, "the replacement"))
        return false;
    if (value == replacement || !may_stand_for(value, replacement))
        return REFUSE(rewriter, "%%%s is %s, but is replaced by %s", value_name(value), type_of(value),
                      value == replacement ? "itself" : type_of(replacement));
    FOR_EACH (user, value->users) // the search is slow in a long block, so irc's own passes are trusted
        if (replacement->block->owner && is_in_plugin(module) && !reaches(*user, replacement))
            return false;
    if (!module->is_lowered)
        module->dialect->note_replacement(value, replacement);
    replace_other_uses(value, replacement);
    // Later patterns must not build on types that were inferred from the old value.
    bool is_stale = value->contents || value->type.kind != TYPE_TENSOR || !type_equal(&value->type, &replacement->type);
    return module->is_lowered || !is_stale || PASS_TABLE(module, Retyping)->is_pending || infer_block(module->body);
}

bool irc_erase_op(irc_rewriter *rewriter, irc_op *op) {
    if (rewriter->module->errors || !op || !op->block)
        return REFUSE(rewriter, "the op to erase is %s", op ? "erased already" : "null");
    if (has_trait(op, IS_BOUNDARY | IS_YIELD) ||
        (op->blocks.count && block_encloses(op->blocks.items[0], rewriter->block)) ||
        (op->blocks.count > 1 && block_encloses(op->blocks.items[1], rewriter->block)))
        return REFUSE(op, "a rewriter cannot erase %s", op->name);
    if (used_result(op))
        return REFUSE(op, "%s is erased while its result is in use", op->name);
    if (rewriter->before == op)
        rewriter->before = op->next;
    op_erase(op);
    return true;
}

bool irc_replace_op(irc_rewriter *rewriter, irc_op *op, irc_value *replacement) {
    return irc_replace_uses(rewriter, irc_result(op, 0), replacement) &&
           (used_result(op) || irc_erase_op(rewriter, op));
}

// For an op that is not lowered.
static bool after_change(Op *op) {
    if (!op_conform(op) || !op_check_operand_kinds(op))
        return false;
    if (!has_fixed_types(op->module)) {
        expect_new_types(op);
        return op->operands.count || infer_op(op);
    }
    const Op *owner = is_yield(op) ? op->block->owner : op;
    Type *before = NEW(&op->module->scratch, Type, owner->results.count);
    for (int i = 0; i < owner->results.count; i++)
        before[i] = result(owner, i)->type;
    bool ok = irc_infer(op->module);
    for (int i = 0; ok && i < owner->results.count; i++)
        ok = type_equal(&before[i], &result(owner, i)->type) ||
             REFUSE(op, "the lowering of an op cannot change the type of %%%s", value_name(result(owner, i)));
    return ok;
}

static const Expr *load_second_for_first(const Expr *expr, void *context) {
    Value **pair = context;
    return expr->kind == EXPR_LOAD && expr->tensor == pair[0] ? expr_gather(pair[1], expr->args) : expr;
}

static bool set_core_operand(Op *op, int index, Value *value) {
    Value *old = operand(op, index);
    if (is_output(op))
        note_new_outputs(op->module);
    else if (!type_equal(&old->type, &value->type))
        return REFUSE(op, "operand %d is %s, and must stay so after the lowering, but becomes %s", index, type_of(old),
                      type_of(value));
    op_set_operand(op, index, value);
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR && index >= named_operand_count(op))
            op_set_expr(op, attr->name, expr_rewrite(attr->expr, load_second_for_first, (Value *[]){old, value}));
    return op_check_operand_kinds(op);
}

bool irc_set_operand(irc_rewriter *rewriter, irc_op *op, int index, irc_value *value) {
    if (!may_change(rewriter, op) || ((value || is_core(op)) && !may_use(rewriter, value, "the operand")))
        return false;
    if (index < 0 || index >= op->operands.count || op->kind == OP_CORE_STATE || (is_store(op) && index))
        return REFUSE(op, "%s has no operand %d that can be set", op->name, index);
    if (!reaches(op, value))
        return false;
    if (is_core(op))
        return set_core_operand(op, index, value);
    op_set_operand(op, index, value);
    return after_change(op);
}

bool irc_set_attrs(irc_rewriter *rewriter, irc_op *op, const char *attributes, ...) {
    if (!may_change(rewriter, op))
        return false;
    if (has_trait(op, IS_BOUNDARY | IS_PARAMETER | IS_CHOSEN) ||
        IS_ANY_OF(op, OP_CORE_CONSTANT, OP_CORE_READ, OP_CORE_DRAW))
        return REFUSE(op, "the attributes of %s cannot be set", op->name);
    WITH_ARGUMENTS(attributes,
                   const char *text = attributes ? arena_vprintf(&op->module->arena, attributes, arguments) : "");
    return set_attributes(op, text) && (is_core(op) ? verify_core_op(op) : after_change(op));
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
