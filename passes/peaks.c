// A peak bounds a magnitude. It is infinite where the number may be infinite or NaN.
#include "passes/peaks.h"

#include "ir/range.h"
#include "passes/inlining.h"

#include <float.h>
#include <math.h>

enum { FARTHEST = 64 }; // in ops

typedef struct {
    Arena arena;
    Map values;
    int depth;
} Peaks;

static double peak_in(Peaks *p, const Op *op, const Expr *expr);

static double recall(const Map *map, const void *key) { return *(const double *)map_find_pointer(map, key); }

static void remember(Peaks *p, Map *map, const void *key, double peak) {
    double *kept = NEW(&p->arena, double, 1);
    *kept = peak < FLT_MAX / 2 ? peak : INFINITY;
    map_put_pointer(&p->arena, map, key, kept);
}

static double data_peak(const Value *value, bool is_inverse) {
    const float *data = constant_data(value);
    double peak = 0;
    for (int64_t i = 0, count = dim_value(element_count(value)); i < count; i++)
        peak = isfinite(data[i]) ? fmax(peak, fabs(is_inverse ? 1.0 / data[i] : data[i])) : INFINITY;
    return peak;
}

double constant_peak(const Value *constant) {
    return constant && constant_data(constant) ? data_peak(constant, false) : INFINITY;
}

static double value_peak(Peaks *p, const Value *value) {
    if (!value->op || p->depth == FARTHEST)
        return INFINITY;
    if (!map_find_pointer(&p->values, value)) {
        const Expr *expr = definition_of(value);
        p->depth++;
        remember(p, &p->values, value,
                 is_constant(value)                ? constant_peak(value)
                 : defined_by(value, OP_CORE_VIEW) ? value_peak(p, operand(value->op, 0))
                 : expr                            ? peak_in(p, value->op, expr)
                                                   : INFINITY);
        p->depth--;
    }
    return recall(&p->values, value);
}

static double result_peak(Peaks *p, const Op *op) {
    if (!IS_ANY_OF(op, OP_CORE_MATMUL, OP_CORE_CONV, OP_CORE_REDUCE))
        return dtype(operand(op, 0)) == DT_I8 ? INT32_MAX : INFINITY; // a kernel that sums integers
    Reduction sum = reduction_of(op);
    return sum.combiner == EXPR_ADD ? peak_in(p, op, sum.body) * (double)volume(op->module, sum.space)->facts.high
                                    : INFINITY;
}

static double inverse_peak(const Expr *divisor) {
    if (divisor->kind == EXPR_LOAD && is_constant(divisor->tensor))
        return data_peak(divisor->tensor, true);
    return divisor->kind == EXPR_CONSTANT ? 1 / fabs(divisor->constant.real) : INFINITY;
}

static double node_peak(Peaks *p, const Op *op, const Expr *node, const Map *nodes) {
    if (node->dtype != DT_F32)
        return dtype_is_float(node->dtype) ? INFINITY : 0x1p64;
    if (node->kind == EXPR_LOAD)
        return value_peak(p, node->tensor);
    double a = node->count ? recall(nodes, node->args[node->count == 3]) : 0;
    double b = node->count ? recall(nodes, node->args[node->count - 1]) : 0;
    switch (node->kind) {
    case EXPR_CONSTANT: return fabs(node->constant.real);
    case EXPR_RESULT: return result_peak(p, op);
    case EXPR_CAST:
    case EXPR_ABS:
    case EXPR_ERF:
    case EXPR_TANH:
    case EXPR_FLOOR:
    case EXPR_RINT: return a + 1;
    case EXPR_ADD:
    case EXPR_SUB: return a + b;
    case EXPR_MUL: return a * b;
    case EXPR_DIV: return a * inverse_peak(node->args[1]);
    case EXPR_MIN:
    case EXPR_MAX:
    case EXPR_SELECT:
    case EXPR_GUARD: return fmax(a, b);
    default: return INFINITY;
    }
}

static double peak_in(Peaks *p, const Op *op, const Expr *expr) {
    Map nodes = {0};
    FOR_ALL (node, expr_nodes_in(&p->arena, expr)) {
        Range range = expr_range(*node);
        double peak = node_peak(p, op, *node, &nodes), limit = fmax(-range.low, range.high);
        remember(p, &nodes, *node, range.may_be_nan && !isfinite(peak) ? peak : fmin(peak, limit));
    }
    return recall(&nodes, expr);
}

bool is_always_finite(const Value *value, const Expr *expr) {
    Peaks p = {0};
    bool is = isfinite(peak_in(&p, value->op, expr));
    arena_free(&p.arena);
    return is;
}
