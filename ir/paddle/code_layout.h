// Where Paddle's weight_quantize puts the code of each element of a [K, N] matrix. Its result has the extents
// [N * bits / 8, K] whatever the order, and the first of two codes in a byte has the low bits.
#pragma once

#include "ir/ir.h"

typedef enum {
    ORDER_TRANSPOSED, // [N, K], with signed codes
    ORDER_SM70, // [K, N], with the even columns of each 32 bits before the odd; codes are raised by half their range
    ORDER_SM75, // tiles of 64 rows for the tensor cores; codes are raised likewise
} CodeOrder;

typedef struct {
    CodeOrder order;
    int bits;
    const Dim *rows, *columns;
} CodeLayout;

// The rows and the columns must be multiples of these.
int row_multiple(CodeLayout layout);
int column_multiple(CodeLayout layout);

// These count in codes, and each undoes the other.
const Dim *code_offset(CodeLayout layout, Shape position);
Shape code_position(CodeLayout layout, const Dim *offset);
