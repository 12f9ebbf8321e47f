"""One CUDA graph serves every shape, a growing cache and a whole loop. All of this runs on the stand-in."""

import json
import sys
from pathlib import Path

import irrun
import numpy as np
import pytest
from gpu_kit.models import Network, encoder, lcnet
from harness import call, succeeded
from system.modes import needs_cuda, on_stand_in

pytestmark = [needs_cuda, pytest.mark.sampled]


def on_both(path, **options):
    return [irrun.load(path, device=device).context(**options) for device in ("cuda", "cpu")]


def agree(contexts, feeds, tolerance=1e-4):
    got, wanted = (context.run(feeds) for context in contexts)
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], tolerance, tolerance)


def played(work, play, text, weights, *flags, **settings):
    """Calls a function of this file with the model, in a process that has the stand-in. Gives what that counted."""
    model = work.compile(text, "--target", "cpu,cuda:sm_90", *flags, weights=weights)
    env = on_stand_in(STATS=work / "counts.json", **settings).env
    here = Path(__file__).parent
    script = f"import sys; sys.path += {[str(here), str(here.parent), str(here.parent.parent / 'tools')]}\n"
    script += f"from {Path(__file__).stem} import *\n{play.__name__}({str(model.path)!r})"
    succeeded(call(sys.executable, "-c", script, env=env))
    counts = json.loads((work / "counts.json").read_text())
    assert not any(counts["leaked"].values())
    return counts, counts["calls"]


def read_lines(path):
    contexts, random = on_both(path), np.random.default_rng(0)
    for width in (9, 12, 31, 8, 64, 64, 17, 90, 10):  # the arenas grow on the way
        agree(contexts, [random.standard_normal((1 + width % 2, 3, 48, width)).astype(np.float32)], 5e-3)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_new_width_plans_and_captures_nothing(work, precision):
    net = lcnet(True)
    counts, calls = played(work, read_lines, net.text(), net.weights, "--precision", precision)
    assert (counts["graph_launches"], calls["cuStreamBeginCapture"], calls["cuGraphInstantiateWithFlags"]) == (8, 1, 1)
    assert not counts["library_calls"] and calls["cuMemFree"] > 3


@pytest.mark.parametrize("failing", ["cuGraphExecKernelNodeSetParams:5", "cuGraphExecMemcpyNodeSetParams:3"])
def test_a_graph_that_cannot_be_updated_is_captured_again(work, failing):
    net = lcnet(True)
    counts, calls = played(work, read_lines, net.text(), net.weights, FAIL=failing)
    assert (counts["graph_launches"], calls["cuGraphInstantiateWithFlags"]) == (8, 2)


def decoder():
    net = Network()
    new = net.linear(net.input("x", "1x2x-1x16xf32", None), 16, 16)
    grown = net.op("concat", net.listed(net.input("cache", "1x2x-1x16xf32", None), new), axis=2)
    mixed = net.op("matmul", net.op("softmax", net.op("matmul", new, grown, transpose_y=True)), grown)
    net.output(net.linear(mixed, 16, 8))
    net.output(grown, "grown")
    return net


def decode(path):
    contexts, random = on_both(path), np.random.default_rng(0)
    for context in contexts:
        context.feed_back("grown", "cache")
    for step in range(140):
        prompt = {"cache": np.zeros((1, 2, 0, 16), np.float32)} if step == 0 else {}
        agree(contexts, {"x": random.standard_normal((1, 2, 7 if prompt else 1, 16)).astype(np.float32), **prompt})


@pytest.mark.parametrize("products", ["auto", "libraries"])
def test_one_graph_is_replayed_while_a_cache_grows(work, products):
    net = decoder()
    counts, calls = played(work, decode, net.text(), net.weights, "--products", products)
    assert counts["graph_launches"] >= 140 - 2 and calls["cuGraphInstantiateWithFlags"] == 1
    assert ("cuGraphExecUpdate" in calls) == (products == "libraries") and calls["cuStreamBeginCapture"] < 10


def encode(path):
    contexts, net = on_both(path), encoder(True)
    for length in (9, 5, 9, 5, 9, 5):
        agree(contexts, {name: feed[:, :length] for name, feed in net.feeds.items()})


def test_each_problem_of_a_library_keeps_its_own_graph(work):
    net = encoder(True)
    counts, calls = played(work, encode, net.text(), net.weights, "--products", "libraries")
    assert (counts["graph_launches"], calls["cuGraphInstantiateWithFlags"]) == (4, 2)


# It reads a row of a table by its counter, writes one of a log, swaps two values, and breaks once a sum is large.
LOOP = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x4xf32>
    (%table) = pd_op.data () {name:"table"} -> tensor<-1x4xf32>
    (%limit) = pd_op.data () {name:"limit"} -> tensor<f32>
    (%w) = builtin.parameter () {parameter_name:"w"}
    (%blank) = pd_op.full () {shape:[700,4],value:0}
    (%other) = pd_op.scale (%x) {scale:0.5}
    (%zero) = pd_op.full () {shape:[1],value:0,dtype:int64}
    (%yes) = pd_op.full () {shape:[],value:1,dtype:bool}
    (%a, %b, %logged, %turns) = pd_op.while (cond=%yes, inputs=%x, %other, %blank, %zero) {
    ^%now, %before, %log, %i
        (%j) = pd_op.increment (%i)
        (%row) = pd_op.slice (%table, %i, %j) {axes:[0],decrease_axis:[0]}
        (%product) = pd_op.matmul (%before, %w)
        (%next) = pd_op.add (%product, %row)
        (%sums) = pd_op.sum (%next) {axis:[0]}
        (%step) = pd_op.full_int_array () {value:[1],dtype:int64}
        (%written) = pd_op.set_value_with_tensor (%log, %sums, %i, %j, %step) {axes:[0],decrease_axes:[0]}
        (%total) = pd_op.sum (%written) {axis:[0,1]}
        (%is_large) = pd_op.greater_than (%total, %limit)
        (%again) = pd_op.if (%is_large) {} -> tensor<b> {
            (%no) = pd_op.full () {shape:[],value:0,dtype:bool}
            () = cf.yield (%no)
        } else {
            () = cf.yield (%yes)
        }
        () = cf.yield (%again, %next, %now, %written, %j)
    }
    () = pd_op.fetch (%a) {name:"a"}
    () = pd_op.fetch (%b) {name:"b"}
    () = pd_op.fetch (%logged) {name:"logged"}
    () = pd_op.fetch (%turns) {name:"turns"}"""
STILL = {"w": np.zeros((4, 4), np.float32)}


def loop_feeds(rows, turns, table=700):
    return [np.ones((rows, 4), np.float32), np.ones((table, 4), np.float32), np.float32(4 * rows * turns - 1)]


def turn_600_times(path):
    gpu, cpu = on_both(path)
    agree((gpu, cpu), loop_feeds(2, 600))
    assert cpu.run(loop_feeds(2, 600))["turns"] == 600


@pytest.mark.parametrize("products", ["auto", "libraries"])
def test_the_gpu_repeats_a_loop_by_itself(work, products):
    _, calls = played(work, turn_600_times, LOOP, STILL, "--products", products)
    assert calls["cuStreamSynchronize"] <= 10 and calls["cuGraphLaunch"] == 3


def turn_at_several_sizes(path):
    contexts = on_both(path)
    for rows, turns in [(2, 5), (2, 1), (300, 3), (1, 2), (2, 257), (2, 256)]:
        agree(contexts, loop_feeds(rows, turns))
    messages = []
    for context in contexts:
        with pytest.raises(irrun.BadInputError) as failure:
            context.run(loop_feeds(2, 50, table=20))
        messages.append(str(failure.value))
    assert messages[1].startswith(messages[0]) and "slice" in messages[0]
    agree(contexts, loop_feeds(2, 300))


@pytest.mark.parametrize("settings", [{}, {"FAIL": "cuGraphAddNode"}], ids=str)
def test_such_a_loop_takes_new_sizes_and_checks_its_indices(work, settings):
    weights = {"w": np.full((4, 4), 1e-9, np.float32)}
    assert played(work, turn_at_several_sizes, LOOP, weights, **settings)[1]["cuGraphInstantiateWithFlags"] <= 4


def never_stop(path):
    with pytest.raises(irrun.TimedOutError):
        on_both(path, timeout=0.2)[0].run([np.float32([1])])


def test_a_timeout_ends_such_a_loop(work):
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<1xf32>
    (%go) = pd_op.equal (%x, %x)
    (%y) = pd_op.while (cond=%go, inputs=%x) {
    ^%now
        (%next) = pd_op.sin (%now)
        (%again) = pd_op.equal (%next, %next)
        () = cf.yield (%again, %next)
    }
    () = pd_op.fetch (%y) {name:"y"}"""
    assert played(work, never_stop, text, None)[1]["cuGraphAddNode"] == 1
