// Ops that exchange an image's channels with each other, with its pixels, or with those of neighbouring frames.
#include "ir/paddle/indexing.h"
#include "ir/paddle/window.h"

// An image's extents, or a position in it, whatever its layout.
typedef struct {
    const Dim *batch, *channel, *row, *column;
} Image;

static Image image_of(const Op *op, Shape s) {
    return (Image){s.dims[0], channel_of(op, s), spatial_of(op, s).dims[0], spatial_of(op, s).dims[1]};
}

static Shape in_layout(const Op *op, Image image) {
    return image_shape(op, image.batch, image.channel, SHAPE(image.row, image.column));
}

// It is the first attribute of each.
static const char *factor_name(const Op *op) { return signature_name(&op->module->arena, op->kind->attributes, 0); }

static const Dim *factor_of(const Op *op) { return constant(op, attr_int(op, factor_name(op))); }

static bool divide(Op *op, const Dim **size, const Dim *factor) {
    const Dim *whole = *size;
    *size = dim_div(whole, factor);
    const char *message = module_text(op->module, "an extent of {0} does not divide by %s", dim_text(factor));
    return require_equal(op, whole, dim_mul(*size, factor), message);
}

static bool infer_shuffle(Op *op) {
    const Dim *factor = factor_of(op);
    if (dim_value(factor) < 1 || dim_value(factor) > INT32_MAX)
        return op_error(op, "attribute '%s' is %ld, but must be from 1 to 2^31", factor_name(op), dim_value(factor));
    if (!require_rank(op, 0, 4, 4))
        return false;
    Image x = image_of(op, shape(operand(op, 0))), out = x;
    bool divides;
    if (op->kind == OP_PIXEL_SHUFFLE) {
        out = (Image){x.batch, x.channel, dim_mul(x.row, factor), dim_mul(x.column, factor)};
        divides = divide(op, &out.channel, dim_mul(factor, factor));
    } else if (op->kind == OP_PIXEL_UNSHUFFLE) {
        out.channel = dim_mul(x.channel, dim_mul(factor, factor));
        divides = divide(op, &out.row, factor) && divide(op, &out.column, factor);
    } else {
        divides = divide(op, op->kind == OP_TEMPORAL_SHIFT ? &x.batch : &x.channel, factor);
    }
    return divides && set_result(op, 0, dtype(operand(op, 0)), in_layout(op, out));
}

static const Expr *load_pixel(const Op *op, Image at) { return expr_load(operand(op, 0), in_layout(op, at)); }

static Value *lower_pixel_shuffle(Builder *b, Op *op) {
    const Dim *factor = factor_of(op);
    Image at = image_of(op, result_indices(op));
    const Dim *channel = offset_in(b->module, SHAPE(factor, factor, factor),
                                   SHAPE(at.channel, dim_mod(at.row, factor), dim_mod(at.column, factor)));
    return map_result(b, op,
                      load_pixel(op, (Image){at.batch, channel, dim_div(at.row, factor), dim_div(at.column, factor)}));
}

static Value *lower_pixel_unshuffle(Builder *b, Op *op) {
    const Dim *factor = factor_of(op);
    Image at = image_of(op, result_indices(op));
    Shape parts = shape_position(SHAPE(image_of(op, shape(operand(op, 0))).channel, factor, factor), at.channel);
    return map_result(b, op,
                      load_pixel(op, (Image){at.batch, parts.dims[0], dim_add(dim_mul(at.row, factor), parts.dims[1]),
                                             dim_add(dim_mul(at.column, factor), parts.dims[2])}));
}

static Value *lower_channel_shuffle(Builder *b, Op *op) {
    const Dim *groups = factor_of(op), *each = dim_div(image_of(op, shape(operand(op, 0))).channel, groups);
    Image at = image_of(op, result_indices(op));
    at.channel = dim_add(dim_mul(dim_mod(at.channel, groups), each), dim_div(at.channel, groups));
    return map_result(b, op, load_pixel(op, at));
}

// One share of the channels comes from the previous frame of the segment, and the next share from the following frame.
static Value *lower_temporal_shift(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Image at = image_of(op, result_indices(op));
    const Expr *channels = expr_dim_as(DT_F32, image_of(op, shape(x)).channel);
    const Expr *channel = expr_dim(at.channel), *step = expr_like(channel, 0);
    for (int shares = 2; shares; shares--) {
        const Expr *end =
            expr_cast(expr_mul(channels, expr_like(channels, shares * attr_real(op, "shift_ratio"))), DT_I64);
        step = expr_select(expr_lt(channel, end), expr_like(step, 2 * shares - 3), step);
    }
    const Expr *frame = expr_add(expr_dim(dim_mod(at.batch, factor_of(op))), step);
    const Expr *pixel = load_picked(x, result_indices(op), 0, expr_add(expr_dim(at.batch), step));
    return map_result(b, op, expr_guard(expr_in_range(frame, factor_of(op)), pixel, expr_zero(b->module, dtype(x))));
}

OP(PIXEL_SHUFFLE, "pd_op.pixel_shuffle", "x", "upscale_factor:int=1 data_format:NCHW|NHWC=NCHW", "out", infer_shuffle, lower_pixel_shuffle)
OP(PIXEL_UNSHUFFLE, "pd_op.pixel_unshuffle", "x", "downscale_factor:int=1 data_format:NCHW|NHWC=NCHW", "out", infer_shuffle, lower_pixel_unshuffle)
OP(CHANNEL_SHUFFLE, "pd_op.channel_shuffle", "x", "groups:int data_format:NCHW|NHWC=NCHW", "out", infer_shuffle, lower_channel_shuffle)
OP(SHUFFLE_CHANNEL, "pd_op.shuffle_channel", "x", "group:int=1", "out", infer_shuffle, lower_channel_shuffle)
OP(TEMPORAL_SHIFT, "pd_op.temporal_shift", "x", "seg_num:int shift_ratio:real=0.25 data_format:NCHW|NHWC=NCHW", "out", infer_shuffle, lower_temporal_shift)
