// Attention over whole sequences, in the several ops that Paddle has for it.
#include "ir/paddle/transformer.h"

typedef struct {
    Value *mask;                // added to the scores; may be null
    const Dim *causal_diagonal; // unless it is null, query i sees no key after i + causal_diagonal
    Floor floor;
} Masking;

static const Expr *masked_softmax(Builder *b, Shape extents, const Expr *score, Masking masking) {
    Shape at = shape_indices(extents, 0);
    score = expr_widen(score);
    if (masking.mask)
        score = expr_add(score, expr_cast(load_broadcast(masking.mask, extents), score->dtype));
    if (masking.causal_diagonal)
        score = expr_select(expr_less(dim_add(at.dims[2], masking.causal_diagonal), at.dims[3]),
                            expr_like(score, -INFINITY), score);
    return softmax_along(b, build_map(b, extents, score), 3, masking.floor);
}

static bool require_mask(Op *op, int index, Shape scores) {
    return !operand(op, index) ||
           (require_real(op, index) && require_broadcasts_to(op, operand(op, index), scores, "the mask"));
}

static bool infer_masked_softmax(Op *op) {
    return require_rank(op, 0, 4, 4) && require_mask(op, 1, shape(operand(op, 0))) && infer_real_function(op);
}

static Value *lower_masked_softmax(Builder *b, Op *op) {
    Masking masking = operand(op, 1) ? (Masking){operand(op, 1), .floor = FLOOR_IN_VECTORS}
                                     : (Masking){.causal_diagonal = constant(op, 0)};
    return map_result(b, op, masked_softmax(b, shape(result(op, 0)), arg(op, 0), masking));
}

// The three are [batch, head, step, lane]. The result is [batch, step, head, lane].
typedef struct {
    Value *queries, *keys, *values;
    double scale; // of the scores; negative for the inverse root of the number of lanes
    Masking masking;
    Dropout dropout;
} Attention;

static Value *attend(Builder *b, Attention a) {
    Value *scores = multiply_matrices(b, a.queries, false, a.keys, true);
    const Expr *score = a.scale < 0
                            ? expr_div(load_element(scores), expr_sqrt(count_along(a.queries, 1U << 3, dtype(scores))))
                            : times(load_element(scores), a.scale);
    const Expr *weight = apply_dropout(b, shape(scores), masked_softmax(b, shape(scores), score, a.masking), a.dropout);
    Value *mixed = multiply_matrices(b, build_map(b, shape(scores), weight), false, a.values, false);
    return build_transpose(b, mixed, (int[]){0, 2, 1, 3});
}

// The first three operands are [batch, step, head, lane]. Several query heads may share one of the keys and values.
static bool infer_attention(Op *op, int mask) {
    const Value *q = operand(op, 0), *k = operand(op, 1), *v = operand(op, 2);
    for (int i = 0; i < 3; i++)
        if (!require_real(op, i) || !require_rank(op, i, 4, 4) || !require_same_dtype(op, q, operand(op, i)))
            return false;
    return require_shape(op, 1, SHAPE(extent(q, 0), extent(k, 1), extent(k, 2), extent(q, 3))) &&
           require_shape(op, 2, shape_with(shape(k), 3, extent(v, 3))) &&
           require_equal(op, dim_mod(extent(q, 2), extent(k, 2)), constant(op, 0),
                         "the query heads do not divide among the key heads: {0} are left") &&
           require_mask(op, mask, SHAPE(extent(q, 0), extent(q, 2), extent(q, 1), extent(k, 1))) &&
           set_result(op, 0, dtype(q), shape_with(shape(q), 3, extent(v, 3)));
}

static Value *by_query_head(Builder *b, const Op *op, int index) {
    Value *q = operand(op, 0), *x = operand(op, index);
    Shape extents = SHAPE(extent(q, 0), extent(q, 2), extent(operand(op, index > 0), 1),
                          extent(operand(op, index == 2 ? 2 : 0), 3));
    Shape at = shape_indices(extents, 0);
    const Dim *head = dim_div(at.dims[1], dim_div(extent(q, 2), extent(x, 2)));
    return build_map(b, extents, expr_load(x, SHAPE(at.dims[0], at.dims[2], head, at.dims[3])));
}

static Attention attention_of(Builder *b, const Op *op, const char *dropout_rate) {
    Attention a = {.queries = by_query_head(b, op, 0), .scale = -1};
    a.keys = by_query_head(b, op, 1);
    a.values = by_query_head(b, op, 2);
    a.dropout = (Dropout){expr_constant(b->module, DT_F32, attr_scalar(attr_find(op, dropout_rate), DT_F32)),
                          attr_bool(op, "is_test"), .upscales = true};
    return a;
}

static bool refuse_operands(Op *op, int first, int last) {
    for (int i = first; i <= last; i++)
        if (operand(op, i))
            return op_error(op, "operand '%s' is not supported", operand_name(op, i));
    return true;
}

static bool infer_flash_attn(Op *op) {
    return (attr_bool(op, "is_test") || attr_real(op, "dropout") == 0 || refuse_operands(op, 3, 3)) &&
           infer_attention(op, 4) &&
           (!attr_bool(op, "causal") || require_at_most(op, extent(operand(op, 0), 1), extent(operand(op, 1), 1),
                                                        "there are {0} queries but {1} keys, so some would see none"));
}

// The last query sees the last key.
static Value *lower_flash_attn(Builder *b, Op *op) {
    Attention a = attention_of(b, op, "dropout");
    a.masking =
        (Masking){operand(op, 4),
                  .causal_diagonal = attr_bool(op, "causal") ? dim_sub(extent(a.keys, 2), extent(a.queries, 2)) : NULL};
    return attend(b, a);
}

static bool infer_efficient_attention(Op *op) { return refuse_operands(op, 4, 7) && infer_attention(op, 3); }

// The first query sees only the first key.
static Value *lower_efficient_attention(Builder *b, Op *op) {
    Attention a = attention_of(b, op, "dropout_p");
    a.scale = f32_attr(op, "scale");
    a.masking = (Masking){operand(op, 3), .causal_diagonal = attr_bool(op, "causal") ? constant(op, 0) : NULL};
    return attend(b, a);
}

// The operands of fused_attention, and its only results that do not serve training alone.
enum { PRE_SCALE = 1, PRE_BIAS, QKV_WEIGHT, QKV_BIAS, CACHE, MASK, OUT_WEIGHT, OUT_BIAS, POST_SCALE, POST_BIAS };
enum { GROWN_CACHE = 18, LAYER_OUT };

// [3, batch, head, step, lane], for the steps of x.
static Shape projected_extents(const Op *op) {
    const Value *x = operand(op, 0), *weight = operand(op, QKV_WEIGHT);
    bool is_flat = attr_bool(op, "transpose_qkv_wb");
    const Dim *heads = is_flat ? constant(op, attr_int(op, "num_heads")) : extent(weight, 1);
    const Dim *lanes = is_flat ? dim_div(dim_over(extent(weight, 1), 3), heads) : extent(weight, 2);
    return SHAPE(constant(op, 3), extent(x, 0), heads, extent(x, 1), lanes);
}

static Shape cache_extents(const Op *op, const Dim *steps) {
    return shape_with(shape_with(projected_extents(op), 0, constant(op, 2)), 3, steps);
}

static bool infer_fused_attention(Op *op) {
    const Value *x = operand(op, 0), *weight = operand(op, QKV_WEIGHT), *cache = operand(op, CACHE);
    bool is_flat = attr_bool(op, "transpose_qkv_wb");
    if (!require_one_device(op) || !require_real(op, 0) || !require_rank(op, 0, 3, 3) ||
        !require_rank(op, QKV_WEIGHT, is_flat ? 2 : 4, is_flat ? 2 : 4) || (cache && !require_rank(op, CACHE, 5, 5)))
        return false;
    Shape qkv = projected_extents(op);
    const Dim *width = extent(x, 2), *heads = qkv.dims[2], *inner = dim_mul(heads, qkv.dims[4]);
    const Dim *keys = cache ? dim_add(extent(cache, 3), extent(x, 1)) : extent(x, 1);
    int scale = attr_bool(op, "pre_layer_norm") ? PRE_SCALE : POST_SCALE;
    if (cache && !(require_same_dtype(op, x, cache) && require_shape(op, CACHE, cache_extents(op, extent(cache, 3))) &&
                   set_result(op, GROWN_CACHE, dtype(x), cache_extents(op, keys))))
        return false;
    return require_at_most(op, constant(op, 1), heads, "there are {1} heads") && require_same_dtype(op, x, weight) &&
           require_same_dtype(op, x, operand(op, OUT_WEIGHT)) &&
           require_shape(op, QKV_WEIGHT,
                         is_flat ? SHAPE(width, dim_times(inner, 3)) : SHAPE(qkv.dims[0], heads, qkv.dims[4], width)) &&
           require_shape(op, OUT_WEIGHT, SHAPE(inner, width)) &&
           require_vectors(op, QKV_BIAS, QKV_BIAS, dim_times(inner, 3)) &&
           require_vectors(op, OUT_BIAS, OUT_BIAS, width) && require_vectors(op, scale, scale + 1, width) &&
           require_mask(op, MASK, SHAPE(extent(x, 0), heads, extent(x, 1), keys)) &&
           set_result(op, LAYER_OUT, dtype(x), shape(x));
}

static Value *project_to_heads(Builder *b, const Op *op, Value *x) {
    Shape qkv = projected_extents(op);
    const Dim *columns = dim_times(dim_mul(qkv.dims[2], qkv.dims[4]), 3);
    bool is_flat = attr_bool(op, "transpose_qkv_wb");
    Value *weight =
        is_flat ? operand(op, QKV_WEIGHT) : build_view(b, operand(op, QKV_WEIGHT), SHAPE(columns, extent(x, 2)));
    Value *flat =
        build_map(b, shape_with(shape(x), 2, columns), project(b, x, weight, !is_flat, operand(op, QKV_BIAS)));
    return build_transpose(
        b, build_reshape(b, flat, SHAPE(qkv.dims[1], qkv.dims[3], qkv.dims[0], qkv.dims[2], qkv.dims[4])),
        (int[]){2, 0, 3, 1, 4});
}

// The keys and values of the cache, if there is one, and then those of `qkv`.
static Value *grow_cache(Builder *b, const Op *op, Value *qkv) {
    Value *cache = operand(op, CACHE);
    const Dim *cached = cache ? extent(cache, 3) : constant(op, 0);
    Shape extents = cache_extents(op, dim_add(cached, extent(qkv, 3))), at = shape_indices(extents, 0);
    const Expr *fresh =
        expr_load(qkv, shape_with(shape_with(at, 0, dim_plus(at.dims[0], 1)), 3, dim_sub(at.dims[3], cached)));
    return build_map(b, extents,
                     cache ? expr_guard(expr_less(at.dims[3], cached), expr_load(cache, at), fresh) : fresh);
}

static Value *lower_fused_attention(Builder *b, Op *op) {
    Value *x = operand(op, 0), *normal = x;
    bool is_pre_norm = attr_bool(op, "pre_layer_norm");
    if (is_pre_norm)
        normal = normalise_last(b, x, f32_attr(op, "epsilon"), operand(op, PRE_SCALE), operand(op, PRE_BIAS));
    Value *qkv = project_to_heads(b, op, normal), *cache = grow_cache(b, op, qkv);
    Attention a = {.queries = build_part(b, qkv, constant(op, 0)),
                   .scale = -1,
                   .masking.mask = operand(op, MASK),
                   .dropout = dropout_named(op, "attn_dropout", "attn_dropout_rate", "attn_dropout_seed", NULL)};
    a.keys = build_part(b, cache, constant(op, 0));
    a.values = build_part(b, cache, constant(op, 1));
    Value *mixed = build_view(b, attend(b, a), shape_with(shape(x), 2, extent(operand(op, OUT_WEIGHT), 0)));
    const Expr *out =
        apply_dropout(b, shape(x), project(b, mixed, operand(op, OUT_WEIGHT), false, operand(op, OUT_BIAS)),
                      dropout_named(op, "dropout", "dropout_rate", "dropout_seed", NULL));
    Value *sum = build_map(b, shape(x), attr_bool(op, "add_residual") ? expr_add(load_element(x), out) : out);
    if (!is_pre_norm)
        sum = normalise_last(b, sum, f32_attr(op, "ln_epsilon"), operand(op, POST_SCALE), operand(op, POST_BIAS));
    set_lowered(b, op, GROWN_CACHE, cache);
    set_lowered(b, op, LAYER_OUT, sum);
    return sum; // nothing uses the first result
}

OP(SOFTMAX_MASK, "pd_op.fused_softmax_mask", "x mask", "", "out", infer_masked_softmax, lower_masked_softmax)
OP(CAUSAL_SOFTMAX, "pd_op.fused_softmax_mask_upper_triangle", "x", "", "out", infer_masked_softmax, lower_masked_softmax)
OP(FLASH_ATTN, "pd_op.flash_attn", "q k v fixed_seed_offset? attn_mask?",
   "dropout:real=0 causal:bool=false return_softmax:bool=false is_test:bool=false rng_name:string=",
   "out softmax softmax_lse seed_offset", infer_flash_attn, lower_flash_attn, MAY_DRAW)
OP(EFFICIENT_ATTENTION, "pd_op.memory_efficient_attention", "query key value bias? cu_seqlens_q? cu_seqlens_k? causal_diagonal? seqlen_k?",
   "max_seqlen_q:real=-1 max_seqlen_k:real=-1 causal:bool=false dropout_p:real=0 scale:real=-1 is_test:bool=true",
   "output logsumexp seed_and_offset", infer_efficient_attention, lower_efficient_attention, MAY_DRAW)
OP(FUSED_ATTENTION, "pd_op.fused_attention",
   "x ln_scale? ln_bias? qkv_weight qkv_bias? cache_kv? src_mask? out_linear_weight out_linear_bias? ln_scale_2? ln_bias_2?",
   "num_heads:int=-1 transpose_qkv_wb:bool=false pre_layer_norm:bool=false epsilon:real=1e-5 ln_epsilon:real=1e-5 is_test:bool=false add_residual:bool=true ring_id:int=-1 "
   "attn_dropout_rate:real=0.5 attn_dropout_implementation:" DROPOUT_MODE " attn_dropout_fix_seed:bool=false attn_dropout_seed:int=0 "
   "dropout_rate:real=0.5 dropout_implementation:" DROPOUT_MODE " dropout_fix_seed:bool=false dropout_seed:int=0",
   "ln_mean ln_var ln_out qkv_out qkv_bias_out transpose_out_2 qk_out qktv_out softmax_out attn_dropout_mask_out attn_dropout_out "
   "src_mask_out fmha_out out_linear_out dropout_mask_out ln_mean_2 ln_var_2 bias_dropout_residual_out cache_kv_out out",
   infer_fused_attention, lower_fused_attention, MAY_DRAW)
