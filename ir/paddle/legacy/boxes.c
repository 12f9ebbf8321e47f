// The ops of PaddleDetection before 2.0 that pd_op lacks. They tell the boxes of a batch's images apart by LoD, so
// those that must are for one image.
#include "ir/paddle/legacy/translator.h"

#include <math.h>

static Value *extent_along(Translator *t, Value *x, int axis) {
    return make(t, "slice %v [%d] [%d] axes=[0]", make(t, "shape64 %v", x), axis, axis + 1);
}

// The corners of the anchors of the first cell, [anchor, 4].
static Value *first_anchors(Translator *t, const double strides[2]) {
    Attrs sizes = numbers_attribute(t, "anchor_sizes", -1), ratios = numbers_attribute(t, "aspect_ratios", -1);
    Attr corners = {.kind = ATTR_LIST};
    double offset = real_attribute(t, "offset", 0.5);
    if ((int64_t)sizes.count * ratios.count > INT16_MAX)
        refuse(t, "it has more than %d anchors in a cell", INT16_MAX);
    for (int i = 0; !t->has_failed && i < 4 * sizes.count * ratios.count; i++) {
        double ratio = attr_number(&ratios.items[i / 4 / sizes.count]), stride = strides[i % 2];
        double width = round(sqrt(strides[0] * strides[1] / ratio));
        double side = attr_number(&sizes.items[i / 4 % sizes.count]) / stride * (i % 2 ? round(width * ratio) : width);
        PUSH(&t->module->arena, corners.list,
             (Attr){.kind = ATTR_REAL, .real = offset * (stride - 1) + (i % 4 < 2 ? -0.5 : 0.5) * (side - 1)});
    }
    return make(t, "assign_value shape=[%d,4] values=%a", corners.list.count / 4, &corners);
}

void translate_anchors(Translator *t, const Recipe *recipe) {
    const Attr *given = numbers_attribute(t, "stride", 2).items, *v = numbers_attribute(t, "variances", 4).items;
    double x = attr_number(given), y = attr_number(given + 1);
    Value *anchors = first_anchors(t, (double[]){x, y});
    for (int axis = 3; axis >= 2; axis--, x = 0) {
        Value *cells = make(t, "arange 0 %v 1", extent_along(t, input(t, "Input"), axis));
        cells = make(t, x ? "reshape %v [-1,1,1]" : "reshape %v [-1,1,1,1]", make(t, "cast %v dtype=float32", cells));
        Value *shift = make(t, "assign_value shape=[4] values=[%f,%f,%f,%f]", x, x ? 0 : y, x, x ? 0 : y);
        anchors = make(t, "add %v %v", anchors, make(t, "multiply %v %v", cells, shift));
    }
    Value *variances = make(t, "assign_value shape=[4] values=[%a,%a,%a,%a]", v, v + 1, v + 2, v + 3);
    set_output(t, "Anchors", anchors);
    set_output(t, "Variances", make(t, "expand_as %v %v", variances, anchors));
}

// Its height, its width, and the scale by which it was resized.
static Value *image_info(Translator *t) {
    Value *info = input(t, "ImInfo");
    make_op(t, "assert %v message=%s", make(t, "equal %v 1", extent_along(t, info, 0)),
            "this model tells the boxes of its images apart by LoD, so irc runs it on one image at a time");
    return info;
}

void translate_box_clip(Translator *t, const Recipe *recipe) {
    Value *info = make(t, "reshape %v [-1]", image_info(t));
    Value *sizes = make(t, "divide %v %v", make(t, "gather %v [1,0,1,0] 0", info), make(t, "gather %v [2] 0", info));
    Value *ends = make(t, "scale %v 1 bias=-1", make(t, "floor %v", make(t, "scale %v 1 bias=0.5", sizes)));
    set_output(t, "Output", make(t, "relu %v", make(t, "minimum %v %v", input(t, "Input"), ends)));
}

void translate_first_proposals(Translator *t, const Recipe *recipe) {
    if (real_attribute(t, "min_size", 0) > 1)
        refuse(t, "a 'min_size' above 1, which this version measures in the image before its resize, is not supported");
    Value *sizes = make(t, "slice %v [0] [2] axes=[1]", image_info(t));
    op_set_operand(follow(t, recipe), 2, sizes);
}

void translate_collect_proposals(Translator *t, const Recipe *recipe) {
    Value *scores = make(t, "reshape %v [-1]", make(t, "concat %V 0", inputs(t, "MultiLevelScores")));
    Value *order = result_at(make_op(t, "argsort %v descending=true stable=true", scores), 1);
    order = make(t, "slice %v [0] [%l] axes=[0]", order, integer_attribute(t, "post_nms_topN", 0));
    set_output(t, "FpnRois", make(t, "gather %v %v 0", make(t, "concat %V 0", inputs(t, "MultiLevelRois")), order));
    FOR_ALL (counts, inputs(t, "MultiLevelRoIsNum"))
        make_op(t, "assert %v message=%s", make(t, "equal %v 1", extent_along(t, *counts, 0)),
                "irc collects the proposals of one image at a time");
    set_output(t, "RoisNum", make(t, "shape %v", order));
}

// Where it finds nothing, the first version gives [[-1]].
void translate_first_nms(Translator *t, const Recipe *recipe) {
    Value *found = result(follow(t, recipe), 0);
    Op *choice = build_op_on(&t->b, OP_IF, make(t, "is_empty %v", found));
    Builder outside = t->b;
    for (int side = 0; side < 2; side++) {
        t->b.block = op_add_block(choice);
        const char *type = dtype_name(variable_in(t, INPUT, "BBoxes")->type.dtype);
        build_op_on(&t->b, OP_YIELD, side ? found : make(t, "full shape=[1,1] value=-1 dtype=%s", type));
    }
    t->b = outside;
    set_output(t, "Out", result_at(choice, 0));
}
