// Along the middle axis of [batches, depth, columns], the place of the first extreme. A NaN counts as the worst value.
#define OWN_FIELDS(X) X(is_greatest)
#include "kernels/cpu/lanes.h"

enum {
    CHAINS = 4,             // of comparisons that do not wait for each other
    BLOCK = 64 * LANES,     // elements of a row, of which only the best block is read again
    STRIP = 512,            // columns, whose extremes so far stay in the cache
    MOST_STEPS = INT32_MAX, // that a lane can number
};

INLINE float worst(const Problem *p) { return p->is_greatest ? -__builtin_inff() : __builtin_inff(); }

#define BEATS(p, next, held) ((p)->is_greatest ? (next) > (held) : (next) < (held))

INLINE Vector better(const Problem *p, Vector next, Vector held) {
    return (Vector)choose(BEATS(p, next, held), (Integers)next, (Integers)held);
}

// Of a vector or more. The last vector overlaps the one before it.
INLINE float extreme_of(const Problem *p, const float *x, int64_t count) {
    Vector found[CHAINS];
    UNROLLED for (int i = 0; i < CHAINS; i++) found[i] = worst(p);
    int64_t at = 0;
    ROLLED for (; at + CHAINS * LANES <= count; at += CHAINS * LANES) {
        UNROLLED for (int i = 0; i < CHAINS; i++) found[i] = better(p, *(const Vector *)(x + at + i * LANES), found[i]);
    }
    for (; at < count; at += LANES)
        found[0] = better(p, *(const Vector *)(x + least(at, count - LANES)), found[0]);
    UNROLLED for (int i = 1; i < CHAINS; i++) found[0] = better(p, found[i], found[0]);
    UNROLLED for (int apart = LANES / 2; apart; apart /= 2) {
        Vector other = found[0];
        UNROLLED for (int lane = 0; lane < LANES; lane++) other[lane] = found[0][lane ^ apart];
        found[0] = better(p, other, found[0]);
    }
    return found[0][0];
}

// It looks at every vector, since where the search would stop cannot be foreseen.
INLINE int64_t place_of(const float *x, int64_t count, float sought) {
    Integers places = INT32_MAX;
    for (int64_t at = count - LANES; at > 0; at -= LANES)
        places = choose(*(const Vector *)(x + at) == sought, (int32_t)at + lane_numbers(), places);
    return __builtin_reduce_min(choose(*(const Vector *)x == sought, lane_numbers(), places));
}

INLINE int64_t search_row(const Problem *p, const float *x) {
    const int64_t size = least(p->depth, BLOCK);
    float best = worst(p);
    int64_t start = 0;
    ROLLED for (int64_t at = 0; at < p->depth; at += size) {
        const int64_t first = least(at, p->depth - size);
        const float found = extreme_of(p, x + first, size);
        start = BEATS(p, found, best) ? first : start;
        best = BEATS(p, found, best) ? found : best;
    }
    return best == worst(p) ? 0 : start + place_of(x + start, size, best);
}

// Of a vector of columns or more. The last vector overlaps the one before it.
INLINE void search_strip(const Problem *p, const float *x, int64_t width, int64_t *out) {
    const int64_t vectors = ceil_over(width, LANES);
    Vector best[STRIP / LANES + 1];
    Integers places[STRIP / LANES + 1];
    ROLLED for (int64_t v = 0; v < vectors; v++) best[v] = worst(p), places[v] = 0;
    ROLLED for (int64_t step = 0; step < p->depth; step += CHAINS) {
        ROLLED for (int64_t v = 0; v < vectors; v++) {
            UNROLLED for (int i = 0; i < CHAINS; i++) {
                const int64_t place = least(step + i, p->depth - 1);
                const Vector next = *(const Vector *)(x + place * p->columns + least(v * LANES, width - LANES));
                places[v] = choose(BEATS(p, next, best[v]), (int32_t)place, places[v]);
                best[v] = better(p, next, best[v]);
            }
        }
    }
    typedef VECTOR_OF(int64_t) Places;
    ROLLED for (int64_t v = 0; v < vectors; v++) {
        *(Places *)(out + least(v * LANES, width - LANES)) = __builtin_convertvector(places[v], Places);
    }
}

INLINE int64_t search_singly(const Problem *p, const float *x) {
    float best = worst(p);
    int64_t place = 0;
    for (int64_t step = 0; step < p->depth; step++) {
        const float next = x[step * p->columns];
        place = BEATS(p, next, best) ? step : place;
        best = BEATS(p, next, best) ? next : best;
    }
    return place;
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const float *x = args[0].pointer;
    int64_t *out = args[1].pointer;
    if (p.columns == 1 && p.depth >= LANES) {
        FOR_TASKS (row, p.batches)
            out[row] = search_row(&p, x + row * p.depth);
    } else if (p.columns >= LANES && p.depth <= MOST_STEPS) {
        const int64_t strips = ceil_over(p.columns - LANES + 1, STRIP); // the last takes what would be too narrow
        FOR_TASKS (task, p.batches * strips) {
            const int64_t batch = over(task, strips), strip = modulo(task, strips), first = strip * STRIP;
            search_strip(&p, x + batch * p.depth * p.columns + first, strip + 1 < strips ? STRIP : p.columns - first,
                         out + batch * p.columns + first);
        }
    } else {
        FOR_TASKS (i, p.batches * p.columns)
            out[i] = search_singly(&p, x + over(i, p.columns) * p.depth * p.columns + modulo(i, p.columns));
    }
    return 0;
}
