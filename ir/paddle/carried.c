#include "ir/paddle/carried.h"

#include "ir/limits.h"
#include "ir/paddle/array.h"
#include "ir/paddle/family.h"
#include "ir/print.h"

bool are_joinable(const Value *a, const Value *b) {
    return a->type.kind == b->type.kind && (is_array(a) || (dtype(a) == dtype(b) && rank(a) == rank(b)));
}

bool is_ever_read(const Value *value) {
    Arena scratch = {0};
    Map seen = {0};
    VEC(const Value *) pending = {0};
    bool is = false;
    PUSH(&scratch, pending, value);
    while (pending.count && !is) {
        value = pending.items[--pending.count];
        if (map_find_pointer(&seen, value))
            continue;
        map_put_pointer(&scratch, &seen, value, value);
        FOR_EACH (user, value->users) {
            const Op *owner = is_yield(*user) ? (*user)->block->owner : *user;
            is |= !has_trait(*user, IS_LOOP | IS_YIELD) || (is_loop(owner) && operand(*user, 0) == value);
            for (int i = 0; !is && i < owner->results.count; i++) {
                if (operand(*user, i + is_loop(owner)) != value)
                    continue;
                PUSH(&scratch, pending, result(owner, i));
                if (is_loop(owner))
                    PUSH(&scratch, pending, owner->blocks.items[0]->args.items[i]);
            }
        }
    }
    arena_free(&scratch);
    return is;
}

// Paddle 3 writes a scalar zero and Paddle 2 a magic number. Either is then given the type of what is assigned.
bool is_unassigned_variable(const Value *value) {
    const Op *op = value->op;
    const Type *declared = value->declared;
    if (!declared || (declared->kind != TYPE_TENSOR && declared->kind != TYPE_ARRAY))
        return false;
    bool is_zero = defined_by(value, OP_FULL) && !attr_count(op, "shape") && attr_real(op, "value") == 0;
    bool is_magic = defined_by(value, OP_ASSIGN_VALUE) && attr_count(op, "values") == 1 &&
                    (float)attr_number(attr_item(op, "values", 0)) == 1.77113e27F;
    bool is = value->users.count && (is_zero || is_magic) &&
              (declared->kind == TYPE_ARRAY || declared->dtype != attr_dtype(op, "dtype") ||
               !shape_equal(declared->shape, is_zero ? (Shape){0} : SHAPE(constant(op, 1))));
    FOR_EACH (user, value->users)
        is &= has_trait(*user, IS_LOOP | IS_YIELD);
    return is;
}

bool infer_unassigned_variable(Op *op) {
    Value *out = result(op, 0);
    if (out->declared->kind == TYPE_ARRAY) { // where it meets the array, an empty one takes its place
        add_doubt(out, DOUBT_ALL);
        return set_result(op, 0, DT_F32, (Shape){0});
    }
    Shape extents = out->declared->shape;
    for (int i = 0; i < extents.rank; i++)
        extents.dims[i] = dim_max(extents.dims[i], constant(op, 0));
    return set_result(op, 0, out->declared->dtype, extents);
}

// Has `sender` hand on the result of `made` as its operand `index`.
static bool send(Op *sender, int index, Op *made) {
    if (!infer_new_op(made))
        return false;
    add_doubt(result(made, 0), DOUBT_ALL);
    op_set_operand(sender, index, result(made, 0));
    return true;
}

// Zeros, or an empty array, in place of an operand whose elements do not matter.
static bool send_stand_in(Op *sender, int index, const Value *like) {
    Builder b = builder_before(sender);
    Op *made = build_op(&b, is_array(like) ? OP_CREATE_ARRAY : OP_FULL);
    if (!is_array(like)) {
        int64_t extents[MAX_RANK];
        for (int i = 0; i < rank(like); i++)
            extents[i] = dim_is_constant(extent(like, i)) ? dim_value(extent(like, i)) : 0;
        set_ints(made, "shape", rank(like), extents);
        set_int(made, "value", 0);
        set_word(made, "dtype", dtype_name(dtype(like)));
    }
    Value *old = operand(sender, index);
    bool was_unassigned = is_unassigned_variable(old), ok = send(sender, index, made);
    if (was_unassigned && !old->users.count)
        op_erase(old->op);
    return ok;
}

static bool send_cast(Op *sender, int index, DType to) {
    Builder b = builder_before(sender);
    Op *cast = build_op_on(&b, OP_CAST, operand(sender, index));
    set_word(cast, "dtype", dtype_name(to));
    return send(sender, index, cast);
}

// The dtype that every user casts `joined` to, if that is all that its two sources differ in. They can then be cast
// before they meet.
static DType dtype_wanted(const Value *joined, const Value *a, const Value *b) {
    DType wanted = DT_NONE;
    FOR_EACH (user, joined->users) {
        if ((*user)->kind != OP_CAST || (wanted && attr_dtype(*user, "dtype") != wanted))
            return DT_NONE;
        wanted = attr_dtype(*user, "dtype");
    }
    return !is_array(a) && !is_array(b) && rank(a) == rank(b) ? wanted : DT_NONE;
}

// It will no longer hold what the program says.
static void hide_from_fetch(Value *value) { value->name = NULL; }

bool reconcile_branches(Op *branch, int index) {
    Op *yields[] = {branch->blocks.items[0]->last, branch->blocks.items[1]->last};
    Value *sides[] = {operand(yields[0], index), operand(yields[1], index)};
    if (are_joinable(sides[0], sides[1]) || !(is_misdeclared(sides[0]) || is_misdeclared(sides[1])))
        return true;
    for (int i = 0; i < 2; i++)
        if (is_unassigned_variable(sides[i]))
            return send_stand_in(yields[i], index, sides[!i]);
    hide_from_fetch(result(branch, index));
    if (!is_ever_read(result(branch, index)))
        return send_stand_in(yields[1], index, sides[0]);
    DType wanted = dtype_wanted(result(branch, index), sides[0], sides[1]);
    return !wanted || (send_cast(yields[0], index, wanted) && send_cast(yields[1], index, wanted));
}

static bool require_a_turn(Op *loop, Op *sender, int index, const Value *first, const Value *after_turns) {
    Builder b = builder_before(sender);
    Op *assertion = build_op_on(&b, OP_ASSERT, operand(loop, 0));
    const char *message =
        module_text(b.module, "it makes no turn, so value %d stays %s, but is compiled as %s; start it with that type",
                    index, open_type_text(b.module, &first->type), open_type_text(b.module, &after_turns->type));
    set_string(assertion, "message", message);
    return infer_new_op(assertion);
}

bool reconcile_no_turn(Op *loop, int index, Value *after_turns) {
    int is_whole = loop->kind == OP_WHILE; // its first operand and the first that it yields are conditions
    Op *sender = is_whole ? loop : loop->blocks.items[1]->last, *yield = loop->blocks.items[0]->last;
    Value *first = operand(sender, index + is_whole);
    if (are_joinable(first, after_turns))
        return true;
    if (is_unassigned_variable(first))
        return send_stand_in(sender, index + is_whole, after_turns);
    DType wanted = dtype_wanted(result(loop, index), first, after_turns);
    if (wanted || !is_ever_read(result(loop, index)))
        hide_from_fetch(result(loop, index));
    else if (!require_a_turn(loop, sender, index, first, after_turns))
        return false;
    return wanted ? send_cast(sender, index + is_whole, wanted) && send_cast(yield, index + is_whole, wanted)
                  : send_stand_in(sender, index + is_whole, after_turns);
}

static bool count_one(Op *op, void *count) { return ++*(int *)count <= MAX_OPS / 16; }

// Each level of loops that are peeled doubles the program.
bool can_peel(Op *loop) { return walk_ops(loop->blocks.items[0], count_one, &(int){0}); }

static void note_copy(Arena *arena, Map *copies, const Value *value, Value *copy) {
    copy->name = value->name;
    copy->type = value->type; // a parameter's comes from its weights
    copy->declared = value->declared;
    add_doubt(copy, doubt_of(value));
    map_put_pointer(arena, copies, value, copy);
}

// Appends to `to` a copy of each op of `from`, as it was before inference. `copies` maps a value to the one that the
// copies use in its place, and gains those that they define.
static void copy_ops(const Block *from, Block *to, Arena *arena, Map *copies) {
    FOR_OPS (op, from) {
        Op *copy = build_op(&(Builder){op->module, to, NULL, op->location}, op->kind);
        copy->name = op->name;
        copy->weights = op->weights;
        FOR_EACH (attr, op->attrs)
            attr_set(copy, *attr);
        FOR_EACH (value, op->operands)
            op_add_operand(copy, map_find_pointer(copies, *value) ? map_find_pointer(copies, *value) : *value);
        FOR_EACH (block, op->blocks) {
            Block *inner = op_add_block(copy);
            FOR_EACH (arg, (*block)->args)
                note_copy(arena, copies, *arg, block_add_arg(inner));
            copy_ops(*block, inner, arena, copies);
        }
        FOR_EACH (value, op->results)
            note_copy(arena, copies, *value, op_add_result(copy, (Type){0}));
    }
}

// Copies the loop's body to the end of `block`, with `args` as its arguments. Returns the copy of its yield.
static Op *copy_body(const Block *body, Value *const *args, Block *block) {
    Arena scratch = {0};
    Map copies = {0};
    for (int i = 0; i < body->args.count; i++)
        map_put_pointer(&scratch, &copies, body->args.items[i], args[i]);
    copy_ops(body, block, &scratch, &copies);
    arena_free(&scratch);
    return block->last;
}

Op *peel_first_turn(Op *loop) {
    const Block *body = loop->blocks.items[0];
    loop->blocks = (__typeof__(loop->blocks)){0};
    Builder then = {loop->module, op_add_block(loop), NULL, loop->location};
    Builder otherwise = {loop->module, op_add_block(loop), NULL, loop->location};
    Op *first_yield = copy_body(body, loop->operands.items + 1, then.block);
    Op *rest = build_op(&then, OP_WHILE), *after_turns = build_op(&then, OP_YIELD);
    Op *after_none = build_op(&otherwise, OP_YIELD);
    Block *steady = op_add_block(rest);
    FOR_EACH (value, first_yield->operands)
        op_add_operand(rest, *value);
    for (int i = 0; i < body->args.count; i++) {
        // The body's declared types are those of the first turn.
        add_doubt(block_add_arg(steady), DOUBT_ALL);
        op_add_operand(after_turns, op_add_result(rest, (Type){0}));
        op_add_operand(after_none, operand(loop, i + 1));
    }
    copy_body(body, steady->args.items, steady);
    op_erase(first_yield);
    FOR_OPS_BACKWARDS (op, body)
        op_erase(op);
    op_truncate_operands(loop, 1);
    op_set_kind(loop, OP_IF);
    return rest;
}
