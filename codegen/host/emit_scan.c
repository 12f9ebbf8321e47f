// The loops of a scan. Its vectors run across the axes after the scanned one, or along that axis where it is the last.
#include "codegen/host/loops.h"

enum {
    STRIP = 1024,       // columns, whose last totals are still in the cache at the next step
    NARROW_STRIP = 256, // where wider ones would leave threads without a task
    MANY_TASKS = 8
};

typedef struct {
    Reduction reduction;
    int axis;
    LLVMValueRef carried; // along a row: the total so far, in every lane
    const Dim *stride;    // across rows: the distance to the totals of the step before; null at the first
} Scan;

static LLVMValueRef identities(Emitter *e, Reduction r, int lanes) {
    return splat(e, scalar_constant(e, r.body->dtype, combiner_identity(r.combiner, r.body->dtype)), lanes);
}

// Runs of doubling length are joined: the upper half of each takes in the last total of its lower half.
static LLVMValueRef scan_lanes(Emitter *e, Reduction r, LLVMValueRef totals) {
    int lanes = lanes_of(totals);
    for (int half = 1; half < lanes; half *= 2) {
        int picks[lanes];
        for (int i = 0; i < lanes; i++)
            picks[i] = i & half ? i / half * half - 1 : lanes + i;
        totals =
            combine(e, r, pick_lanes(e, (LLVMValueRef[]){totals, identities(e, r, lanes)}, 2, picks, lanes), totals);
    }
    return totals;
}

// From one vector to the next, only one combination waits for another.
static void step_along(Emitter *e, const Point *point, void *context) {
    const Scan *scan = context;
    Reduction r = scan->reduction;
    LLVMValueRef own = scan_lanes(e, r, emit_expr(e, point, r.body)), carried = variable_value(e, scan->carried);
    LLVMValueRef before = point->lanes == lanes_of(carried) ? carried : splat(e, lane_of(e, carried, 0), point->lanes);
    store_result(e, emit_dim(e, point, load_offset(e->place)), combine(e, r, before, own));
    add_to(e, r, scan->carried, splat(e, lane_of(e, own, point->lanes - 1), lanes_of(carried)));
}

// In another order, a product of floats could meet 0 times infinity.
static bool may_regroup(Reduction r) {
    return r.combiner != EXPR_LOG_ADD_EXP && (r.combiner != EXPR_MUL || !dtype_is_float(r.body->dtype));
}

static void emit_along(Emitter *e, Scan scan, Nest rows) {
    const Dim *length = extent(result(e->op, 0), scan.axis);
    int width = may_regroup(scan.reduction) ? e->cpu->lanes : 1;
    Point point = origin;
    Loop tasks = begin_tasks(e, &rows, rows.count, 1, &point);
    scan.carried = new_total(e, scan.reduction, width);
    emit_span(e, point, (Span){scan.axis, width, int64(e, 0), emit_dim(e, &origin, length), length}, step_along, &scan);
    loop_end(e, tasks);
}

static void step_across(Emitter *e, const Point *point, void *context) {
    const Scan *scan = context;
    Reduction r = scan->reduction;
    const Dim *place = load_offset(e->place);
    LLVMValueRef before = scan->stride ? load_elements(e, result(e->op, 0),
                                                       emit_dim(e, point, dim_sub(place, scan->stride)), point->lanes)
                                       : identities(e, r, point->lanes);
    store_result(e, emit_dim(e, point, place), combine(e, r, before, emit_expr(e, point, r.body)));
}

// So few columns make one vector, whose totals stay in registers.
static void emit_narrow(Emitter *e, Scan scan, Nest rows) {
    Point point = origin;
    Loop tasks = begin_tasks(e, &rows, rows.count - 1, 1, &point);
    point.axis = rows.axes[rows.count - 1], point.lanes = (int)dim_value(rows.extents[rows.count - 1]);
    point.indices[point.axis] = int64(e, 0);
    LLVMValueRef totals = new_total(e, scan.reduction, point.lanes);
    Loop steps = loop_begin(e, int64(e, 0), emit_dim(e, &origin, extent(result(e->op, 0), scan.axis)), 1);
    point.indices[scan.axis] = steps.index;
    add_to(e, scan.reduction, totals, emit_expr(e, &point, scan.reduction.body));
    store_result(e, emit_dim(e, &point, load_offset(e->place)), variable_value(e, totals));
    loop_end(e, steps);
    loop_end(e, tasks);
}

static void emit_across(Emitter *e, Scan scan, Nest rows) {
    Shape extents = shape(result(e->op, 0));
    Span strip = {rows.axes[rows.count - 1], e->cpu->lanes, .extent = rows.extents[rows.count - 1]};
    double others = typical_value(volume(e->module, shape_of(rows.count - 1, rows.extents)));
    double columns = typical_value(strip.extent);
    int64_t width = columns >= 2 * NARROW_STRIP && others * columns < MANY_TASKS * STRIP ? NARROW_STRIP : STRIP;
    Point point = origin;
    Loop tasks = begin_tasks(e, &rows, rows.count, width, &point);
    strip.from = point.indices[strip.axis];
    strip.to = end_of_block(e, strip.from, width, emit_dim(e, &origin, strip.extent));
    Loop steps = loop_begin(e, int64(e, 0), emit_dim(e, &origin, extents.dims[scan.axis]), 1);
    point.indices[scan.axis] = steps.index;
    Branch is_first = branch_begin(e, emit_binary(e, EXPR_EQ, DT_I64, steps.index, int64(e, 0)));
    emit_span(e, point, strip, step_across, &scan);
    branch_else(e, &is_first, NULL);
    scan.stride = volume(e->module, shape_range(extents, scan.axis + 1, extents.rank));
    emit_span(e, point, strip, step_across, &scan);
    branch_end(e, &is_first, NULL);
    loop_end(e, steps);
    loop_end(e, tasks);
}

void emit_scan(Emitter *e) {
    Scan scan = {.reduction = {combiner_of(e->op), .body = body_of(e->op)}, .axis = scanned_axis(e->op)};
    Nest rows = merge_loops(shape_with(shape(result(e->op, 0)), scan.axis, constant(e->op, 1)), 0,
                            (Exprs){(const Expr *[]){e->place, scan.reduction.body}, 2, 2});
    const Dim *columns = rows.count && rows.axes[rows.count - 1] > scan.axis ? rows.extents[rows.count - 1] : NULL;
    if (!columns)
        emit_along(e, scan, rows);
    else if (dim_is_constant(columns) && dim_value(columns) > 0 && dim_value(columns) <= 2L * e->cpu->lanes)
        emit_narrow(e, scan, rows);
    else
        emit_across(e, scan, rows);
}
