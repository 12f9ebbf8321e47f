// Matmul and dense conv, a tile at a time.
#include "kernels/cpu/direct.h"

// A block of rows stays in cache while the panels go by, and a panel while the block's tiles do.
enum { BLOCK_TILES = 8 };

int32_t kernel(const KernelArg *args, int64_t part, int64_t parts, int64_t shown[2], float *scratch) {
    Problem p;
    describe(args, &p);
    const float *input = args[0].pointer, *weights = args[1].pointer, *zeros = args[2].pointer;
    const int64_t block_rows = BLOCK_TILES * p.tile_rows;
    const int64_t blocks = ceil_over(p.rows, block_rows), group_panels = ceil_over(p.columns, p.tile_columns);
    const int64_t panels = p.groups * group_panels;
    const int64_t panel_size = p.window_height * p.window_width * p.depth * p.tile_columns;

    FOR_TASKS (task, p.batches * blocks * panels) {
        const int64_t index = modulo(task, panels), group = over(index, group_panels) * (p.groups > 1);
        const int64_t batch = over(over(task, panels), blocks) * (p.batches > 1);
        const int64_t first = (over(task, panels) - batch * blocks) * block_rows;
        const int64_t last = batch * p.rows + least(first + block_rows, p.rows) - 1;
        const int64_t column = (index - group * group_panels) * p.tile_columns;
        const int64_t count = p.columns % p.tile_columns ? least(p.tile_columns, p.columns - column) : p.tile_columns;
        const float *panel = weights + (batch * panels + index) * panel_size;
        const float *ahead = panel + panel_size;

        for (int64_t row = batch * p.rows + first; row <= last;
             row += p.tile_rows, ahead += panel_size / p.tile_columns * p.prefetches * LINE) {
            UNROLLED for (int r = 0; r < p.tile_rows; r++) foresee(args, row + r, group * p.columns + column);
            _Alignas(64) Sums done;
            WITH_ROWS(&p, last + 1 - row, shorter,
                      sum_tile(&shorter, &done, input + group * p.depth, zeros, panel, row, last, ahead));
            ROLLED for (int64_t r = 0; r < least(p.tile_rows, last + 1 - row); r++)
                finish(args, row + r, group * p.columns + column, count, (const float *)done.at[r]);
        }
    }
    return 0;
}
