"""The command lines of irc and irrun, and model.bin as a file."""

import contextlib
import os
import platform
import pty
import re
import resource
import subprocess

import numpy as np
import pytest
from cases import FAMILIES, batch
from harness import IRC, IRRUN, Workspace, call, failed, succeeded

PROGRAM = """(%x) = pd_op.data () {name:"x"} -> tensor<2x3xf32>
(%y) = pd_op.data () {name:"y"} -> tensor<-1xf32>
(%12) = pd_op.square (%x) -> tensor<2x3xf32>
(%sums) = pd_op.sum (%12) {axis:[1]} -> tensor<2xf32>
() = pd_op.fetch (%sums) {name:"sums"}
(%positive) = pd_op.relu (%y)
() = pd_op.fetch (%positive) {name:"positive"}"""
X, Y = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([-1, 1], np.float32)


@pytest.mark.parametrize("program", [IRC, IRRUN], ids=["irc", "irrun"])
def test_help_and_version(program):
    assert succeeded(call(program, "--help")).stdout.startswith(f"usage: {program.name} ")
    assert succeeded(call(program, "--version")).stdout.startswith(f"{program.name} 0.")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("irc", "no model is given"),
        ("irc a.ir", "-o model.bin"),
        ("irc a.ir b.ir -o m", "only one model"),
        ("irc a.ir -o", "-o needs a value"),
        ("irc a.ir -o m --fast", "unknown option --fast"),
        ("irc a.ir -o m --traget=cpu", "unknown option --traget; did you mean '--target'?"),
        ("irc a.ir -o m --retype=1", "--retype takes no value"),
        ("irc a.ir -o m -O3", "not -O3"),
        ("irc a.ir --emit wasm", "not 'wasm'"),
        ("irc a.ir -o m --target tpu", "tpu"),
        ("irc a.ir -o m --cpu z80", "not 'z80'"),
        ("irc a.ir -o m --shape 1x3", "not '1x3'"),
        ("irc a.ir -o m --shape x=1x-2", "not 'x=1x-2'"),
        ("irc a.ir -o m --shape x=1,3", "not 'x=1,3'"),
        ("irrun", "no model is given"),
        ("irrun m --feed", "--feed needs a value"),
        ("irrun m -q", "unknown option -q"),
        ("irrun m --feeds x.npy", "did you mean '--feed'?"),
        ("irrun m --timeout 0", "--timeout takes a positive number"),
        ("irrun m --threads 0", "--threads takes a number from 1"),
        ("irrun m --repeat many", "not 'many'"),
        ("irrun m --device gpu", "not 'gpu'"),
        ("irrun m --device cuda:x", "not 'cuda:x'"),
    ],
)
def test_a_wrong_command_line(work, line, expected):
    program, *words = line.split()
    message = failed(getattr(work, program)(*words), status=2)
    assert message.startswith(f"{program}: error: ") and expected in message and message.count("\n") == 1


def test_a_failure_leaves_an_existing_file_untouched(work):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    work.compile(PROGRAM).run({"x": X, "y": Y})
    (work / "bad.ir").write_text("{ (%a) = pd_op.relu (%b) }")
    before = {path: path.read_bytes() for path in work.folder.iterdir()}
    failed(work.irc("bad.ir", "-o", "model.bin"))
    failed(work.irrun("model.bin", "-o", "out.npz"))
    assert "cannot write it" in failed(
        work.irc("model.ir", "--target", "cpu", "-o", "model.bin", preexec_fn=small_disk)
    )
    assert "cannot write it" in failed(work.irrun("model.bin", "feeds.npz", "-o", "out.npz", preexec_fn=small_disk))
    assert "cannot write it: No such file" in failed(work.irc("model.ir", "-o", "missing/model.bin"))
    assert "would be overwritten" in failed(work.irc("model.ir", "-o", "./model.ir"))
    assert "would be overwritten" in failed(work.irrun("model.bin", "feeds.npz", "-o", "model.bin"))
    assert "would be overwritten" in failed(work.irrun("model.bin", "feeds.npz", "-o", "./feeds.npz"))
    assert "would be overwritten" in failed(work.irrun("model.bin", "feeds.npz", "--trace", "model.bin"))
    assert "would be overwritten" in failed(work.irc("model.ir", "--check", "feeds.npz", "-o", "feeds.npz"))
    assert {path: path.read_bytes() for path in work.folder.iterdir()} == before


def test_a_refused_feed_suggests_the_shape_that_takes_it(work):
    feeds = {"x": np.ones((5, 3), np.float32), "y": Y}
    message = work.compile(PROGRAM).run_error(feeds)
    assert "input 'x' must be f32[2,3], but was given f32[5,3]" in message and message.endswith("--shape x=-1x3\n")
    assert work.compile(PROGRAM, "--shape", "x=-1x3").run(feeds)["sums"].tolist() == [3] * 5


def test_a_feed_of_another_dtype_is_converted_only_on_request(work):
    model, feeds = work.compile(PROGRAM), {"x": X.astype(np.float64), "y": Y.astype(np.int8)}
    assert model.run_error(feeds).endswith("must be f32[2,3], but was given f64[2,3]; --cast converts the dtype\n")
    outputs = model.run(feeds, "--cast")
    assert outputs["sums"].tolist() == [5, 50] and outputs["positive"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("dtype", "given", "expected", "unfit"),
    [
        ("i32", [-(2**31), 7], [-(2**31), 7], 2**31),
        ("i64", [-3.0, 2.0**62], [-3, 2**62], 0.5),
        ("u8", [0, 255], [0, 255], -1),
        ("b", [0.0, 1.0], [False, True], np.nan),
        ("f16", [0.1, np.inf], np.float16([0.1, np.inf]), 1e5),
        ("bf16", [1, -2], [0x3F80, 0xC000], 1e39),
    ],
)
def test_cast_rounds_reals_and_changes_nothing_else(work, dtype, given, expected, unfit):
    model = work.compile(f'(%x) = pd_op.data () {{name:"x"}} -> tensor<-1x{dtype}>\n() = pd_op.fetch (%x) {{name:"y"}}')
    np.testing.assert_array_equal(model.run({"x": np.array(given)}, "--cast")["y"], expected)
    assert "cannot hold element 2 of its feed" in model.run_error({"x": np.array([*given, unfit])}, "--cast")


def test_a_mistyped_name_gets_the_nearest(work):
    model = work.compile(PROGRAM)
    assert "no input named 'X'; did you mean 'x'?" in model.run_error({"X": X, "y": Y})
    assert "no output named 'smus'; did you mean 'sums'?" in model.run_error({"x": X}, "--fetch", "smus")
    assert "did you mean" not in model.run_error({"x": X}, "--fetch", "logits")
    assert "did you mean 'positive'?" in work.compile_error(PROGRAM, "--fetch", "postive")
    assert "did you mean 'y'?" in work.compile_error(PROGRAM, "--shape", "Y=4")


def test_info(work):
    work.compile(PROGRAM, "--cpu", "aarch64,x86-64")
    lines = succeeded(work.irrun("model.bin", "--info")).stdout.splitlines()
    assert lines[0].startswith("format version: ")
    assert [line.strip() for line in lines[1:7]] == [
        *("inputs:", "x: f32[2, 3]", "y: f32[y.0]"),
        *("outputs:", "sums: f32[2]", "positive: f32[y.0]"),
    ]
    assert [line for line in lines if "target" in line] == ["target cpu aarch64:", "target cpu x86-64:"]
    assert lines[-1] == "    arena: 8 bytes fixed, and a part that is sized at run time"
    np.savez(work / "in.npz", x=X, y=np.zeros(1 << 20, np.float32))
    assert "these feeds used: 4.1 MiB on cpu" in succeeded(work.irrun("model.bin", "in.npz", "--info")).stdout
    work.compile(PROGRAM, "--shape", "y=262144")
    assert succeeded(work.irrun("model.bin", "--info")).stdout.endswith("    arena: 1.0 MiB\n")


def test_timeout_ends_an_endless_run(work):
    model = work.compile("""(%go) = pd_op.data () {name:"go"} -> tensor<b>
    (%end) = pd_op.while (cond=%go, inputs=%go) {
    ^%still
        () = cf.yield (%still, %still)
    }
    () = pd_op.fetch (%end) {name:"end"}""")
    assert "after its timeout of 0.05 s" in model.run_error({"go": True}, "--timeout", "0.05")
    assert not model.run({"go": False}, "--timeout", "60")["end"]


def test_print_targets_spells_out_this_machine(work):
    words = succeeded(work.irc("--print-targets", "--target", "cpu")).stdout.split()
    assert "native" not in words
    assert work.compile(PROGRAM, *words).path.read_bytes() == work.compile(PROGRAM, name="b.bin").path.read_bytes()
    named = work.irc("--print-targets", "--target", "cuda:sm_90,cuda:sm_80", "--cpu", "x86-64,x86-64-v3")
    assert succeeded(named).stdout == "--target cuda:sm_90,cuda:sm_80 --cpu x86-64-v3,x86-64\n"


@pytest.mark.parametrize("name", ["irc", "iropt", "irrun"])
def test_the_manual_page_has_every_option(name):
    program = IRC.with_name(name)
    page = program.with_suffix(".1").read_text().replace("\\-", "-")
    assert page.startswith(f".TH {name.upper()} 1") and f".SH EXAMPLES\n.TP\n.B {name} " in page
    for option in re.findall(r"^  (-[-\w]+)", succeeded(call(program, "--help")).stdout, re.MULTILINE):
        assert f"\n.B {option}" in page


def test_shape_pins_an_open_extent(work):
    assert "input 'y' must be f32[4]" in work.compile(PROGRAM, "--shape", "y=4").run_error({"x": X, "y": Y})
    assert "--shape names 'z', but the inputs are: x, y" in work.compile_error(PROGRAM, "--shape", "z=4")
    assert "--shape gives 1 extents, but input 'x' has 2" in work.compile_error(PROGRAM, "--shape", "x=4")


def test_fetch_keeps_only_what_is_named(work):
    outputs = work.compile(PROGRAM, "--fetch", "%12", "--fetch", "sums").run({"x": X})
    assert [(name, array.tolist()) for name, array in outputs.items()] == [("%12", (X * X).tolist()), ("sums", [5, 50])]
    assert "--fetch %99 is neither an output (sums, positive)" in work.compile_error(PROGRAM, "--fetch", "%99")


def test_retype_takes_the_inferred_types(work):
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<2x3xf32>
    (%values, %indices) = pd_op.kthvalue (%x) {k:3} -> tensor<2xf32>, tensor<2xf32>
    (%doubled) = pd_op.scale_ (%indices) {scale:2} -> tensor<2xf32>
    () = pd_op.fetch (%doubled) {name:"y"}"""
    assert "model.ir:3:27: error: pd_op.kthvalue: %indices" in work.compile_error(text)
    np.testing.assert_array_equal(work.compile(text, "--retype").run({"x": X})["y"], np.array([4, 4]), strict=True)


def test_progress_shows_only_on_a_terminal(work):
    command = [IRC, work.write_program(PROGRAM), "--target", "cpu", "-o", "model.bin"]
    assert succeeded(call(*command, cwd=work.folder)).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run(command, cwd=work.folder, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # a terminal's end shows as an error
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert b"irc: compiling kernel" in shown and shown.endswith(b"\r\033[K")


def test_the_same_input_gives_the_same_bytes(work):
    program = batch(FAMILIES["graph"]())
    first = work.compile(program.text, weights=program.weights).path.read_bytes()
    (work / "elsewhere").mkdir()
    Workspace(work / "elsewhere").write_program(program.text, program.weights)

    def one_core():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    succeeded(work.irc("elsewhere/model.ir", "--target=cpu", "--cpu=native", "-o", "again.bin", preexec_fn=one_core))
    assert (work / "again.bin").read_bytes() == first


def test_a_damaged_model_is_refused(work):
    model = work.compile(PROGRAM)
    whole = model.path.read_bytes()

    def refusal(contents):
        model.path.write_bytes(contents)
        message = model.run_error({"x": X, "y": Y})
        assert message.startswith("model.bin: error: it ")
        return message

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :]

    assert "empty" in refusal(b"")
    assert "not a compiled model" in refusal(PROGRAM.encode())
    assert "format version" in refusal(flipped(8))
    assert "damaged" in refusal(whole + b"\0")
    for size in (8, 40, len(whole) // 2, len(whole) - 1):
        assert "cut short" in refusal(whole[:size])
    for at in [*range(12, 32, 2), *range(32, len(whole), len(whole) // 40), len(whole) - 1]:
        assert "damaged" in refusal(flipped(at)) or at in range(16, 24)  # those bytes hold the size
    assert "cannot read it" in failed(work.irrun("missing.bin"))


def test_code_for_another_cpu_is_refused(work):
    other = "aarch64" if platform.machine() == "x86_64" else "x86-64"
    message = work.compile(PROGRAM, "--cpu", other).run_error({"x": X, "y": Y})
    assert f"compiled for {other}, which this machine's CPU cannot run" in message


def test_a_named_device_never_falls_back(work):
    model = work.compile(PROGRAM)
    assert "no code for" in model.run_error({"x": X, "y": Y}, "--device", "cuda")
    assert model.run({"x": X, "y": Y}, "--device", "auto")["positive"].tolist() == [0, 1]


def test_irrun_needs_neither_llvm_nor_cuda():
    libraries = succeeded(call("ldd", IRRUN)).stdout
    assert "libc.so" in libraries and "LLVM" not in libraries and "libcu" not in libraries
