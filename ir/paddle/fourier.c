// The Fourier transform of a pair of real tensors, and the frames of a signal.
#include "ir/paddle/elementwise.h"
#include "ir/paddle/fft.h"
#include "ir/paddle/indexing.h"

typedef struct {
    uint32_t axes;
    int last;      // the axis that is named last, to which `length` and `half` apply
    Shape lengths; // the operand's extents, with the length of the transform along that axis
    Shape extents; // of the results
} Transform;

static const Dim *half_spectrum(const Dim *length) { return dim_plus(dim_over(length, 2), 1); }

static bool transform_of(Op *op, Transform *t) {
    const Value *x = operand(op, 0);
    *t = (Transform){.lengths = shape(x)};
    if (!attr_count(op, "axes"))
        return op_error(op, "attribute 'axes' is empty");
    FOR_EACH (axis, attr_find(op, "axes")->list) {
        if (!resolve_axis(op, axis->integer, rank(x), &t->last))
            return false;
        if (t->axes >> t->last & 1)
            return op_error(op, "axis %d is given twice", t->last);
        t->axes |= 1U << t->last;
    }
    const Dim **length = &t->lengths.dims[t->last];
    if (attr_is(op, "half", "operand"))
        *length = dim_times(dim_plus(*length, -1), 2);
    if (operand(op, 2) && !operand_integer(op, 2, length))
        return false;
    t->extents = shape_with(t->lengths, t->last, attr_is(op, "half", "result") ? half_spectrum(*length) : *length);
    return true;
}

static bool infer_fourier(Op *op) {
    const Value *re = operand(op, 0), *im = operand(op, 1);
    Transform t;
    if (!require_real(op, 0) || !require_rank(op, 0, 1, MAX_RANK - 1) ||
        (im && !(require_same_dtype(op, re, im) && require_shape(op, 1, shape(re)))) || !transform_of(op, &t))
        return false;
    for (int i = 0; i < rank(re); i++)
        if (t.axes >> i & 1 && !require_at_most(op, constant(op, 1), t.lengths.dims[i],
                                                "the transform has {1} points, but needs one at least"))
            return false;
    // Paddle halves the -1 of an open extent.
    misdeclared(op)->types = attr_is(op, "half", "result") && is_open_in_file(re, t.last, t.last + 1) ? 3 : 0;
    return set_result(op, 0, dtype(re), t.extents) && set_result(op, 1, dtype(re), t.extents);
}

// Whether a frequency is its own mirror image, so that a real signal has no imaginary part there.
static const Expr *is_own_mirror(const Dim *frequency, const Dim *length) {
    const Expr *twice = expr_dim(dim_times(frequency, 2));
    return expr_or(expr_eq(twice, expr_like(twice, 0)), expr_eq(twice, expr_dim(length)));
}

// The first `count` elements along an axis, as the rows that fft.h describes. In half of a spectrum, the others stand
// for their mirror images too.
static Value *build_rows(Builder *b, Value *const parts[2], int axis, const Dim *count, const Dim *mirrored_length) {
    Shape others = shape_drop(shape(parts[0]), 1U << axis), row = SHAPE(dim_like(count, parts[1] ? 2 : 1), count);
    Shape extents = shape_join(others, row), at = shape_indices(extents, 0);
    Shape source = shape_insert(shape_range(at, 0, others.rank), axis, shape_last(at));
    const Expr *element = expr_widen(expr_load(parts[0], source));
    if (parts[1])
        element = expr_guard(expr_less(at.dims[others.rank], dim_like(count, 1)), element,
                             expr_widen(expr_load(parts[1], source)));
    if (mirrored_length)
        element = expr_select(is_own_mirror(shape_last(at), mirrored_length), element, times(element, 2));
    return build_view(b, build_map(b, extents, element), shape_insert(row, 0, volume(b->module, others)));
}

static void transform_axis(Builder *b, Op *op, const Transform *t, int axis, Value *parts[2]) {
    const Dim *length = t->lengths.dims[axis], *count = extent(parts[0], axis);
    bool is_mirrored = axis == t->last && attr_is(op, "half", "operand");
    if (axis == t->last && operand(op, 2))
        count = dim_min(count, is_mirrored ? half_spectrum(length) : length);
    Fft fft = {length, attr_bool(op, "forward") ? -1 : 1, is_mirrored ? 1 : 2, t->extents.dims[axis]};
    Value *rows = build_fft(b, build_rows(b, parts, axis, count, is_mirrored ? length : NULL), fft);
    Shape extents = shape_with(shape(parts[0]), axis, fft.wanted), at = shape_indices(extents, 0);
    const Dim *row = offset_in(b->module, shape_drop(extents, 1U << axis), shape_drop(at, 1U << axis));
    for (int i = 0; i < 2; i++)
        parts[i] = build_map(b, extents,
                             i < fft.parts ? expr_load(rows, SHAPE(row, constant(op, i), at.dims[axis]))
                                           : expr_zero(b->module, dtype(rows)));
}

static const Expr *normalised(const Op *op, const Transform *t, const Expr *element) {
    if (attr_is(op, "normalization", attr_bool(op, "forward") ? "backward" : "forward"))
        return element;
    const Expr *points = expr_dim_as(element->dtype, volume(op->module, shape_drop(t->lengths, ~t->axes)));
    return expr_div(element, attr_is(op, "normalization", "ortho") ? expr_sqrt(points) : points);
}

// The last axis goes first, so that the others have only its half to do; but last if its result is real.
static Value *lower_fourier(Builder *b, Op *op) {
    Transform t;
    if (!transform_of(op, &t))
        return NULL;
    Value *parts[] = {operand(op, 0), operand(op, 1)};
    bool ends_real = attr_is(op, "half", "operand");
    if (!ends_real)
        transform_axis(b, op, &t, t.last, parts);
    for (int axis = 0; axis < t.extents.rank; axis++)
        if (t.axes >> axis & 1 && axis != t.last)
            transform_axis(b, op, &t, axis, parts);
    if (ends_real)
        transform_axis(b, op, &t, t.last, parts);
    // A rounding error in place of such a zero could turn an angle of pi into its negative.
    const Expr *is_real = expr_constant(b->module, DT_BOOL, (Scalar){!operand(op, 1)});
    for (int axis = 0; !operand(op, 1) && axis < t.extents.rank; axis++)
        if (t.axes >> axis & 1)
            is_real = expr_and(is_real, is_own_mirror(result_indices(op).dims[axis], t.lengths.dims[axis]));
    const Expr *im = normalised(op, &t, load_element(parts[1]));
    set_lowered(b, op, 1, map_result(b, op, operand(op, 1) ? im : expr_select(is_real, expr_like(im, 0), im)));
    return map_result(b, op, normalised(op, &t, load_element(parts[0])));
}

// A signal's axis is the first or the last. Frames have two in its place, of which the outermost counts the frames.
typedef struct {
    int signal, frame, sample;
    const Dim *hop;
} Framing;

static Framing framing_of(const Op *op, int signal_rank) {
    const Dim *hop = constant(op, attr_int(op, "hop_length"));
    return attr_int(op, "axis") ? (Framing){signal_rank - 1, signal_rank, signal_rank - 1, hop}
                                : (Framing){0, 0, 1, hop};
}

// `signal` is the extents of a signal, or a position in one.
static Shape in_frames(Framing f, Shape signal, const Dim *frame, const Dim *sample) {
    return shape_insert(shape_with(signal, f.signal, sample), f.frame, frame);
}

static Shape in_signal(Framing f, Shape frames, const Dim *place) {
    return shape_with(shape_drop(frames, 1U << f.frame), f.signal, place);
}

static bool require_length(Op *op, const char *name) {
    int64_t length = attr_int(op, name);
    return (length > 0 && length <= INT32_MAX) ||
           op_error(op, "attribute '%s' is %ld, but must be from 1 to 2^31", name, length);
}

static bool require_framing(Op *op, int lowest_rank) {
    int64_t axis = attr_int(op, "axis");
    return require_rank(op, 0, lowest_rank, MAX_RANK - 3 + lowest_rank) && require_length(op, "hop_length") &&
           (axis == 0 || axis == -1 || op_error(op, "attribute 'axis' is %ld, but must be 0 or -1", axis));
}

static bool infer_frame(Op *op) {
    const Value *x = operand(op, 0);
    if (!require_framing(op, 1) || !require_length(op, "frame_length"))
        return false;
    Framing f = framing_of(op, rank(x));
    const Dim *length = constant(op, attr_int(op, "frame_length"));
    const Dim *frames = dim_plus(dim_div(dim_sub(extent(x, f.signal), length), f.hop), 1);
    return require_at_most(op, length, extent(x, f.signal), "a frame has {0} samples, but the signal only {1}") &&
           set_result(op, 0, dtype(x), in_frames(f, shape(x), dim_max(frames, constant(op, 0)), length));
}

static Value *lower_frame(Builder *b, Op *op) {
    Framing f = framing_of(op, rank(operand(op, 0)));
    Shape at = result_indices(op);
    const Dim *place = dim_add(dim_mul(at.dims[f.frame], f.hop), at.dims[f.sample]);
    return map_result(b, op, expr_load(operand(op, 0), in_signal(f, at, place)));
}

static bool infer_overlap_add(Op *op) {
    const Value *x = operand(op, 0);
    if (!require_framing(op, 2) || !require_dtype(op, 0, dtype(x) != DT_BOOL, "numbers"))
        return false;
    Framing f = framing_of(op, rank(x) - 1);
    const Dim *length = dim_add(dim_mul(dim_plus(extent(x, f.frame), -1), f.hop), extent(x, f.sample));
    return set_result(op, 0, dtype(x), in_signal(f, shape(x), dim_max(length, constant(op, 0))));
}

// Each sample sums the frames that lie on it, from the latest back.
static Value *lower_overlap_add(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Framing f = framing_of(op, rank(x) - 1);
    Shape at = result_indices(op);
    const Dim *overlap = dim_ceil_div(extent(x, f.sample), f.hop);
    const Dim *frame = dim_sub(dim_div(at.dims[f.signal], f.hop), dim_index(at.rank, overlap));
    const Dim *sample = dim_sub(at.dims[f.signal], dim_mul(frame, f.hop));
    const Expr *exists =
        expr_and(expr_in_range(expr_dim(frame), extent(x, f.frame)), expr_less(sample, extent(x, f.sample)));
    const Expr *element =
        expr_guard(exists, expr_load(x, in_frames(f, at, frame, sample)), expr_zero(b->module, dtype(x)));
    return build_reduce(b, EXPR_ADD, shape(result(op, 0)), SHAPE(overlap), element);
}

OP(FOURIER, "pd_op.fourier", "re im? length#?", "axes:ints=[-1] forward:bool=true " NORMALIZATION " half:none|result|operand=none", "out_re out_im", infer_fourier, lower_fourier)
OP(FRAME, "pd_op.frame", "x", "frame_length:int hop_length:int axis:int=-1", "out", infer_frame, lower_frame, COPIES_FIRST)
OP(OVERLAP_ADD, "pd_op.overlap_add", "x", "hop_length:int axis:int=-1", "out", infer_overlap_add, lower_overlap_add)
