#include "ir/paddle/boxes.h"

void load_four(Value *tensor, Position position, const Expr *numbers[4]) {
    Module *module = module_of(tensor);
    for (int i = 0; i < 4; i++) {
        position.at[rank(tensor) - 1] = expr_dim(dim_constant(&module->dims, i));
        numbers[i] = expr_widen(load_from(tensor, position));
    }
}

Box load_box(Value *boxes, Position position) {
    const Expr *sides[4];
    load_four(boxes, position, sides);
    return (Box){{sides[0], sides[1]}, {sides[2], sides[3]}};
}

const Expr *box_side(Box box, const Dim *index) {
    return pick_option(index, 4, (const Expr *[]){box.low[0], box.low[1], box.high[0], box.high[1]});
}

Centred centred_of(Box box, double pixel) {
    Centred centred;
    for (int i = 0; i < 2; i++) {
        centred.size[i] = plus(expr_sub(box.high[i], box.low[i]), pixel);
        centred.centre[i] = expr_add(box.low[i], times(centred.size[i], 0.5));
    }
    return centred;
}

Box box_of(Centred centred, double pixel) {
    Box box;
    for (int i = 0; i < 2; i++) {
        box.low[i] = expr_sub(centred.centre[i], times(centred.size[i], 0.5));
        box.high[i] = plus(expr_add(centred.centre[i], times(centred.size[i], 0.5)), -pixel);
    }
    return box;
}

static const Expr *is_inside_out(Box box) {
    return expr_or(expr_lt(box.high[0], box.low[0]), expr_lt(box.high[1], box.low[1]));
}

const Expr *box_area(Box box, double pixel) {
    Centred centred = centred_of(box, pixel);
    return expr_select(is_inside_out(box), expr_like(box.low[0], 0), expr_mul(centred.size[0], centred.size[1]));
}

const Expr *box_overlap(Box a, Box b, double pixel) {
    Box both;
    for (int i = 0; i < 2; i++) {
        both.low[i] = expr_max(a.low[i], b.low[i]);
        both.high[i] = expr_min(a.high[i], b.high[i]);
    }
    const Expr *shared = box_area(both, pixel);
    const Expr *either = expr_sub(expr_add(box_area(a, pixel), box_area(b, pixel)), shared);
    return expr_select(is_inside_out(both), shared, expr_div(shared, either));
}

Centred apply_deltas(Centred anchor, const Expr *const deltas[4]) {
    for (int i = 0; i < 2; i++) {
        anchor.centre[i] = expr_add(expr_mul(deltas[i], anchor.size[i]), anchor.centre[i]);
        anchor.size[i] = expr_mul(expr_exp(deltas[2 + i]), anchor.size[i]);
    }
    return anchor;
}

bool require_boxes(Op *op, int index, Shape leading) {
    return require_real(op, index) && require_same_dtype(op, operand(op, 0), operand(op, index)) &&
           require_shape(op, index, shape_join(leading, SHAPE(constant(op, 4))));
}

bool count_images(Op *op, int index, const Dim **images) {
    *images = operand(op, index) ? element_count(operand(op, index)) : constant(op, 1);
    return !operand(op, index) || (require_indices(op, index) && require_rank(op, index, 1, 1));
}

// Each element depends on the check of the counts, which keeps that alive. A GPU goes on after a failed check, so the
// images stay in range even then.
Value *build_images_of_boxes(Builder *b, const Op *op, int index, const Dim *total) {
    Value *counts = operand(op, index);
    const Expr *wanted = expr_dim(total);
    if (!counts)
        return build_map(b, SHAPE(total), expr_like(wanted, 0));
    const Expr *sum = build_total_length(b, op, counts);
    const Expr *last = expr_dim(dim_plus(extent(counts, 0), -1));
    const Expr *image = expr_min(load_element(build_owners(b, counts, total)), last);
    Value *checked = build_map(b, (Shape){0},
                               expr_require(expr_eq(sum, wanted), sum, wanted,
                                            failure(op, "the images are said to have {0} boxes, but there are {1}")));
    return build_map(b, SHAPE(total), expr_select(expr_eq(load_scalar(checked), wanted), image, expr_like(image, 0)));
}
