#include "runtime/context.h"
#include "tools/irrun/parts.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_RUNS = 5, MOST_RUNS = 100000 };

bool run_once(const Measurement *m) {
    irc_error error;
    if (!irc_run(m->context, m->inputs, &error))
        return complain(m->model, "%s", error.message);
    for (int i = 0; i < m->input_count; i++)
        if (m->is_fed_back[i])
            m->inputs[i] = (irc_tensor){0};
    return true;
}

static bool time_run(const Measurement *m, double *seconds) {
    double start = irc_now();
    bool ok = run_once(m);
    *seconds = irc_now() - start;
    return ok;
}

static bool warm_up(Measurement *m, double *first) {
    double warm;
    if (!time_run(m, first) || (!m->runs && !time_run(m, &warm)))
        return false;
    m->runs = m->runs ? m->runs : (int64_t)fmin(fmax(1 / warm, FEWEST_RUNS), MOST_RUNS);
    return true;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// getrusage would count the memory of whatever process started this one.
static double peak_megabytes(void) {
    FILE *status = fopen("/proc/self/status", "re");
    double kibibytes = NAN;
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", 6) == 0)
            kibibytes = strtod(line + 6, NULL);
    if (status)
        fclose(status);
    return kibibytes * 1024 / 1e6;
}

bool print_benchmark(Measurement m) {
    double first;
    if (!warm_up(&m, &first))
        return false;
    double *times = calloc((size_t)m.runs, sizeof *times);
    if (!times)
        return complain("irrun", "out of memory");
    bool ok = true;
    for (int64_t i = 0; ok && i < m.runs; i++)
        ok = time_run(&m, &times[i]);
    qsort(times, (size_t)m.runs, sizeof *times, ascending);
    if (ok)
        printf("%ld runs: median %.3f ms, p95 %.3f ms, fastest %.3f ms; first run %.3f ms; peak memory %.1f MB\n",
               m.runs, times[m.runs / 2] * 1e3, times[(m.runs * 95 - 1) / 100] * 1e3, times[0] * 1e3, first * 1e3,
               peak_megabytes());
    free(times);
    return ok && flush_output("irrun", stdout);
}

typedef struct {
    irc_step *items;
    size_t count, capacity;
    bool is_short; // of memory
} Steps;

static void note_step(const irc_step *step, void *argument) {
    Steps *steps = argument;
    if (steps->count == steps->capacity) {
        irc_step *more = realloc(steps->items, (2 * steps->capacity + 256) * sizeof *more);
        steps->is_short |= !more;
        if (!more)
            return;
        steps->items = more;
        steps->capacity = 2 * steps->capacity + 256;
    }
    steps->items[steps->count++] = *step;
}

static void keep_fastest(Row *best, Row *latest, size_t rows, const Steps *steps) {
    memset(latest, 0, rows * sizeof *latest);
    for (const irc_step *step = steps->items; step < steps->items + steps->count; step++) {
        Row row = {*step, 1};
        add_row(&row, &latest[step->instruction]);
        latest[step->instruction] = row;
    }
    for (size_t i = 0; i < rows; i++)
        if (latest[i].calls && (!best[i].calls || latest[i].total.seconds < best[i].total.seconds))
            best[i] = latest[i];
}

static void write_json_text(const char *text, FILE *file) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        fprintf(file, *c < ' ' || *c > '~' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
}

static bool write_trace(FILE *file, void *argument) {
    const Steps *steps = argument;
    fputs("{\"traceEvents\":[", file);
    for (const irc_step *step = steps->items; step < steps->items + steps->count; step++) {
        fprintf(file, "%s\n{\"ph\":\"X\",\"pid\":1,\"tid\":1,\"ts\":%.3f,\"dur\":%.3f,\"name\":\"",
                step == steps->items ? "" : ",", (step->start - steps->items->start) * 1e6, step->seconds * 1e6);
        write_json_text(step->description, file);
        fprintf(file, "\",\"args\":{\"flops\":%ld,\"bytes\":%ld,\"sources\":\"", step->flops, step->bytes);
        write_json_text(step->sources, file);
        fputs("\"}}", file);
    }
    return fputs("\n]}\n", file) >= 0;
}

bool print_profile(Measurement m, const char *trace_path) {
    double seconds;
    size_t count = m.context->program->instructions.count;
    Row *rows = calloc(2 * count, sizeof *rows);
    if (!rows)
        return complain("irrun", "out of memory");
    Steps steps = {0};
    bool ok = warm_up(&m, &seconds);
    irc_trace(m.context, note_step, &steps);
    for (int64_t i = 0; ok && i < m.runs; i++) {
        steps.count = 0;
        ok = time_run(&m, &seconds) && (!steps.is_short || complain("irrun", "out of memory"));
        keep_fastest(rows, rows + count, count, &steps);
    }
    irc_trace(m.context, NULL, NULL);
    ok = ok && print_rows(rows, count) && flush_output("irrun", stdout) &&
         (!trace_path || write_whole_file(trace_path, write_trace, &steps));
    free(steps.items);
    free(rows);
    return ok;
}
