// Finds the outputs that need each op of the outermost block, so that a run can leave out what its caller does not
// want. An op inside a branch or a loop is needed by whatever needs that.
#include "ir/core/core.h"
#include "passes/passes.h"

typedef struct {
    Arena scratch;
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
    if (attr_find(op, "symbols"))
        FOR_EACH (symbol, attr_find(op, "symbols")->list)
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
        attr_set(check, (Attr){"outputs", ATTR_INT, .integer = (int64_t)outputs});
}

static bool add_own_needs(Op *op, void *context) {
    Op *outer = ((Finder *)context)->outer;
    bool always_runs = is_store(op) || op->kind == OP_ASSERT;
    outer->needed_by |= op->kind == OP_CORE_CHECK ? outputs_of_check(op) : always_runs ? ALL_OUTPUTS : 0;
    return true;
}

static bool has_news(const Atom *atom, const void *context) {
    const Finder *f = context;
    const uint64_t *passed = map_find_pointer(&f->passed, atom);
    return f->outer->needed_by & ~(passed ? *passed : 0);
}

static bool pass_needs_on(Op *op, void *context) {
    Finder *f = context;
    op->needed_by = f->outer->needed_by;
    FOR_EACH (value, op->operands)
        if (*value && (*value)->op && !(*value)->block->owner)
            (*value)->op->needed_by |= op->needed_by;
    Arena *arena = &f->scratch;
    Atoms symbols = op->module->is_lowered ? unfold_symbols(arena, op_symbols(arena, op), has_news, f) : (Atoms){0};
    FOR_EACH (symbol, symbols) {
        if (!map_find_pointer(&f->passed, *symbol))
            map_put_pointer(arena, &f->passed, *symbol, NEW(arena, uint64_t, 1));
        *(uint64_t *)map_find_pointer(&f->passed, *symbol) |= op->needed_by;
        Op *binder = map_find_pointer(&f->binders, *symbol);
        if (binder)
            binder->needed_by |= op->needed_by;
    }
    return true;
}

static void visit_all(Finder *f, bool (*visit)(Op *, void *)) {
    visit(f->outer, f);
    FOR_EACH (block, f->outer->blocks)
        walk_ops(*block, visit, f);
}

void find_needs(Module *module) {
    Finder f = {0};
    uint64_t every = 0;
    int outputs = 0;
    FOR_OPS (op, module->body) {
        op->needed_by = op->kind == OP_CORE_OUTPUT ? output_bit(outputs++) : 0;
        every |= op->needed_by;
        if (module->is_lowered)
            note_symbols(&f, op);
    }
    FOR_OPS_BACKWARDS (op, module->body) {
        f.outer = op;
        visit_all(&f, add_own_needs);
        op->needed_by = op->needed_by == every ? ALL_OUTPUTS : op->needed_by;
        visit_all(&f, pass_needs_on);
    }
    arena_free(&f.scratch);
}
