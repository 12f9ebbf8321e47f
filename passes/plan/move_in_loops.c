// Inside a loop, a value that dies as it enters or leaves a block hands its memory over, so that a turn costs nothing
// for the large tensors that it only passes along.
#include "passes/plan/buffers.h"

static bool is_in_loop(const Op *op) {
    return op->block->owner && (is_loop(op->block->owner) || is_in_loop(op->block->owner));
}

// Memory that changes hands would spread its capacity to every tenant of a shared slot.
static void make_movable(Buffer *buffer) {
    buffer->kind = SLOT_GROWABLE;
    buffer->is_exclusive = true;
}

static bool can_move(const Buffers *buffers, const Op *op, int index, Values receivers) {
    const Buffer *source = buffer_of(buffers, operand(op, index));
    bool can = is_writable(source->kind) && dies_at(buffers, operand(op, index), op);
    FOR_EACH (receiver, receivers)
        can &= buffer_of(buffers, *receiver) != source;
    for (int i = 0; i < index; i++)
        can &= buffer_of(buffers, operand(op, i)) != source;
    return can;
}

static bool choose_moves(Op *op, void *context) {
    Buffers *buffers = context;
    if ((!is_yield(op) && !is_loop(op)) || is_kernel(op->block->owner) || !is_in_loop(op))
        return true;
    const Op *owner = is_yield(op) ? op->block->owner : op;
    if (stays_on_gpu(owner))
        return true;
    Values receivers = owner->results;
    int first = op->operands.count - receivers.count;
    for (int i = 0; i < receivers.count; i++) {
        if (!can_move(buffers, op, first + i, receivers))
            continue;
        make_movable(buffer_of(buffers, operand(op, first + i)));
        make_movable(buffer_of(buffers, receivers.items[i]));
        map_put_pointer(&buffers->arena, &buffers->moves, &op->operands.items[first + i], op);
    }
    return true;
}

void move_in_loops(Buffers *buffers) { walk_ops(buffers->module->body, choose_moves, buffers); }
