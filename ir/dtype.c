#include "ir/dtype.h"

#include <math.h>

static const struct {
    const char *name, *long_name;
    int size;
} table[] = {{"none", "", 0},
#define X(id, ...) {__VA_ARGS__},
             DTYPES(X)
#undef X
};

const char *dtype_name(DType dtype) { return table[dtype].name; }

int dtype_size(DType dtype) { return table[dtype].size; }

DType dtype_from_name(const char *name) {
    for (int i = 1; i < COUNT(table); i++)
        if (text_equal(name, table[i].name) || text_equal(name, table[i].long_name))
            return (DType)i;
    return DT_NONE;
}

DType dtype_of_parts(const char *name) {
    return text_is_one_of(name, "c64 complex64") ? DT_F32 : text_is_one_of(name, "c128 complex128") ? DT_F64 : DT_NONE;
}

typedef union {
    float real;
    uint32_t bits;
} FloatBits;

__extension__ typedef _Float16 Half;

static uint16_t bf16_bits(float value) {
    uint32_t bits = (FloatBits){.real = value}.bits;
    return isnan(value) ? 0x7fff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static float bf16_value(uint16_t bits) { return (FloatBits){.bits = (uint32_t)bits << 16}.real; }

static int64_t truncate_real(double value, DType to) {
    int64_t highest = to == DT_I64 ? INT64_MAX : INT32_MAX, lowest = -highest - 1;
    if (isnan(value) || value <= (double)lowest)
        return lowest;
    return value >= (double)highest ? highest : (int64_t)value;
}

Scalar scalar_convert(Scalar value, DType from, DType to) {
    bool real = dtype_is_float(from);
    if (to == DT_F64)
        return (Scalar){.real = real ? value.real : (double)value.integer};
    if (dtype_is_float(to)) {
        float single = real ? (float)value.real : (float)value.integer;
        return (Scalar){.real = to == DT_F32 ? single : to == DT_F16 ? (Half)single : bf16_value(bf16_bits(single))};
    }
    if (to == DT_BOOL)
        return (Scalar){real ? value.real != 0 : value.integer != 0};
    int64_t whole = real ? truncate_real(value.real, to) : value.integer;
    switch (to) {
    case DT_U8: return (Scalar){(uint8_t)whole};
    case DT_I8: return (Scalar){(int8_t)whole};
    case DT_I16: return (Scalar){(int16_t)whole};
    case DT_I32: return (Scalar){(int32_t)whole};
    default: return (Scalar){whole};
    }
}

Scalar scalar_load(const void *data, int64_t index, DType dtype) {
    switch (dtype) {
    case DT_BOOL: return (Scalar){((const uint8_t *)data)[index] != 0};
    case DT_U8: return (Scalar){((const uint8_t *)data)[index]};
    case DT_I8: return (Scalar){((const int8_t *)data)[index]};
    case DT_I16: return (Scalar){((const int16_t *)data)[index]};
    case DT_I32: return (Scalar){((const int32_t *)data)[index]};
    case DT_F16: return (Scalar){.real = ((const Half *)data)[index]};
    case DT_BF16: return (Scalar){.real = bf16_value(((const uint16_t *)data)[index])};
    case DT_F32: return (Scalar){.real = ((const float *)data)[index]};
    case DT_F64: return (Scalar){.real = ((const double *)data)[index]};
    default: return (Scalar){((const int64_t *)data)[index]};
    }
}

void scalar_store(void *data, int64_t index, DType dtype, Scalar value) {
    switch (dtype) {
    case DT_F16: ((Half *)data)[index] = (Half)value.real; break;
    case DT_BF16: ((uint16_t *)data)[index] = bf16_bits((float)value.real); break;
    case DT_F32: ((float *)data)[index] = (float)value.real; break;
    default: // the low bytes come first on both architectures
        memcpy((char *)data + index * dtype_size(dtype), &value, (size_t)dtype_size(dtype));
    }
}
