"""irrun-runtime, installed in a folder that comes before the full wheel on Python's path."""

import shlex
import sys
import zipfile

import irrun
import numpy as np
import pytest
from harness import ROOT, call, load_arrays, succeeded

DIGITS = ROOT / "docs/examples/digits"


@pytest.fixture(scope="module")
def folder(wheels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"
    succeeded(call(*pip, "--target", folder, wheels["irrun-runtime"]))
    (folder / "digits.bin").write_bytes(bytes(irrun.compile(DIGITS)))
    return folder


def run_in(folder, *command):
    return call(*command, cwd=folder, env={"PYTHONPATH": str(folder)})


def test_it_is_under_a_megabyte(wheels):
    assert wheels["irrun-runtime"].stat().st_size < 1_000_000


def test_it_runs_a_model(folder):
    script = "import sys, irrun, numpy; numpy.savez('out.npz', **irrun.load('digits.bin').run(numpy.load(sys.argv[1])))"
    succeeded(run_in(folder, sys.executable, "-c", script, DIGITS / "sample.npy"))
    expected = irrun.compile(DIGITS).run(np.load(DIGITS / "sample.npy"))
    np.testing.assert_equal(load_arrays(folder / "out.npz"), expected)


def test_its_commands(folder):
    assert sorted(path.name for path in (folder / "bin").iterdir()) == ["irrun", "irrun-serve"]
    done = run_in(folder, folder / "bin/irrun", "digits.bin", "--feed", DIGITS / "sample.npy")
    assert "= 2 8 2 6 6 7 1 9" in succeeded(done).stdout


@pytest.mark.parametrize("use", ["irrun.compile('digits')", "irrun.onnx.InferenceSession(b'')"])
def test_compiling_says_what_to_install(folder, use):
    last_line = run_in(folder, sys.executable, "-c", f"import irrun.onnx; {use}").stderr.splitlines()[-1]
    assert "CompileError: irrun-runtime has no compiler" in last_line and "install the full wheel, irrun" in last_line


def test_a_c_program_builds_against_it(folder):
    found = succeeded(run_in(folder, sys.executable, "-m", "irrun", "--pkgconfigdir")).stdout.strip()
    assert found == f"{folder}/irrun/lib/pkgconfig"
    flags = succeeded(call("pkg-config", "--cflags", "--libs", "irrun", env={"PKG_CONFIG_PATH": found})).stdout
    succeeded(call("cc", DIGITS.with_name("read_digit.c"), *shlex.split(flags), "-o", folder / "read_digit"))
    assert succeeded(call(folder / "read_digit", folder / "digits.bin")).stdout == "it reads 1\n"


def test_the_full_wheel_has_the_same_files_so_either_may_be_installed_over_the_other(wheels):
    full, runtime = (
        {(file.filename, file.CRC) for file in zipfile.ZipFile(wheels[name]).filelist if file.filename[:6] == "irrun/"}
        for name in ("irrun", "irrun-runtime")
    )
    assert runtime < full
    assert not [name for name, _ in runtime if "irc" in name]
    assert not [name for name, _ in full - runtime if "irrun" in name.removeprefix("irrun/")]
