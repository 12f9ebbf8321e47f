// The loops of a map.
#include "codegen/host/group_code.h"
#include "codegen/host/loops.h"

enum {
    TASK_ELEMENTS = 2048,
    MOST_PIECES = 64,
    MOST_NODES = 512, // of all the copies of an expression that are made only for speed
    FEW_NODES = 48,
    LONG_ROW = 1 << 14,  // its pieces are shared among the parts one by one
    SMALLEST_PIECE = 16, // in elements that lie together, for a piece to get a pass of its own
};

// The values at some steps of a short loop, which are computed side by side. One phase is an ordinary row.
typedef struct {
    int count;
    const Expr *values[MOST_PHASES];
    const Dim *offsets[MOST_PHASES];
} Phases;

static bool are_interleaved(const Phases *phases, int axis) {
    const Dim *first = phases->offsets[0];
    return phases->count > 1 && phases->offsets[1] == dim_plus(first, 1) &&
           dim_stride(first, axis) == dim_like(first, phases->count);
}

static bool has_function(const Expr *value) {
    FOR_ALL (node, expr_nodes(value))
        if (expr_is_transcendental((*node)->kind) && (*node)->dtype == DT_F32)
            return true;
    return false;
}

// While a member of a group is busy with functions, memory is idle, and can bring what the next tile will read.
static void foresee_next_tile(Emitter *e, const Point *point, const Expr *value, const Dim *place) {
    const Value *tile = result(e->op, 0);
    if (!is_stand_in(tile) || point->lanes <= e->cpu->lanes || !has_function(value))
        return;
    FOR_ALL (node, expr_nodes(value)) {
        const Dim *offset = (*node)->kind == EXPR_LOAD && !is_stand_in((*node)->tensor) ? load_offset(*node) : NULL;
        if (offset && !dim_sub(offset, place)->facts.axes)
            prefetch(e, (*node)->tensor, emit_dim(e, point, dim_add(offset, element_count(tile))), point->lanes, 2);
    }
}

static void store_phases(Emitter *e, const Point *point, void *context) {
    const Phases *phases = context;
    LLVMValueRef values[MOST_PHASES], masks[MOST_PHASES];
    emit_exprs(e, point, phases->count, phases->values, values);
    foresee_next_tile(e, point, phases->values[0], phases->offsets[0]);
    if (!are_interleaved(phases, point->axis)) {
        for (int i = 0; i < phases->count; i++)
            store_lanes(e, point, phases->offsets[i], values[i]);
        return;
    }
    for (int i = 0; i < MOST_PHASES; i++)
        masks[i] = point->mask;
    store_masked(e, emit_dim(e, point, phases->offsets[0]), interleave(e, values, phases->count),
                 point->mask ? interleave(e, masks, phases->count) : NULL);
}

// Narrow elements fill a register with more lanes. The steps of a function wait for each other, so two registers
// go through them side by side.
static int lanes_for(const Emitter *e, const Expr *value, Span row, int copies) {
    int widest = 1;
    FOR_ALL (node, expr_nodes(value))
        if ((*node)->kind != EXPR_DIM && dtype_size((*node)->dtype) > widest)
            widest = (int)dtype_size((*node)->dtype);
    if (has_function(value) && widest == 4 && copies * expr_node_count(value) <= FEW_NODES &&
        row.extent->facts.high >= 8LL * e->cpu->lanes)
        return 2 * e->cpu->lanes;
    return widest < 4 ? e->cpu->lanes * 4 / widest : e->cpu->lanes;
}

static void cover_phases(Emitter *e, Point point, Span row, const Space *space, Phases border) {
    Phases inside = border;
    Cover cover = {store_phases, &inside, &border, .may_overlap = !may_be_in_place(space)};
    for (int i = 0; i < border.count; i++)
        inside.values[i] = away_from_borders(space, border.values[i], row.axis, &cover.interior);
    row.width = loads_cost(inside.values[0], row.axis) > 2 * WIDEST_STRIDE
                    ? e->cpu->lanes
                    : lanes_for(e, space->value, row, border.count);
    if (dim_is_constant(row.extent) && (!cover.interior.from || dim_value(row.extent) < row.width))
        emit_span(e, point, row, store_phases, &border);
    else
        cover_span(e, point, row, &cover);
}

static Phases phases_of(const Space *space) {
    int axis = row_axis(space);
    Phases phases = {.count = (int)dim_value(space->extents.dims[axis])};
    for (int i = 0; i < phases.count; i++) {
        const Dim *index = dim_like(space->extents.dims[axis], i);
        phases.values[i] = with_index(space->value, axis, index);
        phases.offsets[i] = load_offset(with_index(space->place, axis, index));
    }
    return phases;
}

static void emit_phased_row(Emitter *e, Point point, Span row, void *space) {
    cover_phases(e, point, row, space, phases_of(space));
}

static bool can_be_phases(const Emitter *e, const Space *space, int axis, int most) {
    const Dim *extent = space->extents.dims[axis];
    return space->extents.rank > 1 && dim_is_constant(extent) && dim_value(extent) > 1 && dim_value(extent) <= most &&
           dim_value(extent) * expr_node_count(space->value) <= MOST_NODES &&
           space->extents.dims[row_axis(space) - (axis == row_axis(space))]->facts.high >= e->cpu->lanes;
}

// Whether the row is so short, or so unlike from step to step, that the vector had better run along the loop around it.
static bool row_suits_phases(const Emitter *e, const Space *space) {
    int axis = row_axis(space);
    if (!can_be_phases(e, space, axis, MOST_PHASES))
        return false;
    Phases phases = phases_of(space);
    int cost = 0, row_cost = loads_cost(space->value, axis) + (find_cut(space, axis, false) ? phases.count : 0);
    for (int i = 0; i < phases.count; i++)
        cost += loads_cost(phases.values[i], axis - 1);
    return are_interleaved(&phases, axis - 1) &&
           (phases.count < 4 || cost + 2 * phases.count < e->cpu->lanes * (row_cost + 1));
}

// The loop of a few steps that takes interleaved elements apart, so that each is read from memory once; or -1.
static int deinterleaving_axis(const Emitter *e, const Space *space) {
    FOR_ALL (node, expr_nodes(space->value))
        for (int axis = 0; (*node)->kind == EXPR_LOAD && axis < row_axis(space); axis++)
            if (load_cost(*node, axis) == 1 && load_cost(*node, row_axis(space)) > 2 &&
                can_be_phases(e, space, axis, WIDEST_STRIDE))
                return axis;
    return -1;
}

typedef VEC(Space) Spaces;

static void cut_row(Emitter *e, Space space, int *pieces_left, Spaces *pieces) {
    int axis = row_axis(&space);
    const Dim *cut = *pieces_left > 0 ? find_cut(&space, axis, false) : NULL;
    if (!cut) {
        PUSH(&e->scratch, *pieces, space);
        return;
    }
    --*pieces_left;
    cut_row(e, part_of(space, axis, dim_like(cut, 0), cut), pieces_left, pieces);
    cut_row(e, part_of(space, axis, cut, space.extents.dims[axis]), pieces_left, pieces);
}

static void emit_pieces(Emitter *e, Point point, Span row, void *context) {
    const Spaces *pieces = context;
    FOR_EACH (piece, *pieces) {
        row.extent = shape_last(piece->extents);
        row.to = pieces->count > 1 ? emit_dim(e, &origin, row.extent) : row.to;
        cover_phases(e, point, row, piece, (Phases){1, {piece->value}, {load_offset(piece->place)}});
    }
}

// Whether the pieces between the cuts along `axis` should each have loops of their own.
static bool takes_passes(const Emitter *e, const Space *space, int axis) {
    const Dim *within = volume(e->module, shape_range(space->extents, axis + 1, space->extents.rank));
    if (axis < row_axis(space))
        return within->facts.high >= SMALLEST_PIECE && expr_node_count(space->value) <= MOST_NODES;
    return !axis || space->extents.dims[axis]->facts.low >= LONG_ROW || is_transposing(space);
}

static void emit_space(Emitter *e, Space space, int *pieces_left) {
    space = simplified(space);
    for (int axis = 0; *pieces_left > 0 && axis < space.extents.rank; axis++) {
        const Dim *cut = find_cut(&space, axis, axis < row_axis(&space));
        if (cut && takes_passes(e, &space, axis)) {
            --*pieces_left;
            emit_space(e, part_of(space, axis, dim_like(cut, 0), cut), pieces_left);
            emit_space(e, part_of(space, axis, cut, space.extents.dims[axis]), pieces_left);
            return;
        }
    }
    int phase_axis = row_suits_phases(e, &space) ? row_axis(&space) : deinterleaving_axis(e, &space);
    if (is_transposing(&space) && (phase_axis < 0 || space.extents.dims[phase_axis]->facts.high > WIDEST_STRIDE)) {
        emit_transpose(e, &space);
    } else if (phase_axis >= 0) {
        space = with_innermost(space, phase_axis);
        share_rows(e, shape_range(space.extents, 0, row_axis(&space)), (Grain){1, TASK_ELEMENTS}, emit_phased_row,
                   &space);
    } else {
        Spaces pieces = {0};
        cut_row(e, space, pieces_left, &pieces);
        share_rows(e, space.extents, (Grain){1, pieces.count > 1 ? 0 : TASK_ELEMENTS}, emit_pieces, &pieces);
    }
}

void emit_map(Emitter *e, const char *attribute) {
    emit_space(e, (Space){shape(result(e->op, 0)), .place = e->place, attr_expr(e->op, attribute)},
               &(int){MOST_PIECES});
}
