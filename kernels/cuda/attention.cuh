// softmax(score(query * key')) * value for a few queries, whose scores never reach memory. The keys come some at a
// time, and the sums so far are rescaled whenever the greatest score rises. Every thread of the block must make these
// calls.
//   query(row, k), key(index, k), value(index, column)   some elements, from the last argument on
//   score(row, index, product)
//   store(row, column, sum, floors, peak, total)         the result is (sum + floors) / total

// A block takes so many `queries`, and `keys` at a time. Keys have `depth` elements, and values `width`.
struct AttentionTiling {
    int queries, keys, depth, width;
    bool is_floored;
    Reading query, key, value;
};

// The block visits those from `start` to `end`.
struct Keys {
    i64 start, end, all;
};

inline f32 weighted_mean(f32 sum, f32 total, i64 keys) {
    return sum * (!keys ? 0.0F : total == 0 ? __uint_as_float(0x7fffffff) : 1 / total);
}

// Copies a matrix into shared memory. What lies beyond `rows` and USED is zero.
template <int USED, int ROWS, int PITCH, class Element>
inline void stage_rows(f32 (&staged)[ROWS][PITCH], i64 rows, Element element) {
    constexpr int COLUMNS = (USED + 3) / 4 * 4;
#pragma unroll 4
    for (int i = threadIdx.x; i < ROWS * COLUMNS; i += BLOCK) {
        int row = i / COLUMNS, column = i % COLUMNS;
        staged[row][column] = row < rows && column < USED ? element(row, column).at[0] : 0.0F;
    }
}

// In f32, with a key to each lane of a warp.
//
// The floor of a share is not known until the greatest score is, so every key gets the floor on top of its share. The
// difference is lost in rounding, unless the share is all but the floor itself.
template <class Sizes, class Query, class Key, class Score, class Value, class Store>
inline void attend(Sizes sizes, int queries, Keys keys, Query query, Key key, Score score, Value value, Store store) {
    constexpr AttentionTiling A = sizes();
    constexpr int QUERIES = A.queries, DEPTH = A.depth, WIDTH = A.width;
    constexpr int OWN = QUERIES / WARPS, QUADS = (DEPTH + 3) / 4, COLUMNS = (WIDTH + WARP - 1) / WARP;
    __shared__ __align__(16) f32 staged_queries[QUERIES][4 * QUADS];
    __shared__ __align__(16) f32 staged_keys[WARP][4 * (QUADS | 1)]; // odd, so that lanes read different banks
    __shared__ f32 staged_values[WARP][(WIDTH + 3) / 4 * 4];
    const f32 lowest = __uint_as_float(0xff800000);
    const int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * OWN;
    f32 peaks[OWN], totals[OWN] = {}, sums[OWN][COLUMNS] = {}, floors[COLUMNS] = {};
    // A power of two no greater than 1 / keys keeps the sums within the range of the values.
    const f32 unit = __uint_as_float(0x7e800000 - (__float_as_uint(f32(keys.all)) & 0x7f800000)),
              least = unit * 1.60381089e-28F; // e^-64
    LANES(OWN) peaks[l] = lowest;

    __syncthreads();
    stage_rows<DEPTH>(staged_queries, queries, query);
    for (i64 start = keys.start; start < keys.end; start += WARP) {
        __syncthreads();
        stage_rows<DEPTH>(staged_keys, keys.end - start, [&](int row, int k) { return key(start + row, k); });
        stage_rows<WIDTH>(staged_values, keys.end - start, [&](int row, int k) { return value(start + row, k); });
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
            bool exists = first + row < queries && start + lane < keys.end;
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
            if constexpr (A.is_floored)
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
        total = A.is_floored && total == 0 && keys.all % 8 == 0 ? least * f32(keys.end - keys.start) : total;
        LANES(COLUMNS) {
            if (first + row < queries && l * WARP + lane < WIDTH)
                store(first + row, l * WARP + lane, sums[row][l], floors[l], peaks[row], total);
        }
    }
}

// The same with factors of 16 bits. The warps share out the fragments of the scores, and then those of the result.
// Between the two, a team of threads takes the softmax of each row.
template <class T, class Sizes, class Query, class Key, class Score, class Value, class Store>
inline void attend_on_cores(Sizes sizes, int queries, Keys keys, Query query, Key key, Score score, Value value,
                            Store store) {
    constexpr AttentionTiling A = sizes();
    constexpr int DEPTH = whole_fragments(A.depth), WIDTH = whole_fragments(A.width), DOWN = A.queries / FRAGMENT,
                  TEAM = BLOCK / A.queries, EACH = A.keys / TEAM, OWN = (DOWN * WIDTH / FRAGMENT + WARPS - 1) / WARPS;
    constexpr int OF_KEYS = pitch_of<T>(DEPTH), OF_VALUES = pitch_of<T>(WIDTH), OF_SHARES = pitch_of<T>(A.keys),
                  OF_SCORES = pitch_of<f32>(A.keys), OF_SHRINKS = pitch_of<f32>(FRAGMENT),
                  OF_SUMS = pitch_of<f32>(WIDTH);
    constexpr int QUERIES = A.queries, KEYS = A.keys;
    __shared__ __align__(128) union {
        struct {
            T queries[QUERIES * OF_KEYS], keys[KEYS * OF_KEYS], values[KEYS * OF_VALUES], shares[QUERIES * OF_SHARES];
            f32 scores[QUERIES * OF_SCORES], shrinks[QUERIES * OF_SHRINKS];
        } in;
        f32 sums[QUERIES * OF_SUMS];
    } staged;
    const int warp = threadIdx.x / WARP, top = warp % DOWN * FRAGMENT, left = warp / DOWN * FRAGMENT;
    const int row = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
    Slab<T, A.queries, DEPTH, A.query.lanes, A.query.is_downwards> own_queries;
    Slab<T, A.keys, DEPTH, A.key.lanes, A.key.is_downwards> next_keys;
    Slab<T, A.keys, WIDTH, A.value.lanes, A.value.is_downwards> next_values;
    const f32 lowest = __uint_as_float(0xff800000);
    f32 peak = lowest, total = 0;
    Sums sums[OWN] = {};

    own_queries.fetch(queries, A.depth, query);
    __syncthreads();
    own_queries.put(staged.in.queries);
    // Each turn fetches the keys and values of the next while it works on those that the last has staged.
#pragma unroll 1
    for (i64 start = keys.start - A.keys; start < keys.end; start += A.keys) {
        const i64 next = start + A.keys;
        const int coming = op_min(keys.end - next, i64(A.keys));
        next_keys.fetch(coming, A.depth, [&](int index, int k) { return key(next + index, k); });
        next_values.fetch(coming, A.width, [&](int index, int column) { return value(next + index, column); });
        if (start >= keys.start) {
            if (left < A.keys) {
                Sums products = {};
#pragma unroll
                for (int k = 0; k < DEPTH; k += FRAGMENT)
                    multiply_add<1, true>(&products, staged.in.queries + top * OF_KEYS + k, OF_KEYS,
                                          staged.in.keys + left * OF_KEYS + k, OF_KEYS);
                store_sums<T>(staged.in.scores + top * OF_SCORES + left, OF_SCORES, products);
            }
            __syncthreads();

            auto scores = *(const Pack<f32, EACH> *)&staged.in.scores[row * OF_SCORES + member * EACH];
            const int present = row < queries ? op_min(keys.end - start, i64(A.keys)) - member * EACH : 0;
            f32 highest = peak;
            LANES(EACH) {
                scores.at[l] = l < present ? score(row, start + member * EACH + l, scores.at[l]) : lowest;
                highest = combine_max()(highest, scores.at[l]);
            }
            highest = neighbours_total<TEAM>(highest, combine_max());
            // While all keys are masked, a floored softmax gives them equal shares; see floored_exponent.
            const f32 shrink = highest == lowest ? 1.0F : __expf(peak - highest),
                      floor = A.is_floored && keys.all % 8 == 0;
            Pack<T, EACH> shares;
            peak = highest;
            total *= shrink;
            LANES(EACH) {
                shares.at[l] = cast<T>(l >= present ? 0.0F : peak == lowest ? floor : __expf(scores.at[l] - peak));
                total += widen(shares.at[l]);
            }
            *(Pack<T, EACH> *)&staged.in.shares[row * OF_SHARES + member * EACH] = shares;
            LANES(FRAGMENT / TEAM) staged.in.shrinks[row * OF_SHRINKS + l * TEAM + member] = shrink;
            __syncthreads();

            const Sums shrinks = load_sums(staged.in.shrinks + top * OF_SHRINKS, OF_SHRINKS);
#pragma unroll
            for (int i = 0, column = left; i < OWN; i++, column += WARPS / DOWN * FRAGMENT) {
                LANES(8) sums[i].at[l] *= shrinks.at[l];
#pragma unroll
                for (int k = 0; k < A.keys; k += FRAGMENT)
                    if (column < WIDTH)
                        multiply_add<1>(&sums[i], staged.in.shares + top * OF_SHARES + k, OF_SHARES,
                                        staged.in.values + k * OF_VALUES + column, OF_VALUES);
            }
            __syncthreads();
        }
        if (coming > 0) {
            next_keys.put(staged.in.keys);
            next_values.put(staged.in.values);
            __syncthreads();
        }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0, column = left; i < OWN; i++, column += WARPS / DOWN * FRAGMENT)
        if (column < WIDTH)
            store_sums<T>(staged.sums + top * OF_SUMS + column, OF_SUMS, sums[i]);
    total = neighbours_total<TEAM>(total, combine_add());
    __syncthreads();
    for (int column = member; row < queries && column < A.width; column += TEAM)
        store(row, column, staged.sums[row * OF_SUMS + column], 0.0F, peak, total);
}
