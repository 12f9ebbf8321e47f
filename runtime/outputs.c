// Which outputs a run computes, and where it leaves them.
#include "runtime/context.h"

void irc_select_outputs(irc_context *context, const bool *wanted) {
    context->wanted = 0;
    for (uint32_t i = 0; wanted && i < context->program->outputs.count; i++)
        context->wanted |= wanted[i] ? output_set_of(i) : 0;
}

static bool is_output(const irc_context *context, int index) {
    return index >= 0 && index < irc_output_count(context->model);
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return a_bytes && b_bytes && ((uintptr_t)a - (uintptr_t)b < b_bytes || (uintptr_t)b - (uintptr_t)a < a_bytes);
}

static bool lies_in_outputs(const irc_context *context, const void *data) {
    bool lies = false;
    for (size_t i = 0; i < context->program->outputs.count; i++)
        lies |= lies_in(&context->outputs[i].kept[0], data) || lies_in(&context->outputs[i].kept[1], data);
    return lies;
}

static bool lies_in_model(const irc_context *context, const void *data) {
    return overlap(data, 1, context->model->file, context->model->file_size);
}

bool irc_bind_output(irc_context *context, int index, void *data, size_t capacity, bool on_gpu, irc_error *error) {
    if (!is_output(context, index))
        return irc_fail(error, IRC_BAD_INPUT, "there is no output %d; the model has %d", index,
                        irc_output_count(context->model));
    const char *name = irc_output_name(context->model, index);
    if (on_gpu && !context->gpu)
        return irc_fail(error, IRC_BAD_INPUT, "output '%s' cannot go to a GPU: the context runs on the CPU", name);
    if ((uintptr_t)data % irc_dtype_size(irc_output_type(context->model, index).dtype))
        return irc_fail(error, IRC_BAD_INPUT, "the memory for output '%s' is not aligned to its elements", name);
    if (data && (irc_holds(context, data) || lies_in_outputs(context, data) || lies_in_model(context, data)))
        return irc_fail(error, IRC_BAD_INPUT,
                        "the memory for output '%s' is the library's, as that of an earlier output is; bind your own",
                        name);
    Binding *binding = &context->outputs[index];
    binding->data = data;
    binding->capacity = capacity;
    binding->on_gpu = on_gpu;
    binding->is_kept = on_gpu && !data;
    for (int i = 0; i < irc_input_count(context->model); i++)
        if (context->inputs[i].fed_back == index + 1)
            context->inputs[i].fed_back = 0;
    return true;
}

void irc_provide_outputs(irc_context *context, irc_provider *provide, void *argument) {
    context->provider = provide;
    context->provider_argument = argument;
}

bool irc_feed_back(irc_context *context, int output, int input, irc_error *error) {
    const irc_model *model = context->model;
    irc_tensor from = irc_output_type(model, output), to = irc_input_type(model, input);
    char texts[2][256];
    if (!from.dtype || !to.dtype)
        return irc_fail(error, IRC_BAD_INPUT, "there is no output %d, or no input %d", output, input);
    if (from.dtype != to.dtype || from.rank != to.rank)
        return irc_fail(error, IRC_BAD_INPUT, "output '%s' is %s, and cannot feed input '%s', which is %s",
                        irc_output_name(model, output), irc_tensor_type(&from, texts[0], sizeof texts[0]),
                        irc_input_name(model, input), irc_tensor_type(&to, texts[1], sizeof texts[1]));
    Binding *binding = &context->outputs[output];
    binding->data = NULL;
    binding->on_gpu = context->gpu != NULL;
    binding->is_kept = true;
    context->inputs[input].fed_back = output + 1;
    return true;
}

// Closing a cache up changes nothing that the caller can see.
irc_tensor irc_output(const irc_context *context, int index) {
    return is_output(context, index) && irc_close_up((irc_context *)context, (size_t)index, &(irc_error){0})
               ? context->outputs[index].value
               : (irc_tensor){0};
}

bool irc_copy_output(irc_context *context, int index, void *data, size_t capacity, irc_error *error) {
    if (is_output(context, index) && !irc_close_up(context, (size_t)index, error))
        return false;
    irc_tensor value = irc_output(context, index);
    if (!value.dtype)
        return irc_fail(error, IRC_BAD_INPUT, "no run has left an output %d", index);
    if (irc_tensor_bytes(&value) > capacity)
        return irc_fail(error, IRC_BAD_INPUT, "output '%s' has %zu bytes, but there is room for %zu",
                        irc_output_name(context->model, index), irc_tensor_bytes(&value), capacity);
    return irc_copy(context, data, false, &value, error);
}

void irc_forget_outputs(irc_context *context) {
    for (size_t i = 0; i < context->program->outputs.count; i++) {
        context->outputs[i].value = (irc_tensor){0};
        context->outputs[i].target = NULL;
        context->outputs[i].pitch = 0;
    }
}

static bool is_bound(const irc_context *context, size_t index) {
    return (context->outputs[index].data || context->outputs[index].is_kept) && is_wanted(context, index);
}

bool irc_is_input_at_risk(const irc_context *context, size_t index) {
    const Program *program = context->program;
    const irc_tensor *tensor = &context->inputs[index].tensor;
    uint32_t slot = tensor->on_gpu ? program->inputs.items[index].gpu_slot : program->inputs.items[index].slot;
    bool is_returned = false;
    for (size_t i = 0; i < program->outputs.count; i++)
        is_returned |= program->outputs.items[i].slot == slot || program->outputs.items[i].gpu_slot == slot;
    for (size_t i = 0; is_returned && i < program->outputs.count; i++) {
        const Binding *binding = &context->outputs[i];
        if (binding->data && overlap(binding->data, binding->capacity, tensor->data, irc_tensor_bytes(tensor)))
            return true;
    }
    return is_returned && lies_in_outputs(context, tensor->data);
}

// What an output will fill of the caller's memory. Where the data decides that, it is all that is bound.
static size_t bytes_to_come(const irc_context *context, size_t index) {
    const Program *program = context->program;
    uint32_t slot = program->outputs.items[index].slot;
    const FileSlot *record = &program->slots.items[slot];
    if (record->kind == FILE_SLOT_CONSTANT || (record->kind == FILE_SLOT_ARENA && record->is_exclusive))
        return context->registers[record->size] > 0 ? (size_t)context->registers[record->size] : 0;
    for (size_t i = 0; record->kind == FILE_SLOT_INPUT && i < program->inputs.count; i++)
        if (program->inputs.items[i].slot == slot)
            return irc_tensor_bytes(&context->inputs[i].tensor);
    return context->outputs[index].capacity;
}

static bool check_fit(const irc_context *context, size_t index, size_t bytes, irc_error *error) {
    return bytes <= context->outputs[index].capacity ||
           irc_fail(error, IRC_BAD_INPUT, "output '%s' has %zu bytes, but is bound to %zu",
                    irc_output_name(context->model, (int)index), bytes, context->outputs[index].capacity);
}

static bool check_callers_memory(irc_context *context, irc_error *error) {
    for (size_t i = 0; i < context->program->outputs.count; i++) {
        Binding *binding = &context->outputs[i];
        binding->claimed = binding->data && is_wanted(context, i) ? bytes_to_come(context, i) : 0;
        if (!check_fit(context, i, binding->claimed, error))
            return false;
        for (size_t j = 0; binding->claimed && j < i; j++)
            if (overlap(binding->data, binding->claimed, context->outputs[j].data, context->outputs[j].claimed))
                return irc_fail(error, IRC_BAD_INPUT,
                                "outputs '%s' and '%s' are bound to memory that overlaps; give each its own",
                                irc_output_name(context->model, (int)j), irc_output_name(context->model, (int)i));
    }
    return true;
}

// Whether the run can write the output there while it still reads its inputs.
static bool is_safe(const irc_context *context, const FileTensor *output, const char *data, size_t bytes) {
    for (size_t i = 0; data && i < context->program->inputs.count; i++) {
        const irc_tensor *input = &context->inputs[i].tensor;
        if (input->dtype && overlap(data, bytes, input->data, irc_tensor_bytes(input)) &&
            !(output->replaces == i + 1 && !output->grown_axis && data == input->data))
            return false;
    }
    return true;
}

static bool settle_target(irc_context *context, size_t index, int64_t bytes, irc_error *error) {
    Binding *binding = &context->outputs[index];
    const FileTensor *output = &context->program->outputs.items[index];
    if (!binding->is_kept) {
        binding->target = binding->data;
        return bytes <= 0 || check_fit(context, index, (size_t)bytes, error);
    }
    Memory *memory = &binding->kept[!is_safe(context, output, binding->kept[0].data, binding->kept[0].capacity)];
    bool ok = irc_keep_in(context, memory, binding->on_gpu, bytes, error);
    binding->target = memory->data;
    return ok;
}

// The slot that the output could be computed in, were its memory the caller's; otherwise NO_SLOT.
static uint32_t slot_to_redirect(const irc_context *context, size_t index) {
    const FileTensor *output = &context->program->outputs.items[index];
    uint32_t slot = context->outputs[index].on_gpu ? output->gpu_slot : context->gpu ? NO_SLOT : output->slot;
    const FileSlot *record = slot == NO_SLOT ? NULL : &context->program->slots.items[slot];
    return record && record->kind == FILE_SLOT_ARENA && record->is_exclusive ? slot : NO_SLOT;
}

// Of outputs that share a slot, only the first is asked about.
static void ask_for_memory(irc_context *context, size_t index) {
    uint32_t slot = is_wanted(context, index) ? slot_to_redirect(context, index) : NO_SLOT;
    int64_t bytes = slot == NO_SLOT ? 0 : context->registers[context->program->slots.items[slot].size];
    if (bytes <= 0 || !lies_in(&context->arenas[0], context->slots[slot].data))
        return;
    char *data = context->provider(context->provider_argument, (int)index, (size_t)bytes);
    context->slots[slot].data = data ? data : context->slots[slot].data;
}

bool irc_redirect_outputs(irc_context *context, irc_error *error) {
    const Program *program = context->program;
    if (!check_callers_memory(context, error))
        return false;
    for (size_t i = 0; i < program->outputs.count; i++) {
        const FileTensor *output = &program->outputs.items[i];
        Binding *binding = &context->outputs[i];
        if (context->provider && !is_bound(context, i))
            ask_for_memory(context, i);
        uint32_t slot = is_bound(context, i) ? slot_to_redirect(context, i) : NO_SLOT;
        if (slot == NO_SLOT)
            continue;
        int64_t bytes = context->registers[program->slots.items[slot].size];
        const Input *input = output->grown_axis ? &context->inputs[output->replaces - 1] : NULL;
        bool extends = input && input->is_extended;
        if (!(extends ? irc_place_cache(context, i, (size_t)bytes, error) : settle_target(context, i, bytes, error)))
            return false;
        if (extends || (is_safe(context, output, binding->target, (size_t)bytes) &&
                        (!binding->on_gpu || is_aligned(binding->target))))
            context->slots[slot].data = binding->target;
        if (binding->on_gpu) // so that the download finds nothing to do
            context->slots[output->slot] =
                (SlotState){context->slots[slot].data, true, .room = context->slots[output->slot].room};
    }
    return true;
}

static bool deliver(irc_context *context, size_t index, irc_error *error) {
    const FileTensor *output = &context->program->outputs.items[index];
    const SlotState *slot = &context->slots[output->slot];
    Binding *binding = &context->outputs[index];
    irc_tensor *value = &binding->value;
    *value = (irc_tensor){(irc_dtype)output->dtype, (int)output->rank, .data = slot->data, slot->on_gpu};
    for (int axis = 0; axis < value->rank; axis++)
        value->shape[axis] = context->registers[output->extents[axis]];
    if (!is_bound(context, index))
        return true;
    if ((!binding->target && !settle_target(context, index, (int64_t)irc_tensor_bytes(value), error)) ||
        !irc_copy(context, binding->target, binding->on_gpu, value, error))
        return false;
    value->data = binding->target;
    value->on_gpu = binding->on_gpu;
    return true;
}

bool irc_deliver_outputs(irc_context *context, irc_error *error) {
    for (size_t i = 0; i < context->program->outputs.count; i++)
        if (is_wanted(context, i) && !deliver(context, i, error))
            return false;
    return true;
}
