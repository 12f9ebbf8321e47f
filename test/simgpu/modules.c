// Modules and kernel launches.
#include "test/simgpu/driver.h"

#include <elf.h>

struct CUfunc_st {
    CUmodule module;
    const Kernel *kernel;
};

struct CUmod_st {
    Resource resource;
    Program program;
    struct CUfunc_st *functions; // outlive the module, like a handle
};

typedef struct {
    uint64_t value;
    bool is_pointer;
    Span span;
} Argument;

typedef struct {
    CUfunction function;
    uint32_t grid[3], block[3];
    Argument arguments[];
} KernelWork;

static void dispose_module(Resource *resource) { ptx_free(&((CUmodule)resource)->program); }

static CUresult load_program(const char *text, Program *program) {
    char message[MESSAGE_BYTES];
    if (!ptx_parse(text, program, message))
        return broken_rule(CUDA_ERROR_INVALID_PTX, "%s", message);
    // PTX 9.x came with CUDA 13.x.
    if ((uint64_t)program->version > settings.driver_version / 100 - 40 + settings.driver_version % 100 / 10)
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    uint64_t target = program->target;
    return target > settings.architecture || (program->exact_target && target != settings.architecture)
               ? CUDA_ERROR_INVALID_PTX
               : CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *result, const void *image) {
    ENTER(NEEDS_CONTEXT);
    if (strncmp(image, ELFMAG, SELFMAG) == 0)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    Program program;
    CUresult status = load_program(image, &program);
    if (status) {
        ptx_free(&program);
        return status;
    }
    CUmodule module = *result = create_handle(KIND_MODULE, sizeof *module);
    module->resource.holders = 1;
    module->resource.dispose = dispose_module;
    module->program = program;
    module->functions = zeroed(program.kernel_count, sizeof *module->functions);
    for (uint32_t i = 0; i < program.kernel_count; i++)
        module->functions[i] = (struct CUfunc_st){module, &program.kernels[i]};
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    TRY(check_handle(__func__, module, KIND_MODULE));
    TRY(check_unsafe_call(__func__));
    release_resource(__func__, &module->resource);
    return injected;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_handle(__func__, module, KIND_MODULE));
    for (uint32_t i = 0; i < module->program.kernel_count; i++) {
        if (strcmp(module->program.kernels[i].name, name) == 0) {
            *function = &module->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

static Window window_of(const Argument *argument) {
    static uint8_t nothing;
    const Span *span = &argument->span;
    if (!span->allocation)
        return (Window){.host = argument->is_pointer ? &nothing : NULL};
    return (Window){.host = span->allocation->host,
                    .written = span->allocation->written,
                    .begin = span->offset,
                    .bytes = span->bytes};
}

static KernelCounts *counts_of(const Kernel *kernel) {
    for (uint32_t i = 0; i < statistics.kernel_count; i++)
        if (strcmp(statistics.by_kernel[i].name, kernel->name) == 0)
            return &statistics.by_kernel[i];
    KernelCounts counts = {0};
    snprintf(counts.name, sizeof counts.name, "%s", kernel->name);
    APPEND(statistics.by_kernel, statistics.kernel_count, counts);
    return &statistics.by_kernel[statistics.kernel_count - 1];
}

// A launch moves a tensor once, however often it reads it, and of a sparsely read one only the sectors touched.
static void count_launch(const KernelWork *work, const Window *tensors) {
    KernelCounts *counts = counts_of(work->function->kernel);
    counts->launches++;
    for (uint32_t i = 0; i < work->function->kernel->parameter_count; i++) {
        counts->filled_sectors += tensors[i].filled_sectors;
        for (Use use = 0; use < USE_COUNT; use++) {
            uint64_t spanned = tensors[i].used[use].end - tensors[i].used[use].begin,
                     touched = tensors[i].sectors[use] * SECTOR_BYTES;
            counts->sectors += tensors[i].sectors[use];
            if (touched)
                count_traffic(work->arguments[i].span.allocation, spanned < touched ? spanned : touched, use);
        }
    }
}

static void run_kernel(const Execution *execution, void *payload) {
    const KernelWork *work = payload;
    uint32_t count = work->function->kernel->parameter_count;
    uint64_t *parameters = zeroed(count, sizeof *parameters);
    Window *windows = zeroed(WINDOW_PARAMETERS + count, sizeof *windows), *tensors = windows + WINDOW_PARAMETERS;
    for (uint32_t i = 0; i < count; i++) {
        parameters[i] = work->arguments[i].value;
        tensors[i] = window_of(&work->arguments[i]);
    }
    Launch launch = {.program = &work->function->module->program,
                     .kernel = work->function->kernel,
                     .parameters = parameters,
                     .windows = windows,
                     .counts_sectors = settings.wants_statistics};
    memcpy(launch.grid, work->grid, sizeof launch.grid);
    memcpy(launch.block, work->block, sizeof launch.block);
    launch.reverse_blocks = random_below(2);
    launch.reverse_warps = random_below(2);
    ptx_run(&launch);
    statistics.kernels++;
    if (launch.condition)
        set_condition(launch.condition, launch.condition_value);
    if (settings.wants_statistics)
        count_launch(work, tensors);

    for (uint32_t i = 0; i < count; i++)
        for (Use use = 0; use < USE_COUNT; use++)
            if (tensors[i].used[use].end)
                record_access(execution, work->arguments[i].span.allocation, tensors[i].used[use], use);
    if (launch.fault)
        defer_fault(launch.fault == FAULT_ACCESS ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_LAUNCH_FAILED, "%s",
                    launch.message);
    free(parameters);
    free(windows);
}

static CUresult check_extents(const Kernel *kernel, const uint32_t grid[3], const uint32_t block[3]) {
    static const uint32_t grid_limits[] = {INT32_MAX, 65535, 65535}, block_limits[] = {1024, 1024, 64};
    bool fits = (uint64_t)block[0] * block[1] * block[2] <= kernel->max_threads;
    for (int axis = 0; axis < 3; axis++)
        fits &= grid[axis] && grid[axis] <= grid_limits[axis] && block[axis] && block[axis] <= block_limits[axis];
    if (fits)
        return CUDA_SUCCESS;
    return broken_rule(CUDA_ERROR_INVALID_VALUE,
                       "%s is launched with %ux%ux%u blocks of %ux%ux%u threads, outside the limits", kernel->name,
                       grid[0], grid[1], grid[2], block[0], block[1], block[2]);
}

static CUresult read_arguments(const Kernel *kernel, void **parameters, Argument *arguments) {
    for (uint32_t i = 0; i < kernel->parameter_count; i++)
        memcpy(&arguments[i].value, parameters[i], sizeof arguments[i].value);
    // A last parameter has no size after it, so it is no pointer.
    for (uint32_t i = 0; i + 1 < kernel->parameter_count; i++) {
        arguments[i].is_pointer = is_device_pointer(arguments[i].value);
        if (arguments[i].is_pointer)
            TRY(find_span(kernel->name, arguments[i].value, arguments[i + 1].value, &arguments[i].span));
    }
    return CUDA_SUCCESS;
}

static CUresult create_launch(const char *caller, KernelWork header, bool has_extras, void **parameters,
                              Operation **launch) {
    CUfunction function = header.function;
    TRY(check_handle(caller, function ? function->module : NULL, KIND_MODULE));
    const Kernel *kernel = function->kernel;
    if (has_extras || (!parameters && kernel->parameter_count))
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "%s: only kernelParams and static shared memory are simulated",
                           kernel->name);
    TRY(check_extents(kernel, header.grid, header.block));
    KernelWork *work = zeroed(1, sizeof *work + kernel->parameter_count * sizeof(Argument));
    *work = header;
    CUresult status = read_arguments(kernel, parameters, work->arguments);
    if (status) {
        free(work);
        return status;
    }
    Operation *operation = *launch = create_operation(kernel->name, run_kernel, work);
    operation->type = "a kernel";
    hold(operation, &function->module->resource);
    for (uint32_t i = 0; i < kernel->parameter_count; i++)
        hold(operation, (Resource *)work->arguments[i].span.allocation);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_stream(__func__, &stream));
    Operation *launch = NULL;
    KernelWork header = {function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}};
    TRY(create_launch(__func__, header, extra || shared_bytes, parameters, &launch));
    submit(stream, launch);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *p) {
    ENTER(NEEDS_CONTEXT);
    Operation *launch = NULL;
    KernelWork header = {p->func, {p->gridDimX, p->gridDimY, p->gridDimZ}, {p->blockDimX, p->blockDimY, p->blockDimZ}};
    TRY(create_launch(__func__, header, p->extra || p->sharedMemBytes, p->kernelParams, &launch));
    return replace_node(__func__, executable, node, launch);
}
