// Scans and sorts. A block takes a run of one row. Where a row has several runs, further phases join them in the
// result's own memory, each phase being a launch.

// The inclusive scan of one value from each thread of the block, after `carried`, which then takes in all of them.
template <class T, class Combine> inline T block_scan(T value, T &carried, Combine combine) {
    __shared__ T of_warp[WARPS];
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        T earlier = T(__shfl_up_sync(WHOLE_WARP, value, distance));
        value = threadIdx.x % WARP >= distance ? combine(earlier, value) : value;
    }
    __syncthreads();
    if (threadIdx.x % WARP == WARP - 1)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        value = warp == threadIdx.x / WARP ? combine(carried, value) : value;
        carried = combine(carried, of_warp[warp]);
    }
    return value;
}

// Phase 0 scans each run, phase 1 the last elements of the runs, and phase 2 carries those into the next run.
//   element(i)   the row's element
//   place(i)     where its result lies
template <int RUN, class T, class Combine, class Element, class Place>
inline void scan_run(i64 phase, i64 run, i64 runs, i64 length, T identity, Combine combine, Element element,
                     Place place) {
    const i64 start = run * RUN, end = run + 1 < runs ? start + RUN : length;
    if (phase == 2) {
        for (i64 i = start + threadIdx.x; run && i < end - (end < length); i += BLOCK)
            *place(i) = combine(T(*place(start - 1)), T(*place(i)));
        return;
    }
    const i64 count = !phase ? end - start : run ? 0 : runs - 1;
    T carried = identity;
    for (i64 first = 0; first < count; first += BLOCK) {
        const i64 step = first + threadIdx.x, i = phase ? (step + 1) * RUN - 1 : start + step;
        const T own = block_scan(step >= count ? identity : phase ? T(*place(i)) : element(i), carried, combine);
        if (step < count)
            *place(i) = own;
    }
}

// Ties go by index, and NaN is greatest.
template <bool DESCENDS, class T> inline bool comes_first(T x, unsigned i, T y, unsigned j) {
    return x == y || (x != x && y != y) ? i < j : DESCENDS ? y < x || x != x : x < y || y != y;
}

// This is the bitonic network in the form whose every comparison puts the lesser first, so a count that is no power of
// two needs no padding.
template <int RUN, bool DESCENDS, class T>
inline void sort_run(const T *keys, i64 *order, i64 start, int count, i64 needed) {
    __shared__ T staged[RUN];
    __shared__ unsigned short places[RUN];
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += BLOCK)
        staged[i] = keys[start + i], places[i] = i;
    for (int half = 1; half < count; half *= 2) {
        for (int distance = half; distance > 0; distance /= 2) {
            __syncthreads();
            for (int pair = threadIdx.x, low; (low = 2 * pair - (pair & (distance - 1))) < count; pair += BLOCK) {
                const int high = low ^ (distance == half ? 2 * half - 1 : distance);
                if (high >= count)
                    continue;
                const T x = staged[low], y = staged[high];
                const unsigned short i = places[low], j = places[high];
                if (comes_first<DESCENDS>(y, j, x, i))
                    staged[low] = y, staged[high] = x, places[low] = j, places[high] = i;
            }
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < count && i < needed; i += BLOCK)
        order[start + i] = start + places[i];
}

// Moves the index at place `i` to its place in the merger of two runs, which is found by searching the other. An index
// has 32 bits, and so goes from one half of the row's i64 to the other.
template <bool DESCENDS, class T>
inline void merge_runs(const T *keys, unsigned *halves, int from, i64 i, i64 width, i64 length, i64 needed) {
    const i64 within = i & (width - 1), other = (i - within) ^ width;
    if (within >= needed)
        return;
    const unsigned index = halves[2 * i + from];
    const T key = keys[index];
    i64 low = 0, high = op_min(op_min(width, needed), length - other);
    while (low < high) {
        const i64 middle = (low + high) / 2;
        const unsigned rival = halves[2 * (other + middle) + from];
        if (comes_first<DESCENDS>(keys[rival], rival, key, index))
            low = middle + 1;
        else
            high = middle;
    }
    if (within + low < needed)
        halves[2 * ((i & ~(2 * width - 1)) + within + low) + 1 - from] = index;
}

// Only the first `needed` places of each row are written. Phase 0 sorts the runs, each later one merges them in pairs,
// and the last widens the indices.
template <int RUN, bool DESCENDS, class T>
inline void sort_rows(const T *keys, i64 *order, i64 rows, i64 length, i64 needed, i64 phase) {
    if (phase == 0) {
        const i64 runs = (length + RUN - 1) / RUN;
        FOR_BLOCKS(task, rows * runs) {
            const i64 row = u64(task) / u64(runs) * length, start = u64(task) % u64(runs) * RUN;
            sort_run<RUN, DESCENDS>(keys + row, order + row, start, op_min(length - start, i64(RUN)), needed);
        }
        return;
    }
    const i64 width = i64(RUN) << (phase - 1);
    const int from = (phase - 1) & 1;
    FOR_THREADS(n, rows * length) {
        const i64 i = u64(n) % u64(length);
        unsigned *halves = (unsigned *)(order + n - i);
        if (width < length) {
            merge_runs<DESCENDS>(keys + n - i, halves, from, i, width, length, needed);
        } else if (i < needed) {
            halves[2 * i] = halves[2 * i + from];
            halves[2 * i + 1] = 0;
        }
    }
}
