#include "passes/needs.h"

typedef struct {
    Arena scratch, *arena;
    Map needs;
    Map binders; // for each symbol, the outermost op that gives it its value
    Map passed;  // for each symbol or opaque atom, the outputs that are known to need it
    Op *outer;
} Finder;

static void bind(Finder *f, const Dim *symbol) {
    if (symbol && dim_as_atom(symbol))
        map_put_pointer(&f->scratch, &f->binders, dim_as_atom(symbol), f->outer);
}

static void note_symbols(Finder *f, Op *op) {
    f->outer = op;
    FOR_EACH (symbol, symbols_of(op))
        bind(f, symbol->dim);
    FOR_EACH (value, op->results) {
        for (int i = 0; i < rank(*value) && (is_input(op) || op->blocks.count); i++) {
            const Atom *atom = dim_as_atom(extent(*value, i));
            if (atom && atom->kind == ATOM_SYMBOL && !map_find_pointer(&f->binders, atom))
                bind(f, extent(*value, i));
        }
    }
}

uint64_t outputs_of_check(const Op *check) {
    return attr_find(check, "outputs") ? (uint64_t)attr_int(check, "outputs") : ALL_OUTPUTS;
}

void set_outputs_of_check(Op *check, uint64_t outputs) {
    if (attr_find(check, "outputs"))
        attr_remove(check, "outputs");
    if (outputs != ALL_OUTPUTS)
        set_int(check, "outputs", (int64_t)outputs);
}

uint64_t outputs_needing(const Map *needs, const Op *op) {
    return op->block->owner ? outputs_needing(needs, op->block->owner) : map_find_bits(needs, op);
}

static void add_needs(Finder *f, const Op *op, uint64_t outputs) { map_add_bits(f->arena, &f->needs, op, outputs); }

static bool add_own_needs(Op *op, void *context) {
    Finder *f = context;
    bool always_runs = is_store(op) || (has_trait(op, HAS_EFFECT) && !is_core(op));
    add_needs(f, f->outer, op->kind == OP_CORE_CHECK ? outputs_of_check(op) : always_runs ? ALL_OUTPUTS : 0);
    return true;
}

static bool has_news(const Atom *atom, const void *context) {
    const Finder *f = context;
    return outputs_needing(&f->needs, f->outer) & ~map_find_bits(&f->passed, atom);
}

static bool pass_needs_on(Op *op, void *context) {
    Finder *f = context;
    uint64_t outputs = outputs_needing(&f->needs, f->outer);
    FOR_EACH (value, op->operands)
        if (*value && (*value)->op && !(*value)->block->owner)
            add_needs(f, (*value)->op, outputs);
    Arena *arena = &f->scratch;
    Atoms symbols = op->module->is_lowered ? unfold_symbols(arena, op_symbols(arena, op), has_news, f) : (Atoms){0};
    FOR_EACH (symbol, symbols) {
        map_add_bits(arena, &f->passed, *symbol, outputs);
        if (map_find_pointer(&f->binders, *symbol))
            add_needs(f, map_find_pointer(&f->binders, *symbol), outputs);
    }
    return true;
}

static void visit_all(Finder *f, bool (*visit)(Op *, void *)) {
    visit(f->outer, f);
    FOR_EACH (block, f->outer->blocks)
        walk_ops(*block, visit, f);
}

Map find_needs(Arena *arena, Module *module) {
    Finder f = {.arena = arena};
    uint64_t every = 0;
    int outputs = 0;
    FOR_OPS (op, module->body) {
        if (op->kind == OP_CORE_OUTPUT)
            add_needs(&f, op, UINT64_C(1) << (outputs < 63 ? outputs++ : 63));
        every |= outputs_needing(&f.needs, op);
        if (module->is_lowered)
            note_symbols(&f, op);
    }
    FOR_OPS_BACKWARDS (op, module->body) {
        f.outer = op;
        visit_all(&f, add_own_needs);
        add_needs(&f, op, outputs_needing(&f.needs, op) == every ? ALL_OUTPUTS : 0);
        visit_all(&f, pass_needs_on);
    }
    arena_free(&f.scratch);
    return f.needs;
}
