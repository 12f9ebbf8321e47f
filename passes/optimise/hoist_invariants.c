// Moves out of a loop the work that is the same on every turn. The loop may make no turn at all, so only what cannot
// fail is moved.
#include "passes/pass.h"

static void add_symbols(Map *set, const Op *op, Atoms symbols) {
    FOR_EACH (symbol, symbols)
        map_put_pointer(&op->module->scratch, set, *symbol, op);
}

static bool has_any(const Map *set, Atoms symbols) {
    FOR_EACH (symbol, symbols)
        if (map_find_pointer(set, *symbol))
            return true;
    return false;
}

static bool is_late(const Atom *atom, const void *context) { return atom->facts.late; }

static Atoms symbols_bound_by(Arena *arena, Values values) {
    Atoms symbols = {0};
    FOR_EACH (value, values)
        for (int i = 0; i < MAX_RANK; i++)
            if (bound_symbol(*value, i))
                PUSH(arena, symbols, dim_as_atom(bound_symbol(*value, i)));
    return symbols;
}

static bool is_movable(const Op *op) {
    bool is = has_trait(op, IS_PURE);
    FOR_EACH (attr, op->attrs)
        is &= attr->kind != ATTR_EXPR || !attr->expr->may_fail;
    FOR_EACH (value, op->operands)
        is &= (*value)->block != op->block;
    return is;
}

static bool hoist_from(irc_rewriter *r, Op *loop, void *context) {
    Block *body = loop->blocks.items[0];
    Arena *arena = &loop->module->scratch;
    Map varying = {0}, unchecked = {0}; // the latter are symbols that the first turn checks
    bool moved = false;
    add_symbols(&varying, loop, symbols_bound_by(arena, body->args));
    FOR_OPS (op, body) {
        Atoms symbols = op_symbols(arena, op);
        bool varies = has_any(&varying, unfold_symbols(arena, symbols, is_late, NULL));
        if (op->blocks.count)
            add_symbols(&varying, op, symbols_bound_by(arena, op->results));
        else if (symbols_of(op).count)
            add_symbols(&varying, op, symbols);
        else if (op->kind == OP_CORE_CHECK && !varies)
            add_symbols(&unchecked, op, unfold_symbols(arena, symbols, is_not_in_map, &unchecked));
        else if (!varies && is_movable(op) && !has_any(&unchecked, unfold_symbols(arena, symbols, NULL, NULL)))
            op_move_before(op, loop), moved = true;
    }
    return moved || irc_decline(r, "all that it does may change from turn to turn, or may fail");
}

bool hoist_invariants(Module *module) { return irc_apply(module, "core.while", hoist_from, NULL); }
