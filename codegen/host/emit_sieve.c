// The loops of a sieve. Each element meets the earlier ones of its row a vector at a time, until one removes it.
#include "codegen/host/loops.h"

// `rivals` are the earlier elements that were kept, among the point's lanes. Nothing is computed for the others.
static void meet_rivals(Emitter *e, Point point, LLVMValueRef rivals, LLVMValueRef is_kept) {
    Branch has_rival = branch_begin(e, any_lane(e, rivals));
    point.mask = point.lanes > 1 ? rivals : NULL;
    point.result = splat(e, point.result, point.lanes);
    LLVMValueRef removes = LLVMBuildSelect(e->builder, rivals, emit_expr(e, &point, body_of(e->op)),
                                           LLVMConstNull(LLVMTypeOf(rivals)), "");
    LLVMBuildStore(e->builder, LLVMBuildNot(e->builder, any_lane(e, removes), ""), is_kept);
    branch_else(e, &has_rival, NULL);
    branch_end(e, &has_rival, NULL);
}

// The span's elements of the row that starts at offset `row`.
static void meet_earlier(Emitter *e, Point point, Span span, LLVMValueRef row, LLVMValueRef is_kept) {
    Loop earlier = loop_begin(e, span.from, span.to, span.width);
    loop_leave_unless(e, earlier, variable_value(e, is_kept));
    point.axis = span.axis, point.lanes = span.width;
    point.indices[span.axis] = earlier.index;
    meet_rivals(e, point,
                load_elements(e, result(e->op, 0), LLVMBuildAdd(e->builder, row, earlier.index, ""), span.width),
                is_kept);
    loop_end(e, earlier);
}

void emit_sieve(Emitter *e) {
    Value *out = result(e->op, 0);
    const Expr *candidate = base_of(e->op), *removes = body_of(e->op);
    int last = rank(out) - 1, lanes = removes->may_fail ? 1 : e->cpu->lanes;
    Nest rows =
        merge_loops(shape_range(shape(out), 0, last), 0, (Exprs){(const Expr *[]){e->place, candidate, removes}, 3, 3});
    Point point = origin;
    Loop tasks = begin_tasks(e, &rows, rows.count, 1, &point);
    LLVMValueRef row = emit_dim(e, &point, load_offset(e->place)), count = new_variable(e, int64(e, 0));
    Loop own = loop_begin(e, int64(e, 0), emit_dim(e, &origin, extent(out, last)), 1);
    point.indices[last] = own.index;
    point.result = variable_value(e, count);
    LLVMValueRef is_kept = new_variable(e, emit_expr(e, &point, candidate));

    LLVMValueRef whole = LLVMBuildAnd(e->builder, own.index, int64(e, -lanes), "");
    meet_earlier(e, point, (Span){last + 1, lanes, .from = int64(e, 0), whole}, row, is_kept);
    meet_earlier(e, point, (Span){last + 1, 1, .from = whole, own.index}, row, is_kept);

    store_result(e, LLVMBuildAdd(e->builder, row, own.index, ""), variable_value(e, is_kept));
    LLVMValueRef one_if_kept = emit_cast(e, variable_value(e, is_kept), DT_BOOL, DT_I64);
    LLVMBuildStore(e->builder, LLVMBuildAdd(e->builder, point.result, one_if_kept, ""), count);
    loop_end(e, own);
    loop_end(e, tasks);
}
