// What each Paddle 2 op is in pd_op. One that has no row here has kept its name, and those of its fields.
#include "ir/paddle/legacy/translator.h"

static void translate_feed(Translator *t, const Recipe *recipe) {
    const Variable *variable = variable_in(t, OUTPUT, "Out");
    take(t, INPUT, "X");
    if (variable->levels_of_sequences > 1)
        refuse(t, "'%s' holds sequences of sequences (LoD level 2), which are not supported", variable->name);
    Value *value = make(t, "feed name=%s col=%l", variable->name, integer_attribute(t, "col", 0));
    value->declared = &variable->type;
    set_output(t, "Out", value);
}

static void translate_fetch(Translator *t, const Recipe *recipe) {
    make_op(t, "fetch %v name=%s col=%l", input(t, "X"), variable_in(t, INPUT, "X")->name,
            integer_attribute(t, "col", -1));
}

static void translate_copy(Translator *t, const Recipe *recipe) {
    set_output(t, "Out", input(t, take(t, INPUT, "In") ? "In" : "X"));
    FOR_EACH (field, t->op.fields)
        field->is_taken = true;
}

// The operand of lower rank starts at `axis` of the other, and is converted to the dtype of X.
static void translate_binary(Translator *t, const Recipe *recipe) {
    Type types[] = {variable_in(t, INPUT, "X")->type, variable_in(t, INPUT, "Y")->type};
    Value *operands[] = {input(t, "X"), input(t, "Y")};
    int lower = types[1].shape.rank <= types[0].shape.rank;
    int64_t axis = integer_attribute(t, "axis", -1), spare = types[!lower].shape.rank - types[lower].shape.rank;
    int64_t after = shape_equal(types[0].shape, types[1].shape) ? 0 : axis < 0 ? -1 - axis : spare - axis;
    if (after > spare || -after > types[lower].shape.rank)
        refuse(t, "axis %ld is out of range for ranks %d and %d", axis, types[0].shape.rank, types[1].shape.rank);
    for (; after && !t->has_failed; after += after < 0 ? 1 : -1)
        operands[lower] = make(t, after < 0 ? "squeeze %v [-1]" : "unsqueeze %v [-1]", operands[lower]);
    if (types[0].dtype && types[1].dtype && types[0].dtype != types[1].dtype)
        operands[1] = make(t, "cast %v dtype=%s", operands[1], dtype_name(types[0].dtype));
    set_output(t, "Out", make(t, module_text(t->module, "%s %%v %%v", recipe->name), operands[0], operands[1]));
}

static void translate_reduction(Translator *t, const Recipe *recipe) {
    Value *no_axes = integer_attribute(t, "reduce_all", false) ? make(t, "full_int_array value=[]") : NULL;
    bool is_sum = text_equal(recipe->name, "sum"); // which did not always widen an i32
    const char *mapping = "axis=AxisTensor|AxisTensorList|dim -out_dtype";
    if (is_sum)
        mapping = variable_in(t, OUTPUT, "Out")->type.dtype == DT_I32 ? "axis=dim dtype=2 -out_dtype"
                                                                      : "axis=dim dtype=out_dtype";
    Op *op = follow(t, &(Recipe){.name = recipe->name, .mapping = mapping});
    if (no_axes)
        op_set_operand(op, 1, no_axes);
}

// The code -1 is for the default.
static void translate_arg_extreme(Translator *t, const Recipe *recipe) {
    follow(t, &(Recipe){"", recipe->name, .mapping = integer_attribute(t, "dtype", -1) < 0 ? "-dtype" : ""});
}

static void translate_fill(Translator *t, const Recipe *recipe) {
    const Field *extents = take(t, ATTRIBUTE, "shape");
    bool is_computed = take(t, INPUT, "ValueTensor") || take(t, INPUT, "ShapeTensor") ||
                       take(t, INPUT, "ShapeTensorList") || (extents && extents->variables.count);
    follow(t, &(Recipe){.name = is_computed ? "full_with_tensor" : "full", .mapping = recipe->mapping});
}

static void translate_range(Translator *t, const Recipe *recipe) {
    set_word(follow(t, recipe), "dtype", dtype_name(variable_in(t, INPUT, "Start")->type.dtype));
}

// The first versions of these ops take indices that end in an axis of 1.
static void translate_on_column(Translator *t, const Recipe *recipe) {
    Value *indices = make(t, "flatten %v start_axis=-2 stop_axis=-1", input(t, take(t, INPUT, "Ids") ? "Ids" : "X"));
    op_set_operand(follow(t, recipe), 0, indices);
}

static Value *times_matrix(Translator *t, const char *left, const char *right, int64_t row_axes) {
    Value *x = input(t, left);
    if (input_rank(t, right) != 2 || integer_attribute(t, "y_num_col_dims", 1) != 1)
        refuse(t, "its input '%s' must be a matrix", right);
    if (input_rank(t, left) != row_axes + 1)
        x = make(t, "flatten %v start_axis=%l stop_axis=-1", x, row_axes);
    return make(t, "matmul %v %v", x, input(t, right));
}

static void translate_mul(Translator *t, const Recipe *recipe) {
    set_output(t, "Out", times_matrix(t, "X", "Y", integer_attribute(t, "x_num_col_dims", 1)));
}

static void translate_fc(Translator *t, const Recipe *recipe) {
    Value *y = times_matrix(t, "Input", "W", integer_attribute(t, "in_num_col_dims", 1));
    const char *activation = text_attribute(t, "activation_type", "");
    if (integer_attribute(t, "padding_weights", false) || (*activation && !text_equal(activation, "relu")))
        refuse(t, "padded weights, and activations other than relu, are not supported");
    if (take(t, INPUT, "Bias"))
        y = make(t, "add %v %v", y, make(t, "reshape %v [-1]", input(t, "Bias")));
    set_output(t, "Out", *activation ? make(t, "relu %v", y) : y);
}

static void translate_matmul(Translator *t, const Recipe *recipe) {
    Value *product = result(follow(t, recipe), 0);
    double alpha = real_attribute(t, "alpha", 1);
    if (alpha != 1)
        set_output(t, "Out", make(t, "scale %v %f", product, alpha));
}

static void translate_pow(Translator *t, const Recipe *recipe) {
    if (!take(t, INPUT, "FactorTensor")) {
        follow(t, recipe);
        return;
    }
    const char *type = dtype_name(variable_in(t, INPUT, "X")->type.dtype);
    Value *exponent = make(t, "cast %v dtype=%s", make(t, "reshape %v []", input(t, "FactorTensor")), type);
    take(t, ATTRIBUTE, "factor");
    set_output(t, "Out", make(t, "elementwise_pow %v %v", input(t, "X"), exponent));
}

static void translate_relu6(Translator *t, const Recipe *recipe) {
    follow(t,
           real_attribute(t, "threshold", 6) == 6 ? recipe : &(Recipe){"", "hardtanh", .mapping = "t_max=threshold"});
}

// The first versions give one answer for the whole tensor.
static void translate_whole_test(Translator *t, const Recipe *recipe) {
    Value *each = result(follow(t, recipe), 0);
    set_output(t, "Out", make(t, text_equal(recipe->name, "isfinite") ? "all %v []" : "any %v []", each));
}

static void translate_flatten(Translator *t, const Recipe *recipe) {
    int64_t axis = integer_attribute(t, "axis", 1);
    Value *x = make(t, "unsqueeze %v [0,-1]", input(t, "X")); // since either part may have no axes
    x = make(t, "flatten %v start_axis=0 stop_axis=%l", x, axis);
    set_output(t, "Out", make(t, "flatten %v start_axis=1 stop_axis=-1", x));
}

static void translate_split(Translator *t, const Recipe *recipe) {
    bool is_even = integer_attribute(t, "num", 0) > 0;
    follow(t, is_even ? &(Recipe){"", "split_with_num", .mapping = "axis=AxisTensor|axis|0 -sections >Out[]"} : recipe);
}

static void translate_triangle(Translator *t, const Recipe *recipe) {
    follow(t, &(Recipe){.name = integer_attribute(t, "lower", false) ? "tril" : "triu"});
}

static void translate_repeat(Translator *t, const Recipe *recipe) {
    static const Recipe by_tensor = {"", "repeat_interleave_with_tensor_index",
                                     .mapping = "repeats=RepeatsTensor|Repeats axis=dim"};
    follow(t, take(t, INPUT, "RepeatsTensor") ? &by_tensor : recipe);
}

static void translate_slice(Translator *t, const Recipe *recipe) {
    bool gives_array = variable_in(t, OUTPUT, "Out")->type.kind == TYPE_ARRAY;
    const char *of_element = "starts=StartsTensor|StartsTensorList|starts -EndsTensor -EndsTensorList -ends";
    if (variable_in(t, INPUT, "Input")->type.kind != TYPE_ARRAY) {
        follow(t, recipe);
        return;
    }
    take(t, ATTRIBUTE, "axes"), take(t, ATTRIBUTE, "infer_flags"), take(t, ATTRIBUTE, "decrease_axis");
    follow(t, &(Recipe){"", gives_array ? "slice_array" : "slice_array_dense",
                        .mapping = gives_array ? recipe->mapping : of_element});
}

// An operand of integers, which may be a list.
static Value *as_vector(Translator *t, Value *integers) {
    Values parts = {0},
           given = integers && defined_by(integers, OP_COMBINE) ? list_items(integers) : (Values){&integers, 1, 1};
    FOR_EACH (part, given)
        PUSH(&t->module->arena, parts, make(t, "cast %v dtype=int64", make(t, "reshape %v [-1]", *part)));
    return make(t, "concat %V 0", parts);
}

// With a negative step, an end of -1 is before the first element, not at the last. The op ends with its ends and steps.
static Value *follow_range(Translator *t, const Recipe *recipe, const char *steps) {
    Op *op = follow(t, recipe);
    Field *listed = take(t, ATTRIBUTE, steps); // which has -1 for a tensor
    Attrs items = attr_items(listed ? &listed->attr : NULL);
    int last = op->operands.count - 1;
    bool may_go_back = !items.count && attr_items(attr_find(op, "axes")).count;
    FOR_EACH (step, items)
        may_go_back |= step->integer < 0;
    if (!may_go_back)
        return result(op, 0);
    Builder here = t->b;
    t->b = builder_before(op);
    Value *ends = as_vector(t, operand(op, last - 1));
    Value *goes_back = make(t, "less_than %v 0", as_vector(t, operand(op, last)));
    Value *is_open = make(t, "logical_and %v %v", goes_back, make(t, "equal %v -1", ends));
    op_set_operand(op, last - 1, make(t, "where %v %v %v", is_open, make(t, "full_like %v %d", ends, INT32_MIN), ends));
    t->b = here;
    return result(op, 0);
}

static void translate_strided_slice(Translator *t, const Recipe *recipe) {
    Value *part = follow_range(t, recipe, "strides");
    const Field *dropped = take(t, ATTRIBUTE, "decrease_axis");
    if (dropped && dropped->attr.kind == ATTR_LIST && dropped->attr.list.count)
        set_output(t, "Out", make(t, "squeeze %v %a", part, &dropped->attr));
}

#define LISTED_VALUES "values=values|fp32_values|int32_values|int64_values|fp64_values|bool_values|fp16_values|[]"
#define SET_RANGE "starts=StartsTensorList|starts ends=EndsTensorList|ends steps=StepsTensorList|steps -dtype "

static void translate_set_value(Translator *t, const Recipe *recipe) {
    static const Recipe with_tensor = {"", "set_value_with_tensor", .mapping = SET_RANGE "values=ValueTensor -shape"};
    follow_range(t, take(t, INPUT, "ValueTensor") ? &with_tensor : recipe, "steps");
}

static void translate_array_write(Translator *t, const Recipe *recipe) {
    Values array = values_of(t, take(t, OUTPUT, "Out"));
    set_output(t, "Out", make(t, "array_write %V %v %v", array, input(t, "X"), input(t, "I")));
}

// To the first versions a scale gives only the size, from which they find the ratio.
static void translate_first_resize(Translator *t, const Recipe *recipe) {
    double scale = real_attribute(t, "scale", 0);
    Value *factor = optional_input(t, "Scale"), *size = NULL;
    if ((factor || scale > 0) && !take(t, INPUT, "OutSize") && !take(t, INPUT, "SizeTensor")) {
        int first = text_ends_with(text_attribute(t, "data_layout", ""), "C") ? 1 : 2;
        size = make(t, "shape %v", input(t, "X"));
        size = make(t, "slice %v [%d] [%d] axes=[0]", size, first, input_rank(t, "X") - 2 + first);
        if (!factor && scale <= INT16_MAX && scale == (int)scale) {
            size = make(t, "multiply %v %v", size, make(t, "full shape=[1] value=%d dtype=int32", (int)scale));
        } else {
            factor = factor ? factor : make(t, "full shape=[1] value=%f", scale);
            size = make(t, "cast %v dtype=int32",
                        make(t, "multiply %v %v", make(t, "cast %v dtype=float32", size), factor));
        }
    }
    Op *op = follow(t, recipe);
    if (size)
        op_set_operand(op, 1, size);
}

static void translate_pad2d(Translator *t, const Recipe *recipe) {
    bool is_last = text_equal(text_attribute(t, "data_format", ""), "NHWC");
    const char *mode = text_attribute(t, "mode", "constant");
    Value *pads = optional_input(t, "Paddings"); // top, bottom, left, right
    const Attr *given = pads ? NULL : numbers_attribute(t, "paddings", 4).items;
    if (pads)
        pads = make(t, "pad %v 0 paddings=[0,2]", make(t, "roll %v [2] axis=[0]", pads));
    else
        pads = make(t, "full_int_array value=[%a,%a,%a,%a,0,0]", given + 2, given + 3, given, given + 1);
    take(t, ATTRIBUTE, "paddings");
    Value *x = make(t, "unsqueeze %v [%d]", input(t, "X"), 2 - is_last);
    x = make(t, "pad3d %v %v mode=%s pad_value=%f data_format=%s", x, pads,
             text_equal(mode, "edge") ? "replicate" : mode, real_attribute(t, "pad_value", 0),
             is_last ? "NDHWC" : "NCDHW");
    set_output(t, "Out", make(t, "squeeze %v [%d]", x, 2 - is_last));
}

// x / (k + alpha * the sum of the squares in n channels around it) ^ beta
static void translate_lrn(Translator *t, const Recipe *recipe) {
    int64_t n = integer_attribute(t, "n", 5), before = (n - 1) / 2, after = n - 1 - before;
    bool is_last = text_equal(text_attribute(t, "data_format", ""), "NHWC");
    Value *x = input(t, "X"), *mean = make(t, "unsqueeze %v [1]", make(t, "square %v", x));
    mean = make(t, is_last ? "pad3d %v [%l,%l,0,0,0,0]" : "pad3d %v [0,0,0,0,%l,%l]", mean, before, after);
    mean = make(t, is_last ? "pool3d %v [1,1,%l] pooling_type=avg" : "pool3d %v [%l,1,1] pooling_type=avg", mean, n);
    Value *base = make(t, "scale %v %f bias=%f", make(t, "squeeze %v [1]", mean),
                       real_attribute(t, "alpha", 1e-4) * (double)n, real_attribute(t, "k", 2));
    set_output(t, "Out", make(t, "multiply %v %v", x, make(t, "pow %v y=%f", base, -real_attribute(t, "beta", 0.75))));
}

// The window of a global pool may be anything, such as -1.
static void translate_pool(Translator *t, const Recipe *recipe) {
    bool is_global = integer_attribute(t, "global_pooling", false), is_deep = strchr(recipe->name, '3');
    Value *window = is_global ? make(t, is_deep ? "full_int_array value=[1,1,1]" : "full_int_array value=[1,1]") : NULL;
    Op *op = follow(t, recipe);
    if (window)
        op_set_operand(op, 1, window);
}

static void translate_linear_quantiser(Translator *t, const Recipe *recipe) {
    int64_t bits = integer_attribute(t, "bit_length", 8);
    Op *op = follow(t, recipe);
    if (bits < 2 || bits > 32) {
        refuse(t, "attribute 'bit_length' is %ld, but must be from 2 to 32", bits);
    } else if (!attr_find(op, "qmax")) {
        set_int(op, "qmin", -((int64_t)1 << (bits - 1)));
        set_int(op, "qmax", ((int64_t)1 << (bits - 1)) - 1);
    }
}

#define SHAPE_GIVEN "shape=ShapeTensor|ShapeTensorList|shape"
#define RANGE_GIVEN "starts=StartsTensor|StartsTensorList|starts ends=EndsTensor|EndsTensorList|ends"
#define ONE_HOT "num_classes=depth_tensor|depth dtype==5 allow_out_of_range==false"
#define RESIZE "data_format=data_layout align_corners=align_corners|true "
#define RESIZE_V2 RESIZE "scale_tensor=Scale scale=scale"

// clang-format off
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#define DONE_BY(function) "", NULL, translate_##function
static const Recipe recipes[] = {
    {"feed",                         DONE_BY(feed)},
    {"fetch fetch_v2",               DONE_BY(fetch)},
    {"assign share_data memcpy memcpy_d2h memcpy_h2d print rnn_memory_helper moving_average_abs_max_scale", DONE_BY(copy)},
    {"conditional_block conditional_block_infer", DONE_BY(branch)},
    {"select_input",                 DONE_BY(select)},
    {"while",                        DONE_BY(while)},
    {"recurrent",                    DONE_BY(recurrent)},
    {"pylayer",                      DONE_BY(pylayer)},
    {"write_to_array",               DONE_BY(array_write)},
    {"read_from_array",              "array_read"},
    {"lod_array_length",             "array_length"},
    {"tensor_array_to_tensor",       "array_to_tensor"},
    {"increment",                    NULL,                    "value=step"},

    {"fill_constant",                "full",                  SHAPE_GIVEN " value=ValueTensor|str_value|value|0", translate_fill},
    {"fill_constant_batch_size_like", "full_batch_size_like", "value=str_value|value|0"},
    {"fill_any_like",                "full_like",             "value=value|0"},
    {"fill_zeros_like",              "full_like",             "value=0"},
    {"fill_any",                     "fill",                  "value=value|value_float -value_int"},
    {"fill",                         "assign_value",          "values=value"},
    {"assign_value",                 NULL,                    LISTED_VALUES},
    {"empty randint",                NULL,                    SHAPE_GIVEN},
    {"gaussian_random",              "gaussian",              SHAPE_GIVEN},
    {"uniform_random",               "uniform",               SHAPE_GIVEN " diag_num==0 -diag_step -diag_val"},
    {"range",                        "arange",                NULL, translate_range},
    {"linspace",                     NULL,                    "number=Num"},
    {"size",                         "numel"},
    {"cast",                         NULL,                    "dtype=out_dtype"},

    {"elementwise_add",              "add",                   NULL, translate_binary},
    {"elementwise_sub minus",        "subtract",              NULL, translate_binary},
    {"elementwise_mul",              "multiply",              NULL, translate_binary},
    {"elementwise_div",              "divide",                NULL, translate_binary},
    {"elementwise_floordiv",         "floor_divide",          NULL, translate_binary},
    {"elementwise_mod",              "remainder",             NULL, translate_binary},
    {"elementwise_max",              "maximum",               NULL, translate_binary},
    {"elementwise_min",              "minimum",               NULL, translate_binary},
    {"elementwise_fmax",             "fmax",                  NULL, translate_binary},
    {"elementwise_fmin",             "fmin",                  NULL, translate_binary},
    {"elementwise_heaviside",        "heaviside",             NULL, translate_binary},
    {"elementwise_pow equal not_equal less_than less_equal greater_than greater_equal", NULL, NULL, translate_binary},
    {"sum",                          "add_n"},
    {"scale",                        NULL,                    "scale=ScaleTensor|scale|1"},
    {"clip",                         NULL,                    "min=Min|min max=Max|max"},
    {"pow",                          NULL,                    "y=factor", translate_pow},
    {"atan2",                        NULL,                    "x=X1 y=X2"},
    {"isclose allclose",             NULL,                    "y=Other rtol=Rtol|rtol atol=Atol|atol"},
    {"isnan isinf isfinite",         NULL,                    NULL, translate_whole_test},
    {"isnan_v2",                     "isnan"},
    {"isinf_v2",                     "isinf"},
    {"isfinite_v2",                  "isfinite"},
    {"brelu",                        "hardtanh"},
    {"hard_shrink",                  "hardshrink"},
    {"hard_sigmoid",                 "hardsigmoid"},
    {"hard_swish",                   "hardswish",             "threshold==6 scale==6 offset==3"},
    {"leaky_relu",                   NULL,                    "negative_slope=alpha"},
    {"mish",                         NULL,                    "lambda=threshold"},
    {"relu6",                        NULL,                    NULL, translate_relu6},
    {"softshrink",                   NULL,                    "threshold=lambda"},
    {"swish",                        NULL,                    "beta==1"},
    {"dropout",                      NULL,                    "p=dropout_prob|0.5 mode=dropout_implementation seed_tensor=Seed seed=seed >Out"},

    {"reduce_sum",                   "sum",                   NULL, translate_reduction},
    {"reduce_mean",                  "mean",                  NULL, translate_reduction},
    {"reduce_max",                   "max",                   NULL, translate_reduction},
    {"reduce_min",                   "min",                   NULL, translate_reduction},
    {"reduce_amax",                  "amax",                  NULL, translate_reduction},
    {"reduce_amin",                  "amin",                  NULL, translate_reduction},
    {"reduce_prod",                  "prod",                  NULL, translate_reduction},
    {"reduce_all",                   "all",                   NULL, translate_reduction},
    {"reduce_any",                   "any",                   NULL, translate_reduction},
    {"frobenius_norm",               NULL,                    NULL, translate_reduction},
    {"mean",                         "mean_all"},
    {"arg_max",                      "argmax",                NULL, translate_arg_extreme},
    {"arg_min",                      "argmin",                NULL, translate_arg_extreme},
    {"top_k top_k_v2",               "topk",                  "k=K|k|1"},
    {"unique",                       NULL,                    "is_sorted=is_sorted|false >Out,Indices,Index,Counts"},

    {"reshape reshape2",             "reshape",               "shape=ShapeTensor|Shape|shape"},
    {"transpose transpose2",         "transpose",             "perm=axis"},
    {"squeeze squeeze2",             "squeeze",               "axis=axes|[]"},
    {"unsqueeze unsqueeze2",         "unsqueeze",             "axis=AxesTensorList|AxesTensor|axes"},
    {"flatten flatten2",             DONE_BY(flatten)},
    {"flatten_contiguous_range",     "flatten"},
    {"concat",                       NULL,                    "axis=AxisTensor|axis|0"},
    {"split",                        NULL,                    "sections=SectionsTensorList|sections axis=AxisTensor|axis|0 >Out[]", translate_split},
    {"unstack",                      NULL,                    ">Y[]"},
    {"unbind meshgrid broadcast_tensors", NULL,               ">Out[]"},
    {"slice",                        NULL,                    RANGE_GIVEN, translate_slice},
    {"strided_slice",                NULL,                    RANGE_GIVEN " strides=StridesTensor|StridesTensorList|strides -infer_flags", translate_strided_slice},
    {"set_value",                    NULL,                    SET_RANGE LISTED_VALUES, translate_set_value},
    {"crop_tensor",                  "crop",                  "shape=ShapeTensor|Shape|shape offsets=OffsetsTensor|Offsets|offsets"},
    {"expand",                       "tile",                  "repeat_times=ExpandTimes|expand_times_tensor|expand_times"},
    {"tile",                         NULL,                    "repeat_times=RepeatTimes|repeat_times_tensor|repeat_times"},
    {"expand_v2",                    "expand",                "shape=Shape|expand_shapes_tensor|shape"},
    {"expand_as expand_as_v2",       "expand_as",             "y=Y|target_tensor"},
    {"flip",                         NULL,                    "axis=axis|dims"},
    {"roll",                         NULL,                    "shifts=ShiftsTensor|shifts axis=axis|dims"},
    {"repeat_interleave",            NULL,                    "axis=dim", translate_repeat},
    {"tril_triu",                    DONE_BY(triangle)},
    {"diag diag_v2",                 "diag",                  "x=X|Diagonal"},
    {"trace",                        NULL,                    "axis1=axis1|dim1 axis2=axis2|dim2"},
    {"pad",                          NULL,                    "pad_value=pad_value|0"},
    {"pad2d",                        DONE_BY(pad2d)},
    {"pad3d",                        NULL,                    "paddings=Paddings|paddings pad_value=value"},

    {"gather",                       NULL,                    "axis=Axis|axis|0 -overwrite"},
    {"index_select cross",           NULL,                    "axis=dim"},
    {"take_along_axis",              NULL,                    "indices=Index"},
    {"put_along_axis",               NULL,                    "indices=Index values=Value"},
    {"scatter multiplex",            NULL,                    "index=Ids"},
    {"where_index",                  "nonzero"},
    {"lookup_table",                 "embedding",             "x=Ids weight=W", translate_on_column},
    {"lookup_table_v2",              "embedding",             "x=Ids weight=W"},
    {"one_hot",                      NULL,                    ONE_HOT, translate_on_column},
    {"one_hot_v2",                   "one_hot",               ONE_HOT},
    {"sequence_mask",                NULL,                    "max_len=MaxLenTensor|maxlen|-1"},

    {"mul",                          DONE_BY(mul)},
    {"fc",                           DONE_BY(fc)},
    {"matmul",                       NULL,                    "head_number==1", translate_matmul},
    {"matmul_v2",                    "matmul",                "transpose_x=trans_x transpose_y=trans_y"},
    {"bilinear_tensor_product",      "bilinear"},
    {"einsum",                       NULL,                    "x=Operands >Out"},
    {"pool2d pool3d max_pool2d_with_index max_pool3d_with_index", NULL, "kernel_size=ksize", translate_pool},
    {"unpool",                       NULL,                    "padding=paddings -unpooling_type"},
    {"batch_norm sync_batch_norm",   "batch_norm",            "data_format=data_layout -MomentumTensor >Y"},
    {"group_norm",                   NULL,                    "data_format=data_layout"},
    {"lrn",                          DONE_BY(lrn)},
    {"softmax_with_cross_entropy",   "cross_entropy_with_softmax", "input=Logits"},
    {"grid_sampler",                 "grid_sample"},
    {"affine_grid",                  NULL,                    "input=Theta output_shape=OutputShape|output_shape"},
    {"deformable_conv deformable_conv_v1", "deformable_conv"},
    {"nearest_interp linear_interp bilinear_interp bicubic_interp trilinear_interp", NULL, RESIZE "-scale", translate_first_resize},
    {"nearest_interp_v2",            "nearest_interp",        RESIZE_V2},
    {"linear_interp_v2",             "linear_interp",         RESIZE_V2},
    {"bilinear_interp_v2",           "bilinear_interp",       RESIZE_V2},
    {"bicubic_interp_v2",            "bicubic_interp",        RESIZE_V2},
    {"trilinear_interp_v2",          "trilinear_interp",      RESIZE_V2},

    {"quantize_linear dequantize_linear", NULL,               "-in_accum -in_state >Y", translate_linear_quantiser},
    {"fake_quantize_range_abs_max fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max", NULL, "-in_accum -in_state -iter"},
    {"fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", NULL, ">Out,OutScale"},

    {"prior_box",                    NULL,                    ">Boxes,Variances"},
    {"anchor_generator",             DONE_BY(anchors)},
    {"box_clip",                     DONE_BY(box_clip)},
    {"nms",                          NULL,                    "x=Boxes threshold=iou_threshold >KeepBoxesIdxs"},
    {"multiclass_nms",               "multiclass_nms3",       NULL, translate_first_nms},
    {"multiclass_nms2",              "multiclass_nms3"},
    {"generate_proposals",           NULL,                    "im_shape=ImInfo", translate_first_proposals},
    {"generate_proposals_v2",        "generate_proposals"},
    {"collect_fpn_proposals",        DONE_BY(collect_proposals)},
    {"distribute_fpn_proposals",     NULL,                    ">MultiFpnRois[],MultiLevelRoIsNum[],RestoreIndex"},
    {"roi_align roi_pool psroi_pool", NULL,                   "boxes=ROIs boxes_num=RoisNum"},

    {"rnn",                          NULL,                    ">Out,,State[]"},
    {"viterbi_decode",               NULL,                    "transition_params=Transition lengths=Length"},
    {"lstm",                         DONE_BY(lstm)},
    {"gru",                          DONE_BY(gru)},
    {"crf_decoding",                 DONE_BY(crf)},
    {"ctc_align",                    DONE_BY(ctc_align)},
    {"im2sequence",                  DONE_BY(im2sequence)},
    {"lod_reset",                    DONE_BY(lod_reset)},
    {"sequence_conv",                DONE_BY(sequence_conv)},
    {"sequence_expand sequence_expand_as", DONE_BY(sequence_expand)},
    {"sequence_pad",                 DONE_BY(sequence_pad)},
    {"sequence_pool",                DONE_BY(sequence_pool)},
    {"sequence_reverse",             DONE_BY(sequence_reverse)},
    {"sequence_softmax",             DONE_BY(sequence_softmax)},
    {"sequence_unpad",               DONE_BY(sequence_unpad)},
};
// clang-format on

Recipe recipe_for(Module *module, const char *type) {
    for (int i = 0; i < COUNT(recipes); i++) {
        Recipe recipe = recipes[i];
        recipe.name = recipe.name ? recipe.name : type;
        if (text_is_one_of(type, recipe.types))
            return recipe;
    }
    const OpKind *kind = op_kind_named(module, module_text(module, "pd_op.%s", type));
    if (kind == OP_UNKNOWN)
        kind = op_kind_named(module, module_text(module, "custom_op.%s", type));
    bool is_plain = kind != OP_UNKNOWN && !(kind->traits & (IS_STRUCTURE & ~HAS_EFFECT));
    return (Recipe){type, .name = is_plain ? kind->name : NULL};
}
