// Checks the tensors that a run is given, and binds them.
#include "runtime/context.h"

static bool looks_channels_last(const irc_tensor *wanted, const irc_tensor *given) {
    enum { MOST_CHANNELS = 4 };
    return wanted->rank == 4 && (given->rank == 3 || given->rank == 4) && wanted->shape[1] <= MOST_CHANNELS &&
           given->shape[given->rank - 1] == wanted->shape[1] && given->shape[given->rank - 3] != wanted->shape[1];
}

static bool check_input(const irc_model *model, int index, const irc_tensor *given, irc_error *error) {
    irc_tensor wanted = irc_input_type(model, index);
    const char *name = irc_input_name(model, index);
    bool extents_match = true;
    for (int i = 0; i < wanted.rank && i < given->rank; i++)
        extents_match &= wanted.shape[i] < 0 || wanted.shape[i] == given->shape[i];
    if (given->dtype == wanted.dtype && given->rank == wanted.rank && extents_match) {
        size_t bytes = irc_tensor_bytes(given);
        if (bytes && (uintptr_t)given->data % irc_dtype_size(given->dtype))
            return irc_fail(error, IRC_BAD_INPUT, "the data of input '%s' is not aligned to its elements", name);
        return (bytes != SIZE_MAX && (given->data || !bytes)) ||
               irc_fail(error, IRC_BAD_INPUT, "input '%s' has no data, or an extent that is negative or too large",
                        name);
    }
    char texts[2][256];
    irc_fail(error, IRC_BAD_INPUT, "input '%s' must be %s, but was given %s", name,
             irc_tensor_type(&wanted, texts[0], sizeof texts[0]), irc_tensor_type(given, texts[1], sizeof texts[1]));
    if (looks_channels_last(&wanted, given))
        return irc_fail_further(error, "; that looks like a picture with its channels last (HWC), so give x%s",
                                given->rank == 3 ? ".transpose(2, 0, 1)[None]" : ".transpose(0, 3, 1, 2)");
    if (given->rank != wanted.rank || extents_match)
        return false;
    irc_fail_further(error, "; if the model can take that, compile it with --shape %s=", name);
    for (int i = 0; i < wanted.rank; i++)
        irc_fail_further(error, "%s%ld", i ? "x" : "", wanted.shape[i] == given->shape[i] ? wanted.shape[i] : -1);
    return false;
}

// An output of the last run would be overwritten while this one reads it, and the host cannot read the GPU's memory.
static bool needs_copy(const irc_context *context, size_t index) {
    const irc_tensor *tensor = &context->inputs[index].tensor;
    return tensor->on_gpu ? context->program->inputs.items[index].gpu_slot == NO_SLOT
                          : tensor->dtype && (irc_holds(context, tensor->data) || irc_is_input_at_risk(context, index));
}

// The copies go into one of two blocks, taken in turn, since an output may also be last run's copy of an input.
static bool stage_inputs(irc_context *context, irc_error *error) {
    size_t staged = 0, count = context->program->inputs.count;
    for (size_t i = 0; i < count; i++)
        staged +=
            needs_copy(context, i) ? round_up(irc_tensor_bytes(&context->inputs[i].tensor) + 1, FORMAT_ALIGNMENT) : 0;
    if (staged && !irc_reserve(context, &context->staging[1], (int64_t)staged, error))
        return false;
    Memory spare = context->staging[1];
    for (size_t i = 0, offset = 0; staged && i < count; i++) {
        irc_tensor *tensor = &context->inputs[i].tensor;
        if (!needs_copy(context, i))
            continue;
        if (!irc_copy(context, spare.data + offset, false, tensor, error))
            return false;
        tensor->data = spare.data + offset;
        tensor->on_gpu = false;
        offset += round_up(irc_tensor_bytes(tensor) + 1, FORMAT_ALIGNMENT);
    }
    context->staging[1] = context->staging[0];
    context->staging[0] = spare;
    return true;
}

bool irc_needs_input(const irc_context *context, int index) {
    return index >= 0 && index < irc_input_count(context->model) &&
           !is_skipped(context, context->program->inputs.items[index].unneeded_by);
}

static bool take_input(irc_context *context, int index, const irc_tensor *given, irc_error *error) {
    Input *input = &context->inputs[index];
    const char *name = irc_input_name(context->model, index);
    input->tensor = (irc_tensor){0};
    if (!irc_needs_input(context, index))
        return true;
    const Binding *fed = !given->dtype && input->fed_back ? &context->outputs[input->fed_back - 1] : NULL;
    if (fed && !input->is_extended && !irc_close_up(context, (size_t)input->fed_back - 1, error))
        return false;
    input->tensor = fed ? fed->value : *given;
    input->pitch = fed ? fed->pitch : 0;
    if (!input->tensor.dtype)
        return irc_fail(error, IRC_BAD_INPUT, "input '%s' is not given%s", name,
                        input->fed_back ? ", and no earlier run has left an output to feed back" : "");
    if (input->tensor.on_gpu && !context->gpu)
        return irc_fail(error, IRC_BAD_INPUT, "input '%s' is on a GPU, but the context runs on the CPU", name);
    return check_input(context->model, index, &input->tensor, error);
}

static void bind_extents(irc_context *context, size_t index) {
    const Program *program = context->program;
    const FileTensor *record = &program->inputs.items[index];
    const irc_tensor *tensor = &context->inputs[index].tensor;
    for (uint32_t axis = 0; axis < record->rank; axis++)
        context->registers[record->extents[axis]] =
            tensor->dtype ? tensor->shape[axis] : program->registers.items[record->extents[axis]];
}

// Extents that the model gives one name share a register, which holds that of the last input.
static bool check_shared_extents(const irc_context *context, int index, irc_error *error) {
    const FileTensor *records = context->program->inputs.items;
    const irc_tensor *tensor = &context->inputs[index].tensor;
    for (uint32_t axis = 0; tensor->dtype && axis < records[index].rank; axis++) {
        uint32_t shared = records[index].extents[axis];
        if (context->registers[shared] == tensor->shape[axis])
            continue;
        int other = index;
        for (int i = index; i < irc_input_count(context->model); i++)
            for (uint32_t k = 0; context->inputs[i].tensor.dtype && k < records[i].rank; k++)
                other = records[i].extents[k] == shared ? i : other;
        return irc_fail(error, IRC_BAD_INPUT,
                        "axis %u of input '%s' is %ld, but input '%s' has %ld for the extent of the same name; if they "
                        "may differ, compile the model with --retype",
                        axis, irc_input_name(context->model, index), tensor->shape[axis],
                        irc_input_name(context->model, other), context->registers[shared]);
    }
    return true;
}

bool irc_take_inputs(irc_context *context, const irc_tensor *inputs, irc_error *error) {
    const Program *program = context->program;
    for (int i = 0; i < irc_input_count(context->model); i++) {
        context->inputs[i].is_extended = irc_is_extended(context, (size_t)i, inputs);
        if (!take_input(context, i, inputs ? &inputs[i] : &(irc_tensor){0}, error))
            return false;
    }
    if (!stage_inputs(context, error))
        return false;
    for (size_t i = 0; i < program->inputs.count; i++) {
        const FileTensor *record = &program->inputs.items[i];
        const irc_tensor *tensor = &context->inputs[i].tensor;
        context->slots[record->slot].data = (char *)tensor->data;
        if (record->grown_axis)
            context->registers[record->extents[record->rank]] = context->inputs[i].is_extended;
        if (!tensor->dtype)
            bind_extents(context, i);
    }
    for (size_t i = 0; i < program->inputs.count; i++)
        if (context->inputs[i].tensor.dtype)
            bind_extents(context, i);
    for (int i = 0; i < irc_input_count(context->model); i++)
        if (!check_shared_extents(context, i, error))
            return false;
    return true;
}

void irc_redirect_inputs(irc_context *context) {
    for (size_t i = 0; i < context->program->inputs.count; i++) {
        const FileTensor *record = &context->program->inputs.items[i];
        const irc_tensor *tensor = &context->inputs[i].tensor;
        if (!tensor->on_gpu)
            continue;
        context->slots[record->pinned_slot].data = (char *)tensor->data;
        context->slots[record->pinned_slot].on_gpu = true;
        if (!record->is_overwritten && is_aligned(tensor->data) && !irc_is_input_at_risk(context, i))
            context->slots[record->gpu_slot].data = (char *)tensor->data;
    }
}
