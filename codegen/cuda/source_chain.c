// A chain of convs, as passes/cuda/tiles.h lays it out. Each link writes the call of its own template, and finds these
// declared: the corner `top`, `left` and `first` of its tile; how many `channels` that has; `staged` and `scratch`.
#include "codegen/cuda/source.h"

#include "ir/core/group.h"

// A link's box starts where the next one's input does, or at the image's edge.
static void find_corners(Source *s, const Chain *chain) {
    int last = chain->count - 1;
    line(s, "const i64 top%d = x1 * %ld, left%d = x2 * %ld, own = x3 * %ld;", last, chain->tile[0], last,
         chain->tile[1], chain->tile[2]);
    for (int i = last; i >= 0; i--) {
        const Op *op = chain->links[i].op;
        for (int axis = 0; axis < 2; axis++) {
            const char *side = axis ? "left" : "top";
            bool slides = op->kind == OP_CUDA_TILED_CONV;
            line(s, "const i64 input_%s%d = %s%d * %ld - %s;", side, i, side, i, slides ? stride_along(op, axis) : 1,
                 slides ? dim_code(s, pad_along(op, axis)) : "0");
            if (i)
                line(s, "const i64 %s%d = dim_max(input_%s%d, 0);", side, i - 1, side, i);
        }
    }
}

static void emit_link(Source *s, const Link *link, int number, const Link *next) {
    int64_t channels = columns_of(link->op);
    line(s, "{");
    line(s, "const i64 top = top%d, left = left%d;", number, number);
    line(s, "const i64 input_top = input_top%d, input_left = input_left%d;", number, number);
    line(s, "f32 *const staged = (f32 *)(pool + %ld);", link->input_at);
    line(s, "char *const scratch = pool + %ld;", link->scratch_at);
    if (next) {
        line(s, "f32 *const passed = (f32 *)(pool + %ld);", next->input_at);
        line(s, "const i64 passed_top = input_top%d, passed_left = input_left%d;", number + 1, number + 1);
        line(s, "clear_tile(passed, %ld);", next->reach[0] * next->reach[1] * next->pitch);
    }
    if (link->takes_all) {
        line(s, "#pragma unroll 1");
        line(s, "for (i64 first = 0; first < %ld; first += %ld) {", channels, link->slice);
    } else {
        line(s, "{");
        line(s, "const i64 first = own;");
    }
    line(s, "const int channels = %s;",
         channels % link->slice ? arena_printf(s->arena, "dim_min(%ld - first, %ld)", channels, link->slice)
                                : arena_printf(s->arena, "%ld", link->slice));
    s->op = link->op, s->link = link, s->next_link = next;
    kernel_of(s->kernels, link->op)->emit(s);
    line(s, "}");
    line(s, "}");
}

void emit_chain(Source *s) {
    const Op *whole = s->op;
    Chain chain = chain_of(whole);
    Nest tiles = {4, {0, 1, 2, 3}, {extent(result(whole, 0), 0)}};
    for (int i = 1; i < 4; i++)
        tiles.extents[i] = dim_ceil_div(extent(result(whole, 0), i), constant(whole, chain.tile[i - 1]));
    s->kernel->blocks = volume(whole->module, shape_of(4, tiles.extents));
    s->kernel->label = is_group(whole) ? "chain" : is_depthwise(whole) ? "depthwise" : NULL;

    line(s, "__shared__ __align__(128) char pool[%ld];", chain.bytes);
    line(s, "FOR_BLOCKS(tile, %s) {", dim_code(s, s->kernel->blocks));
    set_indices(s, &tiles, "tile");
    find_corners(s, &chain);
    for (int i = 0; i < chain.count; i++)
        emit_link(s, &chain.links[i], i, i + 1 < chain.count ? &chain.links[i + 1] : NULL);
    line(s, "}");
    s->op = whole, s->link = s->next_link = NULL;
}

void store_sums(Source *s, int lanes) {
    Shape out = shape(result(s->op, 0));
    Lanes along = {out.rank - 1, lanes, shape_last(out), 0};
    const Link *next = s->next_link;
    line(s, "const auto result = sums;");
    if (!next) {
        store_here(s, emit_any_pack(s, epilogue_of(s->op), along), lanes);
        return;
    }
    line(s, "const int down = x1 - passed_top, across = x2 - passed_left;");
    line(s, "if (x1 - passed_top < %ld && x2 - passed_left < %ld) {", next->reach[0], next->reach[1]);
    line(s, "put_in_tile<%ld>(passed, down * %ld + across, x3%s, %s);", next->pitch, next->reach[1],
         s->link->takes_all ? "" : " - first", emit_any_pack(s, expr_widen(epilogue_of(s->op)), along));
    line(s, "}");
}
