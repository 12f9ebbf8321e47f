// The leaders of each block of each row. This is the only pass over all the keys of a long row, and threads share it.
#include "kernels/cpu/sort_ranks.h"

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const int64_t size = BLOCK_VECTORS * LANES, blocks = ceil_over(p.depth, size);
    const int64_t first = over(p.rows * blocks * part, parts), end = over(p.rows * blocks * (part + 1), parts);
    Integers *leaders = args[1].pointer;
    for (int64_t task = first; task < end;) {
        const int64_t row = over(task, blocks);
        const Keys keys = keys_from(&p, args, row * p.depth);
        for (int64_t at = (task - row * blocks) * size; at < p.depth && task < end; at += size)
            leaders[task++] = least_ranks(&p, keys, at, LANES, least(at + size, p.depth));
    }
    return 0;
}
