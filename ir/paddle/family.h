// What a family of ops is written with. Each file of this folder holds inference functions and lowerings, and ends
// with the OP rows that name them. ir/infer.h describes the former, and ir/signature.h the rows.
//
// A lowering builds the op's first result and returns it, or null after an error. It has the result's extents, and may
// be of a wider dtype or differ in axes of extent 1; the pass casts and reshapes it. Further results are given to
// `set_lowered`. The operands are still the pd_op values, with all that inference knows about them.
#pragma once

#include "ir/core/core.h"
#include "ir/infer.h"
#include "ir/paddle/declared.h"

// Further traits. Those up to TESTS_TRUTH tell lost_digits.c what becomes of a number.
enum {
    COPIES_FIRST = FIRST_SOURCE_TRAIT,            // the elements of its first operand are passed on as they are
    COPIES_ALL = FIRST_SOURCE_TRAIT << 1,         // those of all are
    COPIES_ATTRIBUTE = FIRST_SOURCE_TRAIT << 2,   // a number among its attributes is
    IGNORES_ELEMENTS = FIRST_SOURCE_TRAIT << 3,   // it reads only the extents of its first operand
    IS_ARITHMETIC = FIRST_SOURCE_TRAIT << 4,      // a whole result depends on the last digits
    COMPARES = FIRST_SOURCE_TRAIT << 5,           //
    TESTS_TRUTH = FIRST_SOURCE_TRAIT << 6,        // it tells only 0 from the rest
    HAS_DEPTH = FIRST_SOURCE_TRAIT << 7,          // its window has three axes
    COMMUTES = FIRST_SOURCE_TRAIT << 8,           // its two operands may change places
    MAY_DRAW = (unsigned)FIRST_SOURCE_TRAIT << 9, // random numbers
};

// The ops that some code tells from others.
extern const OpKind OP_ADD[1], OP_AFFINE_CHANNEL[1], OP_ARANGE[1], OP_ARRAY_REMOVE[1], OP_ARRAY_WRITE[1], OP_ASSERT[1],
    OP_ASSIGN[1], OP_ASSIGN_OUT[1], OP_ASSIGN_VALUE[1], OP_BADDBMM[1], OP_BATCH_NORM[1], OP_CAST[1], OP_CLIP[1],
    OP_COMBINE[1], OP_CONCAT[1], OP_CONV2D_TRANSPOSE[1], OP_CONV3D_TRANSPOSE[1], OP_COPYSIGN[1], OP_CREATE_ARRAY[1],
    OP_CUMPROD[1], OP_DATA[1], OP_DEPTHWISE_CONV2D_TRANSPOSE[1], OP_DEQUANTIZE_LINEAR[1], OP_DIAG[1], OP_DIVIDE[1],
    OP_EINSUM[1], OP_EQUAL[1], OP_EXPAND[1], OP_EXPAND_AS[1], OP_EYE[1], OP_FEED[1], OP_FETCH[1], OP_FILL[1],
    OP_FLOOR_DIVIDE[1], OP_FOLD[1], OP_FULL[1], OP_FULL_INT_ARRAY[1], OP_FULL_LIKE[1], OP_FUSED_LAYER_NORM[1],
    OP_FUSED_RMS_NORM[1], OP_GATHER[1], OP_IF[1], OP_INTERP_ANTIALIAS[1], OP_KTHVALUE[1], OP_LOGCUMSUMEXP[1],
    OP_LP_POOL2D[1], OP_MASKED_FILL[1], OP_MATRIX_NMS[1], OP_MAXIMUM[1], OP_MEDIAN[1], OP_MESHGRID[1], OP_MINIMUM[1],
    OP_MULTIPLY[1], OP_NOT_EQUAL[1], OP_ONE_HOT[1], OP_PAD[1], OP_PARAMETER[1], OP_PIXEL_SHUFFLE[1],
    OP_PIXEL_UNSHUFFLE[1], OP_PSROI_POOL[1], OP_QUANTIZE_LINEAR[1], OP_REMAINDER[1], OP_REPEAT_INTERLEAVE[1],
    OP_RESHAPE[1], OP_RMS_NORM[1], OP_ROI_POOL[1], OP_SEQUENCE_MASK[1], OP_SET_PARAMETER[1], OP_SET_VALUE[1],
    OP_SET_VALUE_WITH_TENSOR[1], OP_SHADOW_OUTPUT[1], OP_SHAPE[1], OP_SHARE_DATA[1], OP_SLICE[1], OP_SLICE_ARRAY[1],
    OP_SLICE_ARRAY_DENSE[1], OP_SPLIT[1], OP_SPLIT_WITH_NUM[1], OP_STACK[1], OP_STD[1], OP_STRIDED_SLICE[1],
    OP_SUBTRACT[1], OP_TEMPORAL_SHIFT[1], OP_TOPK[1], OP_TRIL[1], OP_TRIL_INDICES[1], OP_TRUNC_DIVIDE[1], OP_UNBIND[1],
    OP_UNFOLD[1], OP_UNIQUE[1], OP_UNPACK[1], OP_UNSTACK[1], OP_WHERE[1], OP_WHILE[1], OP_YIELD[1];
// Those on complex values.
extern const OpKind OP_AS_COMPLEX[1], OP_AS_REAL[1], OP_COMPLEX[1], OP_CONJ[1], OP_IMAG[1];
// The functions that serve ops of several files.
Inference infer_empty, infer_input, infer_number_function, infer_real_function, infer_reshape, infer_softmax,
    infer_unsplit;
Lowering lower_contents, lower_input, lower_reshape;

// Parts of attribute lists.
#define DROPOUT_MODE "downgrade_in_infer|downscale_in_infer|upscale_in_train=downgrade_in_infer"
#define NORMALIZATION "normalization:backward|ortho|forward=backward"
#define QUANTISED_OUTPUT "quant_round_type:int=1 quant_max_bound:real=127 quant_min_bound:real=-127"

// contents.c
void follow_elements(Op *op);
bool has_known_elements(const Value *value);
// Shape arithmetic stays small. Anything else must wrap as a tensor does, so it is left to run as one.
bool is_modest(const Dim *dim);

// The integers that an operand holds, as a tensor or a list. Those that inference does not know are read at run time.
MUST_CHECK bool operand_integers(Op *op, int index, Shape *integers);
// The same, where there may be more than a tensor has axes.
enum { MAX_LISTED = 256 };
MUST_CHECK bool operand_integer_list(Op *op, int index, Dims *integers);
// Has the run read a value that has no contents, which must be a fixed number of i32 or i64.
void read_contents(Value *value);
// As operand_integers, where they decide a rank or an axis and so must be known now.
MUST_CHECK bool operand_constants(Op *op, int index, Shape *integers);
MUST_CHECK bool operand_axis(Op *op, int index, int rank, int *axis);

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

// As pd_op.matmul, in the dtype that the operands are computed in. A vector's missing axis stays, with extent 1.
Value *multiply_matrices(Builder *b, Value *x, bool transpose_x, Value *y, bool transpose_y);

// Makes `list` an empty list, to which `add_list_item` appends. Inferring again gives the same items.
void begin_list(Value *list);
void add_list_item(Value *list, DType dtype, Shape extents);
// What used the list is lowered already, and uses its items instead. So the list itself needs no value, and a lowering
// whose first result is a list returns that.
void set_lowered_item(Value *list, int index, Value *value);
