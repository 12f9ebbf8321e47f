// The GPU's kernels whose results depend on the order of their elements: scans, sorts, scatters and sieves.
#include "codegen/cuda/source.h"

enum {
    RUN = 2048,     // the elements of a row that one block scans or sorts
    FEW_ROWS = 256, // a scan of more gives each a block, however long it is
    INDEX_BITS = 32,
};

static const Lanes one_lane = {.lanes = 1};

static const char *place_code(Source *s) { return dim_code(s, load_offset(load_element(result(s->op, 0)))); }

static const Dim *if_longer(const Dim *length, int64_t limit, const Dim *then, const Dim *otherwise) {
    return dim_if_negative(dim_sub(dim_like(length, limit), length), then, otherwise);
}

void emit_gpu_scan(Source *s) {
    const Op *op = s->op;
    int axis = scanned_axis(op);
    Reduction r = {combiner_of(op), .body = body_of(op)};
    Nest rows = result_nest(s, ~(1U << axis));
    const Dim *length = extent(result(op, 0), axis), *one = constant(op, 1);
    const Dim *runs = if_longer(steps_of(s, &rows), FEW_ROWS, one,
                                if_longer(length, 4L * RUN, dim_ceil_div(length, constant(op, RUN)), one));
    s->kernel->more_phases = if_longer(runs, 1, constant(op, 2), constant(op, 0));
    s->kernel->blocks = dim_mul(steps_of(s, &rows), runs);
    line(s, "const i64 runs = %s;", dim_code(s, runs));
    line(s, "FOR_BLOCKS(task, %s * runs) {", dim_code(s, steps_of(s, &rows)));
    set_indices(s, &rows, "dim_natural_div(task, runs)");
    line(s, "auto element = [&](i64 x%d) {", axis);
    line(s, "return %s.at[0];", emit_pack(s, r.body, one_lane));
    line(s, "};");
    line(s, "auto place = [&](i64 x%d) {", axis);
    line(s, "return p%d + %s;", op->operands.count, place_code(s));
    line(s, "};");
    line(s, "scan_run<%d>(%s, u64(task) %% u64(runs), runs, %s, %s, %s, element, place);", RUN,
         dim_is(runs, 1) ? "0" : "phase", dim_code(s, length), identity_code(s, r), combiner_code(s, r));
    line(s, "}");
}

void emit_gpu_sort(Source *s) {
    const Op *op = s->op;
    Shape extents = shape(result(op, 0));
    const Dim *rows = volume(op->module, shape_range(extents, 0, extents.rank - 1)), *length = shape_last(extents);
    const Dim *none = constant(op, 0), *one = constant(op, 1), *phases = if_longer(length, RUN, one, none);
    for (int64_t width = RUN; width < 1LL << INDEX_BITS; width *= 2)
        phases = dim_add(phases, if_longer(length, width, one, none));
    s->kernel->more_phases = phases;
    s->kernel->blocks =
        if_longer(length, RUN, dim_ceil_div(element_count(result(op, 0)), constant(op, FORMAT_GPU_BLOCK)), rows);
    int64_t run = length->facts.high < RUN ? length->facts.high + !length->facts.high : RUN;
    line(s, "sort_rows<%ld, %s>(p0, p%d, %s, %s, %s, %s);", run, attr_bool(op, "descending") ? "true" : "false",
         op->operands.count, dim_code(s, rows), dim_code(s, length),
         dim_code(s, attr_find(op, "needed") ? attr_shape(op, "needed").dims[0] : length),
         dim_is(phases, 0) ? "0" : "phase");
}

static void update_target(Source *s) {
    const char *type = dtype_name(dtype(result(s->op, 0)));
    if (body_of(s->op)->uses_result)
        line(s, "const Pack<%s, 1> result = {%s(p%d[target])};", type, type, s->op->operands.count);
    store_pack(s, "target", emit_pack(s, body_of(s->op), one_lane), 1);
}

// One thread takes all the points that may collide, in order.
static const Dim *update_in_turn(Source *s, const Nest *ordered, const Nest *parallel) {
    line(s, "FOR_THREADS(n, %s) {", dim_code(s, steps_of(s, parallel)));
    set_indices(s, parallel, "n");
    line(s, "for (i64 k = 0; k < %s; k++) {", dim_code(s, steps_of(s, ordered)));
    set_indices(s, ordered, "k");
    line(s, "const i64 target = %s.at[0];", emit_pack(s, target_of(s->op), one_lane));
    line(s, "if (target >= 0) {");
    update_target(s);
    for (int i = 0; i < 3; i++)
        line(s, "}");
    return steps_of(s, parallel);
}

// Opens a loop with a thread for each point. It is the `k`-th of `count` along the ordered axes.
static const Dim *begin_points(Source *s, const Nest *ordered, const Nest *parallel) {
    line(s, "const i64 count = %s;", dim_code(s, steps_of(s, ordered)));
    line(s, "const u64 abreast = %s;", dim_code(s, steps_of(s, parallel)));
    line(s, "FOR_THREADS(n, count * i64(abreast)) {");
    set_indices(s, parallel, "n % abreast");
    line(s, "i64 k = n / abreast;");
    return dim_mul(steps_of(s, ordered), steps_of(s, parallel));
}

static const Dim *add_atomically(Source *s, const Nest *ordered, const Nest *parallel) {
    const Dim *threads = begin_points(s, ordered, parallel);
    const char *type = dtype(result(s->op, 0)) == DT_I64 ? "u64" : "unsigned";
    set_indices(s, ordered, "k");
    line(s, "const i64 target = %s.at[0];", emit_pack(s, target_of(s->op), one_lane));
    line(s, "if (target >= 0) {");
    line(s, "atomicAdd((%s *)p%d + target, %s(%s.at[0]));", type, s->op->operands.count, type,
         emit_pack(s, integer_addend(s->op), one_lane));
    line(s, "}");
    line(s, "}");
    return threads;
}

// The points with one target are neighbours in the order. The first takes them all, or the last alone counts.
static const Dim *update_by_runs(Source *s, const Nest *ordered, const Nest *parallel) {
    const Dim *threads = begin_points(s, ordered, parallel);
    int step = body_of(s->op)->uses_result || body_of(s->op)->may_fail ? -1 : 1;
    line(s, "auto go_to = [&](i64 place) -> i64 {");
    line(s, "if (u64(place) >= u64(count))");
    line(s, "    return -1;");
    set_indices(s, ordered, "place");
    set_indices(s, ordered, arena_printf(s->arena, "%s.at[0]", emit_pack(s, attr_expr(s->op, "order_body"), one_lane)));
    line(s, "return %s.at[0];", emit_pack(s, target_of(s->op), one_lane));
    line(s, "};");
    line(s, "const i64 beside = go_to(k + %d), target = go_to(k);", step);
    line(s, "for (bool is_due = target >= 0 && target != beside; is_due; is_due = %s) {",
         step < 0 ? "go_to(++k) == target" : "false");
    update_target(s);
    line(s, "}");
    line(s, "}");
    return threads;
}

// The fill must be over everywhere before the first store, so the kernel is launched once for each. Whichever way the
// stores are shared out, the result is that of making them in order.
void emit_gpu_scatter(Source *s) {
    const Op *op = s->op;
    const Value *out = result(op, 0);
    s->kernel->phases += fills_base(s->launch);
    if (s->kernel->phases == 2) {
        line(s, "if (phase == 0) {");
        emit_elements(s, base_of(op), NULL);
        line(s, "return;");
        line(s, "}");
    }
    uint32_t ordered_axes = (1U << attr_int(op, "ordered")) - 1;
    Nest ordered = nest_over(s, space_of(op), rank(out), ordered_axes);
    Nest parallel = nest_over(s, space_of(op), rank(out), ~ordered_axes);
    const Dim *threads = (attr_find(op, "order_body")           ? update_by_runs
                          : ordered.count && integer_addend(op) ? add_atomically
                                                                : update_in_turn)(s, &ordered, &parallel);
    ask_for_blocks(s, s->kernel->phases == 2 ? dim_max(threads, element_count(out)) : threads, FORMAT_GPU_BLOCK);
}

// A block for each row. It decides one element at a time, and its threads share out the earlier ones.
void emit_gpu_sieve(Source *s) {
    const Value *out = result(s->op, 0);
    int last = rank(out) - 1;
    Nest rows = result_nest(s, (1U << last) - 1);
    const char *place = place_code(s);
    line(s, "FOR_BLOCKS(row, %s) {", dim_code(s, steps_of(s, &rows)));
    set_indices(s, &rows, "row");
    line(s, "Pack<i64, 1> result = {0};");
    line(s, "for (x%d = 0; x%d < %s; x%d++) {", last, last, dim_code(s, extent(out, last)), last);
    line(s, "i32 is_kept = %s.at[0];", emit_pack(s, base_of(s->op), one_lane));
    line(s, "if (is_kept) {");
    line(s, "for (x%d = threadIdx.x; is_kept && x%d < x%d; x%d += BLOCK) {", last + 1, last + 1, last, last + 1);
    line(s, "if (p%d[%s - x%d + x%d]) {", s->op->operands.count, place, last, last + 1);
    line(s, "is_kept = !%s.at[0];", emit_pack(s, body_of(s->op), one_lane));
    line(s, "}");
    line(s, "}");
    line(s, "is_kept = team_total<1, true>(is_kept, combine_min());");
    line(s, "}");
    line(s, "result.at[0] += is_kept;");
    line(s, "if (x%d %% BLOCK == threadIdx.x) // the one thread that reads it again", last);
    line(s, "    p%d[%s] = is_kept;", s->op->operands.count, place);
    line(s, "}");
    line(s, "}");
    ask_for_blocks(s, steps_of(s, &rows), 1);
}
