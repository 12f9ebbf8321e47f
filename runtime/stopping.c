// What ends a run early: a cancellation, the timeout, or the caller's poller.
#include "runtime/context.h"

#include <time.h>

static const double seconds_between_polls = 0.05;

// It is read before every kernel, and costs a fraction of the exact clock.
static double coarse_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void irc_cancel(irc_context *context) { atomic_store(&context->is_cancelled, true); }

void irc_poll(irc_context *context, irc_poller *goes_on, void *argument) {
    context->poller = goes_on;
    context->poller_argument = argument;
}

void irc_start_clocks(irc_context *context) {
    atomic_store(&context->is_cancelled, false);
    context->deadline = context->options.timeout > 0 ? irc_now() + context->options.timeout : 0;
    context->next_poll = context->poller ? coarse_now() + seconds_between_polls : 0;
}

bool irc_may_go_on(irc_context *context, irc_error *error) {
    if (context->poller && coarse_now() >= context->next_poll) {
        if (!context->poller(context->poller_argument))
            irc_cancel(context);
        context->next_poll = coarse_now() + seconds_between_polls;
    }
    if (atomic_load_explicit(&context->is_cancelled, memory_order_relaxed))
        return irc_fail(error, IRC_CANCELLED, "the run was cancelled");
    return context->deadline == 0 || irc_now() < context->deadline ||
           irc_fail(error, IRC_TIMED_OUT, "the run was stopped after its timeout of %g s", context->options.timeout);
}
