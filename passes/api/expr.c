// The part of irc_pass.h that makes dims and expressions.
#include "passes/api/api.h"

const irc_dim *irc_dim_constant(const irc_op *any, int64_t value) {
    return any ? dim_constant(&any->module->dims, value) : NULL;
}

const irc_dim *irc_dim_index(int axis, const irc_dim *extent) {
    return extent && axis >= 0 && axis < MAX_AXES ? dim_index(axis, extent) : NULL;
}

const irc_dim *irc_dim_add(const irc_dim *a, const irc_dim *b) { return a && b ? dim_add(a, b) : NULL; }

const irc_dim *irc_dim_sub(const irc_dim *a, const irc_dim *b) { return a && b ? dim_sub(a, b) : NULL; }

const irc_dim *irc_dim_mul(const irc_dim *a, const irc_dim *b) { return a && b ? dim_mul(a, b) : NULL; }

const irc_dim *irc_dim_div(const irc_dim *a, const irc_dim *b) { return a && b ? dim_div(a, b) : NULL; }

const irc_dim *irc_dim_min(const irc_dim *a, const irc_dim *b) { return a && b ? dim_min(a, b) : NULL; }

const irc_dim *irc_dim_max(const irc_dim *a, const irc_dim *b) { return a && b ? dim_max(a, b) : NULL; }

static bool may_load(Value *tensor, int rank) {
    return tensor && ((irc_dtype_of(tensor) && rank == irc_rank(tensor)) ||
                      misuse(module_of(tensor), "%%%s is loaded with %d indices, but is no tensor of that rank",
                             value_name(tensor), rank));
}

const irc_expr *irc_expr_load(irc_value *tensor, int rank, const irc_dim *const *position) {
    Shape at;
    return may_load(tensor, rank) && take_shape(module_of(tensor), rank, position, &at) ? expr_load(tensor, at) : NULL;
}

const irc_expr *irc_expr_gather(irc_value *tensor, int rank, const irc_expr *const *position) {
    bool ok = may_load(tensor, rank);
    for (int i = 0; ok && i < rank; i++)
        ok = irc_expr_dtype(position[i]) == IRC_I64 ||
             misuse(module_of(tensor), "index %d of %%%s must be an i64", i, value_name(tensor));
    return ok ? expr_gather(tensor, position) : NULL;
}

const irc_expr *irc_load_element(irc_value *tensor) {
    Shape at = irc_rank(tensor) ? indices_of(tensor) : (Shape){0};
    return irc_expr_load(tensor, at.rank, at.dims);
}

const irc_expr *irc_expr_dim(irc_rewriter *rewriter, const irc_dim *dim) { return dim ? expr_dim(dim) : NULL; }

const irc_expr *irc_expr_like(const irc_expr *other, double value) { return other ? expr_like(other, value) : NULL; }

static bool may_have(Module *module, irc_dtype dtype) {
    return is_dtype(dtype) || misuse(module, "%d is not a dtype", (int)dtype);
}

const irc_expr *irc_expr_constant(irc_rewriter *rewriter, irc_dtype dtype, double value) {
    if (!may_have(rewriter->module, dtype))
        return NULL;
    return expr_constant(rewriter->module, (DType)dtype, scalar_convert((Scalar){.real = value}, DT_F64, (DType)dtype));
}

const irc_expr *irc_expr_result(irc_rewriter *rewriter, irc_dtype dtype) {
    return may_have(rewriter->module, dtype) ? expr_result(rewriter->module, (DType)dtype) : NULL;
}

const irc_expr *irc_expr_cast(const irc_expr *a, irc_dtype dtype) {
    return a && may_have(a->module, dtype) ? expr_cast(a, (DType)dtype) : NULL;
}

static const Expr *apply(const char *name, int count, const Expr *const *args) {
    for (int i = 0; i < count; i++)
        if (!args[i])
            return NULL;
    ExprKind kind = expr_kind_named(name);
    const char *misfit = kind > EXPR_CAST ? expr_misfit(kind, count, args) : "is not a kind of expression";
    return !misfit || misuse(args[0]->module, "'%s' %s", name, misfit) ? expr_apply(kind, args) : NULL;
}

const irc_expr *irc_expr_unary(const char *kind, const irc_expr *a) { return apply(kind, IRC_ARRAY(const Expr *, a)); }

const irc_expr *irc_expr_binary(const char *kind, const irc_expr *a, const irc_expr *b) {
    return apply(kind, IRC_ARRAY(const Expr *, a, b));
}

const irc_expr *irc_expr_guard(const irc_expr *condition, const irc_expr *then, const irc_expr *otherwise) {
    return apply("guard", IRC_ARRAY(const Expr *, condition, then, otherwise));
}

const irc_expr *irc_expr_replace(const irc_expr *expr, const irc_expr *part, const irc_expr *replacement) {
    if (!expr || !part || !replacement)
        return NULL;
    if (part->dtype == replacement->dtype)
        return expr_replace(expr, part, replacement);
    misuse(expr->module, "an expression of %s is replaced by one of %s", dtype_name(part->dtype),
           dtype_name(replacement->dtype));
    return NULL;
}
