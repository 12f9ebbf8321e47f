// How two runs differ, and which op is the likely cause.
#include "codegen/driver/check.h"

#include <math.h>

// An inner value that --precision has narrowed still counts.
static bool have_one_type(const irc_tensor *a, const irc_tensor *b) {
    bool is_narrowed = a->dtype == IRC_F32 && dtype_is_half((DType)b->dtype);
    return (a->dtype == b->dtype || is_narrowed) && a->rank == b->rank &&
           !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

static double root_mean_square(const void *data, int64_t count, DType dtype) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double element = scalar_load(data, i, dtype).real;
        sum += isfinite(element) ? element * element : 0;
    }
    return sqrt(sum / (double)(count ? count : 1));
}

static const char *element_text(Arena *arena, Scalar element, DType dtype) {
    return dtype_is_float(dtype) ? arena_printf(arena, "%.7g", element.real)
                                 : arena_printf(arena, "%ld", element.integer);
}

const char *difference(const Run *run, const irc_tensor *first, const irc_tensor *is, const char *was) {
    Arena *arena = &run->command->arena;
    char types[2][256];
    if (!have_one_type(first, is))
        return arena_printf(arena, "it %s %s, and is %s", was, irc_tensor_type(first, types[0], sizeof types[0]),
                            irc_tensor_type(is, types[1], sizeof types[1]));
    DType dtype = (DType)first->dtype;
    int64_t count = (int64_t)irc_tensor_bytes(first) / dtype_size(dtype), wrong = 0, at = 0;
    double tolerance = run->command->tolerance >= 0 ? run->command->tolerance
                       : run->is_rounded            ? 5e-2
                       : dtype_is_half(dtype)       ? 2e-2
                                                    : 1e-3;
    double usual = dtype_is_float(dtype) ? root_mean_square(first->data, count, dtype) : 0;
    for (int64_t i = 0; i < count; i++) {
        Scalar a = scalar_load(first->data, i, dtype), b = scalar_load(is->data, i, (DType)is->dtype);
        bool is_close =
            dtype_is_float(dtype) &&
            (isnan(a.real) ? isnan(b.real)
                           : isfinite(a.real) && fabs(a.real - b.real) <= tolerance * (fabs(a.real) + usual));
        if (a.integer != b.integer && !is_close && !wrong++)
            at = i;
    }
    return wrong ? arena_printf(arena, "%ld of %ld elements differ; element %ld %s %s, and is %s", wrong, count, at,
                                was, element_text(arena, scalar_load(first->data, at, dtype), dtype),
                                element_text(arena, scalar_load(is->data, at, (DType)is->dtype), dtype))
                 : NULL;
}

// Ops of one kind share a lowering, so the first stands for all.
int note_suspects(const Run *run, const Location *place, uint64_t outputs) {
    Strings noted = {0};
    FOR_EACH (op, run->plugin_ops) {
        bool is_suspect =
            place ? location_number(place) == location_number(&op->location) && place->column == op->location.column
                  : op->outputs & outputs;
        if (!is_suspect || is_named(noted, op->name))
            continue;
        PUSH(&run->module->scratch, noted, op->name);
        note_at(run->module, op->location, "suspect the lowering of %s in %s", op->name, op->plugin);
    }
    return noted.count;
}

// The output that shows a value has the place of the op that computes it.
static void note_value(const Run *run, const Op *output, const char *how) {
    note_at(run->module, output->location, "the first value to differ is %s: %s", attr_text(output, "name"), how);
    note_suspects(run, &output->location, 0);
    Steps steps = run->recipe.options.registry.pipeline;
    if (steps.items[run->recipe.last].run != lower_precision)
        return;
    const char *sources = sources_text(output);
    note_at(run->module, (Location){0}, "its kernel does %s; try --keep-f32 %.*s", sources, (int)strcspn(sources, " "),
            sources);
}

static bool show_values(const Run *run, const Arrays *feeds, Run *showing) {
    Recipe recipe = run->recipe;
    recipe.shows_values = recipe.may_not_compile = true;
    recipe.checks_bounds = false;
    return start_run(showing, run->command, recipe, feeds) == RAN;
}

// An inner value may rightly vanish or change its layout.
void note_first_value(const Run *before, const Run *after, const Arrays *feeds) {
    Run earlier = {0}, later = {0};
    Ops outputs = {0};
    if (show_values(before, feeds, &earlier) && show_values(after, feeds, &later))
        outputs = list_ops(&later.module->arena, later.module->body, IS_OUTPUT);
    for (int i = irc_output_count(after->model); i < outputs.count; i++) {
        int index = output_named(&earlier, irc_output_name(later.model, i));
        irc_tensor is = irc_output(later.context, i), was = irc_output(earlier.context, index);
        const char *how = have_one_type(&was, &is) ? difference(&later, &was, &is, "was") : NULL;
        if (how) {
            note_value(&later, outputs.items[i], how);
            break;
        }
    }
    end_run(&earlier);
    end_run(&later);
}
