// Kernels that stage their operands in shared memory. Generated lambdas fetch each operand and store each result, so
// the ops around them are fused in. Every thread of the block must make the call.

typedef Pack<f32, 4> Quad;

struct Pair {
    int y, x;
};

// A block computes `tile` pixels of `channels` channels. A depth of 0 makes the conv depthwise.
struct ConvTiling {
    Pair tile, window, strides, dilations;
    int channels, depth, source_lanes;
};

// Positions count from the tile's corner.
//   source(y, x, channel)              `source_lanes` elements of the padded input
//   weight(tap y, tap x, k, channel)   four weights
//   store(y, x, channel, sums)         four results, of a pixel that may lie outside the image
template <class Sizes, class Source, class Weight, class Store>
inline void convolve_tile(Sizes sizes, Source source, Weight weight, Store store) {
    constexpr ConvTiling T = sizes();
    constexpr int HEIGHT = (T.tile.y - 1) * T.strides.y + (T.window.y - 1) * T.dilations.y + 1,
                  WIDTH = (T.tile.x - 1) * T.strides.x + (T.window.x - 1) * T.dilations.x + 1;
    constexpr int PIECES = (T.depth ? T.depth : T.channels) / T.source_lanes;
    constexpr int PITCH = T.depth ? T.depth | 1 : T.channels; // odd, so that pixels fall in different banks
    __shared__ __align__(16) f32 staged[HEIGHT * WIDTH * PITCH];

    __syncthreads(); // the last tile may still be being read
#pragma unroll 2
    for (int i = threadIdx.x; i < HEIGHT * WIDTH * PIECES; i += BLOCK) {
        int pixel = i / PIECES, channel = i % PIECES * T.source_lanes;
        auto piece = source(pixel / WIDTH, pixel % WIDTH, channel);
        if constexpr (T.depth)
            LANES(T.source_lanes) staged[pixel * PITCH + channel + l] = piece.at[l];
        else
            *(decltype(piece) *)&staged[pixel * PITCH + channel] = piece;
    }
    __syncthreads();

    constexpr int QUADS = T.channels / 4, AT_ONCE = BLOCK / QUADS, PIXELS = T.tile.y * T.tile.x,
                  TURNS = (PIXELS + AT_ONCE - 1) / AT_ONCE;
    const int channel = threadIdx.x % QUADS * 4, first = threadIdx.x / QUADS;
    if (first >= AT_ONCE || first >= PIXELS)
        return;
    Quad sums[TURNS] = {};
    int corners[TURNS];
    LANES(TURNS) {
        int pixel = op_min(first + l * AT_ONCE, PIXELS - 1);
        corners[l] = (pixel / T.tile.x * T.strides.y * WIDTH + pixel % T.tile.x * T.strides.x) * PITCH;
    }
#pragma unroll 1
    for (int y = 0; y < T.window.y; y++) {
#pragma unroll 8
        for (int step = 0; step < T.window.x * (T.depth ? T.depth : 1); step++) {
            const int x = T.depth ? step / op_max(T.depth, 1) : step, k = T.depth ? step - x * T.depth : 0;
            const Quad weights = weight(y, x, k, channel);
#pragma unroll
            for (int turn = 0; turn < TURNS; turn++) {
                const f32 *at = staged + corners[turn] + (y * T.dilations.y * WIDTH + x * T.dilations.x) * PITCH;
                const Quad inputs = T.depth ? Quad{at[k], at[k], at[k], at[k]} : *(const Quad *)(at + channel);
                LANES(4) sums[turn].at[l] += inputs.at[l] * weights.at[l];
            }
        }
    }
    LANES(TURNS) {
        int pixel = first + l * AT_ONCE;
        if (pixel < PIXELS)
            store(pixel / T.tile.x, pixel % T.tile.x, channel, sums[l]);
    }
}

// Copies a matrix into shared memory. What lies beyond `rows` and USED is zero.
template <int USED, int ROWS, int PITCH, class Element>
inline void stage_rows(f32 (&staged)[ROWS][PITCH], i64 rows, Element element) {
    constexpr int COLUMNS = (USED + 3) / 4 * 4;
#pragma unroll 4
    for (int i = threadIdx.x; i < ROWS * COLUMNS; i += BLOCK) {
        int row = i / COLUMNS, column = i % COLUMNS;
        staged[row][column] = row < rows && column < USED ? element(row, column) : 0.0F;
    }
}

// softmax(score(query * key')) * value for up to QUERIES queries, whose scores never reach memory. Keys come a warp's
// width at a time, one to each lane, and the sums so far are rescaled whenever the greatest score rises.
//
// The floor of a share is not known until the greatest score is, so every key gets the floor on top of its share. The
// difference is lost in rounding, unless the share is all but the floor itself.
template <int QUERIES, int DEPTH, int WIDTH, bool FLOORED, class Query, class Key, class Score, class Value,
          class Store>
inline void attend(i64 queries, i64 keys, Query query, Key key, Score score, Value value, Store store) {
    constexpr int OWN = QUERIES / (BLOCK / WARP), QUADS = (DEPTH + 3) / 4, COLUMNS = (WIDTH + WARP - 1) / WARP;
    __shared__ __align__(16) f32 staged_queries[QUERIES][4 * QUADS];
    __shared__ __align__(16) f32 staged_keys[WARP][4 * (QUADS | 1)]; // odd, so that lanes read different banks
    __shared__ f32 staged_values[WARP][(WIDTH + 3) / 4 * 4];
    const f32 lowest = __uint_as_float(0xff800000);
    const int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * OWN;
    f32 peaks[OWN], totals[OWN] = {}, sums[OWN][COLUMNS] = {}, floors[COLUMNS] = {};
    // A power of two no greater than 1 / keys keeps the sums within the range of the values.
    const f32 unit = __uint_as_float(0x7e800000 - (__float_as_uint(f32(keys)) & 0x7f800000)),
              least = unit * 1.60381089e-28F; // e^-64
    LANES(OWN) peaks[l] = lowest;

    __syncthreads();
    stage_rows<DEPTH>(staged_queries, queries, query);
    for (i64 start = 0; start < keys; start += WARP) {
        __syncthreads();
        stage_rows<DEPTH>(staged_keys, keys - start, [&](int row, int k) { return key(start + row, k); });
        stage_rows<WIDTH>(staged_values, keys - start, [&](int row, int k) { return value(start + row, k); });
        __syncthreads();

        f32 shares[OWN] = {};
#pragma unroll 4
        for (int k = 0; k < 4 * QUADS; k += 4) {
            const Quad of_key = *(const Quad *)&staged_keys[lane][k];
#pragma unroll
            for (int row = 0; row < OWN; row++) {
                const Quad of_query = *(const Quad *)&staged_queries[first + row][k];
                LANES(4) shares[row] += of_query.at[l] * of_key.at[l];
            }
        }
#pragma unroll
        for (int row = 0; row < OWN; row++) {
            bool exists = first + row < queries && start + lane < keys;
            f32 own = exists ? score(first + row, start + lane, shares[row]) : lowest;
            f32 peak = combine_max()(peaks[row], team_total<1, false>(own, combine_max()));
            f32 base = peak == lowest ? 0.0F : peak; // all keys so far are masked
            f32 shrink = expf(peaks[row] - base);
            peaks[row] = peak;
            shares[row] = expf(own - base) * unit;
            totals[row] = totals[row] * shrink + shares[row];
            LANES(COLUMNS) sums[row][l] *= shrink;
        }
#pragma unroll 4
        for (int from = 0; from < WARP; from++) {
            f32 values[COLUMNS];
            LANES(COLUMNS) values[l] = staged_values[from][op_min(l * WARP + lane, WIDTH - 1)];
            if constexpr (FLOORED)
                LANES(COLUMNS) floors[l] += least * values[l];
#pragma unroll
            for (int row = 0; row < OWN; row++) {
                f32 share = __shfl_sync(WHOLE_WARP, shares[row], from);
                LANES(COLUMNS) sums[row][l] += share * values[l];
            }
        }
    }
#pragma unroll
    for (int row = 0; row < OWN; row++) {
        f32 total = team_total<1, false>(totals[row], combine_add());
        // Of a row that is masked throughout, the floors are all that is left; see floored_exponent.
        total = FLOORED && total == 0 && keys % 8 == 0 ? least * f32(keys) : total;
        const f32 inverse = !keys ? 0.0F : total == 0 ? lowest - lowest : 1 / total;
        LANES(COLUMNS) {
            if (first + row < queries && l * WARP + lane < WIDTH)
                store(first + row, l * WARP + lane, (sums[row][l] + floors[l]) * inverse);
        }
    }
}
