// What the parts of the stand-in driver share. One lock guards all of its state.
#pragma once

#include "test/simgpu/ptx/ptx.h"
#include "test/simgpu/standin.h"
#include "test/simgpu/support.h"

enum { MAX_STREAMS = 256, MAX_DEVICES = 16 };

typedef enum { KIND_ALLOCATION, KIND_STREAM, KIND_EVENT, KIND_GRAPH, KIND_MODULE, KIND_COUNT } Kind;
typedef enum { HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, DIRECTION_COUNT } Direction;

typedef struct {
    uint64_t seed, architecture, devices, driver_version, memory;
    bool wants_statistics;
    const char *wrong_call;
} Settings;

// What kernels and library calls move. The last is the part of the reads that comes from memory that they never wrote.
typedef enum { TRAFFIC_READ, TRAFFIC_WRITTEN, TRAFFIC_READ_ONLY, TRAFFIC_COUNT } Traffic;

typedef struct {
    char name[64];
    uint64_t launches, sectors, filled_sectors;
} KernelCounts;

typedef enum {
    PLANS_BUILT,
    PLANS_COMPILED,
    PLANS_ON_TENSOR_CORES,
    PLANS_TRANSFORMING,
    PLANS_LARGEST_WORKSPACE,
    PLAN_FIGURE_COUNT
} PlanFigure;

typedef struct {
    uint64_t kernels, library_calls, streams, graph_launches, copies[DIRECTION_COUNT], bytes[DIRECTION_COUNT];
    uint64_t live[KIND_COUNT], traffic[TRAFFIC_COUNT], plans[PLAN_FIGURE_COUNT];
    KernelCounts *by_kernel;
    uint32_t kernel_count;
} Statistics;

extern Settings settings;
extern Statistics statistics;

// ---- Calls, errors and contexts (driver.c)

struct CUctx_st {
    int references;
    uint64_t used_bytes;
};

// The start of every object that the caller holds. It is never reused, so a stale handle is always recognised.
typedef struct Handle {
    Kind kind;
    bool is_live;
    CUcontext context;
    struct Handle *older;
} Handle;

enum { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT };

int lock_driver(void);
void unlock_driver(const int *unused);
// Counts the call, and gives the error that SIMGPU_FAIL asks of it.
CUresult injected_error(const char *function);
bool has_injected_error(void);
CUresult check_state(const char *function, int needs);

#define LOCKED __attribute__((cleanup(unlock_driver), unused)) const int lock_ = lock_driver()
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUresult status_ = (call);                                                                                     \
        if (status_)                                                                                                   \
            return status_;                                                                                            \
    } while (0)
// Starts a call that has no effect when it fails.
#define ENTER(needs)                                                                                                   \
    LOCKED;                                                                                                            \
    TRY(injected_error(__func__));                                                                                     \
    TRY(check_state(__func__, needs));                                                                                 \
    TRY(needs == NEEDS_CONTEXT ? noticed_error() : CUDA_SUCCESS)
// Starts a call that releases or waits. It does its work even after a fault, and must end with `return injected`.
#define ENTER_CLEANUP(needs)                                                                                           \
    LOCKED;                                                                                                            \
    const CUresult injected = injected_error(__func__);                                                                \
    TRY(check_state(__func__, needs))

// Prints a broken rule, unless one came before, and makes `code` the sticky error. Returns `code`.
CUresult broken_rule(CUresult code, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool has_failed(void);
// The sticky error, for a call that synchronises; and that error once such a call has returned it.
CUresult notice_error(void);
CUresult noticed_error(void);
CUcontext current_context(void);
uint64_t random_below(uint64_t bound);

void *create_handle(Kind kind, size_t bytes);
CUresult check_handle(const char *function, const void *handle, Kind kind);
void destroy_handle(Handle *handle);

// ---- Order (streams.c)

// For each stream, the last of its operations that is known to come before.
typedef struct {
    uint32_t ticks[MAX_STREAMS];
} Clock;

typedef struct {
    uint32_t stream, tick;
} Stamp;

// Memory or code that work refers to. It outlives its handle while anything holds it.
typedef struct Resource {
    Handle handle;
    int holders, pending_uses;
    void (*dispose)(struct Resource *resource);
} Resource;

typedef struct Operation Operation;

// An operation as it runs: on its own, or as a node of the graph that `outer` launches.
typedef struct {
    const Operation *outer, *node;
    uint32_t turn; // of a graph that is a loop
} Execution;

struct Operation {
    Operation *next;
    CUstream stream;
    Stamp stamp;
    Clock clock;
    void (*run)(const Execution *execution, void *payload);
    void *payload;
    void (*let_go)(void *payload); // of what that refers to, if anything
    const char *type;              // which an update of a graph must keep
    int holders;
    char name[64];
    Resource **held;
    uint32_t held_count;
};

// It takes over `payload`, which is freed with it.
Operation *create_operation(const char *name, void (*run)(const Execution *, void *), void *payload);
void hold(Operation *operation, Resource *resource);
void let_go_of_operation(Operation *operation);
// Ends the caller's own hold, and reports pending work that uses it.
void release_resource(const char *function, Resource *resource);
// Resolves the null stream, and checks that the stream can take work now.
CUresult check_stream(const char *function, CUstream *stream);
bool is_capturing(CUstream stream);
// Spoils the stream's capture.
CUresult break_capture(CUstream stream, const char *function, const char *problem);
// Queues or captures an operation on a checked stream.
void submit(CUstream stream, Operation *operation);
// The same after all that `previous` stands for, which then stands for this.
void submit_after(CUstream stream, Operation *operation, Clock *previous);
// In a random order that keeps to the edges.
void run_nodes(const Operation *outer, Operation *const *nodes, uint32_t count, uint32_t turn);
CUresult synchronize(CUstream stream);
CUresult check_unsafe_call(const char *function);

// ---- Graphs (graphs.c)

// The clocks of its nodes are its own. A CUgraphNode is the address of one.
struct CUgraph_st {
    Handle handle;
    Operation **nodes;
    uint32_t node_count;
    uint64_t condition;
    CUgraph body; // of the loop that it is
    bool is_body;
};

CUgraph create_graph(void);
void destroy_graph(CUgraph graph);
// It takes over the replacement.
CUresult replace_node(const char *function, CUgraphExec executable, CUgraphNode node, Operation *replacement);
void set_condition(uint64_t handle, bool value);

// ---- Memory (memory.c, races.c)

typedef struct {
    Interval bytes;
    Use use;
    Stamp outer, node;
    uint32_t turn;
    char name[64];
} PastAccess;

typedef struct {
    Resource resource;
    uint64_t address, bytes;
    uint8_t *host;
    uint64_t *written; // null for pinned memory
    PastAccess *history;
    uint32_t history_count;
    uint64_t history_era;
    bool is_computed; // a kernel or a library has written to it
} Allocation;

typedef struct {
    Allocation *allocation; // null for an empty span and for pageable memory
    uint64_t offset, bytes;
} Span;

// Whether a value is in the range of device addresses, or in pinned memory.
bool is_device_pointer(uint64_t value);
// Fails unless one live allocation holds all of the bytes.
CUresult find_span(const char *name, uint64_t address, uint64_t bytes, Span *span);
// Reports any earlier access that conflicts with this one and is not ordered before it.
void record_access(const Execution *execution, Allocation *allocation, Interval bytes, Use use);
void count_traffic(Allocation *allocation, uint64_t bytes, Use use);
// A fault in running work may only be the symptom of a race whose other side has yet to run. So the first is held back
// while all pending work runs, and is reported if no race was.
void defer_fault(CUresult code, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool has_deferred_fault(void);
void report_deferred_fault(void);
// For when no work is pending: all that has run is then ordered before all that will.
void forget_accesses(void);
