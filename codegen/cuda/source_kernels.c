// The loops of each kind of GPU kernel. All stride over the grid, so a launch of any number of blocks covers any size.
#include "codegen/cuda/source.h"

#include "ir/core/group.h"

enum {
    MAX_LANES = 8,
    SHORT_ROW = 16,     // one thread reduces this many neighbours
    SHORT_WINDOW = 256, // or this many elements, where neighbouring threads read neighbouring ones
    LONG_ROW = 2048,    // a warp reduces up to this many, and a block more
    FEW_ROWS = 64,
    FEW_COLUMNS = 1 << 13, // so few that a thread for each would leave the GPU idle
    LONG_SUM = 1 << 16,    // from here a sum of f32 is kept in f64
    COLUMNS = 8,           // a block reduces this many neighbouring results at once, when rows are not contiguous
    MOST_PACKS = 16,       // or up to this many Packs of them
};

static const Lanes one_lane = {.lanes = 1};

const Dim *steps_of(const Source *s, const Nest *nest) {
    return volume(s->op->module, shape_of(nest->count, nest->extents));
}

void ask_for_blocks(Source *s, const Dim *tasks, int tasks_per_block) {
    s->kernel->blocks = dim_ceil_div(tasks, dim_like(tasks, tasks_per_block));
}

void set_indices(Source *s, const Nest *nest, const char *step) {
    if (!nest->count)
        return;
    line(s, "{");
    line(s, "u64 rest = %s;", step);
    for (int i = nest->count - 1; i > 0; i--) {
        const char *size = dim_code(s, nest->extents[i]);
        line(s, "x%d = rest %% u64%s, rest /= u64%s;", nest->axes[i], size, size);
    }
    line(s, "x%d = rest;", nest->axes[0]);
    line(s, "}");
}

static const Expr *stored_element(const Source *s) { return load_element(result(s->op, 0)); }

Nest nest_over(Source *s, Shape extents, int first_axis, uint32_t axes) {
    Exprs exprs = {0};
    PUSH(s->arena, exprs, stored_element(s));
    FOR_EACH (attr, s->op->attrs)
        if (attr->kind == ATTR_EXPR)
            PUSH(s->arena, exprs, attr->expr);
    for (int i = 0; i < extents.rank; i++)
        if (!(axes >> i & 1))
            extents.dims[i] = dim_like(extents.dims[i], 1);
    return merge_loops(extents, first_axis, exprs);
}

Nest result_nest(Source *s, uint32_t axes) { return nest_over(s, shape(result(s->op, 0)), 0, axes); }

static Nest space_nest(Source *s, Reduction r) {
    return merge_loops(r.space, rank(result(s->op, 0)), (Exprs){&r.body, 1, 1});
}

static void store_value(Source *s, const Expr *value, Lanes lanes) {
    const char *pack = emit_pack(s, value, lanes);
    store_pack(s, dim_code(s, load_offset(stored_element(s))), pack, lanes.lanes);
}

const char *combiner_code(Source *s, Reduction r) {
    return arena_printf(s->arena, "combine_%s()", expr_kind_name(r.combiner));
}

const char *identity_code(Source *s, Reduction r) {
    return literal(s, r.body->dtype, combiner_identity(r.combiner, r.body->dtype));
}

static bool takes_lanes(const Expr *expr, Lanes lanes, uint32_t thread_axes) {
    return !expr || (suits_lanes(expr, lanes) && moves_whole_packs(expr, lanes, thread_axes));
}

// The most lanes along the innermost loop of a nest over `all_axes`, in which no Pack would cross the end of a row.
static Lanes widest_lanes(const Nest *nest, uint32_t all_axes, int most) {
    if (!nest->count)
        return one_lane;
    Lanes lanes = {nest->axes[nest->count - 1], most, nest->extents[nest->count - 1], all_axes};
    for (int i = 0; i < nest->count; i++)
        lanes.idle_axes &= ~(1U << nest->axes[i]);
    while (lanes.lanes > 1 && !dim_is(dim_mod(lanes.extent, dim_like(lanes.extent, lanes.lanes)), 0))
        lanes.lanes /= 2;
    return lanes;
}

static Lanes narrowed(Lanes lanes, const Expr *expr, uint32_t thread_axes) {
    while (lanes.lanes > 1 && !takes_lanes(expr, lanes, thread_axes))
        lanes.lanes /= 2;
    return lanes;
}

static uint32_t result_axes(const Source *s) { return (1U << rank(result(s->op, 0))) - 1; }

static int storable_lanes(const Source *s) {
    int lanes = ACCESS_BYTES / dtype_size(dtype(result(s->op, 0)));
    return lanes < MAX_LANES ? lanes : MAX_LANES;
}

// Lanes along a reduction's own innermost loop, for threads that differ along `thread_axes`.
static Lanes space_lanes(Source *s, Reduction r, uint32_t thread_axes) {
    Nest space = space_nest(s, r);
    uint32_t axes = ((1U << r.space.rank) - 1) << rank(result(s->op, 0));
    return narrowed(widest_lanes(&space, axes, r.body->loads ? MAX_LANES : 1), r.body, thread_axes);
}

// The same where each thread has a result of its own. What all of a warp load alike may take several accesses.
static Lanes own_space_lanes(Source *s, Reduction r) {
    Nest rows = result_nest(s, ~0U);
    return space_lanes(s, r, rows.count ? 1U << rows.axes[rows.count - 1] : 0);
}

// One thread reduces the whole space, for each of its lanes. With a single one, it may load the space in Packs.
static void reduce_alone(Source *s, Reduction r, Lanes lanes) {
    Nest space = space_nest(s, r);
    Lanes along = lanes.lanes > 1 ? one_lane : own_space_lanes(s, r);
    int unrolled = space.count - 1 - (along.lanes > 1 && dim_is(along.extent, along.lanes));
    line(s, "Pack<%s, %d> result;", dtype_name(r.body->dtype), lanes.lanes);
    line(s, "LANES(%d) result.at[l] = %s;", lanes.lanes, identity_code(s, r));
    for (int i = 0; i < space.count; i++) {
        const char *size = dim_code(s, space.extents[i]);
        if (i < unrolled)
            line(s, "#pragma unroll 1"); // a whole window unrolled takes long to compile, and gains nothing
        line(s, "for (x%d = 0; x%d < %s; x%d += %d) {", space.axes[i], space.axes[i], size, space.axes[i],
             i == space.count - 1 ? along.lanes : 1);
    }
    const char *next = emit_pack(s, r.body, along.lanes > 1 ? along : lanes), *lane = along.lanes > 1 ? "0" : "l";
    line(s, "LANES(%d) result.at[%s] = %s(result.at[%s], %s.at[l]);", lanes.lanes * along.lanes, lane,
         combiner_code(s, r), lane, next);
    for (int i = 0; i < space.count; i++)
        line(s, "}");
}

// As many lanes as fill 16 bytes, if rows hold whole Packs. A single row may instead end in a few odd elements.
static Lanes choose_lanes(const Source *s, const Nest *nest, const Expr *value, const Expr *body) {
    Lanes lanes = widest_lanes(nest, result_axes(s), storable_lanes(s));
    while (nest->count == 1 && lanes.lanes < storable_lanes(s) && lanes.extent->facts.high >= 2L * lanes.lanes)
        lanes.lanes *= 2;
    return narrowed(narrowed(lanes, value, ~0U), body, ~0U);
}

static void emit_threads(Source *s, const Nest *nest, const char *first, const Dim *count, Lanes lanes,
                         const Expr *value, const Reduction *r) {
    line(s, "FOR_THREADS(n, %s) {", dim_code(s, count));
    set_indices(s, nest, arena_printf(s->arena, "%s + n * %d", first, lanes.lanes));
    if (r)
        reduce_alone(s, *r, lanes);
    store_value(s, value, lanes);
    line(s, "}");
}

static void emit_warp_tiles(Source *s, const Nest *nest, WarpTile tile, const Expr *value) {
    int last = nest->count - 1, columns = WARP / tile.rows, row = nest->axes[tile.loop], column = nest->axes[last];
    Nest tiles = *nest;
    tiles.extents[tile.loop] = dim_ceil_div(nest->extents[tile.loop], dim_like(nest->extents[0], tile.rows));
    tiles.extents[last] = dim_ceil_div(nest->extents[last], dim_like(nest->extents[0], columns));
    line(s, "FOR_THREADS(n, %s * WARP) {", dim_code(s, steps_of(s, &tiles)));
    set_indices(s, &tiles, "n / WARP");
    line(s, "x%d = x%d * %d + threadIdx.x %% WARP / %d;", row, row, tile.rows, columns);
    line(s, "x%d = x%d * %d + threadIdx.x %% %d;", column, column, columns, columns);
    line(s, "if (x%d < %s && x%d < %s) {", row, dim_code(s, nest->extents[tile.loop]), column,
         dim_code(s, nest->extents[last]));
    store_value(s, value, one_lane);
    line(s, "}");
    line(s, "}");
    ask_for_blocks(s, steps_of(s, &tiles), FORMAT_GPU_BLOCK / WARP);
}

void emit_elements(Source *s, const Expr *value, const Reduction *r) {
    Nest nest = result_nest(s, ~0U);
    Lanes lanes = choose_lanes(s, &nest, value, r ? r->body : NULL);
    WarpTile tile = r || lanes.lanes > 1 ? (WarpTile){.rows = 1} : choose_warp_tile(&nest, value, stored_element(s));
    if (tile.rows > 1) {
        emit_warp_tiles(s, &nest, tile, value);
        return;
    }
    const Dim *count = steps_of(s, &nest), *packs = dim_over(count, lanes.lanes),
              *covered = dim_times(packs, lanes.lanes);
    emit_threads(s, &nest, "0", packs, lanes, value, r);
    if (covered != count)
        emit_threads(s, &nest, dim_code(s, covered), dim_sub(count, covered), one_lane, value, r);
    ask_for_blocks(s, count, FORMAT_GPU_BLOCK * lanes.lanes);
}

// The threads that share a row: those that lie multiples of `apart` from each other, within a warp or across the block.
typedef struct {
    int apart;
    bool across_block;
} Team;

static int team_size(Team team) { return (team.across_block ? FORMAT_GPU_BLOCK : WARP) / team.apart; }

static Team team_for_rows(const Dim *rows, const Dim *length) {
    return (Team){1, length->facts.low > LONG_ROW || (rows->facts.high < FEW_ROWS && length->facts.high > WARP)};
}

// Teams past the last row stay in step with the others, since all threads meet at barriers. A team takes `lanes` rows.
static void begin_rows(Source *s, const Nest *rows, Team team, int lanes) {
    int teams = FORMAT_GPU_BLOCK / team_size(team);
    const Dim *tasks = dim_over(steps_of(s, rows), lanes);
    const char *count = dim_code(s, tasks);
    if (team.across_block)
        line(s, "const int team = threadIdx.x %% %d, member = threadIdx.x / %d;", team.apart, team.apart);
    else
        line(s, "const int team = threadIdx.x / WARP, member = threadIdx.x %% WARP;");
    line(s, "FOR_BLOCKS(group, (%s + %d) / %d) {", count, teams - 1, teams);
    line(s, "const bool has_row = group * %d + team < %s;", teams, count);
    set_indices(s, rows, arena_printf(s->arena, "(group * %d + team) * %d", teams, lanes));
    ask_for_blocks(s, tasks, teams);
}

static void begin_shared_loop(Source *s, const Nest *nest, Team team, int lanes) {
    line(s, "for (i64 k = member * %d; has_row && k < %s; k += %d) {", lanes, dim_code(s, steps_of(s, nest)),
         team_size(team) * lanes);
    set_indices(s, nest, "k");
}

// Declares the Pack `totals`, with the total of each of the team's rows.
static void reduce_together(Source *s, Reduction r, Team team, Lanes across, int number) {
    Nest space = space_nest(s, r);
    Lanes along = team.apart > 1 ? one_lane : space_lanes(s, r, ~0U);
    DType element = r.body->dtype;
    bool is_long_sum = r.combiner == EXPR_ADD && element == DT_F32 && steps_of(s, &space)->facts.high > LONG_SUM;
    const char *share = dtype_name(is_long_sum ? DT_F64 : element), *combiner = combiner_code(s, r),
               *lane = along.lanes > 1 ? "0" : "l";
    line(s, "%s shares%d[%d];", share, number, across.lanes);
    line(s, "LANES(%d) shares%d[l] = %s;", across.lanes, number, identity_code(s, r));
    if (across.lanes > 1)
        line(s, "#pragma unroll 4"); // keeps several loads in flight
    begin_shared_loop(s, &space, team, along.lanes);
    const char *next = emit_pack(s, r.body, along.lanes > 1 ? along : across);
    line(s, "LANES(%d) shares%d[%s] = %s(shares%d[%s], %s(%s.at[l]));", along.lanes * across.lanes, number, lane,
         combiner, number, lane, share, next);
    line(s, "}");
    line(s, "Pack<%s, %d> totals%d;", dtype_name(element), across.lanes, number);
    line(s, "LANES(%d) totals%d.at[l] = team_total<%d, %d>(%s(shares%d[l]), %s);", across.lanes, number, team.apart,
         team.across_block, dtype_name(element), number, combiner);
}

// Whether the results' rows are cut into Packs that lie side by side, as the keys in attention's cache do.
static bool interleaves_packs(Source *s, Reduction r, const Nest *rows) {
    Lanes along = own_space_lanes(s, r);
    if (!rows->count || along.lanes == 1 || !dim_is(along.extent, along.lanes))
        return false;
    int axis = rows->axes[rows->count - 1];
    bool moves = false;
    FOR_ALL (node, expr_nodes(r.body)) {
        if ((*node)->kind != EXPR_LOAD || !((*node)->axes >> axis & 1))
            continue;
        const Dim *stride = load_offset(*node) ? dim_stride(load_offset(*node), axis) : NULL;
        if (!stride || !dim_is(stride, along.lanes))
            return false;
        moves = true;
    }
    return moves;
}

static Team team_for_columns(Lanes across) {
    int apart = across.lanes > 1 ? MOST_PACKS : COLUMNS;
    while (across.lanes > 1 && apart > 2 &&
           !dim_is(dim_mod(across.extent, dim_like(across.extent, (int64_t)apart * across.lanes)), 0))
        apart /= 2;
    return (Team){apart, true};
}

static void emit_reduce(Source *s) {
    Reduction r = reduction_of(s->op);
    const Expr *epilogue = epilogue_of(s->op);
    Nest rows = result_nest(s, ~0U), space = space_nest(s, r);
    const Dim *length = steps_of(s, &space);
    bool is_column = rows.count && walks_contiguously(r.body, rows.axes[rows.count - 1]);
    int64_t short_window = typical_value(steps_of(s, &rows)) > FEW_COLUMNS ? SHORT_WINDOW : WARP;
    if (length->facts.high <= (is_column ? short_window : interleaves_packs(s, r, &rows) ? SHORT_WINDOW : SHORT_ROW)) {
        emit_elements(s, epilogue, &r);
        return;
    }
    Lanes across = narrowed(widest_lanes(&rows, result_axes(s), is_column ? MAX_LANES : 1), r.body, ~0U);
    across = suits_lanes(epilogue, across) ? across : one_lane;
    Team team = is_column ? team_for_columns(across) : team_for_rows(steps_of(s, &rows), length);
    begin_rows(s, &rows, team, across.lanes);
    reduce_together(s, r, team, across, 0);
    line(s, "if (has_row && member == 0) {");
    line(s, "const auto result = totals0;");
    store_value(s, epilogue, across);
    line(s, "}");
    line(s, "}");
}

static void emit_rows(Source *s) {
    uint32_t row_axes = (uint32_t)attr_int(s->op, "row_axes");
    const Expr *body = body_of(s->op);
    Nest rows = result_nest(s, row_axes), within = result_nest(s, ~row_axes);
    Team team = team_for_rows(steps_of(s, &rows), steps_of(s, &within));
    begin_rows(s, &rows, team, 1);
    for (int i = 0; i < rows_stage_count(s->op); i++) {
        reduce_together(s, rows_stage(s->op, i), team, one_lane, i);
        line(s, "const auto total%d = totals%d.at[0];", i, i);
        // The next stage may merge its loops otherwise, and counts on zero in those that it merges away.
        for (int axis = 0; axis < rows_stage(s->op, i).space.rank; axis++)
            line(s, "x%d = 0;", rank(result(s->op, 0)) + axis);
    }
    Lanes lanes = widest_lanes(&within, result_axes(s) & ~row_axes, storable_lanes(s));
    lanes = narrowed(narrowed(lanes, body, ~0U), stored_element(s), ~0U);
    begin_shared_loop(s, &within, team, lanes.lanes);
    store_value(s, body, lanes);
    line(s, "}");
    line(s, "}");
}

// See ir/core/own_reads.h.
static void make_own_reads(Source *s) {
    for (int i = 0; i < own_read_count(s->op); i++)
        line(s, "const i64 r%d = %s.at[0];", i, emit_pack(s, own_read(s->op, i), one_lane));
    if (!attr_find(s->op, "check_body"))
        return;
    line(s, "if (!%s.at[0]) {", emit_pack(s, attr_expr(s->op, "check_body"), one_lane));
    line(s, "FOR_THREADS(n, %s) p%d[n] = {};", dim_code(s, element_count(result(s->op, 0))), s->op->operands.count);
    line(s, "return;");
    line(s, "}");
}

static void begin_kernel(Source *s) {
    const char *parameters = "", *indices = "";
    FOR_EACH (value, s->op->operands)
        parameters = arena_printf(s->arena, "%sconst %s *p%d, i64, ", parameters, stored_type(dtype(*value)),
                                  (int)(value - s->op->operands.items));
    parameters = arena_printf(s->arena, "%s%s *p%d, i64, u64 *error, i64, i64 launch, i64 phase", parameters,
                              stored_type(dtype(result(s->op, 0))), s->op->operands.count);
    for (int i = 0; i < s->kernel->integers.count; i++)
        parameters = arena_printf(s->arena, "%s, i64 n%d", parameters, i);
    for (int i = 0; i < s->launch->symbols.count; i++)
        parameters = arena_printf(s->arena, "%s, i64 s%d", parameters, i);
    for (int i = 0; i < s->kernel->scalars.count; i++)
        parameters = arena_printf(s->arena, "%s, i64 c%d", parameters, i);
    for (int i = 0; i < MAX_AXES; i++)
        indices = text_append(s->arena, indices, ", ", arena_printf(s->arena, "x%d = 0", i));
    line(s, "(%s) {", parameters);
    line(s, "i64 %s;", indices);
}

const char *cuda_kernel_text(Arena *arena, const Instr *launch, KernelKinds kernels, KernelInfo *kernel) {
    Source s = {arena, launch, kernels, launch->op, .kernel = kernel};
    const KernelKind *kind = kernel_of(kernels, s.op);
    kernel->phases = 1;
    begin_kernel(&s);
    make_own_reads(&s);
    const OpKind *op = s.op->kind;
    if (own_kernel_of(s.op))
        call_own_kernel(&s, own_kernel_of(s.op));
    else if (kind)
        kind->emit(&s);
    else if (op == OP_CORE_MAP)
        emit_elements(&s, body_of(s.op), NULL);
    else
        (op == OP_CORE_REDUCE  ? emit_reduce
         : op == OP_CORE_GROUP ? emit_chain
         : op == OP_CUDA_ROWS  ? emit_rows
         : op == OP_CORE_SCAN  ? emit_gpu_scan
         : op == OP_CORE_SORT  ? emit_gpu_sort
         : op == OP_CORE_SIEVE ? emit_gpu_sieve
                               : emit_gpu_scatter)(&s);
    line(&s, "}");
    if (depends_on_own_reads(s.op, kernel->blocks))
        ask_for_blocks(&s, element_count(result(s.op, 0)), FORMAT_GPU_BLOCK);
    else if (attr_find(s.op, "check_body"))
        kernel->blocks = dim_max(kernel->blocks, constant(s.op, 1));
    kernel->blocks = dim_if_negative(dim_plus(element_count(result(s.op, 0)), -1), constant(s.op, 0), kernel->blocks);
    return arena_copy_text(s.arena, s.text.items, (size_t)s.text.count);
}
