// Settings, failures on request, statistics, errors, devices and contexts.
#include "test/simgpu/driver.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <unistd.h>

enum { NAME_BYTES = 64, MAX_CONTEXT_DEPTH = 32 };

typedef struct {
    char name[NAME_BYTES];
    uint64_t count;
} CallCount;

Settings settings;
Statistics statistics;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool has_settings, is_initialized, is_error_noticed;
static CUresult sticky_error;
static uint64_t random_state;
static CallCount *calls;
static size_t call_count;
static struct {
    char function[NAME_BYTES];
    uint64_t nth, matches;
    int code;
    bool is_quiet;
    char failed[NAME_BYTES];
} failure;
static char **recorded_lines;
static size_t recorded_count;
static Handle *newest_handle;
static struct CUctx_st contexts[MAX_DEVICES];
static _Thread_local CUcontext context_stack[MAX_CONTEXT_DEPTH];
static _Thread_local int context_depth;

static _Noreturn void refuse_setting(const char *name) {
    fprintf(stderr, "simgpu: %s has the unusable value '%s'\n", name, getenv(name));
    _exit(2);
}

static uint64_t number_setting(const char *name, uint64_t otherwise, uint64_t limit) {
    const char *text = getenv(name);
    if (!text || !*text)
        return otherwise;
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (*end || value > limit)
        refuse_setting(name);
    return value;
}

static void read_failure(void) {
    const char *text = getenv("SIMGPU_FAIL");
    if (!text || !*text)
        return;
    char *end = strchrnul(text, ':');
    snprintf(failure.function, NAME_BYTES, "%.*s", (int)(end - text), text);
    failure.nth = *end == ':' ? strtoull(end + 1, &end, 10) : 1;
    failure.code = *end == ':' ? (int)strtol(end + 1, &end, 10) : 0;
    if (*end || !failure.nth)
        refuse_setting("SIMGPU_FAIL");
}

static void read_replay(void) {
    const char *path = getenv("SIMGPU_REPLAY");
    if (!path || !*path)
        return;
    FILE *file = fopen(path, "re");
    if (!file)
        refuse_setting("SIMGPU_REPLAY");
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;)
        APPEND(recorded_lines, recorded_count, must_have(strndup(line, strcspn(line, "\r\n"))));
    free(line);
    fclose(file);
}

const char *simgpu_recorded(const char *key) {
    LOCKED;
    for (size_t i = 0; i < recorded_count; i++)
        if (strncmp(recorded_lines[i], key, strlen(key)) == 0)
            return recorded_lines[i] + strlen(key);
    return NULL;
}

// cuDNN writes sm_90 as 900.
static uint64_t recorded_architecture(uint64_t otherwise) {
    const char *device = simgpu_recorded("cudnn device:"), *field = device ? strstr(device, "\"deviceVer\"") : NULL;
    return field ? strtoull(field + strcspn(field, "0123456789"), NULL, 10) / 10 : otherwise;
}

int lock_driver(void) {
    pthread_mutex_lock(&lock);
    if (!has_settings) {
        has_settings = true;
        random_state = settings.seed = number_setting("SIMGPU_SEED", 0, UINT64_MAX);
        read_replay();
        settings.architecture = number_setting("SIMGPU_ARCH", recorded_architecture(90), 999);
        settings.wrong_call = getenv("SIMGPU_WRONG");
        settings.devices = number_setting("SIMGPU_DEVICES", 1, MAX_DEVICES);
        settings.driver_version = number_setting("SIMGPU_DRIVER_VERSION", 13000, INT32_MAX);
        settings.wants_statistics = getenv("SIMGPU_STATS") != NULL;
        settings.memory = number_setting("SIMGPU_MEMORY", 16ull << 30, 1ull << 44);
        read_failure();
    }
    return 0;
}

void unlock_driver(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

// SplitMix64.
uint64_t random_below(uint64_t bound) {
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits ^ bits >> 31) % bound;
}

CUresult injected_error(const char *function) {
    CallCount call = {.count = 0};
    const char *version = strstr(function, "_v");
    snprintf(call.name, NAME_BYTES, "%.*s", version ? (int)(version - function) : NAME_BYTES - 1, function);
    size_t i = 0;
    while (i < call_count && strcmp(calls[i].name, call.name) != 0)
        i++;
    if (i == call_count)
        APPEND(calls, call_count, call);
    calls[i].count++;

    bool matches = strcmp(failure.function, "*") == 0 || strcmp(failure.function, call.name) == 0;
    failure.matches += matches;
    if (!matches || failure.matches != failure.nth)
        return CUDA_SUCCESS;
    memcpy(failure.failed, call.name, NAME_BYTES);
    if (!failure.is_quiet)
        fprintf(stderr, "simgpu: failing %s\n", call.name);
    return failure.code                ? (CUresult)failure.code
           : strstr(function, "Alloc") ? CUDA_ERROR_OUT_OF_MEMORY
                                       : CUDA_ERROR_UNKNOWN;
}

bool has_injected_error(void) { return failure.nth && failure.matches >= failure.nth; }

void simgpu_fail_call(int nth) {
    LOCKED;
    failure = (__typeof__(failure)){"*", (uint64_t)nth, .is_quiet = true};
}

const char *simgpu_failed_call(void) { return has_injected_error() ? failure.failed : NULL; }

size_t simgpu_live_objects(void) {
    LOCKED;
    size_t count = 0;
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        count += statistics.live[kind];
    return count;
}

bool simgpu_should_fail(const char *function) {
    LOCKED;
    return injected_error(function) != CUDA_SUCCESS;
}

void simgpu_count_plan(bool was_compiled, bool uses_tensor_cores, bool transforms, size_t workspace_bytes) {
    LOCKED;
    uint64_t *plans = statistics.plans;
    plans[PLANS_BUILT]++;
    plans[PLANS_COMPILED] += was_compiled;
    plans[PLANS_ON_TENSOR_CORES] += uses_tensor_cores;
    plans[PLANS_TRANSFORMING] += transforms;
    if (workspace_bytes > plans[PLANS_LARGEST_WORKSPACE])
        plans[PLANS_LARGEST_WORKSPACE] = workspace_bytes;
}

static void report(CUresult code, const char *format, va_list arguments) {
    if (sticky_error)
        return;
    sticky_error = code;
    char text[2 * MESSAGE_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "simgpu: %s\n", text);
}

CUresult broken_rule(CUresult code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(code, format, arguments);
    va_end(arguments);
    return code;
}

void simgpu_report(const char *format, ...) {
    LOCKED;
    va_list arguments;
    va_start(arguments, format);
    report(CUDA_ERROR_LAUNCH_FAILED, format, arguments);
    va_end(arguments);
}

bool has_failed(void) { return sticky_error != CUDA_SUCCESS; }

CUresult notice_error(void) {
    is_error_noticed = has_failed();
    return sticky_error;
}

CUresult noticed_error(void) { return is_error_noticed ? sticky_error : CUDA_SUCCESS; }

static void write_counts(FILE *file, const char *key, const char *const *names, const uint64_t *counts, int count) {
    fprintf(file, ",\n \"%s\": {", key);
    for (int i = 0; i < count; i++)
        fprintf(file, "%s\"%s\": %" PRIu64, i ? ", " : "", names[i], counts[i]);
    fputc('}', file);
}

static void write_kernel_counts(FILE *file) {
    fputs(",\n \"by_kernel\": {", file);
    for (uint32_t i = 0; i < statistics.kernel_count; i++) {
        const KernelCounts *counts = &statistics.by_kernel[i];
        fprintf(file, "%s\n  \"%s\": {\"launches\": %" PRIu64 ", \"sectors\": %" PRIu64 ", \"filled\": %" PRIu64 "}",
                i ? "," : "", counts->name, counts->launches, counts->sectors, counts->filled_sectors);
    }
    fputc('}', file);
}

static bool write_statistics(const char *path) {
    static const char *const directions[] = {"host_to_device", "device_to_host", "device_to_device"};
    static const char *const kinds[] = {"allocations", "streams", "events", "graphs", "modules"};
    static const char *const plan_figures[] = {"built", "compiled", "tensor_core", "winograd_or_fft",
                                               "largest_workspace"};
    FILE *file = fopen(path, "w");
    if (!file)
        return false;
    fputs("{\"calls\": {", file);
    for (size_t i = 0; i < call_count; i++)
        fprintf(file, "%s\"%s\": %" PRIu64, i ? ", " : "", calls[i].name, calls[i].count);
    fprintf(file, "},\n \"kernels\": %" PRIu64 ", \"library_calls\": %" PRIu64, statistics.kernels,
            statistics.library_calls);
    fprintf(file, ", \"streams\": %" PRIu64 ", \"graph_launches\": %" PRIu64, statistics.streams,
            statistics.graph_launches);
    write_counts(file, "copies", directions, statistics.copies, DIRECTION_COUNT);
    write_counts(file, "bytes", directions, statistics.bytes, DIRECTION_COUNT);
    write_counts(file, "traffic", (const char *[]){"read", "written", "read_only"}, statistics.traffic, TRAFFIC_COUNT);
    write_counts(file, "plans", plan_figures, statistics.plans, PLAN_FIGURE_COUNT);
    write_kernel_counts(file);
    write_counts(file, "leaked", kinds, statistics.live, KIND_COUNT);
    fputs("}\n", file);
    return fclose(file) == 0;
}

// A rule that was broken after the last wait must still fail the process.
__attribute__((destructor)) static void finish(void) {
    const char *path = getenv("SIMGPU_STATS");
    if (has_settings && path && *path && !write_statistics(path))
        refuse_setting("SIMGPU_STATS");
    if (sticky_error && !is_error_noticed) {
        fflush(NULL);
        _exit(1);
    }
}

CUcontext current_context(void) {
    CUcontext context = context_depth ? context_stack[context_depth - 1] : NULL;
    return context && context->references ? context : NULL;
}

bool simgpu_has_current_context(void) {
    LOCKED;
    return current_context() != NULL;
}

int simgpu_architecture(void) {
    LOCKED;
    return (int)settings.architecture;
}

CUresult check_state(const char *function, int needs) {
    if (needs >= NEEDS_INIT && !is_initialized)
        return broken_rule(CUDA_ERROR_NOT_INITIALIZED, "%s comes before a successful cuInit", function);
    if (needs == NEEDS_CONTEXT && !current_context())
        return broken_rule(CUDA_ERROR_INVALID_CONTEXT, "%s is called with no current context", function);
    return CUDA_SUCCESS;
}

void *create_handle(Kind kind, size_t bytes) {
    Handle *handle = zeroed(1, bytes);
    *handle = (Handle){kind, true, current_context(), newest_handle};
    statistics.live[kind]++;
    return newest_handle = handle;
}

CUresult check_handle(const char *function, const void *handle, Kind kind) {
    const Handle *header = handle;
    if (!header || header->kind != kind || !header->is_live)
        return broken_rule(CUDA_ERROR_INVALID_HANDLE, "%s is given a null, destroyed or wrong handle", function);
    if (header->context != current_context())
        return broken_rule(CUDA_ERROR_INVALID_CONTEXT, "%s is given a handle of another context", function);
    return CUDA_SUCCESS;
}

void destroy_handle(Handle *handle) {
    handle->is_live = false;
    statistics.live[handle->kind]--;
}

#define ERROR(name, text) {CUDA_##name, "CUDA_" #name, text}
static const struct ErrorText {
    CUresult code;
    const char *name, *text;
} errors[] = {
    ERROR(SUCCESS, "no error"),
    ERROR(ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(ERROR_NOT_INITIALIZED, "the driver is not initialised"),
    ERROR(ERROR_STUB_LIBRARY, "the driver is a stub library"),
    ERROR(ERROR_NO_DEVICE, "no CUDA device is present"),
    ERROR(ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(ERROR_INVALID_CONTEXT, "invalid context"),
    ERROR(ERROR_NO_BINARY_FOR_GPU, "no kernel image suits the device"),
    ERROR(ERROR_INVALID_PTX, "the PTX cannot be compiled"),
    ERROR(ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
    ERROR(ERROR_INVALID_HANDLE, "invalid handle"),
    ERROR(ERROR_ILLEGAL_STATE, "the call is not allowed in this state"),
    ERROR(ERROR_NOT_FOUND, "the name was not found"),
    ERROR(ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(ERROR_LAUNCH_FAILED, "a launch failed"),
    ERROR(ERROR_NOT_SUPPORTED, "the operation is not supported"),
    ERROR(ERROR_SYSTEM_DRIVER_MISMATCH, "the driver does not match the kernel module"),
    ERROR(ERROR_STREAM_CAPTURE_UNSUPPORTED, "the call is not allowed during a capture"),
    ERROR(ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture"),
    ERROR(ERROR_STREAM_CAPTURE_UNJOINED, "a stream was not joined back into the capture"),
    ERROR(ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the graph differs too much for an update"),
    ERROR(ERROR_UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult code, bool by_name, const char **text) {
    *text = NULL;
    for (size_t i = 0; i < COUNT_OF(errors); i++)
        if (errors[i].code == code)
            *text = by_name ? errors[i].name : errors[i].text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **text) { return describe(error, true, text); }
CUresult cuGetErrorString(CUresult error, const char **text) { return describe(error, false, text); }

// NVIDIA's own libraries ask for private tables, and cope with a refusal.
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    (void)id;
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuInit(unsigned flags) {
    ENTER(NEEDS_NOTHING);
    if (flags)
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "cuInit takes no flags");
    is_initialized = settings.devices > 0;
    return is_initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER(NEEDS_NOTHING);
    *version = (int)settings.driver_version;
    return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device) {
    return device >= 0 && (uint64_t)device < settings.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(NEEDS_INIT);
    *count = (int)settings.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(NEEDS_INIT);
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    snprintf(name, length, "simgpu, a simulated sm_%" PRIu64 " GPU", settings.architecture);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = (int)settings.architecture / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = (int)settings.architecture % 10;
    else
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "device attribute %d is not simulated", attribute);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER(NEEDS_INIT);
    TRY(check_device(device));
    *context = &contexts[device];
    contexts[device].references++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER_CLEANUP(NEEDS_INIT);
    TRY(check_device(device));
    if (!contexts[device].references)
        return broken_rule(CUDA_ERROR_INVALID_CONTEXT, "the primary context is released more often than retained");
    // The last release takes the context's objects with it. They still count as leaked.
    if (--contexts[device].references == 0)
        for (Handle *handle = newest_handle; handle; handle = handle->older)
            handle->is_live &= handle->context != &contexts[device];
    return injected;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER(NEEDS_INIT);
    if (!context || !context->references)
        return broken_rule(CUDA_ERROR_INVALID_CONTEXT, "cuCtxPushCurrent is given a context that is not retained");
    if (context_depth == MAX_CONTEXT_DEPTH)
        return broken_rule(CUDA_ERROR_INVALID_CONTEXT, "%d contexts were pushed and not popped", context_depth);
    context_stack[context_depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER_CLEANUP(NEEDS_INIT);
    if (!context_depth)
        return broken_rule(CUDA_ERROR_INVALID_CONTEXT, "cuCtxPopCurrent is called with no current context");
    context_depth--;
    if (context)
        *context = context_stack[context_depth];
    return injected;
}
