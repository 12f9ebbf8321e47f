// The loops whose steps follow one another: scan, scatter and sieve.
#include "codegen/host/loops.h"

void emit_scan(Emitter *e) {
    Shape extents = shape(result(e->op, 0));
    Reduction r = {combiner_of(e->op), .body = body_of(e->op)};
    Nest rows =
        merge_loops(shape_range(extents, 0, extents.rank - 1), 0, (Exprs){(const Expr *[]){e->place, r.body}, 2, 2});
    Point point = origin;
    Loop tasks = begin_tasks(e, &rows, rows.count, 1, &point);
    LLVMValueRef total = new_total(e, r, 1);
    Loop loop = loop_begin(e, int64(e, 0), emit_dim(e, &origin, shape_last(extents)), 1);
    point.indices[extents.rank - 1] = loop.index;
    add_to(e, r, total, emit_expr(e, &point, r.body));
    store_result(e, emit_dim(e, &point, load_offset(e->place)), variable_value(e, total));
    loop_end(e, loop);
    loop_end(e, tasks);
}

typedef struct {
    const Expr *target, *body;
} Update;

static void store_update(Emitter *e, const Point *at, void *context) {
    const Update *update = context;
    Point point = *at, first = *at;
    first.lanes = 1;
    LLVMValueRef target = emit_expr(e, &first, update->target);
    Branch branch = branch_begin(e, emit_binary(e, EXPR_LE, DT_I64, int64(e, 0), target));
    point.result = load_elements(e, result(e->op, 0), target, point.lanes);
    store_result(e, target, emit_expr(e, &point, update->body));
    branch_else(e, &branch, NULL);
    branch_end(e, &branch, NULL);
}

// Whether each step along `axis` moves a target to the next element. One that is a Dim is never negative.
static bool steps_by_one(const Expr *offset, int axis) {
    return offset->kind == EXPR_DIM && dim_stride(offset->dim, axis) == dim_like(offset->dim, 1);
}

// The caller may have bound the result to the very input that is its base.
static void emit_base(Emitter *e) {
    const Expr *base = base_of(e->op);
    Value *out = result(e->op, 0);
    bool is_copy = base->kind == EXPR_LOAD && load_offset(base) == load_offset(load_element(out));
    Branch branch = {0};
    if (is_copy)
        branch = branch_begin(e, LLVMBuildICmp(e->builder, LLVMIntNE, address_of(e, base->tensor, int64(e, 0)),
                                               address_of(e, out, int64(e, 0)), ""));
    emit_map(e, "base");
    if (is_copy) {
        branch_else(e, &branch, NULL);
        branch_end(e, &branch, NULL);
    }
}

void emit_scatter(Emitter *e) {
    e->kernel->sharing = SHARED_NOT;
    if (!is_in_place(e->launch))
        emit_base(e);
    Shape space = space_of(e->op);
    Update update = {target_of(e->op), body_of(e->op)};
    Point point = origin;
    Loop loops[MAX_RANK];
    int first = rank(result(e->op, 0));
    int outer = space.rank - (space.rank && steps_by_one(update.target, first + space.rank - 1));
    for (int i = 0; i < outer; i++) {
        loops[i] = loop_begin(e, int64(e, 0), emit_dim(e, &origin, space.dims[i]), 1);
        point.indices[first + i] = loops[i].index;
    }
    if (outer < space.rank) {
        Span row = {first + outer, e->cpu->lanes, int64(e, 0), emit_dim(e, &origin, shape_last(space)),
                    shape_last(space)};
        emit_span(e, point, row, store_update, &update);
    } else {
        store_update(e, &point, &update);
    }
    for (int i = outer - 1; i >= 0; i--)
        loop_end(e, loops[i]);
}

void emit_sieve(Emitter *e) {
    Value *out = result(e->op, 0);
    int last = rank(out) - 1;
    const Expr *candidate = base_of(e->op), *removes = body_of(e->op);
    Nest rows =
        merge_loops(shape_range(shape(out), 0, last), 0, (Exprs){(const Expr *[]){e->place, candidate, removes}, 3, 3});
    Point point = origin;
    Loop tasks = begin_tasks(e, &rows, rows.count, 1, &point);
    LLVMValueRef row = emit_dim(e, &point, load_offset(e->place)), count = new_variable(e, int64(e, 0));
    Loop own = loop_begin(e, int64(e, 0), emit_dim(e, &origin, extent(out, last)), 1);
    point.indices[last] = own.index;
    point.result = variable_value(e, count);
    LLVMValueRef is_kept = new_variable(e, emit_expr(e, &point, candidate));

    Loop earlier = loop_begin(e, int64(e, 0), own.index, 1);
    loop_leave_unless(e, earlier, variable_value(e, is_kept));
    point.indices[last + 1] = earlier.index;
    Branch rival = branch_begin(e, load_elements(e, out, LLVMBuildAdd(e->builder, row, earlier.index, ""), 1));
    LLVMBuildStore(e->builder, LLVMBuildNot(e->builder, emit_expr(e, &point, removes), ""), is_kept);
    branch_else(e, &rival, NULL);
    branch_end(e, &rival, NULL);
    loop_end(e, earlier);

    store_result(e, LLVMBuildAdd(e->builder, row, own.index, ""), variable_value(e, is_kept));
    LLVMValueRef one_if_kept = emit_cast(e, variable_value(e, is_kept), DT_BOOL, DT_I64);
    LLVMBuildStore(e->builder, LLVMBuildAdd(e->builder, point.result, one_if_kept, ""), count);
    loop_end(e, own);
    loop_end(e, tasks);
}
