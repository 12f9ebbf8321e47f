"""--check, --reduce, --emit dot and --view. test_plugins.py sets the first two on passes that are wrong."""

import html
import re
import shutil

import numpy as np
import pytest
from harness import IRC, ROOT, call, failed, succeeded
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
    assert {"fuse", "select_cpu_kernels", "make_plan"} <= set(checked) and len(checked) == done.stdout.count("\n")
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
    assert set(ops_in(work / "small.ir")) == {"data", "if", "sin", "yield", "fetch"}


def test_reduce_needs_a_script_that_fails(work):
    assert "it succeeds on the whole program" in failed(reduce(work, DIGITS, "true", "-o", "small.ir"))
    assert "as in -o small.ir" in failed(reduce(work, DIGITS, "false"), 2)
    assert "cannot run it" in failed(call(IROPT, DIGITS, "--reduce", "none", "-o", "small.ir", cwd=work.folder))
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
