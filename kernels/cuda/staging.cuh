// What the kernels that stage their operands share.
//
// Products of 16 by 16 matrices in shared memory, each by one whole warp. Factors of f16, bf16 and tf32 go to the
// tensor cores, through the built-ins behind the wmma functions of <mma.h>. Factors of f32 take multiply-adds.

// Read anew at each use. Otherwise all that follows from it is hoisted out of the loop over tiles, and fills the
// registers.
inline unsigned own_thread() {
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    __builtin_assume(index < BLOCK);
    return index;
}

constexpr int FRAGMENT = 16;
constexpr int whole_fragments(int count) { return (count + FRAGMENT - 1) / FRAGMENT * FRAGMENT; }

#if __CUDA_ARCH__ >= 800
struct tf32 {
    unsigned bits;
};
#else
typedef f32 tf32;
#endif

template <class T, class From> inline T as_factor(From x) {
    if constexpr (is_same<T, tf32> && !is_same<T, f32>) {
        T rounded;
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded.bits) : "f"(x));
        return rounded;
    } else {
        return cast<T>(x);
    }
}

// A warp's 16 by 16 sums. On the tensor cores nobody may know which lane holds which, only that it is the same in all.
typedef Pack<f32, 8> Sums;

// The distance between rows in shared memory, which puts them in different banks.
template <class T> constexpr int pitch_of(int columns) { return columns + 16 / sizeof(T); }

// Without the tensor cores, a lane has four columns of two rows.
inline int own_row(int half) { return own_thread() % WARP / 4 + 8 * half; }
inline int own_column() { return own_thread() % 4 * 4; }

template <int COUNT> inline void multiply_add_f32(Sums *sums, const f32 *a, int a_pitch, const f32 *b, int b_pitch) {
#pragma unroll 1
    for (int k = 0; k < FRAGMENT; k += 4) {
        Quad left[2];
        LANES(2) left[l] = *(const Quad *)&a[own_row(l) * a_pitch + k];
#pragma unroll
        for (int i = 0; i < 4 * COUNT; i++) {
            const Quad right = *(const Quad *)&b[(k + i % 4) * b_pitch + i / 4 * FRAGMENT + own_column()];
            LANES(8) sums[i / 4].at[l] += left[l / 4].at[i % 4] * right.at[l % 4];
        }
    }
}

// sums[i] += a * (the i-th matrix to the right of b). Both start on a boundary of 32 bytes. If TURNED, which is for
// 16 bits alone, b holds its columns as rows.
template <int COUNT, bool TURNED = false, class T>
inline void multiply_add(Sums *sums, const T *a, int a_pitch, const T *b, int b_pitch) {
    int left[8], right[8];
    if constexpr (is_same<T, f32>) {
        multiply_add_f32<COUNT>(sums, a, a_pitch, b, b_pitch);
    } else if constexpr (is_same<T, f16>) {
        __hmma_m16n16k16_ld_a(left, (const int *)a, a_pitch, 0);
        LANES(COUNT) {
            __hmma_m16n16k16_ld_b(right, (const int *)(b + l * FRAGMENT), b_pitch, TURNED);
            __hmma_m16n16k16_mma_f32f32(sums[l].at, left, right, sums[l].at, TURNED, 0);
        }
    } else if constexpr (is_same<T, bf16>) {
        __mma_bf16_m16n16k16_ld_a(left, (const int *)a, a_pitch, 0);
        LANES(COUNT) {
            __mma_bf16_m16n16k16_ld_b(right, (const int *)(b + l * FRAGMENT), b_pitch, TURNED);
            __mma_bf16_m16n16k16_mma_f32(sums[l].at, left, right, sums[l].at, TURNED, 0);
        }
    } else {
#pragma unroll
        for (int k = 0; k < FRAGMENT; k += 8) {
            __mma_tf32_m16n16k8_ld_a(left, (const int *)(a + k), a_pitch, 0);
            LANES(COUNT) {
                __mma_tf32_m16n16k8_ld_b(right, (const int *)(b + k * b_pitch + l * FRAGMENT), b_pitch, 0);
                __mma_tf32_m16n16k8_mma_f32(sums[l].at, left, right, sums[l].at, 0, 0);
            }
        }
    }
}

// T is the type of the factors that were summed.
template <class T> inline void store_sums(f32 *to, int pitch, const Sums &sums) {
    if constexpr (is_same<T, f32>)
        LANES(2) * (Quad *)&to[own_row(l) * pitch + own_column()] = __builtin_bit_cast(Pack<Quad, 2>, sums).at[l];
    else if constexpr (is_same<T, tf32>)
        __mma_m16n16k8_st_c_f32(to, sums.at, pitch, 0);
    else
        __hmma_m16n16k16_st_c_f32(to, sums.at, pitch, 0);
}

// Of factors of 16 bits.
inline Sums load_sums(const f32 *from, int pitch) {
    Sums sums;
    __hmma_m16n16k16_ld_c_f32(sums.at, from, pitch, 0);
    return sums;
}

// How a matrix is read: so many elements of a row at once, by neighbouring threads along a row or else down a column.
struct Reading {
    int lanes;
    bool is_downwards;
};

// A matrix on its way to shared memory. It waits in the block's registers, so that all its loads are in flight together
// while the one before it is multiplied.
template <class T, int ROWS, int COLUMNS, int WIDE, bool DOWNWARDS> struct Slab {
    static constexpr int PITCH = pitch_of<T>(COLUMNS), ACROSS = COLUMNS / WIDE, PIECES = ROWS * ACROSS,
                         TURNS = (PIECES + BLOCK - 1) / BLOCK;
    Pack<T, WIDE> pieces[TURNS];

    static bool exists(int turn) { return (turn + 1) * BLOCK <= PIECES || turn * BLOCK + own_thread() < PIECES; }
    static int row(int turn) {
        return DOWNWARDS ? (turn * BLOCK + own_thread()) % ROWS : (turn * BLOCK + own_thread()) / ACROSS;
    }
    static int column(int turn) {
        return (DOWNWARDS ? (turn * BLOCK + own_thread()) / ROWS : (turn * BLOCK + own_thread()) % ACROSS) * WIDE;
    }

    // What lies beyond `rows` and `columns` is zero.
    template <class Piece> void fetch(int rows, int columns, Piece piece) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            pieces[turn] = {};
            if (exists(turn) && row(turn) < rows && column(turn) < columns) {
                const auto fetched = piece(row(turn), column(turn));
                LANES(WIDE) pieces[turn].at[l] = as_factor<T>(fetched.at[l]);
            }
        }
    }

    void put(T *staged) const {
        LANES(TURNS) {
            if (exists(l))
                *(Pack<T, WIDE> *)&staged[row(l) * PITCH + column(l)] = pieces[l];
        }
    }
};

// A tile of an image, as f32 with its pixels PITCH apart. What nothing is put in is the padding.
inline void clear_tile(f32 *tile, int count) {
    __syncthreads();
#pragma unroll 1
    for (int i = 4 * own_thread(); i < count; i += 4 * BLOCK)
        *(Quad *)&tile[i] = {};
    __syncthreads();
}

template <int PITCH, int WIDE> inline void put_in_tile(f32 *tile, int pixel, int channel, const Pack<f32, WIDE> &pack) {
    if constexpr (PITCH % WIDE)
        LANES(WIDE) tile[pixel * PITCH + channel + l] = pack.at[l];
    else
        *(Pack<f32, WIDE> *)&tile[pixel * PITCH + channel] = pack;
}
