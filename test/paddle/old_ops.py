"""Ops as Paddle 2 programs hold them. Slots start with a capital or hold arrays, and the rest are attributes."""

import numpy as np

rng = np.random.default_rng(0)
CASES = []


def case(kind, outputs="Out", /, **fields):
    """In `outputs`, Name*3 is a list and Name- is not compared. A tuple of attribute values gives a case for each."""
    for name, given in fields.items():
        if isinstance(given, tuple):
            for each in given:
                case(kind, outputs, **{**fields, name: each})
            return
    CASES.append((kind, outputs.split(), fields))


def f(*shape):
    return np.float32(rng.normal(size=shape))


def positive(*shape):
    return np.abs(f(*shape)) + np.float32(0.1)


def i32(*numbers):
    return np.int32(numbers)


def each(*numbers):
    return [i32(number) for number in numbers]


def boxes(*shape):
    corner = positive(*shape, 2) * 8
    return np.concatenate([corner, corner + positive(*shape, 2) * 12], -1)


X, IMAGE = f(2, 3, 4), f(2, 4, 5, 6)

for name in ("add", "sub", "mul", "div", "max", "min"):
    case(f"elementwise_{name}", X=X, Y=positive(3), axis=1)
case("elementwise_sub", X=f(2), Y=X, axis=0)
case("elementwise_pow", X=positive(2, 3), Y=f(3), axis=-1)
case("elementwise_mod", X=i32(7, -7), Y=i32(3))
case("elementwise_floordiv", X=i32(7, 9), Y=i32(2))
case("less_than", X=X, Y=f(4))
case("sum", X=[X, X * 3])
case("scale", X=X, scale=2.0, bias=1.0, bias_after_scale=(True, False))
case("scale", X=X, ScaleTensor=f(1), scale=2.0)
case("clip", X=X, Min=np.float32([-0.2]), min=0.0, max=0.5)
case("pow", X=positive(3), factor=1.5)
case("pow", X=positive(3), FactorTensor=f(1))
case("isclose", Input=X, Other=X * np.float32(1.05), rtol="0.01", atol="0.02")
case("cast", X=X * 5, in_dtype=5, out_dtype=(0, 2, 6))
case("increment", X=f(1), step=2.0)
for name in ("relu6", "hard_swish", "swish", "gelu", "isnan_v2", "sign", "round"):
    case(name, X=X * 4)
case("brelu", X=X, t_min=-0.5, t_max=0.5)
case("hard_sigmoid", X=X, slope=0.3, offset=0.4)
case("hard_shrink", X=X, threshold=0.7)
case("leaky_relu", X=X, alpha=0.3)
case("mish", X=X, threshold=1.0)
case("softshrink", X=X, **{"lambda": 0.2})
case("prelu", X=IMAGE, Alpha=(f(4), f(1, 4, 1, 1)), mode="channel")
case("dropout", "Out Mask-", X=X, dropout_prob=0.3, is_test=True,
     dropout_implementation=("downgrade_in_infer", "upscale_in_train"))  # fmt: skip

case("fill_constant", shape=[2], dtype=3, value=0.0, str_value="9007199254740993")
case("fill_constant", shape=[2], dtype=5, value=0.0, str_value="-inf")
case("fill_constant", ShapeTensorList=each(2, 3), ValueTensor=f(1), shape=[-1, -1], dtype=5)
case("fill_constant", ShapeTensor=i32(3, 1), dtype=2, value=4.0)
case("fill_any_like", X=X, value=2.0, dtype=(-1, 3))
case("fill_constant_batch_size_like", Input=X, shape=[5, -1], output_dim_idx=1, value=3.0, dtype=5)
case("range", Start=i32(1), End=i32(9), Step=i32(3))
case("linspace", Start=f(1), Stop=f(1), Num=i32(4), dtype=5)
case("eye", num_rows=2, num_columns=(-1, 3), dtype=5)
case("size", Input=X)
case("shape", Input=X)

for name in ("sum", "mean", "max", "min", "prod"):
    case(f"reduce_{name}", X=X, dim=[1], keep_dim=False, reduce_all=(False, True))
case("reduce_any", X=X > 1, dim=[0, -1], keep_dim=True)
case("mean", X=X)
case("arg_max", X=X, axis=1, dtype=(2, 3))
case("top_k", "Out Indices", X=X, k=2)
case("top_k_v2", "Out Indices", X=X, K=i32(2), axis=1, largest=False)
case("argsort", "Out Indices", X=X, axis=1, descending=True)
case("cumsum", X=X, axis=1, exclusive=True, reverse=True)
case("p_norm", X=X, axis=1, porder=3.0)
case("logsumexp", X=X, axis=[1])
case("unique", "Out Indices Index Counts", X=i32(4, 1, 4, 2), return_index=True, return_inverse=True,
     return_counts=True, is_sorted=True, dtype=3)  # fmt: skip

case("reshape2", "Out XShape-", X=X, shape=[0, -1])
case("reshape2", "Out XShape-", X=X, ShapeTensor=each(4, -1), shape=[-1, -1])
case("reshape2", "Out XShape-", X=X, Shape=i32(4, 6), shape=[6, 4])
case("transpose2", "Out XShape-", X=X, axis=[2, 0, 1])
case("squeeze2", "Out XShape-", X=f(1, 3, 1), axes=([], [-1]))
case("unsqueeze2", "Out XShape-", X=X, axes=[0, 2])
case("flatten2", "Out XShape-", X=X, axis=(0, 1, 2))
case("flatten_contiguous_range", "Out XShape-", X=X, start_axis=1, stop_axis=2)
case("concat", X=[X, X * 2], axis=-1)
case("stack", "Y", X=[X, X * 2], axis=1)
case("split", "Out*2", X=X, num=2, axis=2)
case("split", "Out*2", X=X, sections=[1, -1], axis=1)
case("unstack", "Y*3", X=X, axis=1, num=3)
case("meshgrid", "Out*2", X=[f(2), f(3)])
case("slice", Input=X, axes=[1, 2], starts=[1, -3], ends=[2, 1 << 30], decrease_axis=[1], infer_flags=[1, 1])
case("slice", Input=X, StartsTensorList=each(1), EndsTensor=i32(3), axes=[2], infer_flags=[-1])
case("strided_slice", Input=X, axes=[0, 2], starts=[1, 3], ends=[2, 0], strides=[1, -2], decrease_axis=[0],
     infer_flags=[1, 1])  # fmt: skip
case("set_value", Input=X, ValueTensor=f(2, 4), axes=[1], starts=[1], ends=[2], steps=[1], decrease_axes=[1], dtype=5)
case("crop_tensor", X=X, shape=[1, 2, 2], offsets=[1, 0, 2])
case("expand", X=X, expand_times=[2, 1, 2])
case("tile", X=X, repeat_times_tensor=each(1, 2, 1), repeat_times=[-1, -1, -1])
case("expand_v2", X=f(3, 1), shape=[2, -1, 4])
case("expand_as_v2", X=f(3, 1), Y=X, target_shape=[2, 3, 4])
case("flip", X=X, axis=[1])
case("roll", X=X, shifts=[1], axis=([], [2]))
case("repeat_interleave", X=X, Repeats=2, dim=1)
case("repeat_interleave", X=X, RepeatsTensor=i32(1, 0, 2), dim=1)
case("tril_triu", X=X, diagonal=1, lower=(True, False))
case("diag_v2", X=f(3), offset=1)
case("pad", X=X, paddings=[0, 1, 2, 0, 1, 1], pad_value=2.0)
case("pad3d", X=f(1, 2, 2, 3, 3), paddings=[1, 0, 0, 2, 1, 1], value=3.0)

case("gather", X=X, Index=i32(2, 0), axis=1)
case("gather_nd", X=X, Index=i32([1, 2], [0, 0]))
case("index_select", X=X, Index=i32(3, 1), dim=2)
case("take_along_axis", "Result", Input=f(2, 3), Index=np.int64([[2], [0]]), Axis=1)
case("put_along_axis", "Result", Input=f(2, 3), Index=np.int64([[2], [0]]), Value=f(2, 1), Axis=1, Reduce="add")
case("scatter", X=f(3, 2), Ids=i32(2, 0), Updates=f(2, 2), overwrite=False)
case("masked_select", "Y", X=X, Mask=X > 0)
case("where", Condition=X > 0, X=X, Y=X * 3)
case("where_index", Condition=X > 0)
case("lookup_table", W=f(5, 3), Ids=np.int64([[[1], [4]], [[2], [0]]]), padding_idx=(-1, 2))
case("lookup_table_v2", W=f(5, 3), Ids=np.int64([[1], [4]]))
case("one_hot_v2", X=i32(1, 3), depth=4)
case("sequence_mask", "Y", X=i32(1, 3), maxlen=(-1, 5), out_dtype=5)

case("mul", X=X, Y=f(12, 5))
case("mul", X=X, Y=f(4, 5), x_num_col_dims=2)
case("fc", Input=X, W=f(12, 5), Bias=f(5), activation_type="relu")
case("matmul", X=X, Y=f(2, 3, 5), transpose_X=True, alpha=0.25)
case("matmul_v2", X=X, Y=f(5, 4), trans_y=True)
case("addmm", Input=f(2, 3), X=f(2, 4), Y=f(4, 3), Alpha=2.0, Beta=3.0)
case("conv2d", "Output", Input=IMAGE, Filter=f(2, 2, 3, 3), groups=2, padding_algorithm="SAME", strides=[2, 2])
case("conv2d_transpose", "Output", Input=IMAGE, Filter=f(4, 2, 3, 3), strides=[2, 2], output_size=([], [12, 13]))
case("deformable_conv_v1", "Output", Input=IMAGE, Offset=f(2, 18, 3, 4), Filter=f(2, 4, 3, 3))
case("pool2d", X=IMAGE, ksize=[2, 3], pooling_type="avg", adaptive=(True, False))
case("pool2d", X=IMAGE, ksize=[-1, -1], pooling_type="max", global_pooling=True, paddings=[1, 1])
case("batch_norm", "Y SavedMean- SavedVariance-", X=IMAGE, Scale=f(6), Bias=f(6), Mean=f(6),
     Variance=positive(6), is_test=True, data_layout="NHWC")  # fmt: skip
case("layer_norm", "Y Mean- Variance-", X=X, Scale=f(12), Bias=f(12), begin_norm_axis=1)
case("group_norm", "Y Mean- Variance-", X=IMAGE, Scale=f(4), Bias=f(4), groups=2)
case("affine_channel", X=IMAGE, Scale=f(4), Bias=f(4), data_layout="NCHW")
case("lrn", "Out MidOut-", X=IMAGE, n=3, alpha=0.3, data_format=("NCHW", "NHWC"))
case("grid_sampler", "Output", X=IMAGE, Grid=f(2, 3, 3, 2), align_corners=False)
case("affine_grid", "Output", Theta=f(2, 2, 3), output_shape=[2, 1, 3, 4])
case("unfold", "Y", X=IMAGE, kernel_sizes=[2, 2], strides=[1, 2], paddings=[1, 0, 1, 0], dilations=[1, 1])
for method in ("nearest", "bilinear"):
    resize = {"X": IMAGE, "interp_method": method, "align_corners": False, "align_mode": 0}
    case(f"{method}_interp", scale=2.0, **resize)
    case(f"{method}_interp", OutSize=i32(7, 4), **{**resize, "align_corners": True})
    case(f"{method}_interp_v2", scale=[1.7, 2.0], **resize)
    case(f"{method}_interp_v2", SizeTensor=each(7, 4), **resize)

suppression = {"nms_top_k": 5, "keep_top_k": 6, "normalized": False, "BBoxes": boxes(2, 8), "Scores": positive(2, 3, 8)}
case("multiclass_nms", score_threshold=(0.5, 99.0), **suppression)
case("multiclass_nms3", "Out Index NmsRoisNum", score_threshold=0.5, **suppression)
case("matrix_nms", "Out Index RoisNum", score_threshold=0.5, post_threshold=0.1, **suppression)
case("yolo_box", "Boxes Scores", X=f(1, 14, 3, 3), ImgSize=i32([90, 80]), anchors=[9, 12, 20, 30], class_num=2)
case("prior_box", "Boxes Variances", Input=IMAGE, Image=f(2, 3, 20, 24), min_sizes=[4.0], aspect_ratios=[2.0],
     variances=[0.1, 0.1, 0.2, 0.2])  # fmt: skip
case("anchor_generator", "Anchors Variances", Input=IMAGE, anchor_sizes=[32.0, 64.0], aspect_ratios=[0.5, 1.0, 2.0],
     variances=[0.1, 0.1, 0.2, 0.2], stride=[16.0, 8.0])  # fmt: skip
case("roi_align", X=IMAGE, ROIs=boxes(3), RoisNum=i32(1, 2), pooled_height=2, pooled_width=2, spatial_scale=0.25)
proposals = {"Scores": f(1, 2, 3, 3), "BboxDeltas": f(1, 8, 3, 3) / 4, "Anchors": boxes(3, 3, 2)}
proposals |= {"Variances": positive(3, 3, 2, 4), "pre_nms_topN": 12, "post_nms_topN": 6, "nms_thresh": 0.5, "eta": 1.0}
case("generate_proposals", "RpnRois RpnRoiProbs", ImInfo=np.float32([[30, 28, 1.5]]), min_size=0.1, **proposals)
case("generate_proposals_v2", "RpnRois RpnRoiProbs RpnRoisNum", ImShape=np.float32([[30, 28]]), min_size=2.0,
     **proposals)  # fmt: skip

lengths = np.int64([4, 1, 3])
case("crf_decoding", "ViterbiPath", Emission=f(3, 5, 4), Transition=f(6, 4), Length=lengths[:, None])
case("ctc_align", "Output OutputLength", Input=i32([1, 1, 0, 1, 2], [0, 3, 3, 3, 3], [2, 3, 3, 0, 0]),
     InputLength=i32([5], [1], [3]), padding_value=9, merge_repeated=(True, False))  # fmt: skip
case("rnn", "Out State*2 Reserve- DropoutState-", Input=f(5, 3, 2), PreState=[f(1, 3, 4), f(1, 3, 4)], mode="LSTM",
     WeightList=[f(16, 2), f(16, 4), f(16), f(16)], SequenceLength=np.int32(lengths), input_size=2, hidden_size=4,
     is_test=True)  # fmt: skip
case("im2sequence", X=IMAGE, kernels=[3, 2], strides=[2, 1], paddings=[1, 0, 0, 1])


def on_sequences(kind, outputs="Out", /, *, width, slot="X", **fields):
    """The slot gets the sequences that sequence_unpad makes of a dense batch."""
    case(kind, outputs, **{slot: {"X": f(3, 5, width), "Length": lengths}}, **fields)


on_sequences("sequence_pool", "Out MaxIndex-", width=2, pooltype=("AVERAGE", "SUM", "SQRT", "MAX", "LAST", "FIRST"))
on_sequences("sequence_softmax", width=1)
on_sequences("sequence_reverse", "Y", width=2)
on_sequences("sequence_pad", "Out Length", width=2, PadValue=f(1), padded_length=(-1, 6))
on_sequences("sequence_conv", width=2, Filter=f(8, 3), contextLength=4, contextStart=-2)
on_sequences("sequence_expand", width=2, slot="Y", X=f(3, 2))
on_sequences("crf_decoding", "ViterbiPath", width=4, slot="Emission", Transition=f(6, 4))
on_sequences("lstm", "Hidden Cell BatchGate- BatchCellPreAct-", width=12, slot="Input", Weight=f(3, 12), Bias=f(1, 21),
             is_reverse=(False, True))  # fmt: skip
on_sequences("lstm", "Hidden Cell BatchGate- BatchCellPreAct-", width=12, slot="Input", Weight=f(3, 12), Bias=f(1, 12),
             H0=f(3, 3), C0=f(3, 3), use_peepholes=False, candidate_activation="relu")  # fmt: skip
for flag in (False, True):
    on_sequences("gru", "Hidden BatchGate- BatchResetHiddenPrev- BatchHidden-", width=9, slot="Input", Weight=f(3, 9),
                 Bias=f(1, 9), is_reverse=flag, origin_mode=flag)  # fmt: skip
