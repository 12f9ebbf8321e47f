// What the template of products on dot instructions agrees on with its description.
#pragma once

// Each lane of an instruction sums a run of products, whose `factors` are of one of the kinds below.
// If the kernel `rounds`, its input is f32, and each group of a row gets a scale of its own. Otherwise it is bf16's
// f32, or i8 with a `border` code for the padding, of which the kernel `flips` the sign bit for x86's bytes. The
// weights have `bits`, and lack their `zero`. A row has so many `steps`, and takes `row_bytes` when it is staged.
// clang-format off
#define OWN_FIELDS(X) \
    X(factors) X(has_dots) X(is_split) X(pairs) X(rounds) X(border) X(flips) X(bits) X(zero) X(steps) \
    X(row_bytes) X(block_tiles) X(may_be_single)
// clang-format on

enum { WORDS, BYTES, BF16_PAIRS };
// Inputs are staged so many at a time, or half as many if that fits a pixel; the second is where they are rounded.
enum { PIECE = 16, GROUP = 32 };
