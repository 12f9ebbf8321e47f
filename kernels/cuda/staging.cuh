// What the kernels that stage their operands share.
//
// Products of 16 by 16 matrices in shared memory, each by one whole warp. Factors of f16, bf16 and tf32 go to the
// tensor cores, through the built-ins behind the wmma functions of <mma.h>.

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

// A warp's 16 by 16 sums. Nobody may know which lane holds which, only that it is the same in all.
typedef Pack<f32, 8> Sums;

// The distance between rows in shared memory, which puts them in different banks.
template <class T> constexpr int pitch_of(int columns) { return columns + 16 / sizeof(T); }

// sums[i] += a * (the i-th matrix to the right of b). Both start on a boundary of 32 bytes. If TURNED, which is for
// 16 bits alone, b holds its columns as rows.
template <int COUNT, bool TURNED = false, class T>
inline void multiply_add(Sums *sums, const T *a, int a_pitch, const T *b, int b_pitch) {
    int left[8], right[8];
    if constexpr (is_same<T, f16>) {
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
    if constexpr (is_same<T, tf32>)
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
