"""--check, --reduce, --emit dot and --view. test_check.py sets the first on plugins that are wrong."""

import html
import re
import shutil

import numpy as np
import pytest
from flawed import BY, SHIFTED, run, set_up
from harness import IRC, IRRUN, ROOT, call, failed, load_arrays, succeeded
from modes import needs_cuda

IROPT, DIGITS = IRC.with_name("iropt"), ROOT / "docs/examples/digits"
ODD_NAME = "</script><b id=injected>&amp;\\"
BRANCHES = f"""(%x) = pd_op.data () {{name:"{ODD_NAME} "}} -> tensor<64x64xf32>
(%left) = pd_op.matmul (%x, %x)
(%gated) = pd_op.tanh (%left)
(%right) = pd_op.cumsum (%x) {{axis:0}}
(%both) = pd_op.matmul (%gated, %right)
(%top) = pd_op.max (%both) {{axis:[]}}
(%go) = pd_op.less_than (%top, %top)
(%chosen) = pd_op.if (%go) -> tensor<64x64xf32> {{
    (%inner) = pd_op.sin (%both)
    () = cf.yield (%inner)
}} else {{
    () = cf.yield (%both)
}}
() = pd_op.fetch (%chosen) {{name:"y"}}"""


def test_check_finds_the_built_in_passes_right(work):
    done = succeeded(work.irc(DIGITS, "--target", "cpu", "--check", DIGITS / "sample.npy", "-o", "digits.bin"))
    checked = re.findall(r"cpu +(\w+) +agrees", done.stdout)
    assert {"fuse", "select_cpu_kernels", "make_plan"} <= set(checked) and len(checked) == done.stdout.count("\n") - 1
    assert re.match("cpu +lower_to_core +stays within bounds", done.stdout)
    succeeded(work.irrun("digits.bin", "--feed", DIGITS / "sample.npy"))


def test_check_refuses_a_wrong_feed(work):
    np.save(work / "x.npy", np.zeros(3, np.float32))
    assert "the run fails before any pass" in failed(work.irc(DIGITS, "--target", "cpu", "--check", "x.npy"))


def reduce(work, model, script, *flags):
    (work / "fails.sh").write_text(f"#!/bin/sh\n{script}\n")
    (work / "fails.sh").chmod(0o755)
    return call(IROPT, model, "--reduce", "fails.sh", *flags, cwd=work.folder)


def ops_in(path):
    return re.findall(r'= "\w+\.(\w+)"', path.read_text())


def test_reduce_keeps_what_the_script_needs_with_its_weights(work):
    needs = 'grep -q pd_op.matmul "$1" && grep -q builtin.parameter "$1"'
    succeeded(reduce(work, DIGITS, f'{needs} && {IRC} "$1" --emit core && exit 3\nexit 4', "-o", "small.ir"))
    assert sorted(ops_in(work / "small.ir")) == ["data", "fetch", "matmul", "parameter"]
    succeeded(work.irc("small.ir", "-o", "small.bin"))


def test_reduce_removes_what_stands_between_two_ops(work):
    succeeded(reduce(work, DIGITS, '! (grep -q pd_op.conv2d "$1" && grep -q pd_op.argmax "$1")', "-o", "small.ir"))
    assert [op for op in ops_in(work / "small.ir") if op not in ("data", "parameter", "full", "fetch")] == [
        "conv2d",
        "argmax",
    ]


def test_reduce_reaches_into_blocks(work):
    succeeded(reduce(work, work.write_program(BRANCHES), '! grep -q pd_op.sin "$1"', "-o", "small.ir"))
    assert ops_in(work / "small.ir") == ["data", "sin", "fetch"]
    both = '! (grep -q pd_op.sin "$1" && grep -q pd_op.if "$1")'
    succeeded(reduce(work, "model.ir", both, "-o", "small.ir"))
    assert set(ops_in(work / "small.ir")) == {"data", "if", "sin", "yield", "fetch"}


LOOP = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x4xf32>
(%by) = builtin.parameter () {parameter_name:"by"} -> tensor<4xf32>
(%limit) = pd_op.full () {shape:[], value:50}
(%go) = pd_op.full () {shape:[], value:1, dtype:bool}
(%first) = pd_op.exp (%x)
(%last) = pd_op.while (cond=%go, inputs=%first) {
^%now
    (%sine) = pd_op.sin (%now)
    (%size) = pd_op.abs (%sine)
    (%twice) = my.twice (%now)
    (%next) = pd_op.add (%twice, %size)
    (%top) = pd_op.max (%next) {axis:[]}
    (%again) = pd_op.less_than (%top, %limit)
    () = cf.yield (%again, %next)
}
(%y) = my.shift (%last, %by)
() = pd_op.fetch (%y) {name:"y"}"""


def reduce_by_check(work, flaw, model, feed="feed.npz"):
    """Gives the ops that are left, and what --check then says of them."""
    done = succeeded(run(work, "iropt", flaw, model, "--reduce", "--check", feed, "-o", "small.ir"))
    assert 1 <= len(re.findall(r"^iropt: \d+ ops of \d+, after \d+ tests$", done.stderr, re.MULTILINE)) < 10
    again = run(work, "irc", flaw, "small.ir", "--target", "cpu", "--check", "small.feed.npz")
    return ops_in(work / "small.ir"), failed(again)


def test_reduce_follows_check_through_a_real_model(work):
    set_up(work)
    ops, message = reduce_by_check(work, "drops_addend", DIGITS, DIGITS / "sample.npy")
    assert "add" in ops and len(ops) == 4 and "the pass my.early changes" in message


def test_reduce_keeps_the_op_of_a_plugin_with_its_weights_and_real_feeds(work):
    ops, message = reduce_by_check(work, "off_by_one", set_up(work, SHIFTED))
    assert sorted(ops) == ["data", "fetch", "parameter", "shift"] and "go out of bounds" in message
    np.testing.assert_equal(load_arrays(work / "small.npz"), {"by": BY})
    x = load_arrays(work / "feed.npz")["x"]
    np.testing.assert_allclose(load_arrays(work / "small.feed.npz")["in_sine"], np.sin(x), rtol=1e-6)


@pytest.mark.parametrize("lowering", [[], ["--pass", "lower_to_core"]], ids=["pd_ops", "core-ops"])
def test_reduce_takes_a_loop_apart(work, lowering):
    succeeded(run(work, "iropt", "", set_up(work, LOOP), *lowering, "-o", "whole.ir"))
    ops, message = reduce_by_check(work, "late_cos", "whole.ir")
    assert "while" not in ops and len(ops) <= 5 and "the pass my.late changes" in message


def test_reduce_gives_a_script_the_feeds_of_each_candidate(work):
    runs = f'{IRC} "$1" --target cpu -O0 -o it.bin && {IRRUN} it.bin --feed "$2"'
    script, sample = f'! (grep -q pd_op.softmax "$1" && {runs})', DIGITS / "sample.npy"
    succeeded(reduce(work, DIGITS, script, "--feed", sample, "-o", "small.ir"))
    assert ops_in(work / "small.ir") == ["data", "softmax", "fetch"]
    assert [feed.shape for feed in load_arrays(work / "small.feed.npz").values()] == [(8, 10)]


def test_reduce_refuses_before_it_starts_what_it_could_not_write(work):
    np.savez(work / "small.npz", mine=BY)
    assert "would overwrite it" in failed(reduce(work, DIGITS, "touch started; false", "-o", "small.ir"))
    assert not (work / "started").exists()


def test_reduce_needs_a_script_that_fails(work):
    assert "it succeeds on the whole program" in failed(reduce(work, DIGITS, "true", "-o", "small.ir"))
    assert "as in -o small.ir" in failed(reduce(work, DIGITS, "false"), 2)
    assert "cannot run it" in failed(call(IROPT, DIGITS, "--reduce", "none", "-o", "small.ir", cwd=work.folder))
    alone = IROPT, DIGITS, "-o", "small.ir", "--reduce"
    assert "a script, or --check" in failed(call(*alone, cwd=work.folder), 2)
    assert "finds no fault" in failed(call(*alone, "--check", DIGITS / "sample.npy", cwd=work.folder))
    assert not (work / "small.ir").exists()


def test_dot_has_the_fused_graph(work):
    dot = work.emit(BRANCHES, "dot")
    number = {name: node for node, name in re.findall(r'(n\d+) \[label="\S+ %(\w+)', dot)}
    assert "left" not in number and f"{number['gated']} -> {number['both']}" in dot
    assert "subgraph cluster" in dot and "&amp;amp;\\\\ " in dot


@needs_cuda
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_draws_itself_in_a_browser(work):
    succeeded(work.irc(work.write_program(BRANCHES), "--target", "cpu,cuda:sm_90", "--view", "view.html"))
    with (work / "view.html").open("a") as page:
        page.write("<script>program.graph.find(op => op.name === '%gated').row.click()</script>")
    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    browser = "chromium", "--headless", "--no-sandbox", *offline, f"--user-data-dir={work / 'profile'}"
    drawn = succeeded(call(*browser, "--dump-dom", (work / "view.html").as_uri())).stdout.split("<script")[0]
    assert html.escape(ODD_NAME) in drawn and "<b id" not in drawn
    assert ">stream 1<" in drawn and 'class="wait"' in drawn and re.search(r">slot A\d+ +16.4 kB<", drawn)
    assert re.findall(r'class="row chosen"[^>]*><span><b>(\w+)', drawn) == ["matmul", "tanh", "matmul", "map"]


def test_iropt_selects_for_the_device_of_the_pass(work):
    for name, kernel in ("select_gpu_kernels", "cuda.matmul"), ("select_cpu_kernels", "cpu.matmul"):
        done = call(IRC.with_name("iropt"), ROOT / "docs/examples/layer.ir", "--pass", name)
        assert kernel in succeeded(done).stdout
