// Ops that keep the best of boxes that overlap.
#include "ir/paddle/boxes.h"

// In `boxes`, the last two axes run over a row of boxes and over their sides. This is the box at the point being
// computed, or with `rival` the one of the same row that the next loop is at.
static Box box_in_row(Value *boxes, bool rival) {
    int last = rank(boxes) - 2;
    Shape at = indices_of(boxes);
    return load_box(boxes, position_of(shape_with(at, last, dim_index(last + rival, extent(boxes, last)))));
}

const Expr *overlap_with_rival(Value *boxes, double pixel) {
    return box_overlap(box_in_row(boxes, false), box_in_row(boxes, true), pixel);
}

// For a sieve. Each box that is kept multiplies the threshold by `eta`, until it is no more than a half.
static const Expr *overlaps_too_much(Value *boxes, double pixel, float threshold, float eta) {
    enum { MOST_STEPS = 1 << 24 };
    int steps = 0;
    for (float now = threshold; eta < 1 && now > 0.5F && steps < MOST_STEPS; steps++)
        now *= eta;
    const Expr *overlap = overlap_with_rival(boxes, pixel), *limit = expr_like(overlap, threshold);
    if (steps) {
        const Expr *kept = expr_cast(expr_result(overlap->module, DT_I64), overlap->dtype);
        const Expr *taken = expr_min(kept, expr_like(kept, steps));
        limit = expr_mul(limit, expr_binary(EXPR_POW, expr_like(kept, eta), taken));
    }
    const Expr *is_apart = expr_le(overlap, limit); // two boxes of no area give NaN, and are not
    return expr_eq(is_apart, expr_like(is_apart, 0));
}

// Stops a sieve once it has kept `most`, if that is positive.
static const Expr *or_is_full(const Expr *removes, int64_t most) {
    return most > 0 ? expr_or(removes, above(expr_result(removes->module, DT_I64), (double)most - 1)) : removes;
}

static bool infer_nms(Op *op) {
    return require_rank(op, 0, 2, 2) && require_boxes(op, 0, SHAPE(extent(operand(op, 0), 0))) &&
           set_result(op, 0, DT_I64, SHAPE(late_extent(result(op, 0), 0)));
}

static Value *lower_nms(Builder *b, Op *op) {
    Value *boxes = operand(op, 0);
    Value *is_kept = build_sieve(b, SHAPE(extent(boxes, 0)), expr_true(b->module),
                                 above(overlap_with_rival(boxes, 0), f32_attr(op, "threshold")));
    return build_selection(b, is_kept, extent(result(op, 0), 0));
}

// A ranking lists some places of each row of a tensor. A row with fewer than the longest is filled up with -1.

static const Expr *is_filled(Value *ranking) { return above(load_element(ranking), -1); }

static const Expr *place_in(Value *ranking) {
    return expr_max(load_element(ranking), expr_like(load_element(ranking), 0));
}

// The element of `x` that the ranking lists at the point being computed. Where it lists none, this is the row's first.
static const Expr *load_ranked(Value *x, Value *ranking) {
    return load_picked(x, indices_of(ranking), rank(x) - 1, place_in(ranking));
}

// Sorts each row of the ranking by rising `key`, and cuts it to `limit` unless that is negative.
static Value *reorder(Builder *b, Value *ranking, const Expr *key, int64_t limit) {
    Shape extents = shape(ranking);
    const Expr *last =
        dtype_is_float(key->dtype) ? expr_like(key, NAN) : expr_constant(b->module, DT_I64, (Scalar){INT64_MAX});
    Value *keys = build_map(b, extents, expr_select(is_filled(ranking), key, last));
    if (limit >= 0)
        extents.dims[extents.rank - 1] = dim_min(shape_last(extents), dim_constant(&b->module->dims, limit));
    Value *order = build_first_places(b, keys, shape_last(extents), false);
    Shape at = shape_indices(extents, 0);
    return build_map(b, extents, load_picked(ranking, at, at.rank - 1, expr_load(order, at)));
}

// The candidates are packed first, since nearly all scores are too low to need sorting.
Value *rank_by_score(Builder *b, Value *scores, const Expr *is_candidate, int64_t limit) {
    int last = rank(scores) - 1;
    Value *flags = build_map(b, shape(scores), is_candidate);
    const Expr *one_if_set = expr_cast(load_element(flags), DT_I64), *none = expr_like(one_if_set, -1);
    Value *counts = build_reduce_axes(b, EXPR_ADD, shape(scores), 1U << last, one_if_set);
    const Expr *most = load_scalar(build_reduce_axes(b, EXPR_MAX, shape(counts), ~0U, load_element(counts)));
    Shape extents = shape_with(shape(scores), last, dim_late_symbol(&b->module->dims, 0));
    build_binding(b, shape_last(extents), expr_max(most, expr_like(most, 0)));

    const Expr *place = load_element(build_first_places(b, flags, shape_last(extents), true));
    const Expr *is_set = expr_lt(expr_dim(dim_index(last, shape_last(extents))), load_broadcast(counts, extents));
    Value *packed = build_map(b, extents, expr_select(is_set, place, none));
    return reorder(b, packed, times(load_ranked(scores, packed), -1), limit);
}

// Scores are [image, class, box] with boxes [image, box, 4]. Or they are [box, class] with boxes [box, class, 4], and
// the boxes of the images follow each other.
static bool has_boxes_by_class(const Op *op) { return rank(operand(op, 1)) == 2; }

// The scores' extents in the first of those forms.
static bool score_extents(Op *op, Shape *extents) {
    *extents = shape(operand(op, 1));
    if (!has_boxes_by_class(op))
        return true;
    *extents = SHAPE(constant(op, 1), extents->dims[1], extents->dims[0]);
    return count_images(op, 2, &extents->dims[0]);
}

static bool infer_detections(Op *op) {
    const Value *boxes = operand(op, 0), *scores = operand(op, 1);
    Shape extents;
    if (!require_rank(op, 1, op->kind == OP_MATRIX_NMS ? 3 : 2, 3) || !require_same_dtype(op, boxes, scores) ||
        !require_boxes(op, 0, has_boxes_by_class(op) ? shape(scores) : shape_drop(shape(scores), 1U << 1)) ||
        !score_extents(op, &extents))
        return false;
    const Dim *count = late_extent(result(op, 0), 0);
    misdeclared(op)->axes = (uint32_t)is_open_in_file(boxes, rank(boxes) - 1, rank(boxes))
                            << 1; // Paddle adds 2 to its -1
    return set_result(op, 0, dtype(boxes), SHAPE(count, constant(op, 6))) &&
           set_result(op, 1, DT_I32, SHAPE(count, constant(op, 1))) &&
           set_result(op, 2, DT_I32, SHAPE(extents.dims[0]));
}

// The best boxes of each class of each image, best first.
typedef struct {
    Value *ranking, *scores, *boxes;
} Candidates;

// Where box `index` of the class and the image in `at` lies in operand 0.
static Position box_position(const Op *op, Position at, const Expr *index) {
    return has_boxes_by_class(op) ? (Position){{index, at.at[1]}} : (Position){{at.at[0], index}};
}

static Candidates candidates_of(Builder *b, Op *op) {
    Shape extents;
    score_extents(op, &extents);
    Shape at = shape_indices(extents, 0);
    Value *scores = operand(op, 1);
    const Expr *is_wanted =
        expr_ne(expr_dim(at.dims[1]), expr_constant(b->module, DT_I64, (Scalar){attr_int(op, "background_label")}));
    if (has_boxes_by_class(op)) {
        const Expr *image = expr_load(build_images_of_boxes(b, op, 2, extents.dims[2]), SHAPE(at.dims[2]));
        is_wanted = expr_and(is_wanted, expr_eq(image, expr_dim(at.dims[0])));
        scores = build_map(b, extents, expr_load(scores, SHAPE(at.dims[2], at.dims[1])));
    }
    is_wanted = expr_and(is_wanted, above(load_element(scores), f32_attr(op, "score_threshold")));
    Value *ranking = rank_by_score(b, scores, is_wanted, attr_int(op, "nms_top_k"));
    Shape sides = shape_join(shape(ranking), SHAPE(constant(op, 4)));
    Position in_sides = position_of(shape_indices(sides, 0)), source = box_position(op, in_sides, place_in(ranking));
    source.at[2] = in_sides.at[3];
    return (Candidates){ranking, build_map(b, shape(ranking), expr_widen(load_ranked(scores, ranking))),
                        build_map(b, sides, load_from(operand(op, 0), source))};
}

// [image, class, place] as [image, class * place].
static Value *merge_classes(Builder *b, Value *x) {
    return build_view(b, x, SHAPE(extent(x, 0), dim_mul(extent(x, 1), extent(x, 2))));
}

// The best of the candidates that are kept, for each image, as a ranking of places among its merged classes.
static Value *best_of_image(Builder *b, const Op *op, Candidates candidates, Value *is_kept) {
    return rank_by_score(b, merge_classes(b, candidates.scores), load_element(merge_classes(b, is_kept)),
                         attr_int(op, "keep_top_k"));
}

// Counts what each image keeps into result 2. It gives the image and the place of the row of result 0 being computed.
static Position kept_row(Builder *b, Op *op, Value *is_kept) {
    set_lowered(b, op, 2,
                build_reduce_axes(b, EXPR_ADD, shape(is_kept), 1U << 1, expr_cast(load_element(is_kept), DT_I32)));
    const Expr *offset = load_element(build_selection(b, is_kept, extent(result(op, 0), 0)));
    return (Position){{coordinate_of(offset, shape(is_kept), 0), coordinate_of(offset, shape(is_kept), 1)}};
}

// A row of the result is a class, a score and a box. Its index counts the boxes of operand 0.
static Value *list_detections(Builder *b, Op *op, Candidates candidates, Value *chosen) {
    Position row = kept_row(b, op, build_map(b, shape(chosen), is_filled(chosen)));
    const Expr *place = load_from(chosen, row);
    Shape merged = shape_range(shape(candidates.ranking), 1, 3);
    Position at = {{row.at[0], coordinate_of(place, merged, 0), coordinate_of(place, merged, 1)}};
    Position source = box_position(op, at, load_from(candidates.ranking, at));
    set_lowered(b, op, 1,
                build_map(b, SHAPE(extent(result(op, 0), 0)),
                          offset_within(b->module, shape_range(shape(operand(op, 0)), 0, 2), source)));
    const Expr *score = load_from(candidates.scores, at), *columns[6] = {expr_cast(at.at[1], score->dtype), score};
    load_four(candidates.boxes, at, columns + 2);
    return map_result(b, op, pick_option(result_indices(op).dims[1], 6, columns));
}

// The detections are listed by class, and within it by score, or by index where each class has boxes of its own.
static Value *lower_multiclass_nms(Builder *b, Op *op) {
    Candidates candidates = candidates_of(b, op);
    const Expr *removes = overlaps_too_much(candidates.boxes, !attr_bool(op, "normalized"),
                                            (float)attr_real(op, "nms_threshold"), (float)attr_real(op, "nms_eta"));
    Value *is_kept = build_sieve(b, shape(candidates.ranking), is_filled(candidates.ranking),
                                 or_is_full(removes, attr_int(op, "keep_top_k")));
    Value *chosen = best_of_image(b, op, candidates, is_kept);
    const Expr *key = load_element(chosen);
    if (has_boxes_by_class(op)) {
        const Expr *label = coordinate_of(key, shape_range(shape(is_kept), 1, 3), 0);
        key = expr_add(expr_mul(label, expr_dim(extent(operand(op, 0), 0))),
                       load_ranked(merge_classes(b, candidates.ranking), chosen));
    }
    return list_detections(b, op, candidates, reorder(b, chosen, key, -1));
}

// Combines `body` over the better candidates of the same class. It counts only where it beats `start`, so NaN never
// does.
static Value *over_better(Builder *b, Candidates candidates, ExprKind combiner, const Expr *body, double start) {
    Shape extents = shape(candidates.ranking);
    const Expr *is_better = expr_less(dim_index(3, extents.dims[2]), dim_index(2, extents.dims[2]));
    const Expr *neutral = expr_like(body, start);
    return build_reduce(b, combiner, extents, SHAPE(extents.dims[2]),
                        expr_select(is_better, expr_binary(combiner, body, neutral), neutral));
}

// A better box lowers a score by their overlap, less so where a box better still overlaps that one.
static Value *lower_matrix_nms(Builder *b, Op *op) {
    Candidates candidates = candidates_of(b, op);
    Shape extents = shape(candidates.ranking),
          rival = shape_with(shape_indices(extents, 0), 2, dim_index(3, extents.dims[2]));
    const Expr *overlap = overlap_with_rival(candidates.boxes, !attr_bool(op, "normalized")),
               *one = expr_like(overlap, 1);
    const Expr *covered = expr_load(over_better(b, candidates, EXPR_MAX, overlap, 0), rival);
    const Expr *excess = expr_sub(expr_mul(covered, covered), expr_mul(overlap, overlap));
    const Expr *decay = attr_bool(op, "use_gaussian") ? expr_exp(times(excess, f32_attr(op, "gaussian_sigma")))
                                                      : expr_div(expr_sub(one, overlap), expr_sub(one, covered));
    decay = load_element(over_better(b, candidates, EXPR_MIN, decay, 1));
    candidates.scores = build_map(b, extents, expr_mul(decay, load_element(candidates.scores)));
    const Expr *survives = above(load_element(candidates.scores), f32_attr(op, "post_threshold"));
    Value *is_kept = build_map(b, extents, expr_and(is_filled(candidates.ranking), survives));
    return list_detections(b, op, candidates, best_of_image(b, op, candidates, is_kept));
}

enum { DELTAS = 1, IMAGE_SIZES = 2, ANCHORS = 3, VARIANCES = 4 };

static const Dim *anchor_count(const Op *op) { return volume(op->module, shape_drop(shape(operand(op, 0)), 1)); }

static bool infer_proposals(Op *op) {
    const Value *scores = operand(op, 0);
    if (!require_rank(op, 0, 4, 4) || !require_real(op, 0) ||
        !require_shape(op, DELTAS, shape_with(shape(scores), 1, dim_times(extent(scores, 1), 4))) ||
        !require_shape(op, IMAGE_SIZES, SHAPE(extent(scores, 0), constant(op, 2))))
        return false;
    for (int i = DELTAS; i <= VARIANCES; i++)
        if (!require_same_dtype(op, scores, operand(op, i)) ||
            (i >= ANCHORS &&
             !require_equal(op, element_count(operand(op, i)), dim_times(anchor_count(op), 4),
                            "the anchors or their variances have {0} elements, but the scores need {1}")))
            return false;
    const Type *declared = result(op, 2) ? result(op, 2)->declared : NULL;
    if (declared && (dtype_is_float(declared->dtype) || !declared->shape.rank)) // as Paddle 3 and Paddle 2 declare it
        misdeclared(op)->types = 1U << 2;
    const Dim *count = late_extent(result(op, 0), 0);
    return set_result(op, 0, dtype(scores), SHAPE(count, constant(op, 4))) &&
           set_result(op, 1, dtype(scores), SHAPE(count, constant(op, 1))) &&
           set_result(op, 2, DT_I32, SHAPE(extent(scores, 0)));
}

// A tensor [image, anchor * each, row, column] as [image, row * column * anchor], and then `each`.
static Value *by_anchor(Builder *b, const Op *op, int index, Shape each) {
    Value *x = build_transpose(b, operand(op, index), (int[]){0, 2, 3, 1});
    return build_view(b, x, shape_join(SHAPE(extent(x, 0), anchor_count(op)), each));
}

// Along the width or the height, for the image being computed.
static const Expr *image_size(const Op *op, int axis) {
    return expr_load(operand(op, IMAGE_SIZES), SHAPE(dim_index(0, extent(operand(op, 0), 0)), constant(op, 1 - axis)));
}

// The ranked anchors, moved by their deltas and clipped to their image.
static Value *decode_proposals(Builder *b, const Op *op, Value *ranking, double pixel) {
    Shape sides = SHAPE(constant(op, 4)), table = shape_insert(sides, 0, anchor_count(op));
    Position anchor = {{load_element(ranking)}};
    const Expr *deltas[4], *variances[4];
    load_four(by_anchor(b, op, DELTAS, sides), position_with(indices_of(ranking), 1, anchor.at[0]), deltas);
    load_four(build_view(b, operand(op, VARIANCES), table), anchor, variances);
    for (int i = 0; i < 4; i++) {
        deltas[i] = expr_mul(variances[i], deltas[i]);
        if (i >= 2) // the most that a box may grow
            deltas[i] = expr_min(expr_like(deltas[i], log(1000.0 / 16)), deltas[i]);
    }
    Centred start = centred_of(load_box(build_view(b, operand(op, ANCHORS), table), anchor), pixel);
    Box box = box_of(apply_deltas(start, deltas), pixel);
    for (int i = 0; i < 2; i++) {
        const Expr *end = plus(image_size(op, i), -pixel), *zero = expr_like(end, 0);
        box.low[i] = expr_max(zero, expr_min(end, box.low[i]));
        box.high[i] = expr_max(zero, expr_min(end, box.high[i]));
    }
    return build_map(b, shape_join(shape(ranking), sides), box_side(box, dim_index(2, sides.dims[0])));
}

// Without a positive threshold, neither overlaps nor `post_nms_top_n` remove any.
static Value *sieve_proposals(Builder *b, const Op *op, Value *boxes, double pixel) {
    Shape extents = shape_range(shape(boxes), 0, 2);
    Centred own = centred_of(box_in_row(boxes, false), pixel);
    const Expr *least = expr_like(own.size[0], fmax(f32_attr(op, "min_size"), 1));
    const Expr *is_large = expr_and(expr_le(least, own.size[0]), expr_le(least, own.size[1]));
    if (attr_real(op, "nms_thresh") <= 0)
        return build_map(b, extents, is_large);
    const Expr *removes =
        overlaps_too_much(boxes, pixel, (float)attr_real(op, "nms_thresh"), (float)attr_real(op, "eta"));
    return build_sieve(b, extents, is_large, or_is_full(removes, attr_int(op, "post_nms_top_n")));
}

// An image with no proposal gets one of zeros, which has the place after all the others.
static Value *lower_proposals(Builder *b, Op *op) {
    double pixel = attr_bool(op, "pixel_offset");
    Value *scores = by_anchor(b, op, 0, (Shape){0});
    Value *all = build_map(b, shape(scores), expr_dim(dim_index(1, extent(scores, 1))));
    int64_t limit = attr_int(op, "pre_nms_top_n");
    Value *ranking = reorder(b, all, times(load_element(scores), -1), limit > 0 ? limit : -1);
    Value *boxes = decode_proposals(b, op, ranking, pixel), *is_kept = sieve_proposals(b, op, boxes, pixel);

    const Dim *length = extent(ranking, 1);
    Shape extents = shape_with(shape(ranking), 1, dim_plus(length, 1)), at = shape_indices(extents, 0);
    const Expr *any =
        load_broadcast(build_reduce_axes(b, EXPR_MAX, shape(is_kept), 1U << 1, load_element(is_kept)), extents);
    const Expr *is_listed =
        expr_guard(expr_less(at.dims[1], length), expr_load(is_kept, at), expr_eq(any, expr_like(any, 0)));
    Position row = kept_row(b, op, build_map(b, extents, is_listed));
    const Expr *is_real = expr_lt(row.at[1], expr_dim(length));
    const Expr *score = load_from(scores, (Position){{row.at[0], load_from(ranking, row)}}),
               *zero = expr_like(score, 0);
    set_lowered(b, op, 1, build_map(b, SHAPE(extent(result(op, 0), 0)), expr_guard(is_real, score, zero)));
    row.at[2] = expr_dim(result_indices(op).dims[1]);
    return map_result(b, op, expr_guard(is_real, load_from(boxes, row), zero));
}

#define DETECTIONS "score_threshold:real nms_top_k:int keep_top_k:int background_label:int=0 normalized:bool=true"
OP(NMS, "pd_op.nms", "x", "threshold:real=1", "out", infer_nms, lower_nms)
OP(MULTICLASS_NMS3, "pd_op.multiclass_nms3", "bboxes scores rois_num?", DETECTIONS " nms_threshold:real=0.3 nms_eta:real=1", "out index nms_rois_num", infer_detections, lower_multiclass_nms)
OP(MATRIX_NMS, "pd_op.matrix_nms", "bboxes scores", DETECTIONS " post_threshold:real=0 use_gaussian:bool=false gaussian_sigma:real=2", "out index roisnum", infer_detections, lower_matrix_nms)
OP(GENERATE_PROPOSALS, "pd_op.generate_proposals", "scores bbox_deltas im_shape anchors variances", "pre_nms_top_n:int post_nms_top_n:int nms_thresh:real min_size:real eta:real=1 pixel_offset:bool=true", "rpn_rois rpn_roi_probs rpn_rois_num", infer_proposals, lower_proposals)
