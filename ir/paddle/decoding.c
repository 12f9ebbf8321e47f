// One step of attention against a cache of keys and values, which gains the step's own in place.
//
// The cache is declared [2, row, head, step, lane], and its second half, the values, is laid out so. The keys of a head
// are [lane / w, step, w] instead, where w lanes make 16 bytes.
#include "ir/paddle/indexing.h"
#include "ir/paddle/transformer.h"

enum { X, CACHE, BIAS, MASK, CUM_OFFSETS, LENGTHS, ROTARY, BEAM_OFFSETS, QKV_SCALE, OUT_SHIFT, OUT_SMOOTH };

typedef struct {
    const Op *op;
    const Dim *rows, *heads, *cached_heads, *capacity, *lanes, *packed_lanes;
    const Dim *span; // no row looks beyond this many steps
    Value *steps;    // where each row stands; a negative one is skipped
} Decoding;

static Decoding decoding_of(const Op *op) {
    const Value *x = operand(op, X), *cache = operand(op, CACHE), *mask = operand(op, MASK);
    Decoding d = {op, extent(x, 0), .cached_heads = extent(cache, 2), .capacity = extent(cache, 3),
                  .lanes = extent(cache, 4)};
    d.heads = dim_sub(dim_div(volume(op->module, shape_drop(shape(x), 1)), d.lanes), dim_times(d.cached_heads, 2));
    d.packed_lanes = constant(op, 16 / dtype_size(dtype(cache)));
    d.span = !mask ? d.capacity : operand(op, LENGTHS) ? dim_min(extent(mask, 3), d.capacity) : extent(mask, 3);
    return d;
}

static const Dim *all_heads(const Decoding *d) { return dim_add(d->heads, dim_times(d->cached_heads, 2)); }

static bool require_operands(Op *op) {
    const Value *x = operand(op, X), *cache = operand(op, CACHE);
    if (operand(op, CUM_OFFSETS))
        return op_error(op, "operand 'cum_offsets' is not supported, as in Paddle");
    if (!operand(op, MASK) && !operand(op, LENGTHS))
        return op_error(
            op, "it needs 'src_mask' or 'sequence_lengths' to tell the step; Paddle would write past the cache");
    if (!require_dtype(op, CACHE, dtype_computed(dtype(cache)) == DT_F32, "f16, bf16 or f32") ||
        !require_rank(op, X, 2, 4) || !require_rank(op, CACHE, 5, 5) ||
        (operand(op, MASK) && !(require_real(op, MASK) && require_rank(op, MASK, 4, 4))))
        return false;
    if (!operand(op, OUT_SHIFT) != !operand(op, OUT_SMOOTH))
        return op_error(op, "'out_shift' and 'out_smooth' must be given together");
    if (dtype(x) != DT_I32)
        return require_same_dtype(op, x, cache);
    if (!operand(op, QKV_SCALE))
        return op_error(op, "an i32 'x' needs 'qkv_out_scale'");
    return compute_dtype(op) == dtype(cache) ||
           op_error(op, "attribute 'compute_dtype' is %s, but an i32 'x' needs that of the cache, which holds %s",
                    attr_text(op, "compute_dtype"), dtype_name(dtype(cache)));
}

static bool require_multiple(Op *op, const Dim *whole, const Dim *part, const char *message) {
    return require_equal(op, dim_mod(whole, part), constant(op, 0), message);
}

static bool require_heads(Op *op, const Decoding *d) {
    const Value *cache = operand(op, CACHE);
    return require_equal(op, extent(cache, 0), constant(op, 2), "axis 0 of 'cache_kv' is {0}, but must be 2") &&
           require_at_most(op, d->rows, extent(cache, 1), "there are {0} rows, but the cache has {1}") &&
           require_multiple(op, d->lanes, d->packed_lanes,
                            "a head must be a multiple of 16 bytes, but {0} lanes are left") &&
           require_multiple(op, volume(op->module, shape_drop(shape(operand(op, X)), 1)), d->lanes,
                            "a row of 'x' does not divide into heads: {0} elements are left") &&
           require_at_most(op, constant(op, 1), d->heads, "a row of 'x' is too short to hold a query") &&
           require_multiple(op, d->heads, d->cached_heads,
                            "the query heads do not divide among the cached heads: {0} are left");
}

static bool require_steps(Op *op, const Decoding *d) {
    const Value *mask = operand(op, MASK), *lengths = operand(op, LENGTHS), *offsets = operand(op, BEAM_OFFSETS);
    if (mask &&
        !require_broadcasts_to(op, mask, SHAPE(d->rows, d->heads, constant(op, 1), extent(mask, 3)), "'src_mask'"))
        return false;
    if (offsets && !(require_indices(op, BEAM_OFFSETS) && require_rank(op, BEAM_OFFSETS, 3, 3) &&
                     require_equal(op, dim_mul(extent(offsets, 0), extent(offsets, 1)), d->rows,
                                   "there are {0} beams, but {1} rows") &&
                     require_equal(op, extent(offsets, 2), d->capacity,
                                   "the beam offsets have {0} steps, but the cache has {1}") &&
                     set_result(op, 2, dtype(offsets), shape(offsets))))
        return false;
    if (lengths)
        return require_indices(op, LENGTHS) &&
               require_equal(op, element_count(lengths), d->rows, "there are {0} sequence lengths for {1} rows");
    return require_at_most(op, constant(op, 1), d->span, "the mask has no steps") &&
           require_at_most(op, d->span, d->capacity, "the mask has {0} steps, but the cache holds {1}");
}

static bool require_rotation(Op *op, const Decoding *d) {
    int64_t chunks = attr_int(op, "rotary_emb_dims");
    if (!chunks)
        return true;
    if (chunks < 0 || chunks > INT32_MAX || !operand(op, ROTARY))
        return op_error(op, "attribute 'rotary_emb_dims' is %ld, but must be 0, or positive with a 'rotary_tensor'",
                        chunks);
    return require_real(op, ROTARY) &&
           require_at_most(op, dim_times(dim_mul(d->rows, d->lanes), 2), element_count(operand(op, ROTARY)),
                           "'rotary_tensor' has {1} elements, but needs {0}") &&
           (!attr_bool(op, "use_neox_rotary_style") ||
            require_multiple(op, d->lanes, constant(op, 2 * chunks),
                             "a head does not divide into the rotary chunks: {0} lanes are left"));
}

static bool infer_decoding_step(Op *op) {
    if (!require_operands(op))
        return false;
    Decoding d = decoding_of(op);
    const Value *cache = operand(op, CACHE);
    const Dim *inputs = dim_mul(all_heads(&d), d.lanes), *outputs = dim_mul(d.heads, d.lanes);
    return require_heads(op, &d) && require_steps(op, &d) && require_rotation(op, &d) &&
           require_vectors(op, BIAS, BIAS, inputs) && require_vectors(op, QKV_SCALE, QKV_SCALE, inputs) &&
           require_vectors(op, OUT_SHIFT, OUT_SMOOTH, outputs) && set_result(op, 1, dtype(cache), shape(cache)) &&
           set_result(op, 0, dtype(cache), SHAPE(d.rows, outputs)) && infer_quantised_output(op, "out_scale");
}

static Value *current_steps(Builder *b, const Decoding *d) {
    Value *lengths = operand(d->op, LENGTHS);
    if (!lengths)
        return build_map(b, SHAPE(d->rows), expr_dim(dim_plus(d->span, -1)));
    const Expr *step = expr_cast(load_element(build_reshape(b, lengths, SHAPE(d->rows))), DT_I64),
               *span = expr_dim(d->span);
    return build_map(
        b, SHAPE(d->rows),
        expr_require(expr_lt(step, span), step, span,
                     failure(d->op, "a sequence length is {0}, but the cache and the mask allow less than {1}")));
}

// [row, head, lane] in f32: the queries' heads, then the keys', then the values'.
static Value *prepare_heads(Builder *b, const Decoding *d) {
    const Op *op = d->op;
    Shape extents = SHAPE(d->rows, all_heads(d), d->lanes), at = shape_indices(extents, 0);
    const Dim *column = dim_add(dim_mul(at.dims[1], d->lanes), at.dims[2]);
    const Expr *element = expr_cast(load_element(build_reshape(b, operand(op, X), extents)), DT_F32);
    if (dtype(operand(op, X)) == DT_I32)
        element = apply_vector(EXPR_MUL, element, operand(op, QKV_SCALE), column);
    Value *heads = build_map(b, extents, apply_vector(EXPR_ADD, element, operand(op, BIAS), column));
    int64_t chunks = attr_int(op, "rotary_emb_dims");
    if (!chunks)
        return heads;
    // Whatever its shape, the table starts with [row, lane] of cosines and then the same of sines.
    Value *table = build_flat(b, operand(op, ROTARY));
    const Dim *cosine = dim_add(dim_mul(at.dims[0], d->lanes), at.dims[2]),
              *sine = dim_add(cosine, dim_mul(d->rows, d->lanes));
    const Dim *distance = attr_bool(op, "use_neox_rotary_style") ? dim_over(d->lanes, 2 * chunks) : constant(op, 1);
    const Expr *turned =
        rotate_lanes(heads, at, distance, expr_load(table, SHAPE(cosine)), expr_load(table, SHAPE(sine)));
    return build_map(
        b, extents,
        expr_select(expr_less(at.dims[1], dim_add(d->heads, d->cached_heads)), turned, load_element(heads)));
}

static Value *store_step(Builder *b, const Decoding *d, Value *heads) {
    Value *cache = operand(d->op, CACHE);
    Shape space = SHAPE(extent(cache, 0), d->rows, d->cached_heads, d->lanes), at = shape_indices(space, rank(cache));
    const Dim *half = at.dims[0], *row = at.dims[1], *head = at.dims[2], *lane = at.dims[3], *zero = constant(d->op, 0);
    const Dim *start = offset_in(b->module, shape(cache), SHAPE(half, row, head, zero, zero));
    const Dim *key_lane = dim_add(dim_mul(dim_div(lane, d->packed_lanes), dim_mul(d->capacity, d->packed_lanes)),
                                  dim_mod(lane, d->packed_lanes));
    const Expr *step = expr_load(d->steps, SHAPE(row));
    const Expr *target = expr_add(expr_dim(dim_add(start, if_zero(half, key_lane, lane))),
                                  expr_mul(step, expr_dim(if_zero(half, d->packed_lanes, d->lanes))));
    const Expr *element =
        expr_load(heads, SHAPE(row, dim_add(dim_add(d->heads, dim_mul(half, d->cached_heads)), head), lane));
    return build_scatter(b, shape(cache), load_element(cache), space, 0,
                         expr_select(below(step, 0), expr_like(step, -1), target), expr_cast(element, dtype(cache)));
}

static const Expr *is_visible(const Decoding *d, const Dim *row, const Dim *step) {
    Module *module = d->op->module;
    return operand(d->op, LENGTHS) ? expr_le(expr_dim(step), expr_load(d->steps, SHAPE(row))) : expr_true(module);
}

// [row, step]: the row of the cache that serves each. An offset other than 0 names another beam of the same sequence.
static Value *source_rows(Builder *b, const Decoding *d) {
    Value *offsets = operand(d->op, BEAM_OFFSETS);
    Shape extents = SHAPE(d->rows, d->span), at = shape_indices(extents, 0);
    const Dim *beams = extent(offsets, 1), *sequence = dim_div(at.dims[0], beams);
    const Expr *beam = expr_cast(expr_load(offsets, SHAPE(sequence, dim_mod(at.dims[0], beams), at.dims[1])), DT_I64);
    const Expr *is_earlier = expr_lt(expr_dim(at.dims[1]), expr_load(d->steps, SHAPE(at.dims[0])));
    const Expr *checked = expr_require(expr_in_range(beam, beams), beam, expr_dim(beams),
                                       failure(d->op, "beam {0} is out of range for {1} beams"));
    return build_map(b, extents,
                     expr_guard(expr_and(is_earlier, expr_cast(beam, DT_BOOL)),
                                expr_add(expr_dim(dim_mul(sequence, beams)), checked), expr_dim(at.dims[0])));
}

// An element of the cache, where `at` has a query's row and head on axes 1 and 2. Steps to come hold junk, and count as
// 0.
static const Expr *load_cached(const Decoding *d, Value *cache, Value *sources, Shape at, const Dim *step) {
    at.dims[2] = dim_div(at.dims[2], dim_div(d->heads, d->cached_heads));
    const Expr *element = expr_widen(sources ? load_picked(cache, at, 1, expr_load(sources, SHAPE(at.dims[1], step)))
                                             : expr_load(cache, at));
    return expr_guard(is_visible(d, at.dims[1], step), element, expr_like(element, 0));
}

// [row, head, step]
static Value *score_steps(Builder *b, const Decoding *d, Value *heads, Value *cache, Value *sources) {
    Shape extents = SHAPE(d->rows, d->heads, d->span), at = shape_indices(extents, 0);
    Shape space = SHAPE(dim_div(d->lanes, d->packed_lanes), d->packed_lanes), lane = shape_indices(space, 3);
    const Dim *row = at.dims[0], *head = at.dims[1], *step = at.dims[2], *zero = constant(d->op, 0);
    Value *keys = build_view(
        b, cache, shape_join(shape_range(shape(cache), 0, 3), SHAPE(space.dims[0], d->capacity, space.dims[1])));
    const Expr *key = load_cached(d, keys, sources, SHAPE(zero, row, head, lane.dims[0], step, lane.dims[1]), step);
    const Expr *query = expr_load(heads, SHAPE(row, head, offset_in(b->module, space, lane)));
    Value *products = build_reduce(b, EXPR_ADD, extents, space, expr_mul(query, key)), *mask = operand(d->op, MASK);
    const Expr *score = expr_div(load_element(products), expr_sqrt(count_along(cache, 1U << 4, DT_F32)));
    if (mask) {
        Shape whole = SHAPE(d->rows, d->heads, constant(d->op, 1), extent(mask, 3));
        score = expr_add(score, expr_cast(expr_load(mask, shape_broadcast_position(shape(mask), whole,
                                                                                   SHAPE(row, head, zero, step))),
                                          DT_F32));
    }
    return build_map(b, extents, expr_select(is_visible(d, row, step), score, expr_like(score, -INFINITY)));
}

static Value *lower_decoding_step(Builder *b, Op *op) {
    Decoding d = decoding_of(op);
    d.steps = current_steps(b, &d);
    Value *heads = prepare_heads(b, &d), *cache = store_step(b, &d, heads);
    Value *sources = operand(op, BEAM_OFFSETS) ? source_rows(b, &d) : NULL,
          *scores = score_steps(b, &d, heads, cache, sources);
    Value *weights = build_map(b, shape(scores), softmax_along(b, scores, 2, FLOOR_NONE));
    set_lowered(b, op, 1, cache);
    if (sources)
        set_lowered(b, op, 2, operand(op, BEAM_OFFSETS));

    Shape extents = SHAPE(d.rows, d.heads, d.lanes), at = shape_indices(extents, 0);
    const Dim *row = at.dims[0], *head = at.dims[1], *step = dim_index(3, d.span),
              *column = dim_add(dim_mul(head, d.lanes), at.dims[2]);
    const Expr *value = load_cached(&d, cache, sources, SHAPE(constant(op, 1), row, head, step, at.dims[2]), step);
    const Expr *out = load_element(
        build_reduce(b, EXPR_ADD, extents, SHAPE(d.span), expr_mul(expr_load(weights, SHAPE(row, head, step)), value)));
    out = apply_vector(EXPR_MUL, apply_vector(EXPR_ADD, out, operand(op, OUT_SHIFT), column), operand(op, OUT_SMOOTH),
                       column);
    out = expr_select(is_visible(&d, row, constant(op, 0)), quantise_output(op, "out_scale", out), expr_like(out, 0));
    return build_map(b, extents, expr_cast(out, dtype(result(op, 0))));
}

OP(DECODING_STEP, "pd_op.masked_multihead_attention",
   "x cache_kv bias? src_mask? cum_offsets? sequence_lengths? rotary_tensor? beam_cache_offset? qkv_out_scale? out_shift? out_smooth?",
   "seq_len:int=1 rotary_emb_dims:int=0 use_neox_rotary_style:bool=false compute_dtype:default|fp16|bf16|fp32=default out_scale:real=-1 " QUANTISED_OUTPUT,
   "out cache_kv_out=cache_kv beam_cache_offset_out=beam_cache_offset", infer_decoding_step, lower_decoding_step)
