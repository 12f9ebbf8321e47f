// The suppression of boxes that overlap.
#include "ir/paddle/boxes.h"

enum { BOXES, SCORES, MOST_KEPT, OVERLAP_LIMIT, SCORE_LIMIT };

static bool infer_suppression(Op *op) {
    for (int i = MOST_KEPT; i <= SCORE_LIMIT; i++)
        if (operand(op, i) && !require_one_element(op, i))
            return false;
    return require_rank(op, SCORES, 3, 3) && require_same_dtype(op, operand(op, BOXES), operand(op, SCORES)) &&
           require_boxes(op, BOXES, shape_drop(shape(operand(op, SCORES)), 1U << 1)) &&
           set_result(op, 0, DT_I64, SHAPE(late_extent(result(op, 0), 0), constant(op, 3)));
}

static const Expr *number_or_zero(const Op *op, int index, DType type) {
    return expr_cast(operand(op, index) ? load_scalar(operand(op, index)) : expr_zero(op->module, type), type);
}

// A box is any two opposite corners, or else its centre and its size.
static Box box_at(const Op *op, Position position) {
    Box given = load_box(operand(op, BOXES), position), box;
    for (int i = 0; i < 2; i++) {
        bool is_centred = has_flag(op, "center_point_box");
        const Expr *half = times(given.high[i], 0.5);
        box.low[i] = is_centred ? expr_sub(given.low[i], half) : expr_min(given.low[i], given.high[i]);
        box.high[i] = is_centred ? expr_add(given.low[i], half) : expr_max(given.low[i], given.high[i]);
    }
    return box;
}

// Each row of the result is an image, a class and a box.
static Value *lower_suppression(Builder *b, Op *op) {
    Value *scores = operand(op, SCORES);
    DType real = dtype_computed(dtype(scores));
    const Expr *is_candidate = operand(op, SCORE_LIMIT)
                                   ? expr_lt(number_or_zero(op, SCORE_LIMIT, real), load_element(scores))
                                   : expr_true(b->module);
    Value *ranking = rank_by_score(b, scores, is_candidate, -1);
    Shape sides = shape_join(shape(ranking), SHAPE(constant(op, 4))), at = shape_indices(sides, 0);
    const Expr *place = load_element(ranking), *most = number_or_zero(op, MOST_KEPT, DT_I64);
    Position source = {{expr_dim(at.dims[0]), expr_max(place, expr_like(place, 0))}};
    Value *boxes = build_map(b, sides, box_side(box_at(op, source), at.dims[3]));
    const Expr *overlaps = expr_lt(number_or_zero(op, OVERLAP_LIMIT, real), overlap_with_rival(boxes, 0));
    Value *is_kept = build_sieve(b, shape(ranking), expr_and(above(place, -1), above(most, 0)),
                                 expr_or(overlaps, expr_le(most, expr_result(b->module, DT_I64))));
    const Expr *offset = load_element(build_selection(b, is_kept, extent(result(op, 0), 0)));
    const Expr *columns[] = {coordinate_of(offset, shape(ranking), 0), coordinate_of(offset, shape(ranking), 1),
                             load_item(build_flat(b, ranking), offset)};
    return map_result(b, op, pick_option(result_indices(op).dims[1], COUNT(columns), columns));
}

OP(ONNX_SUPPRESSION, "onnx.NonMaxSuppression", "boxes scores max_output_boxes_per_class? iou_threshold? score_threshold?", "center_point_box:int=0", "selected_indices", infer_suppression, lower_suppression)
