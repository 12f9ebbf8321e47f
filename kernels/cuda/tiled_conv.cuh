// One tile of a conv whose input lies in shared memory. Generated lambdas fetch each operand and store each result, so
// the ops around them are fused in. Positions count from the tile's corner. Every thread of the block must make these
// calls.

struct Pair {
    int y, x;
};

// It computes `tile` pixels of `channels` channels, from `reach` pixels that lie `pitch` apart. A depth of 0 makes the
// conv depthwise.
struct ConvTiling {
    Pair tile, reach, window, strides, dilations;
    int channels, depth, pitch;
};

// source(y, x, channel) gives WIDE elements of the padded input.
template <int WIDE, class Sizes, class Source> inline void stage_tile(Sizes sizes, f32 *staged, Source source) {
    constexpr ConvTiling T = sizes();
    constexpr int PIECES = (T.depth ? T.depth : T.channels) / WIDE;
    __syncthreads(); // the last tile may still be being read
#pragma unroll 2
    for (int i = own_thread(); i < T.reach.y * T.reach.x * PIECES; i += BLOCK) {
        const int pixel = i / PIECES, channel = i % PIECES * WIDE;
        put_in_tile<T.pitch>(staged, pixel, channel, source(pixel / T.reach.x, pixel % T.reach.x, channel));
    }
}

//   weight(tap y, tap x, k, channel)   four weights
//   store(y, x, channel, sums)         four results, of a pixel that may lie outside the image
template <class Sizes, class Weight, class Store>
inline void convolve_tile(Sizes sizes, const f32 *staged, int channels, Weight weight, Store store) {
    constexpr ConvTiling T = sizes();
    constexpr int QUADS = T.channels / 4, AT_ONCE = BLOCK / QUADS, PIXELS = T.tile.y * T.tile.x,
                  OWN = (PIXELS + AT_ONCE - 1) / AT_ONCE, ROUNDS = (OWN + 3) / 4, TURNS = (OWN + ROUNDS - 1) / ROUNDS;
    const int channel = own_thread() % QUADS * 4;
    __syncthreads();
    if (own_thread() / QUADS >= AT_ONCE || channel >= channels)
        return;
#pragma unroll 1
    for (int first = own_thread() / QUADS; first < PIXELS; first += TURNS * AT_ONCE) {
        Quad sums[TURNS] = {};
        int corners[TURNS];
        LANES(TURNS) {
            int pixel = op_min(first + l * AT_ONCE, PIXELS - 1);
            corners[l] = (pixel / T.tile.x * T.strides.y * T.reach.x + pixel % T.tile.x * T.strides.x) * T.pitch;
        }
#pragma unroll 1
        for (int y = 0; y < T.window.y; y++) {
#pragma unroll 8
            for (int step = 0; step < T.window.x * (T.depth ? T.depth : 1); step++) {
                const int x = T.depth ? step / op_max(T.depth, 1) : step, k = T.depth ? step - x * T.depth : 0;
                const Quad weights = weight(y, x, k, channel);
#pragma unroll
                for (int turn = 0; turn < TURNS; turn++) {
                    const f32 *at =
                        staged + corners[turn] + (y * T.dilations.y * T.reach.x + x * T.dilations.x) * T.pitch;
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
}
