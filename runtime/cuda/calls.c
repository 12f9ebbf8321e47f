// Finds plans for a segment's library calls, and the memory that they need.
//
// Each stream's workspace is as large as its plans ask. It only buys speed, so when memory is short, plans that ask for
// less are taken.
#include "runtime/cuda/device.h"

static PlanTerms terms_from(const Gpu *gpu, int place) {
    return (PlanTerms){place, .workspace_limit = gpu->workspace_limit};
}

bool irc_gpu_release_workspaces(irc_context *context) {
    Gpu *gpu = context->gpu;
    size_t used = context->memory_used;
    for (Memory *workspace = gpu->workspaces; workspace < gpu->workspaces + gpu->stream_count; workspace++)
        irc_release(context, workspace);
    if (context->memory_used < used)
        irc_forget_instances(gpu); // whose plans count on them
    gpu->workspace_limit = SIZE_MAX;
    return context->memory_used < used;
}

static bool reserve_workspace(irc_context *context, uint32_t stream, size_t bytes, irc_error *error) {
    Memory *workspace = &context->gpu->workspaces[stream];
    workspace->kind = MEMORY_GPU;
    return !bytes || irc_grow(context, workspace, (int64_t)bytes, error);
}

// Constant weights are packed now, once. Others are packed each time that the call is queued.
static bool reserve_packed_weights(irc_context *context, const FileInstruction *in, const PlanFacts *facts,
                                   irc_error *error) {
    const Program *program = context->program;
    Gpu *gpu = context->gpu;
    PackedWeights *packed = &gpu->packed[in->a];
    CUstream stream = gpu->streams[in->d];
    if (!facts->piece_count || packed->is_final)
        return true;
    packed->data = packed->data ? packed->data : irc_gpu_allocate(gpu, true, facts->packed_bytes, error);
    // The layout is opaque, and the library may read its gaps.
    if (!packed->data || !irc_gpu_wait(gpu, error) ||
        !CU(&gpu->driver, cuMemsetD8Async, address(packed->data), 0, facts->packed_bytes, stream))
        return false;
    bool is_constant =
        program->slots.items[launch_tensors(program, &program->launches.items[in->a])[2]].kind == FILE_SLOT_CONSTANT;
    bool ok =
        (!is_constant || irc_queue_packing(context, in, facts, error)) && CU(&gpu->driver, cuStreamSynchronize, stream);
    packed->is_final = ok && is_constant;
    return ok;
}

static bool find_finish(Gpu *gpu, const LibraryProblem *problem, irc_error *error) {
    static const char *const names[] = {
        [CALL_F32] = "finish_f32", [CALL_TF32] = "finish_f32", [CALL_F16] = "finish_f16", [CALL_BF16] = "finish_bf16"};
    CUfunction *finish = &gpu->finish[problem->precision];
    return *finish || !has_epilogue(problem) ||
           CU(&gpu->driver, cuModuleGetFunction, finish, gpu->module, names[problem->precision]);
}

// The libraries refuse such a sum.
static bool sums_nothing(const LibraryProblem *problem) {
    return !(problem->kind == CALL_RNN    ? problem->rnn.steps
             : problem->kind == CALL_CONV ? problem->conv.depth
                                          : problem->matmul.depth);
}

static bool plan_call(irc_context *context, const FileInstruction *in, LibraryPlan **plan, irc_error *error) {
    Gpu *gpu = context->gpu;
    LibraryProblem problem = irc_problem_of(context, &context->program->launches.items[in->a]);
    if (!find_finish(gpu, &problem, error))
        return false;
    if (sums_nothing(&problem))
        return true;
    *plan = context->options.tune
                ? irc_tuned_plan(context, in, error)
                : irc_library_acquire(gpu->libraries, &problem, terms_from(gpu, 0), (int)in->d, error);
    return (*plan && reserve_packed_weights(context, in, irc_plan_facts(*plan), error)) ||
           fail_in_call(context, in, error);
}

// Raises each stream's entry in `needs` to the workspace that its plans ask for.
static bool plan_each_call(irc_context *context, Instance *instance, size_t *needs, irc_error *error) {
    for (size_t i = 0; i < instance->segment->a; i++) {
        const FileInstruction *in = &instance->segment[i + 1];
        if (in->opcode != OPCODE_CALL || context->registers[in->b] <= 0 || is_skipped(context, in->unneeded_by))
            continue;
        if (!plan_call(context, in, &instance->plans[i], error))
            return false;
        size_t bytes = instance->plans[i] ? irc_plan_facts(instance->plans[i])->workspace_bytes : 0;
        needs[in->d] = bytes > needs[in->d] ? bytes : needs[in->d];
    }
    return true;
}

void irc_release_plans(Instance *instance) {
    for (size_t i = 0; instance->plans && i < instance->segment->a; i++) {
        irc_library_release(instance->plans[i]);
        instance->plans[i] = NULL;
    }
}

// Where the workspaces do not fit, the limit becomes half of the largest, until they do.
bool irc_plan_calls(irc_context *context, Instance *instance, irc_error *error) {
    Gpu *gpu = context->gpu;
    for (;;) {
        size_t needs[FORMAT_MAX_STREAMS] = {0}, largest = 0, limit = gpu->workspace_limit;
        if (!plan_each_call(context, instance, needs, error))
            return false;
        bool fit = true;
        for (int stream = 0; stream < gpu->stream_count; stream++) {
            largest = needs[stream] > largest ? needs[stream] : largest;
            fit = fit && reserve_workspace(context, (uint32_t)stream, needs[stream], error);
        }
        if (fit || error->status != IRC_OUT_OF_MEMORY || !irc_gpu_wait(gpu, error))
            return fit;
        irc_release_plans(instance);
        irc_gpu_release_workspaces(context);
        if (limit == 0)
            return false;
        gpu->workspace_limit = (largest < limit ? largest : limit) / 2;
    }
}

bool irc_replace_plan(irc_context *context, const FileInstruction *in, LibraryPlan **plan, irc_error *error) {
    Gpu *gpu = context->gpu;
    LibraryProblem problem = irc_problem_of(context, &context->program->launches.items[in->a]);
    const size_t held = gpu->workspaces[in->d].capacity;
    if (!irc_drain_streams(gpu, error)) // after a fault, no plan can run
        return false;
    for (;;) {
        irc_error reason;
        PlanTerms terms = terms_from(gpu, irc_plan_facts(*plan)->place + 1);
        LibraryPlan *next = irc_library_acquire(gpu->libraries, &problem, terms, (int)in->d, &reason);
        if (!next)
            return false;
        irc_library_release(*plan);
        *plan = next;
        if (reserve_workspace(context, in->d, irc_plan_facts(next)->workspace_bytes, &reason))
            return true;
        if (!reserve_workspace(context, in->d, held, error)) // the segment's other calls need what it had
            return false;
    }
}
