// Matrix products, for the ops that are made of them.
#pragma once

#include "ir/paddle/family.h"

// As pd_op.matmul, in the dtype that the operands are computed in. A vector's missing axis stays, with extent 1.
Value *multiply_matrices(Builder *b, Value *x, bool transpose_x, Value *y, bool transpose_y);
