// Where an epilogue starts by scaling and shifting each output channel by constants (batch norm, bias, a scalar scale),
// the scale goes into the weights and the shifts become one bias.
#include "passes/exactness.h"
#include "passes/inlining.h"

#include <math.h>

// The part `node` of an epilogue equals `result * scale + shift`, which are expressions of the channel.
typedef struct {
    const Expr *node, *scale, *shift;
} Affine;
typedef VEC(Affine) Chain;

static bool is_channel_constant(const Expr *expr, int channel_axis) {
    FOR_ALL (node, expr_nodes(expr))
        if ((*node)->kind == EXPR_LOAD && !is_constant((*node)->tensor))
            return false;
    return !expr->uses_result && !(expr->axes & ~(1U << channel_axis));
}

static const Expr *by_channel(const Op *op, const Expr *expr) {
    const Dim *indices[MAX_AXES] = {0};
    indices[rank(result(op, 0)) - 1] = dim_index(0, shape_last(shape(result(op, 0))));
    return expr_substitute(expr, indices);
}

// What the epilogue has made of the result after each of its first steps.
static Chain affine_chain(const Op *op) {
    Exprs nodes = expr_nodes(epilogue_of(op));
    const Expr *sum = expr_result(op->module, DT_F32);
    Affine affine = {sum, expr_like(sum, 1), expr_like(sum, 0)};
    Chain chain = {0};
    for (const Expr *parent; (parent = only_parent(nodes, affine.node)) && parent->count == 2;) {
        bool on_left = parent->args[0] == affine.node;
        bool scales = parent->kind == EXPR_MUL || (parent->kind == EXPR_DIV && on_left);
        bool shifts = parent->kind == EXPR_ADD || (parent->kind == EXPR_SUB && on_left);
        if (!(scales || shifts) || !is_channel_constant(parent->args[on_left], rank(result(op, 0)) - 1))
            break;
        const Expr *other = by_channel(op, parent->args[on_left]);
        affine = (Affine){parent, scales ? expr_binary(parent->kind, affine.scale, other) : affine.scale,
                          expr_binary(parent->kind, affine.shift, other)};
        PUSH(&op->module->scratch, chain, affine);
    }
    return chain;
}

// Infinity, unless the constant is there and finite throughout.
static double largest_of(const Value *constant) {
    const float *data = constant ? constant_data(constant) : NULL;
    float largest = data ? 0 : INFINITY;
    for (int64_t i = data ? dim_value(element_count(constant)) : 0; i > 0; i--)
        largest = fabsf(data[i - 1]) <= largest ? largest : isnan(data[i - 1]) ? INFINITY : fabsf(data[i - 1]);
    return largest;
}

// A shift that swamps the sums rounds their low bits away, and one that undoes the shifts before it shows what is left.
// Folding would lose that rounding, on which `(y + 12582912) - 12582912` relies, or put it in the wrong place.
static const char *why_steps_matter(Builder *b, const Value *weights, Chain chain) {
    const double far = 256, widest_scale = 0x1p40;
    Shape channels = SHAPE(shape_last(shape(weights)));
    double depth = (double)dim_value(dim_div(element_count(weights), channels.dims[0]));
    double usual_sum = largest_of(weights) * sqrt(depth), earlier = 0;
    FOR_EACH (step, chain) {
        double scale = largest_of(build_evaluated(b, channels, step->scale));
        double shift = largest_of(build_evaluated(b, channels, step->shift)) / scale;
        if (scale > widest_scale || scale < 1 / widest_scale)
            return "a scale is so far from 1 that a step may overflow or vanish";
        if (shift > far * usual_sum || shift < earlier / far)
            return "a shift swamps the sums, or undoes those before it";
        earlier = shift;
    }
    return NULL;
}

static bool fold_into_weights(irc_rewriter *r, Op *op, void *context) {
    Value *weights = operand(op, 1);
    if (!is_constant(weights) || dtype(weights) != DT_F32)
        return irc_decline(r, "its weights are not constants of f32");
    Chain chain = affine_chain(op);
    const Affine *whole = chain.count ? &chain.items[chain.count - 1] : NULL;
    bool scales = whole && whole->scale != expr_like(whole->scale, 1);
    if (!whole || (!scales && chain.count < 2))
        return irc_decline(r, "its epilogue does not start with a constant scale, or two shifts, for each channel");
    Trial trial = begin_trial(r);
    const char *objection = why_keep_terms(op);
    objection = objection ? objection : why_steps_matter(r, weights, chain);
    Shape channels = SHAPE(shape_last(shape(weights)));
    Value *scale = objection ? NULL : build_evaluated(r, channels, whole->scale),
          *bias = scale ? build_evaluated(r, channels, whole->shift) : NULL;
    if (scales && bias)
        weights = build_evaluated(
            r, shape(weights),
            expr_mul(load_element(weights), expr_load(scale, shape_indices(channels, rank(weights) - 1))));
    // An infinity in the weights would turn into NaN in the sum.
    if (!bias || isinf(largest_of(weights))) {
        abandon_trial(trial);
        return irc_decline(r, "%s", objection ? objection : "a folded weight would not be finite");
    }
    const Expr *biased =
        expr_add(expr_result(op->module, DT_F32), expr_load(bias, shape_indices(channels, rank(result(op, 0)) - 1)));
    op_set_operand(op, 1, weights);
    set_epilogue(op, expr_replace(epilogue_of(op), whole->node, biased));
    return true;
}

bool fold_scales(Module *module) { return irc_apply_once(module, "core.conv core.matmul", fold_into_weights, NULL); }
