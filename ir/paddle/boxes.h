// What the detection ops share. A box is four numbers: the left, top, right and bottom.
#pragma once

#include "ir/paddle/elementwise.h"
#include "ir/paddle/indexing.h"

// Each pair is along the width and along the height.
typedef struct {
    const Expr *low[2], *high[2];
} Box;
typedef struct {
    const Expr *centre[2], *size[2];
} Centred;

// Four numbers along the last axis; `position` gives the others.
void load_four(Value *tensor, Position position, const Expr *numbers[4]);
Box load_box(Value *boxes, Position position);
// Number `index` of the four.
const Expr *box_side(Box box, const Dim *index);

// `pixel` is what a box gains in size by including the pixels of its far sides: 1, or 0 for plain coordinates.
Centred centred_of(Box box, double pixel);
Box box_of(Centred centred, double pixel);
// That of a box turned inside out is 0.
const Expr *box_area(Box box, double pixel);
// Intersection over union.
const Expr *box_overlap(Box a, Box b, double pixel);
// Moves the centre by the first two `deltas` times the size, and scales the size by the exponentials of the others.
Centred apply_deltas(Centred anchor, const Expr *const deltas[4]);

// For a sieve over rows of boxes: the overlap of the box being decided with the earlier one.
const Expr *overlap_with_rival(Value *boxes, double pixel);
// The places of the best `limit` candidates of each row, or of all if that is negative. Shorter rows end in -1.
Value *rank_by_score(Builder *b, Value *scores, const Expr *is_candidate, int64_t limit);

// The operand must hold floats, and have the extents `leading` and then 4.
MUST_CHECK bool require_boxes(Op *op, int index, Shape leading);
// The operand, which may be absent, says how many boxes each image has. This gives the number of images.
MUST_CHECK bool count_images(Op *op, int index, const Dim **images);
// The image that each of the `total` boxes belongs to, by such an operand.
Value *build_images_of_boxes(Builder *b, const Op *op, int index, const Dim *total);
