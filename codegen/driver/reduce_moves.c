// The ways to make a program smaller. They go by traits, so they serve any op of any dialect.
#include "codegen/driver/reduce.h"
#include "ir/paddle/family.h"

static bool is_source(const Op *op) { return !op->operands.count; }

static bool is_work(const Op *op) { return !is_source(op) && !is_output(op) && !is_store(op) && !is_yield(op); }

// Any op that computes outweighs the inputs and outputs that removing it can add.
int size_of(Module *module) {
    int size = 0, outputs = 0;
    FOR_ALL (each, list_ops(&module->scratch, module->body, 0)) {
        const Op *op = *each;
        size += is_work(op) ? 4 * (1 + op->operands.count + op->results.count)
                            : 1 + (is_input(op) && !shape_is_constant(shape(result(op, 0))));
        outputs += is_output(op);
    }
    return outputs ? size : 0;
}

// An extent that is open in a new input would no longer be known to equal any other.
static void pin_input(Op *op) {
    const Arrays *feeds = MODULE_TABLE(op->module, Cutting)->feeds;
    if (!feeds || !is_input(op) || is_core(op))
        return;
    FOR_EACH (feed, *feeds) {
        if (!attr_is(op, "name", feed->name))
            continue;
        result(op, 0)->symbols = NULL;
        op->module->errors += !pin_input_shape(op->module, feed->name, feed->tensor.rank, feed->tensor.shape);
    }
}

static void drop_boundary(Op *op) {
    if (has_trait(op, IS_BOUNDARY) && !used_result(op))
        op_erase(op);
}

// What dead code's removal must leave: checks, and lowered control flow, which may bind symbols.
static void drop_unused(Op *op) {
    if ((has_trait(op, HAS_EFFECT) || op->blocks.count) && !used_result(op)) {
        op_erase(op);
        return;
    }
    for (int i = op->results.count - 1; i >= 0 && op->blocks.count; i--)
        if (!result(op, i)->users.count && (is_branch(op) || !op->blocks.items[0]->args.items[i]->users.count))
            op_drop_result(op, i);
}

// Where the value is no longer used, it becomes an output, so that the ops before it stay.
static void keep_alive(Value *value) {
    if (!value || !value->op || value->users.count || value->block->owner || is_source(value->op) ||
        value->type.kind != TYPE_TENSOR)
        return;
    Module *module = value->op->module;
    Op *output = build_op_on(&(Builder){module, module->body, NULL, value->op->location},
                             module->is_lowered ? OP_CORE_OUTPUT : OP_FETCH, value);
    set_string(output, "name", module_text(module, "out_%s", value_name(value)));
    if (!op_conform(output))
        op_erase(output);
}

static void erase_alone(Op *op) {
    Values operands = {0};
    FOR_EACH (value, op->operands)
        PUSH(&op->module->arena, operands, *value);
    op_erase(op);
    FOR_EACH (value, operands) {
        if (*value && has_trait((*value)->op, IS_LIST) && (*value)->op->block && !used_result((*value)->op))
            erase_alone((*value)->op);
        else
            keep_alive(*value);
    }
}

static void cut_from_the_end(Op *op) {
    if (!is_work(op) || has_trait(op, HAS_EFFECT))
        return;
    FOR_EACH (value, op->results)
        FOR_EACH (user, (*value)->users)
            if (!is_output(*user) || used_result(*user))
                return;
    FOR_EACH (value, op->results)
        while ((*value)->users.count)
            op_erase((*value)->users.items[0]);
    erase_alone(op);
}

// An op that nothing needs any more gets no substitutes, so that a stretch of ops is cut only at its edge.
static void replace_results(Op *op, Value *substitute(Value *value), void erase(Op *op)) {
    if (!is_work(op) || has_trait(op, HAS_EFFECT))
        return;
    FOR_EACH (value, op->results) {
        Value *other = (*value)->users.count && (*value)->type.kind == TYPE_TENSOR ? substitute(*value) : NULL;
        if (other)
            replace_uses(*value, other);
    }
    if (!used_result(op))
        erase(op);
}

static Value *operand_alike(Value *value) {
    FOR_EACH (other, value->op->operands)
        if (*other && type_equal(&(*other)->type, &value->type) && (*other)->memory == value->memory)
            return *other;
    return NULL;
}

static Builder at_start(const Value *value) {
    Module *module = value->op->module;
    return (Builder){module, module->body, module->body->first, value->op->location};
}

static Value *new_source(Value *value, const OpKind *kind, Attr attr) {
    Builder b = at_start(value);
    Op *op = build_op(&b, kind);
    int64_t extents[MAX_RANK];
    for (int i = 0; i < rank(value); i++)
        extents[i] = dim_is_constant(extent(value, i)) ? dim_value(extent(value, i)) : -1;
    attr_set(op, attr);
    set_ints(op, "shape", rank(value), extents);
    set_word(op, "dtype", dtype_name(dtype(value)));
    return op_conform(op) ? result(op, 0) : NULL;
}

// The open extents of an input are its own, so a view gives it those that its users are written with.
static Value *new_core_input(Value *value, const char *name) {
    Builder start = at_start(value), here = builder_before(value->op);
    Type type = value->type;
    for (int i = 0; i < rank(value); i++)
        if (!dim_is_constant(extent(value, i)))
            type.shape.dims[i] = dim_input_symbol(&start.module->dims, name, i);
    Op *input = build_op(&start, OP_CORE_INPUT);
    set_string(input, "name", name);
    Value *given = op_add_result(input, type);
    return type_equal(&type, &value->type) ? given : build_view(&here, given, shape(value));
}

// A value within a block cannot be an output, so nothing could compute its feed.
static Value *new_input(Value *value) {
    Module *module = value->op->module;
    Cutting *cutting = MODULE_TABLE(module, Cutting);
    if (value->memory || (cutting->feeds && value->block->owner))
        return NULL;
    const char *name = module_text(module, "in_%s", value_name(value));
    PUSH(&module->arena, cutting->cuts, (Cut){name, value_name(value)});
    return module->is_lowered ? new_core_input(value, name)
                              : new_source(value, OP_DATA, (Attr){"name", ATTR_STRING, .text = name});
}

static Value *new_ones(Value *value) {
    Builder b = builder_before(value->op);
    if (b.module->is_lowered && !value->memory)
        return build_map(&b, shape(value), expr_cast(expr_true(b.module), dtype(value)));
    return !b.module->is_lowered && shape_is_constant(shape(value))
               ? new_source(value, OP_FULL, (Attr){"value", ATTR_INT, .integer = 1})
               : NULL;
}

static void bypass(Op *op) { replace_results(op, operand_alike, op_erase); }

static void make_input(Op *op) { replace_results(op, new_input, op_erase); }

// Keeps what stands on both sides of the op.
static void cut_out(Op *op) { replace_results(op, new_input, erase_alone); }

// For a script whose feeds are fixed, and for values within blocks.
static void make_constant(Op *op) { replace_results(op, new_ones, op_erase); }

// One side of a branch, or the first turn of a loop, takes the place of the whole.
static void inline_block(Op *op, int index) {
    if (index >= op->blocks.count)
        return;
    Block *block = op->blocks.items[index];
    for (int i = 0; i < block->args.count; i++)
        replace_uses(block->args.items[i], operand(op, i + 1));
    while (block->first != block->last)
        op_move_before(block->first, op);
    for (int i = 0; i < op->results.count; i++)
        replace_uses(result(op, i), operand(block->last, i + is_loop(op)));
    op_erase(op);
}

static void take_first_block(Op *op) { inline_block(op, 0); }

static void take_second_block(Op *op) { inline_block(op, 1); }

Move *const moves[] = {pin_input,        drop_boundary,     drop_unused, cut_from_the_end, make_input,
                       take_first_block, take_second_block, bypass,      cut_out,          make_constant};
const int move_count = COUNT(moves);
