"""Paddle misdeclares some results of operands whose extents it does not know. irc may know them all the same."""

import numpy as np
from numpy.testing import assert_array_equal
from programs import combine, data, output


def test_pinned_input_of_a_flattened_cumsum(work):
    text = data("x", "-1x5xf32") + '(%y) = "pd_op.cumsum" (%x) {axis:-1,flatten:true} -> tensor<-5xf32>'
    model = work.compile(text + output("y"), "--shape", "x=2x5")
    assert_array_equal(model.run({"x": np.ones((2, 5), np.float32)})["y"], np.arange(1, 11))


def test_pinning_settles_a_squeeze_as_its_message_says(work):
    text = data("x", "-1x3xf32") + '(%y) = "pd_op.squeeze" (%x) {axis:[]} -> tensor<-1x3xf32>' + output("y")
    feeds = {"x": np.float32([[1, 2, 3]])}
    assert "pin it with irc --shape" in work.compile(text).run_error(feeds)
    assert work.compile(text, "--shape", "x=1x3").run(feeds)["y"].tolist() == [1, 2, 3]


def test_matmul_whose_batch_only_inference_knows(work):
    text = data("x", "8x2x4xf32") + data("w", "1x4x3xf32")
    text += """(%open) = "pd_op.assign" (%x) -> tensor<-1x-1x-1xf32>
        (%y) = "pd_op.matmul" (%open, %w) -> tensor<1x-1x3xf32>"""
    got = work.compile(text + output("y")).run({"x": np.ones((8, 2, 4), "f4"), "w": np.ones((1, 4, 3), "f4")})
    assert_array_equal(got["y"], np.full((8, 2, 3), 4))


def test_transposed_conv_with_an_open_filter(work):
    text = data("x", "1x1x1x3xf32") + data("w", "1x1x1x-1xf32")
    text += '(%y) = "pd_op.conv2d_transpose" (%x, %w) -> tensor<1x1x1x1xf32>'
    got = work.compile(text + output("y")).run({"x": np.float32([[[[1, 2, 3]]]]), "w": np.float32([[[[1, 10]]]])})
    assert got["y"].tolist() == [[[[1, 12, 23, 30]]]]


def test_reshaped_input_reaches_a_loop_through_its_yield(work):
    text = data("x", "2xf32") + data("go", "b")
    text += """(%start) = "pd_op.full" () {shape:[2],value:1} -> tensor<2xf32>
        (%twice) = "pd_op.full" () {shape:[],value:2}
        (%zero) = "pd_op.full" () {shape:[],value:0}
        (%n, %a, %b) = "pd_op.while" (cond=%go, inputs=%zero, %start, %start) {
        ^%i, %fed, %old
            (%doubled) = "pd_op.scale" (%fed) {scale:2} -> tensor<2xf32>
            (%next) = "pd_op.scale" (%i) {scale:1,bias:1}
            (%again) = "pd_op.less_than" (%next, %twice)
            () = "cf.yield" (%again, %next, %x, %doubled)
        }
    """
    text += combine("list", ["a", "b"]) + '(%y) = "pd_op.concat" (%list) {axis:0}'
    got = work.compile(text + output("y"), "--shape", "x=3").run({"x": np.float32([1, 2, 3]), "go": np.array(True)})
    assert got["y"].tolist() == [1, 2, 3, 2, 4, 6]


def test_matmul_that_broadcasts_the_operand_of_higher_rank(work):
    text = data("x", "2x1x1x2xf32") + data("w", "3x2x1xf32")
    text += """(%y) = "pd_op.matmul" (%x, %w) -> tensor<2x1x1x1xf32>
        (%z) = "pd_op.squeeze" (%y) {axis:[1,2,3]} -> tensor<2xf32>"""
    feeds = {"x": np.float32([1, 2, 3, 4]).reshape(2, 1, 1, 2), "w": np.float32([1, 0, 0, 1, 1, 1]).reshape(3, 2, 1)}
    assert work.compile(text + output("z")).run(feeds)["z"].tolist() == [[1, 2, 3], [3, 4, 7]]


def test_matmul_declared_as_paddle_would_not(work):
    for w, y in ("1x3x2x1", "2x1x1x1"), ("3x2x1", "2x2x1x1"), ("3x2x1", "1x3x1x1"):
        text = data("x", "2x1x1x2xf32") + data("w", f"{w}xf32") + f'(%y) = "pd_op.matmul" (%x, %w) -> tensor<{y}xf32>'
        assert "but the op gives tensor<2x3x1x1xf32>" in work.compile_error(text + output("y"))


def test_slice_with_one_computed_bound(work):
    text = data("x", "2x2x4xf32") + data("i", "i64")
    text += """(%one) = "pd_op.full" () {shape:[],value:1,dtype:int64}
        (%three) = "pd_op.full" () {shape:[],value:3,dtype:int64}
        (%after) = "pd_op.add" (%i, %one)
        """
    text += combine("starts", ["i", "one"]) + combine("ends", ["after", "three"])
    text += '(%y) = "pd_op.slice" (%x, %starts, %ends) {axes:[0,2],decrease_axis:[0],infer_flags:[-1,1]} -> '
    feeds = {"x": np.arange(16, dtype="f4").reshape(2, 2, 4), "i": np.int64(1)}
    assert work.compile(text + "tensor<2x0xf32>" + output("y")).run(feeds)["y"].tolist() == [[9, 10], [13, 14]]
    assert "is declared" in work.compile_error(text + "tensor<3x2xf32>" + output("y"))


def test_gathers_whose_axis_or_depth_paddle_does_not_know(work):
    text = data("x", "2x3xf32") + data("at", "1x2xi64")
    text += """(%zero) = "pd_op.full" () {shape:[1],value:0,dtype:int64}
        (%axis) = "pd_op.scale" (%zero) {scale:1,bias:1}
        (%column) = "pd_op.gather" (%x, %zero, %axis) -> tensor<1x3xf32>
        (%open) = "pd_op.assign" (%at) -> tensor<1x-1xi64>
        (%element) = "pd_op.gather_nd" (%x, %open) -> tensor<1x77x2x3xf32>"""
    feeds = {"x": np.float32([[1, 2, 3], [4, 5, 6]]), "at": np.int64([[1, 2]])}
    got = work.compile(text + output("column", "element")).run(feeds)
    assert got["column"].tolist() == [[1], [4]] and got["element"].tolist() == [6]


def test_shapes_as_the_translator_from_paddle_2_builds_them(work):
    text = data("x", "-1xi32")
    text += """(%shape) = "pd_op.shape" (%x)
        (%n) = "pd_op.slice" (%shape) {axes:[0],starts:[0],ends:[1],decrease_axis:[0]} -> tensor<1xi32>
        (%first) = "pd_op.slice" (%x) {axes:[0],starts:[0],ends:[1]}
        (%two) = "pd_op.full" () {shape:[1],value:2,dtype:int32}
        """
    text += combine("fixed", ["n", "two"]) + combine("open", ["first", "n"])
    text += """(%column) = "pd_op.stack" (%fixed) {axis:0} -> tensor<2x1xi32>
        (%row) = "pd_op.concat" (%fixed) {axis:0} -> tensor<2xi32>
        (%filled) = "pd_op.full_with_tensor" (%two, %column) {dtype:int32}
        (%rows) = "pd_op.expand" (%x, %open)"""
    got = work.compile(text + output("column", "row", "filled", "rows")).run({"x": np.int32([2, 7, 9])})
    assert [array.tolist() for array in got.values()] == [[[3], [2]], [3, 2], [[2, 2]] * 3, [[2, 7, 9]] * 2]


MISDECLARED_DTYPE = data("n", "2x3xi32") + '(%e) = "pd_op.exp" (%n) -> tensor<2x3xi32>\n'
MISDECLARED_EXTENTS = data("x", "2x1x1x2xf32") + data("w", "3x2x1xf32")
MISDECLARED_EXTENTS += '(%m) = "pd_op.matmul" (%x, %w) -> tensor<2x1x1x1xf32>\n'


def test_a_misdeclared_dtype_excuses_only_the_dtypes_that_follow(work):
    text = MISDECLARED_DTYPE + '(%y) = "pd_op.transpose" (%e) {perm:[1,0]} -> '
    assert work.compile(text + "tensor<3x2xi32>" + output("y")).run({"n": np.zeros((2, 3), "i4")})["y"].shape == (3, 2)
    assert "%y is declared tensor<2x3xi32>" in work.compile_error(text + "tensor<2x3xi32>" + output("y"))


def test_misdeclared_extents_excuse_only_the_extents_that_follow(work):
    text = MISDECLARED_EXTENTS + '(%y) = "pd_op.relu" (%m) -> '
    assert "tensor<2x3x1x1xf32>" in work.emit(text + "tensor<2x1x1x1xf32>" + output("y"), "ir")
    assert "%y is declared tensor<2x1x1x1xi64>" in work.compile_error(text + "tensor<2x1x1x1xi64>" + output("y"))


def test_doubt_ends_at_a_type_that_is_declared_rightly(work):
    text = MISDECLARED_EXTENTS + '(%sum) = "pd_op.sum" (%m) {axis:[1,2,3]} -> tensor<2xf32>\n'
    assert "%y is declared" in work.compile_error(text + '(%y) = "pd_op.relu" (%sum) -> tensor<5xf32>' + output("y"))
