"""irc --check on plugins that are wrong, and on those that change the model on purpose; and plugins that crash."""

import re

import numpy as np
import pytest
from flawed import ADDED, BY, SHIFTED, X, run, set_up
from harness import failed, succeeded
from modes import needs_cuda, on_stand_in

SINE, Y = np.sin(X), np.exp(np.sin(X) + BY)


def check(work, flaw, *words, feed="feed.npz"):
    return run(work, "irc", flaw, "model.ir", "--target", "cpu", "--check", feed, *words)


def verdicts(done):
    return dict(re.findall(r"^\w+ +(\S+) +(.*)$", done.stdout, re.MULTILINE))


SHORT = SHIFTED.replace("tensor<4xf32>", "tensor<3xf32>")
FOLDED = SHIFTED.replace("my.shift (%sine, %by)", "my.shift (%by, %by)")
PAST_THE_END = "along axis 0 of %by it loads at 4, and the extent is 4"


@pytest.mark.parametrize(
    ("flaw", "text", "by", "culprit", "access"),
    [
        ("off_by_one", SHIFTED, BY, "my.shift: the pass lower_to_core", PAST_THE_END),
        ("off_by_one", FOLDED, BY, "my.shift: the pass lower_to_core", PAST_THE_END),
        ("", SHORT, BY[:3], "my.shift: the pass lower_to_core", "loads at 3, and the extent is 3"),
        ("off_by_one uses_shift", ADDED, BY, "pd_op.add: the pass my.early of my.so", PAST_THE_END),
    ],
    ids=["off-by-one", "among-constants", "index-of-another-range", "op-that-a-pass-builds"],
)
def test_a_lowering_that_loads_out_of_bounds_is_named(work, flaw, text, by, culprit, access):
    set_up(work, text, by)
    message = failed(check(work, flaw, "-o", "model.bin"))
    assert f"model.ir:5:10: error: {culprit} makes it go out of bounds" in message and access in message
    assert "suspect the lowering of my.shift in my.so" in message and not (work / "model.bin").exists()


def test_a_load_out_of_bounds_is_found_in_an_epilogue(work):
    product = ADDED.replace("pd_op.sin (%x)", "pd_op.matmul (%x, %x) {transpose_x:true}")
    set_up(work, product.replace('() = pd_op.fetch (%sine) {name:"sine"}', ""))
    assert "epilogue:(exp(add(" in succeeded(run(work, "irc", "", "model.ir", "--emit", "core")).stdout
    message = failed(check(work, "late_load"))
    assert "the pass my.late of my.so makes it go out of bounds" in message and PAST_THE_END in message


@pytest.mark.parametrize("names", [("sine", "y"), ("0", "1")])
def test_expected_outputs_are_the_truth_for_a_lowering(work, names):
    set_up(work)
    np.savez(work / "want.npz", **dict(zip(names, (SINE, Y))))
    for flags in [], ["--fetch", "y"]:
        done = succeeded(check(work, "", "--expect", "want.npz", *flags))
        assert verdicts(done)["lower_to_core"] == "agrees with the expected outputs"
    message = failed(check(work, "subtracts", "--expect", "want.npz"))
    assert "after the pass lower_to_core, the output 'y' is not as expected: 12 of 12" in message
    assert "model.ir:5:10: note: my.shift: suspect the lowering of my.shift in my.so" in message


def test_a_plugin_is_no_suspect_for_an_output_that_does_not_need_it(work):
    set_up(work)
    np.savez(work / "want.npz", sine=-SINE)
    message = failed(check(work, "", "--expect", "want.npz"))
    assert "the output 'sine' is not as expected" in message and "no plugin has a part in it" in message
    np.savez(work / "want.npz", **{"2": Y})
    assert "there is no output for the expected array '2'" in failed(check(work, "", "--expect", "want.npz"))


def test_an_op_that_replaces_a_pd_op_is_held_to_it(work):
    set_up(work, ADDED)
    assert verdicts(succeeded(check(work, "replaces_add")))["lower_to_core"] == "agrees"
    message = failed(check(work, "replaces_add subtracts"))
    assert "the first value to differ is %sum" in message and "suspect the lowering of pd_op.add in my.so" in message


@needs_cuda
def test_the_needed_passes_of_a_gpu_are_held_to_the_cpu(work):
    set_up(work)
    mode = on_stand_in()
    done = succeeded(run(work, "irc", "", "model.ir", *mode.compile_flags, "--check", "feed.npz", env=mode.env))
    assert verdicts(done)["choose_places"] == "agrees"


def test_a_rewrite_that_leaves_a_parameter_unused_is_not_excused(work):
    set_up(work, ADDED)
    message = failed(check(work, "drops_addend"))
    assert "the pass my.early changes the output 'y'" in message and "the pass my.early of my.so is at fault" in message
    assert "model.ir:5:10: note: pd_op.add: the first value to differ is %sum" in message


def test_a_pass_may_change_a_parameter_if_that_is_meant(work):
    set_up(work)
    meant = "--may-change", "my.early"
    said = verdicts(succeeded(check(work, "doubles_weights", *meant)))
    assert said["my.early"] == "changes the parameter 'by', so 'y' cannot be compared; the rest agrees"
    assert "my.late changes the output 'sine'" in failed(check(work, "doubles_weights late_cos", *meant))
    np.savez(work / "old.npz", y=Y)
    for flags in (), ("--expect", "old.npz"):
        message = failed(check(work, "doubles_weights", *flags))
        assert "my.early changes the output 'y'" in message and "give --may-change my.early" in message
    np.savez(work / "new.npz", y=np.exp(SINE + 2 * BY))
    done = succeeded(check(work, "doubles_weights", "--expect", "new.npz"))
    assert verdicts(done)["my.early"] == "agrees with the expected outputs"
    np.savez(work / "neither.npz", y=-Y)
    assert "'y' is not as expected" in failed(check(work, "doubles_weights", "--expect", "neither.npz"))


def test_a_pass_may_change_an_output(work):
    set_up(work)
    said = verdicts(succeeded(check(work, "gives_argmax")))
    assert said["my.early"] == "changes the output 'sine', so 'sine' cannot be compared; the rest agrees"
    assert said["make_plan"] == "agrees"


def test_a_pass_may_change_an_input(work):
    set_up(work)
    np.savez(work / "bytes.npz", x=np.arange(12, dtype=np.uint8).reshape(3, 4))
    said = verdicts(succeeded(check(work, "takes_bytes")))
    assert "is left out of the check: no feed fits the input 'x'" in said["my.early"] and said["fuse"] == "agrees"
    said = verdicts(succeeded(check(work, "takes_bytes", feed="bytes.npz")))
    assert said["lower_to_core"].startswith("is not checked") and said["fuse"] == "agrees"
    for feed in "feed.npz", "bytes.npz":
        assert "the pass my.late changes" in failed(check(work, "takes_bytes late_cos", feed=feed))


PLACES = {
    "loading": "my.so: error: as it was loaded, it",
    "registering": "my.so: error: as it was loaded, it",
    "pass": "model.ir:6:10: error: pd_op.add: the pass my.early of my.so",
    "inference": "model.ir:5:10: error: my.shift: the inference of my.shift in my.so",
    "lowering": "model.ir:5:10: error: my.shift: the lowering of my.shift in my.so",
    "own_lowering": "model.ir:7:10: error: my.twice: the lowering of my.twice in my.so",
}
ENDINGS = {
    "segfault": "crashes: Segmentation fault",
    "overflow": "crashes: Segmentation fault",
    "abort": "crashes: Aborted",
    "exit": "calls exit",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_plugin_that_crashes_is_named(work, place):
    more = "(%two) = pd_op.add (%sum, %by)\n(%exp) = my.twice (%two)"
    set_up(work, SHIFTED.replace("(%exp) = pd_op.exp (%sum)", more))
    before = set(work.folder.iterdir())
    for ending, how in ENDINGS.items():
        for program, *words in ("irc", "--target", "cpu"), ("iropt", "--pass", "my.early", "--pass", "fuse"):
            message = failed(run(work, program, f"{place} {ending}", "model.ir", *words, "-o", "out"))
            assert message == f"{PLACES[place]} {how}\n"
    assert set(work.folder.iterdir()) == before
