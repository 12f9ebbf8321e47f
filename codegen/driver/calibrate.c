// --calibrate. The samples first give the range of each product's input. Then each product in turn is quantised alone,
// to see how far that moves the outputs, and those that do much harm for little gain stay in f32.
#include "codegen/driver/check.h"
#include "passes/calibration.h"
#include "runtime/io/feeds.h"

#include <math.h>
#include <stdlib.h>

// Errors are the length of the change in the outputs, over theirs.
static const double GOOD_ENOUGH = 0.01, RUINOUS = 0.1;
// A product is sensitive if its share of the squared error is more than what keeping it costs. So much may be kept,
// besides those that are ruinous alone.
static const double MOST_KEPT_WORK = 0.25, MOST_KEPT_WEIGHTS = 0.15;
// The multiplies of one probe. Samples beyond that only give ranges.
static const double PROBE_WORK = 1e10;

typedef struct {
    const char *file;
    Arrays feeds;
} Sample;

typedef struct {
    Command *command;
    Calibration *calibration;
    VEC(Arrays) files;
    VEC(Sample) samples;
    double work;
    Run run;
} Calibrator;

// The program's own faults are reported here, and its warnings when it is compiled for good.
static bool compile_phase(Calibrator *c) {
    Options options = options_for(c->command, PROGRAM_CPU);
    options.cpu = cpu_target_of_host();
    options.weights = options.weights == WEIGHTS_F32 ? WEIGHTS_F32 : WEIGHTS_AS_GIVEN;
    options = enabled_only(&c->command->arena, options);
    for (int is_quiet = 1; is_quiet >= 0; is_quiet--) {
        end_run(&c->run);
        if (compile_run(&c->run, c->command,
                        (Recipe){options, options.registry.pipeline.count - 1, .may_not_compile = is_quiet}))
            return true;
    }
    return false;
}

// So many of the rows of each array.
static Arrays rows_of(Arena *arena, Arrays feeds, int64_t first, int64_t count) {
    Arrays part = {.items = NEW(arena, Array, feeds.count + 1)};
    FOR_EACH (feed, feeds) {
        irc_tensor tensor = feed->tensor;
        tensor.data = (const char *)tensor.data + irc_tensor_bytes(&tensor) / (size_t)tensor.shape[0] * (size_t)first;
        tensor.shape[0] = count;
        part.items[part.count++] = (Array){feed->name, tensor};
    }
    return part;
}

// 0 unless all have the same.
static int64_t row_count(Arrays feeds) {
    int64_t rows = feeds.count ? feeds.items[0].tensor.shape[0] : 0;
    FOR_EACH (feed, feeds)
        rows = feed->tensor.rank && feed->tensor.shape[0] == rows ? rows : 0;
    return rows;
}

// A model of a fixed batch takes a larger one in parts.
static bool read_samples(Calibrator *c) {
    Arena *arena = &c->command->arena;
    irc_tensor first = irc_input_type(c->run.model, 0);
    FOR_EACH (file, c->command->calibration_feeds) {
        PUSH(arena, c->files, (Arrays){0});
        Arrays *feeds = &c->files.items[c->files.count - 1];
        if (!read_feed(*file, feeds))
            return false;
        int64_t rows = row_count(*feeds), batch = first.rank ? first.shape[0] : 0;
        bool is_cut = batch > 0 && rows > batch && rows % batch == 0;
        for (int64_t row = 0; is_cut && row < rows; row += batch)
            PUSH(arena, c->samples, (Sample){*file, rows_of(arena, *feeds, row, batch)});
        if (!is_cut)
            PUSH(arena, c->samples, (Sample){*file, *feeds});
    }
    return true;
}

static bool run_sample(Calibrator *c, const Sample *sample) {
    return feed_run(&c->run, &sample->feeds) == RAN || complain(sample->file, "--calibrate: %s", c->run.problem);
}

static bool take_in(Calibrator *c, const Sample *sample, Layer *layer, int first) {
    const irc_context *context = c->run.context;
    const float *lows = irc_output(context, first + OBSERVED_LOWS).data,
                *highs = irc_output(context, first + OBSERVED_HIGHS).data,
                *totals = irc_output(context, first + OBSERVED_TOTALS).data;
    const int64_t *counts = irc_output(context, first + OBSERVED_COUNTS).data;
    for (int64_t i = 0; i < layer->channels; i++) {
        if (!isfinite(totals[i]))
            return complain(sample->file,
                            "--calibrate: it brings a NaN or an infinity to %s, which has no code in int8",
                            layer->name);
        layer->lows[i] = fminf(layer->lows[i], lows[i]);
        layer->highs[i] = fmaxf(layer->highs[i], highs[i]);
        layer->totals[i] += totals[i];
    }
    const float *products = irc_output(context, first + OBSERVED_PRODUCTS).data;
    for (int64_t i = 0; layer->products && i < layer->channels * layer->channels; i++)
        layer->products[i] += products[i];
    layer->rows += (double)counts[0], layer->work += (double)counts[1], c->work += (double)counts[1];
    return true;
}

static bool observe_all(Calibrator *c) {
    int first = irc_output_count(c->run.model) - OBSERVED_OUTPUTS * c->calibration->layers.count;
    FOR_EACH (sample, c->samples) {
        if (!run_sample(c, sample))
            return false;
        for (int i = 0; i < c->calibration->layers.count; i++)
            if (!take_in(c, sample, &c->calibration->layers.items[i], first + OBSERVED_OUTPUTS * i))
                return false;
    }
    FOR_EACH (layer, c->calibration->layers) {
        bool has_range = false;
        for (int64_t i = 0; i < layer->channels; i++)
            has_range |= layer->highs[i] > layer->lows[i];
        layer->why_kept = has_range ? layer->why_kept : "the samples bring it only zeros";
        layer->is_kept = layer->why_kept != NULL;
    }
    return true;
}

typedef struct {
    Sample sample; // with the switches
    irc_tensor *exact;
} Probe;
typedef VEC(Probe) Probes;

static Sample with_switches(Calibrator *c, Sample sample, const bool *switches) {
    Arrays feeds = {NEW(&c->command->arena, Array, sample.feeds.count + 1), .count = sample.feeds.count + 1};
    for (int i = 0; i < sample.feeds.count; i++)
        feeds.items[i] = sample.feeds.items[i];
    feeds.items[sample.feeds.count] =
        (Array){SWITCHES_NAME, {IRC_BOOL, 1, {c->calibration->layers.count}, .data = switches}};
    return (Sample){sample.file, feeds};
}

// Samples that are evenly spread, or the first rows of one, with their outputs in f32.
static bool choose_probes(Calibrator *c, const bool *switches, Probes *probes) {
    Arena *arena = &c->command->arena;
    double wanted = PROBE_WORK / c->work * c->samples.count;
    for (int i = 0; i < c->samples.count; i += (int)fmin(ceil(c->samples.count / wanted), c->samples.count)) {
        Sample whole = c->samples.items[i], part = whole;
        if (wanted < 1 && row_count(whole.feeds))
            part.feeds = rows_of(arena, whole.feeds, 0, (int64_t)ceil(wanted * (double)row_count(whole.feeds)));
        Probe probe = {with_switches(c, part, switches), NEW(arena, irc_tensor, irc_output_count(c->run.model))};
        if (feed_run(&c->run, &probe.sample.feeds) != RAN) {
            probe.sample = with_switches(c, whole, switches);
            if (!run_sample(c, &probe.sample))
                return false;
        }
        for (int output = 0; output < irc_output_count(c->run.model); output++) {
            irc_tensor *exact = &probe.exact[output];
            *exact = irc_output(c->run.context, output);
            exact->data = arena_copy_text(arena, exact->data ? exact->data : "", irc_tensor_bytes(exact));
        }
        PUSH(arena, *probes, probe);
    }
    return true;
}

// For integers, the share that differ.
static double squared_error(irc_tensor exact, irc_tensor got) {
    DType type = (DType)exact.dtype;
    if (irc_tensor_bytes(&exact) != irc_tensor_bytes(&got))
        return 1;
    double change = 0, size = 0;
    for (int64_t i = (int64_t)irc_tensor_bytes(&exact) / dtype_size(type) - 1; i >= 0; i--) {
        Scalar was = scalar_load(exact.data, i, type), is = scalar_load(got.data, i, type);
        if (!dtype_is_float(type))
            change += was.integer != is.integer, size += 1;
        else if (isfinite(was.real))
            change += (is.real - was.real) * (is.real - was.real), size += was.real * was.real;
    }
    return change == 0 ? 0 : fmin(change / size, 1);
}

// That of the worst output, with the switches as they stand.
static double error_of(Calibrator *c, Probes probes) {
    double total = 0;
    FOR_EACH (probe, probes) {
        double worst = feed_run(&c->run, &probe->sample.feeds) != RAN;
        for (int i = 0; worst < 1 && i < irc_output_count(c->run.model); i++)
            worst = fmax(worst, squared_error(probe->exact[i], irc_output(c->run.context, i)));
        total += worst;
    }
    return sqrt(total / probes.count);
}

static double harm_of(const Layer *layer) { return layer->is_kept ? 0 : layer->error * layer->error; }

// Errors are taken to add up as squares. Keeping a layer costs its share of the work or of the weights, whichever is
// more.
static void keep_sensitive(Calibrator *c) {
    const double least_share = 0.01;
    double weights = 0, work_left = MOST_KEPT_WORK * c->work;
    FOR_EACH (layer, c->calibration->layers)
        weights += layer->weights;
    for (double weights_left = MOST_KEPT_WEIGHTS * weights;;) {
        double harm = 0, best_merit = 0;
        Layer *worst = NULL;
        FOR_EACH (layer, c->calibration->layers) {
            double merit = harm_of(layer) / fmax(fmax(layer->work / c->work, layer->weights / weights), least_share);
            harm += harm_of(layer);
            if (merit > best_merit &&
                ((layer->work <= work_left && layer->weights <= weights_left) || layer->error > RUINOUS))
                worst = layer, best_merit = merit;
        }
        if (!worst || sqrt(harm) <= GOOD_ENOUGH || (best_merit < harm && worst->error <= RUINOUS))
            return;
        worst->is_kept = true;
        work_left -= worst->work, weights_left -= worst->weights;
    }
}

static void tell_choices(Calibrator *c, double error) {
    Module *module = c->run.module;
    int count = 0;
    double work = 0;
    FOR_EACH (layer, c->calibration->layers) {
        if (layer->why_kept)
            note_at(module, (Location){0}, "%s stays in f32: %s", layer->name, layer->why_kept);
        else if (layer->is_kept)
            note_at(module, (Location){0}, "%s stays in f32: in int8 it alone moves the outputs by %.2g%%", layer->name,
                    100 * layer->error);
        else
            count++, work += layer->work;
    }
    note_at(module, (Location){0},
            "%d of %d products are in int8, with %.0f%% of their work; on the samples the outputs move by %.2g%%",
            count, c->calibration->layers.count, 100 * work / c->work, 100 * error);
    if (error > RUINOUS)
        warn_that(module->path, "int8 changes this model's answers much; compare them with f32 before you rely on it");
}

static bool probe_all(Calibrator *c) {
    Layer *layers = c->calibration->layers.items;
    int count = c->calibration->layers.count;
    bool *switches = NEW(&c->command->arena, bool, count);
    Probes probes = {0};
    if (!choose_probes(c, switches, &probes))
        return false;
    for (int i = 0; i < count; switches[i++] = false) {
        if (c->command->progress)
            c->command->progress("layer", i, count);
        switches[i] = true;
        layers[i].error = layers[i].is_kept ? 0 : error_of(c, probes);
    }
    if (c->command->progress)
        c->command->progress("", 0, 0);
    keep_sensitive(c);
    for (int i = 0; i < count; i++)
        switches[i] = !layers[i].is_kept;
    tell_choices(c, error_of(c, probes));
    return true;
}

bool calibrate(Command *command) {
    Calibration *calibration = command->options.calibration = NEW(&command->arena, Calibration, 1);
    Calibrator c = {command, .calibration = calibration};
    *calibration = (Calibration){OBSERVING, &command->arena, .has_dots = true};
    for (int i = 0; i < COUNT(command->targets.levels) && command->targets.levels[i]; i++)
        calibration->has_dots &= (command->targets.levels[i]->features & CPU_DOTS) != 0;
    bool ok = compile_phase(&c) && read_samples(&c) && observe_all(&c);
    calibration->phase = PROBING;
    if (ok && c.work > 0)
        ok = compile_phase(&c) && probe_all(&c);
    else if (ok)
        warn_that(c.run.module->path,
                  "--precision int8 finds no matmul or dense conv with constant weights that the samples reach");
    calibration->phase = SETTLED;
    end_run(&c.run);
    FOR_EACH (feeds, c.files)
        free_arrays(feeds);
    return ok;
}
