// Opening and closing a GPU for one context, and its memory.
#include "runtime/cuda/device.h"

#include <stdlib.h>

char *irc_gpu_constants(const Gpu *gpu) { return gpu->constants; }

// In a thread's usual mode, its allocations and waits are refused while any other thread captures in that mode, as
// PyTorch does, and they spoil that capture too.
bool irc_gpu_enter(Gpu *gpu, irc_error *error) {
    if (gpu->depth == 0) {
        if (!CU(&gpu->driver, cuCtxPushCurrent, gpu->context))
            return false;
        gpu->callers_mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        gpu->driver.cuThreadExchangeStreamCaptureMode(&gpu->callers_mode); // it fails only for a wrong argument
    }
    gpu->depth++;
    return true;
}

void irc_gpu_leave(Gpu *gpu) {
    if (--gpu->depth > 0)
        return;
    gpu->driver.cuThreadExchangeStreamCaptureMode(&gpu->callers_mode);
    gpu->driver.cuCtxPopCurrent(&(CUcontext){0});
}

bool irc_drain_streams(Gpu *gpu, irc_error *error) {
    bool ok = true;
    for (int i = 0; i < gpu->stream_count; i++)
        ok &= CU(&gpu->driver, cuStreamSynchronize, gpu->streams[i]);
    gpu->pending_segments = 0;
    return ok;
}

char *irc_gpu_allocate(Gpu *gpu, bool on_gpu, size_t bytes, irc_error *error) {
    const Driver *cu = &gpu->driver;
    union {
        CUdeviceptr address;
        void *pointer;
    } memory = {0};
    if (!irc_gpu_enter(gpu, error))
        return NULL;
    CUresult result = on_gpu ? cu->cuMemAlloc(&memory.address, bytes) : cu->cuMemHostAlloc(&memory.pointer, bytes, 0);
    size_t available, total;
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !on_gpu)
        irc_fail(error, IRC_OUT_OF_MEMORY,
                 "out of memory: %zu bytes of the host's cannot be pinned; free some, or feed a smaller batch", bytes);
    else if (!irc_driver_check(cu, result, on_gpu ? "cuMemAlloc" : "cuMemHostAlloc", error) &&
             cu->cuMemGetInfo(&available, &total) == CUDA_SUCCESS)
        irc_fail_further(error, " (%zu bytes are needed, and %zu of %zu are free)", bytes, available, total);
    irc_gpu_leave(gpu);
    return result == CUDA_SUCCESS ? memory.pointer : NULL;
}

void irc_gpu_free(Gpu *gpu, bool on_gpu, char *data) {
    if (!data || !irc_gpu_enter(gpu, &(irc_error){0}))
        return;
    irc_gpu_wait(gpu, &(irc_error){0}); // a fault is sticky, so the next wait reports it
    gpu->releases++;
    if (on_gpu)
        gpu->driver.cuMemFree(address(data));
    else
        gpu->driver.cuMemFreeHost(data);
    irc_gpu_leave(gpu);
}

// A cubin runs within its major architecture, on an equal or newer minor. PTX runs on anything as new.
static const FileGpuImage *find_image(const Program *program, uint32_t architecture, bool is_ptx) {
    const FileGpuImage *best = NULL, *images = program->gpu_images.items;
    for (const FileGpuImage *image = images; image < images + program->gpu_images.count; image++)
        if (image->is_ptx == is_ptx && image->architecture <= architecture &&
            (is_ptx || image->architecture / 10 == architecture / 10) &&
            (!best || image->architecture > best->architecture))
            best = image;
    return best;
}

static GpuStatus choose_device(Gpu *gpu, int *architecture, irc_error *error) {
    int count = 0, number = gpu->number;
    GpuStatus status = irc_driver_open(&gpu->driver, &count, error);
    if (status != GPU_READY)
        return status;
    if (number < 0 || number >= count || number >= MAX_GPUS) {
        irc_fail(error, IRC_DEVICE_ERROR, "there is no GPU cuda:%d; this machine has %d, counted from 0", number,
                 count);
        return GPU_UNSUITED;
    }
    if (!irc_driver_architecture(&gpu->driver, number, &gpu->device, architecture, error))
        return GPU_FAILED;
    if (find_image(gpu->program, (uint32_t)*architecture, true))
        return GPU_READY;
    char name[256] = "";
    gpu->driver.cuDeviceGetName(name, sizeof name - 1, gpu->device);
    irc_fail(error, IRC_DEVICE_ERROR,
             "it has no code for this GPU (%s, sm_%d); compile it with irc --target cuda:sm_%d", name, *architecture,
             *architecture);
    return GPU_UNSUITED;
}

static bool load_kernels(Gpu *gpu, uint32_t architecture, irc_error *error) {
    const Driver *cu = &gpu->driver;
    const Program *program = gpu->program;
    const FileGpuImage *cubin = find_image(program, architecture, false),
                       *ptx = find_image(program, architecture, true);
    CUresult result = cubin ? cu->cuModuleLoadData(&gpu->module, program->gpu_code.items + cubin->offset)
                            : CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
        result = cu->cuModuleLoadData(&gpu->module, program->gpu_code.items + ptx->offset);
    bool ok = irc_driver_check(cu, result, "cuModuleLoadData", error);
    for (size_t i = 0; ok && i < program->launches.count; i++)
        if (program->launches.items[i].phases)
            ok = CU(cu, cuModuleGetFunction, &gpu->functions[i], gpu->module,
                    program_string(program, program->launches.items[i].entry));
    return ok;
}

static bool allocate_tables(Gpu *gpu, irc_error *error) {
    const Program *program = gpu->program;
    gpu->stream_count = 1;
    for (const FileInstruction *in = program->instructions.items;
         in < program->instructions.items + program->instructions.count; in++) {
        if (in->opcode > OPCODE_SEGMENT && (int)in->d >= gpu->stream_count)
            gpu->stream_count = (int)in->d + 1;
        if (in->opcode == OPCODE_RECORD && (int)in->a >= gpu->event_count)
            gpu->event_count = (int)in->a + 1;
    }
    size_t values = program->operands.count + 4 * program->instructions.count + 8;
    gpu->functions = calloc(program->launches.count + 1, sizeof(CUfunction));
    gpu->packed = calloc(program->launches.count + 1, sizeof *gpu->packed);
    gpu->events = calloc((size_t)gpu->event_count + 1, sizeof(CUevent));
    gpu->values = calloc(values, sizeof *gpu->values);
    gpu->pointers = calloc(values, sizeof *gpu->pointers);
    gpu->key = (Key){calloc(values, sizeof(int64_t)), calloc(values, sizeof(int64_t)),
                     .starts = calloc(values, sizeof(size_t))};
    if (!gpu->key.form || !gpu->key.values || !gpu->key.starts || !gpu->functions || !gpu->packed || !gpu->events ||
        !gpu->values || !gpu->pointers)
        return irc_out_of_memory(error);
    for (size_t i = 0; i < values; i++)
        gpu->pointers[i] = &gpu->values[i];
    return true;
}

static bool create_streams(Gpu *gpu, irc_error *error) {
    const Driver *cu = &gpu->driver;
    bool ok = true;
    for (int i = 0; ok && i < gpu->stream_count; i++)
        ok = CU(cu, cuStreamCreate, &gpu->streams[i], CU_STREAM_NON_BLOCKING) &&
             CU(cu, cuEventCreate, &gpu->borders[i], CU_EVENT_DISABLE_TIMING);
    for (int i = 0; ok && i < gpu->event_count; i++)
        ok = CU(cu, cuEventCreate, &gpu->events[i], CU_EVENT_DISABLE_TIMING);
    gpu->libraries = ok ? irc_libraries_create(cu, gpu->streams, gpu->stream_count) : NULL;
    return ok && (gpu->libraries || irc_out_of_memory(error));
}

static char *upload_constants(Gpu *gpu, int threads, irc_error *error) {
    const Driver *cu = &gpu->driver;
    const Program *program = gpu->program;
    const FileSlot *slots = program->slots.items, *end = slots + program->slots.count;
    size_t bytes = 0;
    for (const FileSlot *slot = slots; slot < end; slot++)
        bytes += room_on_gpu(program, slot);
    char *data = irc_gpu_allocate(gpu, true, bytes + 1, error), *next = data;
    char *made = data && program->made_bytes ? irc_make_constants(program, threads, error) : NULL;
    bool ok = data && (made || !program->made_bytes);
    for (const FileSlot *slot = slots; ok && slot < end; next += room_on_gpu(program, slot++))
        ok = !room_on_gpu(program, slot) ||
             CU(cu, cuMemcpyHtoDAsync, address(next), constant_on_host(program, slot, made),
                constant_bytes(program, slot), gpu->streams[0]);
    // The copies that were queued read `made`, even if a later one failed.
    if (!ok && next != data)
        cu->cuStreamSynchronize(gpu->streams[0]);
    ok = ok && (!bytes || CU(cu, cuStreamSynchronize, gpu->streams[0]));
    irc_free_constants(program, made);
    if (!ok)
        irc_gpu_free(gpu, true, data);
    return ok ? data : NULL;
}

static bool acquire_constants(Gpu *gpu, int threads, irc_error *error) {
    pthread_mutex_lock(&gpu->residence->lock);
    ResidentConstants *resident = &gpu->residence->on_gpu[gpu->number];
    if (!resident->users)
        resident->data = upload_constants(gpu, threads, error);
    gpu->constants = resident->data;
    resident->users += gpu->constants != NULL;
    pthread_mutex_unlock(&gpu->residence->lock);
    return gpu->constants != NULL;
}

static void release_constants(Gpu *gpu) {
    pthread_mutex_lock(&gpu->residence->lock);
    if (gpu->constants && --gpu->residence->on_gpu[gpu->number].users == 0)
        irc_gpu_free(gpu, true, gpu->constants);
    pthread_mutex_unlock(&gpu->residence->lock);
}

bool irc_clear_kernel_error(Gpu *gpu, irc_error *error) {
    *gpu->seen_error = (KernelError){0};
    return CU(&gpu->driver, cuMemsetD8Async, address(gpu->kernel_error), 0, sizeof(KernelError), gpu->streams[0]) &&
           CU(&gpu->driver, cuStreamSynchronize, gpu->streams[0]);
}

static bool create_kernel_error(Gpu *gpu, irc_error *error) {
    gpu->kernel_error = irc_gpu_allocate(gpu, true, sizeof(KernelError), error);
    gpu->seen_error =
        gpu->kernel_error ? (KernelError *)irc_gpu_allocate(gpu, false, sizeof(KernelError), error) : NULL;
    return gpu->seen_error && irc_clear_kernel_error(gpu, error);
}

static bool equip(Gpu *gpu, int architecture, int threads, irc_error *error) {
    if (!allocate_tables(gpu, error) || !CU(&gpu->driver, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device) ||
        !irc_gpu_enter(gpu, error))
        return false;
    bool ok = load_kernels(gpu, (uint32_t)architecture, error) && create_streams(gpu, error) &&
              acquire_constants(gpu, threads, error) && create_kernel_error(gpu, error);
    irc_gpu_leave(gpu);
    return ok;
}

GpuStatus irc_gpu_open(const irc_model *model, const irc_options *options, Gpu **opened, irc_error *error) {
    Gpu *gpu = calloc(1, sizeof *gpu);
    *opened = NULL;
    if (!gpu) {
        irc_out_of_memory(error);
        return GPU_FAILED;
    }
    gpu->program = &model->programs[PROGRAM_CUDA];
    gpu->residence = model->residence;
    gpu->number = options->gpu;
    gpu->uses_graphs = !options->no_graph;
    gpu->workspace_limit = SIZE_MAX;
    int architecture = 0;
    GpuStatus status = choose_device(gpu, &architecture, error);
    if (status == GPU_READY && !equip(gpu, architecture, options->threads, error))
        status = GPU_FAILED;
    if (status == GPU_READY)
        *opened = gpu;
    else
        irc_gpu_close(gpu);
    return status;
}

static void release_resources(Gpu *gpu) {
    const Driver *cu = &gpu->driver;

    irc_forget_instances(gpu);
    if (gpu->libraries)
        irc_libraries_destroy(gpu->libraries);
    for (size_t i = 0; i < gpu->program->launches.count; i++)
        irc_gpu_free(gpu, true, gpu->packed[i].data);
    irc_gpu_free(gpu, true, gpu->kernel_error);
    irc_gpu_free(gpu, false, (char *)gpu->seen_error);
    for (int i = 0; i < gpu->event_count && gpu->events[i]; i++)
        cu->cuEventDestroy(gpu->events[i]);
    for (int i = 0; i < gpu->stream_count && gpu->streams[i]; i++) {
        if (gpu->borders[i])
            cu->cuEventDestroy(gpu->borders[i]);
        cu->cuStreamDestroy(gpu->streams[i]);
    }
    if (gpu->module)
        cu->cuModuleUnload(gpu->module);
}

void irc_gpu_close(Gpu *gpu) {
    if (!gpu)
        return;
    if (gpu->context && irc_gpu_enter(gpu, &(irc_error){0})) {
        release_resources(gpu);
        irc_gpu_leave(gpu);
    }
    release_constants(gpu); // even if it could not be entered, or the next context would count on memory that is gone
    if (gpu->context)
        gpu->driver.cuDevicePrimaryCtxRelease(gpu->device);
    free(gpu->functions);
    free(gpu->packed);
    free(gpu->events);
    free(gpu->key.form);
    free(gpu->key.values);
    free(gpu->key.starts);
    free(gpu->values);
    free(gpu->pointers);
    free(gpu);
}
