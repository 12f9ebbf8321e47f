// Device and pinned memory, and the work that touches whole ranges of it: copies, fills and library calls.
#include "test/simgpu/driver.h"

#include <inttypes.h>
#include <stdalign.h>
#include <sys/mman.h>

// No host address, count or ordinary double has these top bits. Addresses are never reused.
enum { DEVICE_TAG = 0x7d51, TAG_SHIFT = 48, ALIGNMENT = 256 };

static Allocation **allocations;
static size_t allocation_count;
static uint64_t next_address = ((uint64_t)DEVICE_TAG << TAG_SHIFT) + ALIGNMENT;

static bool is_device_address(uint64_t address) { return address >> TAG_SHIFT == DEVICE_TAG; }

// An allocation includes the address just past its end.
static Allocation **find_allocation(uint64_t address) {
    for (size_t i = 0; i < allocation_count; i++)
        if (address - allocations[i]->address <= allocations[i]->bytes)
            return &allocations[i];
    return NULL;
}

bool is_device_pointer(uint64_t value) { return is_device_address(value) || find_allocation(value); }

CUresult find_span(const char *name, uint64_t address, uint64_t bytes, Span *span) {
    *span = (Span){0};
    if (!bytes)
        return CUDA_SUCCESS;
    Allocation **found = find_allocation(address);
    if (!found || !(*found)->resource.handle.is_live || (*found)->resource.handle.context != current_context())
        return broken_rule(CUDA_ERROR_ILLEGAL_ADDRESS,
                           "out of bounds: %s is given %#" PRIx64 ", which is in no live allocation of the context",
                           name, address);
    *span = (Span){*found, address - (*found)->address, bytes};
    if (bytes > (*found)->bytes - span->offset)
        return broken_rule(CUDA_ERROR_ILLEGAL_ADDRESS,
                           "out of bounds: %s is given %" PRIu64 " bytes at offset %" PRIu64
                           " of an allocation of %" PRIu64,
                           name, bytes, span->offset, (*found)->bytes);
    return CUDA_SUCCESS;
}

static CUresult find_device_span(const char *name, uint64_t address, uint64_t bytes, Span *span) {
    if (bytes && !is_device_address(address))
        return broken_rule(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: %s is given %#" PRIx64 " as device memory", name,
                           address);
    return find_span(name, address, bytes, span);
}

// The data, then a bit for each byte. Pinned memory uses no bits; they keep its allocations apart.
static size_t bitmap_offset(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }
static size_t mapped_bytes(size_t bytes) { return bitmap_offset(bytes) + bitmap_offset(bytes) / 8; }

static void dispose_allocation(Resource *resource) {
    Allocation *allocation = (Allocation *)resource;
    munmap(allocation->host, mapped_bytes(allocation->bytes));
    free(allocation->history);
}

static CUresult allocate(const char *function, size_t bytes, bool on_device, Allocation **result) {
    TRY(check_unsafe_call(function));
    if (!bytes)
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "%s is asked for 0 bytes", function);
    CUcontext context = current_context();
    if (bytes > (on_device ? settings.memory - context->used_bytes : SIZE_MAX / 2))
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint8_t *host =
        mmap(NULL, mapped_bytes(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (host == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    Allocation *allocation = *result = create_handle(KIND_ALLOCATION, sizeof *allocation);
    allocation->resource.holders = 1;
    allocation->resource.dispose = dispose_allocation;
    allocation->host = host;
    allocation->bytes = bytes;
    allocation->address = on_device ? next_address : (uintptr_t)host;
    if (on_device) {
        allocation->written = (uint64_t *)(host + bitmap_offset(bytes));
        next_address += bitmap_offset(bytes) + ALIGNMENT;
        context->used_bytes += bytes;
    }
    APPEND(allocations, allocation_count, allocation);
    return CUDA_SUCCESS;
}

static CUresult release(const char *function, uint64_t address, bool on_device) {
    TRY(check_unsafe_call(function));
    Allocation **found = find_allocation(address);
    if (!found || (*found)->address != address || is_device_address(address) != on_device)
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "%s is given %#" PRIx64 ", which starts no such allocation",
                           function, address);
    Allocation *allocation = *found;
    TRY(check_handle(function, allocation, KIND_ALLOCATION));
    *found = allocations[--allocation_count];
    current_context()->used_bytes -= on_device ? allocation->bytes : 0;
    release_resource(function, &allocation->resource);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    ENTER(NEEDS_CONTEXT);
    *total = settings.memory;
    *available = settings.memory - current_context()->used_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER(NEEDS_CONTEXT);
    Allocation *allocation = NULL;
    TRY(allocate(__func__, bytes, true, &allocation));
    *address = allocation->address;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    if (flags & ~(unsigned)(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED))
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "cuMemHostAlloc is given unknown flags");
    Allocation *allocation = NULL;
    TRY(allocate(__func__, bytes, false, &allocation));
    // Not zeros, which nothing promises. Vast buffers keep the rest unbacked.
    *memory = memset(allocation->host, 0xa5, bytes < (1 << 20) ? bytes : 1 << 20);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    if (address)
        TRY(release(__func__, address, true));
    return injected;
}

CUresult cuMemFreeHost(void *memory) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    if (memory)
        TRY(release(__func__, (uintptr_t)memory, false));
    return injected;
}

enum { MAX_RANGES = 16 };

typedef struct {
    SimWork *work;
    int count;
    Span spans[MAX_RANGES];
    int uses[MAX_RANGES];
    uint64_t *counter;
    alignas(max_align_t) char context[];
} NativeWork;

void count_traffic(Allocation *allocation, uint64_t bytes, Use use) {
    allocation->is_computed |= use != USE_READ;
    statistics.traffic[use == USE_READ ? TRAFFIC_READ : TRAFFIC_WRITTEN] += bytes;
    statistics.traffic[TRAFFIC_READ_ONLY] += allocation->is_computed ? 0 : bytes;
}

static void run_native(const Execution *execution, void *payload) {
    const NativeWork *native = payload;
    const char *name = (execution->node ? execution->node : execution->outer)->name;
    void *data[MAX_RANGES] = {0};
    for (int i = 0; i < native->count; i++) {
        Allocation *allocation = native->spans[i].allocation;
        if (!allocation)
            continue;
        Interval bytes = {native->spans[i].offset, native->spans[i].offset + native->spans[i].bytes};
        data[i] = allocation->host + bytes.begin;
        record_access(execution, allocation, bytes, native->uses[i] == SIM_READ ? USE_READ : USE_WRITE);
        if (native->counter == &statistics.library_calls && native->uses[i] != SIM_SCRATCH)
            count_traffic(allocation, native->spans[i].bytes, native->uses[i] == SIM_READ ? USE_READ : USE_WRITE);
        if (native->uses[i] != SIM_READ || !allocation->written)
            continue;
        uint64_t gap = first_clear_bit(allocation->written, bytes.begin, bytes.end);
        if (gap < bytes.end)
            defer_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "unwritten memory: %s reads byte %" PRIu64 " of its range %d", name,
                        gap - bytes.begin, i);
    }
    if (has_failed())
        return;
    native->work(native->context, data);
    if (native->counter)
        ++*native->counter;
    for (int i = 0; i < native->count; i++) {
        const Span *span = &native->spans[i];
        if (span->allocation && native->uses[i] == SIM_WRITE && settings.wrong_call &&
            !strcmp(settings.wrong_call, name))
            memset(data[i], 0, span->bytes);
        if (span->allocation && span->allocation->written && native->uses[i] != SIM_READ)
            (native->uses[i] == SIM_WRITE ? set_bits : clear_bits)(span->allocation->written, span->offset,
                                                                   span->offset + span->bytes);
    }
}

// The caller fills the context.
static Operation *create_native(const char *name, const NativeWork *native, size_t context_bytes) {
    Operation *operation =
        create_operation(name, run_native, memcpy(zeroed(1, sizeof *native + context_bytes), native, sizeof *native));
    for (int i = 0; i < native->count; i++)
        hold(operation, (Resource *)native->spans[i].allocation);
    return operation;
}

static void *context_of(const Operation *native) { return ((NativeWork *)native->payload)->context; }

static void *submit_native(CUstream stream, const char *name, const NativeWork *native, size_t context_bytes) {
    Operation *operation = create_native(name, native, context_bytes);
    submit(stream, operation);
    return context_of(operation);
}

CUresult simgpu_enqueue(CUstream stream, const char *name, const SimRange *ranges, int range_count, SimWork *work,
                        const void *context, size_t context_bytes) {
    LOCKED;
    TRY(check_state(name, NEEDS_CONTEXT));
    TRY(noticed_error());
    TRY(check_stream(name, &stream));
    if (range_count > MAX_RANGES)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "%s has more than %d ranges", name, MAX_RANGES);
    NativeWork native = {.work = work, .count = range_count, .counter = &statistics.library_calls};
    for (int i = 0; i < range_count; i++) {
        TRY(find_device_span(name, ranges[i].address, ranges[i].bytes, &native.spans[i]));
        native.uses[i] = ranges[i].use;
    }
    void *copy = submit_native(stream, name, &native, context_bytes);
    if (context_bytes)
        memcpy(copy, context, context_bytes);
    return CUDA_SUCCESS;
}

typedef struct {
    Direction direction;
    size_t bytes;
    void *pageable_target;
    char staged[]; // a pageable source, as it was at the call
} Copy;

static void run_copy(const void *context, void *const *data) {
    const Copy *copy = context;
    memcpy(data[0] ? data[0] : copy->pageable_target, data[1] ? data[1] : copy->staged, copy->bytes);
    statistics.bytes[copy->direction] += copy->bytes;
}

static CUresult find_host_span(const char *function, uint64_t address, uint64_t bytes, Span *span) {
    if (!address || is_device_address(address))
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "out of bounds: %s is given %#" PRIx64 " as host memory", function,
                           address);
    return find_allocation(address) ? find_span(function, address, bytes, span) : CUDA_SUCCESS;
}

// Each side that is not pageable is held.
static CUresult create_copy(const char *function, Direction direction, uint64_t to, uint64_t from, size_t bytes,
                            Operation **operation) {
    static const char *const types[] = {"an upload", "a download", "a copy"};
    NativeWork native = {
        .work = run_copy, .count = 2, .uses = {SIM_WRITE, SIM_READ}, .counter = &statistics.copies[direction]};
    Span *target = &native.spans[0], *source = &native.spans[1];
    TRY((direction == DEVICE_TO_HOST ? find_host_span : find_device_span)(function, to, bytes, target));
    TRY((direction == HOST_TO_DEVICE ? find_host_span : find_device_span)(function, from, bytes, source));
    if (to < from + bytes && from < to + bytes)
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "race: the ranges of %s overlap", function);
    *operation = create_native(function, &native, sizeof(Copy) + (source->allocation ? 0 : bytes));
    (*operation)->type = types[direction];
    Copy *copy = context_of(*operation);
    *copy = (Copy){direction, bytes, (void *)(uintptr_t)to};
    if (!source->allocation)
        memcpy(copy->staged, (const void *)(uintptr_t)from, bytes);
    return CUDA_SUCCESS;
}

static CUresult copy_async(const char *function, Direction direction, uint64_t to, uint64_t from, size_t bytes,
                           CUstream stream) {
    TRY(check_stream(function, &stream));
    if (!bytes)
        return is_capturing(stream) ? break_capture(stream, function, "copies 0 bytes") : CUDA_SUCCESS;
    Operation *copy = NULL;
    TRY(create_copy(function, direction, to, from, bytes, &copy));
    bool is_pageable = copy->held_count < 2;
    if (is_pageable && is_capturing(stream)) {
        let_go_of_operation(copy);
        return break_capture(stream, function, "is given pageable memory");
    }
    submit(stream, copy);
    return is_pageable && direction == DEVICE_TO_HOST ? synchronize(stream) : CUDA_SUCCESS;
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D *p,
                                        CUcontext context) {
    ENTER(NEEDS_CONTEXT);
    bool uploads = p->srcMemoryType == CU_MEMORYTYPE_HOST, downloads = p->dstMemoryType == CU_MEMORYTYPE_HOST;
    uint64_t to = downloads ? (uintptr_t)p->dstHost : p->dstDevice,
             from = uploads ? (uintptr_t)p->srcHost : p->srcDevice;
    if (!p->WidthInBytes || p->Height != 1 || p->Depth != 1 || context != current_context() || !find_allocation(to) ||
        !find_allocation(from))
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "%s takes one row, not empty, of the context's own memory",
                           __func__);
    Operation *copy = NULL;
    TRY(create_copy(__func__,
                    uploads     ? HOST_TO_DEVICE
                    : downloads ? DEVICE_TO_HOST
                                : DEVICE_TO_DEVICE,
                    to, from, p->WidthInBytes, &copy));
    return replace_node(__func__, executable, node, copy);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    return copy_async(__func__, HOST_TO_DEVICE, to, (uintptr_t)from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    return copy_async(__func__, DEVICE_TO_HOST, (uintptr_t)to, from, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    return copy_async(__func__, DEVICE_TO_DEVICE, to, from, bytes, stream);
}

typedef struct {
    size_t bytes;
    uint8_t pattern[4];
} Fill;

static void run_fill(const void *context, void *const *data) {
    const Fill *fill = context;
    for (size_t i = 0; i < fill->bytes; i++)
        ((uint8_t *)data[0])[i] = fill->pattern[i % 4];
}

static CUresult fill_async(const char *function, CUdeviceptr address, uint32_t word, size_t bytes, CUstream stream) {
    TRY(check_stream(function, &stream));
    if (!bytes)
        return is_capturing(stream) ? break_capture(stream, function, "sets 0 bytes") : CUDA_SUCCESS;
    NativeWork native = {.work = run_fill, .count = 1, .uses = {SIM_WRITE}};
    TRY(find_device_span(function, address, bytes, native.spans));
    *(Fill *)submit_native(stream, function, &native, sizeof(Fill)) =
        (Fill){bytes, {word, word >> 8, word >> 16, word >> 24}};
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    return fill_async(__func__, address, value * 0x01010101U, bytes, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    return fill_async(__func__, address, value, 4 * count, stream);
}
