// Writing one GPU kernel as CUDA C++, over kernels/cuda/prelude.cuh.
//
// Its parameters are the tensors p0, p1, ..., each followed by its size in bytes; the error word and its size; the
// launch's number and phase; an own kernel's integers n0, n1, ...; the symbols s0, s1, ...; and the bits of the scalars
// c0, c1, ... The symbols that it reads itself are r0, r1, ... The index along loop k is the variable xk.
#pragma once

#include "codegen/codegen.h"
#include "codegen/loop_nest.h"
#include "codegen/own_kernels.h"
#include "ir/core/own_reads.h"
#include "passes/cuda/tiles.h"

enum {
    WARP = 32,
    ACCESS_BYTES = 16, // the most that one thread loads or stores at once
};

struct Source {
    Arena *arena;
    const Instr *launch;
    KernelKinds kernels;
    const Op *op; // the launch's, or a member of it
    KernelInfo *kernel;
    const Link *link, *next_link; // within a chain
    VEC(char) text;
    int depth, names;
};

// A thread works on `lanes` consecutive steps along `axis`, of which there are `extent`. It starts at a multiple of
// `lanes`.
typedef struct {
    int axis, lanes;
    const Dim *extent;
    uint32_t idle_axes; // those merged into another loop, whose indices stay 0
} Lanes;

// Indents by the braces that lines open and close.
void line(Source *s, const char *format, ...) PRINTF_LIKE(2, 3);
// Booleans are stored as bytes.
const char *stored_type(DType dtype);
const char *literal(Source *s, DType dtype, Scalar value);
const char *dim_code(Source *s, const Dim *dim);

// Whether one thread can evaluate `expr` for all its lanes along one path of control.
bool suits_lanes(const Expr *expr, Lanes lanes);
// Whether each load that moves with the lanes, and along any of `axes`, is a single access. If it took several, each
// would touch all the sectors of the warp's data and use a part.
bool moves_whole_packs(const Expr *expr, Lanes lanes, uint32_t axes);
// Declares a Pack that holds the expression's value, and returns its name. An epilogue reads the Pack `result`.
// Where a check on the data fails, the value is zero.
const char *emit_pack(Source *s, const Expr *expr, Lanes lanes);
// The same for any expression: where the lanes cannot take one path, each is evaluated alone.
const char *emit_any_pack(Source *s, const Expr *expr, Lanes lanes);
// Stores a Pack in the result, at an offset that its lanes follow.
void store_pack(Source *s, const char *offset, const char *pack, int lanes);
// The same, at the point being computed.
void store_here(Source *s, const char *pack, int lanes);

// The operand in the type of the op's factors, if that has 16 bits.
const Expr *as_factor(const Op *op, const Expr *element);
// The greatest power of two, up to `most`, that divides the count.
int dividing_lanes(int64_t count, int most);
typedef struct {
    Lanes lanes;
    bool is_downwards;
} Reading;
// For a matrix whose rows have a constant `width` in the loop `along`, and follow one another in the loop `down`.
Reading choose_reading(const Expr *element, int along, const Dim *width, int down);
const char *reading_code(Source *s, Reading reading);

// The whole of a cuda.tiled_conv, or of a group of convs.
void emit_chain(Source *s);
// Applies the epilogue to the Pack `sums`, along the last axis, and stores that in the result or for the next link.
void store_sums(Source *s, int lanes);

// A warp covers `rows` steps of the nest's `loop`, and the rest of its width along the innermost one.
typedef struct {
    int loop, rows;
} WarpTile;
// For a map that stores `value` at `place`, an element to a thread.
WarpTile choose_warp_tile(const Nest *nest, const Expr *value, const Expr *place);

// Sets the index of each loop from the number of a step through them all.
void set_indices(Source *s, const Nest *nest, const char *step);
// The loops over the axes of `extents` whose bits are set, merged as far as all the op's expressions allow.
Nest nest_over(Source *s, Shape extents, int first_axis, uint32_t axes);
Nest result_nest(Source *s, uint32_t axes);
const Dim *steps_of(const Source *s, const Nest *nest);
void ask_for_blocks(Source *s, const Dim *tasks, int tasks_per_block);
const char *combiner_code(Source *s, Reduction r);
const char *identity_code(Source *s, Reduction r);
// A thread for each Pack of the result: maps, and reductions over small windows.
void emit_elements(Source *s, const Expr *value, const Reduction *r);
void emit_gpu_scan(Source *s);
void emit_gpu_sort(Source *s);
void emit_gpu_scatter(Source *s);
void emit_gpu_sieve(Source *s);

void include_own_source(Source *program, const OwnKernel *own);
void call_own_kernel(Source *s, const OwnKernel *own);

// The whole kernel but for its name: the text starts at its parameters. Constants other than `kernel->scalars`
// are literals.
const char *cuda_kernel_text(Arena *arena, const Instr *launch, KernelKinds kernels, KernelInfo *kernel);
