// Follows the elements of small tensors through any op, by lowering it on trial and computing what it is lowered to.
// That is how the shape arithmetic of an export becomes extents, whichever ops it is spelt with.
#include "ir/paddle/family.h"

enum { MOST_STEPS = 1 << 14 };

// An integer or a boolean is a Dim, and may be open. A float is a constant.
typedef union {
    const Dim *dim;
    double real;
} Element;

typedef struct {
    Module *module;
    Map made; // the ops that may be computed
    int steps;
} Follower;

bool has_known_elements(const Value *value) {
    return value->contents || value->reals || (value->op && value->op->weights && !is_state(value));
}

static bool is_fixed(Element e, DType type) { return dtype_is_float(type) || dim_is_constant(e.dim); }

static Scalar scalar_of(Element e, DType type) {
    return dtype_is_float(type) ? (Scalar){.real = e.real} : (Scalar){dim_value(e.dim)};
}

static bool give_scalar(const Follower *f, Scalar scalar, DType type, Element *e) {
    *e = dtype_is_float(type) ? (Element){.real = scalar.real}
                              : (Element){dim_constant(&f->module->dims, scalar.integer)};
    return true;
}

// Whether an open i32 fits is checked where it is a result.
static bool convert(const Follower *f, DType from, DType to, Element *e) {
    if (is_fixed(*e, from))
        return give_scalar(f, scalar_convert(scalar_of(*e, from), from, to), to, e);
    if (to == DT_BOOL && (e->dim->facts.low > 0 || e->dim->facts.high < 0))
        return give_scalar(f, (Scalar){true}, to, e);
    return dtype_is_index(to);
}

bool is_modest(const Dim *dim) {
    bool is = dim->count <= 8;
    for (int i = 0; i < dim->count; i++)
        is &= dim->terms[i].degree <= 4 && dim->terms[i].factor > -(1 << 28) && dim->terms[i].factor < 1 << 28;
    return is;
}

static bool is_below(const Dim *a, const Dim *b) {
    return a->facts.high < b->facts.low || (is_modest(a) && is_modest(b) && dim_proves_at_most(dim_plus(a, 1), b));
}

static const Dim *compare(ExprKind kind, const Dim *a, const Dim *b) {
    bool below = is_below(a, b), above = is_below(b, a), can_prove = is_modest(a) && is_modest(b);
    if (kind == EXPR_EQ || kind == EXPR_NE)
        return a == b || below || above ? dim_like(a, (a == b) == (kind == EXPR_EQ)) : NULL;
    if (kind == EXPR_LT)
        return below || above || (can_prove && dim_proves_at_most(b, a)) ? dim_like(a, below) : NULL;
    return below || above || (can_prove && dim_proves_at_most(a, b)) ? dim_like(a, !above) : NULL;
}

// Of operands that are not both constant. Null where the result is no Dim, or is a boolean that only the run decides.
static const Dim *apply_to_dims(ExprKind kind, const Dim *a, const Dim *b) {
    if (expr_is_comparison(kind))
        return compare(kind, a, b);
    if (kind == EXPR_MIN || kind == EXPR_MAX)
        return (kind == EXPR_MIN ? dim_min : dim_max)(a, b);
    if (!is_modest(a) || !is_modest(b))
        return NULL;
    const Dim *negated = dim_times(a, -1);
    switch (kind) {
    case EXPR_ABS: return dim_max(a, negated);
    case EXPR_ADD: return dim_add(a, b);
    case EXPR_SUB: return dim_sub(a, b);
    case EXPR_MUL: return dim_mul(a, b);
    case EXPR_DIV:
        return b->facts.low > 0 ? dim_if_negative(a, dim_times(dim_div(negated, b), -1), dim_div(a, b)) : NULL;
    default: return NULL;
    }
}

static bool apply(const Follower *f, ExprKind kind, DType type, Element a, Element b, Element *e) {
    if (is_fixed(a, type) && is_fixed(b, type))
        return give_scalar(f, apply_operation(kind, type, scalar_of(a, type), scalar_of(b, type)),
                           expr_is_comparison(kind) ? DT_BOOL : type, e);
    return (e->dim = apply_to_dims(kind, a.dim, b.dim));
}

// The loops stand at `at`, and `result` is what a reduce has come to.
typedef struct {
    const Dim *at[MAX_AXES];
    Element result;
} Point;

static bool element_at(Follower *f, const Value *value, int64_t offset, Element *e);

static bool compute(Follower *f, const Expr *expr, const Point *point, Element *e) {
    Element args[MAX_RANK] = {0};
    bool chooses = expr->kind >= EXPR_SELECT;
    for (int i = 0; i < (chooses ? 1 : expr->count); i++)
        if (++f->steps > MOST_STEPS || !compute(f, expr->args[i], point, &args[i]))
            return false;
    int64_t offset = 0;
    switch (expr->kind) {
    case EXPR_CONSTANT: return give_scalar(f, expr->constant, expr->dtype, e);
    case EXPR_DIM: return (e->dim = dim_substitute(expr->dim, point->at));
    case EXPR_RESULT: return *e = point->result, true;
    case EXPR_CAST: return *e = args[0], convert(f, expr->args[0]->dtype, expr->dtype, e);
    case EXPR_SELECT:
    case EXPR_GUARD: return compute(f, expr->args[2 - dim_value(args[0].dim)], point, e);
    case EXPR_REQUIRE: return dim_value(args[0].dim) && compute(f, expr->args[1], point, e);
    case EXPR_LOAD:
        for (int i = 0; i < expr->count; i++) {
            const Dim *index = args[i].dim, *size = extent(expr->tensor, i);
            if (!shape_is_constant(SHAPE(index, size)) || (uint64_t)dim_value(index) >= (uint64_t)dim_value(size))
                return false;
            offset = offset * dim_value(size) + dim_value(index);
        }
        return element_at(f, expr->tensor, offset, e);
    default: return expr->count && apply(f, expr->kind, expr->args[0]->dtype, args[0], args[expr->count - 1], e);
    }
}

static void stand_at(Point *point, int first_loop, Shape extents, int64_t offset) {
    for (int i = extents.rank - 1; i >= 0; offset /= dim_value(extents.dims[i--]))
        point->at[first_loop + i] = dim_like(extents.dims[i], offset % dim_value(extents.dims[i]));
}

static bool reduce_at(Follower *f, const Op *op, Point *point, Element *e) {
    Shape space = space_of(op);
    DType type = body_of(op)->dtype;
    bool ok =
        shape_is_constant(space) && give_scalar(f, combiner_identity(combiner_of(op), type), type, &point->result);
    for (int64_t step = 0; ok && step < dim_value(volume(f->module, space)); step++) {
        stand_at(point, rank(result(op, 0)), space, step);
        ok = ++f->steps <= MOST_STEPS && compute(f, body_of(op), point, e) &&
             !(dtype_is_float(type) && e->real != e->real) &&
             apply(f, combiner_of(op), type, *e, point->result, &point->result);
    }
    return ok && compute(f, epilogue_of(op), point, e);
}

static bool element_at(Follower *f, const Value *value, int64_t offset, Element *e) {
    const Op *op = value->op;
    if (value->contents || value->reals) {
        *e = value->contents ? (Element){value->contents[offset]} : (Element){.real = value->reals[offset]};
        return true;
    }
    const void *data = is_constant(value) ? constant_data(value) : has_known_elements(value) ? op->weights : NULL;
    if (data)
        return give_scalar(f, scalar_load(data, offset, dtype(value)), dtype(value), e);
    if (!op || !map_find_pointer(&f->made, op) || !shape_is_constant(shape(value)))
        return false;
    if (op->kind == OP_CORE_VIEW)
        return element_at(f, operand(op, 0), offset, e);
    Point point = {0};
    stand_at(&point, 0, shape(value), offset);
    return op->kind == OP_CORE_MAP ? compute(f, body_of(op), &point, e)
                                   : op->kind == OP_CORE_REDUCE && reduce_at(f, op, &point, e);
}

static bool is_small(const Value *value) {
    return value->type.kind == TYPE_TENSOR && shape_is_constant(shape(value)) &&
           dim_value(element_count(value)) <= MAX_CONTENTS;
}

static bool may_be_known(const Op *op) {
    const Value *out = result(op, 0);
    if (!out || out->contents || out->reals || op->module->is_lowered || !is_small(out))
        return false;
    if (has_known_elements(out))
        return true;
    bool may = (op->kind->lower || has_trait(op, IS_PURE)) && !has_trait(op, IS_STRUCTURE | MAY_DRAW);
    for (int i = 1; i < op->results.count; i++)
        may &= result(op, i)->type.kind == TYPE_NONE;
    for (int i = has_trait(op, IGNORES_ELEMENTS); i < op->operands.count; i++) {
        Value *x = operand(op, i);
        FOR_ALL (item, x && x->type.kind == TYPE_LIST ? list_items(x) : ((Values){&x, x != NULL, 0}))
            may &= has_known_elements(*item);
    }
    return may;
}

static void record(Follower *f, Value *out, const Value *source) {
    int count = content_count(out);
    Element *elements = NEW(&f->module->arena, Element, count);
    for (int i = 0; i < count; i++)
        if (!element_at(f, source, i, &elements[i]) || !convert(f, dtype(source), dtype(out), &elements[i]))
            return;
    if (dtype_is_float(dtype(out)))
        out->reals = &elements->real;
    else
        out->contents = &elements->dim;
}

void follow_elements(Op *op) {
    if (!may_be_known(op))
        return;
    Module *module = op->module;
    Follower f = {.module = module};
    Builder b = builder_before(op);
    Trial trial = begin_trial(&b);
    Quiet quiet = begin_quiet(module);
    const Value *source = op->weights || is_core(op) ? result(op, 0) : op->kind->lower(&b, op);
    bool has_effect = false;
    Arena scratch = {0};
    for (const Op *made = op; made != trial.previous; made = made->previous) {
        map_put_pointer(&scratch, &f.made, made, made);
        has_effect |= has_trait(made, HAS_EFFECT);
    }
    if (end_quiet(quiet) && source && !has_effect)
        record(&f, result(op, 0), source);
    arena_free(&scratch);
    abandon_trial(trial);
}
