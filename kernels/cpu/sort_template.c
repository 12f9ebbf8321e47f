// The indices of the first places in the order of each row.
//
// For k places, the row is dealt into some 3k groups. The k-th of their least ranks is a limit that at least k keys
// meet, and seldom many more. Those are collected in the order of their indices, and sorted stably.
#include "kernels/cpu/sort_ranks.h"

enum {
    WORD = 64,                 // keys whose tests are gathered in one integer
    GROUPS_PER_PLACE = 3,      //
    MOST_COMPARED = 4 * LANES, // ranks among which a limit is found by comparing all pairs
    MOST_COUNTED = 40 * LANES, // items that are sorted in that way
    DIGIT_BITS = 8,            // of a radix sort,
    LONG_DIGIT_BITS = 11       // and of one with more items than such a digit has values
};

typedef struct {
    int32_t *ranks;
    int64_t *indices;
} Items;

// Those of a row that have leaders.
INLINE int64_t count_blocks(const Problem *p) {
    return p->has_leaders ? ceil_over(p->depth, BLOCK_VECTORS * LANES) : 0;
}

INLINE int64_t count_up_to(const Integers *ranks, int64_t vectors, int32_t limit) {
    Integers counts = 0;
    ROLLED for (int64_t v = 0; v < vectors; v++) counts -= ranks[v] <= limit;
    return __builtin_reduce_add(__builtin_convertvector(counts, WideIntegers));
}

// A rank that at least `wanted` of these do not exceed, and few more unless they tie.
INLINE int32_t limit_for(const Integers *ranks, int64_t vectors, int64_t wanted) {
    Integers lowest = LAST_RANK, highest = INT32_MIN;
    if (vectors * LANES <= MOST_COMPARED) {
        ROLLED for (int64_t v = 0; v < vectors; v++) {
            Integers below = 0;
            for (int64_t i = 0; i < vectors * LANES; i++)
                below -= ((const int32_t *)ranks)[i] < ranks[v];
            highest = __builtin_elementwise_max(highest, choose(below < (int32_t)wanted, ranks[v], INT32_MIN));
        }
        return __builtin_reduce_max(highest);
    }
    ROLLED for (int64_t v = 0; v < vectors; v++) {
        lowest = __builtin_elementwise_min(lowest, ranks[v]);
        highest = __builtin_elementwise_max(highest, ranks[v]);
    }
    int64_t low = __builtin_reduce_min(lowest), high = __builtin_reduce_max(highest);
    while (low < high) {
        const int64_t middle = (low + high) >> 1, count = count_up_to(ranks, vectors, (int32_t)middle);
        if (count >= wanted && count <= wanted + over(wanted, 8))
            return (int32_t)middle;
        low = count < wanted ? middle + 1 : low;
        high = count < wanted ? high : middle;
    }
    return (int32_t)high;
}

// Each group takes from all along the row, so that a row that is sorted or smooth gets a close limit too.
INLINE int32_t limit_of_row(const Problem *p, Keys keys, const Integers *leaders, Integers *groups) {
    const int64_t vectors = least(ceil_over(GROUPS_PER_PLACE * p->columns, LANES), ceil_over(p->depth, LANES));
    const int64_t blocks = count_blocks(p);
    if (p->columns == p->depth)
        return LAST_RANK;
    ROLLED for (int64_t v = 0; v < vectors; v++) {
        Integers found = blocks < vectors ? least_ranks(p, keys, v * LANES, vectors * LANES, p->depth) : LAST_RANK;
        ROLLED for (int64_t block = v; blocks >= vectors && block < blocks; block += vectors) found =
            __builtin_elementwise_min(found, leaders[block]);
        groups[v] = found;
    }
    return limit_for(groups, vectors, p->columns);
}

// A bit for each key from `at` on that meets the limit. `ranks` gets the ranks of all.
INLINE uint64_t test_word(const Problem *p, Keys keys, int64_t at, int32_t limit, Integers *ranks) {
    uint64_t passed = 0;
    if (at + WORD <= p->depth) {
        UNROLLED for (int v = 0; v < WORD / LANES; v++) {
            ranks[v] = ranks_at(p, keys, at + v * LANES);
            passed |= lanes_set(ranks[v] <= limit) << v * LANES;
        }
        return passed;
    }
    ROLLED for (int64_t v = 0; at + v * LANES < p->depth; v++) {
        ranks[v] = ranks_before(p, keys, at + v * LANES, p->depth);
        passed |= lanes_set(ranks[v] <= limit) << v * LANES;
    }
    return passed & ((1ULL << (p->depth - at)) - 1);
}

// Returns the number of keys collected. Once there are enough, a later one that only ties with the limit cannot win.
INLINE int64_t collect(const Problem *p, Keys keys, const Integers *leaders, int32_t limit, Items items) {
    const int64_t block = BLOCK_VECTORS * LANES;
    const int32_t strict_limit = is_wide(p) ? limit : limit - (limit > INT32_MIN);
    int64_t count = 0;
    ROLLED for (int64_t start = 0; start < p->depth; start += block) {
        if (p->has_leaders && !lanes_set(leaders[over(start, block)] <= limit))
            continue;
        ROLLED for (int64_t at = start; at < least(start + block, p->depth); at += WORD) {
            Integers ranks[WORD / LANES];
            for (uint64_t passed = test_word(p, keys, at, limit, ranks); passed; passed &= passed - 1) {
                items.ranks[count] = ((const int32_t *)ranks)[__builtin_ctzll(passed)];
                items.indices[count++] = at + __builtin_ctzll(passed);
            }
            limit = count < p->columns ? limit : strict_limit;
        }
    }
    return count;
}

// For a row whose best keys crowd into few groups.
INLINE int64_t thin_out(Items items, int64_t count, int64_t wanted) {
    *(Integers *)(items.ranks + count) = LAST_RANK;
    const int32_t limit = limit_for((const Integers *)items.ranks, ceil_over(count, LANES), wanted);
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        const int32_t rank = items.ranks[kept] = items.ranks[i];
        items.indices[kept] = items.indices[i];
        kept += rank <= limit;
    }
    return kept;
}

// An item's place is the number of those that go before it. Only the indices are moved.
INLINE void sort_by_counting(Items from, int64_t count, Items to) {
    *(Integers *)(from.ranks + count) = LAST_RANK;
    ROLLED for (int64_t first = 0; first < count; first += LANES) {
        const Integers own = *(const Integers *)(from.ranks + first);
        const int64_t end = least(first + LANES, count);
        Integers places = (int32_t)first;
        for (int64_t i = 0; i < first; i += LANES) {
            UNROLLED for (int lane = 0; lane < LANES; lane++) places += own < from.ranks[i + lane];
        }
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            const int32_t other = from.ranks[first + lane];
            places -= (other < own) | ((other == own) & (lane < lane_numbers()));
        }
        for (int64_t i = end; i < count; i += LANES) {
            UNROLLED for (int lane = 0; lane < LANES; lane++) places -= from.ranks[i + lane] < own;
        }
        const Integers stored[1] = {places};
        ROLLED for (int64_t i = first; i < end; i++) to.indices[((const int32_t *)stored)[i - first]] = from.indices[i];
    }
}

INLINE uint32_t digit_of(int32_t rank, int shift, uint32_t mask) { return ((uint32_t)rank ^ 1U << 31) >> shift & mask; }

// Returns false, and moves nothing, where all have the same digit.
INLINE bool sort_by_digit(Items from, int64_t count, Items to, int shift, uint32_t mask) {
    int64_t starts[1 << LONG_DIGIT_BITS];
    __builtin_memset(starts, 0, (mask + 1) * sizeof *starts);
    for (int64_t i = 0; i < count; i++)
        starts[digit_of(from.ranks[i], shift, mask)]++;
    if (starts[digit_of(from.ranks[0], shift, mask)] == count)
        return false;
    ROLLED for (int64_t digit = 0, total = 0; digit <= mask; digit++) {
        total += starts[digit];
        starts[digit] = total - starts[digit];
    }
    for (int64_t i = 0; i < count; i++) {
        const int32_t rank = from.ranks[i];
        const int64_t place = starts[digit_of(rank, shift, mask)]++;
        to.ranks[place] = rank, to.indices[place] = from.indices[i];
    }
    return true;
}

INLINE void exchange(Items *a, Items *b) {
    const Items held = *a;
    *a = *b, *b = held;
}

// Leaves the indices of `items` in the stable order of their ranks.
INLINE void sort_items(Items *items, int64_t count, Items *spare) {
    if (count <= MOST_COUNTED) {
        sort_by_counting(*items, count, *spare);
        exchange(items, spare);
        return;
    }
    const int bits = count > 1 << LONG_DIGIT_BITS ? LONG_DIGIT_BITS : DIGIT_BITS;
    ROLLED for (int shift = 0; shift < 32; shift += bits) {
        if (sort_by_digit(*items, count, *spare, shift, (1U << bits) - 1))
            exchange(items, spare);
    }
}

INLINE void sort_row(const Problem *p, Keys keys, const Integers *leaders, void *scratch, int64_t *out) {
    const int64_t room = p->depth + SPARE_ITEMS;
    int64_t *indices = scratch;
    int32_t *ranks = (int32_t *)(indices + 2 * room);
    Items items = {ranks, indices}, spare = {ranks + room, indices + room};
    int64_t count = collect(p, keys, leaders, limit_of_row(p, keys, leaders, (Integers *)spare.ranks), items);
    if (count > 2 * p->columns + MOST_COMPARED)
        count = thin_out(items, count, p->columns);
    // Wide ranks are sorted by their low halves, and then by their high ones.
    ROLLED for (int half = 0; half <= is_wide(p); half++) {
        for (int64_t i = 0; is_wide(p) && i < count; i++) {
            const int64_t rank = wide_rank(p, ((const int64_t *)keys.first)[items.indices[i]]);
            items.ranks[i] = (int32_t)(half ? rank >> 32 : rank ^ INT32_MIN);
        }
        sort_items(&items, count, &spare);
    }
    __builtin_memcpy(out, items.indices, (uint64_t)p->columns * sizeof *out);
}

// A bit for each of `count` flags that has the value sought.
INLINE uint64_t test_flags(const char *flags, int64_t count, bool sought) {
    typedef char Bytes __attribute__((ext_vector_type(WORD), aligned(1)));
    typedef bool Bits __attribute__((ext_vector_type(WORD)));
    uint64_t passed = 0;
    if (count == WORD) {
        const Bits set = __builtin_convertvector(*(const Bytes *)flags, Bits);
        __builtin_memcpy(&passed, &set, sizeof passed);
        return sought ? passed : ~passed;
    }
    ROLLED for (int64_t i = 0; i < count; i++) passed |= (uint64_t)((flags[i] != 0) == sought) << i;
    return passed;
}

// Booleans need no sorting: the indices of one value are listed, and then those of the other. While there is room they
// are written a burst at a time, so that fewer branches depend on the data.
INLINE void list_flags(const Problem *p, Keys keys, int64_t *out) {
    enum { BURST = 8 };
    const int64_t *end = out + p->columns;
    ROLLED for (int turn = 0; turn < 2; turn++) {
        ROLLED for (int64_t at = 0; at < p->depth && out < end; at += WORD) {
            uint64_t passed = test_flags(keys.first + at, least(p->depth - at, WORD), turn != p->descends);
            int64_t *next = out;
            out += least(__builtin_popcountll(passed), end - out);
            ROLLED for (; next < out && end - next >= BURST; next += BURST) {
                UNROLLED for (int i = 0; i < BURST; i++, passed &= passed - 1) next[i] =
                    at + __builtin_ctzg(passed, WORD);
            }
            ROLLED for (; next < out; passed &= passed - 1) *next++ = at + __builtin_ctzll(passed);
        }
    }
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    FOR_TASKS (row, p.columns ? p.rows : 0) {
        const Keys keys = keys_from(&p, args, row * p.depth);
        const Integers *leaders = (const Integers *)args[1].pointer + row * count_blocks(&p);
        int64_t *out = (int64_t *)args[1 + p.has_leaders].pointer + row * p.columns;
        if (p.is_flag)
            list_flags(&p, keys, out);
        else
            sort_row(&p, keys, leaders, scratch, out);
    }
    return 0;
}
