// Where an epilogue starts by scaling and shifting each output channel by constants (batch norm, bias, a scalar scale),
// the scale goes into the weights and the shifts become one bias.
#include "passes/affine.h"
#include "passes/exactness.h"
#include "passes/peaks.h"

#include <math.h>

// A shift that swamps the sums rounds their low bits away, and one that undoes the shifts before it shows what is left.
// Folding would lose that rounding, on which `(y + 12582912) - 12582912` relies, or put it in the wrong place.
static const char *why_steps_matter(Builder *b, const Value *weights, AffineSteps chain) {
    const double far = 256, widest_scale = 0x1p40;
    Shape channels = SHAPE(shape_last(shape(weights)));
    double depth = (double)dim_value(dim_div(element_count(weights), channels.dims[0]));
    double usual_sum = constant_peak(weights) * sqrt(depth), earlier = 0;
    FOR_EACH (step, chain) {
        double scale = constant_peak(build_evaluated(b, channels, step->scale));
        double shift = constant_peak(build_evaluated(b, channels, step->shift)) / scale;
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
    AffineSteps chain = affine_epilogue(op);
    const Affine *whole = &chain.items[chain.count - 1];
    bool scales = whole->scale != expr_like(whole->scale, 1);
    if (!scales && chain.count <= 2)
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
    if (!bias || isinf(constant_peak(weights))) {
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
