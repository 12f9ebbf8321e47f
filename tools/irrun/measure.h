// Timing a model: irrun's --bench, --profile and --trace.
#pragma once

#include "runtime/irrun.h"

typedef struct {
    const char *model; // for messages
    irc_context *context;
    irc_tensor *inputs;
    int64_t runs;            // 0 for as many as take about a second
    const bool *is_fed_back; // for each input, whether only the first run is given it
    int input_count;
} Measurement;

// Reports its own errors.
bool run_once(const Measurement *m);

// Each makes one run that is not counted, prints to standard output and reports its own errors.
bool print_benchmark(Measurement m);
// `trace_path`, unless null, gets the last run as a trace in Chrome's format, which Perfetto opens.
bool print_profile(Measurement m, const char *trace_path);
