#include "runtime/context.h"

#include "runtime/cpu.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A GPU that is there and fails is an error even for IRC_DEVICE_AUTO.
static bool choose_program(irc_context *context, const irc_options *options, irc_error *error) {
    const Program *for_cpu = irc_cpu_program(context->model), *for_gpu = &context->model->programs[PROGRAM_CUDA];
    if (options->device == IRC_DEVICE_CUDA && !for_gpu->cpu)
        return irc_fail(error, IRC_DEVICE_ERROR, "it has no code for cuda; compile it with irc --target cuda");
    if (options->device == IRC_DEVICE_CPU && !for_cpu->cpu)
        return irc_fail(error, IRC_DEVICE_ERROR, "it has no code for the CPU; compile it with cpu in irc's --target");
    if (for_gpu->cpu && options->device != IRC_DEVICE_CPU) {
        GpuStatus status = irc_gpu_open(context->model, options, &context->gpu, error);
        if (status == GPU_FAILED || (status != GPU_READY && (options->device == IRC_DEVICE_CUDA || !for_cpu->cpu)))
            return false;
        if (status != GPU_UNSUITED)
            *error = (irc_error){0};
    }
    context->program = context->gpu ? for_gpu : for_cpu;
    return irc_machine_runs(context->program->cpu) ||
           irc_fail(error, IRC_DEVICE_ERROR,
                    "it was compiled for %s, which this machine's CPU cannot run; compile it here, or with irc --cpu",
                    context->program->cpu);
}

static bool make_constants_once(const irc_context *context, irc_error *error) {
    Residence *residence = context->model->residence;
    if (context->gpu || !context->program->made_bytes)
        return true;
    pthread_mutex_lock(&residence->lock);
    if (!residence->made)
        residence->made = irc_make_constants(context->program, context->options.threads, error);
    bool is_made = residence->made;
    pthread_mutex_unlock(&residence->lock);
    return is_made;
}

// Beside a GPU, the host's memory is pinned, so that copies to and from it are asynchronous.
static void set_up_slots(irc_context *context) {
    const Program *program = context->program;
    context->arenas[0].kind = context->gpu ? MEMORY_PINNED : MEMORY_HOST;
    context->arenas[1].kind = MEMORY_GPU;
    const char *made = context->gpu || !program->made_bytes ? NULL : context->model->residence->made;
    for (size_t i = 0, on_gpu = 0; i < program->slots.count; i++) {
        const FileSlot *slot = &program->slots.items[i];
        context->slots[i].on_gpu = slot->is_on_gpu;
        context->slots[i].own.kind = context->arenas[slot->is_on_gpu].kind;
        if (slot->kind == FILE_SLOT_CONSTANT)
            context->slots[i].data = slot->is_on_gpu ? irc_gpu_constants(context->gpu) + on_gpu
                                                     : (char *)constant_on_host(program, slot, made);
        on_gpu += room_on_gpu(program, slot);
    }
}

void irc_reset_state(irc_context *context) {
    const Program *program = context->program;
    memcpy(context->registers, program->registers.items, program->registers.count * sizeof *context->registers);
    context->draws = 0;
    irc_forget_outputs(context);
}

// A forked process has none of its parent's threads, so there the old pool is left alone, and another started.
static bool start_threads(irc_context *context, irc_error *error) {
    if (context->process == getpid())
        return true;
    if (context->process && context->gpu)
        return irc_fail(error, IRC_DEVICE_ERROR,
                        "CUDA does not work in a process forked from one that used it; start a new process instead");
    context->pool = irc_pool_create(context->options.threads);
    context->process = context->pool ? getpid() : 0;
    return context->pool || irc_fail(error, IRC_OUT_OF_MEMORY, "the system will not start that many threads");
}

static bool check_options(const irc_options *options, irc_error *error) {
    if (options->threads < 0 || options->threads > POOL_MAX_THREADS)
        return irc_fail(error, IRC_BAD_INPUT, "the number of threads is %d, but can be at most %d", options->threads,
                        POOL_MAX_THREADS);
    if ((unsigned)options->device > IRC_DEVICE_CUDA)
        return irc_fail(error, IRC_BAD_INPUT, "%d is no irc_device", options->device);
    return options->timeout >= 0 ||
           irc_fail(error, IRC_BAD_INPUT, "the timeout is %g, but cannot be negative", options->timeout);
}

static bool equip(irc_context *context, irc_error *error) {
    irc_options *options = &context->options;
    if (!check_options(options, error) || !choose_program(context, options, error) ||
        !make_constants_once(context, error))
        return false;
    const Program *program = context->program;
    context->args = calloc(program->operands.count + 1, sizeof *context->args);
    context->slots = calloc(program->slots.count + 1, sizeof *context->slots);
    context->inputs = calloc(program->inputs.count + 1, sizeof *context->inputs);
    context->outputs = calloc(program->outputs.count + 1, sizeof *context->outputs);
    context->registers = calloc(program->registers.count + 1, sizeof *context->registers);
    if (!context->args || !context->slots || !context->inputs || !context->outputs || !context->registers)
        return irc_out_of_memory(error);
    irc_reset_state(context);
    set_up_slots(context);
    options->threads = context->gpu ? 1 : options->threads ? options->threads : irc_usable_cores();
    return start_threads(context, error);
}

irc_context *irc_context_create(const irc_model *model, const irc_options *options, irc_error *error) {
    irc_context *context = calloc(1, sizeof *context);
    if (!context) {
        irc_out_of_memory(error);
        return NULL;
    }
    context->model = model;
    *error = (irc_error){0};
    context->options = options ? *options : (irc_options){0};
    if (equip(context, error))
        return context;
    irc_context_destroy(context);
    return NULL;
}

void irc_context_destroy(irc_context *context) {
    if (!context)
        return;
    bool is_inherited = context->process && context->process != getpid();
    if (!is_inherited)
        irc_pool_destroy(context->pool);
    if (context->slots && context->outputs && !(is_inherited && context->gpu))
        irc_release_tensors(context, true);
    if (!is_inherited)
        irc_gpu_close(context->gpu);
    free(context->slots);
    free(context->inputs);
    free(context->outputs);
    free(context->registers);
    free(context->args);
    free(context);
}

irc_device irc_context_device(const irc_context *context) { return context->gpu ? IRC_DEVICE_CUDA : IRC_DEVICE_CPU; }

void irc_follow_stream(irc_context *context, void *stream) { context->stream = stream; }

bool irc_run(irc_context *context, const irc_tensor *inputs, irc_error *error) {
    irc_start_clocks(context);
    if (!start_threads(context, error) ||
        (context->gpu && context->stream && !irc_gpu_follow(context->gpu, context->stream, error)) ||
        !irc_take_inputs(context, inputs, error))
        return false;
    irc_forget_outputs(context);
    if (irc_interpret(context, error) && irc_deliver_outputs(context, error))
        return true;
    irc_forget_outputs(context);
    return false;
}
