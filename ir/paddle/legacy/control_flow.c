// Variables become SSA values, and the ops that hold blocks become `if` and `while`.
#include "ir/paddle/legacy/translator.h"

int64_t block_of(const Saved__Op *op) {
    for (size_t i = 0; i < op->n_attributes; i++)
        if (op->attributes[i]->has_block || op->attributes[i]->n_blocks)
            return op->attributes[i]->has_block ? op->attributes[i]->block : op->attributes[i]->blocks[0];
    return -1;
}

// The op's own block. Which variables cross its border is found from its ops, not from the slots.
static Scope *take_block(Translator *t) {
    FOR_EACH (field, t->op.fields)
        field->is_taken = true;
    if (block_of(t->op.saved) >= 0)
        return &t->scopes[block_of(t->op.saved)];
    refuse(t, "attribute 'sub_block' is missing");
    return NULL;
}

static Binding *new_binding(Translator *t, Binding binding) {
    return memcpy(NEW(&t->module->arena, Binding, 1), &binding, sizeof binding);
}

void assign_variable(Translator *t, Variable *variable, Value *value) {
    if (value)
        add_doubt(value, variable->parameter || is_input(value->op) ? 0 : DOUBT_ALL);
    if (!map_find_pointer(&t->types, value))
        map_put_pointer(&t->module->arena, &t->types, value, &variable->type);
    variable->binding = value ? new_binding(t, (Binding){.value = value}) : NULL;
}

// to_static gives a magic number to a variable that Python has yet to assign, or to return.
static bool is_unassigned(const Binding *binding) {
    const Op *op = binding && binding->value ? binding->value->op : NULL;
    Attrs numbers = attr_items(op ? attr_find(op, op->kind == OP_FULL ? "value" : "values") : NULL);
    if (!op || !IS_ANY_OF(op, OP_FULL, OP_ASSIGN_VALUE) || numbers.count != 1 || numbers.items->kind != ATTR_REAL)
        return !binding;
    double number = numbers.items->real;
    return number == 1.77113e27 || number == 1.77113e27F || number == 1.77113e279;
}

// What ir/paddle/carried.h knows as an unassigned variable, for `user` to hand on. Its declared type must not be its
// own.
static Value *stand_in(Translator *t, Op *user, const Type *type) {
    static const Type unknown = {.kind = TYPE_ARRAY};
    Builder here = t->b;
    t->b = builder_before(user);
    Value *value = make(t, "full shape=[] value=0 dtype=%s", type && type->dtype == DT_U8 ? "int8" : "uint8");
    value->declared = type && type->kind == TYPE_TENSOR ? type : &unknown;
    add_doubt(value, DOUBT_ALL);
    t->b = here;
    return value;
}

static Value *value_of(Translator *t, const Variable *variable, Binding *binding);

static void hand_on(Translator *t, Op *user, const Variable *variable, Binding *binding) {
    const Type *type = is_loop(user) || is_loop(user->block->owner) ? &variable->type : NULL;
    Value *value = is_unassigned(binding) ? stand_in(t, user, type) : value_of(t, variable, binding);
    op_add_operand(user, value);
    lose_lengths(t, value);
}

static Value *value_of(Translator *t, const Variable *variable, Binding *binding) {
    Op *join = binding->join;
    if (binding->value)
        return binding->value;
    if (is_loop(join)) {
        hand_on(t, join, variable, NULL);
        block_add_arg(join->blocks.items[0]);
    }
    for (int i = 0; i < join->blocks.count; i++)
        hand_on(t, join->blocks.items[i]->last, variable, binding->sides[i]);
    binding->value = op_add_result(join, (Type){0});
    add_doubt(binding->value, DOUBT_ALL);
    name_after(t->module, binding->value, variable->name);
    return binding->value;
}

Value *read_variable(Translator *t, Variable *variable) {
    if (!variable->binding)
        refuse(t, "it reads '%s', which is no input and no parameter, and which no earlier op computes",
               variable->name);
    return t->has_failed ? NULL : value_of(t, variable, variable->binding);
}

// Paddle lets the ranks of two sides differ, as where a detector gives [[-1]] for its masks. Here a value has one rank.
static void match_ranks(Translator *t, Op *branch) {
    int index = branch->results.count - 1, ranks[2];
    for (int i = 0; i < 2; i++) {
        const Type *type = map_find_pointer(&t->types, operand(branch->blocks.items[i]->last, index));
        ranks[i] = type && type->kind == TYPE_TENSOR ? type->shape.rank : -1;
    }
    int lower = ranks[1] < ranks[0];
    if (ranks[lower] == ranks[!lower] || ranks[lower] < (ranks[!lower] > 1)) // rank 0 may also mean an unknown one
        return;
    Op *yield = branch->blocks.items[lower]->last;
    Builder here = t->b;
    t->b = builder_before(yield);
    for (int i = ranks[lower]; i < ranks[!lower]; i++)
        op_set_operand(yield, index, make(t, i ? "unsqueeze %v [0]" : "reshape %v [-1]", operand(yield, index)));
    t->b = here;
}

static void join_sides(Translator *t, Op *branch, Variable *variable, Binding *then, Binding *otherwise) {
    variable->binding = new_binding(t, (Binding){NULL, branch, {then, otherwise}});
    if (is_unassigned(then) && is_unassigned(otherwise))
        variable->binding = then ? then : otherwise;
    else if (then && otherwise && value_of(t, variable, variable->binding))
        match_ranks(t, branch);
}

static Op *build_branch(Translator *t, Value *condition) {
    Op *branch = build_op_on(&t->b, OP_IF, condition);
    op_add_block(branch), op_add_block(branch);
    return branch;
}

static Op *build_yield(Block *block) {
    return build_op(&(Builder){block->owner->module, block, NULL, block->owner->location}, OP_YIELD);
}

static const char *only_variable(Saved__Slot *const *slots, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (text_equal(slots[i]->name, name) && slots[i]->n_variables == 1)
            return slots[i]->variables[0];
    return "";
}

// Paddle writes an `else` as the negation of the condition, and a second block under that.
static bool has_else(Translator *t, const Scope *then, const Variable *condition) {
    if (t->next + 2 > t->scope->saved->n_ops || map_find_pointer(&then->is_assigned, condition))
        return false;
    const Saved__Op *negation = t->scope->saved->ops[t->next], *second = t->scope->saved->ops[t->next + 1];
    const char *negated = only_variable(negation->outputs, negation->n_outputs, "Out");
    return text_equal(negation->type, "logical_not") && text_equal(second->type, t->op.saved->type) && *negated &&
           text_equal(only_variable(negation->inputs, negation->n_inputs, "X"), condition->name) &&
           text_equal(only_variable(second->inputs, second->n_inputs, "Cond"), negated);
}

static Scope *take_conditional_block(Translator *t) {
    if (!integer_attribute(t, "is_scalar_condition", false))
        refuse(t, "a block that runs if its inputs are not empty, as those of IfElse do, is not supported");
    return take_block(t);
}

// Gives what the block leaves in each variable that it assigns, and restores those.
static Map translate_side(Translator *t, Scope *scope, Block *block) {
    Arena *arena = &t->module->arena;
    Map before = {0}, after = {0};
    FOR_EACH (variable, scope->assigned)
        map_put_pointer(arena, &before, *variable, (*variable)->binding);
    translate_scope(t, scope, block);
    FOR_EACH (variable, scope->assigned) {
        map_put_pointer(arena, &after, *variable, (*variable)->binding);
        (*variable)->binding = map_find_pointer(&before, *variable);
    }
    return after;
}

void translate_branch(Translator *t, const Recipe *recipe) {
    Scope *sides[2] = {take_conditional_block(t)};
    Value *condition = input(t, "Cond");
    if (t->has_failed)
        return;
    Op *branch = build_branch(t, condition);
    Map left[2] = {translate_side(t, sides[0], branch->blocks.items[0])};
    if (has_else(t, sides[0], variable_in(t, INPUT, "Cond"))) {
        open_next_op(t);
        op_move_before(follow(t, &(Recipe){.name = "logical_not"}), branch);
        close_op(t);
        open_next_op(t);
        if ((sides[1] = take_conditional_block(t)))
            left[1] = translate_side(t, sides[1], branch->blocks.items[1]);
    }
    build_yield(branch->blocks.items[0]), build_yield(branch->blocks.items[1]);
    for (int side = 0; side < 2 && sides[side] && !t->has_failed; side++)
        FOR_EACH (variable, sides[side]->assigned) {
            Binding *then = map_find_pointer(&left[0], *variable), *otherwise = map_find_pointer(&left[1], *variable);
            Binding *before = (*variable)->binding;
            if (side ? !then && otherwise : then != NULL)
                join_sides(t, branch, *variable, then ? then : before, otherwise ? otherwise : before);
        }
}

// Whether a block of the branch can yield it. A constant is moved so that it can.
static bool is_known_in(Op *branch, const Binding *binding) {
    Op *source = binding->join ? binding->join : binding->value->op;
    if (!source || source == branch || source->location.position < branch->location.position)
        return true;
    if (!IS_ANY_OF(source, OP_FULL, OP_ASSIGN_VALUE) || operand(source, 0) || source->block != branch->block)
        return false;
    op_move_before(source, branch);
    return true;
}

// The branch that has computed one of the choices, if its condition is the mask.
static Op *branch_behind(Translator *t, const Value *mask, Binding *const choices[2]) {
    for (int i = 0; i < 2 && defined_by(mask, OP_CAST); i++) {
        Op *branch = choices[i]->join;
        if (is_branch(branch) && branch->block == t->b.block && operand(branch, 0) == operand(mask->op, 0) &&
            is_known_in(branch, choices[!i]))
            return branch;
    }
    return NULL;
}

void translate_select(Translator *t, const Recipe *recipe) {
    const Field *x = take(t, INPUT, "X"), *out = take(t, OUTPUT, "Out");
    Value *mask = input(t, "Mask");
    if (!x || !out || x->variables.count != 2)
        refuse(t, "it must choose one of two variables");
    for (int i = 0; !t->has_failed && i < 2; i++)
        if (!x->variables.items[i]->binding)
            read_variable(t, x->variables.items[i]);
    if (!x || !out || t->has_failed)
        return;
    Binding *choices[] = {x->variables.items[1]->binding, x->variables.items[0]->binding};
    Op *branch = branch_behind(t, mask, choices);
    if (!branch) {
        branch = build_branch(t, make(t, "cast %v dtype=bool", mask));
        build_yield(branch->blocks.items[0]), build_yield(branch->blocks.items[1]);
    }
    for (int i = 0; i < 2; i++)
        choices[i] = choices[i]->join == branch ? choices[i]->sides[i] : choices[i];
    join_sides(t, branch, out->variables.items[0], choices[0], choices[1]);
}

void translate_while(Translator *t, const Recipe *recipe) {
    Scope *scope = take_block(t);
    Value *first_condition = input(t, "Condition");
    if (t->has_failed)
        return;
    Op *loop = build_op_on(&t->b, OP_WHILE, first_condition);
    Block *body = op_add_block(loop);
    Variables carried = {0}, fresh = {0};
    FOR_EACH (variable, scope->assigned) {
        Variables *group = (*variable)->binding ? &carried : &fresh;
        PUSH(&t->module->arena, *group, *variable);
    }
    FOR_EACH (variable, carried) {
        hand_on(t, loop, *variable, (*variable)->binding);
        assign_variable(t, *variable, block_add_arg(body));
    }
    translate_scope(t, scope, body);
    if (t->has_failed)
        return;
    Op *yield = build_yield(body);
    op_add_operand(yield, input(t, "Condition"));
    FOR_EACH (variable, carried) {
        hand_on(t, yield, *variable, (*variable)->binding);
        assign_variable(t, *variable, op_add_result(loop, (Type){0}));
    }
    FOR_EACH (variable, fresh)
        if ((*variable)->binding)
            (*variable)->binding = new_binding(t, (Binding){NULL, loop, {(*variable)->binding}});
}

// Without gradients it is just its first block.
void translate_pylayer(Translator *t, const Recipe *recipe) {
    Scope *forward = take_block(t);
    if (forward)
        translate_scope(t, forward, t->b.block);
}

// The exporter assigns to itself every variable that a block names. Left so, they would hide what is invariant.
void drop_idle_carries(Module *module) {
    Ops joins = list_ops(&module->scratch, module->body, IS_LOOP | IS_BRANCH);
    while (joins.count) {
        Op *op = joins.items[--joins.count];
        const Block *first = op->blocks.items[0], *last = op->blocks.items[op->blocks.count - 1];
        for (int i = op->results.count - 1; i >= 0; i--) {
            Value *same = is_loop(op) ? operand(op, i + 1) : operand(first->last, i);
            if (operand(last->last, i + is_loop(op)) != (is_loop(op) ? first->args.items[i] : same))
                continue;
            if (is_loop(op))
                replace_uses(first->args.items[i], same);
            replace_uses(result(op, i), same);
            op_drop_result(op, i);
        }
    }
}

static Value *carry(Op *loop, Value *first) {
    op_add_operand(loop, first);
    op_add_result(loop, (Type){0});
    return block_add_arg(loop->blocks.items[0]);
}

Values build_steps(Translator *t, Values sequences, Values states, Step *step, void *context) {
    Arena *arena = &t->module->arena;
    Value *count = make(t, "slice %v [0] [1] axes=[0]", make(t, "shape64 %v", sequences.items[0]));
    Value *zero = make(t, "full shape=[1] value=0 dtype=int64"), *empty = make(t, "create_array");
    Op *loop = build_op_on(&t->b, OP_WHILE, make(t, "less_than %v %v", zero, count));
    Builder outside = t->b;
    t->b.block = op_add_block(loop);
    Value *index = carry(loop, zero), *next = make(t, "increment %v", index);
    Values slices = {0}, now = {0}, arrays = {0}, stacked = {0};
    FOR_EACH (x, sequences)
        PUSH(arena, slices, make(t, "squeeze %v [0]", make(t, "gather %v %v 0", *x, index)));
    FOR_EACH (state, states)
        PUSH(arena, now, carry(loop, *state));
    FOR_ALL (value, step(t, slices, now, context))
        PUSH(arena, arrays, make(t, "array_write %v %v %v", carry(loop, empty), *value, index));
    Op *yield = build_op_on(&t->b, OP_YIELD, make(t, "less_than %v %v", next, count));
    op_add_operand(yield, next);
    FOR_EACH (value, now)
        op_add_operand(yield, *value);
    t->b = outside;
    for (int i = 0; i < arrays.count; i++) {
        op_add_operand(yield, arrays.items[i]);
        PUSH(arena, stacked, make(t, "array_to_tensor %v use_stack=true", result(loop, 1 + now.count + i)));
    }
    return stacked;
}

static Variable *listed_variable(Translator *t, const Scope *scope, const char *attribute, int index) {
    Field *field = take(t, ATTRIBUTE, attribute);
    Attrs names = attr_items(field ? &field->attr : NULL);
    bool is_listed = index < names.count && names.items[index].kind == ATTR_STRING;
    if (!is_listed)
        refuse(t, "attribute '%s' must name a variable for each initial state", attribute);
    return find_variable(t, scope, is_listed ? names.items[index].text : "");
}

// The block has variables of its own with the names of the op's inputs and outputs.
static Values recurrent_step(Translator *t, Values slices, Values states, void *scope) {
    Values results = {0};
    const Field *outputs = take(t, OUTPUT, "outputs");
    for (int i = 0; i < slices.count; i++)
        assign_variable(t, find_variable(t, scope, take(t, INPUT, "inputs")->variables.items[i]->name),
                        slices.items[i]);
    for (int i = 0; i < states.count; i++)
        assign_variable(t, listed_variable(t, scope, "ex_states", i), states.items[i]);
    translate_scope(t, scope, t->b.block);
    for (int i = 0; i < states.count; i++)
        states.items[i] = read_variable(t, listed_variable(t, scope, "states", i));
    FOR_EACH (variable, outputs->variables)
        PUSH(&t->module->arena, results, read_variable(t, find_variable(t, scope, (*variable)->name)));
    return results;
}

static Values flipped(Translator *t, Values values, bool flips) {
    for (int i = 0; flips && i < values.count; i++)
        values.items[i] = make(t, "flip %v [0]", values.items[i]);
    return values;
}

// Each step has a scope of its own, so what it assigns is gone by the next.
void translate_recurrent(Translator *t, const Recipe *recipe) {
    Scope *scope = take_block(t);
    bool is_reversed = integer_attribute(t, "reverse", false);
    Values sequences = flipped(t, inputs(t, "inputs"), is_reversed), states = inputs(t, "initial_states");
    Field *outputs = take(t, OUTPUT, "outputs");
    if (!sequences.count || !outputs)
        refuse(t, "it must have inputs and outputs");
    if (!t->has_failed && outputs)
        outputs->values = flipped(t, build_steps(t, sequences, states, recurrent_step, scope), is_reversed);
}
