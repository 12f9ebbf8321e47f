"""C programs, built against the installed wheel as docs/install.md says."""

import shlex
import shutil
import sys

import irrun
import pytest
from harness import ROOT, call, succeeded

EXAMPLES = ROOT / "docs/examples"
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")


def output(*command, **options):
    return succeeded(call(*command, **options)).stdout.strip()


def folder_for(flag):
    return output(sys.executable, "-m", "irrun", flag)


def flags_of(*words):
    search = {"PKG_CONFIG_PATH": folder_for("--pkgconfigdir")}
    return shlex.split(output("pkg-config", "--cflags", "--libs", *words, env=search))


@pytest.fixture
def digits(tmp_path):
    (tmp_path / "digits.bin").write_bytes(bytes(irrun.compile(EXAMPLES / "digits")))
    return tmp_path / "digits.bin"


@pytest.mark.parametrize("linking", [[], ["--static"]], ids=["shared", "static"])
def test_libirrun_through_pkg_config(digits, tmp_path, linking):
    output("cc", EXAMPLES / "read_digit.c", *flags_of(*linking, "irrun"), *linking, "-o", tmp_path / "read_digit")
    assert output(tmp_path / "read_digit", digits) == "it reads 1"
    assert ("[libirrun.so.1]" in output("readelf", "-d", tmp_path / "read_digit")) == (not linking)


def test_libirc_through_pkg_config(tmp_path):
    output("cc", EXAMPLES / "compile_in_memory.c", *flags_of("irc", "irrun"), "-o", tmp_path / "sums")
    assert output(tmp_path / "sums") == "the total is 6"


@needs_cmake
def test_all_three_through_cmake(digits, tmp_path):
    output("cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={folder_for('--cmakedir')}")
    output("cmake", "--build", tmp_path)
    assert output(tmp_path / "read_digit", digits) == output(tmp_path / "read_digit_static", digits) == "it reads 1"
    assert "libirrun" not in output("readelf", "-d", tmp_path / "read_digit_static")
    assert output(tmp_path / "sums") == "the total is 6"


@needs_cmake
@pytest.mark.parametrize(
    ("asked", "is_found"),
    [("", True), ("0.0.1", True), ("{} EXACT", True), ("0...{}", True), ("0...<{}", False), ("99", False)],
)
def test_cmake_checks_the_version(tmp_path, asked, is_found):
    wanted = f"find_package(irrun {asked.format(irrun.__version__)} REQUIRED)\n"
    (tmp_path / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\n{wanted * 2}")
    done = call("cmake", ".", f"-DCMAKE_PREFIX_PATH={folder_for('--cmakedir')}", cwd=tmp_path)
    assert (done.returncode == 0) == is_found, done.stderr
