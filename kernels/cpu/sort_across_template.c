// The first few places of rows that lie side by side. Each lane holds one row's best keys so far, in order.
#include "kernels/cpu/sort_ranks.h"

enum { STRIP_VECTORS = 256 / LANES }; // long enough to stream, while its places stay in the cache

typedef struct {
    Integers ranks[MOST_PLACES_ACROSS], indices[MOST_PLACES_ACROSS];
} Places;

// The new key goes after its equals, and moves those behind it on. Only the first `index` places are taken yet.
INLINE void insert(const Problem *p, Places *places, Integers ranks, int64_t index, bool is_full) {
    Integers indices = (int32_t)index;
    for (int64_t i = 0, count = p->columns; i < count; i++) {
        const Integers held = places->ranks[i], holders = places->indices[i];
        const Integers moves = !is_full && i >= index ? -1 : (ranks < held) | (indices != (int32_t)index);
        places->ranks[i] = choose(moves, ranks, held), places->indices[i] = choose(moves, indices, holders);
        ranks = choose(moves, held, ranks), indices = choose(moves, holders, indices);
    }
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const int64_t strips = ceil_over(p.inner, STRIP_VECTORS * LANES);
    FOR_TASKS (task, p.batches * strips) {
        const int64_t batch = over(task, strips), first = modulo(task, strips) * STRIP_VECTORS * LANES;
        const int64_t width = least(p.inner - first, STRIP_VECTORS * LANES);
        Places strip[STRIP_VECTORS];
        ROLLED for (int64_t v = 0; v * LANES < width; v++) strip[v] = (Places){0};
        ROLLED for (int64_t index = 0; index < p.depth; index++) {
            const Keys keys = keys_from(&p, args, (batch * p.depth + index) * p.inner + first);
            int64_t v = 0;
            ROLLED for (; index >= p.columns && (v + 1) * LANES <= width; v++)
                insert(&p, &strip[v], ranks_at(&p, keys, v * LANES), index, true);
            ROLLED for (; v * LANES < width; v++)
                insert(&p, &strip[v], ranks_before(&p, keys, v * LANES, width), index, false);
        }
        int64_t *out = (int64_t *)args[1].pointer + (batch * p.inner + first) * p.columns;
        ROLLED for (int64_t row = 0; row < width; row++) for (int64_t i = 0; i < p.columns; i++) *out++ =
            ((const int32_t *)&strip[over(row, LANES)].indices[i])[modulo(row, LANES)];
    }
    return 0;
}
