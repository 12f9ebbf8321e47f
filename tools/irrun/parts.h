// The parts of irrun beside its command line.
#pragma once

#include "runtime/io/cli.h"
#include "runtime/io/npy.h"

// elements.c: the elements of a tensor of any dtype, for irrun's summaries and --cast.
// A long double holds every i64 exactly.
long double tensor_element(const irc_tensor *tensor, size_t index);
// The elements in another dtype, for the caller to free. Reals are rounded to the nearest; any other change of a value
// is an error, which is reported and gives null.
void *cast_input(const char *name, const irc_tensor *tensor, irc_dtype dtype);

// info.c: irrun's --info and --kernels.
// All print to standard output.
void print_info(const irc_model *model);
// Each launch of a generated GPU kernel, by the name that profilers show, with the ops that it came from.
void print_gpu_kernels(const irc_model *model);
// What the context holds after a run.
void print_memory_used(const irc_context *context);

// make_up.c: the inputs of a measurement that has no feeds for them.
// Fills in those that are needed and have no dtype, and prints their types. Their `data` is the caller's to free.
// Reports its own errors, under `path`.
bool make_up_inputs(const char *path, const irc_model *model, const irc_context *context, NamedShapes shapes,
                    Arena *arena, irc_tensor *inputs, void **data);

// measure.c: timing a model: irrun's --bench, --profile and --trace.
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

// profile.c: the tables of --profile.
// Steps of one run, added up: those of one instruction, or of one kind.
typedef struct {
    irc_step total;
    int64_t calls;
} Row;
void add_row(Row *sum, const Row *row);
// The totals by kind, and then a row for each instruction that ran. Reports its own errors.
bool print_rows(const Row *rows, size_t count);

// summary.c: what irrun prints of an output that is not saved.
void print_summary(const Array *array, FILE *out);
