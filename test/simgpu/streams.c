// Streams, events and captures. Work runs only when the host waits for it, in a random order that keeps to the waits.
#include "test/simgpu/driver.h"

#include <pthread.h>

typedef struct {
    Operation *first, *last;
} Queue;

typedef struct {
    uint64_t id;
    CUgraph graph;
    CUstream origin;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool is_spoiled;
} Capture;

struct CUstream_st {
    Handle handle;
    uint32_t index;
    bool is_blocking, has_run_work;
    Capture *capture;
    Clock clock, capture_clock;
    CUgraphNode latest_node; // unless it has waited since
};

struct CUevent_st {
    Handle handle;
    bool is_recorded;
    uint64_t capture_id; // 0 if it was last recorded outside a capture
    Clock clock;
};

static struct CUstream_st legacy_stream;
static CUstream streams[MAX_STREAMS] = {&legacy_stream};
static Queue pending[MAX_STREAMS];
static uint32_t stream_count = 1;
static Clock host_clock; // what the host has waited for
static uint64_t capture_count;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static void join(Clock *into, const Clock *other) {
    for (uint32_t i = 0; i < stream_count; i++)
        into->ticks[i] = other->ticks[i] > into->ticks[i] ? other->ticks[i] : into->ticks[i];
}

static void let_go(Resource *resource) {
    if (--resource->holders == 0)
        resource->dispose(resource);
}

void release_resource(const char *function, Resource *resource) {
    if (resource->pending_uses)
        broken_rule(CUDA_ERROR_ILLEGAL_ADDRESS, "race: %s releases what pending work still uses", function);
    destroy_handle(&resource->handle);
    let_go(resource);
}

Operation *create_operation(const char *name, void (*run)(const Execution *, void *), void *payload) {
    Operation *operation = zeroed(1, sizeof *operation);
    snprintf(operation->name, sizeof operation->name, "%s", name);
    operation->run = run;
    operation->payload = payload;
    operation->type = "a call";
    operation->holders = 1;
    return operation;
}

void hold(Operation *operation, Resource *resource) {
    if (!resource)
        return;
    resource->holders++;
    APPEND(operation->held, operation->held_count, resource);
}

static void count_uses(const Operation *operation, int change) {
    for (uint32_t i = 0; i < operation->held_count; i++)
        operation->held[i]->pending_uses += change;
}

void let_go_of_operation(Operation *operation) {
    if (--operation->holders)
        return;
    if (operation->let_go)
        operation->let_go(operation->payload);
    for (uint32_t i = 0; i < operation->held_count; i++)
        let_go(operation->held[i]);
    free(operation->held);
    free(operation->payload);
    free(operation);
}

static bool is_ready(const Queue *queues, const Operation *operation) {
    for (uint32_t i = 0; i < stream_count; i++) {
        const Operation *other = queues[i].first;
        if (other && other != operation && other->stamp.tick <= operation->clock.ticks[i])
            return false;
    }
    return true;
}

// Removes an operation that may run now, and that `goal` covers if there is one. It mostly keeps to the stream of the
// last, so that one stream gets far ahead of the others.
static Operation *take_next(Queue *queues, const Clock *goal, uint32_t *last_stream) {
    uint32_t start = random_below(8) ? *last_stream : random_below(stream_count);
    for (uint32_t step = 0; step < stream_count; step++) {
        uint32_t i = (start + step) % stream_count;
        Operation *operation = queues[i].first;
        if (operation && (!goal || operation->stamp.tick <= goal->ticks[i]) && is_ready(queues, operation)) {
            queues[i].first = operation->next;
            *last_stream = i;
            return operation;
        }
    }
    return NULL;
}

static void execute(Execution execution) {
    const Operation *operation = execution.node ? execution.node : execution.outer;
    if (has_failed())
        return;
    if (!operation->let_go && !operation->stream->has_run_work) {
        operation->stream->has_run_work = true;
        statistics.streams++;
    }
    operation->run(&execution, operation->payload);
}

static void enqueue(Queue *queue, Operation *operation) {
    operation->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = operation;
    queue->last = operation;
}

void run_nodes(const Operation *outer, Operation *const *nodes, uint32_t count, uint32_t turn) {
    Queue queues[MAX_STREAMS] = {0};
    for (uint32_t i = 0; i < count; i++)
        enqueue(&queues[nodes[i]->stamp.stream], nodes[i]);
    uint32_t stream = random_below(stream_count);
    for (const Operation *node; (node = take_next(queues, NULL, &stream));)
        execute((Execution){outer, node, turn});
}

CUresult synchronize(CUstream stream) {
    uint32_t last_stream = random_below(stream_count);
    for (Operation *operation;
         (operation = take_next(pending, has_deferred_fault() ? NULL : &stream->clock, &last_stream));) {
        execute((Execution){.outer = operation});
        count_uses(operation, -1);
        let_go_of_operation(operation);
    }
    report_deferred_fault();
    join(&host_clock, &stream->clock);
    bool is_idle = true;
    for (uint32_t i = 0; i < stream_count; i++)
        is_idle &= !pending[i].first;
    if (is_idle)
        forget_accesses();
    return notice_error();
}

bool is_capturing(CUstream stream) { return stream->capture != NULL; }

CUresult break_capture(CUstream stream, const char *function, const char *problem) {
    if (stream->capture)
        stream->capture->is_spoiled = true;
    return broken_rule(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "capture: %s %s", function, problem);
}

CUresult check_unsafe_call(const char *function) {
    for (uint32_t i = 0; i < stream_count; i++) {
        const Capture *capture = streams[i]->capture;
        if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
            thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
            continue;
        if (pthread_equal(capture->thread, pthread_self()) ||
            (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
            return break_capture(streams[i], function, "is not allowed while a stream is capturing");
    }
    return CUDA_SUCCESS;
}

bool simgpu_allow_unsafe_call(const char *function) {
    LOCKED;
    return check_unsafe_call(function) == CUDA_SUCCESS;
}

bool simgpu_synchronize_context(const char *function) {
    LOCKED;
    bool is_allowed = check_unsafe_call(function) == CUDA_SUCCESS;
    for (uint32_t i = 0; i < stream_count; i++) {
        if (streams[i]->capture && streams[i]->handle.context == current_context()) {
            streams[i]->capture->is_spoiled = true;
            is_allowed = false;
        }
    }
    return is_allowed;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER_CLEANUP(NEEDS_INIT);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return injected;
}

CUresult check_stream(const char *function, CUstream *stream) {
    if (*stream == CU_STREAM_PER_THREAD)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "the per-thread stream is not simulated");
    if (*stream && *stream != CU_STREAM_LEGACY) {
        TRY(check_handle(function, *stream, KIND_STREAM));
        return (*stream)->capture && (*stream)->capture->is_spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                                                    : CUDA_SUCCESS;
    }
    *stream = &legacy_stream;
    for (uint32_t i = 1; i < stream_count; i++) {
        if (streams[i]->is_blocking && streams[i]->capture)
            return break_capture(streams[i], function, "uses the null stream while a blocking stream is capturing");
        if (streams[i]->is_blocking)
            join(&legacy_stream.clock, &streams[i]->clock);
    }
    return CUDA_SUCCESS;
}

// The clock of the stream's next operation, but for its own tick.
static Clock *clock_of(CUstream stream) {
    if (stream->capture)
        return &stream->capture_clock;
    join(&stream->clock, &host_clock);
    if (stream->is_blocking && pending[0].first)
        join(&stream->clock, &pending[0].last->clock);
    return &stream->clock;
}

void submit(CUstream stream, Operation *operation) {
    Clock *clock = clock_of(stream);
    operation->stream = stream;
    operation->stamp = (Stamp){stream->index, ++clock->ticks[stream->index]};
    operation->clock = *clock;
    if (stream->capture) {
        APPEND(stream->capture->graph->nodes, stream->capture->graph->node_count, operation);
        stream->latest_node = (CUgraphNode)operation;
    } else {
        count_uses(operation, 1);
        enqueue(&pending[stream->index], operation);
    }
}

void submit_after(CUstream stream, Operation *operation, Clock *previous) {
    join(&stream->clock, previous);
    submit(stream, operation);
    *previous = stream->clock;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    if (flags & ~(unsigned)CU_STREAM_NON_BLOCKING)
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "cuStreamCreate is given unknown flags");
    uint32_t index = 1;
    while (index < stream_count && (streams[index]->handle.is_live || pending[index].first))
        index++;
    if (index == MAX_STREAMS)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "no more than %d streams are simulated", MAX_STREAMS - 1);
    stream_count += index == stream_count;
    // The host has waited for all work of the index's last owner, so the ticks go on from the host's.
    *stream = streams[index] = create_handle(KIND_STREAM, sizeof **stream);
    (*stream)->index = index;
    (*stream)->is_blocking = !flags;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    TRY(check_handle(__func__, stream, KIND_STREAM));
    if (stream->capture)
        return break_capture(stream, __func__, "is given a capturing stream");
    destroy_handle(&stream->handle);
    return injected;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    TRY(check_stream(__func__, &stream));
    if (stream->capture)
        return break_capture(stream, __func__, "is given a capturing stream");
    TRY(check_unsafe_call(__func__));
    TRY(synchronize(stream));
    return injected;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    if (flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
        return broken_rule(CUDA_ERROR_INVALID_VALUE, "cuEventCreate is given unknown flags");
    *event = create_handle(KIND_EVENT, sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    TRY(check_handle(__func__, event, KIND_EVENT));
    destroy_handle(&event->handle);
    return injected;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_handle(__func__, event, KIND_EVENT));
    TRY(check_stream(__func__, &stream));
    event->is_recorded = true;
    event->capture_id = stream->capture ? stream->capture->id : 0;
    event->clock = *clock_of(stream);
    return CUDA_SUCCESS;
}

// The first tick stands for the fork, so that even a stream that is given no work must be joined back.
static void enter_capture(CUstream stream, Capture *capture) {
    stream->capture = capture;
    stream->capture_clock = (Clock){0};
    stream->capture_clock.ticks[stream->index] = 1;
}

static Capture *find_capture(uint64_t id) {
    for (uint32_t i = 0; i < stream_count; i++)
        if (streams[i]->capture && streams[i]->capture->id == id)
            return streams[i]->capture;
    return NULL;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_handle(__func__, event, KIND_EVENT));
    TRY(check_stream(__func__, &stream));
    if (flags)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "the flags of cuStreamWaitEvent are not simulated");
    if (!event->is_recorded)
        return CUDA_SUCCESS;
    Capture *capture = find_capture(event->capture_id);
    if (event->capture_id && !capture)
        return break_capture(stream, __func__, "waits for an event from a capture that has ended");
    if (stream->capture && stream->capture != capture)
        return break_capture(stream, __func__, "waits for work outside the capture");
    if (capture && stream == &legacy_stream)
        return break_capture(capture->origin, __func__, "draws the null stream into a capture");
    if (capture && !stream->capture)
        enter_capture(stream, capture);
    join(clock_of(stream), &event->clock);
    stream->latest_node = NULL;
    return CUDA_SUCCESS;
}

static CUresult begin_capture(const char *function, CUstream stream, CUgraph graph, CUstreamCaptureMode mode) {
    TRY(check_stream(function, &stream));
    if (stream == &legacy_stream || stream->capture)
        return break_capture(stream, function, "is given the null stream or one that is capturing");
    Capture capture = {++capture_count, graph ? graph : create_graph(), stream, pthread_self(), mode, false};
    enter_capture(stream, duplicate(&capture, sizeof capture));
    stream->latest_node = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER(NEEDS_CONTEXT);
    return begin_capture(__func__, stream, NULL, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *dependencies,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_handle(__func__, graph, KIND_GRAPH));
    if (!graph->is_body || graph->node_count || dependencies || edges || count)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "only a capture into the empty body of a loop is simulated");
    return begin_capture(__func__, stream, graph, mode);
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **dependencies, const CUgraphEdgeData **edges, size_t *count) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_stream(__func__, &stream));
    if (!stream->capture || !stream->latest_node || id || graph || edges)
        return broken_rule(CUDA_ERROR_NOT_SUPPORTED, "only asking for the node that was just captured is simulated");
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE, *dependencies = &stream->latest_node, *count = 1;
    return CUDA_SUCCESS;
}

// Takes every stream out of the capture. False if the origin had not waited for all of one.
static bool leave_capture(const Capture *capture) {
    bool is_joined = true;
    for (uint32_t i = 0; i < stream_count; i++) {
        if (streams[i]->capture == capture) {
            is_joined &= capture->origin->capture_clock.ticks[i] == streams[i]->capture_clock.ticks[i];
            streams[i]->capture = NULL;
        }
    }
    return is_joined;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER_CLEANUP(NEEDS_CONTEXT);
    *graph = NULL;
    TRY(check_handle(__func__, stream, KIND_STREAM));
    Capture *capture = stream->capture;
    if (!capture || capture->origin != stream)
        return break_capture(stream, __func__, "is given a stream that began no capture");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(capture->thread, pthread_self()))
        return break_capture(stream, __func__, "is called on another thread than began the capture");
    bool is_joined = leave_capture(capture);
    CUresult status = capture->is_spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : injected;
    if (!status && !is_joined) {
        status = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
        if (!has_injected_error()) // after a failed call, ending the capture as it stands is the way to give it up
            broken_rule(status, "capture: a stream was not joined back before cuStreamEndCapture");
    }
    if (!status)
        *graph = capture->graph;
    else if (!capture->graph->is_body)
        destroy_graph(capture->graph);
    free(capture);
    return status;
}
