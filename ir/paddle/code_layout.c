// Each order cuts the row and the column into digits, and arranges those.
#include "ir/paddle/code_layout.h"

enum { ROW, COLUMN, TILE_ROWS = 64, MAX_DIGITS = 6 };

// index / unit % base. A base of 0 takes all that is left.
typedef struct {
    int axis, unit, base;
} Digit;

// The most significant comes first.
typedef struct {
    int count;
    Digit items[MAX_DIGITS];
} Digits;

static Digits digits_of(CodeLayout layout) {
    int pairs = 16 / layout.bits; // of codes in 32 bits
    if (layout.order == ORDER_TRANSPOSED)
        return (Digits){2, {{COLUMN, 1, 0}, {ROW, 1, 0}}};
    if (layout.order == ORDER_SM70)
        return (Digits){4, {{ROW, 1, 0}, {COLUMN, 2 * pairs, 0}, {COLUMN, 1, 2}, {COLUMN, 2, pairs}}};
    return (Digits){6,
                    {{COLUMN, pairs, 0},
                     {ROW, TILE_ROWS, 0},
                     {COLUMN, 1, pairs},
                     {ROW, 8 * pairs, TILE_ROWS / (8 * pairs)},
                     {ROW, 1, 8},
                     {ROW, 8, pairs}}};
}

static int greatest_unit(CodeLayout layout, int axis) {
    Digits digits = digits_of(layout);
    int unit = 1;
    for (int i = 0; i < digits.count; i++)
        if (digits.items[i].axis == axis && !digits.items[i].base)
            unit = digits.items[i].unit;
    return unit;
}

int row_multiple(CodeLayout layout) { return greatest_unit(layout, ROW); }

int column_multiple(CodeLayout layout) { return greatest_unit(layout, COLUMN); }

static const Dim *base_of_digit(CodeLayout layout, Digit digit) {
    const Dim *whole = digit.axis == ROW ? layout.rows : layout.columns;
    return digit.base ? dim_like(whole, digit.base) : dim_over(whole, digit.unit);
}

const Dim *code_offset(CodeLayout layout, Shape position) {
    Digits digits = digits_of(layout);
    const Dim *offset = dim_like(layout.rows, 0);
    for (int i = 0; i < digits.count; i++) {
        Digit digit = digits.items[i];
        const Dim *value = dim_over(position.dims[digit.axis], digit.unit), *base = base_of_digit(layout, digit);
        offset = dim_add(dim_mul(offset, base), digit.base ? dim_mod(value, base) : value);
    }
    return offset;
}

Shape code_position(CodeLayout layout, const Dim *offset) {
    Digits digits = digits_of(layout);
    Shape bases = {0}, position = SHAPE(dim_like(offset, 0), dim_like(offset, 0));
    for (int i = 0; i < digits.count; i++)
        shape_append(&bases, base_of_digit(layout, digits.items[i]));
    Shape values = shape_position(bases, offset);
    for (int i = 0; i < digits.count; i++) {
        Digit digit = digits.items[i];
        position.dims[digit.axis] = dim_add(position.dims[digit.axis], dim_times(values.dims[i], digit.unit));
    }
    return position;
}
