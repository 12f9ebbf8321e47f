// Runs a segment. The first time that it is met in some form, its library calls are planned and it is queued as it
// stands. The second time it is captured, and from then on it replays as a CUDA graph.
#include "runtime/cuda/device.h"

#include <stdlib.h>
#include <string.h>

// A library that cannot be captured would otherwise cost a capture in every run.
enum { MAX_FAILED_CAPTURES = 3 };
// While one graph of a form is pending, the next turn of a loop takes another, whose carried values may have swapped.
enum { MAX_GRAPHS_OF_A_FORM = 2 };

static void forget(Gpu *gpu, Instance *instance) {
    irc_destroy_graph(gpu, &instance->graph);
    irc_release_plans(instance);
    free(instance->plans);
    free(instance->form);
    free(instance->graph.nodes);
    free(instance->graph.values);
    *instance = (Instance){0};
}

bool irc_gpu_wait(Gpu *gpu, irc_error *error) {
    if (!gpu->pending_segments)
        return true;
    if (!irc_gpu_enter(gpu, error))
        return false;
    bool ok = CU(&gpu->driver, cuStreamSynchronize, gpu->streams[0]);
    gpu->pending_segments = ok ? 0 : gpu->pending_segments; // so that the next wait meets the fault too
    irc_gpu_leave(gpu);
    return ok;
}

void irc_forget_instances(Gpu *gpu) {
    bool is_entered = irc_gpu_enter(gpu, &(irc_error){0});
    irc_gpu_wait(gpu, &(irc_error){0}); // a fault is sticky, so the next wait reports it
    for (int i = 0; i < MAX_INSTANCES; i++) {
        if (!is_entered) // then the driver's part cannot be freed
            gpu->instances[i].graph.executable = NULL, gpu->instances[i].graph.source = NULL;
        forget(gpu, &gpu->instances[i]);
    }
    if (is_entered)
        irc_gpu_leave(gpu);
}

static void describe_instruction(irc_context *context, const FileInstruction *in, Key *key) {
    const Program *program = context->program;
    const Gpu *gpu = context->gpu;
    const int64_t *r = context->registers;
    int64_t nodes = irc_node_count(context, in);
    key->node_count += (size_t)nodes;
    if (in->opcode == OPCODE_GPU_COPY) {
        SlotState to = context->slots[in->a], from = context->slots[in->b];
        const int64_t values[] = {(int64_t)address(to.data), (int64_t)address(from.data), r[in->c], gpu->releases};
        key->form[key->form_count++] = nodes * (2 * to.on_gpu + from.on_gpu);
        memcpy(key->values + key->value_count, values, sizeof values);
        key->value_count += sizeof values / sizeof *values;
    } else if (in->opcode == OPCODE_GPU_LAUNCH || in->opcode == OPCODE_CALL) {
        const FileLaunch *launch = &program->launches.items[in->a];
        bool is_call = in->opcode == OPCODE_CALL;
        key->form[key->form_count++] = is_call ? r[in->b] > 0 : nodes;
        key->values[key->value_count++] = is_call ? gpu->releases : r[in->b];
        key->values[key->value_count++] = is_call ? (int64_t)address(gpu->workspaces[in->d].data) : 0;
        for (size_t i = 0; i < launch_tensor_count(launch); i++)
            key->values[key->value_count++] =
                (int64_t)address(context->slots[launch_tensors(program, launch)[2 * i]].data);
        for (size_t i = 0; i < launch->registers; i++) // the sizes follow from these
            *(is_call ? &key->form[key->form_count++] : &key->values[key->value_count++]) =
                r[launch_registers(program, launch)[i]];
    }
}

static void make_key(irc_context *context, const FileInstruction *segment) {
    Key *key = &context->gpu->key;
    key->form[0] = (int64_t)context->wanted;
    key->form_count = 1, key->value_count = key->node_count = 0;
    for (size_t i = 0; i < segment->a; i++) {
        describe_instruction(context, &segment[i + 1], key);
        key->starts[i + 1] = key->value_count;
    }
}

static bool prepare(irc_context *context, Instance *instance, const FileInstruction *segment, irc_error *error) {
    const Key *key = &context->gpu->key;
    *instance = (Instance){segment, calloc(key->form_count, sizeof(int64_t)),
                           .plans = calloc(segment->a + 1, sizeof(LibraryPlan *))};
    instance->graph.nodes = calloc(key->node_count + 1, sizeof(CUgraphNode));
    instance->graph.values = calloc(key->value_count + 1, sizeof(int64_t));
    if (!instance->form || !instance->plans || !instance->graph.nodes || !instance->graph.values)
        return irc_out_of_memory(error);
    memcpy(instance->form, key->form, key->form_count * sizeof(int64_t));
    return irc_plan_calls(context, instance, error);
}

static bool is_current(const Instance *instance, const Key *key) {
    return instance->graph.executable &&
           !memcmp(instance->graph.values, key->values, key->value_count * sizeof(int64_t));
}

// An instance of this form, or else the one that has waited longest, emptied.
static Instance *look_up(Gpu *gpu, const FileInstruction *segment) {
    Instance *oldest = gpu->instances, *alike = NULL;
    int count = 0;
    for (Instance *instance = gpu->instances; instance < gpu->instances + MAX_INSTANCES; instance++) {
        oldest = instance->last_use < oldest->last_use ? instance : oldest;
        if (instance->segment != segment ||
            memcmp(instance->form, gpu->key.form, gpu->key.form_count * sizeof(int64_t)) != 0)
            continue;
        if (is_current(instance, &gpu->key))
            return instance;
        alike = count++ && alike->last_use < instance->last_use ? alike : instance;
    }
    bool is_pending =
        alike && alike->graph.executable && gpu->clock - alike->last_use < (uint64_t)gpu->pending_segments;
    if (alike && (!is_pending || count >= MAX_GRAPHS_OF_A_FORM))
        return alike;
    forget(gpu, oldest);
    return oldest;
}

static bool report_bad_data(irc_context *context, irc_error *error) {
    Gpu *gpu = context->gpu;
    KernelError seen = *gpu->seen_error;
    const FileLaunch *launch = &context->program->launches.items[seen.word >> 32];
    return irc_fail_showing(error, launch_failure(context->program, launch, (uint32_t)seen.word), seen.shown);
}

// The host goes on past a segment unless they share memory, or a kernel may have bad data to report. So a loop that
// the host counts is queued turn after turn.
static bool concerns_host(const irc_context *context, const FileInstruction *segment) {
    for (const FileInstruction *in = segment + 1; in <= segment + segment->a; in++)
        if (in->opcode == OPCODE_GPU_COPY
                ? !context->slots[in->a].on_gpu || !context->slots[in->b].on_gpu
                : in->opcode == OPCODE_GPU_LAUNCH && context->program->launches.items[in->a].messages)
            return true;
    return context->tracer != NULL;
}

// Any thread that waits for the whole GPU spoils a capture, as cudnnDestroy does. The work is then queued as it stands,
// which also reports any failure that was its own.
static bool has_graph(irc_context *context, Instance *instance) {
    Gpu *gpu = context->gpu;
    if (instance->graph.executable && irc_update_graph(context, instance, &gpu->key))
        return true;
    if (!gpu->uses_graphs || instance->failed_captures == MAX_FAILED_CAPTURES)
        return false;
    bool is_captured = irc_capture_segment(context, instance, &gpu->key);
    instance->failed_captures += !is_captured;
    return is_captured;
}

static bool run_instance(irc_context *context, Instance *instance, bool is_new, irc_error *error) {
    Gpu *gpu = context->gpu;
    bool queued = !is_new && has_graph(context, instance)
                      ? CU(&gpu->driver, cuGraphLaunch, instance->graph.executable, gpu->streams[0]) &&
                            (!is_turn(instance->segment) || irc_queue_downloads(context, instance->segment, error))
                      : irc_queue_segment(&(Queueing){context, instance, false, NULL}, error);
    if (queued && ++gpu->pending_segments < MAX_PENDING_SEGMENTS && !concerns_host(context, instance->segment))
        return true;
    gpu->pending_segments = 0;
    return queued && CU(&gpu->driver, cuStreamSynchronize, gpu->streams[0]) &&
           (!gpu->seen_error->word || report_bad_data(context, error));
}

// Leaves the GPU idle and the error word clear, as far as the driver still works.
static void recover(Gpu *gpu, const irc_error *error) {
    irc_drain_streams(gpu, &(irc_error){0});
    irc_clear_kernel_error(gpu, &(irc_error){0});
    if (error->status != IRC_BAD_INPUT) // a workspace that others count on may be gone
        irc_forget_instances(gpu);
}

bool irc_gpu_run_segment(irc_context *context, const FileInstruction *segment, irc_error *error) {
    Gpu *gpu = context->gpu;
    if (!irc_gpu_enter(gpu, error))
        return false;
    make_key(context, segment);
    // It leaves the table meanwhile, since workspaces that make way have all that is there be forgotten.
    Instance *entry = look_up(gpu, segment), instance = *entry;
    *entry = (Instance){0};
    bool is_new = !instance.segment;
    bool ok =
        (!is_new || prepare(context, &instance, segment, error)) && run_instance(context, &instance, is_new, error);
    instance.last_use = ++gpu->clock;
    if (!ok) {
        recover(gpu, error);
        forget(gpu, &instance);
    }
    *entry = instance;
    irc_gpu_leave(gpu);
    return ok;
}
