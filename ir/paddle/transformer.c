// The fused layers of transformers, attention apart.

#include "ir/paddle/transformer.h"
#include "ir/paddle/indexing.h"

bool require_one_device(Op *op) {
    return attr_int(op, "ring_id") == -1 ||
           op_error(op, "ring_id:%ld is not supported; the layer must be on one device", attr_int(op, "ring_id"));
}

DType compute_dtype(const Op *op) {
    const char *name = attr_text(op, "compute_dtype");
    return text_equal(name, "fp16") ? DT_F16 : text_equal(name, "fp32") ? DT_F32 : dtype_from_name(name);
}

static const Dim *last_index(Shape extents) { return dim_index(extents.rank - 1, shape_last(extents)); }

const Expr *project(Builder *b, Value *x, Value *weight, bool transpose_weight, Value *bias) {
    Value *product = multiply_matrices(b, x, false, weight, transpose_weight);
    return apply_vector(EXPR_ADD, load_element(product), bias, last_index(shape(product)));
}

Value *normalise_last(Builder *b, Value *x, double epsilon, Value *scale, Value *bias) {
    return build_map(b, shape(x), normalise_rows(b, x, (RowNorm){rank(x) - 1, true, epsilon, scale, bias}).element);
}

static bool infer_fused_gemm_epilogue(Op *op) {
    const Value *x = operand(op, 0), *y = operand(op, 1);
    bool trans_x = attr_bool(op, "trans_x"), trans_y = attr_bool(op, "trans_y");
    if (!require_real(op, 0) || !require_same_dtype(op, x, y) || !require_rank(op, 0, 2, trans_x ? 2 : MAX_RANK - 1) ||
        !require_rank(op, 1, 2, 2))
        return false;
    Shape left = trans_x ? SHAPE(extent(x, 1), extent(x, 0)) : shape(x);
    return require_equal(op, shape_last(left), extent(y, trans_y), "the inner extents differ: {0} and {1}") &&
           require_vectors(op, 2, 2, extent(y, !trans_y)) &&
           set_result(op, 0, dtype(x), shape_with(left, left.rank - 1, extent(y, !trans_y)));
}

// Paddle leaves this gelu to cuBLASLt, which approximates it with tanh.
static Value *lower_fused_gemm_epilogue(Builder *b, Op *op) {
    Value *x = attr_bool(op, "trans_x") ? build_transpose(b, operand(op, 0), (int[]){1, 0}) : operand(op, 0);
    const Expr *sum = project(b, x, operand(op, 1), attr_bool(op, "trans_y"), operand(op, 2));
    return map_result(b, op,
                      attr_is(op, "activation", "relu")   ? relu(sum)
                      : attr_is(op, "activation", "gelu") ? gelu(sum, true)
                                                          : sum);
}

// The second half of each row then multiplies the activation of the first.
static bool is_gated(const Op *op) { return text_ends_with(attr_text(op, "act_method"), "glu"); }

static bool infer_fused_bias_act(Op *op) {
    const Value *x = operand(op, 0);
    bool is_quantised = dtype(x) == DT_I32;
    if (is_quantised && (!operand(op, 2) || !compute_dtype(op)))
        return op_error(op, "an i32 'x' needs 'dequant_scales' and a 'compute_dtype'");
    if (!operand(op, 3) != !operand(op, 4))
        return op_error(op, "'shift' and 'smooth' must be given together");
    if (!(is_quantised || require_real(op, 0)) || !require_rank(op, 0, 1, MAX_RANK - 1))
        return false;
    const Dim *width = shape_last(shape(x)), *kept = dim_over(width, 1 + is_gated(op));
    return require_equal(op, width, dim_times(kept, 1 + is_gated(op)), "the last extent is {0}, but must be even") &&
           require_vectors(op, 1, 2, width) && require_vectors(op, 3, 4, kept) &&
           set_result(op, 0, is_quantised ? compute_dtype(op) : dtype(x), shape_with(shape(x), rank(x) - 1, kept)) &&
           infer_quantised_output(op, "quant_scale");
}

static const Expr *load_biased(const Op *op, const Dim *column) {
    Value *x = operand(op, 0);
    const Expr *element = expr_load(x, shape_with(result_indices(op), rank(x) - 1, column));
    if (dtype(x) == DT_I32)
        element = apply_vector(EXPR_MUL, expr_cast(element, DT_F32), operand(op, 2), column);
    return apply_vector(EXPR_ADD, element, operand(op, 1), column);
}

static Value *lower_fused_bias_act(Builder *b, Op *op) {
    const Dim *column = shape_last(result_indices(op));
    const Expr *x = load_biased(op, column);
    const Expr *out = attr_is(op, "act_method", "relu")     ? relu(x)
                      : attr_is(op, "act_method", "swiglu") ? swish(x)
                                                            : gelu(x, false);
    if (is_gated(op))
        out = expr_mul(out, load_biased(op, dim_add(column, shape_last(shape(result(op, 0))))));
    out = apply_vector(EXPR_MUL, apply_vector(EXPR_ADD, out, operand(op, 3), column), operand(op, 4), column);
    return map_result(b, op, quantise_output(op, "quant_scale", out));
}

enum { DROPOUT1_SEED = 1, DROPOUT2_SEED, WEIGHT1, BIAS1, WEIGHT2, BIAS2, LN1_SCALE, LN1_BIAS, LN2_SCALE, LN2_BIAS };

static bool infer_fused_feedforward(Op *op) {
    const Value *x = operand(op, 0), *weight1 = operand(op, WEIGHT1), *weight2 = operand(op, WEIGHT2);
    if (!require_one_device(op) || !require_rank(op, 0, 2, MAX_RANK - 1) || !require_rank(op, WEIGHT1, 2, 2))
        return false;
    for (int seed = DROPOUT1_SEED; seed <= DROPOUT2_SEED; seed++)
        if (operand(op, seed) && !require_one_element(op, seed))
            return false;
    const Dim *width = shape_last(shape(x)), *hidden = extent(weight1, 1);
    int scale = attr_bool(op, "pre_layer_norm") ? LN1_SCALE : LN2_SCALE;
    return require_same_dtype(op, x, weight1) && require_same_dtype(op, x, weight2) &&
           require_shape(op, WEIGHT1, SHAPE(width, hidden)) && require_shape(op, WEIGHT2, SHAPE(hidden, width)) &&
           require_vectors(op, BIAS1, BIAS1, hidden) && require_vectors(op, BIAS2, BIAS2, width) &&
           require_vectors(op, scale, scale + 1, width) && infer_real_function(op);
}

static Value *lower_fused_feedforward(Builder *b, Op *op) {
    Value *x = operand(op, 0), *normal = x;
    bool is_pre_norm = attr_bool(op, "pre_layer_norm");
    if (is_pre_norm)
        normal = normalise_last(b, x, f32_attr(op, "ln1_epsilon"), operand(op, LN1_SCALE), operand(op, LN1_BIAS));
    Shape wide = shape_with(shape(x), rank(x) - 1, extent(operand(op, WEIGHT1), 1));
    const Expr *hidden = project(b, normal, operand(op, WEIGHT1), false, operand(op, BIAS1));
    hidden =
        apply_dropout(b, wide, attr_is(op, "act_method", "relu") ? relu(hidden) : gelu(hidden, false),
                      dropout_named(op, "dropout1", "dropout1_prob", "dropout1_seed_val", operand(op, DROPOUT1_SEED)));
    const Expr *out = project(b, build_map(b, wide, hidden), operand(op, WEIGHT2), false, operand(op, BIAS2));
    out =
        apply_dropout(b, shape(x), out,
                      dropout_named(op, "dropout2", "dropout2_prob", "dropout2_seed_val", operand(op, DROPOUT2_SEED)));
    Value *sum = build_map(b, shape(x), attr_bool(op, "add_residual") ? expr_add(load_element(x), out) : out);
    return is_pre_norm
               ? sum
               : normalise_last(b, sum, f32_attr(op, "ln2_epsilon"), operand(op, LN2_SCALE), operand(op, LN2_BIAS));
}

static bool infer_dropout_residual_norm(Op *op) {
    const Value *x = operand(op, 0), *residual = operand(op, 1);
    return require_rank(op, 0, 1, MAX_RANK - 1) && require_same_dtype(op, x, residual) &&
           require_shape(op, 1, shape(x)) && require_vectors(op, 2, 4, shape_last(shape(x))) && infer_real_function(op);
}

static Value *lower_dropout_residual_norm(Builder *b, Op *op) {
    Shape extents = shape(operand(op, 0));
    const Expr *term =
        apply_dropout(b, extents, apply_vector(EXPR_ADD, arg(op, 0), operand(op, 2), last_index(extents)),
                      dropout_named(op, "dropout", "dropout_rate", "dropout_seed", NULL));
    Value *sum = build_map(b, extents, expr_add(expr_load(operand(op, 1), result_indices(op)), term));
    return normalise_last(b, sum, f32_attr(op, "ln_epsilon"), operand(op, 3), operand(op, 4));
}

const Expr *rotate_lanes(Value *x, Shape at, const Dim *distance, const Expr *cosine, const Expr *sine) {
    const Dim *lane = shape_last(at), *is_second = dim_mod(dim_div(lane, distance), dim_like(lane, 2));
    const Dim *direction = dim_plus(dim_times(is_second, 2), -1);
    const Expr *own = expr_widen(expr_load(x, at));
    const Expr *partner = expr_load(x, shape_with(at, at.rank - 1, dim_sub(lane, dim_mul(direction, distance))));
    sine = expr_mul(expr_cast(sine, own->dtype), expr_dim_as(own->dtype, direction));
    return expr_add(expr_mul(own, expr_cast(cosine, own->dtype)), expr_mul(partner, sine));
}

enum { ROTATED_COUNT = 3, SINES = 3, COSINES, POSITION_IDS };

// A table has a row of angles for each position, and any axes of extent 1 besides.
static const Dim *table_rows(const Op *op) {
    return dim_div(element_count(operand(op, SINES)), extent(operand(op, 0), 3));
}

static bool require_rotary_tables(Op *op) {
    const Value *q = operand(op, 0), *sines = operand(op, SINES), *ids = operand(op, POSITION_IDS);
    bool time_major = attr_bool(op, "time_major");
    const Dim *steps = extent(q, !time_major), *one = constant(op, 1);
    if (!sines != !operand(op, COSINES) || (ids && !sines))
        return op_error(op, "'sin' and 'cos' must be given together, and 'position_ids' needs them");
    if (!sines)
        return true;
    Shape table =
        rank(sines) == 2 ? SHAPE(extent(sines, 0), extent(q, 3)) : SHAPE(one, table_rows(op), one, extent(q, 3));
    if (!require_shape(op, SINES, table) || !require_shape(op, COSINES, table))
        return false;
    return ids ? require_indices(op, POSITION_IDS) &&
                     require_shape(op, POSITION_IDS, SHAPE(extent(q, time_major), steps))
               : require_at_most(op, steps, table_rows(op), "there are {0} steps, but the tables have {1}");
}

static bool infer_rotary_embedding(Op *op) {
    const Value *q = operand(op, 0);
    for (int i = 0; i < ROTATED_COUNT; i++) {
        const Value *x = operand(op, i);
        if (x &&
            !(require_real(op, i) && require_rank(op, i, 4, 4) &&
              require_shape(op, i, shape_with(shape(q), 2, extent(x, 2))) && set_result(op, i, dtype(x), shape(x))))
            return false;
    }
    return require_equal(op, extent(q, 3), dim_times(dim_over(extent(q, 3), 2), 2),
                         "a head has {0} lanes, but must have an even number") &&
           require_rotary_tables(op);
}

// Here, unlike in decoding, the neox style is the one that pairs neighbours.
static Value *embed_positions(Builder *b, const Op *op, Value *x) {
    bool time_major = attr_bool(op, "time_major"), pairs_neighbours = attr_bool(op, "use_neox_rotary_style");
    Shape at = indices_of(x);
    const Dim *lanes = extent(x, 3), *distance = pairs_neighbours ? constant(op, 1) : dim_over(lanes, 2);
    const Expr *position = expr_dim(at.dims[!time_major]), *turn[2];
    if (operand(op, POSITION_IDS)) {
        position = expr_cast(expr_load(operand(op, POSITION_IDS), SHAPE(at.dims[time_major], position->dim)), DT_I64);
        position = expr_require(expr_in_range(position, table_rows(op)), position, expr_dim(table_rows(op)),
                                failure(op, "position {0} is out of range for tables of {1} rows"));
    }
    if (operand(op, SINES)) {
        for (int i = 0; i < 2; i++)
            turn[i] = expr_gather(build_reshape(b, operand(op, SINES + i), SHAPE(table_rows(op), lanes)),
                                  (const Expr *[]){position, expr_dim(at.dims[3])});
    } else {
        DType real = dtype_computed(dtype(x));
        const Expr *pair = expr_dim_as(real, dim_times(dim_over(at.dims[3], 2), -2));
        const Expr *rate = expr_binary(EXPR_POW, expr_like(pair, f32_attr(op, "rotary_emb_base")),
                                       expr_div(pair, count_along(x, 1U << 3, real)));
        const Expr *angle = expr_mul(expr_cast(position, real), rate);
        turn[0] = expr_unary(EXPR_SIN, angle);
        turn[1] = expr_unary(EXPR_COS, angle);
    }
    return build_map(b, shape(x), rotate_lanes(x, at, distance, turn[1], turn[0]));
}

static Value *lower_rotary_embedding(Builder *b, Op *op) {
    for (int i = 1; i < ROTATED_COUNT; i++)
        if (operand(op, i))
            set_lowered(b, op, i, embed_positions(b, op, operand(op, i)));
    return embed_positions(b, op, operand(op, 0));
}

OP(FUSED_GEMM_EPILOGUE, "pd_op.fused_gemm_epilogue", "x y bias", "trans_x:bool=false trans_y:bool=false activation:none|relu|gelu=none", "out reserve_space", infer_fused_gemm_epilogue, lower_fused_gemm_epilogue)
OP(FUSED_FEEDFORWARD, "pd_op.fused_feedforward",
   "x dropout1_seed? dropout2_seed? linear1_weight linear1_bias? linear2_weight linear2_bias? ln1_scale? ln1_bias? ln2_scale? ln2_bias?",
   "pre_layer_norm:bool=false ln1_epsilon:real=1e-5 ln2_epsilon:real=1e-5 act_method:relu|gelu=relu is_test:bool=false add_residual:bool=true ring_id:int=-1 "
   "dropout1_prob:real=0.5 dropout1_implementation:" DROPOUT_MODE " dropout1_fix_seed:bool=false dropout1_seed_val:int=0 "
   "dropout2_prob:real=0.5 dropout2_implementation:" DROPOUT_MODE " dropout2_fix_seed:bool=false dropout2_seed_val:int=0",
   "out dropout1_mask dropout2_mask ln1_mean ln1_variance ln2_mean ln2_variance linear1_out ln1_out dropout1_out dropout2_out",
   infer_fused_feedforward, lower_fused_feedforward, MAY_DRAW)
OP(DROPOUT_RESIDUAL_NORM, "pd_op.fused_bias_dropout_residual_layer_norm", "x residual bias? ln_scale? ln_bias?",
   "is_test:bool=false ln_epsilon:real=1e-5 dropout_rate:real=0.5 dropout_implementation:" DROPOUT_MODE " dropout_fix_seed:bool=false dropout_seed:int=0",
   "y bias_dropout_residual_out dropout_mask_out ln_mean ln_variance", infer_dropout_residual_norm, lower_dropout_residual_norm, MAY_DRAW)
OP(ROTARY_EMBEDDING, "pd_op.fused_rotary_position_embedding", "q k? v? sin? cos? position_ids?",
   "use_neox_rotary_style:bool=true time_major:bool=false rotary_emb_base:real=10000", "out_q out_k out_v", infer_rotary_embedding, lower_rotary_embedding)
OP(FUSED_BIAS_ACT, "pd_op.fused_bias_act", "x bias? dequant_scales? shift? smooth?",
   "act_method:gelu|relu|geglu|swiglu=gelu compute_dtype:default|fp16|bf16|fp32=default quant_scale:real=-1 " QUANTISED_OUTPUT,
   "out", infer_fused_bias_act, lower_fused_bias_act)
