// The first few places of rows that lie side by side. Each lane holds one row's best keys so far, in order.
#include "kernels/cpu/sort_ranks.h"

enum {
    STRIP = 256, // rows: enough to stream, while their places stay in the cache
    BURST = 4    // keys that go in while the places are in registers
};

typedef struct {
    Integers ranks, indices;
} Place;

// The new key goes after its equals, and moves those behind it on. Only the first `taken` places hold a key.
INLINE void insert(const Problem *p, Place *places, const Integers key, int64_t index, int64_t taken) {
    Integers ranks = key, indices = (int32_t)index;
    for (int64_t i = 0; i < p->columns; i++) {
        const Integers held = places[i].ranks, holders = places[i].indices, moves = i < taken ? key < held : -1;
        places[i].ranks = __builtin_elementwise_min(ranks, held), ranks = __builtin_elementwise_max(ranks, held);
        places[i].indices = choose(moves, indices, holders), indices = choose(moves, holders, indices);
    }
}

// Takes in the keys from `index` on, of the first `width` rows at `keys`. Returns how many of each row it took.
INLINE int64_t advance(const Problem *p, Place *strip, Keys keys, int64_t width, int64_t index) {
    const int64_t count = index >= p->columns && index + BURST <= p->depth ? BURST : 1;
    int64_t v = 0;
    ROLLED for (; count == BURST && (v + 1) * LANES <= width; v++) {
        UNROLLED for (int i = 0; i < BURST; i++) insert(
            p, strip + v * p->columns, ranks_at(p, keys, (index + i) * p->inner + v * LANES), index + i, p->columns);
    }
    ROLLED for (; v * LANES < width; v++) {
        ROLLED for (int64_t i = index; i < index + count; i++) insert(
            p, strip + v * p->columns, ranks_before(p, keys, i * p->inner + v * LANES, i * p->inner + width), i, i);
    }
    return count;
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const int64_t strips = ceil_over(p.inner, STRIP);
    FOR_TASKS (task, p.batches * strips) {
        const int64_t batch = over(task, strips), first = modulo(task, strips) * STRIP;
        const int64_t width = least(p.inner - first, STRIP);
        Place strip[STRIP / LANES * MOST_PLACES_ACROSS];
        ROLLED for (int64_t i = 0; i < ceil_over(width, LANES) * p.columns; i++) strip[i] = (Place){LAST_RANK, 0};
        ROLLED for (int64_t index = 0; index < p.depth;) {
            index += advance(&p, strip, keys_from(&p, args, batch * p.depth * p.inner + first), width, index);
        }
        int64_t *out = (int64_t *)args[1].pointer + (batch * p.inner + first) * p.columns;
        ROLLED for (int64_t row = 0; row < width; row++) {
            for (int64_t i = 0; i < p.columns; i++)
                *out++ = ((const int32_t *)&strip[over(row, LANES) * p.columns + i].indices)[modulo(row, LANES)];
        }
    }
    return 0;
}
