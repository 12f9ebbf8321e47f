// Narrow weights. Each is a constant of codes and a small expression that decodes them, however the program has spelt
// that: as a cast from f16, as Paddle's dequantize_linear, or as --weights leaves it. A kernel packs the codes in its
// own layout, and takes the expression into its inner loop.
//
// The weights of any product count as a matrix. A conv's depth runs over its window and then its channels.
#pragma once

#include "passes/pass.h"

enum {
    DEPTH_LOOP,
    COLUMN_LOOP,
    GROUP_DEPTH = 32,   // of the weights that --weights gives one scale
    FEW_WEIGHTS = 4096, // whose size is not worth a thought
};

// Whether it is a matmul by one matrix or a conv of one group, in f32, with weights of a known size and columns to fill
// a vector.
bool is_dense_product(const Op *op);
// Its depth and its columns.
Shape matrix_extents(const Value *weights);
// An element of the matrix, as an expression of constants over the two loops; null if there is none.
const Expr *fixed_element(Value *weights);
// Weights of this shape, whose matrix has that element.
Value *build_weights(Builder *b, Shape extents, const Expr *element);

static inline bool is_gather(const Expr *node) { return node->kind == EXPR_LOAD && !load_offset(node); }
// Whether the op reads the value at positions that its data gives, as an embedding does.
bool gathers_from(const Op *op, const Value *value);
// Whether it is a large constant matrix that an op gathers from.
bool is_table(const Value *value);

// Rewrites the expressions of each op that gathers from the value.
void rewrite_gathers(Value *value, ExprRewrite *rewrite, void *context);
// Of an index, which may come from data.
const Expr *index_quotient(const Expr *index, int64_t divisor);

// Elements at hand.
typedef struct {
    const char *data;
    DType dtype;
    int64_t depth, columns, strides[2];
    const Expr *load; // of the same, over the two loops
} Matrix;
// False if the element cannot be computed now. What it has to compute lasts until unused data is released.
bool read_matrix(const Expr *element, Shape extents, Matrix *matrix);
// A column as f32.
void read_column(const Matrix *matrix, int64_t column, float *to);
// A constant at the start of the program, whose data is the caller's to fill in; null if there is no memory.
Value *build_blank(Module *module, DType dtype, Shape extents, void **data);

typedef struct {
    Shape extents;
    const Expr *code;   // an integer or a 16-bit float; or an f32, of a table that the product shares
    const Expr *decode; // in which expr_result is the code as f32
} Coding;
// False where the weights are plain f32, or not made of constants.
bool find_coding(Value *weights, Coding *coding);
// The most steps of the depth, from any multiple of that number on, over which the expression stays the same.
int64_t grain_of(const Expr *expr, const Dim *depth);

// The layout [panel, step, lane, run]. A step takes a `run` of the depth. With 4 bits, a byte holds two steps.
typedef struct {
    int64_t width, run;
    int64_t padding; // the depth is filled up to a multiple of this
    int64_t least_bits;
} Packing;

typedef struct {
    Value *tensor;
    Packing packing;
    int bits;
    int zero; // what is added to a stored integer, which has a sign if it has 8 bits
} Packed;

// Integers get as few bits as hold them. A table that they came from is read from the packed form from then on, so it
// is stored once. The tensor is null if they need over 8 bits, or cannot be computed now.
Packed pack_matrix(const Expr *element, Shape extents, Packing packing);
// The bits that pack_matrix would give such integers at the least, or 0 if it would fail.
int code_bits(const Expr *element, Shape extents);
// As f32, or in the float type that it is stored in.
const Expr *load_packed(Packed packed, const Expr *depth, const Expr *column);
// The coding's `decode` at a position, with its scales packed in panels of this width; null if that fails.
const Expr *packed_decode(const Coding *coding, int64_t width, const Dim *depth, const Dim *column);
