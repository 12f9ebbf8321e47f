// A map whose loads are contiguous along another loop than its stores. It goes in square tiles: the parts of the
// expression that hold those loads are computed along their own loop and transposed in registers, and the rest is
// computed along the row.
#include "codegen/host/loops.h"

enum {
    SMALLEST_TILE = 4,
    LARGEST_TILE = 16,
    MOST_CROSSED = 4,
    BAND = 64,        // steps of one loop that are done together, so that whole cache lines are used at once
    SHORT_LOOP = 128, // if the columns are no longer than this, a band takes them whole
};

// The last two loops of the space run along the rows and down the columns, in either order.
typedef struct {
    Space space;
    int row, column;
    int size; // of a tile's side
    bool may_overlap;
    Exprs crossed; // the parts that are computed down the columns
} Transpose;

// How many of the loads are contiguous along `axis`, and not along `other`.
static int loads_preferring(const Expr *expr, int axis, int other) {
    int count = 0;
    FOR_ALL (node, expr_nodes(expr))
        count += (*node)->kind == EXPR_LOAD && load_cost(*node, axis) == 1 && load_cost(*node, other) > 2;
    return count;
}

// The largest parts that have only gains from running down `column`. What a guard protects cannot be taken out of it.
static void find_crossed(const Expr *expr, int column, int row, Map *seen, Exprs *crossed) {
    Arena *arena = &expr->module->arena;
    if (!map_add_bits(arena, seen, expr, 1) || crossed->count == MOST_CROSSED || !loads_preferring(expr, column, row))
        return;
    if (!loads_preferring(expr, row, column))
        PUSH(arena, *crossed, expr);
    else
        for (int i = 0; i < (expr->kind == EXPR_GUARD ? 1 : expr->count); i++)
            find_crossed(expr->args[i], column, row, seen, crossed);
}

static Exprs crossed_parts(const Space *space, int column) {
    Exprs crossed = {0};
    find_crossed(space->value, column, row_axis(space), &(Map){0}, &crossed);
    return crossed;
}

// The loop that the columns should run down, or -1.
static int column_axis(const Space *space) {
    int row = row_axis(space), best = -1, most = 0;
    for (int axis = 0; space->extents.dims[row]->facts.high >= SMALLEST_TILE && axis < row; axis++) {
        int count =
            space->extents.dims[axis]->facts.high < SMALLEST_TILE ? 0 : loads_preferring(space->value, axis, row);
        if (count > most && crossed_parts(space, axis).count) {
            most = count;
            best = axis;
        }
    }
    return best;
}

bool is_transposing(const Space *space) { return column_axis(space) >= 0; }

// One side of a tile: along which loop, from where, and for how many steps. A whole tile has no mask.
typedef struct {
    int axis;
    LLVMValueRef start, count, mask;
} Side;

// Loops over the lines of a tile that run `along` one side. LLVM unrolls it where the body is small.
static Loop begin_lines(Emitter *e, const Transpose *t, Side along, Side across, Point *point) {
    Loop loop = loop_begin(e, int64(e, 0), across.count, 1);
    point->indices[across.axis] = LLVMBuildNSWAdd(e->builder, across.start, loop.index, "");
    point->indices[along.axis] = along.start;
    point->axis = along.axis;
    point->lanes = t->size;
    point->mask = along.mask;
    return loop;
}

static void transpose_array(Emitter *e, LLVMValueRef array, int size, DType dtype) {
    LLVMValueRef vectors[LARGEST_TILE];
    for (int i = 0; i < size; i++)
        vectors[i] = array_value(e, array, int64(e, i));
    transpose_vectors(e, vectors, dtype);
    for (int i = 0; i < size; i++)
        LLVMBuildStore(e->builder, vectors[i], array_item(e, array, int64(e, i)));
}

static void emit_tile(Emitter *e, const Transpose *t, Point point, Side down, Side along) {
    LLVMValueRef arrays[MOST_CROSSED], values[MOST_CROSSED];
    Known given[MOST_CROSSED];
    int count = t->crossed.count;
    Loop columns = begin_lines(e, t, down, along, &point);
    emit_exprs(e, &point, count, t->crossed.items, values);
    for (int i = 0; i < count; i++) {
        arrays[i] = new_array(e, LLVMTypeOf(values[i]), t->size);
        LLVMBuildStore(e->builder, values[i], array_item(e, arrays[i], columns.index));
    }
    loop_end(e, columns);
    for (int i = 0; i < count; i++)
        transpose_array(e, arrays[i], t->size, t->crossed.items[i]->dtype);
    Loop rows = begin_lines(e, t, along, down, &point);
    for (int i = 0; i < count; i++)
        given[i] = (Known){t->crossed.items[i], array_value(e, arrays[i], rows.index)};
    point.given = (Knowns){given, count, count};
    store_lanes(e, &point, load_offset(t->space.place), emit_expr(e, &point, t->space.value));
    loop_end(e, rows);
}

// The last tile of a loop is moved back to be whole, where that can be done.
static Side side_at(Emitter *e, const Transpose *t, int axis, LLVMValueRef start) {
    const Dim *extent = t->space.extents.dims[axis];
    Side side = {axis, start, .count = int64(e, t->size)};
    if (dim_is(dim_mod(extent, dim_like(extent, t->size)), 0))
        return side;
    if (t->may_overlap) {
        const Dim *last = dim_max(dim_plus(extent, -t->size), dim_like(extent, 0));
        side.start = emit_binary(e, EXPR_MIN, DT_I64, start, emit_dim(e, &origin, last));
    }
    if (!t->may_overlap || extent->facts.low < t->size) {
        LLVMValueRef left = LLVMBuildNSWSub(e->builder, emit_dim(e, &origin, extent), side.start, "");
        side.count = emit_binary(e, EXPR_MIN, DT_I64, left, side.count);
        side.mask = first_lanes(e, left, t->size);
    }
    return side;
}

static void emit_any_tile(Emitter *e, const Transpose *t, Point point, Side down, Side along) {
    if (!down.mask && !along.mask) {
        emit_tile(e, t, point, down, along);
        return;
    }
    LLVMValueRef size = int64(e, t->size), least = emit_binary(e, EXPR_MIN, DT_I64, down.count, along.count);
    Branch is_whole = branch_begin(e, emit_binary(e, EXPR_EQ, DT_I64, least, size));
    emit_tile(e, t, point, (Side){down.axis, down.start, .count = size},
              (Side){along.axis, along.start, .count = size});
    branch_else(e, &is_whole, NULL);
    emit_tile(e, t, point, down, along);
    branch_end(e, &is_whole, NULL);
}

static void emit_band(Emitter *e, Point point, Span span, void *context) {
    const Transpose *t = context;
    int axis = span.axis - 1;
    LLVMValueRef from = point.indices[axis],
                 to = end_of_block(e, from, BAND, emit_dim(e, &origin, t->space.extents.dims[axis]));
    Loop lengthwise = loop_begin(e, span.from, span.to, t->size);
    Side outer = side_at(e, t, span.axis, lengthwise.index);
    Loop crosswise = loop_begin(e, from, to, t->size);
    Side inner = side_at(e, t, axis, crosswise.index);
    emit_any_tile(e, t, point, axis == t->column ? inner : outer, axis == t->column ? outer : inner);
    loop_end(e, crosswise);
    loop_end(e, lengthwise);
}

void emit_transpose(Emitter *e, const Space *space) {
    int last = row_axis(space), column = column_axis(space);
    const Dim *height = space->extents.dims[column], *width = space->extents.dims[last];
    Transpose t = {with_innermost(*space, column), last - 1, last, e->cpu->lanes,
                   .may_overlap = !may_be_in_place(space)};
    if (height->facts.high > SHORT_LOOP || width->facts.high <= height->facts.high) {
        t.space = with_innermost(t.space, last - 1);
        t.row = last;
        t.column = last - 1;
    }
    find_crossed(t.space.value, t.column, t.row, &(Map){0}, &t.crossed);
    while (t.size > height->facts.high || t.size > width->facts.high)
        t.size /= 2;
    share_rows(e, t.space.extents, (Grain){BAND, BAND}, emit_band, &t);
}
