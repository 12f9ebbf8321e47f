// One tile of a dense product, whose operands and results pass through generated lambdas. Positions count from the
// tile's corner. Every thread of the block must make these calls, with the scratch that passes/cuda/tiles.c allows.
//   source(row, k)             some inputs from `k` on
//   weight(k, column)          some weights from `column` on
//   store(row, column, sums)   `store_lanes` results

// The depth is staged a `slab` at a time.
struct ProductTiling {
    int rows, columns, depth, slab, store_lanes;
    Reading source, weight;
};

// Adds up the parts into which the depth was shared out.
template <int PARTS, int ROWS, int COLUMNS, int WIDE, class Store>
inline void store_totals(const f32 *parts, int rows, int columns, Store store) {
    __syncthreads();
#pragma unroll 1
    for (int i = own_thread(); i < rows * (COLUMNS / WIDE); i += BLOCK) {
        const int row = i / (COLUMNS / WIDE), column = i % (COLUMNS / WIDE) * WIDE;
        if (column >= columns)
            continue;
        Pack<f32, WIDE> totals = {};
#pragma unroll 8
        for (int part = 0; part < PARTS; part++) {
            const auto sums = *(const Pack<f32, WIDE> *)&parts[(part * ROWS + row) * pitch_of<f32>(COLUMNS) + column];
            LANES(WIDE) totals.at[l] += sums.at[l];
        }
        store(row, column, totals);
    }
}

constexpr int greatest_divisor(int number, int most) {
    return number % most == 0 ? most : greatest_divisor(number, most - 1);
}

// The warps share out the tile's rows, then its columns, and if some are still idle, the depth.
template <class T, class Sizes, class Source, class Weight, class Store>
inline void multiply_matrices(Sizes sizes, char *scratch, int rows, int columns, Source source, Weight weight,
                              Store store) {
    constexpr ProductTiling P = sizes();
    constexpr int DOWN = P.rows / FRAGMENT, ACROSS = greatest_divisor(P.columns / FRAGMENT, WARPS / DOWN),
                  OWN = P.columns / FRAGMENT / ACROSS, PARTS = op_min(WARPS / (DOWN * ACROSS), P.slab / FRAGMENT);
    const int warp = own_thread() / WARP, part = warp / (DOWN * ACROSS);
    const int top = warp % DOWN * FRAGMENT, left = warp / DOWN % ACROSS * OWN * FRAGMENT;
    const bool has_work = part < PARTS && top < rows && left < columns;
    Slab<T, P.rows, P.slab, P.source.lanes, P.source.is_downwards> inputs;
    Slab<T, P.slab, P.columns, P.weight.lanes, P.weight.is_downwards> weights;
    T *const staged_inputs = (T *)scratch, *const staged_weights = staged_inputs + P.rows * inputs.PITCH;
    Sums sums[OWN] = {};

    __syncthreads(); // the source may be another member's tile
#pragma unroll 1
    for (int next = 0; next < P.depth + P.slab; next += P.slab) {
        if (next < P.depth) {
            inputs.fetch(rows, P.depth - next, [&](int row, int k) { return source(row, next + k); });
            weights.fetch(P.depth - next, columns, [&](int k, int column) { return weight(next + k, column); });
        }
        if (next > 0 && has_work) {
#pragma unroll 2
            for (int k = part * FRAGMENT; k < P.slab; k += PARTS * FRAGMENT)
                multiply_add<OWN>(sums, staged_inputs + top * inputs.PITCH + k, inputs.PITCH,
                                  staged_weights + k * weights.PITCH + left, weights.PITCH);
        }
        __syncthreads();
        if (next < P.depth) {
            inputs.put(staged_inputs);
            weights.put(staged_weights);
            __syncthreads();
        }
    }
    constexpr int PITCH = pitch_of<f32>(P.columns);
    if (has_work)
        LANES(OWN) store_sums<T>((f32 *)scratch + (part * P.rows + top) * PITCH + left + l * FRAGMENT, PITCH, sums[l]);
    store_totals<PARTS, P.rows, P.columns, P.store_lanes>((f32 *)scratch, rows, columns, store);
}

// A single row, in f32. Each weight is used once, so the weights are not staged, and the threads share out the depth.
template <class Sizes, class Source, class Weight, class Store>
inline void multiply_vector(Sizes sizes, char *scratch, int rows, int columns, Source source, Weight weight,
                            Store store) {
    constexpr ProductTiling P = sizes();
    constexpr int WIDE = P.weight.lanes, ACROSS = P.columns / WIDE, PARTS = op_min(BLOCK / ACROSS, P.depth);
    f32 *const parts = (f32 *)scratch, *const inputs = parts + PARTS * pitch_of<f32>(P.columns);
    const int part = own_thread() / ACROSS, column = own_thread() % ACROSS * WIDE;

    __syncthreads();
#pragma unroll 1
    for (int k = own_thread() * P.source.lanes; k < P.depth; k += BLOCK * P.source.lanes)
        *(Pack<f32, P.source.lanes> *)&inputs[k] = source(0, k);
    __syncthreads();
    if (part < PARTS && column < columns) {
        Pack<f32, WIDE> sums = {};
#pragma unroll 8
        for (int k = part; k < P.depth; k += PARTS) {
            const auto weights = weight(k, column);
            LANES(WIDE) sums.at[l] += inputs[k] * weights.at[l];
        }
        *(Pack<f32, WIDE> *)&parts[part * pitch_of<f32>(P.columns) + column] = sums;
    }
    store_totals<PARTS, 1, P.columns, P.store_lanes>(parts, rows, columns, store);
}
