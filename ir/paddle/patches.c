// Ops that go between an image and the columns of its windows.
#include "ir/paddle/window.h"

// The columns, with their axes apart: batch, channel, the two of a window, and the two along which it slides.
static bool patches_of(Op *op, Window *window, Shape *patches) {
    const Value *x = operand(op, 0);
    bool folds = op->kind == OP_FOLD;
    Shape image = shape_range(shape(x), 2, 4), sizes; // a fold is given its image's extents instead
    if (!require_rank(op, 0, 4 - folds, 4 - folds) || !spatial_operand(op, 1, 2, &sizes) ||
        (folds && !spatial_operand(op, 2, 2, &image)) || !window_of(op, image, sizes, window))
        return false;
    const Dim *channels = folds ? dim_div(extent(x, 1), volume(op->module, sizes)) : extent(x, 1);
    *patches = shape_join(shape_join(SHAPE(extent(x, 0), channels), sizes), window_outputs(window));
    return true;
}

static Shape as_columns(const Op *op, Shape patches) {
    return SHAPE(patches.dims[0], volume(op->module, shape_range(patches, 1, 4)),
                 volume(op->module, shape_range(patches, 4, 6)));
}

static bool infer_unfold(Op *op) {
    Window window;
    Shape patches;
    return patches_of(op, &window, &patches) && set_result(op, 0, dtype(operand(op, 0)), as_columns(op, patches));
}

static Value *lower_unfold(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Window window;
    Shape patches;
    if (!patches_of(op, &window, &patches))
        return NULL;
    Shape at = shape_indices(patches, 0), source = shape_range(at, 0, 2);
    const Expr *inside = expr_true(b->module);
    for (int i = 0; i < 2; i++) {
        shape_append(&source, window_source(&window.axes[i], at.dims[4 + i], at.dims[2 + i]));
        inside = expr_and(inside, expr_in_range(expr_dim(shape_last(source)), window.axes[i].input));
    }
    return build_map(b, patches, expr_guard(inside, expr_load(x, source), expr_zero(b->module, dtype(x))));
}

static bool infer_fold(Op *op) {
    Window window;
    Shape patches;
    return patches_of(op, &window, &patches) && require_shape(op, 0, as_columns(op, patches)) &&
           set_image(op, patches.dims[1], SHAPE(window.axes[0].input, window.axes[1].input));
}

// Each pixel sums the taps that lie on it.
static Value *lower_fold(Builder *b, Op *op) {
    Window window;
    Shape patches;
    if (!patches_of(op, &window, &patches))
        return NULL;
    Shape at = result_indices(op), taps = shape_range(patches, 2, 4);
    Shape source = shape_join(shape_range(at, 0, 2), shape_indices(taps, at.rank));
    const Expr *exists = expr_true(b->module);
    for (int i = 0; i < 2; i++)
        shape_append(&source, window_reaching(&window.axes[i], at.dims[2 + i], source.dims[2 + i],
                                              window.axes[i].output, &exists));
    const Expr *element = expr_load(build_view(b, operand(op, 0), patches), source);
    return build_reduce(b, EXPR_ADD, shape(result(op, 0)), taps, expr_guard(exists, element, expr_like(element, 0)));
}

#define PATCHES "strides:ints=[1,1] paddings:ints=[0,0,0,0] dilations:ints=[1,1]"
OP(UNFOLD, "pd_op.unfold", "x kernel_sizes#", PATCHES, "out", infer_unfold, lower_unfold)
OP(FOLD, "pd_op.fold", "x kernel_sizes# output_sizes#", PATCHES, "out", infer_fold, lower_fold)
