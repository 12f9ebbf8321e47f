// The parts of softmax and the norms that other ops are made of.
#pragma once

#include "ir/paddle/axes.h"
#include "ir/paddle/elementwise.h"

// Paddle's CPU kernels take no exponent below LEAST_EXPONENT.
typedef enum {
    FLOOR_NONE, // for ops that Paddle has on a GPU alone
    FLOOR_PLAIN,
    FLOOR_IN_VECTORS // by Paddle's vector code, where that applies; see floored_exponent
} Floor;

// Each gives the element at the point being computed of a tensor of the extents of `x`.
const Expr *softmax_along(Builder *b, Value *x, int axis, Floor floor);
const Expr *log_softmax_along(Builder *b, Value *x, int axis, Floor floor);

typedef struct {
    const Expr *element;
    Value *mean, *variance, *inverse_deviation; // these keep the axes, with extent 1
} Normalised;

// Over the axes from `first_axis` on. `scale` and `bias` have an element for each position along those, or are null.
typedef struct {
    int first_axis;
    bool centres; // or else it divides by the root mean square
    double epsilon;
    Value *scale, *bias;
} RowNorm;
Normalised normalise_rows(Builder *b, Value *x, RowNorm norm);

// Combines `x` with the element at `offset` of an operand of any rank, unless that is absent.
const Expr *apply_vector(ExprKind kind, const Expr *x, Value *vector, const Dim *offset);
// Operands `first` to `last` each hold `count` floats, if they are there.
MUST_CHECK bool require_vectors(Op *op, int first, int last, const Dim *count);
MUST_CHECK bool require_groups(Op *op, const Dim *channels, int64_t groups);
