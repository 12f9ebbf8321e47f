"""libirrun as a C programmer gets it from `meson install`."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from harness import ROOT, call, succeeded
from modes import needs_cuda, on_stand_in

EXAMPLE, DIGITS = ROOT / "docs/examples/read_digit.c", ROOT / "docs/examples/digits"


def output(*command, **options):
    return succeeded(call(*command, **options)).stdout


@pytest.fixture(scope="module")
def library(installed):
    library = next(installed.parent.rglob("libirrun.so"))
    if "san.so" in output("readelf", "-d", library) or "__asan" in output("nm", "-D", library):
        pytest.skip("this build has a sanitizer")
    return library


@pytest.mark.parametrize("linking", [[], ["--static"]], ids=["shared", "static"])
def test_the_example_builds_with_pkg_config_alone(installed, library, work, linking):
    search = {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    moved = f"--define-variable=prefix={installed.parent}"
    flags = shlex.split(output("pkg-config", moved, "--cflags", "--libs", *linking, "irrun", env=search))
    output("cc", "-std=c11", "-Wall", "-Wpedantic", "-Werror", EXAMPLE, *flags, *linking, "-o", work / "read_digit")
    output(installed / "irc", DIGITS, "-o", work / "digits.bin")
    env = {} if linking else {"LD_LIBRARY_PATH": str(library.parent)}
    assert output(work / "read_digit", work / "digits.bin", env=env) == "it reads 1\n"
    assert "No such file" in call(work / "read_digit", work / "absent.bin", env=env).stderr


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
def test_the_examples_build_with_cmake(installed, library, work):
    output("cmake", "-S", EXAMPLE.parent, "-B", work / "made", f"-DCMAKE_PREFIX_PATH={installed.parent}")
    output("cmake", "--build", work / "made")
    output(installed / "irc", DIGITS, "-o", work / "digits.bin")
    for program in "read_digit", "read_digit_static":
        assert output(work / "made" / program, work / "digits.bin") == "it reads 1\n"
    assert output(work / "made/sums") == "the total is 6\n"


@needs_cuda
def test_a_static_program_leaves_the_driver_alone(library, work):
    output("cc", EXAMPLE, f"-I{ROOT}/runtime", library.with_suffix(".a"), "-lm", "-static", "-o", work / "read_digit")
    succeeded(work.irc(DIGITS, "--target", "cuda:sm_90", "-o", "digits.bin"))
    done = call(work / "read_digit", work / "digits.bin", env=on_stand_in().env)
    assert done.returncode == 1 and "a fully static program cannot load the NVIDIA driver" in done.stderr


def test_it_exports_what_its_header_declares_and_nothing_else(library):
    header = re.sub(r"//.*|typedef (void|bool) .*", "", (ROOT / "runtime/irrun.h").read_text())
    exported = output("nm", "-D", "--defined-only", "--just-symbols", library).split()
    assert set(exported) == set(re.findall(r"\b(irc_\w+)\(", header))


def test_the_static_library_takes_no_name_without_its_prefix(library):
    names = output("nm", "--extern-only", "--defined-only", "--just-symbols", library.with_suffix(".a")).split()
    assert names and [name for name in names if not name.startswith("irc_")] == []


def test_it_is_small_and_needs_only_the_c_library(library, work):
    dynamic = output("readelf", "-d", library)
    assert "soname: [libirrun.so.1]" in dynamic
    assert set(re.findall(r"Shared library: \[(\w+)", dynamic)) <= {"libc", "libm", "libpthread", "libdl", "ld"}
    output("strip", library, "-o", work / "stripped.so")
    assert (work / "stripped.so").stat().st_size < 1_000_000


def test_the_guide_names_every_function(library):
    guide = (ROOT / "docs/c-api.md").read_text()
    exported = output("nm", "-D", "--defined-only", "--just-symbols", library).split()
    assert [name for name in exported if not re.search(rf"\b{name}\b", guide)] == []


def test_eight_threads_give_the_serial_answers_under_thread_sanitizer(work):
    sources = [Path(__file__).with_name("eight_threads.c"), *(ROOT / "runtime").glob("*.c")]
    flags = ["-O1", "-g", "-fsanitize=thread", "-D_GNU_SOURCE", "-DXXH_INLINE_ALL", '-DIRC_VERSION=""', f"-I{ROOT}"]
    output("gcc", *flags, *sources, "-lm", "-pthread", "-o", work / "eight_threads")
    succeeded(work.irc(DIGITS, "--target", "cpu", "-o", "digits.bin"))
    # GCC 12's sanitizer cannot start where addresses are as random as newer kernels make them.
    fixed_addresses = ["setarch", "-R"] if call("setarch", "-R", "true").returncode == 0 else []
    output(*fixed_addresses, work / "eight_threads", work / "digits.bin", -37, 1, 8, 8)
