// Finds what lets a run work in its caller's memory: the slots that stand for each input and output, and the outputs
// that may share the memory of an input.
#include "passes/plan/buffers.h"

static Buffer *in_arena(Buffer *buffer) { return buffer->kind == SLOT_ARENA ? buffer : NULL; }

static Value *only_copy_of(const Value *value) {
    const Op *user = value ? sole_user(value) : NULL;
    return user && user->kind == OP_CORE_COPY ? result(user, 0) : NULL;
}

// The buffer on the GPU that an input is uploaded to, or an output downloaded from, if that is all that the host does.
static Buffer *gpu_side(const Buffers *buffers, const Op *op) {
    const Value *value = is_input(op) ? only_copy_of(only_copy_of(result(op, 0))) : operand(op, 0);
    if (is_output(op))
        value = defined_by(value, OP_CORE_COPY) && sole_user(value) && in_arena(buffer_of(buffers, value))
                    ? operand(value->op, 0)
                    : NULL;
    return value && place_of(value) == PLACE_GPU ? in_arena(buffer_of(buffers, value)) : NULL;
}

// An input's pinned copy, or the output itself.
static Buffer *host_side(const Buffers *buffers, const Op *op) {
    if (is_output(op))
        return in_arena(buffer_of(buffers, operand(op, 0)));
    return gpu_side(buffers, op) ? buffer_of(buffers, only_copy_of(result(op, 0))) : NULL;
}

void isolate_boundaries(Buffers *buffers) {
    FOR_OPS (op, buffers->module->body) {
        if (!is_input(op) && !is_output(op))
            continue;
        if (gpu_side(buffers, op))
            gpu_side(buffers, op)->is_exclusive = true;
        if (host_side(buffers, op))
            host_side(buffers, op)->is_exclusive = true;
    }
}

// The input that the first tensor in the output's slot is a copy of, or could have been written over.
static const Op *replaced_input(const Buffers *buffers, const Op *output) {
    const Buffer *buffer = gpu_side(buffers, output) ? gpu_side(buffers, output) : host_side(buffers, output);
    const Op *first = buffer ? buffer->value->op : NULL;
    for (int i = 0; first && i < first->operands.count; i++) {
        const Value *source = buffer_of(buffers, operand(first, i))->value;
        if (first->kind == OP_CORE_COPY && defined_by(source, OP_CORE_COPY))
            source = operand(source->op, 0);
        if (defined_by(source, OP_CORE_INPUT) &&
            (first->kind == OP_CORE_COPY ? gpu_side(buffers, source->op) == buffer
                                         : could_overwrite(buffers, first, operand(first, i))))
            return source->op;
    }
    return NULL;
}

// The run must be able to put its own memory in place of both.
static void pair_with_input(Plan *plan, Boundary *output) {
    bool is_on_gpu = defined_by(operand(output->op, 0), OP_CORE_COPY);
    FOR_EACH (input, plan->inputs)
        if (attr_is(input->op, "name", attr_text(output->op, "extends")) && attr_find(input->op, "fed_back") &&
            (is_on_gpu ? input->gpu_slot && output->gpu_slot : output->slot->kind == SLOT_ARENA)) {
            output->replaces = input->op;
            output->grown_axis = input->grown_axis = (int)attr_int(output->op, "axis") + 1;
        }
}

void list_boundaries(const Buffers *buffers, Plan *plan) {
    Arena *arena = &plan->module->arena;
    FOR_OPS (op, plan->module->body) {
        if (!is_input(op) && !is_output(op))
            continue;
        const Buffer *on_gpu = gpu_side(buffers, op);
        Boundary boundary = {op, buffer_of(buffers, is_input(op) ? result(op, 0) : operand(op, 0))->slot,
                             .gpu_slot = on_gpu ? on_gpu->slot : NULL};
        if (is_output(op)) {
            boundary.replaces = replaced_input(buffers, op);
            if (attr_find(op, "extends"))
                pair_with_input(plan, &boundary);
            PUSH(arena, plan->outputs, boundary);
        } else {
            boundary.pinned_slot = on_gpu ? host_side(buffers, op)->slot : NULL;
            boundary.is_overwritten = on_gpu && on_gpu->is_overwritten;
            PUSH(arena, plan->inputs, boundary);
        }
    }
}
