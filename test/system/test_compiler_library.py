"""libirc as a C programmer gets it from `meson install`."""

import shlex
import shutil

import pytest
from harness import ROOT, call, succeeded
from modes import needs_cuda, on_stand_in
from pdmodel_files import linear

DIGITS = ROOT / "docs/examples/digits"
PROGRAM, WEIGHTS = DIGITS / "model.json", DIGITS / "model.pdiparams"
SMALL = '(%x) = pd_op.data () {name:"x"} -> tensor<2xf32>\n(%y) = pd_op.exp (%x)\n() = pd_op.fetch (%y) {name:"y"}\n'


@pytest.fixture(scope="module")
def folder(installed):
    library = next(installed.parent.rglob("libirc.so"))
    if b"__asan" in library.read_bytes():
        pytest.skip("this build has a sanitizer")
    return library.parent


def build(installed, folder, source, program):
    moved, search = f"--define-variable=prefix={installed.parent}", {"PKG_CONFIG_PATH": str(folder / "pkgconfig")}
    flags = shlex.split(succeeded(call("pkg-config", moved, "--cflags", "--libs", "irc", "irrun", env=search)).stdout)
    succeeded(call("cc", "-Wall", "-Werror", "-pthread", source, *flags, f"-Wl,-rpath={folder}", "-o", program))
    return program


@pytest.fixture(scope="module")
def caller(installed, folder, tmp_path_factory):
    return build(
        installed, folder, ROOT / "test/system/compile_with_library.c", tmp_path_factory.mktemp("c") / "caller"
    )


@pytest.fixture
def compile_by_library(caller, work):
    """Gives what the caller printed between its start and its end, both of which it must reach once."""

    def run(*options, mode="once", program=PROGRAM, weights=WEIGHTS, env=None):
        done = succeeded(call(caller, mode, program, weights, "made.bin", *options, cwd=work.folder, env=env))
        first, *lines, last = done.stdout.splitlines()
        assert (first, last) == ("started", "alive") and not {first, last} & set(lines)
        assert mode == "cramped" or not done.stderr  # the C++ library has last words of its own
        return "\n".join(lines)

    return run


def same_as_irc(work, *options, env=None):
    shutil.copy(PROGRAM, work / "given.ir")
    succeeded(work.irc("given.ir", "--params", WEIGHTS, *options, "-o", "model.bin", env=env))
    return (work / "made.bin").read_bytes() == (work / "model.bin").read_bytes()


def test_the_example(installed, folder, work):
    example = build(installed, folder, ROOT / "docs/examples/compile_in_memory.c", work / "example")
    assert succeeded(call(example)).stdout == "the total is 6\n"


@pytest.mark.parametrize(
    "options", [["--target=cpu"], ["--target", "cpu", "-O0", "--cpu", "aarch64"], ["--emit", "ir"]]
)
def test_it_gives_the_bytes_that_irc_does(compile_by_library, work, options):
    assert compile_by_library(*options) == "" and same_as_irc(work, *options)


def test_it_reads_a_folder(compile_by_library, work):
    assert compile_by_library("--target=cpu", program="-", weights="-", env={"MODEL": str(DIGITS)}) == ""
    succeeded(work.irc(DIGITS, "--target=cpu", "-o", "model.bin"))
    assert (work / "made.bin").read_bytes() == (work / "model.bin").read_bytes()


def test_threads_may_compile_at_once(compile_by_library, work):
    assert compile_by_library("--target=cpu", mode="threads") == "" and same_as_irc(work, "--target=cpu")


@needs_cuda
def test_a_caller_that_uses_a_gpu_still_compiles_for_it(compile_by_library, work):
    env = on_stand_in().env
    assert compile_by_library(mode="twice", env=env) == ""
    assert "sm_" in succeeded(work.irrun("made.bin", "--info")).stdout


def test_an_error_comes_with_its_place(compile_by_library, work):
    (work / "bad.ir").write_text(SMALL.replace("exp (%x)", "exp (%z)"))
    fields, text, *excerpt = compile_by_library("--target=cpu", program="bad.ir", weights="-").splitlines()
    assert fields == "0|given.ir|2|19|%z is not defined before this use"
    assert text == "given.ir:2:19: error: %z is not defined before this use" and excerpt[1].endswith("^")
    assert not (work / "made.bin").exists()


REFUSALS = {
    "no weights are given": {"weights": "-"},
    "weights: error: the file is not in the .pdiparams format": {"weights": PROGRAM},
    "the file is empty": {"program": "/dev/null"},
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_bad_input_is_reported(compile_by_library, cause):
    assert cause in compile_by_library("--target=cpu", **REFUSALS[cause])


@pytest.mark.parametrize("word", ["--targte=cpu", "--help", "-o", "--view=page.html", "stray", "--disable-pass=fuze"])
def test_a_bad_option_is_reported(compile_by_library, work, word):
    assert compile_by_library("--target=cpu", word).startswith("0|libirc|0|0|") and not (work / "made.bin").exists()


def test_a_note_leaves_the_result(compile_by_library, work):
    assert compile_by_library("--target=cpu", "--why-not=merge_convs").startswith("2|given.ir|")
    assert same_as_irc(work, "--target=cpu")


ENDINGS = {"*(volatile int *)8 = 1": "crashes: Segmentation fault", "abort()": "crashes: Aborted"}
ENDINGS |= {f"exit({status})": "calls exit" for status in (0, -1, -2, -3)}
ENDINGS = {ending: f"0|given.ir|0|0|the pass my.pass of my.so {how}" for ending, how in ENDINGS.items()}
ENDINGS["_Exit(0)"] = "could not finish: its process ended"


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_plugin_cannot_end_the_caller(compile_by_library, installed, work, ending):
    (work / "my.c").write_text(
        f"#include <irc_pass.h>\n#include <stdlib.h>\nbool run(irc_module *module) {{ {ending}; return true; }}\n"
        'IRC_PLUGIN(r) { irc_add_pass(r, "my.pass", IRC_AFTER, "fuse", "", run); }\n'
    )
    succeeded(call("cc", "-shared", "-fPIC", f"-I{installed.parent}/include", "my.c", "-o", "my.so", cwd=work.folder))
    assert ENDINGS[ending] in compile_by_library("--target=cpu", "--plugin=my.so")


def test_running_out_of_memory_is_an_error(compile_by_library, work):
    messages = compile_by_library("--target=cpu", mode="cramped").splitlines()
    assert len(messages) > 4 and all("memory" in message or "could not finish" in message for message in messages)
    assert same_as_irc(work, "--target=cpu")


def test_all_that_it_exports_starts_with_irc(folder):
    exported = succeeded(call("nm", "-D", "--defined-only", "--just-symbols", folder / "libirc.so")).stdout.split()
    assert "irc_compile" in exported and "irc_run" not in exported and all(name[:4] == "irc_" for name in exported)


def test_a_paddle_2_model(compile_by_library, work):
    linear().save(work / "old")
    compile_by_library("--target", "cpu", program="old/inference.pdmodel", weights="old/inference.pdiparams")
    assert "save/y" in succeeded(work.irrun("made.bin", "--info")).stdout
