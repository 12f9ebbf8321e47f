// The indices that sort each row. Heap sort needs no scratch memory, and breaking ties by index makes it stable.
#ifdef IRC_TEMPLATE
#include "kernels/cpu/template.h"

INLINE bool is_before(const KernelArg *args, int64_t row_start, int64_t a, int64_t b) {
    return a < b ? !precedes(args, row_start + b, row_start + a) : precedes(args, row_start + a, row_start + b);
}

INLINE void sift_down(const KernelArg *args, int64_t row_start, int64_t *heap, int64_t size, int64_t hole,
                      int64_t item) {
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
        child += child + 1 < size && is_before(args, row_start, heap[child], heap[child + 1]);
        if (!is_before(args, row_start, item, heap[child]))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = item;
}

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    FOR_TASKS (row, p.rows) {
        const int64_t start = row * p.columns;
        int64_t *heap = (int64_t *)args[1].pointer + start;
        for (int64_t i = p.columns - 1; i >= 0; i--)
            sift_down(args, start, heap, p.columns, i, i);
        for (int64_t size = p.columns - 1; size > 0; size--) {
            const int64_t item = heap[size];
            heap[size] = heap[0];
            sift_down(args, start, heap, size, 0, item);
        }
    }
    return 0;
}

#else
#include "passes/cpu/tiles.h"

static void describe(const Op *op, Binding *binding) { describe_rows(op, 0, &binding->problem); }

extern const Embedded sort_template[];
static const KernelKind sort = {"sort", ON_CPU, .op = OP_CORE_SORT, sort_template, describe};

EXTENSION(registry) { add_kernel(registry, &sort); }
#endif
