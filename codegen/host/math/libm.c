// Calls of the functions that irrun imports from libm, lane by lane.
#include "codegen/host/math/functions.h"

Lanes call_libm(Emitter *e, ExprKind kind, Lanes x, Lanes y) {
    LLVMTypeRef scalar = lane_type(x);
    const char *name =
        arena_printf(&e->scratch, "%s%s", expr_kind_name(kind), scalar == value_type(e, DT_F32, 1) ? "f" : "");
    unsigned count = y ? 2 : 1;
    LLVMTypeRef type = LLVMFunctionType(scalar, (LLVMTypeRef[]){scalar, scalar}, count, false);
    LLVMValueRef callee = LLVMGetNamedFunction(e->unit, name), all = NULL;
    if (!callee) {
        callee = LLVMAddFunction(e->unit, name, type);
        // Otherwise LLVM may turn it into a function that is not imported.
        add_attribute(e, callee, LLVMAttributeFunctionIndex, "nobuiltin", 0);
    }
    for (int lane = 0; lane < lanes_of(x); lane++) {
        LLVMValueRef args[] = {lane_of(e, x, lane), y ? lane_of(e, y, lane) : NULL};
        all = with_lane(e, all, lanes_of(x), lane, LLVMBuildCall2(e->builder, type, callee, args, count, ""));
    }
    return all;
}

// The calls for all lanes as one cold function, so that they take neither room nor registers from the loop.
static LLVMValueRef cold_calls(Emitter *e, ExprKind kind, Lanes x) {
    const char *name = arena_printf(&e->scratch, "%s.%d", expr_kind_name(kind), lanes_of(x));
    LLVMValueRef known = LLVMGetNamedFunction(e->unit, name), caller = e->function;
    if (known)
        return known;
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder);
    begin_function(e, name, LLVMTypeOf(x), (LLVMTypeRef[]){LLVMTypeOf(x), LLVMTypeOf(x)}, expr_arity(kind));
    LLVMValueRef calls = e->function, y = expr_arity(kind) == 2 ? LLVMGetParam(calls, 1) : NULL;
    LLVMSetLinkage(calls, LLVMInternalLinkage);
    add_attribute(e, calls, LLVMAttributeFunctionIndex, "cold", 0);
    LLVMBuildRet(e->builder, call_libm(e, kind, LLVMGetParam(calls, 0), y));
    e->function = caller;
    LLVMPositionBuilderAtEnd(e->builder, here);
    return calls;
}

Lanes libm_where(Emitter *e, Lanes rare, ExprKind kind, Lanes x, Lanes y, Lanes usual) {
    LLVMValueRef calls = cold_calls(e, kind, x);
    Branch branch = branch_begin(e, in_any_lane(e, rare));
    Lanes called = LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(calls), calls, (Lanes[]){x, y}, y ? 2 : 1, "");
    branch_else(e, &branch, choose(e, rare, called, usual));
    return branch_end(e, &branch, usual);
}
