// Dense conv with stride 1, by Winograd's minimal filtering (winograd.h). A block of patches is transformed into
// scratch, multiplied there by the transformed weights at each point, and transformed back.
//
// A large window is cut into smaller ones, and the channels into chunks. A piece is one chunk of one such window, and
// the products of all pieces are added up before the transform back. The result's channels are done a slice at a time.
//
// The transforms mix all the pixels of a patch, so each output bears the rounding of the loudest. A patch in which that
// would show is summed directly instead.
#include "winograd.h"

#include "kernels/cpu/direct.h"

// The polynomial in y whose roots are the squares of the points, but for the pair `left_out`, applied to every other
// element of `x`.
INLINE Vector apply_roots(const Vector *x, int64_t size, int64_t left_out) {
    float factors[MAX_PAIRS + 1] = {1}; // the highest first
    int degree = 0;
    UNROLLED for (int pair = 0; pair < MAX_PAIRS; pair++) {
        if (pair == left_out || pair >= size / 2 - 1)
            continue;
        degree++;
        UNROLLED for (int k = MAX_PAIRS; k > 0; k--) factors[k] -=
            factors[k - 1] * winograd_point(size, pair) * winograd_point(size, pair);
    }
    Vector sum = x[2L * degree];
    UNROLLED for (int k = 1; k <= MAX_PAIRS; k++) if (k <= degree) sum += factors[k] * x[2L * (degree - k)];
    return sum;
}

INLINE void to_points(const Vector *x, int64_t size, float *out, int64_t stride) {
    *(Vector *)out = size == 1 ? x[0] : apply_roots(x, size, -1);
    UNROLLED for (int64_t pair = 0; pair < size / 2 - 1; pair++) {
        const Vector even = apply_roots(x + 2, size, pair), odd = apply_roots(x + 1, size, pair);
        *(Vector *)(out + (2 * pair + 1) * stride) = even + winograd_point(size, pair) * odd;
        *(Vector *)(out + (2 * pair + 2) * stride) = even - winograd_point(size, pair) * odd;
    }
    if (size > 1)
        *(Vector *)(out + (size - 1) * stride) = apply_roots(x + 1, size, -1);
}

INLINE void from_points(const float *in, int64_t in_stride, int64_t size, int64_t step, float *out, int64_t stride) {
    Vector y[MAX_PATCH];
    y[0] = *(const Vector *)in;
    UNROLLED for (int64_t pair = 0; pair < size / 2 - 1; pair++) {
        const Vector a = *(const Vector *)(in + (2 * pair + 1) * in_stride),
                     b = *(const Vector *)(in + (2 * pair + 2) * in_stride);
        float power = 1;
        UNROLLED for (int i = 0; i < step; i++, power *= winograd_point(size, pair)) {
            const Vector term = i % 2 ? a - b : a + b;
            y[i] = i && !pair ? power * term : y[i] + power * term;
        }
    }
    if (size > 1)
        y[step - 1] += *(const Vector *)(in + (size - 1) * in_stride);
    UNROLLED for (int i = 0; i < step; i++) * (Vector *)(out + i * stride) = y[i];
}

// Along one axis. The outputs of a patch lie a dilation apart, so that many patches are interleaved in each period.
INLINE int64_t patches_along(int64_t extent, int64_t step, int64_t dilation) {
    return over(extent, step * dilation) * dilation + least(modulo(extent, step * dilation), dilation);
}
INLINE int64_t patch_start(int64_t index, int64_t step, int64_t dilation) {
    return over(index, dilation) * step * dilation + modulo(index, dilation);
}
INLINE int64_t next_start(int64_t start, int64_t step, int64_t dilation) {
    return start + 1 + (modulo(start + 1, dilation) ? 0 : (step - 1) * dilation);
}
INLINE int64_t outputs_from(int64_t start, int64_t extent, int64_t step, int64_t dilation) {
    return least(step, ceil_over(extent - start, dilation));
}

INLINE int64_t patches_across(const Problem *p) { return patches_along(p->out_width, p->step_x, p->dilation_x); }
INLINE int64_t patches_down(const Problem *p) { return patches_along(p->out_height, p->step_y, p->dilation_y); }

// Where a patch's outputs start.
INLINE Pixel corner_of(const Problem *p, int64_t patch) {
    const int64_t line = over(patch, patches_across(p));
    return (Pixel){over(line, patches_down(p)), patch_start(modulo(line, patches_down(p)), p->step_y, p->dilation_y),
                   patch_start(modulo(patch, patches_across(p)), p->step_x, p->dilation_x)};
}

INLINE Pixel next_corner(const Problem *p, Pixel at) {
    const int64_t x = next_start(at.x, p->step_x, p->dilation_x), y = next_start(at.y, p->step_y, p->dilation_y);
    if (x < p->out_width)
        return (Pixel){at.image, at.y, x};
    return y < p->out_height ? (Pixel){at.image, y, 0} : (Pixel){at.image + 1, 0, 0};
}

// The row of the result at which a line of the patch's outputs starts.
INLINE int64_t output_row(const Problem *p, Pixel at, int64_t line) {
    return (at.image * p->out_height + at.y + line * p->dilation_y) * p->out_width + at.x;
}

INLINE void transform_patch(const Problem *p, const float *input, const float *zeros, Pixel at, float *points) {
    const int64_t stride = winograd_stride(p->block, p->chunk);
    const float *pixels[MAX_PATCH][MAX_PATCH];
    ROLLED for (int64_t i = 0; i < p->patch_height; i++) {
        const float *line = input + offset_of(p, (Pixel){at.image, at.y + i * p->dilation_y, at.x});
        const int64_t width = in_range(at.y + i * p->dilation_y, p->in_height) ? p->in_width : 0;
        UNROLLED for (int64_t j = 0; j < p->patch_width; j++) pixels[i][j] =
            in_range(at.x + j * p->dilation_x, width) ? line + j * p->dilation_x * p->pitch : zeros;
    }
    ROLLED for (int64_t next = 0; next < p->chunk; next += LANES) {
        const int64_t channel = p->chunk % LANES ? least(next, p->chunk - LANES) : next; // a short vector steps back
        _Alignas(64) Vector half[MAX_PATCH][MAX_PATCH];
        ROLLED for (int64_t i = 0; i < p->patch_height; i++) {
            Vector line[MAX_PATCH];
            UNROLLED for (int j = 0; j < p->patch_width; j++) line[j] = *(const Vector *)(pixels[i][j] + channel);
            // The hardware does not foresee this pattern.
            UNROLLED for (int j = 0; j < p->step_x; j++) __builtin_prefetch(
                pixels[i][p->patch_width - 1 - j] + channel + (p->dilation_x > 1 ? 1 : p->step_x) * p->pitch);
            to_points(line, p->patch_width, (float *)&half[0][i], (int64_t)MAX_PATCH * LANES);
        }
        ROLLED for (int64_t j = 0; j < p->patch_width; j++)
            to_points(half[j], p->patch_height, points + j * stride + channel, p->patch_width * stride);
    }
}

INLINE void finish_patch(const KernelArg *args, const Problem *p, Pixel at, const float *products, int64_t column) {
    const int64_t stride = winograd_stride(p->block, p->slice);
    _Alignas(64) Vector half[MAX_PATCH][MAX_PATCH], done[MAX_PATCH][MAX_PATCH][MAX_VECTORS];
    ROLLED for (int64_t v = 0; v < p->tile_columns / LANES; v++) {
        ROLLED for (int64_t j = 0; j < p->patch_width; j++)
            from_points(products + j * stride + v * LANES, p->patch_width * stride, p->patch_height, p->step_y,
                        (float *)&half[0][j], (int64_t)MAX_PATCH * LANES);
        ROLLED for (int64_t i = 0; i < p->step_y; i++)
            from_points((const float *)half[i], LANES, p->patch_width, p->step_x, (float *)&done[i][0][v],
                        (int64_t)MAX_VECTORS * LANES);
    }
    const int64_t count = p->columns % p->tile_columns ? least(p->tile_columns, p->columns - column) : p->tile_columns;
    ROLLED for (int64_t i = 0; i < outputs_from(at.y, p->out_height, p->step_y, p->dilation_y); i++)
        ROLLED for (int64_t j = 0; j < outputs_from(at.x, p->out_width, p->step_x, p->dilation_x); j++)
            finish(args, output_row(p, at, i) + j * p->dilation_x, column, count, (const float *)done[i][j]);
}

enum { FRACTION_BITS = 23, INFINITE_LEVEL = 0xff << FRACTION_BITS };

INLINE int32_t louder(int32_t a, int32_t b) { return a > b ? a : b; }

// Along one axis: how many pixels a patch reads, and the middle of its first output's window. The middle is narrower
// than the step, so that no one pixel is in that of every output.
typedef struct {
    int64_t reach, middle_start, middle_size;
} Span;

INLINE Span span_of(int64_t window, int64_t size, int64_t step) {
    const int64_t taps = size - step + 1, middle = least(window, step > 1 ? step - 1 : 1);
    return (Span){ceil_over(window, taps) * taps + step - 1, (window - middle) / 2, middle};
}

// Whether no pixel that the patch reads is far louder than the loudest in the middle of any output's window. Levels are
// not negative, so their bits are in the same order, with NaN above all.
INLINE bool is_even(const KernelArg *args, const Problem *p, Pixel at) {
    const Span down = span_of(p->window_height, p->patch_height, p->step_y),
               across = span_of(p->window_width, p->patch_width, p->step_x);
    const int64_t top = at.y - p->pad_top, left = at.x - p->pad_left;
    const int32_t *levels = args[p->levels_argument].pointer;
    int32_t loudest = 0, quietest = INT32_MAX, middles[MAX_PATCH][MAX_PATCH] = {0};
    ROLLED for (int64_t y = 0; y < down.reach; y++) {
        if (!in_range(top + y * p->dilation_y, p->in_height))
            continue;
        const int32_t *line = levels + (at.image * p->in_height + top + y * p->dilation_y) * p->in_width + left;
        int32_t runs[MAX_PATCH] = {0};
        UNROLLED for (int x = 0; x < across.reach; x++) {
            const int32_t level =
                in_range(left + x * p->dilation_x, p->in_width) ? line[x * p->dilation_x] & INT32_MAX : 0;
            loudest = louder(loudest, level);
            UNROLLED for (int j = 0; j < p->step_x; j++) if (in_range(x - j - across.middle_start, across.middle_size))
                runs[j] = louder(runs[j], level);
        }
        UNROLLED for (int i = 0; i < p->step_y; i++) if (in_range(y - i - down.middle_start, down.middle_size))
            UNROLLED for (int j = 0; j < p->step_x; j++) middles[i][j] = louder(middles[i][j], runs[j]);
    }
    UNROLLED for (int i = 0; i < p->step_y; i++)
        UNROLLED for (int j = 0; j < p->step_x; j++) if (at.y + i * p->dilation_y < p->out_height &&
                                                         at.x + j * p->dilation_x < p->out_width &&
                                                         middles[i][j] < quietest) quietest = middles[i][j];
    return loudest - quietest <= WIDEST_OCTAVES << FRACTION_BITS && loudest < INFINITE_LEVEL;
}

INLINE int64_t whole_patch_start(int64_t start, int64_t extent, int64_t step, int64_t dilation) {
    return start - least(step - outputs_from(start, extent, step, dilation), over(start, dilation)) * dilation;
}

// One loud pixel can be in the middle of all the windows of a patch that an edge cuts short. So the whole patch that
// ends at that edge is judged too.
INLINE bool may_transform(const KernelArg *args, const Problem *p, Pixel at) {
    const Pixel whole = {at.image, whole_patch_start(at.y, p->out_height, p->step_y, p->dilation_y),
                         whole_patch_start(at.x, p->out_width, p->step_x, p->dilation_x)};
    ROLLED for (; is_even(args, p, at); at = whole) if (at.y == whole.y && at.x == whole.x) return true;
    return false;
}

// A tile is one line of the patch's outputs, if those are neighbours.
INLINE void sum_patch_directly(const KernelArg *args, const Problem *whole, Pixel at, int64_t column) {
    Problem p = *whole;
    p.tile_rows = p.dilation_x > 1 ? 1 : least(p.step_x, p.tile_rows);
    p.prefetches = 0;
    const float *panel =
        (const float *)args[p.direct_argument].pointer + column * p.window_height * p.window_width * p.depth;
    const int64_t count = least(p.tile_columns, p.columns - column),
                  width = outputs_from(at.x, p.out_width, p.step_x, p.dilation_x);
    ROLLED for (int64_t i = 0; i < outputs_from(at.y, p.out_height, p.step_y, p.dilation_y); i++)
        ROLLED for (int64_t j = 0; j < width; j += p.tile_rows) {
        const int64_t row = output_row(&p, at, i) + j * p.dilation_x, taken = least(p.tile_rows, width - j);
        _Alignas(64) Sums done;
        Sums sums;
        FOR_TILE (&p, r, v)
            sums.at[r][v] = 0;
        sum_any_windows(&p, &sums, operand_at(args, 0, 0), args[2].pointer, panel, pixel_of(&p, row), taken, panel);
        FOR_TILE (&p, r, v)
            done.at[r][v] = sums.at[r][v];
        ROLLED for (int64_t r = 0; r < taken; r++) finish(args, row + r, column, count, (const float *)done.at[r]);
    }
}

INLINE void multiply_tile(const Problem *p, const float *points, const float *panel, const float *ahead,
                          float *products, bool is_first) {
    const float *inputs[MAX_ROWS];
    Sums sums;
    UNROLLED for (int r = 0; r < p->tile_rows; r++) inputs[r] = points + r * p->chunk;
    FOR_TILE (p, r, v)
        sums.at[r][v] = 0;
    accumulate(p, &sums, inputs, panel, p->chunk, ahead);
    if (!is_first)
        FOR_TILE (p, r, v)
            sums.at[r][v] += ((Vector *)(products + r * p->slice))[v];
    FOR_TILE (p, r, v)
        ((Vector *)(products + r * p->slice))[v] = sums.at[r][v];
}

// At one point. The rows of the last tile that lie past `patches` hold leftovers, and nothing reads their sums.
INLINE void multiply(const Problem *p, const float *points, const float *panel, float *products, int64_t patches,
                     bool is_first) {
    const float *ahead = panel + p->chunk * p->tile_columns;
    for (int64_t row = 0, taken; row < patches; row += taken, ahead += p->chunk * p->pace) {
        taken = rows_to_take(p, patches - row);
        WITH_ROWS(p, taken, shorter,
                  multiply_tile(&shorter, points + row * p->chunk, panel, ahead, products + row * p->slice, is_first));
    }
}

INLINE void run_block(const KernelArg *args, const Problem *p, int64_t slice, int64_t first, int64_t patches,
                      float *scratch) {
    const int64_t taps_y = p->patch_height - p->step_y + 1, taps_x = p->patch_width - p->step_x + 1;
    const int64_t chunks = p->depth / p->chunk, across = ceil_over(p->window_width, taps_x);
    const int64_t pieces = ceil_over(p->window_height, taps_y) * across * chunks,
                  count = p->patch_height * p->patch_width;
    const int64_t columns = least(p->slice, p->columns - slice * p->slice);
    const float *weights = (const float *)args[1].pointer + slice * pieces * count * p->chunk * p->slice;
    float *points = scratch, *products = scratch + count * winograd_stride(p->block, p->chunk);
    const Pixel start = corner_of(p, first);

    ROLLED for (int64_t piece = 0; piece < pieces; piece++) {
        const int64_t down = over(piece, chunks * across) * taps_y * p->dilation_y - p->pad_top;
        const int64_t right = modulo(over(piece, chunks), across) * taps_x * p->dilation_x - p->pad_left;
        Pixel at = start;
        for (int64_t i = 0; i < patches; i++, at = next_corner(p, at))
            transform_patch(p, operand_at(args, 0, 0) + modulo(piece, chunks) * p->chunk, args[2].pointer,
                            (Pixel){at.image, at.y + down, at.x + right}, points + i * p->chunk);
        ROLLED for (int64_t point = 0; point < count; point++, weights += p->chunk * p->slice)
            ROLLED for (int64_t column = 0; column < columns; column += p->tile_columns)
                multiply(p, points + point * winograd_stride(p->block, p->chunk), weights + column * p->chunk,
                         products + point * winograd_stride(p->block, p->slice) + column, patches, piece == 0);
    }
    Pixel at = start;
    for (int64_t i = 0; i < patches; i++, at = next_corner(p, at)) {
        if (__builtin_expect(may_transform(args, p, at), 1))
            ROLLED for (int64_t column = 0; column < columns; column += p->tile_columns)
                finish_patch(args, p, at, products + i * p->slice + column, slice * p->slice + column);
        else
            ROLLED for (int64_t column = 0; column < columns; column += p->tile_columns)
                sum_patch_directly(args, p, at, slice * p->slice + column);
    }
}

// A task is the patches of one tile, in one slice. A part cuts its tasks into blocks of about equal size.
int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const int64_t patches = over(p.rows, p.out_height * p.out_width) * patches_down(&p) * patches_across(&p);
    const int64_t tiles = ceil_over(patches, p.tile_rows), tasks = ceil_over(p.columns, p.slice) * tiles;
    for (int64_t task = over(tasks * part, parts), end = over(tasks * (part + 1), parts), taken; task < end;
         task += taken) {
        const int64_t tile = modulo(task, tiles), left = least(end - task, tiles - tile);
        taken = ceil_over(left, ceil_over(left, p.block / p.tile_rows));
        const Problem paced = paced_for(&p, taken * p.tile_rows);
        run_block(args, &paced, over(task, tiles), tile * p.tile_rows,
                  least(taken * p.tile_rows, patches - tile * p.tile_rows), scratch);
    }
    return 0;
}
