// Element types, and single elements of them.
#pragma once

#include "ir/support.h"

// identifier, short name, long name, bytes
#define DTYPES(X)                                                                                                      \
    X(BOOL, "b", "bool", 1)                                                                                            \
    X(U8, "u8", "uint8", 1)                                                                                            \
    X(I8, "i8", "int8", 1)                                                                                             \
    X(I16, "i16", "int16", 2)                                                                                          \
    X(I32, "i32", "int32", 4)                                                                                          \
    X(I64, "i64", "int64", 8)                                                                                          \
    X(F16, "f16", "float16", 2)                                                                                        \
    X(BF16, "bf16", "bfloat16", 2)                                                                                     \
    X(F32, "f32", "float32", 4)                                                                                        \
    X(F64, "f64", "float64", 8)

typedef enum {
    DT_NONE,
#define X(id, ...) DT_##id,
    DTYPES(X)
#undef X
} DType;

const char *dtype_name(DType dtype);
int dtype_size(DType dtype);
// Either spelling, or DT_NONE.
DType dtype_from_name(const char *name);
// The same for the parts of a complex dtype.
DType dtype_of_parts(const char *name);

static inline bool dtype_is_float(DType dtype) { return dtype >= DT_F16; }
static inline bool dtype_is_half(DType dtype) { return dtype == DT_F16 || dtype == DT_BF16; }
static inline bool dtype_is_signed(DType dtype) { return dtype >= DT_I8; }
static inline bool dtype_is_index(DType dtype) { return dtype == DT_I32 || dtype == DT_I64; }
// The 16-bit floats are storage types; arithmetic on them is done in f32.
static inline DType dtype_computed(DType dtype) { return dtype_is_half(dtype) ? DT_F32 : dtype; }

// One element, widened: `real` for the float types and `integer` for the others.
typedef union {
    int64_t integer;
    double real;
} Scalar;

// Integers wrap and floats round to nearest. A float becomes an integer by truncation, saturating at 32 bits (64 for
// i64) with NaN as the lowest value, and then wraps.
Scalar scalar_convert(Scalar value, DType from, DType to);
Scalar scalar_load(const void *data, int64_t index, DType dtype);
void scalar_store(void *data, int64_t index, DType dtype, Scalar value);
