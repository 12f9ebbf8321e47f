// A matmul that decodes its weights as it comes to them. They lie as passes/coding.h packs them: in panels of PANEL
// columns, with 16 bytes of one column together. Every thread of the block must make these calls.
//   source(row, k)              four inputs from `k` on, which are 0 past the depth
//   decode(piece, i, column, code)  the weight at step `i` of a piece of the depth
//   store(row, column, sum)

constexpr int PANEL = 8, FEW_ROWS = 4, TILE = 64, SLAB = 32;

// 16 bytes of codes. With 4 bits, the low halves of the bytes come first.
template <class T, int BITS, int ZERO> struct Piece {
    static constexpr int LENGTH = 128 / BITS;
    Pack<unsigned, 4> words;

    f32 code(int i) const {
        if constexpr (BITS == 4)
            return __uint_as_float(words.at[i % 16 / 4] >> (i % 4 * 8 + i / 16 * 4) & 15 | 0x4b000000) -
                   (0x1p23F - ZERO);
        else if constexpr (BITS == 8) // a conversion runs at an eighth of the rate of a sum
            return __uint_as_float((words.at[i / 4] ^ 0x80808080) >> (i % 4 * 8) & 255 | 0x4b000000) -
                   (0x1p23F + 128 - ZERO);
        else if constexpr (BITS == 16)
            return widen(T{(unsigned short)(words.at[i / 2] >> (i % 2 * 16))});
        else
            return __uint_as_float(words.at[i]);
    }
};

template <class P> constexpr int pieces_in(int depth) { return (depth + P::LENGTH - 1) / P::LENGTH; }

template <int DEPTH, class P> inline P piece_at(const P *pieces, i64 column, int piece) {
    return pieces[(column / PANEL * pieces_in<P>(DEPTH) + piece) * PANEL + column % PANEL];
}

// Memory is the limit, so a block takes one panel, and its threads share out the depth.
template <int DEPTH, int ROWS, class P, class Source, class Decode, class Store>
inline void multiply_rows(i64 rows, i64 columns, i64 panel, const P *pieces, Source source, Decode decode,
                          Store store) {
    const i64 column = panel * PANEL + threadIdx.x % PANEL;
    f32 sums[ROWS] = {};
#pragma unroll 2
    for (int piece = threadIdx.x / PANEL; piece < pieces_in<P>(DEPTH); piece += BLOCK / PANEL) {
        const P codes = piece_at<DEPTH>(pieces, column, piece);
#pragma unroll
        for (int i = 0; i < P::LENGTH; i += 4) {
            f32 weights[4];
            const int k = piece * P::LENGTH + i;
            LANES(4)
            weights[l] = DEPTH % P::LENGTH && k + l >= DEPTH ? 0 : decode(piece, i + l, column, codes.code(i + l));
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                const Pack<f32, 4> inputs = source(op_min(i64(row), rows - 1), k);
                LANES(4) sums[row] += inputs.at[l] * weights[l];
            }
        }
    }
#pragma unroll 1
    for (int row = 0; row < rows; row++) {
        f32 own = sums[0];
        LANES(ROWS) own = l == row ? sums[l] : own;
        const f32 total = team_total<PANEL, true>(own, combine_add());
        if (threadIdx.x < PANEL && column < columns)
            store(row, column, total);
    }
}

// A block takes TILE rows by TILE columns, and decodes a slab of the depth at a time into shared memory.
template <int DEPTH, class P, class Source, class Decode, class Store>
inline void multiply_tile(i64 rows, i64 columns, i64 top, i64 left, const P *pieces, Source source, Decode decode,
                          Store store) {
    __shared__ __align__(16) f32 inputs[TILE][SLAB + 4], weights[SLAB][TILE];
    const int across = threadIdx.x % 16 * 4, down = threadIdx.x / 16 * 4;
    Pack<f32, 4> sums[4] = {};
#pragma unroll 1
    for (int first = 0; first < DEPTH; first += SLAB) {
        __syncthreads();
#pragma unroll
        for (int i = threadIdx.x * 4; i < TILE * SLAB; i += BLOCK * 4)
            *(Pack<f32, 4> *)&inputs[i / SLAB][i % SLAB] = source(op_min(top + i / SLAB, rows - 1), first + i % SLAB);
#pragma unroll 1
        for (int i = threadIdx.x; i < TILE * SLAB / P::LENGTH; i += BLOCK) {
            const i64 column = op_min(left + i % TILE, columns - 1);
            const int k = i / TILE * P::LENGTH, piece = op_min((first + k) / P::LENGTH, pieces_in<P>(DEPTH) - 1);
            const P codes = piece_at<DEPTH>(pieces, column, piece);
            LANES(P::LENGTH)
            weights[k + l][i % TILE] =
                DEPTH % SLAB && first + k + l >= DEPTH ? 0 : decode(piece, l, column, codes.code(l));
        }
        __syncthreads();
#pragma unroll 8
        for (int k = 0; k < SLAB; k++) {
            const Pack<f32, 4> own = *(const Pack<f32, 4> *)&weights[k][across];
#pragma unroll
            for (int row = 0; row < 4; row++)
                LANES(4) sums[row].at[l] += inputs[down + row][k] * own.at[l];
        }
    }
#pragma unroll
    for (int row = 0; row < 4; row++) {
        LANES(4) {
            if (top + down + row < rows && left + across + l < columns)
                store(top + down + row, left + across + l, sums[row].at[l]);
        }
    }
}

// The rows are known to lie from LEAST to MOST, which leaves out the code for others.
template <int DEPTH, int LEAST, int MOST, class P, class Source, class Decode, class Store>
inline void multiply_decoding(i64 rows, i64 columns, const P *pieces, Source source, Decode decode, Store store) {
    if (MOST > FEW_ROWS && (LEAST > FEW_ROWS || rows > FEW_ROWS)) {
        const i64 across = (columns + TILE - 1) / TILE;
        FOR_BLOCKS(tile, (rows + TILE - 1) / TILE * across)
        multiply_tile<DEPTH>(rows, columns, tile / across * TILE, tile % across * TILE, pieces, source, decode, store);
        return;
    }
    FOR_BLOCKS(panel, (columns + PANEL - 1) / PANEL) {
        if (LEAST <= 1 && (MOST <= 1 || rows == 1))
            multiply_rows<DEPTH, 1>(rows, columns, panel, pieces, source, decode, store);
        else
            multiply_rows<DEPTH, FEW_ROWS>(rows, columns, panel, pieces, source, decode, store);
    }
}
