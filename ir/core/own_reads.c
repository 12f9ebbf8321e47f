#include "ir/core/own_reads.h"

static const char *read_attr(const Op *kernel, int number) {
    return module_text(kernel->module, "read%d_body", number);
}

void add_own_read(Op *kernel, const Atom *symbol, const Expr *value) {
    int count = own_read_count(kernel);
    const Dim **symbols = NEW(&kernel->module->scratch, const Dim *, count + 1);
    for (int i = 0; i < count; i++)
        symbols[i] = attr_item(kernel, "symbols", i)->dim;
    symbols[count] = symbol->dim;
    set_dim_list(kernel, "symbols", count + 1, symbols);
    op_set_expr(kernel, read_attr(kernel, count), value);
}

const Expr *own_read(const Op *kernel, int number) { return attr_expr(kernel, read_attr(kernel, number)); }

int own_read_of(const Op *kernel, const Atom *atom) {
    int number = own_read_count(kernel) - 1;
    while (number >= 0 && attr_item(kernel, "symbols", number)->dim != atom->dim)
        number--;
    return number;
}

bool depends_on_own_reads(const Op *kernel, const Dim *dim) {
    Arena *arena = &kernel->module->scratch;
    Atoms symbols = {0};
    if (own_read_count(kernel))
        dim_collect_symbols(arena, dim, &symbols);
    FOR_ALL (symbol, unfold_symbols(arena, symbols, NULL, NULL))
        if (own_read_of(kernel, *symbol) >= 0)
            return true;
    return false;
}

Atoms without_own_reads(Arena *arena, const Op *kernel, Atoms symbols) {
    if (!own_read_count(kernel))
        return symbols;
    Atoms given = {0};
    FOR_ALL (symbol, unfold_symbols(arena, symbols, NULL, NULL))
        if (!depends_on_own_reads(kernel, (*symbol)->dim))
            PUSH(arena, given, *symbol);
    return given;
}
