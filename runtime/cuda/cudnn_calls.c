#include "runtime/cuda/cudnn_calls.h"

#define SYMBOL(name) {#name, offsetof(Cudnn, name)},
const LibrarySymbol irc_cudnn_symbols[] = {CUDNN_FUNCTIONS(SYMBOL)};

static const char *advice_for(cudnnStatus_t status) {
    if (is_out_of_memory(status))
        return ": out of memory; free some on the GPU or feed smaller inputs";
    switch (status) {
    case CUDNN_STATUS_NOT_INITIALIZED: return ": the GPU may be out of memory, or its driver too old for this cuDNN";
    case CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED:
    case CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH:
    case CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE:
        return ": LD_LIBRARY_PATH must lead to all the libraries of one cuDNN 9 release";
    default: return "";
    }
}

void irc_cudnn_record(Calls *calls, cudnnStatus_t status, const char *function) {
    calls->status = status;
    if (is_going(calls))
        return;
    char detail[256] = "";
    calls->api->cudnnGetLastErrorString(detail, sizeof detail);
    irc_fail(calls->error, is_out_of_memory(status) ? IRC_OUT_OF_MEMORY : IRC_DEVICE_ERROR, "%s failed with %s%s",
             function, calls->api->cudnnGetErrorString(status), advice_for(status));
    if (detail[0])
        irc_fail_further(calls->error, " (%s)", detail);
}

size_t irc_cudnn_version(const void *api) { return ((const Cudnn *)api)->cudnnGetVersion(); }

// With this description, cuDNN can plan for the GPU on a machine that lacks it. Where it gives none, the log says why.
static bool log_device(const Calls *created) {
    irc_error reason;
    Calls calls = {created->api, created->handle, .error = &reason};
    char json[2048] = "";
    Descriptor device = create(&calls, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    SET(&calls, device, DEVICEPROP_HANDLE, HANDLE, 1, &calls.handle);
    finalize(&calls, device);
    GET(&calls, device, DEVICEPROP_JSON_REPRESENTATION, CHAR, sizeof json - 1, &(int64_t){0}, json);
    destroy(calls.api, device);
    return is_going(&calls) ? irc_log_line(created->error, "cudnn device: %s", json)
                            : irc_log_line(created->error, "cudnn describes no device: %s", reason.message);
}

bool irc_cudnn_create_handle(LibraryStream *on, irc_error *error) {
    Calls calls = {.api = on->api, .error = error};
    CALL(&calls, cudnnCreate, &calls.handle);
    if (!is_going(&calls))
        return false;
    CALL(&calls, cudnnSetStream, calls.handle, on->stream);
    if (is_going(&calls) && irc_plan_log() && !log_device(&calls))
        stop(&calls);
    if (is_going(&calls))
        on->handle = calls.handle;
    else
        calls.api->cudnnDestroy(calls.handle);
    return is_going(&calls);
}

void irc_cudnn_destroy_handle(const LibraryStream *on) {
    const Cudnn *api = on->api;
    api->cudnnDestroy(on->handle);
}
