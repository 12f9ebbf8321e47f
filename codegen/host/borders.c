// Where along a loop the guards of an expression change sides, and its indices change their formulas.
#include "codegen/host/space.h"

enum { FEW_QUOTIENTS = 3 };

static void add_conjuncts(const Expr *condition, Exprs *conjuncts) {
    FOR_EACH (known, *conjuncts)
        if (*known == condition)
            return;
    if (condition->kind != EXPR_MUL || conjuncts->count > MAX_AXES) {
        PUSH(&condition->module->arena, *conjuncts, condition);
        return;
    }
    add_conjuncts(condition->args[0], conjuncts);
    add_conjuncts(condition->args[1], conjuncts);
}

Exprs conjuncts_of(const Expr *condition) {
    Exprs conjuncts = {0};
    add_conjuncts(condition, &conjuncts);
    return conjuncts;
}

// How much it grows with each step along `axis`, or 0 unless that is a constant.
static int64_t slope_of(const Dim *dim, int axis) {
    const Dim *stride = dim ? dim_stride(dim, axis) : NULL;
    return stride && dim_is_constant(stride) ? dim_value(stride) : 0;
}

static const Dim *at_index(const Dim *dim, int axis, const Dim *index) {
    const Dim *indices[MAX_AXES] = {0};
    indices[axis] = index;
    return dim_substitute(dim, indices);
}

// The first index at which a test with a slope is no longer as negative, or not, as it starts out.
static const Dim *turning_point(const Dim *test, int axis) {
    int64_t slope = slope_of(test, axis);
    const Dim *start = at_index(test, axis, dim_like(test, 0));
    return slope > 0 ? dim_ceil_div(dim_times(start, -1), dim_like(test, slope)) : dim_plus(dim_over(start, -slope), 1);
}

// The sign of this settles the atom, or for a quotient with few values, tells its least from the others.
static const Dim *test_of(const Atom *atom) {
    const Dim *a = atom->args[0], *b = atom->args[1];
    if (atom->kind == ATOM_DIV && dim_is_constant(b) && atom->facts.low > INT32_MIN &&
        atom->facts.high < atom->facts.low + FEW_QUOTIENTS)
        return dim_sub(a, dim_times(b, atom->facts.low + 1));
    return atom->kind == ATOM_MIN || atom->kind == ATOM_MAX ? dim_sub(a, b) : atom->kind == ATOM_IF_NEGATIVE ? a : NULL;
}

static const Dim *cut_by(const Dim *test, int axis, const Dim *extent) {
    if (!slope_of(test, axis))
        return NULL;
    const Dim *cut = turning_point(test, axis);
    bool is_within = !cut->facts.axes && dim_proves_at_most(dim_like(cut, 0), cut) && dim_proves_at_most(cut, extent);
    return is_within && cut->count && cut != extent ? cut : NULL;
}

static const Dim *cut_in(const Dim *dim, int axis, const Dim *extent) {
    const Dim *cut = NULL;
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++)
        for (int i = 0; !cut && i < term->degree; i++) {
            const Atom *atom = term->atoms[i];
            if (atom->kind == ATOM_INDEX || !(atom->facts.axes >> axis & 1))
                continue;
            cut = cut_by(test_of(atom), axis, extent);
            for (int j = 0; !cut && j < 3 && atom->args[j]; j++)
                cut = cut_in(atom->args[j], axis, extent);
        }
    return cut;
}

const Dim *find_cut(const Space *space, int axis, bool only_guards) {
    const Dim *extent = space->extents.dims[axis], *cut = NULL;
    Exprs nodes = expr_nodes(space->value);
    for (int i = nodes.count - 1; !cut && i >= 0; i--) { // the outermost guard first
        const Expr *node = nodes.items[i];
        if (node->kind == EXPR_GUARD) {
            FOR_ALL (condition, conjuncts_of(node->args[0]))
                cut = cut ? cut : cut_by(shortfall_of(*condition), axis, extent);
        } else if (node->kind == EXPR_DIM && !only_guards) {
            cut = cut_in(node->dim, axis, extent);
        }
    }
    return cut;
}

typedef struct {
    const Space *space;
    int axis;
    Interior *interior;
} Narrowing;

// Narrows the interior to where `margin` is not negative at any step of the space. False if that cannot be told.
static bool assume(const Narrowing *n, const Dim *margin) {
    const Dim *zero = dim_like(margin, 0);
    for (int axis = n->space->extents.rank; axis < MAX_AXES; axis++) {
        if (axis == n->axis || !(margin->facts.axes >> axis & 1))
            continue;
        int64_t slope = slope_of(margin, axis);
        if (!slope)
            return false;
        margin = at_index(margin, axis, slope > 0 ? zero : dim_plus(extent_along(n->space, axis), -1));
    }
    int64_t slope = slope_of(margin, n->axis);
    if (!slope && margin->facts.axes >> n->axis & 1)
        return false;
    Interior *interior = n->interior;
    if (!interior->from)
        *interior = (Interior){zero, extent_along(n->space, n->axis)};
    if (slope > 0)
        interior->from = dim_max(interior->from, turning_point(margin, n->axis));
    else
        interior->to = dim_min(interior->to, slope ? turning_point(margin, n->axis)
                                                   : dim_if_negative(margin, zero, extent_along(n->space, n->axis)));
    return true;
}

static bool assume_negative(const Narrowing *n, const Dim *test) {
    return assume(n, dim_plus(dim_times(test, -1), -1));
}

static const Dim *unclamped(const Narrowing *n, const Dim *dim);

// Of two arguments, that which rises faster is taken to be the index, and the other its limit or its mirror image.
static const Dim *unclamped_atom(const Narrowing *n, const Atom *atom) {
    if (atom->kind == ATOM_INDEX || !(atom->facts.axes >> n->axis & 1))
        return atom->dim;
    const Dim *args[3] = {0};
    for (int i = 0; i < 3 && atom->args[i]; i++)
        args[i] = unclamped(n, atom->args[i]);
    if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX) {
        const Dim *lead = dim_sub(args[0], args[1]);
        int64_t slope = slope_of(lead, n->axis);
        int index = slope_of(args[0], n->axis) && (slope > 0 || !slope_of(args[1], n->axis)) ? 0 : 1;
        if (slope && assume(n, dim_times(lead, (atom->kind == ATOM_MAX) == (index == 0) ? 1 : -1)))
            return args[index];
    }
    if (atom->kind == ATOM_IF_NEGATIVE && slope_of(args[0], n->axis)) {
        bool is_negative = typical_value(at_index(args[0], n->axis, dim_over(extent_along(n->space, n->axis), 2))) < 0;
        if (is_negative ? assume_negative(n, args[0]) : assume(n, args[0]))
            return args[is_negative ? 1 : 2];
    }
    bool wraps_round = atom->kind == ATOM_DIV && !dim_is_constant(args[1]) && slope_of(args[0], n->axis) == 1;
    if (wraps_round && assume(n, args[0]) && assume_negative(n, dim_sub(args[0], args[1])))
        return dim_like(args[0], 0);
    return dim_apply(atom->kind, args[0], args[1], args[2]);
}

static const Dim *unclamped(const Narrowing *n, const Dim *dim) {
    if (!(dim->facts.axes >> n->axis & 1))
        return dim;
    const Dim *sum = dim_like(dim, 0);
    for (const Term *term = dim->terms; term < dim->terms + dim->count; term++) {
        bool varies = false;
        for (int i = 0; i < term->degree; i++)
            varies |= term->atoms[i]->facts.axes >> n->axis & 1;
        const Dim *product = dim_like(dim, term->factor);
        for (int i = 0; i < term->degree; i++) {
            const Atom *atom = term->atoms[i];
            bool may_broadcast = varies && !atom->facts.axes && is_unit_stride(atom->dim);
            if (!may_broadcast || !assume(n, dim_plus(atom->dim, -1)))
                product = dim_mul(product, unclamped_atom(n, atom));
        }
        sum = dim_add(sum, product);
    }
    return sum;
}

// A guard that is the same in all lanes stays, since it costs only a branch.
static const Expr *settle(const Expr *expr, void *context) {
    const Narrowing *n = context;
    if (expr->kind == EXPR_DIM)
        return expr_dim(unclamped(n, expr->dim));
    if (expr->kind != EXPR_GUARD || !(expr->args[0]->axes >> n->axis & 1))
        return expr;
    const Expr *rest = expr_true(expr->module);
    FOR_ALL (condition, conjuncts_of(expr->args[0]))
        if (!shortfall_of(*condition) || !assume_negative(n, shortfall_of(*condition)))
            rest = expr_and(rest, *condition);
    return expr_guard(rest, expr->args[1], expr->args[2]);
}

const Expr *away_from_borders(const Space *space, const Expr *expr, int axis, Interior *interior) {
    return expr_rewrite(expr, settle, &(Narrowing){space, axis, interior});
}
