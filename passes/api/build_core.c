// The part of irc_pass.h that builds core ops. Their verifiers trust irc's own builders in much that is checked here.
#include "ir/formula.h"
#include "ir/infer.h"
#include "ir/print.h"
#include "passes/api/api.h"
#include "passes/kernel.h"

static bool may_build_core(Builder *b) {
    return may_build(b) &&
           (has_fixed_types(b->module) ||
            REFUSE(b, "core ops cannot be built before lower_to_core, except in the lowering of an op"));
}

static bool may_use_expr(const Builder *b, const Expr *expr) {
    if (b->module->errors || !expr)
        return REFUSE(b, "the expression is null");
    FOR_ALL (node, expr_nodes(expr))
        if ((*node)->kind == EXPR_LOAD && !may_use(b, (*node)->tensor, "a tensor that is loaded"))
            return false;
    return true;
}

static bool binds(Values values, const Dim *symbol) {
    FOR_EACH (value, values)
        for (int i = 0; i < rank(*value); i++)
            if ((is_input((*value)->op) ? extent(*value, i) : bound_symbol(*value, i)) == symbol)
                return true;
    return false;
}

// The extents of a loop's results are those that its arguments bind.
static bool is_bound_at(const Op *op, const Dim *symbol) {
    for (; op; op = op->block->owner) {
        for (const Op *earlier = op; earlier; earlier = earlier->previous) {
            FOR_ALL (bound, symbols_of(earlier))
                if (bound->dim == symbol)
                    return true;
            if (binds(earlier->results, symbol) || (is_loop(earlier) && binds(earlier->blocks.items[0]->args, symbol)))
                return true;
        }
        if (binds(op->block->args, symbol))
            return true;
    }
    return false;
}

// Until the lowering is over, symbols are bound by what inference has noted.
static bool knows_its_symbols(const Op *op) {
    Arena *arena = &op->module->scratch;
    FOR_ALL (symbol, unfold_symbols(arena, op_symbols(arena, op), NULL, NULL))
        if (op->module->is_lowered && (*symbol)->kind == ATOM_SYMBOL && !is_bound_at(op, (*symbol)->dim))
            return REFUSE(op, "%s uses %s, which has no value at this place", op->name, (*symbol)->name);
    return true;
}

static bool has_plain_extents(const Op *op) {
    uint32_t axes = 0;
    FOR_EACH (value, op->results)
        for (int i = 0; i < rank(*value); i++)
            axes |= extent(*value, i)->facts.axes;
    FOR_EACH (attr, op->attrs)
        FOR_ALL (item, attr_items(attr))
            axes |= item->kind == ATTR_DIM ? item->dim->facts.axes : 0;
    return !axes || REFUSE(op, "an extent of %s depends on the position along a loop", op->name);
}

// What expr_result stands for.
static DType accumulated(const Op *op) {
    return op->kind == OP_CORE_SIEVE ? DT_I64 : body_of(op) ? body_of(op)->dtype : dtype(operand(op, 0));
}

// What the op takes and has not been given, or null.
static const char *unmet_need(const Op *op) {
    const Value *out = result(op, 0);
    FOR_ALL (node, op_expr_nodes(op))
        if ((*node)->kind == EXPR_STAGE || ((*node)->kind == EXPR_RESULT && (*node)->dtype != accumulated(op)))
            return module_text(op->module, "no result but one of %s", dtype_name(accumulated(op)));
    if (is_kernel(op) && named_operand_count(op) &&
        (dtype_is_half(dtype(operand(op, 0))) || dtype(operand(op, 0)) == DT_BOOL))
        return "integers, f32 or f64";
    if (IS_ANY_OF(op, OP_CORE_REDUCE, OP_CORE_SCAN) &&
        (dtype_is_half(accumulated(op)) || (combiner_of(op) == EXPR_LOG_ADD_EXP && !dtype_is_float(accumulated(op)))))
        return "a body of no 16-bit float, and for logaddexp of f32 or f64";
    if (op->kind == OP_CORE_SIEVE &&
        (dtype(out) != DT_BOOL || !shape_equal(space_of(op), SHAPE(shape_last(shape(out))))))
        return "booleans, and the last extent as its space";
    if (op->kind == OP_CORE_SCATTER &&
        (target_of(op)->dtype != DT_I64 || (target_of(op)->axes | body_of(op)->axes) % (1U << rank(out)) ||
         attr_int(op, "ordered") < 0 || attr_int(op, "ordered") > space_of(op).rank))
        return "a target of i64, no loops but those of its space in that and its body, and at most as many ordered "
               "ones";
    if (op->kind == OP_CORE_CONV && !shape_is_constant(shape(operand(op, 1))))
        return "a filter of constant extents";
    for (int i = RNN_INPUT_WEIGHTS; op->kind == OP_CORE_RNN && i < RNN_OPERANDS; i++)
        if (!shape_is_constant(shape(operand(op, i))))
            return "weights of constant extents";
    return NULL;
}

static bool require_shape(Op *op, const Value *value, Shape wanted) {
    bool ok = true;
    for (int i = 0; ok && i < wanted.rank; i++)
        ok = require_equal(op, extent(value, i), wanted.dims[i],
                           module_text(op->module, "%s needs an extent of {1}, but has {0}", op->name));
    return ok;
}

// The verifier has compared the ranks, and the extents that are constant.
static bool require_fit(Op *op) {
    const Value *x = operand(op, 0), *y = operand(op, 1), *out = result(op, 0);
    if (op->kind == OP_CORE_VIEW)
        return require_at_most(op, element_count(out), element_count(x), "a view has {0} elements, of {1} that exist");
    if (op->kind == OP_CORE_SORT)
        return require_shape(op, out, shape_range(shape(x), 0, rank(x) - 1)) &&
               require_at_most(op, shape_last(shape(out)), shape_last(shape(x)), "a sort has {0} places, of {1} keys");
    if (op->kind == OP_CORE_MATMUL)
        return require_shape(op, out, shape_with(shape(x), rank(x) - 1, shape_last(shape(y)))) &&
               require_shape(op, y,
                             shape_insert(shape_range(shape(x), 0, rank(y) - 2), rank(y) - 2, shape_last(shape(x))));
    if (op->kind == OP_CORE_CONV)
        return require_ints(op, "strides", 2, 1) && require_ints(op, "dilations", 2, 1) &&
               require_shape(op, out, shape_with(shape_with(shape(out), 0, extent(x, 0)), 3, extent(y, 3))) &&
               require_shape(op, x, shape_with(shape(x), 3, dim_times(extent(y, 2), groups_of(op))));
    if (op->kind != OP_CORE_RNN)
        return true;
    const Dim *hidden = extent(operand(op, RNN_STATE_WEIGHTS), 1);
    return require_shape(op, x, shape_with(shape(x), 2, extent(operand(op, RNN_INPUT_WEIGHTS), 1))) &&
           require_shape(op, y, SHAPE(constant(op, state_count(cell_of(op))), extent(x, 1), hidden)) &&
           require_shape(op, out, shape_with(shape(x), 2, hidden));
}

bool verify_core_op(Op *op) {
    if (!reaches_operands(op) || !op_conform(op) || !has_plain_extents(op) || !infer_op(op) || !knows_its_symbols(op))
        return false;
    if (has_trait(op, IS_CHOSEN))
        return true;
    return !unmet_need(op) || REFUSE(op, "%s takes %s", op->name, unmet_need(op));
}

// An index may have been made for a longer loop, and passes rely on that of a loop of one turn being 0.
static void take_own_indices(Op *op) {
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR)
            op_set_expr(op, attr->name, with_own_indices(op, attr));
}

static bool check_extents(Op *op) {
    if ((op->results.count && !require_extents(op, shape(result(op, 0)))) ||
        (attr_find(op, "space") && !require_extents(op, space_of(op))) || !require_fit(op))
        return false;
    build_checks(op);
    op->checks.count = 0;
    return true;
}

static bool set_formula(const Builder *b, Op *op, irc_formula formula) {
    const char *name = module_text(b->module, "%s", formula.name ? formula.name : ""), *kind = attribute_kind(op, name);
    Shape dims;
    if (text_equal(kind, "dims") && !formula.expr) {
        if (take_shape(b->module, formula.count, formula.dims, &dims))
            set_dims(op, name, dims);
    } else if (!text_equal(kind, "expr") || formula.count) {
        REFUSE(b, "%s has no %s '%s'", op->name, formula.expr ? "expression" : "list of dims", name);
    } else if (may_use_expr(b, formula.expr)) {
        bool is_combined = *attribute_kind(op, "combiner") && text_equal(name, "body");
        op_set_expr(op, name, is_combined ? expr_widen(formula.expr) : formula.expr);
    }
    return !b->module->errors;
}

static void fill_in_the_rest(Op *op) {
    if (*attribute_kind(op, "epilogue") && !epilogue_of(op) && (body_of(op) || named_operand_count(op)))
        set_epilogue(op, expr_cast(expr_result(op->module, accumulated(op)), dtype(result(op, 0))));
    if (op->kind == OP_CORE_RNN)
        op_add_result(op, tensor_type(dtype(result(op, 0)), shape_drop(shape(result(op, 0)), 1)));
    if (!*attribute_kind(op, "symbols"))
        return;
    const Dim *count = op->kind == OP_CORE_READ ? element_count(operand(op, 0)) : constant(op, 1);
    Dims symbols = {0};
    while (dim_is_constant(count) && symbols.count < dim_value(count) && symbols.count < MAX_CONTENTS)
        PUSH(&op->module->arena, symbols, dim_late_symbol(&op->module->dims, INT64_MIN));
    set_dim_list(op, "symbols", symbols.count, symbols.items);
}

static Op *begin_op(Builder *b, const char *name, int count, Value *const *operands) {
    Op *op = build_op(b, op_kind_named(b->module, name));
    if (!text_starts_with(op->name, "core.") || IS_ANY_OF(op, OP_CORE_CONSTANT, OP_CORE_STATE) ||
        has_trait(op, IS_BOUNDARY | IS_CONTROL_FLOW | IS_CHOSEN))
        REFUSE(b, "'%s' is no core op, or has a function of its own to build it", name);
    else if (is_past_selection(b->module, name))
        REFUSE(b, "%s cannot be built once its kernels have been selected", name);
    else if (count < named_operand_count(op))
        REFUSE(b, "%s takes %d operands, not %d", name, named_operand_count(op), count);
    for (int i = 0; i < count && may_use(b, operands[i], "an operand"); i++)
        op_add_operand(op, operands[i]);
    return !b->module->errors && op_check_operand_kinds(op) ? op : NULL;
}

irc_op *irc_build_core(irc_rewriter *rewriter, const char *name, int operand_count, irc_value *const *operands,
                       irc_dtype dtype, int rank, const irc_dim *const *extents, int formula_count,
                       const irc_formula *formulas, const char *attributes, ...) {
    Module *module = rewriter->module;
    Shape shape;
    Op *op = may_build_core(rewriter) ? begin_op(rewriter, name, operand_count, operands) : NULL;
    if (!op || !take_shape(module, rank, extents, &shape) ||
        (*op->kind->results && !is_dtype(dtype) && !REFUSE(op, "%s needs the dtype of its result", name)))
        return NULL;
    if (*op->kind->results)
        op_add_result(op, tensor_type((DType)dtype, shape));
    WITH_ARGUMENTS(attributes,
                   const char *text = attributes ? arena_vprintf(&module->arena, attributes, arguments) : "");
    bool ok = set_attributes(op, text);
    for (int i = 0; ok && i < formula_count; i++)
        ok = set_formula(rewriter, op, formulas[i]);
    if (ok)
        fill_in_the_rest(op);
    if (!ok || !verify_core_op(op) || !check_extents(op))
        return NULL;
    take_own_indices(op);
    return op;
}

static Value *verified(Value *value) { return verify_core_op(value->op) ? value : NULL; }

irc_value *irc_build_map(irc_rewriter *rewriter, int rank, const irc_dim *const *extents, const irc_expr *body) {
    Shape shape;
    if (!may_use_expr(rewriter, body) || !may_build_core(rewriter) || !take_shape(body->module, rank, extents, &shape))
        return NULL;
    return verified(build_map(rewriter, shape, body));
}

irc_value *irc_build_reduce(irc_rewriter *rewriter, const char *combiner, int rank, const irc_dim *const *extents,
                            int space_rank, const irc_dim *const *space, const irc_expr *body) {
    Shape outer, inner;
    if (!may_use_expr(rewriter, body) || !may_build_core(rewriter) ||
        !take_shape(body->module, rank, extents, &outer) || !take_shape(body->module, space_rank, space, &inner) ||
        !(text_is_one_of(combiner, "add mul min max") || REFUSE(rewriter, "'%s' is not a combiner", combiner)))
        return NULL;
    return verified(build_reduce(rewriter, expr_kind_named(combiner), outer, inner, body));
}

bool irc_op_set_expr(irc_rewriter *rewriter, irc_op *op, const char *name, const irc_expr *expr) {
    const Expr *old = irc_attr_expr(op, name);
    if (!may_use_expr(rewriter, expr) || !old || !op->block)
        return REFUSE(rewriter, "the op to change is null or erased");
    if (old->dtype != expr->dtype)
        return REFUSE(op, "its %s gives %s, but is replaced by one that gives %s", name, dtype_name(old->dtype),
                      dtype_name(expr->dtype));
    op_set_expr(op, attr_find(op, name)->name, expr);
    return verify_core_op(op);
}
