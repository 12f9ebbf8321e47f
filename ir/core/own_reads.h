// A loop that stays on a GPU says so on its yield, and has no core.read. Each of its kernels instead binds the symbols
// of its attribute `symbols` itself, to `read0_body` and so on, before it starts. If it has a `check_body` that is then
// false, it gives zeros.
#pragma once

#include "ir/core/core.h"

static inline bool stays_on_gpu(const Op *loop) {
    return is_loop(loop) && attr_find(loop->blocks.items[0]->last, "on_gpu");
}

void add_own_read(Op *kernel, const Atom *symbol, const Expr *value);
static inline int own_read_count(const Op *kernel) { return symbols_of(kernel).count; }
const Expr *own_read(const Op *kernel, int number);
// The number of the read that binds the atom, or -1.
int own_read_of(const Op *kernel, const Atom *atom);
bool depends_on_own_reads(const Op *kernel, const Dim *dim);
// Those of the symbols, and those within them, that the host can give the kernel.
Atoms without_own_reads(Arena *arena, const Op *kernel, Atoms symbols);
