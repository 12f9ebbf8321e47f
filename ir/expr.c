#include "ir/expr.h"

#include <assert.h>

#define X(id, name) name,
static const char *const kind_names[] = {EXPR_KINDS(X)};
#undef X

const char *expr_kind_name(ExprKind kind) { return kind_names[kind]; }

ExprKind expr_kind_named(const char *name) {
    int kind = COUNT(kind_names) - 1;
    while (kind && !text_equal(name, kind_names[kind]))
        kind--;
    return (ExprKind)kind;
}

// What tells one expression from another.
typedef struct {
    ExprKind kind;
    DType dtype;
    Scalar payload;
    const Expr *args[MAX_RANK];
} Identity;

static bool is_same(const void *interned, const void *wanted) {
    const Expr *a = interned, *b = wanted;
    return a->kind == b->kind && a->dtype == b->dtype && a->constant.integer == b->constant.integer &&
           a->count == b->count && !memcmp((const void *)a->args, (const void *)b->args, a->count * sizeof(Expr *));
}

static const Expr *intern(Module *module, Expr model) {
    Identity identity = {model.kind, model.dtype, .payload = model.constant};
    for (; model.count < MAX_RANK && model.args[model.count]; model.count++)
        identity.args[model.count] = model.args[model.count];
    uint64_t hash = hash_bytes(&identity, sizeof identity);
    Expr *expr = set_find(&module->exprs, hash, is_same, &model);
    if (expr)
        return expr;
    size_t size = offsetof(Expr, args) + (model.count > 3 ? model.count : 3) * sizeof(Expr *);
    expr = memcpy(arena_allocate(&module->arena, size), &model, size);
    expr->module = module;
    expr->axes = model.kind == EXPR_DIM ? model.dim->facts.axes : 0;
    expr->loads = model.kind == EXPR_LOAD;
    expr->uses_result = model.kind == EXPR_RESULT;
    expr->may_fail = model.kind == EXPR_REQUIRE;
    for (int i = 0; i < model.count; i++) {
        const Expr *arg = model.args[i];
        expr->axes |= arg->axes;
        expr->loads |= arg->loads;
        expr->uses_result |= arg->uses_result;
        expr->may_fail |= arg->may_fail;
    }
    set_add(&module->arena, &module->exprs, hash, expr);
    return expr;
}

const Expr *expr_constant(Module *module, DType dtype, Scalar value) {
    return intern(module, (Expr){EXPR_CONSTANT, dtype, .constant = value});
}

const Expr *expr_like(const Expr *other, double value) {
    DType dtype = dtype_computed(other->dtype);
    return expr_constant(other->module, dtype, scalar_convert((Scalar){.real = value}, DT_F64, dtype));
}

const Expr *expr_dim(const Dim *dim) { return intern(module_of_dim(dim), (Expr){EXPR_DIM, DT_I64, .dim = dim}); }

const Expr *expr_gather(Value *tensor, const Expr *const *position) {
    Expr load = {EXPR_LOAD, dtype(tensor), .tensor = tensor};
    for (int i = 0; i < rank(tensor); i++)
        load.args[i] = position[i];
    return intern(module_of(tensor), load);
}

const Expr *expr_load(Value *tensor, Shape position) {
    assert(position.rank == rank(tensor));
    const Expr *indices[MAX_RANK] = {0};
    for (int i = 0; i < position.rank; i++)
        indices[i] = expr_dim(position.dims[i]);
    return expr_gather(tensor, indices);
}

const Expr *expr_result(Module *module, DType dtype) { return intern(module, (Expr){EXPR_RESULT, .dtype = dtype}); }

const Expr *expr_stage(Module *module, DType dtype, int number) {
    return intern(module, (Expr){EXPR_STAGE, dtype, .constant = {number}});
}

const Expr *expr_cast(const Expr *a, DType dtype) {
    if (a->dtype == dtype)
        return a;
    if (a->kind == EXPR_CAST && a->dtype == DT_F32 && dtype_is_half(dtype) && a->args[0]->dtype == dtype)
        return a->args[0];
    if (a->kind == EXPR_CONSTANT)
        return expr_constant(a->module, dtype, scalar_convert(a->constant, a->dtype, dtype));
    if (a->kind == EXPR_DIM && dim_is_constant(a->dim))
        return expr_constant(a->module, dtype, scalar_convert((Scalar){dim_value(a->dim)}, DT_I64, dtype));
    return intern(a->module, (Expr){EXPR_CAST, dtype, .args = {a}});
}

const Expr *expr_unary(ExprKind kind, const Expr *a) {
    a = expr_widen(a);
    return intern(a->module, (Expr){kind, a->dtype, .args = {a}});
}

// Only identities that hold for NaN, infinities and signed zeros too.
static const Expr *simplify_binary(ExprKind kind, const Expr *a, const Expr *b) {
    if ((kind == EXPR_LT || kind == EXPR_LE) && a->kind == EXPR_DIM && b->kind == EXPR_DIM) {
        const Dim *least_b = dim_plus(a->dim, kind == EXPR_LT);
        bool holds = dim_proves_at_most(least_b, b->dim);
        if (holds || dim_proves_at_most(b->dim, dim_plus(least_b, -1)))
            return expr_constant(a->module, DT_BOOL, (Scalar){holds});
    }
    const Expr *zero = expr_like(a, 0), *one = expr_like(a, 1);
    bool exact = !dtype_is_float(a->dtype);
    if (((kind == EXPR_MUL || kind == EXPR_DIV) && b == one) || (kind == EXPR_ADD && exact && b == zero))
        return a;
    if ((kind == EXPR_MUL && a == one) || (kind == EXPR_ADD && exact && a == zero))
        return b;
    return NULL;
}

const Expr *expr_binary(ExprKind kind, const Expr *a, const Expr *b) {
    a = expr_widen(a);
    b = expr_widen(b);
    assert(a->dtype == b->dtype);
    const Expr *simpler = simplify_binary(kind, a, b);
    DType dtype = expr_is_comparison(kind) ? DT_BOOL : a->dtype;
    return simpler ? simpler : intern(a->module, (Expr){kind, dtype, .args = {a, b}});
}

static const Expr *choice(ExprKind kind, const Expr *condition, const Expr *then, const Expr *otherwise) {
    if (then->dtype != otherwise->dtype) {
        then = expr_widen(then);
        otherwise = expr_widen(otherwise);
    }
    assert(condition->dtype == DT_BOOL && then->dtype == otherwise->dtype);
    if (condition->kind == EXPR_CONSTANT)
        return condition->constant.integer ? then : otherwise;
    return intern(then->module, (Expr){kind, then->dtype, .args = {condition, then, otherwise}});
}

const Expr *expr_select(const Expr *condition, const Expr *then, const Expr *otherwise) {
    return choice(EXPR_SELECT, condition, then, otherwise);
}

const Expr *expr_guard(const Expr *condition, const Expr *then, const Expr *otherwise) {
    return choice(EXPR_GUARD, condition, then, otherwise);
}

const Expr *expr_require(const Expr *condition, const Expr *value, const Expr *limit, const char *message) {
    if (condition->kind == EXPR_CONSTANT && condition->constant.integer)
        return value;
    return intern(value->module,
                  (Expr){EXPR_REQUIRE, value->dtype, .message = message, .args = {condition, value, limit}});
}

int expr_arity(ExprKind kind) { return kind < EXPR_POW ? 1 : kind < EXPR_SELECT ? 2 : 3; }

const char *expr_misfit(ExprKind kind, int count, const Expr *const *args) {
    static const char *const counts[] = {"takes one value", "takes two values", "takes three values"};
    if (count != expr_arity(kind))
        return counts[expr_arity(kind) - 1];
    DType last = dtype_computed(args[count - 1]->dtype);
    if (count == 3 && args[0]->dtype != DT_BOOL)
        return "takes a boolean first";
    if (count > 1 && kind != EXPR_REQUIRE && dtype_computed(args[count - 2]->dtype) != last)
        return arena_printf(&args[0]->module->arena, "takes values of one dtype, not %s and %s",
                            dtype_name(args[count - 2]->dtype), dtype_name(args[count - 1]->dtype));
    if (kind >= EXPR_SQRT && kind <= EXPR_FMOD && !dtype_is_float(last))
        return "takes floats";
    return kind >= EXPR_BIT_AND && kind <= EXPR_SHIFT_RIGHT && dtype_is_float(last) ? "takes integers" : NULL;
}

const Expr *expr_apply(ExprKind kind, const Expr *const *args) {
    if (expr_arity(kind) == 3)
        return choice(kind, args[0], args[1], args[2]);
    return expr_arity(kind) == 1 ? expr_unary(kind, args[0]) : expr_binary(kind, args[0], args[1]);
}

const Expr *expr_in_range(const Expr *index, const Dim *extent) {
    return expr_and(expr_le(expr_dim(dim_like(extent, 0)), index), expr_lt(index, expr_dim(extent)));
}

bool load_position(const Expr *load, Shape *position) {
    *position = (Shape){0};
    for (int i = 0; i < load->count; i++) {
        if (load->args[i]->kind != EXPR_DIM)
            return false;
        shape_append(position, load->args[i]->dim);
    }
    return true;
}

const Dim *load_offset(const Expr *load) {
    Shape position;
    return load_position(load, &position) ? offset_in(load->module, shape(load->tensor), position) : NULL;
}

static const Expr *rebuild(const Expr *expr, const Expr *const *args) {
    switch (expr->kind) {
    case EXPR_LOAD: return expr_gather(expr->tensor, args);
    case EXPR_CAST: return expr_cast(args[0], expr->dtype);
    case EXPR_REQUIRE: return expr_require(args[0], args[1], args[2], expr->message);
    default: return expr_apply(expr->kind, args);
    }
}

typedef struct {
    ExprRewrite *rewrite;
    void *context;
    Arena scratch;
    Map done;
} Rewriting;

static const Expr *rewrite_node(Rewriting *r, const Expr *expr) {
    const Expr *done = map_find_pointer(&r->done, expr), *args[MAX_RANK] = {0};
    if (done)
        return done;
    bool changed = false;
    for (int i = 0; i < expr->count; i++) {
        args[i] = rewrite_node(r, expr->args[i]);
        changed |= args[i] != expr->args[i];
    }
    done = changed ? rebuild(expr, args) : expr;
    // A node that simplified to something beneath it has been through `rewrite` already.
    bool collapsed = false;
    for (int i = 0; i < expr->count; i++)
        collapsed |= done == args[i];
    if (!collapsed)
        done = r->rewrite(done, r->context);
    map_put_pointer(&r->scratch, &r->done, expr, done);
    return done;
}

const Expr *expr_rewrite(const Expr *expr, ExprRewrite *rewrite, void *context) {
    Rewriting r = {.rewrite = rewrite, .context = context};
    expr = rewrite_node(&r, expr);
    arena_free(&r.scratch);
    return expr;
}

static const Expr *replace_node(const Expr *expr, void *context) {
    const Expr **pair = context;
    return expr == pair[0] ? pair[1] : expr;
}

const Expr *expr_replace(const Expr *expr, const Expr *part, const Expr *replacement) {
    return expr_rewrite(expr, replace_node, (const Expr *[]){part, replacement});
}

typedef struct {
    const Dim *dims[MAX_AXES];
    const Expr *computed[MAX_AXES];
    uint32_t computed_axes;
    bool failed;
} Substitution;

static const Expr *substitute_node(const Expr *expr, void *context) {
    Substitution *s = context;
    if (expr->kind != EXPR_DIM)
        return expr;
    if (!(expr->axes & s->computed_axes))
        return expr_dim(dim_substitute(expr->dim, s->dims));
    const Atom *atom = dim_as_atom(expr->dim);
    if (atom && atom->kind == ATOM_INDEX)
        return s->computed[atom->axis];
    s->failed = true;
    return expr;
}

const Expr *expr_substitute(const Expr *expr, const Dim *const indices[MAX_AXES]) {
    Substitution s = {0};
    for (int i = 0; i < MAX_AXES; i++)
        s.dims[i] = indices[i];
    return expr_rewrite(expr, substitute_node, &s);
}

const Expr *expr_inline(const Expr *body, const Expr *load) {
    Substitution s = {0};
    for (int i = 0; i < load->count; i++) {
        if (load->args[i]->may_fail && !(body->axes >> i & 1))
            return NULL; // the index would no longer be checked
        if (load->args[i]->kind == EXPR_DIM) {
            s.dims[i] = load->args[i]->dim;
        } else {
            s.computed[i] = load->args[i];
            s.computed_axes |= 1U << i;
        }
    }
    body = expr_rewrite(body, substitute_node, &s);
    return s.failed ? NULL : body;
}

// Counts the nodes that the current walk has not met, and lists them unless `nodes` is null.
static int collect(const Expr *expr, const Expr **nodes, int count) {
    if (expr->latest_walk == expr->module->expr_walks)
        return count;
    ((Expr *)expr)->latest_walk = expr->module->expr_walks;
    for (int i = 0; i < expr->count; i++)
        count = collect(expr->args[i], nodes, count);
    if (nodes)
        nodes[count] = expr;
    return count + 1;
}

static int collect_all(Module *module, Exprs roots, const Expr **nodes) {
    int count = 0;
    module->expr_walks++;
    FOR_EACH (root, roots)
        count = collect(*root, nodes, count);
    return count;
}

static const Exprs *list_nodes(Arena *arena, Module *module, Exprs roots) {
    Exprs *nodes = NEW(arena, Exprs, 1);
    nodes->count = nodes->capacity = collect_all(module, roots, NULL);
    nodes->items = NEW(arena, const Expr *, nodes->count);
    collect_all(module, roots, nodes->items);
    return nodes;
}

Exprs expr_nodes_in(Arena *scratch, const Expr *expr) {
    return *(expr->nodes ? expr->nodes : list_nodes(scratch, expr->module, (Exprs){&expr, 1, 1}));
}

int expr_node_count(const Expr *expr) {
    return expr->nodes ? expr->nodes->count : collect_all(expr->module, (Exprs){&expr, 1, 1}, NULL);
}

Exprs expr_nodes(const Expr *expr) {
    if (!expr->nodes)
        ((Expr *)expr)->nodes = list_nodes(&expr->module->arena, expr->module, (Exprs){&expr, 1, 1});
    return *expr->nodes;
}

Exprs op_expr_nodes(const Op *op) {
    Module *module = op->module;
    const Expr *items[op->attrs.count + 1];
    Exprs roots = {.items = items};
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR)
            items[roots.count++] = attr->expr;
    if (roots.count <= 1)
        return roots.count ? expr_nodes(items[0]) : (Exprs){0};
    size_t size = (size_t)roots.count * sizeof(Expr *);
    const Exprs *nodes = map_find(&module->node_lists, (const void *)items, size);
    if (!nodes) {
        nodes = list_nodes(&module->arena, module, roots);
        map_put(&module->arena, &module->node_lists, (const void *)items, size, nodes);
    }
    return *nodes;
}

static void collect_from_values(Arena *arena, const Values *values, Atoms *symbols) {
    FOR_EACH (value, *values)
        for (int i = 0; i < rank(*value); i++)
            dim_collect_symbols(arena, extent(*value, i), symbols);
}

Atoms op_symbols(Arena *arena, const Op *op) {
    Atoms symbols = {0};
    collect_from_values(arena, &op->results, &symbols);
    collect_from_values(arena, &op->operands, &symbols);
    FOR_EACH (attr, op->attrs)
        for (int i = 0; attr->kind == ATTR_LIST && i < attr->list.count; i++)
            if (attr->list.items[i].kind == ATTR_DIM)
                dim_collect_symbols(arena, attr->list.items[i].dim, &symbols);
    FOR_ALL (node, op_expr_nodes(op))
        if ((*node)->kind == EXPR_DIM)
            dim_collect_symbols(arena, (*node)->dim, &symbols);
    return symbols;
}
