// Ops that make boxes, decode them or share them out.
#include "ir/paddle/boxes.h"

typedef VEC(double) Reals;

static double f32_item(const Op *op, const char *name, int index) {
    return (float)attr_number(attr_item(op, name, index));
}

// Four numbers of an attribute.
static void four_of(const Op *op, const char *name, const Expr *like, const Expr *numbers[4]) {
    for (int i = 0; i < 4; i++)
        numbers[i] = expr_like(like, f32_item(op, name, i));
}

// A table with a width and a height in each row.
static Value *build_sizes(Builder *b, Reals sizes) {
    DimPool *pool = &b->module->dims;
    return build_constant(b, tensor_type(DT_F64, SHAPE(dim_constant(pool, sizes.count / 2), dim_constant(pool, 2))),
                          sizes.items);
}

static const Expr *real_of(const Op *op, const Dim *dim) {
    return expr_dim_as(dtype_computed(dtype(operand(op, 0))), dim);
}

// 1 comes first, and none comes twice.
static Reals aspect_ratios(const Op *op) {
    Arena *arena = &op->module->arena;
    Reals ratios = {0};
    PUSH(arena, ratios, 1);
    for (int i = 0; i < attr_count(op, "aspect_ratios"); i++) {
        double ratio = f32_item(op, "aspect_ratios", i);
        bool is_new = true;
        FOR_EACH (known, ratios)
            is_new &= !(fabs(ratio - *known) < 1e-6);
        if (is_new)
            PUSH(arena, ratios, ratio);
        if (is_new && attr_bool(op, "flip"))
            PUSH(arena, ratios, (float)(1 / ratio));
    }
    return ratios;
}

// For each least size, a box of each ratio and a larger square, which comes second or last.
static Reals prior_sizes(const Op *op) {
    Arena *arena = &op->module->arena;
    Reals ratios = aspect_ratios(op), sizes = {0};
    int square_after = attr_bool(op, "min_max_aspect_ratios_order") ? 0 : ratios.count - 1;
    for (int i = 0; i < attr_count(op, "min_sizes"); i++) {
        double least = f32_item(op, "min_sizes", i);
        for (int j = 0; j < ratios.count; j++) {
            PUSH(arena, sizes, least * sqrt(ratios.items[j]));
            PUSH(arena, sizes, least / sqrt(ratios.items[j]));
            for (int side = 0; side < 2 && j == square_after && attr_count(op, "max_sizes"); side++)
                PUSH(arena, sizes, sqrt(least * f32_item(op, "max_sizes", i)));
        }
    }
    return sizes;
}

static bool infer_prior_box(Op *op) {
    const Value *features = operand(op, 0);
    int least = attr_count(op, "min_sizes"), most = attr_count(op, "max_sizes");
    if (!least || (most && most != least))
        return op_error(op, "it has %d 'min_sizes' and %d 'max_sizes'", least, most);
    if (attr_count(op, "variances") != 4)
        return op_error(op, "attribute 'variances' must have 4 elements, not %d", attr_count(op, "variances"));
    if (!require_rank(op, 0, 4, 4) || !require_real(op, 0) || !require_rank(op, 1, 4, 4))
        return false;
    Shape extents =
        SHAPE(extent(features, 2), extent(features, 3), constant(op, prior_sizes(op).count / 2), constant(op, 4));
    return set_result(op, 0, dtype(features), extents) && set_result(op, 1, dtype(features), extents);
}

static Value *lower_prior_box(Builder *b, Op *op) {
    Value *sizes = build_sizes(b, prior_sizes(op));
    Shape at = result_indices(op);
    double steps[] = {f32_attr(op, "step_w"), f32_attr(op, "step_h")};
    const Expr *image[2], *variances[4];
    Centred prior;
    for (int i = 0; i < 2; i++) {
        image[i] = real_of(op, extent(operand(op, 1), 3 - i));
        const Expr *step = steps[0] != 0 && steps[1] != 0
                               ? expr_like(image[i], steps[i])
                               : expr_div(image[i], real_of(op, extent(operand(op, 0), 3 - i)));
        prior.centre[i] = expr_div(expr_mul(plus(real_of(op, at.dims[1 - i]), f32_attr(op, "offset")), step), image[i]);
        prior.size[i] =
            expr_div(expr_cast(expr_load(sizes, SHAPE(at.dims[2], constant(op, i))), step->dtype), image[i]);
    }
    const Expr *side = box_side(box_of(prior, 0), at.dims[3]);
    four_of(op, "variances", side, variances);
    set_lowered(b, op, 1, map_result(b, op, pick_option(at.dims[3], 4, variances)));
    return map_result(b, op, attr_bool(op, "clip") ? clamp(side, 0, 1) : side);
}

static bool encodes(const Op *op) { return attr_is(op, "code_type", "encode_center_size"); }

// The axis of the result that runs over the priors.
static int prior_axis(const Op *op) { return encodes(op) || attr_int(op, "axis") == 0; }

static bool infer_box_coder(Op *op) {
    const Value *priors = operand(op, 0), *targets = operand(op, 2);
    if (attr_int(op, "axis") != 0 && attr_int(op, "axis") != 1)
        return op_error(op, "attribute 'axis' is %ld, but must be 0 or 1", attr_int(op, "axis"));
    if (attr_count(op, "variance") && (operand(op, 1) || attr_count(op, "variance") != 4))
        return op_error(op, "attribute 'variance' must have 4 elements, or none where 'prior_box_var' is given");
    if (!require_rank(op, 0, 2, 2) || !require_rank(op, 2, 3 - encodes(op), 3 - encodes(op)))
        return false;
    Shape pairs = shape_with(shape_range(shape(targets), 0, 2), prior_axis(op), extent(priors, 0));
    return require_boxes(op, 0, SHAPE(extent(priors, 0))) &&
           (!operand(op, 1) || require_boxes(op, 1, SHAPE(extent(priors, 0)))) &&
           require_boxes(op, 2, shape_range(pairs, 0, 2 - encodes(op))) &&
           set_result(op, 0, dtype(targets), shape_join(pairs, SHAPE(constant(op, 4))));
}

static Value *lower_box_coder(Builder *b, Op *op) {
    Shape at = result_indices(op);
    double pixel = !attr_bool(op, "box_normalized");
    Position in_priors = position_of(SHAPE(at.dims[prior_axis(op)])), in_targets = position_of(at);
    Centred prior = centred_of(load_box(operand(op, 0), in_priors), pixel);
    const Expr *one = expr_like(prior.size[0], 1), *variances[4] = {one, one, one, one}, *deltas[4];
    if (operand(op, 1))
        load_four(operand(op, 1), in_priors, variances);
    else if (attr_count(op, "variance"))
        four_of(op, "variance", one, variances);
    if (!encodes(op)) {
        load_four(operand(op, 2), in_targets, deltas);
        for (int i = 0; i < 4; i++)
            deltas[i] = expr_mul(variances[i], deltas[i]);
        return map_result(b, op, box_side(box_of(apply_deltas(prior, deltas), pixel), at.dims[2]));
    }
    Centred target =
        centred_of(load_box(operand(op, 2), in_targets), 0); // unlike a prior's, its centre ignores `pixel`
    for (int i = 0; i < 2; i++) {
        deltas[i] = expr_div(expr_sub(target.centre[i], prior.centre[i]), prior.size[i]);
        deltas[2 + i] = expr_log(expr_abs(expr_div(plus(target.size[i], pixel), prior.size[i])));
    }
    return map_result(b, op, expr_div(pick_option(at.dims[2], 4, deltas), pick_option(at.dims[2], 4, variances)));
}

// Each anchor has these channels and then one for each class. With `iou_aware`, one more for each anchor comes first.
enum { YOLO_CENTRE = 0, YOLO_SIZE = 2, YOLO_CONFIDENCE = 4, YOLO_CLASSES = 5 };

static bool infer_yolo_box(Op *op) {
    const Value *x = operand(op, 0);
    int anchors = attr_count(op, "anchors") / 2;
    const Dim *classes = constant(op, attr_int(op, "class_num"));
    misdeclared(op)->dtypes = (uint32_t)(dtype(x) != DT_F32) << 1; // Paddle declares the scores as its default, f32
    if (!anchors || attr_count(op, "anchors") % 2)
        return op_error(op, "attribute 'anchors' must hold pairs of a width and a height");
    if (!require_rank(op, 0, 4, 4) || !require_real(op, 0) || !require_indices(op, 1) ||
        !require_extents(op, SHAPE(classes)))
        return false;
    const Dim *boxes = dim_times(dim_mul(extent(x, 2), extent(x, 3)), anchors);
    return require_shape(op, 1, SHAPE(extent(x, 0), constant(op, 2))) &&
           require_equal(op, extent(x, 1),
                         dim_times(dim_plus(classes, YOLO_CLASSES + attr_bool(op, "iou_aware")), anchors),
                         "the input has {0} channels, but the anchors and classes need {1}") &&
           set_result(op, 0, dtype(x), SHAPE(extent(x, 0), boxes, constant(op, 4))) &&
           set_result(op, 1, dtype(x), SHAPE(extent(x, 0), boxes, classes));
}

// `cell` is a position along the batch, the anchors, the height and the width.
static const Expr *yolo_entry(const Op *op, Shape cell, const Dim *entry) {
    int64_t first = attr_bool(op, "iou_aware") ? attr_count(op, "anchors") / 2 : 0;
    const Dim *own = dim_plus(dim_times(cell.dims[1], YOLO_CLASSES + attr_int(op, "class_num")), first);
    return expr_widen(expr_load(operand(op, 0), shape_with(cell, 1, dim_add(own, entry))));
}

static Box yolo_box_at(Builder *b, const Op *op, Shape cell) {
    Reals sizes = {0};
    FOR_EACH (size, attr_find(op, "anchors")->list)
        PUSH(&b->module->arena, sizes, attr_number(size));
    Value *anchors = build_sizes(b, sizes);
    double spread = f32_attr(op, "scale_x_y");
    const Expr *image[2];
    Centred found;
    for (int i = 0; i < 2; i++) {
        const Expr *cells = real_of(op, extent(operand(op, 0), 3 - i));
        image[i] = expr_cast(expr_load(operand(op, 1), SHAPE(cell.dims[0], constant(op, 1 - i))), cells->dtype);
        const Expr *within =
            plus(times(sigmoid(yolo_entry(op, cell, constant(op, YOLO_CENTRE + i))), spread), (1 - spread) / 2);
        const Expr *anchor = expr_cast(expr_load(anchors, SHAPE(cell.dims[1], constant(op, i))), cells->dtype);
        const Expr *size = expr_mul(expr_exp(yolo_entry(op, cell, constant(op, YOLO_SIZE + i))), anchor);
        found.centre[i] = expr_div(expr_mul(expr_add(real_of(op, cell.dims[3 - i]), within), image[i]), cells);
        found.size[i] = expr_div(expr_mul(size, image[i]), times(cells, (double)attr_int(op, "downsample_ratio")));
    }
    Box box = box_of(found, 0);
    for (int i = 0; i < 2 && attr_bool(op, "clip_bbox"); i++) {
        box.low[i] = expr_max(box.low[i], expr_like(image[i], 0));
        box.high[i] = expr_min(box.high[i], plus(image[i], -1));
    }
    return box;
}

// A cell of too little confidence gives zeros.
static Value *lower_yolo_box(Builder *b, Op *op) {
    Value *x = operand(op, 0);
    Shape cells = shape_with(shape(x), 1, constant(op, attr_count(op, "anchors") / 2)), cell = shape_indices(cells, 0);
    const Expr *confidence = sigmoid(yolo_entry(op, cell, constant(op, YOLO_CONFIDENCE))),
               *zero = expr_like(confidence, 0);
    if (attr_bool(op, "iou_aware")) {
        double share = f32_attr(op, "iou_aware_factor");
        confidence = expr_mul(expr_binary(EXPR_POW, confidence, expr_like(zero, 1 - share)),
                              expr_binary(EXPR_POW, sigmoid(expr_load(x, cell)), expr_like(zero, share)));
    }
    confidence = load_element(build_map(b, cells, confidence));
    const Expr *is_weak = below(confidence, f32_attr(op, "conf_thresh"));
    const Dim *classes = constant(op, attr_int(op, "class_num")), *sides = constant(op, 4);
    const Expr *score =
        expr_mul(confidence, sigmoid(yolo_entry(op, cell, dim_plus(dim_index(4, classes), YOLO_CLASSES))));
    set_lowered(b, op, 1, build_map(b, shape_join(cells, SHAPE(classes)), expr_select(is_weak, zero, score)));
    const Expr *side = box_side(yolo_box_at(b, op, cell), dim_index(4, sides));
    return build_map(b, shape_join(cells, SHAPE(sides)), expr_select(is_weak, zero, side));
}

static bool infer_distribute_proposals(Op *op) {
    const Value *boxes = operand(op, 0);
    int64_t first = attr_int(op, "min_level"), last = attr_int(op, "max_level");
    const Dim *images;
    if (first < 0 || last < first || last - first >= MAX_RANK)
        return op_error(op, "the levels run from %ld to %ld, but there must be 1 to %d, none negative", first, last,
                        MAX_RANK);
    if (!require_rank(op, 0, 2, 2) || !require_boxes(op, 0, SHAPE(extent(boxes, 0))) || !count_images(op, 1, &images))
        return false;
    for (int which = 0; which < 2 && result(op, which); which++) {
        begin_list(result(op, which));
        for (int i = 0; i <= last - first; i++)
            add_list_item(result(op, which), which ? DT_I32 : dtype(boxes),
                          which ? SHAPE(images) : SHAPE(late_extent(result(op, 0), i), constant(op, 4)));
    }
    return set_result(op, 2, DT_I32, SHAPE(extent(boxes, 0), constant(op, 1)));
}

// For each box, its level counted from the first. A box twice as long is a level higher.
static Value *build_levels(Builder *b, const Op *op) {
    Shape boxes = SHAPE(extent(operand(op, 0), 0));
    Box box = load_box(operand(op, 0), position_of(shape_indices(boxes, 0)));
    const Expr *side = expr_sqrt(box_area(box, attr_bool(op, "pixel_offset")));
    const Expr *doublings =
        expr_unary(EXPR_LOG2, plus(expr_div(side, expr_like(side, (double)attr_int(op, "refer_scale"))), 1e-6));
    const Expr *level = expr_cast(expr_floor(plus(doublings, (double)attr_int(op, "refer_level"))), DT_I64);
    double first = (double)attr_int(op, "min_level");
    return build_map(b, boxes, plus(clamp(level, first, (double)attr_int(op, "max_level")), -first));
}

static Value *lower_distribute_proposals(Builder *b, Op *op) {
    Value *levels = build_levels(b, op), *images = build_images_of_boxes(b, op, 1, extent(levels, 0));
    Shape in_count = shape_indices(shape(levels), 1);
    for (int i = 0; i < result(op, 0)->items.count; i++) {
        Shape extents = shape(result(op, 0)->items.items[i]);
        const Expr *level = expr_constant(b->module, DT_I64, (Scalar){i});
        Value *is_here = build_map(b, shape(levels), expr_eq(load_element(levels), level));
        const Expr *row = load_element(build_selection(b, is_here, extents.dims[0]));
        set_lowered_item(result(op, 0), i,
                         build_map(b, extents, load_picked(operand(op, 0), shape_indices(extents, 0), 0, row)));
        if (!result(op, 1))
            continue;
        Shape batch = shape(result(op, 1)->items.items[i]);
        const Expr *is_own = expr_eq(expr_load(images, in_count), expr_dim(dim_index(0, batch.dims[0])));
        const Expr *one_if_counted = expr_cast(expr_and(is_own, expr_load(is_here, in_count)), DT_I32);
        set_lowered_item(result(op, 1), i, build_reduce(b, EXPR_ADD, batch, shape(levels), one_if_counted));
    }
    set_lowered(b, op, 2, build_sort(b, build_sort(b, levels))); // the order of an order is its inverse
    return result(op, 0);
}

OP(PRIOR_BOX, "pd_op.prior_box", "input image", "min_sizes:reals max_sizes:reals=[] aspect_ratios:reals=[] variances:reals flip:bool=true clip:bool=true step_w:real=0 step_h:real=0 offset:real=0.5 min_max_aspect_ratios_order:bool=false", "out var", infer_prior_box, lower_prior_box)
OP(BOX_CODER, "pd_op.box_coder", "prior_box prior_box_var? target_box", "code_type:encode_center_size|decode_center_size=encode_center_size box_normalized:bool=true axis:int=0 variance:reals=[]", "output_box", infer_box_coder, lower_box_coder)
OP(YOLO_BOX, "pd_op.yolo_box", "x img_size", "anchors:ints class_num:int=1 conf_thresh:real=0.01 downsample_ratio:int=32 clip_bbox:bool=true scale_x_y:real=1 iou_aware:bool=false iou_aware_factor:real=0.5", "boxes scores", infer_yolo_box, lower_yolo_box)
OP(DISTRIBUTE_FPN_PROPOSALS, "pd_op.distribute_fpn_proposals", "fpn_rois rois_num?", "min_level:int max_level:int refer_level:int refer_scale:int pixel_offset:bool=true", "multi_fpn_rois multi_level_rois_num restore_index", infer_distribute_proposals, lower_distribute_proposals)
