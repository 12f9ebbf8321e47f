// The loops of a sieve.
#include "codegen/host/loops.h"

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
