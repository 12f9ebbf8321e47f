"""An output that extends an input is appended to in place while it is fed back, and no caller can tell."""

import os
import sys

import irrun
import numpy as np
import pytest
from harness import STAND_IN, call, succeeded
from system.modes import needs_cuda

# Two heads of queries share each head of the cache.
TEXT = """(%new) = pd_op.data () {name:"new"} -> tensor<2x3x-1x16xf32>
    (%cache) = pd_op.data () {name:"cache"} -> tensor<2x3x-1x16xf32>
    (%query) = pd_op.data () {name:"query"} -> tensor<2x6x1x16xf32>
    (%other) = pd_op.data () {name:"other"} -> tensor<2x3x-1x16xf32>
    (%both) = builtin.combine (%cache, %new)
    (%grown) = pd_op.concat (%both) {axis:2}
    (%apart) = pd_op.unsqueeze (%grown) {axis:[2]}
    (%tiled) = pd_op.tile (%apart) {repeat_times:[1,1,2,1,1]}
    (%keys) = pd_op.reshape (%tiled) {shape:[2,6,-1,16]}
    (%scores) = pd_op.matmul (%query, %keys) {transpose_y:true}
    (%total) = pd_op.sum (%other) {axis:[2]}
    () = pd_op.fetch (%scores) {name:"scores"}
    () = pd_op.fetch (%grown) {name:"grown"}
    () = pd_op.fetch (%total) {name:"total"}"""


def converse(model, steps):
    """Each step adds some rows, and may fetch the cache, give another, or feed it to a second input as well."""
    random, context = np.random.default_rng(0), model.context()

    def drawn(heads, rows):
        return np.float32(random.integers(-3, 4, (2, heads, rows, 16)))

    context.feed_back("grown", "cache")
    cache, is_shared = drawn(3, 0), False
    for number in range(steps):
        feeds = {"new": drawn(3, random.choice([0, 1, 1, 1, 5, 60])), "query": drawn(6, 1), "other": drawn(3, 2)}
        if number % 25 == 0:
            feeds["cache"] = cache = drawn(3, number // 10)
        if number == steps - 4:
            context.feed_back("grown", "other")
            is_shared = True
        if number % 11 == 10:
            context.release_memory()
        other = cache if is_shared else feeds["other"]
        fetch = ["scores", "total", *["grown"] * (number % 7 == 6)]
        outputs = context.run(
            {name: feed for name, feed in feeds.items() if name != "other" or not is_shared}, fetch=fetch
        )
        cache = np.concatenate([cache, feeds["new"]], 2)
        np.testing.assert_array_equal(outputs["scores"], feeds["query"] @ cache.repeat(2, 1).swapaxes(2, 3))
        np.testing.assert_array_equal(outputs["total"], other.sum(2))
        np.testing.assert_array_equal(outputs.get("grown", cache), cache)


def test_a_conversation(source):
    converse(irrun.compile(source(TEXT), device="cpu"), 48)


@needs_cuda
def test_a_conversation_on_the_stand_in(work):
    model = work.compile(TEXT, "--target", "cuda:sm_90")
    script = f"import irrun, test_caches; test_caches.converse(irrun.load({str(model.path)!r}, device='cuda'), 23)"
    paths = os.pathsep.join(sys.path)
    succeeded(call(sys.executable, "-c", script, env={"LD_LIBRARY_PATH": str(STAND_IN), "PYTHONPATH": paths}))


@pytest.mark.parametrize("rows", [0, 3, 128])
def test_without_feeding_back(source, rows):
    random, model = np.random.default_rng(0), irrun.compile(source(TEXT), device="cpu")
    new, cache = (np.float32(random.normal(size=(2, 3, count, 16))) for count in (2, rows))
    wanted, out = np.concatenate([cache, new], 2), np.zeros((2, 3, rows + 2, 16), np.float32)
    np.testing.assert_array_equal(model.run({"new": new, "cache": cache}, fetch="grown")["grown"], wanted)
    out.ravel()[: cache.size] = cache.ravel()  # the input lies at the start of the output's memory
    feeds = {"new": new, "cache": out.ravel()[: cache.size].reshape(cache.shape)}
    model.context().run(feeds, fetch="grown", out={"grown": out})
    np.testing.assert_array_equal(out, wanted)


def test_a_step_copies_neither_the_cache_nor_its_heads(work):
    kernels = work.emit(TEXT, "kernels")
    assert kernels.count("unfilled:true") == 1 and '"core.alias"' in kernels and "tensor<2x3x2x" not in kernels
