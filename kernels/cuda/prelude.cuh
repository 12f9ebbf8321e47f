// What every generated CUDA kernel is compiled with. NVRTC has no standard headers, so this needs none.
// Blocks always have BLOCK threads, which irc defines.

typedef bool b;
typedef unsigned char u8;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct f16 {
    unsigned short bits;
};
struct bf16 {
    unsigned short bits;
};

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;

constexpr int WARP = 32, WARPS = BLOCK / WARP;
constexpr unsigned WHOLE_WARP = ~0U;

// Consecutive elements, aligned so that they move in one access of up to 16 bytes.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};
typedef Pack<f32, 4> Quad;
#define LANES(count) _Pragma("unroll") for (int l = 0; l < (count); l++)

// Left to itself, the compiler often stores a Pack an element at a time. __stwb is the usual store, but stays whole.
template <class T, int N> inline void write_pack(Pack<T, N> *to, const Pack<T, N> &pack) {
    if constexpr (N == 1) {
        *to = pack;
    } else if constexpr (sizeof(pack) >= 16) {
        const auto words = __builtin_bit_cast(Pack<uint4, sizeof(pack) / 16>, pack);
        LANES(sizeof(pack) / 16) __stwb((uint4 *)to + l, words.at[l]);
    } else if constexpr (sizeof(pack) == 8) {
        __stwb((uint2 *)to, __builtin_bit_cast(uint2, pack));
    } else if constexpr (sizeof(pack) == 4) {
        __stwb((unsigned *)to, __builtin_bit_cast(unsigned, pack));
    } else {
        __stwb((unsigned short *)to, __builtin_bit_cast(unsigned short, pack));
    }
}

// Conversions, as scalar_convert in ir/dtype.h.

inline f32 widen(f16 x) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

inline f32 widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

template <class To, class From> inline To cast(From x) {
    if constexpr (is_same<To, From>) {
        return x;
    } else if constexpr (is_same<From, f16> || is_same<From, bf16>) {
        return cast<To>(widen(x));
    } else if constexpr (is_same<To, f16>) {
        f16 narrow;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(f32(x)));
        return narrow;
    } else if constexpr (is_same<To, bf16>) {
        unsigned bits = __float_as_uint(f32(x));
        return {(unsigned short)(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    } else if constexpr (is_real<From> && is_same<To, i64>) {
        return x != x ? i64(1ULL << 63) : i64(x); // the GPU's conversion saturates
    } else if constexpr (is_real<From> && !is_real<To> && !is_same<To, b>) {
        return To(x != x ? i32(1U << 31) : i32(x));
    } else {
        return To(x);
    }
}

// The kinds of ir/expr.h. Integers wrap.

#define WRAPPING(name, operator)                                                                                       \
    template <class T> inline T op_##name(T x, T y) { return T(u64(x) operator u64(y)); }
WRAPPING(add, +)
WRAPPING(sub, -)
WRAPPING(mul, *)
WRAPPING(bit_and, &)
WRAPPING(bit_or, |)
WRAPPING(bit_xor, ^)

// Unlike the operators, these are never fused into a multiply-add.
#define ROUNDED(name)                                                                                                  \
    inline f32 op_##name(f32 x, f32 y) { return __f##name##_rn(x, y); }                                                \
    inline f64 op_##name(f64 x, f64 y) { return __d##name##_rn(x, y); }
ROUNDED(add)
ROUNDED(sub)
ROUNDED(mul)

template <class T> inline T op_shift_left(T x, T count) { return T(u64(x) << (count & (8 * sizeof(T) - 1))); }
template <class T> inline T op_shift_right(T x, T count) { return T(x >> (count & (8 * sizeof(T) - 1))); }

template <class T> inline T op_div(T x, T y) {
    if constexpr (is_real<T> || is_same<T, u8>)
        return x / y;
    else
        return y == -1 ? op_sub(T(0), x) : T(x / y);
}

template <class T> inline T op_abs(T x) {
    if constexpr (is_real<T>)
        return fabs(x);
    else
        return x > 0 ? x : op_sub(T(0), x);
}

template <class T> constexpr T op_min(T x, T y) { return x < y ? x : y; }
template <class T> inline T op_max(T x, T y) { return x > y ? x : y; }
template <class T> inline b op_eq(T x, T y) { return x == y; }
template <class T> inline b op_ne(T x, T y) { return x != y; }
template <class T> inline b op_lt(T x, T y) { return x < y; }
template <class T> inline b op_le(T x, T y) { return x <= y; }
template <class T> inline T op_select(b test, T x, T y) { return test ? x : y; }

#define MATH(name)                                                                                                     \
    inline f32 op_##name(f32 x) { return name##f(x); }                                                                 \
    inline f64 op_##name(f64 x) { return name(x); }
MATH(sqrt)
MATH(exp)
MATH(erf)
MATH(sin)
MATH(cos)
MATH(tanh)
MATH(floor)
MATH(rint)
MATH(log)
MATH(log2)
MATH(log10)
MATH(log1p)
MATH(expm1)
MATH(tan)
MATH(asin)
MATH(acos)
MATH(atan)

#define MATH_OF_TWO(name)                                                                                              \
    inline f32 op_##name(f32 x, f32 y) { return name##f(x, y); }                                                       \
    inline f64 op_##name(f64 x, f64 y) { return name(x, y); }
MATH_OF_TWO(pow)
MATH_OF_TWO(atan2)
MATH_OF_TWO(fmod)

template <class T> inline T op_logaddexp(T x, T y) {
    return op_add(op_max(x, y), op_log1p(op_exp(x == y ? T(0) : -op_abs(op_sub(x, y)))));
}

// The atoms of ir/dim.h.

inline i64 dim_div(i64 x, i64 y) { return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0)); }
inline i64 dim_natural_div(i64 x, i64 y) { return y == 0 ? 0 : i64(u64(x) / u64(y)); }
inline i64 dim_min(i64 x, i64 y) { return op_min(x, y); }
inline i64 dim_max(i64 x, i64 y) { return op_max(x, y); }
// The same number, of which NVRTC's optimiser knows nothing.
inline i64 dim_hidden(i64 x) {
    asm("" : "+l"(x));
    return x;
}
inline i64 dim_broadcast(i64 x, i64 y) { return x == 1 ? y : x; }
inline i64 dim_scale(i64 x, i64 bits) { return i64(f64(x) * __longlong_as_double(bits)); }
inline i64 dim_if_negative(i64 test, i64 x, i64 y) { return test < 0 ? x : y; }

// The first kernel to meet bad data says so in the context's error word; the host looks at the end of the segment.
inline void fail(u64 *error, i64 launch, int check, i64 first, i64 second) {
    if (atomicCAS(error, 0ULL, u64(launch) << 32 | unsigned(check)) == 0) {
        error[1] = first;
        error[2] = second;
    }
}

// Combiners. A NaN wins in all.

struct combine_add {
    template <class T> T operator()(T total, T next) const { return op_add(total, next); }
};
struct combine_mul {
    template <class T> T operator()(T total, T next) const { return op_mul(total, next); }
};
struct combine_logaddexp {
    template <class T> T operator()(T total, T next) const { return op_logaddexp(total, next); }
};
struct combine_min {
    template <class T> T operator()(T total, T next) const { return next != next ? next : op_min(next, total); }
};
struct combine_max {
    template <class T> T operator()(T total, T next) const { return next != next ? next : op_max(next, total); }
};

// Gives every thread the total of its team: the threads that lie multiples of APART from it, in its warp or its block.
template <int APART, bool ACROSS_BLOCK, class T, class Combine> inline T team_total(T total, Combine combine) {
#pragma unroll
    for (int distance = WARP / 2; distance >= APART; distance /= 2)
        total = combine(total, T(__shfl_xor_sync(WHOLE_WARP, total, distance)));
    if constexpr (ACROSS_BLOCK) {
        __shared__ T of_warp[WARPS][APART];
        __syncthreads(); // the last total may still be being read
        if (threadIdx.x % WARP < APART)
            of_warp[threadIdx.x / WARP][threadIdx.x % APART] = total;
        __syncthreads();
        total = of_warp[0][threadIdx.x % APART];
#pragma unroll
        for (int warp = 1; warp < WARPS; warp++)
            total = combine(total, of_warp[warp][threadIdx.x % APART]);
    }
    return total;
}

// The same for teams of so many neighbours in a warp.
template <int TEAM, class T, class Combine> inline T neighbours_total(T total, Combine combine) {
#pragma unroll
    for (int distance = TEAM / 2; distance > 0; distance /= 2)
        total = combine(total, T(__shfl_xor_sync(WHOLE_WARP, total, distance)));
    return total;
}

#define FOR_THREADS(index, count)                                                                                      \
    for (i64 index = i64(blockIdx.x) * BLOCK + threadIdx.x; index < (count); index += i64(gridDim.x) * BLOCK)
#define FOR_BLOCKS(index, count) for (i64 index = blockIdx.x; index < (count); index += gridDim.x)
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
// Unless it is told that two blocks on a multiprocessor will do, ptxas spills registers to fit more.
#define TILED_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, 2)

template <class T>
inline void finish_as(T *out, i64 count, const T *bias, i64 columns, const T *residual, bool has_relu) {
#pragma unroll 1
    FOR_THREADS(i, count) {
        f32 x = cast<f32>(out[i]);
        x = columns ? x + cast<f32>(bias[u64(i) % u64(columns)]) : x;
        x = residual ? x + cast<f32>(residual[i]) : x;
        out[i] = cast<T>(has_relu ? op_max(x, 0.0F) : x);
    }
}

// Applies the bias, residual and relu of a library call where the library would not. An absent operand is null.
// irc adds those for 16 bits to the programs that have such calls.
#define FINISH(T)                                                                                                      \
    KERNEL finish_##T(T *out, i64 bytes, const T *bias, i64 bias_bytes, const T *residual, i64, i64 has_relu) {        \
        finish_as(out, bytes / sizeof(T), bias, bias_bytes / sizeof(T), residual, has_relu);                           \
    }
FINISH(f32)

// Ends a turn of a loop that is a graph. The host gets a look in between every so many, so that a timeout takes effect.
#define REPEAT_TURN                                                                                                    \
    extern "C" void cudaGraphSetConditional(u64 handle, unsigned value);                                               \
    KERNEL repeat_turn(const u8 *condition, i64, u64 *error, i64, u64 handle) {                                        \
        u64 &turns = error[3];                                                                                         \
        turns = *condition && !*error ? (turns + 1) % 256 : 0;                                                         \
        cudaGraphSetConditional(handle, turns != 0);                                                                   \
    }
