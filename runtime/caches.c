// Outputs that extend an input, as a decoder's cache does. While one is fed back to that input it lies with room for
// more rows, and a run writes only the new ones. It is closed up when anything else wants it.
#include "runtime/context.h"

#include <string.h>

// A tensor is so many runs of rows, one for each position along the axes before the one that grows.
static size_t count_runs(const irc_tensor *tensor, int axis) {
    size_t runs = 1;
    for (int i = 0; i < axis; i++)
        runs *= (size_t)tensor->shape[i];
    return runs;
}

// The pitches are the bytes from one run to the next; 0 stands for runs that lie end to end.
static bool move_runs(irc_context *context, size_t index, const irc_tensor *from, size_t from_pitch, size_t to_pitch,
                      char **moved, irc_error *error) {
    Binding *binding = &context->outputs[index];
    size_t runs = count_runs(from, (int)context->program->outputs.items[index].grown_axis - 1);
    size_t bytes = runs ? irc_tensor_bytes(from) / runs : 0;
    Rows rows = {runs, bytes, to_pitch ? to_pitch : bytes, from_pitch ? from_pitch : bytes};
    Memory *memory = &binding->kept[lies_in(&binding->kept[0], from->data)];
    if (!irc_keep_in(context, memory, context->gpu != NULL, (int64_t)(runs * rows.to_pitch), error))
        return false;
    *moved = memory->data;
    if (context->gpu)
        return irc_gpu_copy(context->gpu, *moved, true, from->data, from->on_gpu, rows, error);
    for (size_t run = 0; bytes && run < runs; run++)
        memcpy(*moved + run * rows.to_pitch, (const char *)from->data + run * rows.from_pitch, bytes);
    return true;
}

bool irc_close_up(irc_context *context, size_t index, irc_error *error) {
    Binding *binding = &context->outputs[index];
    char *moved;
    if (!binding->pitch)
        return true;
    if (!move_runs(context, index, &binding->value, binding->pitch, 0, &moved, error))
        return false;
    binding->value.data = moved;
    binding->pitch = 0;
    return true;
}

bool irc_is_extended(const irc_context *context, size_t index, const irc_tensor *given) {
    int output = context->inputs[index].fed_back - 1;
    const FileTensor *record = output < 0 ? NULL : &context->program->outputs.items[output];
    bool is = record && record->grown_axis && record->replaces == index + 1 && is_wanted(context, (size_t)output);
    for (size_t i = 0; is && i < context->program->inputs.count; i++) {
        const Memory *kept = context->outputs[output].kept;
        const void *data = given ? given[i].data : NULL;
        is = i == index ||
             (context->inputs[i].fed_back != output + 1 && !lies_in(&kept[0], data) && !lies_in(&kept[1], data));
    }
    return is;
}

bool irc_place_cache(irc_context *context, size_t index, size_t bytes, irc_error *error) {
    const FileTensor *record = &context->program->outputs.items[index];
    Input *input = &context->inputs[record->replaces - 1];
    Binding *binding = &context->outputs[index];
    size_t runs = count_runs(&input->tensor, (int)record->grown_axis - 1);
    binding->pitch = runs ? bytes / runs : 0;
    if (!input->pitch || input->pitch != binding->pitch)
        return move_runs(context, index, &input->tensor, input->pitch, binding->pitch, &binding->target, error);
    binding->target = (char *)input->tensor.data;
    return true;
}
