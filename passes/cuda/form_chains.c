// Generated convs that follow one another become one launch, such as a depthwise conv with the 1x1 on either side of
// it, or the two of squeeze-excite. What a window shares with its neighbours is then computed again in each block, so
// each run of such convs is cut where the estimated time is least.
#include "ir/core/own_reads.h"
#include "passes/cuda/tiles.h"
#include "passes/groups.h"

#include <math.h>

// In cycles. Vectors are so little work that the estimates say less of them than a launch does.
enum { SPLIT_VECTORS = 20000 };

static bool can_link(const Op *op) {
    return op && IS_ANY_OF(op, OP_CUDA_TILED_CONV, OP_CUDA_PRODUCT) && rank(result(op, 0)) == 4 && !own_read_count(op);
}

// The element of `x` that the op would take if `x` were its input as it stands.
static const Expr *plain_source(const Op *op, Value *x) {
    Shape at = indices_of(result(op, 0)), space = shape_indices(attr_shape(op, "source_space"), at.rank);
    return expr_widen(expr_load(x, op->kind == OP_CUDA_TILED_CONV ? shape_insert(space, 0, at.dims[0])
                                                                  : shape_with(at, 3, shape_last(space))));
}

static bool loads(const Expr *expr, const Value *tensor) {
    FOR_ALL (node, expr_nodes(expr))
        if ((*node)->kind == EXPR_LOAD && (*node)->tensor == tensor)
            return true;
    return false;
}

static bool can_feed(Value *x, const Op *op) {
    if (!can_link(x->op) || sole_user(x) != op || x->block != op->block || loads(epilogue_of(op), x) ||
        loads(attr_expr(op, "weight_body"), x) || attr_expr(op, "source_body") != plain_source(op, x))
        return false;
    Shape out = shape(result(op, 0)), space = attr_shape(op, "source_space");
    return op->kind == OP_CUDA_TILED_CONV
               ? shape_equal(shape(x), shape_insert(space, 0, out.dims[0]))
               : shape_equal(shape(x), shape_with(out, 3, shape_last(space))) && depth_of(op) == columns_of(x->op);
}

static Op *feeder_of(const Op *op) {
    FOR_EACH (value, op->operands)
        if (can_feed(*value, op))
            return (*value)->op;
    return NULL;
}

// Shared memory holds f32, so what --precision would have rounded for the way through memory is not.
static void keep_wide(Op *op, Op *next) {
    Value *between = result(op, 0);
    Precision precision = precision_on_gpu(options_of(op->module));
    const Expr *epilogue = epilogue_of(op);
    if (epilogue->kind != EXPR_CAST || epilogue->args[0]->dtype != DT_F32 || precision < PRECISION_F16 ||
        epilogue->dtype != (precision == PRECISION_F16 ? DT_F16 : DT_BF16))
        return;
    set_epilogue(op, epilogue->args[0]);
    between->type.dtype = DT_F32;
    op_set_expr(next, "source_body", plain_source(next, between));
}

static void build_chain(Ops members, const int64_t tile[3]) {
    for (int i = 1; i < members.count; i++)
        keep_wide(members.items[i - 1], members.items[i]);
    Op *group = build_group(members, (Tiling){.grain = 1, .tile = constant(members.items[0], 1)});
    set_ints(group, "box", 3, tile);
    set_place(result(group, 0), PLACE_GPU);
    give_reason(group, "generated: convs that pass their tiles on in shared memory");
}

// The best way to run the convs up to some one: its last chain, and the time of all.
typedef struct {
    int length;
    int64_t tile[3];
    double cycles;
} Cut;

// Depthwise convs alone leave nothing to tell which channels a block stages.
static bool is_worth_trying(Ops members) {
    bool has_dense = false;
    FOR_EACH (member, members)
        has_dense |= !is_depthwise(*member);
    return has_dense || members.count == 1;
}

static void cut_into_chains(Ops run) {
    Cut *cuts = NEW(&run.items[0]->module->scratch, Cut, run.count + 1);
    for (int end = 1; end <= run.count; end++) {
        cuts[end] = (Cut){1, .cycles = INFINITY};
        for (int length = 1; length <= MOST_LINKS && length <= end; length++) {
            Cut cut = {.length = length};
            Ops members = {run.items + end - length, length, length};
            if (!is_worth_trying(members))
                continue;
            cut.cycles = cuts[end - length].cycles + choose_chain_tile(members, cut.tile);
            if (length < end && is_vector(members.items[-1]) && is_vector(members.items[0]))
                cut.cycles += SPLIT_VECTORS;
            cuts[end] = cut.cycles < cuts[end].cycles ? cut : cuts[end];
        }
    }
    for (int end = run.count; end > 0; end -= cuts[end].length)
        if (cuts[end].length > 1)
            build_chain((Ops){run.items + end - cuts[end].length, cuts[end].length, 0}, cuts[end].tile);
}

static Op *fed_by(const Op *op) {
    Op *user = sole_user(result(op, 0));
    return can_link(user) && can_feed(result(op, 0), user) ? user : NULL;
}

bool form_chains(Module *module) {
    VEC(Ops) runs = {0};
    FOR_ALL (op, list_ops(&module->scratch, module->body, STAGES_OPERANDS)) {
        if (!can_link(*op) || is_group((*op)->block->owner) || feeder_of(*op) || !fed_by(*op))
            continue;
        Ops run = {0};
        for (Op *link = *op; link; link = fed_by(link))
            PUSH(&module->scratch, run, link);
        PUSH(&module->scratch, runs, run);
    }
    FOR_EACH (run, runs)
        cut_into_chains(*run);
    return true;
}
