// What the ops share that read or write at positions that come from data.
#pragma once

#include "ir/paddle/family.h"

// A place in a tensor: an i64 for each axis.
typedef struct {
    const Expr *at[MAX_RANK];
} Position;

Position position_of(Shape at);
// `at`, but with `index` along `axis`.
Position position_with(Shape at, int axis, const Expr *index);
static inline const Expr *load_from(Value *x, Position position) { return expr_gather(x, position.at); }
// `x` at `at`, but with `index` along `axis`.
const Expr *load_picked(Value *x, Shape at, int axis, const Expr *index);
static inline const Expr *load_item(Value *vector, const Expr *index) { return expr_gather(vector, &index); }
const Expr *offset_within(Module *module, Shape extents, Position position);
// Along `axis`, the position of the element at `offset`.
const Expr *coordinate_of(const Expr *offset, Shape extents, int axis);
// `options[index]`, all of which are evaluated.
const Expr *pick_option(const Dim *index, int count, const Expr *const *options);

// The run fails unless the index lies on an axis of `size`. For the second, a negative index counts from the end.
const Expr *natural_index(const Op *op, const Expr *index, const Dim *size);
const Expr *signed_index(const Op *op, const Expr *index, const Dim *size);
// Element `i` of a list of indices: a scalar, a vector, or a matrix of one column.
const Expr *listed_index(Value *indices, const Dim *i);
// Where `at` lies in `x`, if its first axes choose a row of `indices`, which gives the first axes of `x`.
Position indexed_position(const Op *op, Value *x, Value *indices, Shape at);

// The one integer that an operand holds.
MUST_CHECK bool operand_integer(Op *op, int index, const Dim **integer);
MUST_CHECK bool require_indices(Op *op, int index);
MUST_CHECK bool require_index_list(Op *op, int index);
MUST_CHECK bool require_result_rank(Op *op, int rank);
// The extents that the rows of operand 1 pick from operand 0.
MUST_CHECK bool indexed_shape(Op *op, Shape *extents);
// Each axis of operand 1 but `except` must be no longer than the same axis of operand `other`.
MUST_CHECK bool require_indices_within(Op *op, int other, int except);
// `own` must broadcast to `target`, though it may have more leading axes of extent 1.
MUST_CHECK bool require_expands_to(Op *op, Shape own, Shape target);
// The element of such a tensor for `at` within `target`.
const Expr *load_expanded(Value *x, Shape target, Shape at);

static inline Value *build_flat(Builder *b, Value *x) { return build_view(b, x, SHAPE(element_count(x))); }
// Binds `symbol` to the value of `number`, which uses no loop.
void build_binding(Builder *b, const Dim *symbol, const Expr *number);
// The offsets of the elements of `flags` that are not zero, in order. It binds the symbol `count` to their number.
Value *build_selection(Builder *b, Value *flags, const Dim *count);
// For each element of `values`, how many elements of the `sorted` row are below it, or with `or_equal` not above it.
// `sorted` is one row, or has one for each row of `values`. NaN is above all.
Value *build_search(Builder *b, Value *sorted, Value *values, bool or_equal);
// Runs of the given `lengths` lie end to end. The first is their sum, and fails on a negative one; the second gives
// the run that each of the `total` places is in.
const Expr *build_total_length(Builder *b, const Op *op, Value *lengths);
Value *build_owners(Builder *b, Value *lengths, const Dim *total);
