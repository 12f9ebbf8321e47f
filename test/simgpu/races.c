// Finds conflicting accesses that no wait orders, whichever of them happened to run first.
#include "test/simgpu/driver.h"

#include <inttypes.h>
#include <stdarg.h>

static uint64_t era; // a history from an earlier one is void
static CUresult deferred_code;
static char deferred_message[MESSAGE_BYTES];

void forget_accesses(void) { era++; }

void defer_fault(CUresult code, const char *format, ...) {
    if (deferred_code)
        return;
    deferred_code = code;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(deferred_message, sizeof deferred_message, format, arguments);
    va_end(arguments);
}

bool has_deferred_fault(void) { return deferred_code != CUDA_SUCCESS; }

void report_deferred_fault(void) {
    if (deferred_code)
        broken_rule(deferred_code, "%s", deferred_message);
}

static bool comes_before(const PastAccess *past, const Execution *execution) {
    const Operation *outer = execution->outer, *node = execution->node;
    if (node && past->outer.stream == outer->stamp.stream && past->outer.tick == outer->stamp.tick)
        return past->turn < execution->turn || past->node.tick <= node->clock.ticks[past->node.stream];
    return past->outer.tick <= outer->clock.ticks[past->outer.stream];
}

static uint32_t stream_of(const PastAccess *access) {
    return access->node.tick ? access->node.stream : access->outer.stream;
}

static void report_race(const PastAccess *past, const PastAccess *now, const Allocation *allocation) {
    static const char *const verbs[] = {"reads", "writes", "updates"};
    broken_rule(CUDA_ERROR_ILLEGAL_ADDRESS,
                "race: %s on stream %u %s bytes [%" PRIu64 ", %" PRIu64 ") and %s on stream %u %s bytes [%" PRIu64
                ", %" PRIu64 ") of the %s allocation at %#" PRIx64 ", and no wait%s orders them",
                past->name, stream_of(past), verbs[past->use], past->bytes.begin, past->bytes.end, now->name,
                stream_of(now), verbs[now->use], now->bytes.begin, now->bytes.end,
                allocation->written ? "device" : "pinned", allocation->address, now->node.tick ? " in the graph" : "");
}

void record_access(const Execution *execution, Allocation *allocation, Interval bytes, Use use) {
    const Operation *node = execution->node;
    PastAccess now = {.bytes = bytes, .use = use, .outer = execution->outer->stamp, .turn = execution->turn};
    if (node)
        now.node = node->stamp;
    memcpy(now.name, (node ? node : execution->outer)->name, sizeof now.name);
    uint32_t count = allocation->history_era == era ? allocation->history_count : 0;
    for (uint32_t i = count; i--;) {
        PastAccess *past = &allocation->history[i];
        if (past->bytes.end <= bytes.begin || bytes.end <= past->bytes.begin)
            continue;
        bool is_ordered = comes_before(past, execution);
        if (!is_ordered && (use != past->use || use == USE_WRITE))
            report_race(past, &now, allocation);
        // Whatever would race with the past access now races with this one.
        if (is_ordered && (use == past->use || use == USE_WRITE) && bytes.begin <= past->bytes.begin &&
            past->bytes.end <= bytes.end)
            *past = allocation->history[--count];
    }
    APPEND(allocation->history, count, now);
    allocation->history_count = count;
    allocation->history_era = era;
}
