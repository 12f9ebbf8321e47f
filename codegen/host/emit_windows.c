// A reduce over a small window, with the vector along the rows of the result. Several rows are computed at once: that
// gives independent totals, and they share the masks at the borders and whatever else they load alike.
#include "codegen/host/loops.h"

enum {
    MOST_ROWS = 8,
    MOST_UNROLLED = 32,   // steps
    MOST_NODES = 48,      // of the body
    MOST_STEPS = 1 << 13, // a longer sum would need blocks
    NARROW_ROW = 128,     // so much of it is border that shared masks alone pay
    TASK_COLUMNS = 1024,
};

// The rows lie along the loop around the last. With `is_unrolled`, the innermost loop of the steps is written out.
typedef struct {
    Space space;
    Reduction reduction;
    int rows;
    bool is_unrolled;
} Window;

typedef struct {
    const Window *window;
    Exprs bodies; // of each row, for each step that is written out
} Tile;

static const Expr *in_row(const Window *window, const Expr *expr, int row) {
    int axis = row_axis(&window->space) - 1;
    return with_index(expr, axis, dim_plus(dim_index(axis, window->space.extents.dims[axis]), row));
}

static Tile tile_of(Emitter *e, const Window *window) {
    const Space *space = &window->space;
    const Dim *extent = shape_last(space->steps);
    Tile tile = {.window = window};
    for (int step = 0; step < (window->is_unrolled ? dim_value(extent) : 1); step++) {
        const Expr *body = space->body;
        if (window->is_unrolled)
            body = with_index(body, row_axis(space) + space->steps.rank, dim_like(extent, step));
        for (int row = 0; row < window->rows; row++)
            PUSH(&e->scratch, tile.bodies, in_row(window, body, row));
    }
    return tile;
}

static void emit_tile(Emitter *e, const Point *at, void *context) {
    const Tile *tile = context;
    const Window *window = tile->window;
    const Space *space = &window->space;
    Point point = *at;
    Total totals[MOST_ROWS];
    Loop loops[MAX_RANK];
    int depth = space->steps.rank - window->is_unrolled, axis = row_axis(space) - 1;
    for (int row = 0; row < window->rows; row++)
        totals[row] = begin_total(e, window->reduction, point.lanes);
    for (int i = 0; i < depth; i++) {
        loops[i] = loop_begin(e, int64(e, 0), emit_dim(e, &origin, space->steps.dims[i]), 1);
        point.indices[space->extents.rank + i] = loops[i].index;
    }
    add_terms(e, window->reduction, &point, (Terms){tile->bodies, totals, .total_count = window->rows});
    for (int i = depth - 1; i >= 0; i--)
        loop_end(e, loops[i]);
    // The epilogue is in a loop, which LLVM unrolls where it is small.
    LLVMValueRef results = new_array(e, value_type(e, space->body->dtype, point.lanes), window->rows);
    for (int row = 0; row < window->rows; row++)
        LLVMBuildStore(e->builder, end_total(e, window->reduction, totals[row]), array_item(e, results, int64(e, row)));
    Loop rows = loop_begin(e, int64(e, 0), int64(e, window->rows), 1);
    point.indices[axis] = LLVMBuildNSWAdd(e->builder, point.indices[axis], rows.index, "");
    point.result = array_value(e, results, rows.index);
    store_lanes(e, &point, load_offset(space->place), emit_expr(e, &point, space->value));
    loop_end(e, rows);
}

// How many totals fit in the registers, beside what their rows share.
static int room_for_totals(const Emitter *e, const Window *window) {
    int each =
        1 + window->is_unrolled + (window->reduction.combiner == EXPR_MIN || window->reduction.combiner == EXPR_MAX);
    return (e->cpu->registers - 4) / each;
}

static void cover_rows(Emitter *e, Point point, Span row, const Window *window) {
    Tile border = tile_of(e, window), inside = {.window = window};
    Cover cover = {emit_tile, &inside, &border, .may_overlap = true};
    FOR_EACH (body, border.bodies)
        PUSH(&e->scratch, inside.bodies, away_from_borders(&window->space, *body, row.axis, &cover.interior));
    int vectors = 4;
    while (vectors > 1 && (vectors * window->rows > room_for_totals(e, window) ||
                           row.extent->facts.high <= 2LL * vectors * e->cpu->lanes))
        vectors /= 2;
    row.width = vectors * e->cpu->lanes;
    cover_span(e, point, row, &cover);
}

// The last band is moved back to be whole. If there are too few rows for one, they go singly.
static void emit_band(Emitter *e, Point point, Span row, void *context) {
    const Window *window = context;
    const Dim *extent = window->space.extents.dims[row.axis - 1];
    LLVMValueRef last = emit_dim(e, &origin, dim_plus(extent, -window->rows)), *top = &point.indices[row.axis - 1];
    *top = emit_binary(e, EXPR_MIN, DT_I64, *top, last);
    if (extent->facts.low >= window->rows) {
        cover_rows(e, point, row, window);
        return;
    }
    Branch has_enough = branch_begin(e, emit_binary(e, EXPR_LE, DT_I64, int64(e, 0), last));
    cover_rows(e, point, row, window);
    branch_else(e, &has_enough, NULL);
    Window single = {window->space, window->reduction, .rows = 1};
    Loop rows = loop_begin(e, int64(e, 0), emit_dim(e, &origin, extent), 1);
    *top = rows.index;
    cover_rows(e, point, row, &single);
    loop_end(e, rows);
    branch_end(e, &has_enough, NULL);
}

// With the rows along `axis`, and the loop `unrolled` written out unless that is 0.
static Window window_along(const Emitter *e, const Space *space, Reduction r, int axis, int unrolled) {
    int row = row_axis(space);
    Window window = {with_innermost(with_innermost(*space, axis), row - 1), r, .is_unrolled = unrolled > 0};
    if (unrolled)
        window.space = with_innermost(window.space, unrolled);
    int most = room_for_totals(e, &window) < MOST_ROWS ? room_for_totals(e, &window) : MOST_ROWS;
    most = unrolled || most < 4 ? most : 4;
    const Dim *extent = space->extents.dims[axis];
    int64_t count = dim_is_constant(extent) ? dim_value(extent) : most, bands = (count + most - 1) / most;
    window.rows = (int)((count + bands - 1) / bands);
    return window;
}

// What the vectors' loads cost for each term.
static double cost_of(Emitter *e, const Window *window) {
    Tile tile = tile_of(e, window);
    Map seen = {0};
    double cost = 0;
    FOR_EACH (body, tile.bodies)
        FOR_ALL (node, expr_nodes(*body))
            if ((*node)->kind == EXPR_LOAD && map_add_bits(&e->scratch, &seen, *node, 1))
                cost += load_cost(*node, row_axis(&window->space));
    return cost / tile.bodies.count;
}

// Whether some index moves along both loops, as a window's does.
static bool slides(const Expr *body, int axis, int step) {
    uint32_t both = 1U << axis | 1U << step;
    FOR_ALL (node, expr_nodes(body))
        if ((*node)->kind == EXPR_DIM && ((*node)->axes & both) == both)
            return true;
    return false;
}

// A guard that is the same in all lanes is a branch, which is better spread over a wide vector than over several rows.
static bool may_gain(const Emitter *e, const Space *space, bool *has_masks) {
    FOR_ALL (node, expr_nodes(space->body)) {
        if ((*node)->kind == EXPR_GUARD && !((*node)->args[0]->axes >> row_axis(space) & 1))
            return false;
        *has_masks |= (*node)->kind == EXPR_GUARD;
    }
    return expr_node_count(space->body) <= MOST_NODES && shape_is_constant(space->steps) && !space->body->may_fail &&
           dim_value(volume(e->module, space->steps)) <= MOST_STEPS && dim_value(volume(e->module, space->steps)) > 1;
}

bool emit_windows(Emitter *e, const Space *space, Reduction r) {
    bool has_masks = false;
    if (!may_gain(e, space, &has_masks))
        return false;
    int row = row_axis(space);
    Window best = {0};
    double least =
        loads_cost(space->body, row) * (has_masks && shape_last(space->extents)->facts.low < NARROW_ROW ? 1.1 : 0.8);
    for (int axis = row - 1; axis >= 0; axis--)
        for (int step = row; step <= row + space->steps.rank && space->extents.dims[axis]->facts.high > 1; step++) {
            if (step > row &&
                (!slides(space->body, axis, step) || dim_value(extent_along(space, step)) > MOST_UNROLLED))
                continue;
            Window window = window_along(e, space, r, axis, step > row ? step : 0);
            double cost = cost_of(e, &window);
            if (cost < least) {
                least = cost;
                best = window;
            }
        }
    if (best.rows)
        share_rows(e, best.space.extents, (Grain){best.rows, TASK_COLUMNS}, emit_band, &best);
    return best.rows > 0;
}
