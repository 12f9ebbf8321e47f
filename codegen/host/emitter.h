// Building one host kernel as LLVM IR.
//
// Vector code is emitted directly, not left to LLVM's vectoriser: an expression is emitted for several consecutive
// steps of one loop at once. A part that does not vary along that loop stays scalar, and a part that cannot be done as
// a vector is done lane by lane.
#pragma once

#include "codegen/codegen.h"

#include <llvm-c/Core.h>

typedef struct {
    Module *module;
    const CpuTarget *cpu;
    const Instr *launch;
    const Op *op;
    KernelInfo *kernel;
    const Expr *place; // a load that says where each element of the result is stored
    LLVMContextRef context;
    LLVMModuleRef unit;
    LLVMBuilderRef builder;
    LLVMValueRef function; // its first parameter is the kernel's arguments
    LLVMTypeRef i64, pointer;
    Arena scratch; // freed once the kernel is built
} Emitter;

// Where an expression is evaluated: at these indices, and for `lanes` steps along `axis` from there.
typedef struct {
    LLVMValueRef indices[MAX_AXES];
    int axis, lanes;
    LLVMValueRef result; // for EXPR_RESULT
} Point;

// emit_support.c
void begin_function(Emitter *e, const char *name, LLVMTypeRef returned, LLVMTypeRef *parameters, int count);
void add_attribute(Emitter *e, LLVMValueRef function, LLVMAttributeIndex index, const char *name, uint64_t value);
LLVMValueRef int64(Emitter *e, int64_t value);
// Booleans are i1 and 16-bit floats i16. One lane is a scalar.
LLVMTypeRef value_type(Emitter *e, DType dtype, int lanes);
int lanes_of(LLVMValueRef value);
LLVMValueRef splat(Emitter *e, LLVMValueRef value, int lanes);
LLVMValueRef lane_of(Emitter *e, LLVMValueRef value, int lane);
// Adds a lane to `vector`, which is null at first.
LLVMValueRef with_lane(Emitter *e, LLVMValueRef vector, int lanes, int lane, LLVMValueRef value);
LLVMValueRef scalar_constant(Emitter *e, DType dtype, Scalar value);
// An intrinsic that is overloaded on the type of its first argument.
LLVMValueRef call_intrinsic(Emitter *e, const char *name, LLVMValueRef *args, int count);
LLVMValueRef new_variable(Emitter *e, LLVMValueRef initial);
LLVMValueRef variable_value(Emitter *e, LLVMValueRef variable);

typedef struct {
    LLVMValueRef index, step;
    LLVMBasicBlockRef head, exit;
} Loop;
Loop loop_begin(Emitter *e, LLVMValueRef from, LLVMValueRef to, int64_t step);
void loop_leave_unless(Emitter *e, Loop loop, LLVMValueRef condition);
void loop_end(Emitter *e, Loop loop);

typedef struct {
    LLVMBasicBlockRef otherwise, join, then_end;
    LLVMValueRef then_value;
} Branch;
// The values of the two sides may both be null.
Branch branch_begin(Emitter *e, LLVMValueRef condition);
void branch_else(Emitter *e, Branch *branch, LLVMValueRef then_value);
LLVMValueRef branch_end(Emitter *e, Branch *branch, LLVMValueRef else_value);

// emit_math.c: operands have the same number of lanes.
LLVMValueRef emit_cast(Emitter *e, LLVMValueRef x, DType from, DType to);
LLVMValueRef emit_unary(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef x);
LLVMValueRef emit_binary(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef a, LLVMValueRef b);

// emit_expr.c
LLVMValueRef emit_dim(Emitter *e, const Point *point, const Dim *dim);
// With the point's number of lanes.
LLVMValueRef emit_expr(Emitter *e, const Point *point, const Expr *expr);
LLVMValueRef address_of(Emitter *e, const Value *tensor, LLVMValueRef offset);
LLVMValueRef load_elements(Emitter *e, const Value *tensor, LLVMValueRef offset, int lanes);
void store_result(Emitter *e, LLVMValueRef offset, LLVMValueRef value);

// Calls `step` to cover [from, to) along `axis`, `width` lanes at a time, and then the rest. The spans of one axis
// must start at multiples of `width` and end at one or at `extent`, which tells how long a rest can be.
typedef void SpanStep(Emitter *e, const Point *point, void *context);
typedef struct {
    int axis, width;
    LLVMValueRef from, to;
    const Dim *extent;
} Span;
void emit_span(Emitter *e, Point point, Span span, SpanStep *step, void *context);

// These define the function `kernel`: by generating its loops, or by completing the template that `unit` holds.
void emit_loop_kernel(Emitter *e);
void bind_template(Emitter *e, const KernelKind *kind);
