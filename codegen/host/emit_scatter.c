// The loops of a scatter. Each part owns a range of the result: it fills that with the base, and then goes through all
// the updates in order, applying those that fall there. So no two threads meet, and each element keeps its order.
#include "codegen/host/loops.h"

enum {
    LONG_RUN = 32,       // elements, which outweigh finding the part that owns them
    MANY_UPDATES = 65536 // worth waking threads for
};

typedef struct {
    const Expr *target, *body;
    Nest loops;
    bool has_runs;           // the innermost loop moves the target to the next element
    LLVMValueRef first, end; // the range that this part owns; `end` is null where it owns all
    LLVMValueRef start;      // the target of the first element of a run
} Scatter;

static bool steps_by_one(const Expr *offset, int axis) {
    if (offset->kind == EXPR_DIM)
        return dim_stride(offset->dim, axis) == dim_like(offset->dim, 1);
    if (offset->kind != EXPR_ADD)
        return false;
    bool left_moves = offset->args[0]->axes >> axis & 1, right_moves = offset->args[1]->axes >> axis & 1;
    return left_moves != right_moves && steps_by_one(offset->args[right_moves], axis);
}

// How far the op's loads move with a step along a loop.
static double reach_of(const Op *op, int axis) {
    double reach = 0;
    FOR_ALL (node, op_expr_nodes(op)) {
        const Dim *offset = (*node)->kind == EXPR_LOAD ? load_offset(*node) : NULL;
        const Dim *stride = offset ? dim_stride(offset, axis) : NULL;
        reach += stride ? typical_value(stride) : 0;
    }
    return reach;
}

// A single ordered loop may stand anywhere among the others, so it goes inside those that move further in memory.
static Nest loops_of(const Op *op) {
    Shape space = space_of(op);
    int first = rank(result(op, 0));
    Nest nest = {0};
    for (int i = 0; i < space.rank; i++)
        if (!dim_is(space.dims[i], 1))
            nest.axes[nest.count++] = first + i;
    bool may_sink = attr_int(op, "ordered") == 1 && nest.axes[0] == first && reach_of(op, first) > 0;
    for (int i = 1; may_sink && i < nest.count && reach_of(op, nest.axes[i]) > reach_of(op, first); i++)
        nest.axes[i - 1] = nest.axes[i], nest.axes[i] = first;
    for (int i = 0; i < nest.count; i++)
        nest.extents[i] = space.dims[nest.axes[i] - first];
    return nest;
}

static void apply_at(Emitter *e, Point point, const Scatter *s, LLVMValueRef target) {
    point.result = load_elements(e, result(e->op, 0), target, point.lanes);
    store_result(e, target, emit_expr(e, &point, s->body));
}

static void apply_in_run(Emitter *e, const Point *point, void *context) {
    const Scatter *s = context;
    apply_at(e, *point, s, LLVMBuildAdd(e->builder, s->start, point->indices[point->axis], ""));
}

static LLVMValueRef owns(Emitter *e, const Scatter *s, LLVMValueRef start, LLVMValueRef length) {
    LLVMValueRef is_after = emit_binary(e, EXPR_LE, DT_I64, s->first, start);
    if (!s->end)
        return is_after;
    LLVMValueRef is_before = emit_binary(e, EXPR_LE, DT_I64, start, LLVMBuildSub(e->builder, s->end, length, ""));
    return LLVMBuildAnd(e->builder, is_after, is_before, "");
}

static void apply_one(Emitter *e, Point point, const Scatter *s) {
    LLVMValueRef target = emit_expr(e, &point, s->target);
    Branch is_owned = branch_begin(e, owns(e, s, target, int64(e, 1)));
    apply_at(e, point, s, target);
    branch_else(e, &is_owned, NULL);
    branch_end(e, &is_owned, NULL);
}

// A run that is owned only in part goes an element at a time.
static void apply_run(Emitter *e, Point point, Scatter s) {
    Span run = {s.loops.axes[s.loops.count - 1], e->cpu->lanes, int64(e, 0),
                .extent = s.loops.extents[s.loops.count - 1]};
    run.to = emit_dim(e, &origin, run.extent);
    s.start = emit_expr(e, &point, s.target);
    Branch is_owned = branch_begin(e, owns(e, &s, s.start, run.to));
    emit_span(e, point, run, apply_in_run, &s);
    branch_else(e, &is_owned, NULL);
    LLVMValueRef near = emit_binary(e, EXPR_MAX, DT_I64, s.start, LLVMBuildNeg(e->builder, run.to, ""));
    run.from = emit_binary(e, EXPR_MAX, DT_I64, run.from, LLVMBuildSub(e->builder, s.first, near, ""));
    if (s.end)
        run.to = emit_binary(e, EXPR_MIN, DT_I64, run.to, LLVMBuildSub(e->builder, s.end, near, ""));
    run.width = 1;
    emit_span(e, point, run, apply_in_run, &s);
    branch_end(e, &is_owned, NULL);
}

static void apply_all(Emitter *e, const Scatter *s) {
    int outer = s->loops.count - s->has_runs;
    const Dim *count = volume(e->module, space_of(e->op));
    Branch has_any = branch_begin(e, emit_binary(e, EXPR_LT, DT_I64, int64(e, 0), emit_dim(e, &origin, count)));
    Point point = origin;
    Loop loops[MAX_RANK];
    for (int i = 0; i < outer; i++) {
        loops[i] = loop_begin(e, int64(e, 0), emit_dim(e, &origin, s->loops.extents[i]), 1);
        point.indices[s->loops.axes[i]] = loops[i].index;
    }
    if (s->has_runs)
        apply_run(e, point, *s);
    else
        apply_one(e, point, s);
    for (int i = outer - 1; i >= 0; i--)
        loop_end(e, loops[i]);
    branch_else(e, &has_any, NULL);
    branch_end(e, &has_any, NULL);
}

static bool copies_base(const Op *op) {
    const Expr *base = base_of(op);
    return base->kind == EXPR_LOAD && load_offset(base) == load_offset(load_element(result(op, 0)));
}

// Whether any range of the result can be filled without taking its offsets apart.
static bool has_flat_base(const Op *op) { return copies_base(op) || !base_of(op)->axes; }

static void fill_flat(Emitter *e, const Point *point, void *context) {
    const Expr *base = base_of(e->op);
    LLVMValueRef offset = point->indices[point->axis];
    store_result(e, offset,
                 base->axes ? load_elements(e, base->tensor, offset, point->lanes) : emit_expr(e, point, base));
}

// The caller may have bound the result to the very input that is its base.
static void fill_base(Emitter *e, const Scatter *s) {
    const Value *out = result(e->op, 0);
    if (!has_flat_base(e->op)) {
        emit_map(e, "base");
        return;
    }
    Span range = {0, e->cpu->lanes, s->first, s->end ? s->end : emit_dim(e, &origin, element_count(out)),
                  element_count(out)};
    if (copies_base(e->op)) {
        LLVMValueRef is_there = LLVMBuildICmp(e->builder, LLVMIntEQ, address_of(e, base_of(e->op)->tensor, int64(e, 0)),
                                              address_of(e, out, int64(e, 0)), "");
        range.to = LLVMBuildSelect(e->builder, is_there, range.from, range.to, "");
    }
    emit_span(e, origin, range, fill_flat, NULL);
}

// Every part looks at every target, so sharing pays only where the runs are long or the base is most of the work. A
// body that can fail is left whole, so that the failure reported is the first.
static bool is_worth_sharing(const Emitter *e, const Scatter *s) {
    double updates = typical_value(volume(e->module, space_of(e->op)));
    bool has_long_runs = s->has_runs && typical_value(s->loops.extents[s->loops.count - 1]) >= LONG_RUN;
    if (s->body->may_fail)
        return false;
    if (!fills_base(e->launch))
        return has_long_runs && updates >= MANY_UPDATES;
    return has_flat_base(e->op) &&
           (has_long_runs || updates * LONG_RUN <= typical_value(element_count(result(e->op, 0))));
}

// Where the range of a part starts: at a whole vector, or at the end of the result.
static LLVMValueRef start_of_part(Emitter *e, LLVMValueRef part) {
    const Dim *count = element_count(result(e->op, 0));
    LLVMValueRef vectors = emit_dim(e, &origin, dim_ceil_div(count, dim_like(count, e->cpu->lanes)));
    LLVMValueRef before =
        LLVMBuildUDiv(e->builder, LLVMBuildMul(e->builder, vectors, part, ""), LLVMGetParam(e->function, 2), "");
    return emit_binary(e, EXPR_MIN, DT_I64, LLVMBuildMul(e->builder, before, int64(e, e->cpu->lanes), ""),
                       emit_dim(e, &origin, count));
}

void emit_scatter(Emitter *e) {
    Scatter s = {target_of(e->op), body_of(e->op), loops_of(e->op), .first = int64(e, 0)};
    s.has_runs = s.loops.count && steps_by_one(s.target, s.loops.axes[s.loops.count - 1]);
    e->kernel->sharing = is_worth_sharing(e, &s) ? SHARED_EVENLY : SHARED_NOT;
    if (e->kernel->sharing == SHARED_EVENLY) {
        LLVMValueRef part = LLVMGetParam(e->function, 1);
        s.first = start_of_part(e, part);
        s.end = start_of_part(e, LLVMBuildAdd(e->builder, part, int64(e, 1), ""));
    }
    if (fills_base(e->launch))
        fill_base(e, &s);
    apply_all(e, &s);
}
