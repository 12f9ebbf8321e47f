// What a template is told about the op that it runs. Most fields are constants by the time it is optimised.
#pragma once

// `rows` are the result's elements without its last axis: pixels, or the rows of one matrix among `batches`.
// `depth` and `columns` count the input and output channels of one group.
// `pitch` is the distance between the input's rows or pixels.
// A step of a tile makes so many `prefetches` of the next panel, and moves on through that at a `pace` that the kernel
// sets. `is_whole` says that a last, short tile is not worth code of its own.
// clang-format off
#define PROBLEM_FIELDS(X) \
    X(tile_rows) X(tile_columns) X(batches) X(rows) X(groups) X(depth) X(columns) X(is_pointwise) X(in_height) \
    X(in_width) X(out_height) X(out_width) X(window_height) X(window_width) X(stride_y) X(stride_x) X(dilation_y) \
    X(dilation_x) X(pad_top) X(pad_left) X(prefetches) X(is_whole) X(pitch) X(pace)
// clang-format on
