// On a GPU a launch costs more than a few operations on each element. So a cheap map of one tensor, such as a cast or a
// scaled mask, is computed anew by each kernel that loads it.
#include "passes/inlining.h"

enum { FEW_ELEMENTS = 1 << 16 }; // so few that it does not matter how wide they are

// Its users would read no more than they do now.
static bool is_cheap(const Op *map) {
    const Value *out = result(map, 0);
    int bytes = 0;
    if (!is_light_map(out) || expr_node_count(body_of(map)) > MAX_CHEAP_NODES)
        return false;
    FOR_ALL (node, expr_nodes(body_of(map))) {
        if (expr_is_transcendental((*node)->kind))
            return false;
        bytes +=
            (*node)->kind == EXPR_LOAD && (*node)->axes == varying_axes(shape(out), 0) ? dtype_size((*node)->dtype) : 0;
    }
    return bytes <= dtype_size(dtype(out)) || typical_value(element_count(out)) <= FEW_ELEMENTS;
}

static bool repeat(Builder *b, Op *map, void *context) {
    Value *out = result(map, 0);
    if (!out->users.count || !is_cheap(map))
        return irc_decline(b, "it is not cheap");
    Ops users = {0};
    FOR_EACH (user, out->users) {
        if (!only_loads(*user, out) || (*user)->block != map->block || (*user)->kind == OP_CORE_SCATTER ||
            (*user)->blocks.count)
            return irc_decline(b, "a user needs it in memory");
        PUSH(&b->module->scratch, users, *user);
    }
    bool changed = false;
    FOR_EACH (user, users)
        changed |= map->block && inline_map(*user, out);
    return changed;
}

bool repeat_maps(Module *module) { return irc_apply_once(module, "core.map", repeat, NULL); }
