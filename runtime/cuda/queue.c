// Puts a segment's instructions on their streams. Unless a plan has to be replaced, nothing here waits or allocates, so
// all of it can be captured.
#include "runtime/cuda/device.h"

#include <string.h>

// The most that CUDA takes. Generated kernels stride over the grid.
enum { MAX_BLOCKS = INT32_MAX };

// The parameters are in gpu->values.
static bool launch_kernel(Gpu *gpu, CUfunction function, int64_t blocks, CUstream stream, irc_error *error) {
    return CU(&gpu->driver, cuLaunchKernel, function, (unsigned)(blocks < MAX_BLOCKS ? blocks : MAX_BLOCKS), 1, 1,
              FORMAT_GPU_BLOCK, 1, 1, 0, stream, gpu->pointers, NULL);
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
static bool queue_launch(irc_context *context, const FileInstruction *in, irc_error *error) {
    Gpu *gpu = context->gpu;
    const FileLaunch *launch = &context->program->launches.items[in->a];
    int64_t *next = gpu->values;
    for (size_t i = 0; i < launch_tensor_count(launch); i++)
        next = put_tensor(next, tensor_address(context, launch, i), tensor_bytes(context, launch, i));
    next = put_tensor(next, address(gpu->kernel_error), sizeof(KernelError));
    *next++ = in->a;
    int64_t *phase = next++;
    for (size_t i = 0; i < launch->registers; i++)
        *next++ = context->registers[launch_registers(context->program, launch)[i]];
    bool ok = true;
    for (*phase = 0; ok && *phase < launch->phases; ++*phase)
        ok = launch_kernel(gpu, gpu->functions[in->a], context->registers[in->b], gpu->streams[in->d], error);
    return ok;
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
    return launch_kernel(gpu, gpu->finish[problem.precision], blocks, gpu->streams[in->d], error) ? CALL_MADE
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

static bool queue_copy(irc_context *context, const FileInstruction *in, irc_error *error) {
    SlotState to = context->slots[in->a], from = context->slots[in->b];
    return to.data == from.data || queue_bytes(&context->gpu->driver, to, from, (size_t)context->registers[in->c],
                                               context->gpu->streams[in->d], error);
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

static bool queue_instruction(irc_context *context, const FileInstruction *in, LibraryPlan **plan, bool is_captured,
                              irc_error *error) {
    Gpu *gpu = context->gpu;
    const int64_t *r = context->registers;
    switch (in->opcode) {
    case OPCODE_GPU_LAUNCH: return r[in->b] <= 0 || queue_launch(context, in, error);
    case OPCODE_CALL: return r[in->b] <= 0 || queue_call(context, in, plan, is_captured, error);
    case OPCODE_GPU_COPY: return r[in->c] <= 0 || queue_copy(context, in, error);
    case OPCODE_RECORD: return CU(&gpu->driver, cuEventRecord, gpu->events[in->a], gpu->streams[in->d]);
    default: return CU(&gpu->driver, cuStreamWaitEvent, gpu->streams[in->d], gpu->events[in->a], 0);
    }
}

static bool make_wait(Gpu *gpu, int waiter, int awaited, irc_error *error) {
    return CU(&gpu->driver, cuEventRecord, gpu->borders[awaited], gpu->streams[awaited]) &&
           CU(&gpu->driver, cuStreamWaitEvent, gpu->streams[waiter], gpu->borders[awaited], 0);
}

bool irc_queue_segment(irc_context *context, Instance *instance, bool is_captured, irc_error *error) {
    Gpu *gpu = context->gpu;
    const FileInstruction *instructions = instance->segment + 1;
    uint32_t used = 0;
    bool may_fail = false, ok = true;
    for (const FileInstruction *in = instructions; in < instructions + instance->segment->a; in++) {
        used |= 1U << in->d;
        may_fail |= in->opcode == OPCODE_GPU_LAUNCH && context->program->launches.items[in->a].messages;
    }
    // The streams are idle, but a stream takes part in a capture only by waiting for one that does.
    for (int i = 1; ok && i < gpu->stream_count; i++)
        ok = !(used >> i & 1) || make_wait(gpu, i, 0, error);
    for (size_t i = 0; ok && i < instance->segment->a; i++)
        ok = is_skipped(context, instructions[i].unneeded_by) ||
             queue_instruction(context, &instructions[i], &instance->plans[i], is_captured, error);
    for (int i = 1; ok && i < gpu->stream_count; i++)
        ok = !(used >> i & 1) || make_wait(gpu, 0, i, error);
    return ok && (!may_fail || CU(&gpu->driver, cuMemcpyDtoHAsync, gpu->seen_error, address(gpu->kernel_error),
                                  sizeof(KernelError), gpu->streams[0]));
}
