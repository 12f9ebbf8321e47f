// Goes from the last op to the first, from each step that magnifies a last bit back to all that feeds it. The trail
// ends at the operands of a product, whose sums have a last bit of their own.
#include "passes/exactness.h"

#include "ir/core/group.h"
#include "passes/kept.h"

#include <float.h>
#include <math.h>

_Static_assert(EXPR_REQUIRE < 64, "a set of kinds is one word");

enum { FARTHEST_PROOF = 10 };

// `op` is the one that the expression stands in.
static bool is_never_negative(const Op *op, const Expr *expr, int depth) {
    if (depth == FARTHEST_PROOF)
        return false;
    const Expr *const *args = expr->args;
    switch (expr->kind) {
    case EXPR_ABS:
    case EXPR_SQRT:
    case EXPR_EXP: return true;
    case EXPR_CONSTANT: return expr->constant.real >= 0;
    case EXPR_CAST:
        return dtype_is_float(args[0]->dtype) ? is_never_negative(op, args[0], depth + 1)
                                              : args[0]->kind == EXPR_DIM && args[0]->dim->facts.low >= 0;
    case EXPR_MAX: return is_never_negative(op, args[1], depth + 1) || is_never_negative(op, args[0], depth + 1);
    case EXPR_MUL:
    case EXPR_ADD:
    case EXPR_DIV:
    case EXPR_MIN:
        return (expr->kind == EXPR_MUL && args[0] == args[1]) ||
               (is_never_negative(op, args[0], depth + 1) && is_never_negative(op, args[1], depth + 1));
    case EXPR_RESULT: return op->kind == OP_CORE_REDUCE && is_never_negative(op, body_of(op), depth + 1);
    case EXPR_LOAD:
        op = expr->tensor->op;
        if (is_constant(expr->tensor))
            return dim_is(element_count(expr->tensor), 1) &&
                   scalar_load(constant_data(expr->tensor), 0, expr->dtype).real >= 0;
        return op && (op->kind == OP_CORE_MAP || epilogue_of(op)) &&
               is_never_negative(op, attr_expr(op, op->kind == OP_CORE_MAP ? "body" : "epilogue"), depth + 1);
    default: return false;
    }
}

static const Expr *uncast(const Expr *expr) { return expr->kind == EXPR_CAST ? uncast(expr->args[0]) : expr; }

static bool is_fixed(const Expr *expr) {
    expr = uncast(expr);
    return expr->kind == EXPR_LOAD ? is_constant(expr->tensor) : !expr->loads && !expr->uses_result;
}

static bool has_node(const Expr *expr, const Expr *part, const Value *loaded) {
    FOR_ALL (node, expr_nodes(expr))
        if (*node == part || ((*node)->kind == EXPR_LOAD && (*node)->tensor == loaded))
            return true;
    return false;
}

// As a softmax takes the peak from a row, and a norm the mean.
static bool is_statistic_of(const Expr *statistic, const Expr *element) {
    statistic = uncast(statistic);
    return statistic->kind == EXPR_LOAD && defined_by(statistic->tensor, OP_CORE_REDUCE) &&
           element->axes & ~statistic->axes && has_node(element, NULL, operand(statistic->tensor->op, 0));
}

// The arguments whose last bit the node magnifies, one bit each.
static int magnified_arguments(const Op *op, const Expr *node) {
    const Expr *a = node->args[0], *b = node->args[1];
    switch (node->kind) {
    case EXPR_CAST: return !dtype_is_float(node->dtype);
    case EXPR_SUB: return is_fixed(a) || is_fixed(b) || is_statistic_of(b, a) ? 0 : 3;
    case EXPR_DIV: return is_never_negative(op, b, 0) ? 0 : 2;
    case EXPR_SQRT:
    case EXPR_LOG:
    case EXPR_LOG2:
    case EXPR_LOG10:
    case EXPR_LOG1P:
    case EXPR_POW: return !is_never_negative(op, a, 0);
    case EXPR_FLOOR:
    case EXPR_RINT:
    case EXPR_ASIN:
    case EXPR_ACOS:
    case EXPR_ATAN2:
    case EXPR_FMOD: return 3;
    default: return 0;
    }
}

// Whether a select only joins two pieces of a function of x, as leaky relu and elu do, or lets a NaN through.
static bool is_bend(const Expr *select) {
    const Expr *test = select->args[0], *x = select->args[1], *otherwise = select->args[2];
    if (test->kind == EXPR_NE)
        return test->args[0] == test->args[1];
    return test->kind == EXPR_LT && test->args[0]->kind == EXPR_CONSTANT && uncast(test->args[1]) == uncast(x) &&
           has_node(otherwise, x, NULL);
}

typedef struct {
    bool is_found;
    Map values, kinds;
} Magnified;

typedef struct {
    Magnified *found;
    const Op *op;
    Arena scratch;
    Map seen[2];
    uint64_t kinds;
} Walk;

static void mark(Magnified *found, const Value *value) {
    map_put_pointer(&module_of(value)->scratch, &found->values, value, value);
}

static void visit(Walk *w, const Expr *node, bool matters) {
    matters &= dtype_is_float(node->dtype);
    if (map_find_pointer(&w->seen[matters], node))
        return;
    map_put_pointer(&w->scratch, &w->seen[matters], node, node);
    w->kinds |= (uint64_t)matters << node->kind;
    if (matters && node->kind == EXPR_LOAD)
        mark(w->found, node->tensor);
    int arguments = matters || expr_is_comparison(node->kind) ? ~0 : magnified_arguments(w->op, node);
    bool bends = node->kind == EXPR_SELECT && is_bend(node);
    for (int i = 0; i < node->count; i++) // a bend's comparison is passed over
        visit(w, bends && !i ? node->args[0]->args[1] : node->args[i], arguments >> i & 1);
}

static void visit_expressions(Magnified *found, const Op *op, bool matters) {
    Walk w = {found, .op = op};
    if (epilogue_of(op)) {
        visit(&w, epilogue_of(op), matters);
        matters = op->kind == OP_CORE_REDUCE && w.kinds >> EXPR_RESULT & 1;
    }
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR && !text_equal(attr->name, "epilogue"))
            visit(&w, attr->expr, matters);
    map_add_bits(&op->module->scratch, &found->kinds, op, w.kinds);
    arena_free(&w.scratch);
}

static void visit_block(Magnified *found, Block *block) {
    FOR_OPS_BACKWARDS (op, block) {
        bool matters = result(op, 0) && map_find_pointer(&found->values, result(op, 0));
        if (is_group(op) && matters)
            mark(found, result(last_member(op), 0));
        FOR_EACH (inner, op->blocks)
            visit_block(found, *inner);
        // What enters or leaves a block, or is kept for the next run, is not followed, so the worst is assumed.
        bool escapes = is_branch(op) || is_loop(op) || (is_yield(op) && !is_group(block->owner)) || is_store(op);
        if (escapes || op->kind == OP_CORE_SORT || (op->kind == OP_CORE_VIEW && matters))
            FOR_EACH (value, op->operands)
                mark(found, *value);
        else if (is_kernel(op))
            visit_expressions(found, op, matters);
    }
}

static const Magnified *magnified_in(Module *module) {
    Magnified *found = PASS_TABLE(module, Magnified);
    if (!found->is_found)
        visit_block(found, module->body);
    found->is_found = true;
    return found;
}

bool is_magnified(const Value *value) { return map_find_pointer(&magnified_in(module_of(value))->values, value); }

uint64_t magnified_kinds(const Op *op) { return map_find_bits(&magnified_in(op->module)->kinds, op); }

// The greatest power of two that divides a finite weight other than 0.
static double lowest_bit(float weight) {
    int exponent;
    int32_t digits = (int32_t)ldexpf(frexpf(weight, &exponent), FLT_MANT_DIG);
    return ldexp(digits & -digits, exponent - FLT_MANT_DIG);
}

// Whether the weights lie on a grid so coarse that small whole numbers give the same sums in any order. Trained ones
// never do.
static bool has_exact_sums(const Value *weights) {
    const float *data = constant_data(weights);
    double grain = INFINITY, total = 0, room = ldexp((double)dim_value(shape_last(shape(weights))), FLT_MANT_DIG);
    for (int64_t i = dim_value(element_count(weights)) - 1; i >= 0; i--) {
        total += fabsf(data[i]);
        grain = data[i] != 0 && isfinite(data[i]) ? fmin(grain, lowest_bit(data[i])) : grain;
        if (total > room * grain)
            return false;
    }
    return true;
}

const char *why_keep_terms(const Op *product) {
    const Options *options = options_of(product->module);
    if (options->precision == PRECISION_INT8 && !options->for_gpu && !is_kept(product))
        return NULL; // it might have been rounded to 8 bits
    if (has_magnified_sums(product))
        return WHY_MAGNIFIED;
    return has_exact_sums(operand(product, 1)) ? "its weights are so round that its sums may be exact" : NULL;
}
