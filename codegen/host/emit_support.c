// Types, constants and control flow over LLVM's C API.
#include "codegen/host/emitter.h"

void add_attribute(Emitter *e, LLVMValueRef function, LLVMAttributeIndex index, const char *name, uint64_t value) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddAttributeAtIndex(function, index, LLVMCreateEnumAttribute(e->context, kind, value));
}

static LLVMBasicBlockRef new_block(Emitter *e) { return LLVMAppendBasicBlockInContext(e->context, e->function, ""); }

void begin_function(Emitter *e, const char *name, LLVMTypeRef returned, LLVMTypeRef *parameters, int count) {
    e->function = LLVMGetNamedFunction(e->unit, name);
    if (!e->function)
        e->function = LLVMAddFunction(e->unit, name, LLVMFunctionType(returned, parameters, (unsigned)count, false));
    LLVMPositionBuilderAtEnd(e->builder, new_block(e));
}

LLVMValueRef int64(Emitter *e, int64_t value) { return LLVMConstInt(e->i64, (uint64_t)value, true); }

LLVMTypeRef value_type(Emitter *e, DType dtype, int lanes) {
    LLVMTypeRef type = dtype == DT_F32 ? LLVMFloatTypeInContext(e->context)
                       : dtype == DT_F64
                           ? LLVMDoubleTypeInContext(e->context)
                           : LLVMIntTypeInContext(e->context, dtype == DT_BOOL ? 1 : 8 * (unsigned)dtype_size(dtype));
    return lanes == 1 ? type : LLVMVectorType(type, (unsigned)lanes);
}

int lanes_of(LLVMValueRef value) {
    LLVMTypeRef type = LLVMTypeOf(value);
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? (int)LLVMGetVectorSize(type) : 1;
}

LLVMValueRef lane_of(Emitter *e, LLVMValueRef value, int lane) {
    return lanes_of(value) == 1 ? value : LLVMBuildExtractElement(e->builder, value, int64(e, lane), "");
}

LLVMValueRef with_lane(Emitter *e, LLVMValueRef vector, int lanes, int lane, LLVMValueRef value) {
    if (lanes == 1)
        return value;
    if (!vector)
        vector = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(value), (unsigned)lanes));
    return LLVMBuildInsertElement(e->builder, vector, value, int64(e, lane), "");
}

LLVMValueRef splat(Emitter *e, LLVMValueRef value, int lanes) {
    if (lanes_of(value) == lanes)
        return value;
    LLVMValueRef first = with_lane(e, NULL, lanes, 0, value);
    return LLVMBuildShuffleVector(e->builder, first, first, LLVMConstNull(value_type(e, DT_I32, lanes)), "");
}

LLVMValueRef scalar_constant(Emitter *e, DType dtype, Scalar value) {
    if (dtype == DT_F32 || dtype == DT_F64)
        return LLVMConstReal(value_type(e, dtype, 1), value.real);
    uint64_t bits = 0;
    scalar_store(&bits, 0, dtype, value);
    return LLVMConstInt(value_type(e, dtype, 1), bits, false);
}

LLVMValueRef call_intrinsic(Emitter *e, const char *name, LLVMValueRef *args, int count) {
    LLVMTypeRef overload = LLVMTypeOf(args[0]);
    LLVMValueRef callee = LLVMGetIntrinsicDeclaration(e->unit, LLVMLookupIntrinsicID(name, strlen(name)), &overload, 1);
    return LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(callee), callee, args, (unsigned)count, "");
}

// A stack slot in the entry block, which LLVM turns into a register.
LLVMValueRef new_variable(Emitter *e, LLVMValueRef initial) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder), entry = LLVMGetEntryBasicBlock(e->function);
    LLVMPositionBuilder(e->builder, entry, LLVMGetFirstInstruction(entry));
    LLVMValueRef variable = LLVMBuildAlloca(e->builder, LLVMTypeOf(initial), "");
    LLVMPositionBuilderAtEnd(e->builder, here);
    LLVMBuildStore(e->builder, initial, variable);
    return variable;
}

LLVMValueRef variable_value(Emitter *e, LLVMValueRef variable) {
    return LLVMBuildLoad2(e->builder, LLVMGetAllocatedType(variable), variable, "");
}

Loop loop_begin(Emitter *e, LLVMValueRef from, LLVMValueRef to, int64_t step) {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder), head = new_block(e), body = new_block(e),
                      exit = new_block(e);
    LLVMBuildBr(e->builder, head);
    LLVMPositionBuilderAtEnd(e->builder, head);
    LLVMValueRef index = LLVMBuildPhi(e->builder, e->i64, "");
    LLVMAddIncoming(index, &from, &before, 1);
    LLVMBuildCondBr(e->builder, LLVMBuildICmp(e->builder, LLVMIntSLT, index, to, ""), body, exit);
    LLVMPositionBuilderAtEnd(e->builder, body);
    return (Loop){index, int64(e, step), head, exit};
}

void loop_leave_unless(Emitter *e, Loop loop, LLVMValueRef condition) {
    LLVMBasicBlockRef rest = new_block(e);
    LLVMBuildCondBr(e->builder, condition, rest, loop.exit);
    LLVMPositionBuilderAtEnd(e->builder, rest);
}

void loop_end(Emitter *e, Loop loop) {
    LLVMValueRef next = LLVMBuildNSWAdd(e->builder, loop.index, loop.step, "");
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder);
    LLVMAddIncoming(loop.index, &next, &here, 1);
    LLVMBuildBr(e->builder, loop.head);
    LLVMPositionBuilderAtEnd(e->builder, loop.exit);
}

Branch branch_begin(Emitter *e, LLVMValueRef condition) {
    LLVMBasicBlockRef then = new_block(e), otherwise = new_block(e), join = new_block(e);
    LLVMBuildCondBr(e->builder, condition, then, otherwise);
    LLVMPositionBuilderAtEnd(e->builder, then);
    return (Branch){.otherwise = otherwise, .join = join};
}

void branch_else(Emitter *e, Branch *branch, LLVMValueRef then_value) {
    branch->then_value = then_value;
    branch->then_end = LLVMGetInsertBlock(e->builder);
    LLVMBuildBr(e->builder, branch->join);
    LLVMPositionBuilderAtEnd(e->builder, branch->otherwise);
}

LLVMValueRef branch_end(Emitter *e, Branch *branch, LLVMValueRef else_value) {
    LLVMBasicBlockRef ends[] = {branch->then_end, LLVMGetInsertBlock(e->builder)};
    LLVMBuildBr(e->builder, branch->join);
    LLVMPositionBuilderAtEnd(e->builder, branch->join);
    if (!else_value)
        return NULL;
    LLVMValueRef value = LLVMBuildPhi(e->builder, LLVMTypeOf(else_value), "");
    LLVMAddIncoming(value, (LLVMValueRef[]){branch->then_value, else_value}, ends, 2);
    return value;
}

void emit_span(Emitter *e, Point point, Span span, SpanStep *step, void *context) {
    LLVMBuilderRef b = e->builder;
    bool is_known = dim_is_constant(span.extent);
    int rest = is_known ? (int)(dim_value(span.extent) % span.width) : span.width > 1;
    LLVMValueRef whole_end = span.to;
    if (rest) {
        LLVMValueRef length = LLVMBuildNSWSub(b, span.to, span.from, "");
        whole_end = LLVMBuildNSWSub(b, span.to, LLVMBuildURem(b, length, int64(e, span.width), ""), "");
    }
    point.axis = span.axis;
    if (!is_known || dim_value(span.extent) >= span.width) {
        Loop whole = loop_begin(e, span.from, whole_end, span.width);
        point.indices[span.axis] = whole.index;
        point.lanes = span.width;
        step(e, &point, context);
        loop_end(e, whole);
    }
    if (rest) { // one short vector where its length is known, or else an element at a time
        Loop tail = loop_begin(e, whole_end, span.to, rest);
        point.indices[span.axis] = tail.index;
        point.lanes = rest;
        step(e, &point, context);
        loop_end(e, tail);
    }
}
