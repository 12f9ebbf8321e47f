// A loop whose course depends on the GPU's data would have the host wait in every turn. Where no extent changes from
// turn to turn, this takes all steering out of its body, so that the GPU can repeat the turn by itself: a branch
// becomes a select, and each kernel reads and checks for itself the integers that the host would have.
#include "passes/cuda/ops.h"
#include "passes/cuda/places.h"
#include "passes/inlining.h"

typedef struct {
    Op *loop;
    Map *gpu_values;
    Map reads; // for each symbol that the body reads, the i64 that it stands for
} Keeper;

static Block *body_block(const Keeper *k) { return k->loop->blocks.items[0]; }

static Atoms reads_among(const Keeper *k, Atoms symbols) {
    Arena *arena = &k->loop->module->scratch;
    Atoms found = {0};
    FOR_ALL (symbol, unfold_symbols(arena, symbols, NULL, NULL))
        if (map_find_pointer(&k->reads, *symbol))
            PUSH(arena, found, *symbol);
    return found;
}

static Atoms reads_of(const Keeper *k, const Op *op) { return reads_among(k, op_symbols(&op->module->scratch, op)); }

static bool is_steady(const Keeper *k, const Value *value) {
    Atoms symbols = {0};
    for (int axis = 0; axis < rank(value); axis++) {
        if (bound_symbol(value, axis))
            return false;
        dim_collect_symbols(&k->loop->module->scratch, extent(value, axis), &symbols);
    }
    return !reads_among(k, symbols).count;
}

// Whether it does no harm, and takes little time, to run both sides.
static bool can_select(const Op *branch) {
    bool can = true;
    FOR_EACH (side, branch->blocks)
        FOR_OPS (op, *side) {
            can &= IS_ANY_OF(op, OP_CORE_CONSTANT, OP_CORE_VIEW, OP_CORE_YIELD) ||
                   (op->kind == OP_CORE_MAP && is_light_map(result(op, 0)));
            FOR_ALL (node, op_expr_nodes(op))
                can &= (*node)->kind != EXPR_LOAD || (load_offset(*node) && !load_offset(*node)->facts.late);
        }
    return can;
}

static bool share_a_read(Atoms some, Atoms others) {
    FOR_EACH (one, some)
        FOR_EACH (other, others)
            if (*one == *other)
                return true;
    return false;
}

// A check of what is read is made by each later kernel that reads the same.
static bool makes_check(const Keeper *k, const Op *kernel, const Op *check) {
    return is_kernel(kernel) && share_a_read(reads_of(k, kernel), reads_of(k, check));
}

static const char *obstacle_in(const Keeper *k, const Op *op) {
    FOR_EACH (value, op->results)
        if (!is_steady(k, *value))
            return "an extent changes from turn to turn";
    if (is_loop(op) || op->kind == OP_CORE_DRAW || (is_branch(op) && !can_select(op)))
        return "it holds a loop, a random draw, or a branch with work in it";
    if (is_kernel(op) && (is_only_for(result(op, 0), ON_CPU) ||
                          (reads_of(k, op).count && !IS_ANY_OF(op, OP_CORE_MAP, OP_CORE_REDUCE, OP_CORE_SCATTER,
                                                               OP_CUDA_ROWS, OP_CUDA_ATTENTION, OP_CUDA_PRODUCT))))
        return "one of its kernels needs the host";
    if (op->kind != OP_CORE_CHECK || !reads_of(k, op).count)
        return NULL;
    for (const Op *later = op->next; later; later = later->next)
        if (makes_check(k, later, op))
            return NULL;
    return "no kernel could make one of its checks";
}

static bool waits_for_gpu(const Keeper *k) {
    FOR_OPS (op, body_block(k))
        if ((op->kind == OP_CORE_READ || is_branch(op) || is_yield(op)) &&
            map_find_pointer(k->gpu_values, operand(op, 0)))
            return true;
    return false;
}

static const Expr *element_at(Value *x, int64_t offset) {
    return expr_load(x, shape_position(shape(x), dim_constant(&module_of(x)->dims, offset)));
}

static void make_select(Op *branch) {
    Builder b = builder_before(branch);
    const Op *yields[] = {branch->blocks.items[0]->last, branch->blocks.items[1]->last};
    for (int side = 0; side < 2; side++)
        while (yields[side]->previous)
            op_move_before(yields[side]->block->first, branch);
    for (int i = 0; i < branch->results.count; i++) {
        const Expr *chosen = expr_select(element_at(operand(branch, 0), 0), load_element(operand(yields[0], i)),
                                         load_element(operand(yields[1], i)));
        replace_uses(result(branch, i),
                     build_map(&b, shape(result(branch, i)), expr_cast(chosen, dtype(result(branch, i)))));
    }
    op_erase(branch);
}

static const Expr *check_holds(const Op *op) {
    Check check = check_of(op);
    const Expr *a = expr_dim(check.a), *b = expr_dim(check.b), *one = expr_like(a, 1);
    const Expr *holds = check.relation == CHECK_AT_MOST ? expr_le(a, b)
                        : check.relation == CHECK_EQUAL
                            ? expr_eq(a, b)
                            : expr_or(expr_eq(a, b), expr_or(expr_eq(a, one), expr_eq(b, one)));
    return expr_eq(expr_require(holds, a, b, runtime_message(op->module, op->location, check.message)), a);
}

static void hand_to_kernel(const Keeper *k, Op *kernel) {
    const Expr *passes = NULL;
    for (const Op *op = kernel->block->first; op != kernel; op = op->next)
        if (op->kind == OP_CORE_CHECK && makes_check(k, kernel, op))
            passes = passes ? expr_and(passes, check_holds(op)) : check_holds(op);
    if (passes)
        op_set_expr(kernel, "check_body", passes);
    FOR_ALL (symbol, reads_of(k, kernel))
        add_own_read(kernel, *symbol, map_find_pointer(&k->reads, *symbol));
}

static void note_reads(Keeper *k) {
    k->reads = (Map){0};
    FOR_OPS (op, body_block(k))
        for (int i = 0; op->kind == OP_CORE_READ && i < symbols_of(op).count; i++)
            map_put_pointer(&op->module->scratch, &k->reads, dim_as_atom(symbols_of(op).items[i].dim),
                            expr_cast(element_at(operand(op, 0), i), DT_I64));
}

static bool keep_loop(Builder *b, Op *loop, void *gpu_values) {
    Keeper k = {loop, .gpu_values = gpu_values};
    if (stays_on_gpu(loop) || !waits_for_gpu(&k))
        return irc_decline(b, "the host steers it without waiting");
    note_reads(&k);
    FOR_EACH (carried, body_block(&k)->args)
        if (!is_steady(&k, *carried))
            return irc_decline(b, "an extent changes from turn to turn");
    FOR_OPS (op, body_block(&k))
        if (obstacle_in(&k, op))
            return irc_decline(b, "%s", obstacle_in(&k, op));
    FOR_OPS (op, body_block(&k))
        if (is_branch(op))
            make_select(op);
    note_reads(&k); // a select may have taken the place of what is read
    FOR_OPS (op, body_block(&k))
        if (is_kernel(op))
            hand_to_kernel(&k, op);
    FOR_OPS (op, body_block(&k))
        if (op->kind == OP_CORE_READ || (op->kind == OP_CORE_CHECK && reads_of(&k, op).count))
            op_erase(op);
    set_bool(body_block(&k)->last, "on_gpu", true);
    b->module->edits++;
    return true;
}

bool keep_loops(Module *module) {
    if (!list_ops(&module->scratch, module->body, IS_LOOP).count)
        return true;
    Map gpu_values = find_gpu_values(module);
    return irc_apply_once(module, "core.while", keep_loop, &gpu_values);
}
