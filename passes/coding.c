// Finding the codes and the scales in a product's weights.
#include "passes/coding.h"

#include "passes/inlining.h"

enum { LONGEST_CHAIN = 16, GREATEST_GRAIN = 1024, FEWEST_COLUMNS = 8 };

bool is_dense_product(const Op *op) {
    const Value *weights = operand(op, 1);
    return (op->kind == OP_CORE_CONV ? groups_of(op) == 1 : op->kind == OP_CORE_MATMUL && rank(weights) == 2) &&
           dtype(weights) == DT_F32 && shape_is_constant(shape(weights)) && dim_value(element_count(weights)) > 0 &&
           dim_value(shape_last(shape(weights))) >= FEWEST_COLUMNS &&
           shape_last(shape(operand(op, 0))) == extent(weights, rank(weights) - 2);
}

Shape matrix_extents(const Value *weights) {
    return SHAPE(volume(module_of(weights), shape_range(shape(weights), 0, rank(weights) - 1)),
                 shape_last(shape(weights)));
}

typedef struct {
    int links_left;
    bool failed;
} Composing;

static const Expr *load_from_constants(const Expr *expr, void *context) {
    Composing *c = context;
    if (expr->kind != EXPR_LOAD || is_constant(expr->tensor) || c->failed)
        return expr;
    const Value *value = expr->tensor;
    Shape at;
    const Expr *inner = NULL;
    if (defined_by(value, OP_CORE_MAP) && !body_of(value->op)->may_fail)
        inner = expr_inline(body_of(value->op), expr);
    else if (defined_by(value, OP_CORE_VIEW) && load_position(expr, &at))
        inner = load_viewed(operand(value->op, 0), shape(value), at);
    c->failed = !inner || !shape_is_constant(shape(value)) || --c->links_left < 0;
    return c->failed ? expr : expr_rewrite(inner, load_from_constants, c);
}

const Expr *fixed_element(Value *weights) {
    Shape at = shape_indices(matrix_extents(weights), 0);
    Shape position = shape_position(shape_range(shape(weights), 0, rank(weights) - 1), at.dims[DEPTH_LOOP]);
    Composing c = {.links_left = LONGEST_CHAIN};
    const Expr *element =
        load_from_constants(expr_load(weights, shape_join(position, SHAPE(at.dims[COLUMN_LOOP]))), &c);
    Atoms symbols = {0};
    FOR_ALL (node, c.failed ? (Exprs){0} : expr_nodes(element))
        if ((*node)->kind == EXPR_DIM)
            dim_collect_symbols(&element->module->scratch, (*node)->dim, &symbols);
    return c.failed || symbols.count ? NULL : element;
}

Value *build_weights(Builder *b, Shape extents, const Expr *element) {
    Shape at = shape_indices(extents, 0);
    int last = extents.rank - 1;
    const Dim *indices[MAX_AXES] = {offset_in(b->module, shape_range(extents, 0, last), shape_range(at, 0, last)),
                                    at.dims[last]};
    return build_map(b, extents, expr_substitute(element, indices));
}

bool gathers_from(const Op *op, const Value *value) {
    FOR_ALL (node, is_kernel(op) ? op_expr_nodes(op) : (Exprs){0})
        if (is_gather(*node) && (*node)->tensor == value)
            return true;
    return false;
}

bool is_table(const Value *value) {
    if (!is_constant(value) || rank(value) != 2 || dim_value(element_count(value)) <= FEW_WEIGHTS)
        return false;
    FOR_EACH (user, value->users)
        if (gathers_from(*user, value))
            return true;
    return false;
}

void rewrite_gathers(Value *value, ExprRewrite *rewrite, void *context) {
    Ops users = {0};
    FOR_EACH (user, value->users)
        PUSH(&module_of(value)->scratch, users, *user);
    FOR_EACH (user, users) {
        if (!gathers_from(*user, value))
            continue;
        FOR_EACH (attr, (*user)->attrs)
            if (attr->kind == ATTR_EXPR)
                op_set_expr(*user, attr->name, expr_rewrite(attr->expr, rewrite, context));
    }
}

const Expr *index_quotient(const Expr *index, int64_t divisor) {
    return index->kind == EXPR_DIM ? expr_dim(dim_over(index->dim, divisor))
                                   : expr_div(index, expr_like(index, (double)divisor));
}

int64_t grain_of(const Expr *expr, const Dim *depth) {
    enum { WITHIN_LOOP = COLUMN_LOOP + 1 };
    if (!(expr->axes >> DEPTH_LOOP & 1))
        return dim_value(depth);
    int64_t grain = GREATEST_GRAIN;
    for (; grain > 1; grain /= 2) {
        const Dim *length = dim_like(depth, grain);
        const Dim *indices[MAX_AXES] = {dim_add(dim_mul(dim_index(DEPTH_LOOP, dim_ceil_div(depth, length)), length),
                                                dim_index(WITHIN_LOOP, length))};
        if (!(expr_substitute(expr, indices)->axes >> WITHIN_LOOP & 1))
            break;
    }
    return grain;
}

// Whether each weight has one of its own.
static bool is_fine(const Expr *expr, Shape extents) {
    return expr->loads && expr->axes == varying_axes(extents, 0) &&
           (dim_is(extents.dims[DEPTH_LOOP], 1) || grain_of(expr, extents.dims[DEPTH_LOOP]) == 1);
}

static const Expr *find_code(const Expr *element, Shape extents) {
    if (element->kind == EXPR_LOAD)
        return is_table(element->tensor) && is_fine(element, extents) ? element : NULL;
    FOR_ALL (node, expr_nodes(element)) {
        const Expr *narrow = (*node)->kind == EXPR_CAST && dtype_is_float((*node)->dtype) ? (*node)->args[0] : NULL;
        if (narrow && (!dtype_is_float(narrow->dtype) || dtype_is_half(narrow->dtype)) && is_fine(narrow, extents))
            return narrow;
    }
    return NULL;
}

// A cast of the code goes by way of f32, which holds it exactly.
static const Expr *with_code_as_result(const Expr *expr, void *code) {
    const Expr *widened = expr_result(expr->module, DT_F32);
    if (expr->kind == EXPR_CAST && expr->args[0] == code)
        return expr_cast(widened, expr->dtype);
    return expr == code && expr->dtype == DT_F32 ? widened : expr;
}

// So that a concat of narrow weights has one code.
static const Expr *cast_last(const Expr *expr, void *context) {
    const Expr *a = expr->args[1], *b = expr->args[2];
    bool is_joined = expr->kind == EXPR_GUARD && a->kind == EXPR_CAST && b->kind == EXPR_CAST &&
                     a->args[0]->dtype == b->args[0]->dtype;
    return is_joined ? expr_cast(expr_guard(expr->args[0], a->args[0], b->args[0]), expr->dtype) : expr;
}

bool find_coding(Value *weights, Coding *coding) {
    const Expr *element = fixed_element(weights);
    element = element ? expr_rewrite(element, cast_last, NULL) : NULL;
    *coding = (Coding){.extents = matrix_extents(weights)};
    if (!element || !(coding->code = find_code(element, coding->extents)))
        return false;
    coding->decode = expr_rewrite(element, with_code_as_result, (void *)coding->code);
    FOR_ALL (node, expr_nodes(coding->decode))
        if ((*node)->kind == EXPR_GUARD || (!(*node)->uses_result && is_fine(*node, coding->extents)))
            return false;
    return coding->decode->uses_result;
}
