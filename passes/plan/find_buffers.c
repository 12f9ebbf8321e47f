// Gives every value a buffer, and finds how long each lives. Steps number the ops in program order.
#include "passes/plan/buffers.h"

#include <limits.h>

typedef struct {
    Buffers buffers;
    int step;
    uint64_t ancestors; // of the op at that step
    VEC(Buffer *) used; // once for each use so far
} Finder;

Buffer *buffer_of(const Buffers *buffers, const Value *value) {
    Buffer *buffer = map_find_pointer(&buffers->of_value, value);
    return buffer->reuses ? buffer->reuses : buffer;
}

static bool lies_in(const Op *op, const Block *block) { return block_encloses(block, op->block); }

// Whether `later` is on the other side of an `if` around `op`, within `home`.
static bool excludes(const Op *op, const Op *later, const Block *home) {
    for (const Block *block = op->block; block != home; block = block->owner->block)
        if (block == block->owner->blocks.items[0] && lies_in(later, block->owner->blocks.items[1]))
            return true;
    return false;
}

bool dies_at(const Buffers *buffers, const Value *value, const Op *user) {
    const Buffer *own = map_find_pointer(&buffers->of_value, value);
    const Block *home = own->value->block;
    for (const Block *block = user->block; block != home; block = block->owner->block)
        if (is_loop(block->owner))
            return false;
    for (int i = own->uses.count - 1; own->uses.items[i] != user; i--)
        if (!excludes(user, own->uses.items[i], home))
            return false;
    return true;
}

static void share(Finder *f, const Value *value, const Buffer *buffer) {
    map_put_pointer(&f->buffers.arena, &f->buffers.of_value, value, buffer);
}

static Buffer *new_buffer(Finder *f, Value *value, SlotKind kind) {
    Buffer *buffer = NEW(&f->buffers.arena, Buffer, 1);
    *buffer = (Buffer){value, kind, .first = f->step, .last = f->step, .ancestors = f->ancestors, .users = 1};
    PUSH(&f->buffers.arena, f->buffers.all, buffer);
    return buffer;
}

// The arena is laid out before the run, so it cannot hold what is sized later, nor what is sized by extents that are
// checked only inside a branch.
static SlotKind kind_for(const Value *value) {
    if (is_input(value->op) || is_constant(value))
        return is_constant(value) ? SLOT_CONSTANT : SLOT_INPUT;
    const Dim *bytes = byte_count(value);
    return dim_is_constant(bytes) || (!bytes->facts.late && !value->block->owner) ? SLOT_ARENA : SLOT_GROWABLE;
}

static void keep_until(Buffer *buffer, int step) {
    if (step <= buffer->last)
        return;
    buffer->users = aged(buffer->users, (int64_t)step - buffer->last) | 1;
    buffer->last = step;
}

static Buffer *note_use(Finder *f, const Op *op, const Value *value) {
    Buffer *own = map_find_pointer(&f->buffers.of_value, value), *buffer = buffer_of(&f->buffers, value);
    PUSH(&f->buffers.arena, own->uses, op);
    PUSH(&f->buffers.arena, f->used, buffer);
    keep_until(buffer, is_output(op) || is_store(op) ? INT_MAX : f->step);
    return buffer;
}

// Ops that do nothing at run time take no step, so that the 64 steps of a set reach further.
static void take_step(Finder *f, const Op *op) {
    f->ancestors = 0;
    if (IS_ANY_OF(op, OP_CORE_CONSTANT, OP_CORE_CHECK, OP_CORE_VIEW, OP_CORE_ALIAS))
        return;
    f->step++;
    FOR_EACH (value, op->operands) {
        if (is_store(op) && value != op->operands.items) // it only names the state
            break;
        const Buffer *buffer = note_use(f, op, *value);
        if (is_output(op) && defined_by(*value, OP_CORE_COPY)) // the caller may want it on the GPU
            note_use(f, op, operand((*value)->op, 0));
        if (buffer->kind != SLOT_CONSTANT)
            f->ancestors |= aged(buffer->ancestors << 1 | 1, f->step - buffer->first - 1);
    }
}

static void find_in_block(Finder *f, Block *block);

static void find_in_loop(Finder *f, Op *op) {
    Block *body = op->blocks.items[0];
    int start = f->step, first_carried = f->buffers.all.count, first_use = f->used.count;
    for (int i = 0; i < op->results.count; i++) {
        Buffer *carried = new_buffer(f, body->args.items[i], SLOT_GROWABLE),
               *last = new_buffer(f, result(op, i), SLOT_GROWABLE);
        carried->next = new_buffer(f, body->args.items[i], SLOT_GROWABLE);
        last->reuses = carried;
        share(f, body->args.items[i], carried);
        share(f, result(op, i), last);
    }
    int first_inner = f->buffers.all.count;
    find_in_block(f, body);
    for (int i = first_carried; i < first_inner; i++)
        keep_until(f->buffers.all.items[i], f->step);
    // What the body reads from outside, it reads again on the next turn.
    for (int i = first_use; i < f->used.count; i++)
        if (f->used.items[i]->first <= start)
            keep_until(f->used.items[i], f->step);
}

static void find_in_block(Finder *f, Block *block) {
    FOR_OPS (op, block) {
        take_step(f, op);
        if (op->kind == OP_CORE_VIEW || (op->results.count && home_of(result(op, 0)))) {
            const Value *owner = op->kind == OP_CORE_VIEW ? operand(op, 0) : owner_of(result(op, 0));
            share(f, result(op, 0), map_find_pointer(&f->buffers.of_value, owner));
        } else if (is_loop(op)) {
            find_in_loop(f, op);
        } else {
            FOR_EACH (value, op->results)
                share(f, *value, new_buffer(f, *value, kind_for(*value)));
            for (int i = 0; is_branch(op) && i < op->blocks.count; i++)
                find_in_block(f, op->blocks.items[i]);
            FOR_EACH (value, op->results)
                keep_until(buffer_of(&f->buffers, *value), f->step);
        }
        if (op->kind == OP_CORE_STATE) {
            Buffer *kept = new_buffer(f, result(op, 0), SLOT_GROWABLE);
            kept->is_exclusive = kept->is_state = true;
            buffer_of(&f->buffers, result(op, 0))->next = kept;
        }
    }
}

Buffers find_buffers(Module *module) {
    Finder f = {.buffers.module = module};
    find_in_block(&f, module->body);
    return f.buffers;
}
