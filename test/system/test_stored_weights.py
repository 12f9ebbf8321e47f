"""A model.bin holds its weights once, and each target makes from them exactly what it would have been given."""

import re
import subprocess

import numpy as np
import pytest
from harness import IRC, ROOT, STAND_IN, succeeded
from modes import Mode, needs_cuda, needs_x86, on_stand_in

pytestmark = needs_x86
ON_STAND_IN = {"LD_LIBRARY_PATH": str(STAND_IN)}
# The file stores the layout of the first level, which no machine runs with the others.
LEVELS = "aarch64,x86-64-v3"

# No extent is a multiple of a panel. There is a conv for Winograd, one that is flipped, and matmuls that a GPU merges.
NETWORK = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x40x-1x-1xf32>
    (%dense) = builtin.parameter () {parameter_name:"dense"}
    (%up) = builtin.parameter () {parameter_name:"up"}
    (%left) = builtin.parameter () {parameter_name:"left"}
    (%right) = builtin.parameter () {parameter_name:"right"}
    (%a) = pd_op.conv2d (%x, %dense) {paddings:[1,1]}
    (%b) = pd_op.conv2d_transpose (%a, %up) {strides:[1,1]}
    (%rows) = pd_op.mean (%b) {axis:[2,3]}
    (%p) = pd_op.matmul (%rows, %left)
    (%q) = pd_op.matmul (%rows, %right) {transpose_y:true}
    (%y) = pd_op.multiply (%p, %q)
    () = pd_op.fetch (%y) {name:"y"}"""
SHAPES = {"dense": (150, 40, 3, 3), "up": (150, 101, 2, 2), "left": (101, 1003), "right": (1003, 101)}


def weights_for(shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape).astype(np.float32) / 8 for name, shape in shapes.items()}


def weight_bytes(model):
    """The sizes of the stored constants and of the moves, from the header."""
    header = np.fromfile(model.path, np.uint64, 4 + 5 * 14 * 2)[4:].reshape(5, 14, 2)
    constants, moves = header[:, 10, 1], header[:, 13, 1]
    return int(constants.max() + moves.sum())


def compiled_both_ways(work, text, weights, *flags):
    packed = work.compile(text, *flags, "--prepack", weights=weights, name="packed.bin")
    return work.compile(text, *flags, weights=weights), packed


@pytest.mark.sampled
@pytest.mark.parametrize(("kind", "size"), [("f32", 4), ("f16", 2), ("int8", 1), ("int4", 0.5)])
def test_a_further_level_adds_no_weights(work, kind, size):
    weights = weights_for(SHAPES)
    model, packed = compiled_both_ways(work, NETWORK, weights, "--cpu", LEVELS, "--weights", kind)
    once = size * sum(each.size for each in weights.values())
    assert weight_bytes(model) < 1.5 * once < weight_bytes(packed)
    feeds = {"x": np.random.default_rng(1).normal(size=(2, 40, 9, 11)).astype(np.float32)}
    np.testing.assert_array_equal(model.run(feeds, "--threads", "2")["y"], packed.run(feeds, "--threads", "2")["y"])


@needs_cuda
@pytest.mark.sampled
@pytest.mark.parametrize("flags", [("--products", "own"), ("--products", "libraries"), ("--weights", "int8")], ids=str)
def test_a_gpu_adds_no_weights(work, flags):
    weights = weights_for(SHAPES)
    alone = work.compile(NETWORK, "--cpu", "x86-64-v3", *flags, weights=weights, name="alone.bin")
    targets = "--target", "cpu,cuda:sm_90", "--cpu", "x86-64-v3"
    model, packed = compiled_both_ways(work, NETWORK, weights, *targets, *flags)
    assert weight_bytes(model) < 1.1 * weight_bytes(alone)
    feeds = {"x": np.random.default_rng(1).normal(size=(1, 40, 3, 4)).astype(np.float32)}
    got, wanted = (each.run(feeds, "--device", "cuda", env=ON_STAND_IN)["y"] for each in (model, packed))
    np.testing.assert_array_equal(got, wanted)


def test_winograds_filters_are_not_stored(work):
    text = NETWORK[: NETWORK.index("(%up)")] + '(%y) = pd_op.conv2d (%x, %dense)\n() = pd_op.fetch (%y) {name:"y"}'
    weights = weights_for({"dense": (128, 40, 3, 3)})
    assert "cpu.winograd" in work.emit(text, "kernels", "--cpu", "x86-64-v3", weights=weights)
    model, packed = compiled_both_ways(work, text, weights, "--cpu", "x86-64-v3")
    assert weight_bytes(model) < 1.05 * weights["dense"].nbytes < weight_bytes(packed) / 3
    assert "laid out at the start" in succeeded(work.irrun("model.bin", "--info")).stdout
    assert "laid out at the start" not in succeeded(work.irrun("packed.bin", "--info")).stdout


def test_overlapping_slices_do_not_pass_for_the_whole(work):
    """Together they are as large as the weights, but leave out the last rows."""
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x64xf32>
        (%w) = builtin.parameter () {parameter_name:"w"}
        (%a) = pd_op.slice (%w) {axes:[0], starts:[0], ends:[48]}
        (%b) = pd_op.slice (%w) {axes:[0], starts:[8], ends:[56]}
        (%y) = pd_op.matmul (%x, %w)
        () = pd_op.fetch (%a) {name:"a"}
        () = pd_op.fetch (%b) {name:"b"}
        () = pd_op.fetch (%y) {name:"y"}"""
    weights = weights_for({"w": (64, 64)})
    got = work.compile(text, "--cpu", LEVELS, weights=weights).run({"x": np.eye(64, dtype=np.float32)})
    for name, rows in {"a": slice(48), "b": slice(8, 56), "y": slice(64)}.items():
        np.testing.assert_array_equal(got[name], weights["w"][rows])


REARRANGEMENTS = [
    ("transpose (%w) {perm:[2,0,1]}", lambda w: w.transpose(2, 0, 1)),
    ("flip (%w) {axis:[0,2]}", lambda w: w[::-1, :, ::-1]),
    ("tile (%w) {repeat_times:[2,1,3]}", lambda w: np.tile(w, (2, 1, 3))),
    ("roll (%w) {shifts:[5,-3], axis:[1,2]}", lambda w: np.roll(w, (5, -3), (1, 2))),
    ("roll (%w) {shifts:[100], axis:[]}", lambda w: np.roll(w, 100)),
    ("pad (%w) {paddings:[1,0,2,3,0,7], pad_value:0}", lambda w: np.pad(w, [(1, 0), (2, 3), (0, 7)])),
    ("pad (%w) {paddings:[1,2,1,2,1,2], pad_value:3}", lambda w: np.pad(w, (1, 2), constant_values=3)),
    ("strided_slice (%w) {axes:[1,2], starts:[1,34], ends:[20,0], strides:[2,-1]}", lambda w: w[:, 1::2, 34:0:-1]),
    ("repeat_interleave (%w) {repeats:3, axis:1}", lambda w: w.repeat(3, 1)),
    ("tril (%w) {diagonal:2}", lambda w: np.tril(w, 2)),
]


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("mode", [Mode(("--cpu", "x86-64-v3")), pytest.param(on_stand_in(), marks=needs_cuda)])
def test_rearranged_weights_fold_to_what_numpy_gives(work, mode, dtype):
    text = '(%w) = builtin.parameter () {parameter_name:"w"}\n() = pd_op.fetch (%w) {name:"w"}\n' + "".join(
        f'(%y{i}) = pd_op.{op}\n() = pd_op.fetch (%y{i}) {{name:"y{i}"}}\n' for i, (op, _) in enumerate(REARRANGEMENTS)
    )
    w = np.random.default_rng(2).integers(-100, 100, (6, 20, 37)).astype(dtype)
    got = mode.run(mode.compile(work, text, {"w": w}), {})
    for i, (op, reference) in enumerate(REARRANGEMENTS):
        np.testing.assert_array_equal(got[f"y{i}"], reference(w), op)


def test_the_default_file_runs_wherever_there_is_avx2(work):
    succeeded(work.irc(ROOT / "docs/examples/digits", "--target", "cpu", "-o", "model.bin"))
    levels = re.findall(r"target cpu (\S+):", succeeded(work.irrun("model.bin", "--info")).stdout)
    assert levels[-1] in ("x86-64", "x86-64-v3")


def test_pipes_serve_several_targets(work):
    digits = ROOT / "docs/examples/digits"
    line = '"$0" <(cat "$1"/model.json) --params <(cat "$1"/model.pdiparams) --target cpu --cpu "$2" -o piped.bin'
    subprocess.run(["bash", "-c", line, IRC, digits, LEVELS], cwd=work.folder, check=True)
    run = work.irrun("piped.bin", "--feed", digits / "sample.npy")
    assert "= 2 8 2 6 6 7 1 9" in succeeded(run).stdout
