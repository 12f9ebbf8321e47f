// Common subexpression elimination on core ops. It also drops a check that an earlier one has made.
#include "passes/needs.h"
#include "passes/pass.h"

typedef VEC(uintptr_t) Key;

static void add_attr(Arena *arena, Key *key, const Attr *attr) {
    if (attr->kind == ATTR_LIST) {
        FOR_EACH (item, attr->list)
            add_attr(arena, key, item);
    } else if (attr->kind == ATTR_STRING || attr->kind == ATTR_WORD) {
        for (const char *c = attr->text; *c; c++)
            PUSH(arena, *key, (uintptr_t)*c);
    } else {
        PUSH(arena, *key, (uintptr_t)attr->integer); // a number's bits, or the address of something interned
    }
    PUSH(arena, *key, attr->kind);
}

typedef struct {
    Map seen;
    Key key; // the latest, whose room the next one takes
} Merger;

static Key key_of(Merger *m, const Op *op) {
    Arena *arena = &op->module->scratch;
    Key key = {m->key.items, 0, m->key.capacity};
    PUSH(arena, key, (uintptr_t)op->kind);
    FOR_EACH (value, op->operands)
        PUSH(arena, key, (uintptr_t)*value);
    FOR_EACH (value, op->results) {
        PUSH(arena, key, dtype(*value));
        for (int i = 0; i < rank(*value); i++)
            PUSH(arena, key, (uintptr_t)extent(*value, i));
    }
    FOR_EACH (attr, op->attrs)
        if (!text_is_one_of(attr->name, "message outputs"))
            add_attr(arena, &key, attr);
    return m->key = key;
}

static bool merge(irc_rewriter *r, Op *op, void *context) {
    Merger *m = context;
    if (!has_trait(op, IS_PURE) && op->kind != OP_CORE_CHECK)
        return false;
    Key key = key_of(m, op);
    size_t size = (size_t)key.count * sizeof *key.items;
    Op *earlier = map_find(&m->seen, key.items, size);
    if (!earlier || !block_encloses(earlier->block, op->block)) {
        map_put(&op->module->scratch, &m->seen, key.items, size, op);
        return irc_decline(r, "no equal op comes before it");
    }
    if (op->results.count)
        return irc_replace_op(r, op, result(earlier, 0));
    set_outputs_of_check(earlier, outputs_of_check(earlier) | outputs_of_check(op));
    return irc_erase_op(r, op);
}

bool merge_duplicates(Module *module) { return irc_apply_once(module, NULL, merge, &(Merger){0}); }
