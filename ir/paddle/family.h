// What a family of ops is written with. Each file of this folder holds the inference functions and the lowerings that
// the rows of its table name; ir/infer.h describes the former.
//
// A lowering builds the op's first result and returns it, or null after an error. It has the result's extents, and may
// be of a wider dtype or differ in axes of extent 1; the pass casts and reshapes it. Further results are given to
// `set_lowered`. The operands are still the pd_op values, with all that inference knows about them.
#pragma once

#include "ir/core/core.h"
#include "ir/infer.h"

#define OP(id, name, operands, attributes, results, infer, lower)                                                      \
    bool infer(Op *op);                                                                                                \
    Value *lower(Builder *b, Op *op);
#include "ir/ops.def"
#undef OP

// The most tensors of a list that one map takes. A longer list is done in parts, which bounds the size of an
// expression.
enum { MAX_JOINED = 16 };

void set_lowered(Builder *b, Op *op, int index, Value *value);

// The loop indices over the op's first result.
static inline Shape result_indices(const Op *op) { return shape_indices(shape(result(op, 0)), 0); }
// A map that has the extents of the op's first result.
Value *map_result(Builder *b, const Op *op, const Expr *body);
// The element of `x` that is broadcast to the point being computed of a tensor of `extents`.
const Expr *load_broadcast(Value *x, Shape extents);
// The only element of `x`.
const Expr *load_scalar(Value *x);
// dims[index]
const Expr *pick_among(Module *module, int count, const Dim *const *dims, const Dim *index);
// A message for `expr_require`, naming the op.
const char *failure(const Op *op, const char *message);

// What broadcast_shapes has given for a verified op.
Shape broadcast_extents(Shape a, Shape b);
// The checked axis of a verified op.
int axis_in(Op *op, int64_t given, int rank);
const Dim *if_zero(const Dim *test, const Dim *then, const Dim *otherwise);
// The attribute `shape`, none of whose extents may be below `lowest`.
MUST_CHECK bool shape_attribute(Op *op, int64_t lowest, Shape *extents);
MUST_CHECK bool require_shape(Op *op, int index, Shape wanted);
// `what` names the value in the message.
MUST_CHECK bool require_shape_of(Op *op, const Value *value, Shape wanted, const char *what);
MUST_CHECK bool require_broadcasts_to(Op *op, const Value *value, Shape extents, const char *what);
// A result that holds positions among `count` elements, or numbers of them, must not wrap.
MUST_CHECK bool require_countable(Op *op, int result_index, const Dim *count);
// Gives the first result `extents`, and the dtype that the attribute `dtype` must name.
MUST_CHECK bool set_result_of_given_dtype(Op *op, Shape extents);
// For a function that serves several ops, of which only some have the flag.
static inline bool has_flag(const Op *op, const char *flag) { return attr_find(op, flag) && attr_bool(op, flag); }
static inline bool is_channels_last(const Op *op) {
    return attr_find(op, "data_format") && text_ends_with(attr_text(op, "data_format"), "C");
}
