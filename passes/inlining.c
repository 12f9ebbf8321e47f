#include "passes/inlining.h"

enum { MAX_FREE_NODES = 24, MAX_LIGHT_NODES = 40 };

bool is_free_map(const Value *value) {
    if (!defined_by(value, OP_CORE_MAP))
        return false;
    const Expr *body = body_of(value->op);
    bool free = !body->may_fail && expr_node_count(body) <= MAX_FREE_NODES;
    if (body->kind != EXPR_LOAD)
        return free && !body->loads;
    for (int i = 0; i < body->count; i++)
        free &= !body->args[i]->loads;
    return free;
}

const Expr *definition_of(const Value *value) {
    if (!value->op || dtype(value) != DT_F32)
        return NULL;
    return defined_by(value, OP_CORE_MAP) ? body_of(value->op) : epilogue_of(value->op);
}

bool is_light_map(const Value *value) {
    const Expr *body = defined_by(value, OP_CORE_MAP) ? body_of(value->op) : NULL;
    return body && !body->may_fail && expr_node_count(body) <= MAX_LIGHT_NODES;
}

// How intricate the index arithmetic of an expression is.
typedef struct {
    int64_t cost, degree, offset_degree, factor; // of its worst Dim
    int64_t total_cost;                          // of all the nodes that depend on a loop index
} Intricacy;

// Substitution compounds each of the first four, so a chain of maps is cut where one would pass its limit. The limits
// leave room for what the code generators make of a position. The last bounds what is made anew at each op of a chain.
static const Intricacy most_intricate = {
    .cost = 96, .degree = 9, .offset_degree = MAX_DEGREE - 2, .factor = INT32_MAX, .total_cost = 128};

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t degree_of(const Dim *dim) { return dim->count ? dim->terms[0].degree : 0; }

static void measure_node(const Expr *node, Intricacy *found) {
    if (node->axes)
        found->total_cost += node->kind == EXPR_DIM ? dim_index_cost(node->dim) : 1;
    if (node->kind == EXPR_DIM) {
        found->cost = larger(found->cost, dim_index_cost(node->dim));
        found->degree = larger(found->degree, degree_of(node->dim));
        for (const Term *term = node->dim->terms; term < node->dim->terms + node->dim->count; term++)
            found->factor = larger(found->factor, term->factor < 0 ? ~term->factor : term->factor);
    }
    int64_t stride_degree = 0;
    for (int i = node->count - 1; node->kind == EXPR_LOAD && i >= 0; i--) {
        if (node->args[i]->kind == EXPR_DIM)
            found->offset_degree = larger(found->offset_degree, degree_of(node->args[i]->dim) + stride_degree);
        stride_degree += degree_of(extent(node->tensor, i));
    }
}

static Intricacy intricacy_of(const Expr *expr) {
    Intricacy found = {0};
    Arena scratch = {0};
    FOR_ALL (node, expr_nodes_in(&scratch, expr))
        measure_node(*node, &found);
    arena_free(&scratch);
    return found;
}

// What the body or the load has already is allowed, whatever the limits.
static bool stays_plain(Intricacy inlined, Intricacy body, Intricacy load) {
#define IS_ALLOWED(measure) (inlined.measure <= larger(most_intricate.measure, larger(body.measure, load.measure)))
    return IS_ALLOWED(cost) && IS_ALLOWED(degree) && IS_ALLOWED(offset_degree) && IS_ALLOWED(factor);
#undef IS_ALLOWED
}

const Expr *inlined_load(const Expr *load) {
    const Expr *body = body_of(load->tensor->op);
    Intricacy own = intricacy_of(body);
    if (own.total_cost > most_intricate.total_cost && load != load_element(load->tensor))
        return NULL;
    // A substitution that overflows is dropped, so it leaves no wrong Dim behind.
    DimPool *pool = &load->module->dims;
    bool overflowed = pool->overflowed;
    const Expr *inlined = expr_inline(body, load);
    bool fits = inlined && !pool->overflowed &&
                (inlined == body || stays_plain(intricacy_of(inlined), own, intricacy_of(load)));
    pool->overflowed = overflowed;
    return fits ? inlined : NULL;
}

typedef struct {
    const Value *value;
    bool failed;
} Inlining;

static const Expr *inline_load(const Expr *expr, void *context) {
    Inlining *inlining = context;
    if (expr->kind != EXPR_LOAD || expr->tensor != inlining->value)
        return expr;
    const Expr *body = inlining->failed ? NULL : inlined_load(expr);
    inlining->failed |= !body;
    return body ? body : expr;
}

bool inline_map(Op *op, Value *value) {
    bool inlined = false;
    FOR_EACH (attr, op->attrs) {
        if (attr->kind != ATTR_EXPR)
            continue;
        Inlining inlining = {value, false};
        const Expr *fused = expr_rewrite(attr->expr, inline_load, &inlining);
        int size = expr_node_count(fused);
        if (fused == attr->expr || inlining.failed || (size > MAX_FUSED_NODES && !is_free_map(value)))
            continue;
        op_set_expr(op, attr->name, fused);
        inlined = true;
    }
    if (inlined && !is_free_map(value))
        op_absorb_location(op, value->op->location);
    if (!value->users.count)
        op_erase(value->op);
    return inlined;
}

bool inline_free_maps(Builder *b, Op *op) {
    int named = named_operand_count(op);
    for (int i = named; i < op->operands.count; i++)
        if (is_free_map(operand(op, i)) && inline_map(op, operand(op, i)))
            i = named - 1; // the operands have changed
    Value *source = operand(op, 0);
    if (op->kind != OP_CORE_MAP || !source || !type_equal(&source->type, &result(op, 0)->type) ||
        body_of(op) != load_element(source))
        return true;
    irc_replace_op(b, op, source);
    return false;
}

bool only_loads(const Op *op, const Value *value) {
    for (int i = 0; is_kernel(op) && i < named_operand_count(op); i++)
        if (operand(op, i) == value)
            return false;
    return is_kernel(op) && !is_library_call(op);
}

uint32_t varying_axes(Shape extents, int first_axis) {
    uint32_t axes = 0;
    for (int i = 0; i < extents.rank; i++)
        axes |= dim_index(first_axis + i, extents.dims[i])->facts.axes;
    return axes;
}

const Expr *only_parent(Exprs nodes, const Expr *child) {
    const Expr *parent = NULL;
    int edges = 0;
    FOR_EACH (node, nodes)
        for (int i = 0; i < (*node)->count; i++)
            if ((*node)->args[i] == child) {
                parent = *node;
                edges++;
            }
    return edges == 1 ? parent : NULL;
}
