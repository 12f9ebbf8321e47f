#include "passes/quantised.h"

#include "ir/range.h"
#include "passes/affine.h"
#include "passes/inlining.h"
#include "passes/peaks.h"

#include <math.h>

enum { LONGEST_CHAIN = 8 };

static bool is_code(const Expr *expr) {
    Range range = expr_range(expr);
    return range.is_whole && range.low >= -UINT8_MAX && range.low <= 0 && range.high - range.low <= UINT8_MAX;
}

// What is taken from such a number so that it fits an i8.
static double middle_of(const Expr *code) {
    Range range = expr_range(code);
    return range.low < INT8_MIN || range.high > INT8_MAX ? range.low - INT8_MIN : 0;
}

// The part that the expression scales and shifts by numbers.
static const Expr *innermost(const Expr *expr) {
    while (!is_code(expr) && expr->count == 2 && expr->kind >= EXPR_ADD && expr->kind <= EXPR_DIV &&
           is_fixed_along(expr->args[0], 0) != is_fixed_along(expr->args[1], 0))
        expr = expr->args[is_fixed_along(expr->args[0], 0)];
    return expr;
}

static double number_of(const Expr *expr) {
    const Dim *one = dim_constant(&expr->module->dims, 1);
    Matrix single;
    float number = NAN;
    if (read_matrix(expr, SHAPE(one, one), &single))
        read_column(&single, 0, &number);
    return number;
}

// An element is `code * scale + shift`.
typedef struct {
    double scale, shift;
    int shifts; // a second may be there to round, as in (x + 12582912) - 12582912
} Line;

static bool find_line(const Value *value, Line *line, int links) {
    if (links && defined_by(value, OP_CORE_VIEW))
        return find_line(operand(value->op, 0), line, links - 1);
    const Expr *expr = links ? definition_of(value) : NULL, *inner = expr ? innermost(expr) : NULL;
    if (inner && is_code(inner))
        *line = (Line){1, middle_of(inner), 0};
    else if (!inner || inner->kind != EXPR_LOAD || !defined_by(value, OP_CORE_MAP) ||
             !find_line(inner->tensor, line, links - 1))
        return false;
    AffineSteps steps = affine_steps(expr, inner, 0);
    for (int i = 1; i < steps.count; i++) { // whole numbers are shifted exactly
        const Affine *step = &steps.items[i];
        bool is_exact =
            line->scale == 1 && step->scale == steps.items[0].scale && fabs(number_of(step->shift)) <= UINT16_MAX;
        line->shifts += (step->node->kind == EXPR_ADD || step->node->kind == EXPR_SUB) && !is_exact &&
                        number_of(step->shift) != number_of(step[-1].shift);
    }
    double scale = number_of(last_step(steps).scale);
    line->scale *= scale, line->shift = line->shift * scale + number_of(last_step(steps).shift);
    return last_step(steps).node == expr && isnormal((float)line->scale) && line->shifts <= 1;
}

bool find_grid(const Value *value, Grid *grid) {
    Line line;
    double zero = find_line(value, &line, LONGEST_CHAIN) ? -line.shift / line.scale : NAN;
    if (!(fabs(zero - rint(zero)) <= 1e-5 && rint(zero) >= INT8_MIN && rint(zero) <= INT8_MAX))
        return false;
    *grid = (Grid){line.scale, (int)rint(zero)};
    return true;
}

static const Expr *as_byte(const Expr *code, double middle) {
    return expr_cast(middle == 0 ? code : expr_sub(code, expr_like(code, middle)), DT_I8);
}

// A NaN has no code.
static const Expr *as_checked_byte(const Expr *code, double middle) {
    const Expr *byte = as_byte(code, middle);
    return expr_require(expr_eq(code, code), byte, byte, "a NaN is to be quantised, and int8 has no code for it");
}

// Makes the value's op store `code`, and returns those bytes. Only a map may fail, so where the epilogue of another op
// may meet a NaN, a map of their own makes them.
static Value *store_codes(Value *value, const Expr *code) {
    Op *op = value->op;
    double middle = middle_of(code);
    bool is_safe = !expr_range(code).may_be_nan || is_always_finite(value, code);
    if (is_safe || op->kind == OP_CORE_MAP) {
        value->type.dtype = DT_I8;
        op_set_expr(op, op->kind == OP_CORE_MAP ? "body" : "epilogue",
                    is_safe ? as_byte(code, middle) : as_checked_byte(code, middle));
        return value;
    }
    Builder b = builder_after(op);
    set_epilogue(op, code);
    return build_map(&b, shape(value), as_checked_byte(load_element(value), middle));
}

Value *build_codes(Value *value) {
    Builder b = builder_after(value->op);
    if (defined_by(value, OP_CORE_VIEW))
        return build_view(&b, build_codes(operand(value->op, 0)), shape(value));
    const Expr *inner = innermost(definition_of(value));
    const Expr *load = inner->kind == EXPR_CAST && inner->args[0]->dtype == DT_I8 ? inner->args[0] : inner;
    if (load->kind == EXPR_LOAD && defined_by(value, OP_CORE_MAP)) {
        Value *codes = load->dtype == DT_I8 ? load->tensor : build_codes(load->tensor);
        const Expr *moved = expr_gather(codes, load->args);
        return moved == load_element(codes) && shape_equal(shape(codes), shape(value))
                   ? codes
                   : build_map(&b, shape(value), moved);
    }
    const Expr *expr = definition_of(value), *middle = expr_like(inner, middle_of(inner));
    Value *decoded = build_map(&b, shape(value), middle);
    replace_uses(value, decoded);
    value->name = NULL;
    Value *codes = store_codes(value, inner);
    const Expr *loaded = expr_cast(load_element(codes), DT_F32);
    op_set_expr(decoded->op, "body",
                expr_replace(expr, inner, middle_of(inner) == 0 ? loaded : expr_add(loaded, middle)));
    Ops users = {0};
    FOR_EACH (user, decoded->users)
        PUSH(&b.module->scratch, users, *user);
    FOR_EACH (user, users)
        if (is_kernel(*user) && (*user)->kind != OP_CORE_MAP && decoded->users.count)
            inline_map(*user, decoded);
    return codes;
}

float heaviest_quad(const float *column, int64_t depth) {
    float heaviest = 0;
    for (int64_t first = 0; first < depth; first += 8) {
        float totals[2][2] = {0};
        for (int64_t k = first; k < first + 8 && k < depth; k++)
            heaviest = fmaxf(heaviest, totals[quad_of(k) % 2][column[k] < 0] += fabsf(column[k]));
    }
    return heaviest;
}

static bool lies_on_grid(const float *column, int64_t depth, float scale, int8_t *codes) {
    for (int64_t k = 0; k < depth; k++) {
        float steps = column[k] / scale, whole = rintf(steps);
        if (!(fabsf(steps - whole) <= 1e-6F * fabsf(whole)) || whole > INT8_MAX)
            return false;
        codes[k] = (int8_t)whole;
    }
    return true;
}

bool find_weight_grid(const Matrix *weights, double factor, int8_t *codes, float *scales, Arena *scratch) {
    float *column = NEW(scratch, float, weights->depth);
    for (int64_t n = 0; n < weights->columns; n++) {
        read_column(weights, n, column);
        float peak = 0;
        for (int64_t k = 0; k < weights->depth; k++)
            peak = fmaxf(peak, fabsf(column[k]));
        int steps = 1;
        while (steps <= -INT8_MIN &&
               !lies_on_grid(column, weights->depth, scales[n] = peak > 0 ? peak / (float)steps : 1,
                             codes + n * weights->depth))
            steps++;
        if (steps > -INT8_MIN || !isnormal(scales[n] = (float)(scales[n] * factor)))
            return false;
    }
    return true;
}
