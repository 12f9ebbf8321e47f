// Copies that need not be made, since kernels take strides: the pieces of a concat are stored where they belong in it,
// and products read a slice or a transpose where it lies.
#include "ir/core/group.h"
#include "ir/core/storage.h"
#include "passes/kernel.h"
#include "passes/manager.h"

// Whether the use at `index` would work if the operand lay at `home`.
static bool takes_home(KernelKinds kernels, const Op *user, int index, const Expr *home) {
    const KernelKind *kernel = is_kernel(user) ? kernel_of(kernels, user) : NULL;
    if (index < named_operand_count(user))
        return kernel && kernel->takes_offset && kernel->takes_offset(user, index, load_offset(home));
    bool is_loaded = false;
    FOR_ALL (node, op_expr_nodes(user)) {
        if ((*node)->kind != EXPR_LOAD || (*node)->tensor != operand(user, index))
            continue;
        if (!expr_inline(home, *node))
            return false;
        is_loaded = true;
    }
    return is_loaded;
}

static bool can_move_to(const Value *value, const Expr *home) {
    FOR_EACH (user, value->users)
        for (int i = 0; i < (*user)->operands.count; i++)
            if (operand(*user, i) == value &&
                !takes_home(options_of((*user)->module)->registry.kernels, *user, i, home))
                return false;
    return true;
}

// A group only hands values on, into its block and out of it.
static bool takes_its_operands(Op *op, void *kernels) {
    bool hands_on = is_group(op) || (is_group(op->block->owner) && !op->next);
    for (int i = 0; !hands_on && i < op->operands.count; i++)
        if (operand(op, i) && !is_dense(operand(op, i)) &&
            !takes_home(*(KernelKinds *)kernels, op, i, storage_of(operand(op, i))))
            return op_error(
                op,
                "it cannot take %%%s, which lies within another tensor; use a copy, or run the pass before join_pieces",
                value_name(operand(op, i)));
    return true;
}

bool verify_homes(Module *module, KernelKinds kernels) { return walk_ops(module->body, takes_its_operands, &kernels); }

static bool read_where_it_lies(Builder *b, Op *map, void *context) {
    const Expr *body = body_of(map);
    if (body->kind != EXPR_LOAD || !load_offset(body) || home_of(result(map, 0)))
        return irc_decline(b, "it does more than move elements");
    FOR_EACH (user, result(map, 0)->users)
        if (!has_trait(*user, IS_TILED))
            return irc_decline(b, "not only products use it");
    if (!can_move_to(result(map, 0), as_stored(body)))
        return irc_decline(b, "an op that uses it cannot take these strides");
    op_set_kind(map, OP_CORE_ALIAS);
    op_set_expr(map, "home", as_stored(body));
    return true;
}

bool read_in_place(Module *module) { return irc_apply_once(module, "core.map", read_where_it_lies, NULL); }

// The elements of a concat from `start` on along its axis, in loops of their own.
typedef struct {
    int64_t start;
    Shape extents;
    const Expr *body;
} Piece;

typedef struct {
    Op *map;
    int axis;
    VEC(Piece) pieces;
} Concat;

// The axis that a guard cuts at a constant, or -1.
static int cut_axis(const Expr *guard) {
    const Expr *test = guard->kind == EXPR_GUARD ? guard->args[0] : NULL;
    if (!test || test->kind != EXPR_LT || test->args[0]->kind != EXPR_DIM || test->args[1]->kind != EXPR_DIM ||
        !dim_is_constant(test->args[1]->dim))
        return -1;
    const Atom *index = dim_as_atom(test->args[0]->dim);
    return index && index->kind == ATOM_INDEX ? index->axis : -1;
}

static Shape position_of(const Concat *c, const Piece *piece) {
    Shape at = shape_indices(piece->extents, 0);
    return shape_with(at, c->axis, dim_plus(at.dims[c->axis], piece->start));
}

static const Expr *at_piece(const Concat *c, const Piece *piece, const Expr *expr) {
    const Dim *indices[MAX_AXES] = {0};
    indices[c->axis] = position_of(c, piece).dims[c->axis];
    return expr_substitute(expr, indices);
}

static void find_pieces(Concat *c, const Expr *expr, int64_t start, int64_t end) {
    int64_t cut = cut_axis(expr) == c->axis ? dim_value(expr->args[0]->args[1]->dim) : start;
    if (cut > start && cut < end) {
        find_pieces(c, expr->args[1], start, cut);
        find_pieces(c, expr->args[2], cut, end);
        return;
    }
    Piece piece = {start, .extents = shape_with(shape(result(c->map, 0)), c->axis, constant(c->map, end - start))};
    piece.body = at_piece(c, &piece, expr);
    PUSH(&c->map->module->scratch, c->pieces, piece);
}

// The kernel's result that the piece is a plain copy of, if that can be stored at `home` instead.
static Value *movable_source(const Concat *c, const Piece *piece, const Expr *home) {
    Value *value = piece->body->kind == EXPR_LOAD ? piece->body->tensor : NULL;
    bool is_plain = value && value->op && value->block == c->map->block && !home_of(value) &&
                    shape_equal(shape(value), piece->extents) && piece->body == load_element(value);
    return is_plain && (IS_ANY_OF(value->op, OP_CORE_MAP, OP_CORE_REDUCE) || has_trait(value->op, IS_TILED)) &&
                   can_move_to(value, home)
               ? value
               : NULL;
}

// A piece that shares its cache lines with others is better copied.
static bool is_worth_joining(const Concat *c, const Expr *whole) {
    Value *out = result(c->map, 0);
    double step =
        typical_value(volume(c->map->module, shape_range(shape(out), c->axis + 1, rank(out)))) * dtype_size(dtype(out));
    int64_t moved = 0;
    FOR_EACH (piece, c->pieces) {
        int64_t length = dim_value(piece->extents.dims[c->axis]);
        if (step * (double)length < CACHE_LINE_BYTES)
            return false;
        moved += movable_source(c, piece, at_piece(c, piece, whole)) ? length : 0;
    }
    return 2 * moved >= dim_value(extent(out, c->axis));
}

// A room is made just before the concat. Each piece that is stored there takes it further up.
static void store_at(const Concat *c, Value *piece, const Expr *home) {
    Op *room = home->tensor->op;
    for (const Op *op = piece->op->next; op != c->map; op = op->next)
        if (op == room) {
            op_move_before(room, piece->op);
            break;
        }
    op_set_expr(piece->op, "home", home);
}

static const Expr *joined_body(const Concat *c, int first, int end) {
    Shape at = indices_of(result(c->map, 0));
    int middle = (first + end) / 2;
    const Piece *piece = &c->pieces.items[middle];
    if (end - first == 1)
        return expr_load(piece->body->tensor, shape_with(at, c->axis, dim_plus(at.dims[c->axis], -piece->start)));
    return expr_guard(expr_less(at.dims[c->axis], constant(c->map, piece->start)), joined_body(c, first, middle),
                      joined_body(c, middle, end));
}

static bool join(Builder *b, Op *map, void *context) {
    Value *out = result(map, 0);
    Concat c = {map, .axis = cut_axis(body_of(map))};
    if (c.axis < 0 || !dim_is_constant(extent(out, c.axis)) || body_of(map)->may_fail)
        return irc_decline(b, "it is no concat along an axis of constant extent");
    find_pieces(&c, body_of(map), 0, dim_value(extent(out, c.axis)));
    if (c.pieces.count < 2 || !is_worth_joining(&c, storage_of(out)))
        return irc_decline(b, "most of its pieces would be copied anyway, or they are very narrow");
    const Expr *whole = home_of(out) ? home_of(out) : load_element(op_add_result(build_op(b, OP_CORE_ROOM), out->type));
    FOR_EACH (piece, c.pieces) {
        const Expr *home = at_piece(&c, piece, whole);
        Value *source = movable_source(&c, piece, home);
        source = source ? source : build_map(b, piece->extents, piece->body);
        store_at(&c, source, home);
        piece->body = load_element(source);
    }
    op_set_kind(map, OP_CORE_ALIAS);
    op_set_expr(map, "body", joined_body(&c, 0, c.pieces.count));
    op_set_expr(map, "home", whole);
    return true;
}

// From the last op back, so that a concat that is a piece of another has its home before its own pieces get theirs.
bool join_pieces(Module *module) { return apply_backwards(module, "core.map", join, NULL); }
