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

void begin_kernel_function(Emitter *e) {
    begin_function(e, "kernel", value_type(e, DT_I32, 1),
                   (LLVMTypeRef[]){e->pointer, e->i64, e->i64, e->pointer, e->pointer}, 5);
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

LLVMValueRef call_overloaded(Emitter *e, const char *name, LLVMTypeRef types[2], LLVMValueRef *args, int count) {
    LLVMValueRef callee =
        LLVMGetIntrinsicDeclaration(e->unit, LLVMLookupIntrinsicID(name, strlen(name)), types, types[1] ? 2 : 1);
    return LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(callee), callee, args, (unsigned)count, "");
}

LLVMValueRef call_intrinsic(Emitter *e, const char *name, LLVMValueRef *args, int count) {
    return call_overloaded(e, name, (LLVMTypeRef[]){LLVMTypeOf(args[0]), NULL}, args, count);
}

// It stands in the entry block, so that LLVM can turn it into registers.
static LLVMValueRef new_slot(Emitter *e, LLVMTypeRef type) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder), entry = LLVMGetEntryBasicBlock(e->function);
    LLVMPositionBuilder(e->builder, entry, LLVMGetFirstInstruction(entry));
    LLVMValueRef slot = LLVMBuildAlloca(e->builder, type, "");
    LLVMPositionBuilderAtEnd(e->builder, here);
    return slot;
}

LLVMValueRef new_array(Emitter *e, LLVMTypeRef element, int count) {
    return new_slot(e, LLVMArrayType2(element, (uint64_t)count));
}

LLVMValueRef array_item(Emitter *e, LLVMValueRef array, LLVMValueRef index) {
    return LLVMBuildInBoundsGEP2(e->builder, LLVMGetElementType(LLVMGetAllocatedType(array)), array, &index, 1, "");
}

LLVMValueRef array_value(Emitter *e, LLVMValueRef array, LLVMValueRef index) {
    return LLVMBuildLoad2(e->builder, LLVMGetElementType(LLVMGetAllocatedType(array)), array_item(e, array, index), "");
}

LLVMValueRef new_variable(Emitter *e, LLVMValueRef initial) {
    LLVMValueRef variable = new_slot(e, LLVMTypeOf(initial));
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
