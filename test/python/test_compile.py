"""irrun.compile and its cache."""

import errno
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import irrun
import numpy as np
import pytest
from harness import IRC, ROOT, STAND_IN, call, succeeded
from irrun import compiler

SCALE = """(%x) = pd_op.data () {name:"x"} -> tensor<2xf32>
    (%w) = builtin.parameter () {parameter_name:"w"}
    (%y) = pd_op.multiply (%x, %w)
    (%z) = pd_op.relu (%y)
    () = pd_op.fetch (%y) {name:"y"}
    () = pd_op.fetch (%z) {name:"z"}"""


def weights(value):
    return {"w": np.float32([value])}


def factor(model):
    return model.run({"x": [1, 1]})["y"][0]


def test_the_key_is_the_content_and_not_the_place(work, compiles):
    for name in "a", "b":
        irrun.compile(shutil.copytree(ROOT / "docs/examples/digits", work / name))
    assert len(compiles) == 1


def test_a_change_of_program_or_weights_is_seen(source, work):
    assert factor(irrun.compile(source(SCALE, weights(2)))) == 2
    assert factor(irrun.compile(source(SCALE, weights(3)))) == 3
    path = source(SCALE.replace("multiply", "add"), weights(3))
    assert factor(irrun.compile(path)) == 4
    for value in 5, 6:
        np.savez(work / "other.npz", **weights(value))
        assert factor(irrun.compile(path, params=work / "other.npz")) == 1 + value


def test_options_of_irc_are_in_the_key_and_those_of_a_run_are_not(source, compiles):
    path = source(SCALE, weights(2))
    irrun.compile(path)
    irrun.compile(path, threads=1, seed=3)
    assert len(compiles) == 1
    assert [output.name for output in irrun.compile(path, fetch="z").outputs] == ["z"]
    assert irrun.compile(path, shape={"x": [-1]}).inputs[0].shape == ("x.0",)
    irrun.compile(path, optimize=False)
    assert len(compiles) == 4 and "-O0" in compiles[-1]


@pytest.mark.skipif(not (STAND_IN / "libcuda.so.1").exists(), reason="this build has no CUDA")
def test_keywords_give_the_file_that_the_options_of_irc_give(source, work):
    path = source(SCALE.replace("multiply (%x, %w)", "matmul (%x, %w)"), {"w": np.eye(2, dtype=np.float32)})
    files = set()
    for keywords, flags in [
        ({}, []),
        ({"precision": "f16"}, ["--precision", "f16"]),
        (
            {"precision": "f16", "keep_f32": ["matmul"], "fetch": "y"},
            ["--precision=f16", "--keep-f32=matmul", "--fetch=y"],
        ),
        ({"disable_pass": ("fuse", "fold_constants")}, ["--disable-pass=fuse", "--disable-pass=fold_constants"]),
    ]:
        files.add(made := bytes(irrun.compile(path, target=["cpu", "cuda:sm_90"], **keywords)))
        succeeded(work.irc(path, "--target", "cpu,cuda:sm_90", *flags, "-o", "model.bin"))
        assert made == (work / "model.bin").read_bytes(), keywords
    assert len(files) == 4


def test_an_option_that_irc_gains_is_a_keyword_at_once(source, monkeypatch):
    irc, seen = compiler._irc, []

    def later_irc(*words):
        seen.extend(word for word in map(str, words) if word.startswith("--new"))
        added = "new-sample files\nnew-way switch\n" * ("--list-options" in words)
        return irc(*(word for word in words if word not in seen)) + added

    monkeypatch.setattr(compiler, "_irc", later_irc)
    monkeypatch.setattr(compiler, "_shaping_options", compiler._shaping_options.__wrapped__)
    path = source(SCALE, weights(2))
    sample = path.with_name("sample")
    for contents in "one", "one", "another":
        sample.write_text(contents)
        irrun.compile(path, new_sample=sample, new_way=True)
    assert seen == ["--new-way", f"--new-sample={sample}"] * 2
    with pytest.raises(TypeError, match="no option 'precison'; it takes .*precision"):
        irrun.compile(path, precison="f16")


def test_another_compiler_has_other_entries(source, compiles, monkeypatch):
    assert b"\x03\0\0\0GNU\0" in compiler._compiler_identity(), "it holds no note of a build ID"
    path = source(SCALE, weights(2))
    irrun.compile(path)
    monkeypatch.setattr(compiler, "_compiler_identity", lambda: b"another")
    irrun.compile(path)
    assert len(compiles) == 2


def test_a_machine_gets_only_what_was_compiled_for_its_cpu(source, compiles):
    own = succeeded(call(IRC, "--print-targets")).stdout.split()[-1]
    other = "aarch64" if platform.machine() == "x86_64" else "x86-64"
    path = source(SCALE, weights(2))
    irrun.compile(path, cpu=other)
    assert factor(irrun.compile(path)) == 2 and len(compiles) == 2
    assert factor(irrun.compile(path, cpu=own)) == 2 and len(compiles) == 2


def test_arrays_do_not_pass_for_files(source):
    with pytest.raises(TypeError, match="'calibrate' as the names of files"):
        irrun.compile(source(SCALE, weights(2)), precision="int8", calibrate={"x": np.ones(2)})


def test_a_damaged_entry_is_made_again(source, cache):
    path = source(SCALE, weights(2))
    whole = bytes(irrun.compile(path))
    (entry,) = cache.iterdir()
    entry.write_bytes(whole[: len(whole) // 2])
    assert factor(irrun.compile(path)) == 2 and entry.read_bytes() == whole


def test_a_filled_cache_may_be_read_only(source, cache, compiles, monkeypatch):
    irrun.compile(source(SCALE, weights(2)))
    (entry,) = cache.iterdir()

    def refuse(*_, **__):  # permissions would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", refuse)
    changed = cache.stat().st_mtime_ns
    assert factor(irrun.compile(source(SCALE, weights(2)))) == 2 and len(compiles) == 1
    with pytest.warns(RuntimeWarning, match=r"cannot be written \(Read-only file system\)"):
        assert factor(irrun.compile(source(SCALE, weights(3)))) == 3
    assert list(cache.iterdir()) == [entry] and cache.stat().st_mtime_ns == changed


def test_processes_that_start_together_compile_once(source, cache):
    script = """import sys, irrun
sys.addaudithook(lambda event, given: event == "subprocess.Popen" and "-o" in given[1] and print("compiled"))
print(irrun.compile(sys.argv[1]).run({"x": [1, 1]})["y"][0])"""
    command = sys.executable, "-c", script, source(SCALE, weights(2))
    with ThreadPoolExecutor(4) as pool:
        printed = "".join(pool.map(lambda _: succeeded(call(*command)).stdout, range(4)))
    assert sorted(printed.split()) == ["2.0"] * 4 + ["compiled"]
    assert [path.suffix for path in cache.iterdir()] == [".bin"]


def test_sources_that_change_during_a_compile_are_not_cached(source, cache, monkeypatch):
    path, irc = source(SCALE, weights(2)), compiler._irc
    monkeypatch.setattr(compiler, "_irc", lambda *words: ("-o" in words and source(SCALE, weights(3)), irc(*words))[1])
    assert factor(irrun.compile(path)) == 3
    assert not list(cache.iterdir())


def test_the_cache_can_be_left_out_or_moved(source, cache, work):
    path = source(SCALE, weights(2))
    assert factor(irrun.compile(path, cache=False)) == factor(irrun.compile(path, cache=work / "elsewhere")) == 2
    assert not cache.exists() and len(list((work / "elsewhere").iterdir())) == 1


def test_errors_are_ircs_own(source, work, cache):
    with pytest.raises(irrun.CompileError, match=r"model.ir:5:.*error: .*pd_op.rleu"):
        irrun.compile(source(SCALE.replace("relu", "rleu"), weights(2)))
    assert not list(cache.iterdir())
    with pytest.raises(irrun.CompileError, match="absent.*No such file"):
        irrun.compile(work / "absent")
    (work / "old").mkdir()
    (work / "old/inference.pdmodel").write_bytes(b"\x0a\x90\x01\x08\x00")
    with pytest.raises(irrun.CompileError, match="Paddle 2 program, but is cut short"):
        irrun.compile(work / "old")


def test_hf_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(irrun.CompileError, match=r"irrun\[hf\]"):
        irrun.compile("hf:someone/something")
