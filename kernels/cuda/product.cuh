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

// The sums of a tile on the tensor cores. The warps share out its rows, then its columns, and if some are still idle,
// the depth.
template <class T, int ROWS, int COLUMNS, int SLAB> struct TileSums {
    static constexpr int DOWN = ROWS / FRAGMENT, ACROSS = greatest_divisor(COLUMNS / FRAGMENT, WARPS / DOWN),
                         OWN = COLUMNS / FRAGMENT / ACROSS, PARTS = op_min(WARPS / (DOWN * ACROSS), SLAB / FRAGMENT),
                         OF_INPUTS = pitch_of<T>(SLAB), OF_WEIGHTS = pitch_of<T>(COLUMNS),
                         OF_SUMS = pitch_of<f32>(COLUMNS);
    const int warp = own_thread() / WARP, part = warp / (DOWN * ACROSS);
    const int top = warp % DOWN * FRAGMENT, left = warp / DOWN % ACROSS * OWN * FRAGMENT;
    Sums sums[OWN] = {};

    bool has_work(int rows, int columns) const { return part < PARTS && top < rows && left < columns; }
    void add(const T *inputs, const T *weights) {
#pragma unroll 2
        for (int k = part * FRAGMENT; k < SLAB; k += PARTS * FRAGMENT)
            multiply_add<OWN>(sums, inputs + top * OF_INPUTS + k, OF_INPUTS, weights + k * OF_WEIGHTS + left,
                              OF_WEIGHTS);
    }
    void put(f32 *parts) const {
        LANES(OWN) store_sums<T>(parts + (part * ROWS + top) * OF_SUMS + left + l * FRAGMENT, OF_SUMS, sums[l]);
    }
};

// In f32 a thread has some columns of every 16th row. It takes the depth in order, so that no result depends on the
// tile.
template <int ROWS, int COLUMNS, int SLAB> struct TileSums<f32, ROWS, COLUMNS, SLAB> {
    static constexpr int DOWN = ROWS / FRAGMENT, OWN = COLUMNS / FRAGMENT, WIDE = OWN & -OWN, PARTS = 1;
    static_assert(BLOCK == FRAGMENT * FRAGMENT);
    const int top = own_thread() / FRAGMENT, left = own_thread() % FRAGMENT * OWN;
    f32 sums[DOWN][OWN] = {};

    bool has_work(int rows, int columns) const { return top < rows; }
    void add(const f32 *inputs, const f32 *weights) {
#pragma unroll 1
        for (int k = 0; k < SLAB; k += 4) {
            Pack<f32, WIDE> right[4][OWN / WIDE];
            LANES(4 * OWN / WIDE)
            right[l % 4][l / 4] =
                ((const Pack<f32, WIDE> *)&weights[(k + l % 4) * pitch_of<f32>(COLUMNS) + left])[l / 4];
#pragma unroll
            for (int i = 0; i < DOWN; i++) {
                const Quad four = *(const Quad *)&inputs[(top + i * FRAGMENT) * pitch_of<f32>(SLAB) + k];
                LANES(4 * OWN) sums[i][l / 4] += four.at[l % 4] * right[l % 4][l / 4 / WIDE].at[l / 4 % WIDE];
            }
        }
    }
    void put(f32 *parts) const {
        LANES(DOWN * OWN)
        parts[(top + l / OWN * FRAGMENT) * pitch_of<f32>(COLUMNS) + left + l % OWN] = sums[l / OWN][l % OWN];
    }
};

template <class T, class Sizes, class Source, class Weight, class Store>
inline void multiply_matrices(Sizes sizes, char *scratch, int rows, int columns, Source source, Weight weight,
                              Store store) {
    constexpr ProductTiling P = sizes();
    Slab<T, P.rows, P.slab, P.source.lanes, P.source.is_downwards> inputs;
    Slab<T, P.slab, P.columns, P.weight.lanes, P.weight.is_downwards> weights;
    T *const staged_inputs = (T *)scratch, *const staged_weights = staged_inputs + P.rows * inputs.PITCH;
    TileSums<T, P.rows, P.columns, P.slab> sums;
    const bool has_work = sums.has_work(rows, columns);

    __syncthreads(); // the source may be another member's tile
#pragma unroll 1
    for (int next = 0; next < P.depth + P.slab; next += P.slab) {
        if (next < P.depth) {
            inputs.fetch(rows, P.depth - next, [&](int row, int k) { return source(row, next + k); });
            weights.fetch(P.depth - next, columns, [&](int k, int column) { return weight(next + k, column); });
        }
        if (next > 0 && has_work)
            sums.add(staged_inputs, staged_weights);
        __syncthreads();
        if (next < P.depth) {
            inputs.put(staged_inputs);
            weights.put(staged_weights);
            __syncthreads();
        }
    }
    if (has_work)
        sums.put((f32 *)scratch);
    store_totals<sums.PARTS, P.rows, P.columns, P.store_lanes>((f32 *)scratch, rows, columns, store);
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
