// Puts a segment's instructions on their streams. Unless a plan has to be replaced, nothing here waits or allocates, so
// all of it can be captured.
#include "runtime/cuda/device.h"

#include <string.h>

// The most that CUDA takes. Generated kernels stride over the grid.
enum { MAX_BLOCKS = INT32_MAX };

static KernelCall call_on(CUfunction function, int64_t blocks) {
    return (KernelCall){function, (unsigned)(blocks < MAX_BLOCKS ? blocks : MAX_BLOCKS), FORMAT_GPU_BLOCK};
}

static bool launch_kernel(Gpu *gpu, KernelCall call, CUstream stream, irc_error *error) {
    return CU(&gpu->driver, cuLaunchKernel, call.function, call.blocks, 1, 1, call.threads, 1, 1, 0, stream,
              gpu->pointers, NULL);
}

static int64_t *put_tensor(int64_t *next, CUdeviceptr data, int64_t bytes) {
    next[0] = (int64_t)data;
    next[1] = bytes;
    return next + 2;
}

static CUdeviceptr tensor_address(const irc_context *context, const FileLaunch *launch, size_t index) {
    return address(context->slots[launch_tensors(context->program, launch)[2 * index]].data);
}

static int64_t tensor_bytes(const irc_context *context, const FileLaunch *launch, size_t index) {
    return context->registers[launch_tensors(context->program, launch)[2 * index + 1]];
}

// codegen/cuda/source.h gives the order of the parameters.
KernelCall irc_kernel_call(irc_context *context, const FileInstruction *in, int64_t phase) {
    Gpu *gpu = context->gpu;
    const FileLaunch *launch = &context->program->launches.items[in->a];
    int64_t *next = gpu->values;
    for (size_t i = 0; i < launch_tensor_count(launch); i++)
        next = put_tensor(next, tensor_address(context, launch, i), tensor_bytes(context, launch, i));
    next = put_tensor(next, address(gpu->kernel_error), sizeof(KernelError));
    *next++ = in->a;
    *next++ = phase;
    for (size_t i = 0; i < launch->registers; i++)
        *next++ = context->registers[launch_registers(context->program, launch)[i]];
    return call_on(gpu->functions[in->a], context->registers[in->b]);
}

KernelCall irc_repeat_call(irc_context *context, const Graph *graph, const FileInstruction *condition) {
    Gpu *gpu = context->gpu;
    int64_t *next = put_tensor(gpu->values, address(context->slots[condition->b].data), 1);
    *put_tensor(next, address(gpu->kernel_error), sizeof(KernelError)) = (int64_t)graph->condition;
    return (KernelCall){gpu->repeat_turn, 1, 1};
}

int64_t irc_node_count(const irc_context *context, const FileInstruction *in) {
    const int64_t *r = context->registers;
    if (is_skipped(context, in->unneeded_by))
        return 0;
    if (in->opcode == OPCODE_GPU_COPY)
        return r[in->c] > 0 && context->slots[in->a].data != context->slots[in->b].data;
    if (in->opcode != OPCODE_GPU_LAUNCH || r[in->b] <= 0)
        return 0;
    return context->program->launches.items[in->a].phases + (in->c && r[in->c - 1] > 0 ? r[in->c - 1] : 0);
}

LibraryProblem irc_problem_of(const irc_context *context, const FileLaunch *call) {
    int64_t fields[sizeof(LibraryProblem) / sizeof(int64_t)] = {0};
    for (size_t i = 0; i < call->registers; i++)
        fields[i] = context->registers[launch_registers(context->program, call)[i]];
    LibraryProblem problem;
    memcpy(&problem, fields, sizeof problem);
    return problem;
}

bool irc_queue_packing(irc_context *context, const FileInstruction *in, const PlanFacts *facts, irc_error *error) {
    Gpu *gpu = context->gpu;
    CUdeviceptr packed = address(gpu->packed[in->a].data),
                weights = tensor_address(context, &context->program->launches.items[in->a], 1);
    for (const WeightPiece *piece = facts->pieces; piece < facts->pieces + facts->piece_count; piece++)
        if (!CU(&gpu->driver, cuMemcpyDtoDAsync, packed + piece->to, weights + piece->from, piece->bytes,
                gpu->streams[in->d]))
            return false;
    return true;
}

CallOutcome irc_queue_plan(irc_context *context, const FileInstruction *in, LibraryPlan *plan, LibraryOperands operands,
                           irc_error *error) {
    Gpu *gpu = context->gpu;
    const FileLaunch *call = &context->program->launches.items[in->a];
    LibraryProblem problem = irc_problem_of(context, call);
    int64_t bytes = tensor_bytes(context, call, call->reads);
    if (plan && !irc_library_run(gpu->libraries, plan, (int)in->d, operands, error))
        return error->status == IRC_OUT_OF_MEMORY ? CALL_FAILED : CALL_DECLINED;
    if (!plan && !CU(&gpu->driver, cuMemsetD8Async, operands.out, 0, (size_t)bytes, gpu->streams[in->d]))
        return CALL_FAILED;
    if (!has_epilogue(&problem) || (plan && irc_plan_facts(plan)->finishes))
        return CALL_MADE;
    int64_t *next = put_tensor(gpu->values, operands.out, bytes);
    next = put_tensor(next, operands.bias, problem.has_bias ? tensor_bytes(context, call, 2) : 0);
    *put_tensor(next, operands.residual, problem.has_residual ? bytes : 0) = problem.has_relu;
    int64_t blocks = bytes / element_bytes(&problem) / FORMAT_GPU_BLOCK + 1;
    return launch_kernel(gpu, call_on(gpu->finish[problem.precision], blocks), gpu->streams[in->d], error)
               ? CALL_MADE
               : CALL_FAILED;
}

static LibraryOperands operands_of(const irc_context *context, const FileInstruction *in) {
    const Gpu *gpu = context->gpu;
    const FileLaunch *call = &context->program->launches.items[in->a];
    LibraryProblem problem = irc_problem_of(context, call);
    const PackedWeights *packed = &gpu->packed[in->a];
    LibraryOperands operands = {
        tensor_address(context, call, 0), packed->data ? address(packed->data) : tensor_address(context, call, 1),
        problem.has_bias ? tensor_address(context, call, 2) : 0, tensor_address(context, call, call->reads),
        .workspace = address(gpu->workspaces[in->d].data)};
    if (problem.has_residual)
        operands.residual = tensor_address(context, call, call->reads - 1);
    if (problem.kind == CALL_RNN) {
        operands.state = tensor_address(context, call, 2);
        operands.lengths = tensor_address(context, call, 3);
    }
    return operands;
}

// A call never writes over its operands, so another plan can start afresh.
static bool queue_call(irc_context *context, const FileInstruction *in, LibraryPlan **plan, bool is_captured,
                       irc_error *error) {
    if (*plan && !context->gpu->packed[in->a].is_final && !irc_queue_packing(context, in, irc_plan_facts(*plan), error))
        return false;
    CallOutcome outcome;
    do
        outcome = irc_queue_plan(context, in, *plan, operands_of(context, in), error);
    while (outcome == CALL_DECLINED && !is_captured && irc_replace_plan(context, in, plan, error));
    return outcome == CALL_MADE || fail_in_call(context, in, error);
}

static bool queue_bytes(const Driver *cu, SlotState to, SlotState from, size_t bytes, CUstream stream,
                        irc_error *error) {
    if (!to.on_gpu)
        return CU(cu, cuMemcpyDtoHAsync, to.data, address(from.data), bytes, stream);
    if (!from.on_gpu)
        return CU(cu, cuMemcpyHtoDAsync, address(to.data), from.data, bytes, stream);
    return CU(cu, cuMemcpyDtoDAsync, address(to.data), address(from.data), bytes, stream);
}

static bool queue_copy(irc_context *context, const FileInstruction *in, CUstream stream, irc_error *error) {
    return queue_bytes(&context->gpu->driver, context->slots[in->a], context->slots[in->b],
                       (size_t)context->registers[in->c], stream, error);
}

bool irc_gpu_copy(Gpu *gpu, void *to, bool to_gpu, const void *from, bool from_gpu, Rows rows, irc_error *error) {
    if (!irc_gpu_enter(gpu, error))
        return false;
    bool ok = true;
    for (size_t i = 0; ok && rows.bytes && i < rows.count; i++)
        ok = queue_bytes(&gpu->driver, (SlotState){(char *)to + i * rows.to_pitch, .on_gpu = to_gpu},
                         (SlotState){(char *)from + i * rows.from_pitch, .on_gpu = from_gpu}, rows.bytes,
                         gpu->streams[0], error);
    ok = ok && CU(&gpu->driver, cuStreamSynchronize, gpu->streams[0]);
    irc_gpu_leave(gpu);
    return ok;
}

bool irc_gpu_follow(Gpu *gpu, void *stream, irc_error *error) {
    if (!irc_gpu_enter(gpu, error))
        return false;
    bool ok = CU(&gpu->driver, cuEventRecord, gpu->borders[0], stream) &&
              CU(&gpu->driver, cuStreamWaitEvent, gpu->streams[0], gpu->borders[0], 0);
    irc_gpu_leave(gpu);
    return ok;
}

// The one that the stream has just captured.
static bool note_node(Queueing *queueing, CUstream stream, irc_error *error) {
    const CUgraphNode *latest = NULL;
    size_t count = 0;
    if (!queueing->next_node)
        return true;
    if (!CU(&queueing->context->gpu->driver, cuStreamGetCaptureInfo, stream, &(CUstreamCaptureStatus){0}, NULL, NULL,
            &latest, NULL, &count) ||
        count != 1)
        return false;
    *queueing->next_node++ = *latest;
    return true;
}

static bool queue_instruction(Queueing *queueing, const FileInstruction *in, irc_error *error) {
    irc_context *context = queueing->context;
    Gpu *gpu = context->gpu;
    CUstream stream = gpu->streams[in->d];
    LibraryPlan **plan = &queueing->instance->plans[in - queueing->instance->segment - 1];
    switch (in->opcode) {
    case OPCODE_CALL:
        return context->registers[in->b] <= 0 || queue_call(context, in, plan, queueing->is_captured, error);
    case OPCODE_RECORD: return CU(&gpu->driver, cuEventRecord, gpu->events[in->a], stream);
    case OPCODE_WAIT: return CU(&gpu->driver, cuStreamWaitEvent, stream, gpu->events[in->a], 0);
    default: break;
    }
    bool ok = true;
    for (int64_t phase = 0; ok && phase < irc_node_count(context, in); phase++)
        ok = (in->opcode == OPCODE_GPU_COPY ? queue_copy(context, in, stream, error)
                                            : launch_kernel(gpu, irc_kernel_call(context, in, phase), stream, error)) &&
             note_node(queueing, stream, error);
    return ok;
}

static bool make_wait(Gpu *gpu, int waiter, int awaited, irc_error *error) {
    return CU(&gpu->driver, cuEventRecord, gpu->borders[awaited], gpu->streams[awaited]) &&
           CU(&gpu->driver, cuStreamWaitEvent, gpu->streams[waiter], gpu->borders[awaited], 0);
}

bool irc_queue_downloads(irc_context *context, const FileInstruction *segment, irc_error *error) {
    Gpu *gpu = context->gpu;
    bool may_fail = false, ok = true;
    for (const FileInstruction *in = segment + 1; ok && in <= segment + segment->a; in++) {
        may_fail |= in->opcode == OPCODE_GPU_LAUNCH && context->program->launches.items[in->a].messages;
        ok = !is_condition(context, segment, in) || queue_copy(context, in, gpu->streams[0], error);
    }
    return ok && (!may_fail || CU(&gpu->driver, cuMemcpyDtoHAsync, gpu->seen_error, address(gpu->kernel_error),
                                  sizeof(KernelError), gpu->streams[0]));
}

bool irc_queue_segment(Queueing *queueing, irc_error *error) {
    irc_context *context = queueing->context;
    Gpu *gpu = context->gpu;
    const FileInstruction *segment = queueing->instance->segment, *condition = NULL;
    uint32_t used = 0;
    bool ok = true;
    for (const FileInstruction *in = segment + 1; in <= segment + segment->a; in++)
        used |= 1U << in->d;
    // The streams are idle, but a stream takes part in a capture only by waiting for one that does.
    for (int i = 1; ok && i < gpu->stream_count; i++)
        ok = !(used >> i & 1) || make_wait(gpu, i, 0, error);
    for (const FileInstruction *in = segment + 1; ok && in <= segment + segment->a; in++) {
        if (is_condition(context, segment, in))
            condition = in;
        else
            ok = is_skipped(context, in->unneeded_by) || queue_instruction(queueing, in, error);
    }
    for (int i = 1; ok && i < gpu->stream_count; i++)
        ok = !(used >> i & 1) || make_wait(gpu, 0, i, error);
    if (!ok || !queueing->is_captured || !is_turn(segment))
        return ok && irc_queue_downloads(context, segment, error);
    return condition &&
           launch_kernel(gpu, irc_repeat_call(context, &queueing->instance->graph, condition), gpu->streams[0],
                         error) &&
           note_node(queueing, gpu->streams[0], error);
}
