"""What the wheel holds, and how its extra for Hugging Face works."""

import email
import os
import platform
import re
import shutil
import sys
import zipfile
from pathlib import Path

import irrun
import numpy as np
import pytest
from harness import ROOT, call, succeeded

PACKAGE, COMMANDS = Path(irrun.__file__).parent, Path(sys.executable).parent
EXAMPLES = ROOT / "docs/examples"


def test_it_needs_only_the_c_library():
    assert PACKAGE.is_relative_to(sys.prefix) and (PACKAGE / "py.typed").exists()
    for binary in "bin/irc", "bin/irrun", "_native.abi3.so", "lib/libirc.so.1", "lib/libirrun.so.1":
        needed = re.findall(r"Shared library: \[(\w+)", succeeded(call("readelf", "-d", PACKAGE / binary)).stdout)
        assert set(needed) <= {"libc", "libm", "libpthread", "libdl", "librt", "ld", "libirc", "libirrun"}


def test_it_holds_llvm_once():
    assert [path.name for path in PACKAGE.rglob("*") if path.stat().st_size > 2_000_000] == ["libirc.so.1"]


@pytest.mark.parametrize("binary", ["bin/irrun", "_native.abi3.so", "lib/libirc.so.1", "lib/libirrun.so.1"])
def test_it_looks_for_nvidias_libraries_where_pip_puts_them(binary):
    (runpath,) = re.findall(r"runpath: \[(.*)\]", succeeded(call("readelf", "-d", PACKAGE / binary)).stdout)
    folders = {os.path.normpath(part) for part in runpath.replace("$ORIGIN", str((PACKAGE / binary).parent)).split(":")}
    assert folders == {f"{PACKAGE.parent}/nvidia/{name}/lib" for name in ("cu13", "cudnn")}


def test_irc_takes_no_other_libirc(tmp_path):
    (tmp_path / "libirc.so.1").symlink_to(PACKAGE / "lib/libirrun.so.1")
    done = call(COMMANDS / "irc", "--version", env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert succeeded(done).stdout == f"irc {irrun.__version__}\n"


def test_the_compile_cache_follows_the_build_of_libirc():
    (build_id,) = re.findall(r"Build ID: (\w+)", succeeded(call("readelf", "-n", PACKAGE / "lib/libirc.so.1")).stdout)
    assert bytes.fromhex(build_id) in irrun.compiler._compiler_identity()


# Words of each component's notice.
IN_RUNTIME = ["GCC RUNTIME LIBRARY EXCEPTION", "GNU C Library", "Gilles Vollant", "Yann Collet", "Mark Adler"]
IN_COMPILER = ["LLVM Exceptions", "ConvertUTF", "Zstd", "Petri Lehtinen", "Dave Benson", "Bison parser", "Vern Paxson"]


@pytest.mark.parametrize(("name", "wanted"), [("irrun", IN_RUNTIME + IN_COMPILER), ("irrun-runtime", IN_RUNTIME)])
def test_each_wheel_has_its_tags_and_its_notices(wheels, name, wanted):
    assert wheels[name].name.endswith(f"-cp310-abi3-manylinux_2_28_{platform.machine()}.whl")
    (info,) = (path for path in zipfile.Path(wheels[name]).iterdir() if path.name.endswith(".dist-info"))
    listed = email.message_from_string((info / "METADATA").read_text("utf-8")).get_all("License-File")
    text = "".join((info / "licenses" / file).read_text("utf-8") for file in listed)
    assert [words for words in IN_RUNTIME + IN_COMPILER if words in text] == wanted
    cited = set(re.findall(r"/usr/share/(common-licenses/[\w.-]*\w)", text))
    assert {"LICENSE", *(f"third-party/{file}" for file in cited)} <= set(listed)


def test_the_commands(tmp_path):
    succeeded(call(COMMANDS / "irc", EXAMPLES / "digits", "-o", tmp_path / "digits.bin"))
    done = call(COMMANDS / "irrun", tmp_path / "digits.bin", "--feed", EXAMPLES / "digits/sample.npy")
    assert "= 2 8 2 6 6 7 1 9" in succeeded(done).stdout
    assert "pd_op.conv2d" in succeeded(call(COMMANDS / "iropt", EXAMPLES / "digits")).stdout
    assert call(COMMANDS / "irc", "--no-such-flag").returncode == 2


def test_a_plugin_builds_against_its_headers(tmp_path):
    cflags, plugin = succeeded(call(COMMANDS / "irc", "--cflags")).stdout.strip(), tmp_path / "swish.so"
    assert cflags == f"-I{PACKAGE.resolve()}/include"
    succeeded(call("cc", "-shared", "-fPIC", cflags, EXAMPLES / "passes/swish.c", "-o", plugin))
    assert (
        "pd_op.swish"
        in succeeded(
            call(COMMANDS / "iropt", EXAMPLES / "passes/swish.ir", "--plugin", plugin, "--pass", "fuse_swish")
        ).stdout
    )
    assert irrun.compile(EXAMPLES / "passes/swish.ir", plugins=[plugin]).outputs


def test_a_plugin_may_call_the_runtime(tmp_path):
    source = '#include <irc_pass.h>\n#include <stdio.h>\nIRC_PLUGIN(r) { fputs(irc_dtype_name(IRC_F32), stderr); }'
    succeeded(call("cc", "-shared", "-fPIC", f"-I{PACKAGE}/include", "-xc", "-", "-o", tmp_path / "p.so", input=source))
    assert succeeded(call(COMMANDS / "iropt", EXAMPLES / "digits", "--plugin", tmp_path / "p.so")).stderr == "f32"


def test_the_recogniser_gives_paddles_answers(ocr_models):
    folder = ocr_models[1]
    (output,), (expected,) = (
        irrun.compile(folder).run(np.load(folder / "feed0.npz")).values(),
        np.load(folder / "want0.npz").values(),
    )
    np.testing.assert_allclose(output, expected, atol=1e-3)


def test_a_model_comes_from_the_cache_of_hugging_face(tmp_path):
    repository, commit = tmp_path / "models--someone--digits", "1" * 40
    shutil.copytree(EXAMPLES / "digits", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/v2").write_text(commit)
    script = "import sys, irrun; print(irrun.compile(sys.argv[1]).inputs[0].name)"
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    assert succeeded(call(sys.executable, "-c", script, "hf:someone/digits@v2", env=offline)).stdout == "pictures\n"
    assert (
        "CompileError: hf:someone/digits: "
        in call(sys.executable, "-c", script, "hf:someone/digits", env=offline).stderr
    )
