// The loops of a reduce. The vector runs along the result or along the steps, whichever makes the loads cheaper.
#include "codegen/host/loops.h"

enum {
    TASK_TERMS = 2048,
    CHAINS = 4,            // registers of totals, so that no step waits for the one before
    SUM_BLOCK_STEPS = 256, // a long sum is added up in blocks, so that rounding errors grow slowly
    SHORT_ROW = 1024,      // the most steps for which several results share the work of combining lanes
    SWEEP_STEPS = 8,
    SWEEP_COLUMNS = 1024,
};

typedef struct {
    Space space;
    Reduction reduction;
    int step_lanes; // along the innermost loop of the steps; 0 if the vector runs along the result instead
    bool is_short;  // the run has found that the steps are few
} Reducer;

// `narrow` serves the rest of a row of steps.
typedef struct {
    const Reducer *reducer;
    Total wide, narrow;
} Totals;

static int lanes_of_totals(const Emitter *e, const Reducer *reducer, const Point *point) {
    return reducer->step_lanes ? e->cpu->lanes : point->lanes;
}

static void add_step(Emitter *e, const Point *point, void *context) {
    const Totals *totals = context;
    const Reducer *reducer = totals->reducer;
    const Expr *body = reducer->space.body;
    bool is_wide = reducer->step_lanes && point->lanes > e->cpu->lanes;
    add_terms(e, reducer->reduction, point,
              (Terms){{&body, 1, 1}, is_wide ? &totals->wide : &totals->narrow, 1, reducer->step_lanes > 0});
}

// The loop of the steps numbered `level`, from end to end.
static Span all_steps(Emitter *e, const Reducer *reducer, int level) {
    const Space *space = &reducer->space;
    const Dim *extent = space->steps.dims[level];
    return (Span){space->extents.rank + level, level == space->steps.rank - 1 ? reducer->step_lanes : 0, int64(e, 0),
                  emit_dim(e, &origin, extent), extent};
}

static int level_of(const Reducer *reducer, Span span) { return span.axis - reducer->space.extents.rank; }

static bool is_innermost(const Reducer *reducer, Span span) {
    return level_of(reducer, span) == reducer->space.steps.rank - 1;
}

static void add_loops(Emitter *e, Totals *totals, Point point, Span span) {
    if (span.width) {
        Reducer inner = *totals->reducer;
        Totals inside = {&inner, totals->wide, totals->narrow};
        Cover cover = {add_step, &inside, .border = totals};
        if (span.width > e->cpu->lanes)
            inner.space.body = away_from_borders(&inner.space, inner.space.body, span.axis, &cover.interior);
        cover_span(e, point, span, &cover);
        return;
    }
    Loop loop = loop_begin(e, span.from, span.to, 1);
    point.indices[span.axis] = loop.index;
    if (is_innermost(totals->reducer, span))
        add_step(e, &point, totals);
    else
        add_loops(e, totals, point, all_steps(e, totals->reducer, level_of(totals->reducer, span) + 1));
    loop_end(e, loop);
}

// One chain of totals over the span and all the loops within it.
static LLVMValueRef reduce_at_once(Emitter *e, const Reducer *reducer, Point point, Span span) {
    Reduction r = reducer->reduction;
    int lanes = lanes_of_totals(e, reducer, &point);
    Totals totals = {reducer, .narrow = begin_total(e, r, lanes)};
    if (reducer->step_lanes > lanes)
        totals.wide = begin_total(e, r, reducer->step_lanes);
    add_loops(e, &totals, point, span);
    if (totals.wide.value) {
        LLVMValueRef wide = end_total(e, r, totals.wide);
        for (int half = reducer->step_lanes / 2; half >= lanes; half /= 2)
            wide = combine(e, r, lane_range(e, wide, 0, half), lane_range(e, wide, half, half));
        add_term(e, r, totals.narrow, wide);
    }
    return end_total(e, r, totals.narrow);
}

static bool rounds_much(Reduction r, const Dim *steps, int lanes) {
    return r.combiner == EXPR_ADD && r.body->dtype == DT_F32 &&
           steps->facts.high > (int64_t)SUM_BLOCK_STEPS * (lanes ? lanes : 1);
}

static LLVMValueRef reduce_level(Emitter *e, const Reducer *reducer, Point point, int level);

static LLVMValueRef reduce_span(Emitter *e, const Reducer *reducer, Point point, Span span) {
    Reduction r = reducer->reduction;
    Shape steps = shape_range(reducer->space.steps, level_of(reducer, span), reducer->space.steps.rank);
    if (is_innermost(reducer, span) || !rounds_much(r, volume(e->module, steps), reducer->step_lanes))
        return reduce_at_once(e, reducer, point, span);
    Total total = begin_total(e, r, lanes_of_totals(e, reducer, &point));
    Loop loop = loop_begin(e, span.from, span.to, 1);
    point.indices[span.axis] = loop.index;
    add_term(e, r, total, reduce_level(e, reducer, point, level_of(reducer, span) + 1));
    loop_end(e, loop);
    return end_total(e, r, total);
}

// Where the vector runs along the steps, its lanes are yet to be combined.
static LLVMValueRef reduce_level(Emitter *e, const Reducer *reducer, Point point, int level) {
    Span all = all_steps(e, reducer, level), block = all;
    if (reducer->is_short)
        return reduce_at_once(e, reducer, point, all);
    if (!rounds_much(reducer->reduction, all.extent, all.width))
        return reduce_span(e, reducer, point, all);
    // The blocks' sums are added in f64, which no length exhausts.
    int64_t size = (int64_t)SUM_BLOCK_STEPS * (all.width ? all.width : 1);
    LLVMValueRef total = new_variable(e, LLVMConstNull(value_type(e, DT_F64, lanes_of_totals(e, reducer, &point))));
    Loop blocks = loop_begin(e, all.from, all.to, size);
    block.from = blocks.index;
    block.to = end_of_block(e, blocks.index, size, all.to);
    LLVMValueRef sum = emit_cast(e, reduce_span(e, reducer, point, block), DT_F32, DT_F64);
    LLVMBuildStore(e->builder, LLVMBuildFAdd(e->builder, variable_value(e, total), sum, ""), total);
    loop_end(e, blocks);
    return emit_cast(e, variable_value(e, total), DT_F64, DT_F32);
}

static void finish(Emitter *e, const Space *space, Point point, LLVMValueRef totals) {
    point.result = totals;
    store_lanes(e, &point, load_offset(space->place), emit_expr(e, &point, space->value));
}

static void reduce_lanes(Emitter *e, const Point *point, void *context) {
    const Reducer *reducer = context;
    LLVMValueRef totals = reduce_level(e, reducer, *point, 0);
    finish(e, &reducer->space, *point, reducer->step_lanes ? combine_lanes(e, reducer->reduction, totals) : totals);
}

static void reduce_one_by_one(Emitter *e, Point point, Span row, void *reducer) {
    row.width = 1;
    emit_span(e, point, row, reduce_lanes, reducer);
}

// As many results as a vector has lanes are reduced to a vector each, and those are combined together.
static void reduce_short_rows(Emitter *e, Point point, Span row, void *context) {
    const Reducer *reducer = context;
    int lanes = e->cpu->lanes;
    LLVMValueRef partial = new_array(e, value_type(e, reducer->space.body->dtype, lanes), lanes), vectors[lanes];
    Loop groups = loop_begin(e, row.from, row.to, lanes);
    LLVMValueRef count =
        emit_binary(e, EXPR_MIN, DT_I64, LLVMBuildNSWSub(e->builder, row.to, groups.index, ""), int64(e, lanes));
    Loop members = loop_begin(e, int64(e, 0), count, 1);
    point.indices[row.axis] = LLVMBuildNSWAdd(e->builder, groups.index, members.index, "");
    LLVMValueRef totals = reduce_level(e, reducer, point, 0);
    LLVMBuildStore(e->builder, totals, array_item(e, partial, members.index));
    loop_end(e, members);
    for (int i = 0; i < lanes; i++)
        vectors[i] = LLVMBuildFreeze(e->builder, array_value(e, partial, int64(e, i)), "");
    point.indices[row.axis] = groups.index;
    point.axis = row.axis;
    point.lanes = lanes;
    if (!dim_is(dim_mod(row.extent, dim_like(row.extent, lanes)), 0))
        point.mask = first_lanes(e, count, lanes);
    finish(e, &reducer->space, point, combine_each(e, reducer->reduction, vectors));
    loop_end(e, groups);
}

static int width_along(const Emitter *e, const Expr *body, int axis) {
    FOR_ALL (node, expr_nodes(body))
        if ((*node)->kind == EXPR_LOAD && load_cost(*node, axis) > WIDEST_STRIDE)
            return e->cpu->lanes;
    return CHAINS * e->cpu->lanes;
}

static void reduce_across(Emitter *e, Point point, Span row, void *context) {
    Reducer *border = context, inside = *border;
    Cover cover = {reduce_lanes, &inside, border, .may_overlap = true};
    inside.space.body = away_from_borders(&border->space, border->space.body, row.axis, &cover.interior);
    row.width = width_along(e, inside.space.body, row.axis);
    while (row.width > e->cpu->lanes && row.width > row.extent->facts.high)
        row.width /= 2;
    cover_span(e, point, row, &cover);
}

// The totals of many columns are kept in memory, so that the steps can sweep along whole rows of what they read.
typedef struct {
    const Reducer *reducer;
    DType dtype;
    LLVMValueRef totals, first_column;
    Span steps;
} Sweep;

static LLVMValueRef column_totals(Emitter *e, const Sweep *sweep, const Point *point, LLVMValueRef *address) {
    *address =
        array_item(e, sweep->totals, LLVMBuildNSWSub(e->builder, point->indices[point->axis], sweep->first_column, ""));
    LLVMValueRef totals = LLVMBuildLoad2(e->builder, value_type(e, sweep->dtype, point->lanes), *address, "");
    LLVMSetAlignment(totals, (unsigned)dtype_size(sweep->dtype));
    return totals;
}

static void sweep_step(Emitter *e, const Point *point, void *context) {
    const Sweep *sweep = context;
    Reduction r = sweep->reducer->reduction;
    LLVMValueRef next =
        emit_cast(e, reduce_at_once(e, sweep->reducer, *point, sweep->steps), r.body->dtype, sweep->dtype);
    LLVMValueRef address, totals = column_totals(e, sweep, point, &address);
    r.body = expr_cast(r.body, sweep->dtype);
    LLVMSetAlignment(LLVMBuildStore(e->builder, combine(e, r, totals, next), address),
                     (unsigned)dtype_size(sweep->dtype));
}

static void finish_sweep(Emitter *e, const Point *point, void *context) {
    const Sweep *sweep = context;
    const Space *space = &sweep->reducer->space;
    LLVMValueRef totals = column_totals(e, sweep, point, &(LLVMValueRef){0});
    finish(e, space, *point, emit_cast(e, totals, sweep->dtype, space->body->dtype));
}

static void reduce_by_sweeps(Emitter *e, Point point, Span row, void *context) {
    const Reducer *reducer = context;
    Reduction r = reducer->reduction;
    Span steps = all_steps(e, reducer, 0), columns = row;
    Sweep sweep = {reducer, rounds_much(r, steps.extent, SWEEP_STEPS) ? DT_F64 : r.body->dtype, .steps = steps};
    sweep.totals = new_array(e, value_type(e, sweep.dtype, 1), SWEEP_COLUMNS);
    Loop blocks = loop_begin(e, row.from, row.to, SWEEP_COLUMNS);
    columns.from = sweep.first_column = blocks.index;
    columns.to = end_of_block(e, blocks.index, SWEEP_COLUMNS, row.to);
    Loop clear = loop_begin(e, int64(e, 0), LLVMBuildNSWSub(e->builder, columns.to, columns.from, ""), e->cpu->lanes);
    LLVMValueRef identity =
        splat(e, scalar_constant(e, sweep.dtype, combiner_identity(r.combiner, sweep.dtype)), e->cpu->lanes);
    LLVMSetAlignment(LLVMBuildStore(e->builder, identity, array_item(e, sweep.totals, clear.index)),
                     (unsigned)dtype_size(sweep.dtype));
    loop_end(e, clear);
    Loop sweeps = loop_begin(e, steps.from, steps.to, SWEEP_STEPS);
    sweep.steps.from = sweeps.index;
    sweep.steps.to = end_of_block(e, sweeps.index, SWEEP_STEPS, steps.to);
    columns.width = CHAINS * e->cpu->lanes;
    cover_span(e, point, columns, &(Cover){sweep_step, &sweep, .border = &sweep});
    loop_end(e, sweeps);
    columns.width = e->cpu->lanes;
    emit_masked_span(e, point, columns, finish_sweep, &sweep);
    loop_end(e, blocks);
}

// The hardware's prefetcher follows only so many rows at once.
static bool needs_sweeps(const Emitter *e, const Space *space) {
    return space->steps.rank == 1 && space->steps.dims[0]->facts.high > 4LL * SWEEP_STEPS &&
           shape_last(space->extents)->facts.high > 2LL * CHAINS * e->cpu->lanes && space->body->dtype != DT_BOOL &&
           walks_contiguously(space->body, row_axis(space));
}

// An open extent is never taken to be small, since a loop that suits few steps is far worse for many than the reverse.
static double likely_size(const Dim *size) { return fmax(typical_value(size), dim_is_constant(size) ? 1 : 64); }

static bool is_guarded_along(const Expr *body, int axis) {
    FOR_ALL (node, expr_nodes(body))
        if ((*node)->kind == EXPR_GUARD && (*node)->args[0]->axes >> axis & 1)
            return true;
    return false;
}

// For each term, in units of one contiguous load. Along the result, masks are needed only at the borders.
static double cost_along(const Emitter *e, const Space *space, int axis) {
    enum { MASK_COST = 3, COMBINING_COST = 6 };
    double length = likely_size(extent_along(space, axis)), used = length / ceil(length / e->cpu->lanes);
    double steps = likely_size(volume(e->module, space->steps));
    double cost = (1 + loads_cost(space->body, axis)) / used;
    if (axis > row_axis(space))
        return cost + (is_guarded_along(space->body, axis) ? MASK_COST / used : 0) + COMBINING_COST / steps;
    return cost + (load_cost(space->place, axis) + loads_cost(space->value, axis)) / used / steps;
}

static int cheapest_axis(const Emitter *e, const Space *space) {
    int best = row_axis(space);
    for (int axis = space->extents.rank + space->steps.rank - 1; axis >= 0; axis--)
        best = cost_along(e, space, axis) < cost_along(e, space, best) ? axis : best;
    return best;
}

// The least that a part takes of a row of results, in whole multiples of `unit`.
static Grain grain_of(const Emitter *e, const Space *space, int unit) {
    int64_t results = (int64_t)(TASK_TERMS / likely_size(volume(e->module, space->steps)));
    return (Grain){1, (results / unit + 1) * unit};
}

static void reduce_along_steps(Emitter *e, Reducer reducer) {
    const Space *space = &reducer.space;
    const Dim *steps = volume(e->module, space->steps);
    int lanes = e->cpu->lanes, wide = CHAINS * lanes;
    bool is_long = !reducer.is_short && shape_last(space->steps)->facts.high >= wide &&
                   steps->facts.high >= (int64_t)CHAINS * wide;
    reducer.step_lanes = is_long ? width_along(e, space->body, row_axis(space) + space->steps.rank) : lanes;
    if ((reducer.is_short || steps->facts.high <= SHORT_ROW) && shape_last(space->extents)->facts.high > 2)
        share_rows(e, space->extents, grain_of(e, space, lanes), reduce_short_rows, &reducer);
    else
        share_rows(e, space->extents, grain_of(e, space, 1), reduce_one_by_one, &reducer);
}

// Short rows and long ones want different loops, so where their length is open the run chooses.
static void reduce_along_any_steps(Emitter *e, Reducer reducer) {
    const Space *space = &reducer.space;
    if (dim_is_constant(shape_last(space->steps)) || shape_last(space->extents)->facts.high <= 2) {
        reduce_along_steps(e, reducer);
        return;
    }
    const Dim *length = shape_last(space->steps), *limit = dim_like(length, 4LL * CHAINS * e->cpu->lanes);
    const Expr *is_short =
        expr_and(expr_less(length, limit), expr_less(volume(e->module, space->steps), dim_like(length, SHORT_ROW)));
    Branch branch = branch_begin(e, emit_expr(e, &origin, is_short));
    reduce_along_steps(e, (Reducer){*space, reducer.reduction, .is_short = true});
    branch_else(e, &branch, NULL);
    reduce_along_steps(e, reducer);
    branch_end(e, &branch, NULL);
}

void emit_reduce(Emitter *e) {
    Reduction r = reduction_of(e->op);
    Space space = simplified((Space){shape(result(e->op, 0)), r.space, e->place, epilogue_of(e->op), r.body});
    if (!space.steps.rank)
        space.steps = SHAPE(volume(e->module, space.steps));
    int axis = cheapest_axis(e, &space), wide = CHAINS * e->cpu->lanes;
    space = with_innermost(space, axis);
    Reducer reducer = {space, .reduction = r};
    if (axis > row_axis(&space)) {
        reduce_along_any_steps(e, reducer);
    } else if (needs_sweeps(e, &space)) {
        e->kernel->sharing = SHARED_EVENLY; // which keeps the rows long
        share_rows(e, space.extents, (Grain){1, wide}, reduce_by_sweeps, &reducer);
    } else if (!emit_windows(e, &space, r)) {
        share_rows(e, space.extents, grain_of(e, &space, wide), reduce_across, &reducer);
    }
}
