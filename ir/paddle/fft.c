// A transform is a few stages, one for each factor of its length. Each is a product with the matrix of a short
// transform, and a map between two turns the elements and puts them in order. A length that is open, or has a large
// prime factor, is first made a convolution of a better length, by Bluestein's identity.
#include "ir/paddle/fft.h"

#include "ir/paddle/elementwise.h"

enum {
    LONGEST_WHOLE = 64, // a transform up to this long is one product
    USUAL_RADIX = 32,   // beyond that, there are as many stages as factors of this size would take
    LARGEST_RADIX = 128,
    RADIX_BITS = 4, // of the stages of a convolution
    RADIX = 1 << RADIX_BITS,
    MOST_STAGES = 9,          // of that radix, which is enough for 2^40 elements
    LARGEST_STORED = 1 << 22, // of a table of factors
};

// Tables of complex factors have three phases: -im, re and im. Part `p` of a product is then the real part times phase
// p + 1, and the imaginary part times phase p.
enum { PHASES = 3 };

// A phase of exp(sign * 2 pi i * steps / period). The steps are fewer than the period, so the error does not grow with
// the length. Quarter turns give exact zeros.
static const Expr *wave(int sign, const Dim *steps, const Dim *period, const Dim *phase, DType element) {
    const Expr *turns = expr_div(expr_dim_as(DT_F64, steps), expr_dim_as(DT_F64, period));
    turns = expr_add(times(turns, sign), times(expr_dim_as(DT_F64, dim_plus(phase, -1)), -0.25));
    const Expr *from_axis = plus(times(expr_abs(expr_sub(turns, expr_unary(EXPR_RINT, turns))), -1), 0.25);
    return expr_unary(EXPR_SIN, expr_cast(times(from_axis, 2 * M_PI), element));
}

// The view keeps a table that the run computes from being computed again for each row.
static Value *build_table(Builder *b, Shape extents, const Expr *body) {
    const Dim *count = volume(b->module, extents);
    Value *stored =
        dim_is_constant(count) && dim_value(count) <= LARGEST_STORED ? build_evaluated(b, extents, body) : NULL;
    return stored ? stored : build_view(b, build_map(b, extents, body), extents);
}

// Part `p` of an element of `x` times a factor. The positions lack the part and the phase, which is a table's first
// axis.
static const Expr *product_part(Value *x, Shape at, int part_axis, Value *table, Shape in_table, const Dim *p) {
    const Expr *sum = NULL;
    for (int part = 0; part < dim_value(extent(x, part_axis)); part++) {
        const Expr *term = expr_mul(expr_load(x, shape_insert(at, part_axis, dim_like(p, part))),
                                    expr_load(table, shape_insert(in_table, 0, dim_plus(p, 1 - part))));
        sum = sum ? expr_add(sum, term) : term;
    }
    return sum;
}

// What the stages so far leave is [rows, time, low, parts, digit]: for the frequencies that are `low + lows * digit`
// modulo the radices so far, a signal in `time` that has yet to be transformed.
enum { ROWS, TIME, LOW, PARTS, DIGIT };

// The short transforms along the last axis of [rows, time, low, parts, tap], to the first `fft.wanted` digits.
static Value *transform_taps(Builder *b, Value *x, Fft fft) {
    Shape from = shape_range(shape(x), PARTS, rank(x)), to = SHAPE(dim_like(fft.length, fft.parts), fft.wanted);
    Shape both = shape_join(from, to), at = shape_indices(both, 0), leading = shape_range(shape(x), 0, PARTS);
    const Dim *phase = dim_plus(dim_sub(at.dims[2], at.dims[0]), 1), *depth = volume(b->module, from);
    const Dim *steps = dim_mod(dim_mul(at.dims[1], at.dims[3]), fft.length);
    Value *matrix = build_table(b, both, wave(fft.sign, steps, fft.length, phase, dtype(x)));
    // As a batch of one, the matrix is not taken for weights, which --weights would narrow.
    const Dim *one = dim_like(depth, 1);
    Value *sums = build_matmul(b, build_view(b, x, SHAPE(one, volume(b->module, leading), depth)),
                               build_view(b, matrix, SHAPE(one, depth, volume(b->module, to))));
    return build_view(b, sums, shape_join(leading, to));
}

// `time` is the rest of the length. Taps that would read only zeros are left out.
static Value *first_stage(Builder *b, Value *x, const Dim *time, Fft stage) {
    const Dim *count = extent(x, 2), *taps = dim_is_constant(time) ? dim_ceil_div(count, time) : stage.length;
    Shape extents = SHAPE(extent(x, 0), time, dim_like(time, 1), extent(x, 1), taps), at = shape_indices(extents, 0);
    const Dim *place = dim_add(dim_mul(at.dims[DIGIT], time), at.dims[TIME]);
    const Expr *element = expr_load(x, SHAPE(at.dims[ROWS], at.dims[PARTS], place));
    if (count != dim_mul(taps, time))
        element = expr_guard(expr_less(place, count), element, expr_like(element, 0));
    return transform_taps(b, build_map(b, extents, element), stage);
}

static Value *next_stage(Builder *b, Value *x, const Dim *time, Fft stage) {
    const Dim *digits = extent(x, DIGIT), *lows = extent(x, LOW), *two = dim_like(time, 2);
    Shape turns = SHAPE(dim_like(time, PHASES), time, digits, stage.length), at = shape_indices(turns, 0);
    const Dim *steps = dim_mul(dim_add(dim_mul(at.dims[3], time), at.dims[1]), at.dims[2]);
    Value *table =
        build_table(b, turns, wave(stage.sign, steps, dim_mul(extent(x, TIME), digits), at.dims[0], dtype(x)));
    Shape extents = SHAPE(extent(x, ROWS), time, digits, lows, two, stage.length);
    at = shape_indices(extents, 0);
    const Dim *now = at.dims[1], *digit = at.dims[2], *tap = at.dims[5];
    Shape source = SHAPE(at.dims[0], dim_add(dim_mul(tap, time), now), at.dims[3], digit);
    Value *turned = build_map(b, extents, product_part(x, source, PARTS, table, SHAPE(now, digit, tap), at.dims[4]));
    Shape merged = SHAPE(extent(x, ROWS), time, dim_mul(digits, lows), two, stage.length);
    return transform_taps(b, build_view(b, turned, merged), stage);
}

static Fft inner_stage(Fft fft, int64_t radix) {
    return (Fft){dim_like(fft.length, radix), fft.sign, 2, dim_like(fft.length, radix)};
}

static Value *last_stage(Builder *b, Value *x, Fft fft) {
    const Dim *lows = dim_mul(extent(x, LOW), extent(x, DIGIT)), *digits = dim_ceil_div(fft.wanted, lows);
    x = next_stage(b, x, dim_like(lows, 1), (Fft){extent(x, TIME), fft.sign, fft.parts, digits});
    x = build_transpose(b, x, (int[]){ROWS, TIME, PARTS, DIGIT, LOW});
    return build_view(b, x, SHAPE(extent(x, 0), dim_like(lows, fft.parts), dim_mul(digits, lows)));
}

// The divisor that is nearest to an even share of the length among the stages, or 0 if all are too large.
static int64_t choose_radix(int64_t length) {
    if (length <= LONGEST_WHOLE)
        return length;
    double bits = log2((double)length), share = bits / ceil(bits / log2(USUAL_RADIX));
    int64_t best = 0;
    for (int64_t radix = 2; radix <= LARGEST_RADIX; radix++)
        if (length % radix == 0 && (!best || fabs(log2((double)radix) - share) < fabs(log2((double)best) - share)))
            best = radix;
    return best;
}

static bool has_small_factors(int64_t length) {
    while (length > 1 && choose_radix(length))
        length /= choose_radix(length);
    return length == 1;
}

static Value *unrolled_stages(Builder *b, Value *x, Fft fft) {
    int64_t radix = choose_radix(dim_value(fft.length)), time = dim_value(fft.length) / radix;
    if (time == 1) {
        x = first_stage(b, x, dim_like(fft.length, 1), fft);
        return build_view(b, x, shape_drop(shape(x), 1U << TIME | 1U << LOW));
    }
    x = first_stage(b, x, dim_like(fft.length, time), inner_stage(fft, radix));
    while ((radix = choose_radix(time)) < time) {
        time /= radix;
        x = next_stage(b, x, dim_like(fft.length, time), inner_stage(fft, radix));
    }
    return last_stage(b, x, fft);
}

// The length of a convolution: RADIX to the power `stages`, which is at least 1, times a last radix up to RADIX.
typedef struct {
    const Dim *stages, *power, *last, *length;
} Period;

static const Dim *radix_to_the(const Dim *exponent) {
    const Dim *power = dim_like(exponent, 1);
    for (int i = 1; i <= MOST_STAGES; i++)
        power = dim_if_negative(dim_plus(exponent, -i), power, dim_like(exponent, (int64_t)1 << RADIX_BITS * i));
    return power;
}

static Period period_of_at_least(const Dim *least) {
    Period period = {.stages = dim_like(least, 1)};
    for (int i = 2; i <= MOST_STAGES; i++)
        period.stages = dim_if_negative(dim_sub(dim_like(least, (int64_t)1 << RADIX_BITS * i), least),
                                        dim_like(least, i), period.stages);
    period.power = radix_to_the(period.stages);
    period.last = dim_max(dim_ceil_div(least, period.power), dim_like(least, 1));
    period.length = dim_mul(period.power, period.last);
    return period;
}

// Where the period is open, the stages between the first and the last are the turns of a loop.
static Value *transform_over(Builder *b, Value *x, Period period, Fft fft) {
    if (dim_is_constant(period.length))
        return unrolled_stages(b, x, fft);
    Fft stage = inner_stage(fft, RADIX);
    const Dim *time = dim_over(period.length, RADIX);
    x = first_stage(b, x, time, stage);
    Turns loop = begin_turns(b, dim_plus(period.stages, -1), 1, &x);
    const Dim *lows = radix_to_the(loop.turn), *left = dim_div(time, dim_times(lows, RADIX));
    Shape now = shape_with(shape_with(shape(x), TIME, dim_times(left, RADIX)), LOW, lows);
    Value *next = next_stage(&loop.body, build_view(&loop.body, loop.carried[0], now), left, stage);
    end_turns(&loop, (Value *[]){build_view(&loop.body, next, shape(x))});
    Shape done = shape_with(shape_with(shape(x), TIME, period.last), LOW, dim_over(period.power, RADIX));
    return last_stage(b, build_view(b, loop.carried[0], done), fft);
}

static const Expr *chirp_at(int sign, const Dim *place, const Dim *length, const Dim *phase, DType element) {
    const Dim *period = dim_times(length, 2);
    return wave(sign, dim_mod(dim_mul(place, place), period), period, phase, element);
}

// The first `count` elements of each row, times those of a table.
static Value *multiply_rows(Builder *b, Value *x, Value *table, int parts, const Dim *count) {
    Shape extents = SHAPE(extent(x, 0), dim_like(count, parts), count), at = shape_indices(extents, 0);
    return build_map(b, extents, product_part(x, shape_drop(at, 2), 1, table, SHAPE(at.dims[2]), at.dims[1]));
}

// The transform of the chirp's conjugate, over the distances from an element to a frequency. It holds the scale of the
// transform back.
static Value *build_filter(Builder *b, Period period, Fft fft, DType element) {
    const Dim *length = period.length, *zero = dim_like(length, 0), *one = dim_like(length, 1);
    Shape extents = SHAPE(one, dim_like(length, 2), length), at = shape_indices(extents, 0);
    const Dim *distance = dim_if_negative(dim_sub(at.dims[2], fft.wanted), at.dims[2], dim_sub(length, at.dims[2]));
    const Expr *chirp = chirp_at(-fft.sign, distance, fft.length, dim_plus(at.dims[1], 1), element);
    Value *spectrum = transform_over(b, build_table(b, extents, chirp), period, (Fft){length, -1, 2, length});
    extents = SHAPE(dim_like(length, PHASES), length);
    at = shape_indices(extents, 0);
    const Expr *re = expr_load(spectrum, SHAPE(zero, zero, at.dims[1])), *phase = expr_dim_as(element, at.dims[0]);
    const Expr *im = expr_mul(expr_load(spectrum, SHAPE(zero, one, at.dims[1])), plus(phase, -1));
    const Expr *chosen = expr_select(expr_eq(phase, expr_like(phase, 1)), re, im);
    return build_map(b, extents, expr_div(chosen, expr_dim_as(element, length)));
}

// Since 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution with a chirp, between two products with one.
static Value *as_convolution(Builder *b, Value *x, Fft fft) {
    Period period = period_of_at_least(dim_plus(dim_add(extent(x, 2), fft.wanted), -1));
    const Dim *length = period.length;
    Shape extents = SHAPE(dim_like(length, PHASES), fft.length), at = shape_indices(extents, 0);
    Value *chirp = build_table(b, extents, chirp_at(fft.sign, at.dims[1], fft.length, at.dims[0], dtype(x)));
    x = transform_over(b, multiply_rows(b, x, chirp, 2, extent(x, 2)), period, (Fft){length, -1, 2, length});
    x = multiply_rows(b, x, build_filter(b, period, fft, dtype(x)), 2, length);
    x = transform_over(b, x, period, (Fft){length, 1, 2, fft.wanted});
    return multiply_rows(b, x, chirp, fft.parts, fft.wanted);
}

Value *build_fft(Builder *b, Value *x, Fft fft) {
    bool has_stages = dim_is_constant(fft.length) && has_small_factors(dim_value(fft.length));
    return has_stages ? unrolled_stages(b, x, fft) : as_convolution(b, x, fft);
}
