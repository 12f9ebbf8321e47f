// Applies --precision. All arithmetic stays f32; what changes is how values are stored, and what factors the libraries
// and the tensor cores are given.
//
// Under a 16-bit type, library calls take and give it, and so does each value on the way from one product to another.
// Sums that are not products stay f32, as does all that comes before the first product or after the last: masks,
// coordinates, statistics and the program's outputs. So do the weights of depthwise, thin and one-pixel convs, which
// are too few to matter.
#include "passes/cuda/tiles.h"
#include "passes/inlining.h"
#include "passes/kept.h"

#include <math.h>

typedef struct {
    Module *module;
    const Options *options;
    DType half;
    Ops ops;
    Map kept, follows_product, leads_to_product; // sets of ops
    Map narrow_copies;                           // of values that stay f32 for other users
    Map rounded_weights;
} Narrowing;

static bool has(const Map *set, const void *member) { return member && map_find_pointer(set, member); }

static void add(Narrowing *l, Map *set, const void *member) {
    map_put_pointer(&l->module->scratch, set, member, member);
}

static bool is_product(const Op *op) {
    if (op->kind != OP_CORE_REDUCE)
        return has_trait(op, IS_PRODUCT);
    const Expr *body = body_of(op);
    return combiner_of(op) == EXPR_ADD && body->kind == EXPR_MUL && body->args[1]->kind == EXPR_LOAD &&
           is_constant(body->args[1]->tensor);
}

static bool has_factors(const Op *op) { return attr_find(op, "factors") && !is_vector(op); }

// The weights, if a product of irc's own loads them as they stand.
static Value *own_weights(const Op *op) {
    const Expr *weight = op->kind == OP_CUDA_PRODUCT && has_factors(op) ? attr_expr(op, "weight_body") : NULL;
    return weight && weight->kind == EXPR_LOAD && is_constant(weight->tensor) ? weight->tensor : NULL;
}

static bool is_plain_sum(const Op *op) {
    return op->kind == OP_CORE_REDUCE && combiner_of(op) != EXPR_MAX && combiner_of(op) != EXPR_MIN && !is_product(op);
}

// The kernels whose result is an expression that can be narrowed.
static const char *stored_expression(const Op *op) {
    return op->kind == OP_CORE_MAP || op->kind == OP_CUDA_ROWS ? "body" : epilogue_of(op) ? "epilogue" : NULL;
}

static bool passes_activations_on(const Op *op) {
    return (stored_expression(op) || op->kind == OP_CORE_VIEW) && !is_plain_sum(op) && dtype(result(op, 0)) == DT_F32;
}

static void find_paths_between_products(Narrowing *l) {
    FOR_EACH (op, l->ops) {
        bool follows = is_product(*op);
        for (int i = 0; passes_activations_on(*op) && i < (*op)->operands.count; i++)
            follows |= has(&l->follows_product, operand(*op, i)->op);
        if (follows)
            add(l, &l->follows_product, *op);
    }
    for (int i = l->ops.count - 1; i >= 0; i--) {
        const Op *op = l->ops.items[i];
        if (is_product(op) || (passes_activations_on(op) && has(&l->leads_to_product, op)))
            FOR_EACH (value, op->operands)
                if ((*value)->op)
                    add(l, &l->leads_to_product, (*value)->op);
    }
}

static bool fits(const Value *constant, DType half) {
    const float *data = constant_data(constant);
    for (int64_t i = 0; i < dim_value(element_count(constant)); i++)
        if (fabsf(data[i]) > 1 && isfinite(data[i]) &&
            isinf(scalar_convert((Scalar){.real = data[i]}, DT_F32, half).real))
            return false;
    return true;
}

// cuDNN's recurrent layers have f16, and each step's rows must stay aligned to 16 bytes.
static bool has_narrow_form(const Narrowing *l, const Op *rnn) {
    const Dim *inputs = extent(operand(rnn, 0), 2), *cells = extent(result(rnn, 0), 2), *eight = dim_like(cells, 8);
    return l->half == DT_F16 && dim_is(dim_mod(inputs, eight), 0) && dim_is(dim_mod(cells, eight), 0);
}

static void keep_what_cannot_narrow(Narrowing *l) {
    FOR_EACH (op, l->ops) {
        if ((*op)->kind == OP_CUDA_RNN && !has(&l->kept, *op) && !has_narrow_form(l, *op)) {
            op_warning(*op, "it stays in f32: cuDNN takes it in f16 alone, with multiples of 8 inputs and cells");
            add(l, &l->kept, *op);
        }
        FOR_EACH (value, (*op)->operands) {
            bool is_weight =
                (is_library_call(*op) || *value == own_weights(*op)) && is_constant(*value) && dtype(*value) == DT_F32;
            if (is_weight && !has(&l->kept, *op) && !fits(*value, l->half)) {
                op_warning(*op, "it stays in f32, since its weights are too large for %s", dtype_name(l->half));
                add(l, &l->kept, *op);
            }
        }
    }
}

static bool is_narrow_call(const Narrowing *l, const Op *op) { return is_library_call(op) && !has(&l->kept, op); }

// Whether every user can take the value in 16 bits. If `calls_only`, because it is a library call that does.
static bool users_take_half(const Narrowing *l, const Value *value, bool calls_only) {
    FOR_EACH (user, value->users) {
        bool takes =
            (*user)->kind == OP_CORE_VIEW
                ? users_take_half(l, result(*user, 0), calls_only)
                : is_narrow_call(l, *user) || (!calls_only && only_loads(*user, value) && !has(&l->kept, *user));
        if (!takes)
            return false;
    }
    return true;
}

static bool feeds_narrow_call(const Narrowing *l, const Value *value) {
    FOR_EACH (user, value->users)
        if ((*user)->kind == OP_CORE_VIEW ? feeds_narrow_call(l, result(*user, 0)) : is_narrow_call(l, *user))
            return true;
    return false;
}

// The load is made again, since it has the type that its tensor had.
static const Expr *widen_load(const Expr *expr, void *value) {
    return expr->kind == EXPR_LOAD && expr->tensor == value ? expr_widen(expr_gather(value, expr->args)) : expr;
}

// Where the op narrows the value itself, the two casts cancel and the load is widened once more.
static void widen_loads(Op *op, Value *value) {
    FOR_EACH (attr, op->attrs)
        if (attr->kind == ATTR_EXPR)
            op_set_expr(op, attr->name, expr_cast(expr_rewrite(attr->expr, widen_load, value), attr->expr->dtype));
}

// Changes the value's type, and has its users widen it.
static void store_narrow(Narrowing *l, Value *value) {
    VEC(Op *) users = {0};
    Map seen = {0};
    FOR_EACH (user, value->users) {
        if (!has(&seen, *user))
            PUSH(&l->module->scratch, users, *user);
        add(l, &seen, *user);
    }
    Value *wide = NULL;
    value->type.dtype = l->half;
    l->module->edits++;
    FOR_EACH (user, users) {
        if ((*user)->kind == OP_CORE_VIEW && users_take_half(l, result(*user, 0), false)) {
            store_narrow(l, result(*user, 0));
        } else if (only_loads(*user, value)) {
            widen_loads(*user, value);
        } else if (!is_narrow_call(l, *user)) {
            Builder b = builder_after(value->op);
            wide = wide ? wide : build_cast(&b, value, DT_F32);
            for (int i = 0; i < (*user)->operands.count; i++)
                if (operand(*user, i) == value)
                    op_set_operand(*user, i, wide);
        }
    }
}

// Made right after the value, so that all its users can share it.
static Value *narrow_copy(Narrowing *l, Value *value, Location location) {
    Value *copy = map_find_pointer(&l->narrow_copies, value);
    if (copy)
        return copy;
    Builder b = {l->module, value->block, value->op ? value->op->next : value->block->first, location};
    copy = is_constant(value) ? build_evaluated(&b, shape(value), expr_cast(load_element(value), l->half)) : NULL;
    copy = copy ? copy : build_cast(&b, value, l->half);
    map_put_pointer(&l->module->scratch, &l->narrow_copies, value, copy);
    return copy;
}

// Such as the scores of many classes, which are most of what their product moves. A library would round them too.
static bool is_wide_sum(const Op *op) {
    return own_weights(op) && columns_of(op) > 2 * depth_of(op) && epilogue_of(op) == find_bias(op).sum;
}

static void round_factors(Narrowing *l, Op *op) {
    bool is_tf32 = l->options->precision == PRECISION_TF32;
    Value *weights = own_weights(op);
    if (has_factors(op) && (!is_tf32 || op->kind == OP_CUDA_PRODUCT))
        set_word(op, "factors", is_tf32 ? "tf32" : dtype_name(l->half));
    if (!weights)
        return;
    Value *rounded = map_find_pointer(&l->rounded_weights, weights);
    if (!rounded) {
        Builder b = builder_after(weights->op);
        rounded = build_balanced(&b, weights, l->options->precision);
        rounded = rounded ? rounded : weights;
        map_put_pointer(&l->module->scratch, &l->rounded_weights, weights, rounded);
    }
    rounded = is_tf32 ? rounded : narrow_copy(l, rounded, op->location);
    op_set_expr(op, "weight_body", expr_widen(expr_gather(rounded, attr_expr(op, "weight_body")->args)));
}

static void lower_op(Narrowing *l, Op *op) {
    Value *out = result(op, 0);
    if (is_library_call(op)) {
        for (int i = 0; i < op->operands.count; i++)
            if (dtype(operand(op, i)) == DT_F32)
                op_set_operand(op, i, narrow_copy(l, operand(op, i), op->location));
        store_narrow(l, out);
        return;
    }
    bool is_between = (has(&l->follows_product, op) && has(&l->leads_to_product, op)) || is_wide_sum(op);
    round_factors(l, op);
    const char *stored = stored_expression(op);
    if (!stored || dtype(out) != DT_F32 || is_vector(op) ||
        (op->kind == OP_CUDA_ATTENTION && attr_bool(op, "in_parts")))
        return;
    if (users_take_half(l, out, !is_between && (is_plain_sum(op) || !feeds_narrow_call(l, out)))) {
        op_set_expr(op, stored, expr_cast(attr_expr(op, stored), l->half));
        store_narrow(l, out);
    }
}

bool lower_precision(Module *module) {
    const Options *options = options_of(module);
    if (options->precision == PRECISION_F32 || options->precision == PRECISION_INT8)
        return true;
    Narrowing l = {module, options, options->precision == PRECISION_F16 ? DT_F16 : DT_BF16,
                   .ops = list_ops(&module->scratch, module->body, 0)};
    if (!find_kept_ops(module, &l.kept))
        return false;
    if (options->precision != PRECISION_TF32) {
        keep_what_cannot_narrow(&l);
        find_paths_between_products(&l);
    }
    FOR_EACH (each, l.ops) {
        Op *op = *each;
        if (!is_kernel(op) || has(&l.kept, op) || (is_library_call(op) && dtype(result(op, 0)) != DT_F32))
            continue;
        if (options->precision != PRECISION_TF32) {
            lower_op(&l, op);
        } else if (is_library_call(op)) {
            set_bool(op, "tf32", true);
        } else {
            round_factors(&l, op);
        }
    }
    return true;
}
