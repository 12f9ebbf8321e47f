// What the plan cache in libraries.c asks of one library. Private to it, the libraries' files and their test.
#pragma once

#include "runtime/cuda/libraries.h"

#include <stddef.h>

// A library's functions are the fields of one struct, its `api`, which the cache fills from a table of these.
typedef struct {
    const char *name;
    size_t offset;
} LibrarySymbol;

#define LIBRARY_FIELD(name) __typeof__(name) *name;

typedef struct {
    const void *api;
    void *handle;
    const Driver *driver;
    CUstream stream;
} LibraryStream;

// A library ranks its offers in one or more lists. Here a place counts within one of them.
enum { MAX_OFFERS = 1000 };
typedef struct {
    PlanTerms terms;
    int list;
    int64_t alignment; // of the operands, in bytes
} CallRequest;

typedef struct {
    void *state;
    PlanFacts facts;
} LibraryCall;

typedef struct {
    const char *file, *title, *pip_package;
    const LibrarySymbol *symbols;
    size_t symbol_count;
    int list_count;
    size_t (*version)(const void *api);
    bool (*create_handle)(LibraryStream *on, irc_error *error);
    void (*destroy_handle)(const LibraryStream *on);
    // Plans one call, for any stream. Whatever the outcome, the caller destroys the call's state if it has one.
    CallOutcome (*make_call)(const LibraryStream *on, const LibraryProblem *problem, const CallRequest *request,
                             LibraryCall *call, irc_error *error);
    void (*destroy_call)(const void *api, void *state);
    bool (*run_call)(const LibraryStream *on, const LibraryCall *call, LibraryOperands operands, irc_error *error);
} LibraryKind;

extern const LibraryKind irc_cublas_kind, irc_cudnn_conv_kind, irc_cudnn_rnn_kind;

// plan_log.c. Where IRC_PLAN_LOG names a file, what the libraries offer on this GPU is added to it, a line at a time.
const char *irc_plan_log(void);
bool irc_log_line(irc_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Lowers the size past which a problem is cut into several calls, so that small problems can test the cutting.
void irc_libraries_limit_elements(Libraries *libraries, int64_t max_elements);

// The alignment left after an address aligned to `alignment` moves by any multiple of `bytes`.
static inline int64_t alignment_after(int64_t alignment, int64_t bytes) {
    int64_t bits = alignment | bytes;
    return bits & -bits;
}

static inline void *device_pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }
