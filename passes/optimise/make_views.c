// A map that copies a tensor element for element, under whatever extents, needs no kernel.
#include "passes/pass.h"

static bool replace_copy(irc_rewriter *r, Op *map, void *context) {
    const Expr *body = body_of(map);
    if (body->kind != EXPR_LOAD)
        return irc_decline(r, "it computes its elements");
    Shape extents = shape(result(map, 0));
    if (load_offset(body) != offset_in(map->module, extents, shape_indices(extents, 0)) ||
        element_count(body->tensor) != element_count(result(map, 0)))
        return irc_decline(r, "it does not copy all the elements in their order");
    return irc_replace_op(r, map, build_view(r, body->tensor, extents));
}

bool make_views(Module *module) { return irc_apply_once(module, "core.map", replace_copy, NULL); }
