// Runs a segment. The first time that it is met with some sizes and addresses, its library calls are planned and it is
// queued as it stands. The second time it is captured, and from then on it replays as a CUDA graph.
#include "runtime/cuda/device.h"

#include <stdlib.h>
#include <string.h>

// A library that cannot be captured would otherwise cost a capture in every run.
enum { MAX_CAPTURES = 3 };

static void forget(Gpu *gpu, Instance *instance) {
    if (instance->graph)
        gpu->driver.cuGraphExecDestroy(instance->graph);
    irc_release_plans(instance);
    free(instance->plans);
    free(instance->key);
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
    irc_gpu_wait(gpu, &(irc_error){0}); // a fault is sticky, so the next wait reports it
    for (int i = 0; i < MAX_INSTANCES; i++)
        forget(gpu, &gpu->instances[i]);
}

// Into gpu->values; returns its length.
static size_t make_key(irc_context *context, const FileInstruction *segment) {
    const Program *program = context->program;
    int64_t *key = context->gpu->values, *next = key;
    *next++ = (int64_t)context->wanted;
    for (const FileInstruction *in = segment + 1; in <= segment + segment->a; in++) {
        if (in->opcode == OPCODE_GPU_COPY) {
            *next++ = (int64_t)address(context->slots[in->a].data);
            *next++ = (int64_t)address(context->slots[in->b].data);
            *next++ = context->registers[in->c];
        } else if (in->opcode == OPCODE_GPU_LAUNCH || in->opcode == OPCODE_CALL) {
            const FileLaunch *launch = &program->launches.items[in->a];
            for (size_t i = 0; i < launch_tensor_count(launch); i++)
                *next++ = (int64_t)address(context->slots[launch_tensors(program, launch)[2 * i]].data);
            for (size_t i = 0; i < launch->registers; i++) // the sizes follow from these
                *next++ = context->registers[launch_registers(program, launch)[i]];
        }
    }
    return (size_t)(next - key);
}

static bool prepare(irc_context *context, Instance *instance, const FileInstruction *segment, size_t key_length,
                    irc_error *error) {
    *instance = (Instance){segment, calloc(key_length + 1, sizeof(int64_t)),
                           .plans = calloc(segment->a, sizeof(LibraryPlan *))};
    if (!instance->key || !instance->plans)
        return irc_out_of_memory(error);
    memcpy(instance->key, context->gpu->values, key_length * sizeof(int64_t));
    return irc_plan_calls(context, instance, error);
}

// The instance with this key, or else the one that has waited longest, emptied.
static Instance *look_up(Gpu *gpu, const FileInstruction *segment, size_t key_length) {
    Instance *oldest = gpu->instances;
    for (Instance *instance = gpu->instances; instance < gpu->instances + MAX_INSTANCES; instance++) {
        if (instance->segment == segment && !memcmp(instance->key, gpu->values, key_length * sizeof(int64_t)))
            return instance;
        oldest = instance->last_use < oldest->last_use ? instance : oldest;
    }
    forget(gpu, oldest);
    return oldest;
}

CUgraphExec irc_capture(Gpu *gpu, CUstream stream, bool (*queue)(void *work), void *work) {
    const Driver *cu = &gpu->driver;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    if (!gpu->uses_graphs || cu->cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) != CUDA_SUCCESS)
        return NULL;
    bool ok = queue(work);
    ok &= cu->cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS; // also after a failure, to free the streams
    ok = ok && cu->cuGraphInstantiateWithFlags(&executable, graph, 0) == CUDA_SUCCESS;
    if (graph)
        cu->cuGraphDestroy(graph);
    return ok ? executable : NULL;
}

typedef struct {
    irc_context *context;
    Instance *instance;
} SegmentWork;

static bool queue_for_capture(void *work) {
    const SegmentWork *segment = work;
    return irc_queue_segment(segment->context, segment->instance, true, &(irc_error){0});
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

static bool run_instance(irc_context *context, Instance *instance, bool is_new, irc_error *error) {
    Gpu *gpu = context->gpu;
    // Any thread that waits for the whole GPU spoils a capture, as cudnnDestroy does. The work is then queued as it
    // stands, which also reports any failure that was its own.
    if (!is_new && !instance->graph && instance->captures < MAX_CAPTURES) {
        instance->captures++;
        instance->graph = irc_capture(gpu, gpu->streams[0], queue_for_capture, &(SegmentWork){context, instance});
    }
    bool queued = instance->graph ? CU(&gpu->driver, cuGraphLaunch, instance->graph, gpu->streams[0])
                                  : irc_queue_segment(context, instance, false, error);
    if (queued && ++gpu->pending_segments < MAX_PENDING_SEGMENTS && !concerns_host(context, instance->segment))
        return true;
    gpu->pending_segments = 0;
    return queued && CU(&gpu->driver, cuStreamSynchronize, gpu->streams[0]) &&
           (!gpu->seen_error->word || report_bad_data(context, error));
}

// Leaves the GPU idle and the error word clear, as far as the driver still works.
static void recover(Gpu *gpu) {
    irc_drain_streams(gpu, &(irc_error){0});
    irc_clear_kernel_error(gpu, &(irc_error){0});
}

bool irc_gpu_run_segment(irc_context *context, const FileInstruction *segment, irc_error *error) {
    Gpu *gpu = context->gpu;
    if (!irc_gpu_enter(gpu, error))
        return false;
    size_t key_length = make_key(context, segment);
    // It leaves the table meanwhile, since a workspace that grows makes all that is there be forgotten.
    Instance *entry = look_up(gpu, segment, key_length), instance = *entry;
    *entry = (Instance){0};
    bool is_new = !instance.segment;
    bool ok = (!is_new || prepare(context, &instance, segment, key_length, error)) &&
              run_instance(context, &instance, is_new, error);
    instance.last_use = ++gpu->clock;
    if (!ok) {
        recover(gpu);
        forget(gpu, &instance);
    }
    *entry = instance;
    irc_gpu_leave(gpu);
    return ok;
}
