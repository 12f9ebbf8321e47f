// Building one host kernel as LLVM IR.
//
// Vector code is emitted directly, not left to LLVM's vectoriser: an expression is emitted for several consecutive
// steps of one loop at once. A part that does not vary along that loop stays scalar.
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
    bool is_shifted;   // it counts from the element that the kernel's first integer gives
    LLVMContextRef context;
    LLVMModuleRef unit;
    LLVMBuilderRef builder;
    LLVMValueRef function; // its first parameter is the kernel's arguments
    LLVMTypeRef i64, pointer;
    Arena scratch; // freed once the kernel is built
} Emitter;

// A kernel's arguments are its tensors, its integers, its symbols and its scalars.
static inline int first_symbol(const Emitter *e) { return e->op->operands.count + 1 + e->kernel->integers.count; }

typedef struct {
    const void *node; // an Expr or an Atom
    LLVMValueRef value;
} Known;
typedef VEC(Known) Knowns;

// Where an expression is evaluated: at these indices, and for `lanes` steps along `axis` from there.
typedef struct {
    LLVMValueRef indices[MAX_AXES];
    int axis, lanes;
    LLVMValueRef result; // for EXPR_RESULT
    LLVMValueRef mask;   // the lanes that exist, of which there is one at least; null for all
    Knowns given;        // parts of the expression that the caller has computed
} Point;

// emit_support.c
void begin_function(Emitter *e, const char *name, LLVMTypeRef returned, LLVMTypeRef *parameters, int count);
void begin_kernel_function(Emitter *e);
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
LLVMValueRef call_overloaded(Emitter *e, const char *name, LLVMTypeRef types[2], LLVMValueRef *args, int count);
// Stack memory, which is undefined at first.
LLVMValueRef new_array(Emitter *e, LLVMTypeRef element, int count);
LLVMValueRef array_item(Emitter *e, LLVMValueRef array, LLVMValueRef index);
LLVMValueRef array_value(Emitter *e, LLVMValueRef array, LLVMValueRef index);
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

// emit_shuffles.c
// 0, step, 2 * step and so on.
LLVMValueRef ramp(Emitter *e, DType dtype, int lanes, int64_t step);
// The mask of the lanes whose numbers are below `count`, which is any i64.
LLVMValueRef first_lanes(Emitter *e, LLVMValueRef count, int lanes);
LLVMValueRef any_lane(Emitter *e, LLVMValueRef mask);
// Lane `i` is lane `picks[i]` of the vectors laid end to end.
LLVMValueRef pick_lanes(Emitter *e, const LLVMValueRef *vectors, int count, const int *picks, int lanes);
LLVMValueRef lane_range(Emitter *e, LLVMValueRef vector, int first, int lanes);
// The first lane of each vector, then the second of each, and so on.
LLVMValueRef interleave(Emitter *e, const LLVMValueRef *vectors, int count);
// With both cut into runs of `run` lanes, exchanges the odd runs of `a` for the even ones of `b`.
void exchange_runs(Emitter *e, LLVMValueRef *a, LLVMValueRef *b, int run);
// As many vectors as each has lanes, which is a power of two.
void transpose_vectors(Emitter *e, LLVMValueRef *vectors, DType dtype);

// math/operations.c: operands have the same number of lanes.
LLVMValueRef emit_cast(Emitter *e, LLVMValueRef x, DType from, DType to);
LLVMValueRef emit_unary(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef x);
LLVMValueRef emit_binary(Emitter *e, ExprKind kind, DType dtype, LLVMValueRef a, LLVMValueRef b);

// emit_dim.c: at the point's first lane.
LLVMValueRef emit_dim(Emitter *e, const Point *point, const Dim *dim);

// emit_expr.c
// With the point's number of lanes.
LLVMValueRef emit_expr(Emitter *e, const Point *point, const Expr *expr);
// What they have in common is computed once.
void emit_exprs(Emitter *e, const Point *point, int count, const Expr *const *exprs, LLVMValueRef *values);

// emit_memory.c
void find_place(Emitter *e);
LLVMValueRef load_argument(Emitter *e, LLVMTypeRef type, int index);
LLVMValueRef address_of(Emitter *e, const Value *tensor, LLVMValueRef offset);
// Asks the first or the second level of cache for `count` elements, which need not exist.
void prefetch(Emitter *e, const Value *tensor, LLVMValueRef offset, int64_t count, int level);
LLVMValueRef load_elements(Emitter *e, const Value *tensor, LLVMValueRef offset, int lanes);
void store_result(Emitter *e, LLVMValueRef offset, LLVMValueRef value);
// Only the lanes of `mask`, unless that is null.
void store_masked(Emitter *e, LLVMValueRef offset, LLVMValueRef value, LLVMValueRef mask);
// The point's lanes, each at its own offset.
void store_lanes(Emitter *e, const Point *point, const Dim *offset, LLVMValueRef value);

// emit_rows.c
// Calls `step` to cover [from, to) along `axis`, `width` lanes at a time, and then the rest. The spans of one axis
// must start at multiples of `width` and end at one or at `extent`, which tells how long a rest can be.
typedef void SpanStep(Emitter *e, const Point *point, void *context);
typedef struct {
    int axis, width;
    LLVMValueRef from, to;
    const Dim *extent;
} Span;
void emit_span(Emitter *e, Point point, Span span, SpanStep *step, void *context);
// The same for a step that heeds the point's mask: a rest of open length is then no loop over single elements.
void emit_masked_span(Emitter *e, Point point, Span span, SpanStep *step, void *context);

// These fill `unit`: with the function `kernel` as generated loops, or with the functions that a template leaves open.
void emit_loop_kernel(Emitter *e);
void bind_template(Emitter *e, const KernelKind *kind, LLVMModuleRef template);
