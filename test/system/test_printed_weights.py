"""Text that irc prints finds its own weights again, or is refused; and iropt writes them without harm to any file."""

import json
import re
import resource
import shutil

import numpy as np
import pytest
from flawed import BY, X, run, set_up
from harness import IRC, Model, call, failed, load_arrays, succeeded
from test_paddle_files import compiled, data, export, fetch, op, parameter, record, value

A, B, C = np.arange(60, dtype=np.float32).reshape(3, 20) ** 2
FEED = {"x": np.ones(20, np.float32)}
PDIPARAMS = "net/inference.pdiparams"


@pytest.fixture(autouse=True)
def net(work):
    """Gives x + a, and (x + a) * b - c. The parameters have one shape, so nothing else would show a swap."""
    results = [value(number, "f32", 20) for number in range(8)]
    ops = [parameter(name, results[number]) for number, name in enumerate("abc", 1)]
    ops += [parameter("state", value(9, "u8"), persistable=0), data("x", results[4])]
    ops += [op("1.add", [4, 1], [results[5]]), op("1.multiply", [5, 2], [results[6]])]
    ops += [op("1.subtract", [6, 3], [results[7]]), fetch("sum", results[5]), fetch("y", results[7], 1)]
    export(work, ops, record(A) + record(B) + record(C))


def iropt(work, *words, **options):
    return call(IRC.with_name("iropt"), *words, cwd=work.folder, **options)


def is_right(model):
    return np.array_equal(model.run(FEED)["y"], (1 + A) * B - C)


def refusal(work, *words):
    return failed(work.irc(*words, "--target", "cpu", "-o", "refused.bin"))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(work):
    return {path: path.read_bytes() for path in work.folder.rglob("*") if path.is_file()}


def test_the_weights_are_written_by_name(work):
    succeeded(iropt(work, "net", "-o", "x.ir"))
    np.testing.assert_equal(load_arrays(work / "x.npz"), {"a": A, "b": B, "c": C})
    assert is_right(compiled(work, "x.ir")) and is_right(compiled(work, "x.ir", "--params", PDIPARAMS))
    np.savez(work / "short.npz", a=A, b=B[:3], c=C)
    assert "parameter 'b' is stored as tensor<3xf32>" in refusal(work, "x.ir", "--params", "short.npz")
    edit(work / "x.ir", '"a"', '"z"')
    assert "no usable array named 'z'" in refusal(work, "x.ir")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"a"', '"z"', "parameter 'z' was renamed"),
        ('"c"', '"a"', "parameter 'a' was renamed"),
        ('record:"2/3', 'record:"4/3', "parameter 'b' has a damaged 'record'"),
        ("{\n", '{\n(%n) = builtin.parameter () {parameter_name:"n"} -> tensor<20xf32>\n', "parameter 'n' was added"),
    ],
)
def test_edited_text_is_never_misbound_to_a_pdiparams(work, old, new, expected):
    (work / "x.ir").write_text(succeeded(work.irc("net", "--emit", "ir")).stdout)
    edit(work / "x.ir", old, new)
    (work / "again.ir").write_text(succeeded(iropt(work, "x.ir")).stdout)
    for program in "x.ir", "again.ir":
        assert expected in refusal(work, program, "--params", PDIPARAMS)


def test_a_cut_program_loads_either_kind_of_weights(work):
    succeeded(iropt(work, "net", "-o", "x.ir"))
    edit(work / "x.ir", "(%4, %0)", "(%4, %4)")
    (work / "x.ir").write_text(re.sub(r'.*parameter_name:"a".*\n', "", (work / "x.ir").read_text()))
    for flags in [], ["--params", PDIPARAMS]:
        np.testing.assert_array_equal(compiled(work, "x.ir", *flags).run(FEED)["y"], 2 * B - C)
    (work / "more.pdiparams").write_bytes(record(A) * 4)
    assert "bytes are left after the last parameter" in refusal(work, "x.ir", "--params", "more.pdiparams")


@pytest.mark.parametrize("lowering", [[], ["--pass", "lower_to_core"]])
def test_fetch_cuts_the_program(work, lowering):
    succeeded(iropt(work, "net", *lowering, "-o", "whole.ir"))
    succeeded(iropt(work, "whole.ir", "--fetch", "sum", "-o", "x.ir"))
    np.testing.assert_equal(list(load_arrays(work / "x.npz").values()), [A])
    np.testing.assert_equal(compiled(work, "x.ir").run(FEED), {"sum": 1 + A})
    assert "multiply" not in succeeded(work.irc("net", "--emit", "ir", "--fetch", "sum")).stdout


def test_fetch_takes_every_name_that_is_printed(work):
    program = json.loads((work / "net/inference.json").read_text())
    scale = op("1.scale", [4], [value(20, "f32", 20)], scale=("0.a_f32", 2.5))
    program["program"]["regions"][0]["blocks"][0]["ops"].append(scale)
    (work / "net/inference.json").write_text(json.dumps(program))
    printed = succeeded(work.irc("net", "--emit", "ir")).stdout
    factor, y = (re.findall(rf'\((%\d+)\) = "pd_op.{name}"', printed)[-1] for name in ("full", "fetch"))
    outputs = compiled(work, "net", "--fetch", factor, "--fetch", y).run(FEED)
    np.testing.assert_equal(outputs, {factor: [2.5], y: (1 + A) * B - C})


def test_the_constants_of_a_lowered_program_go_beside_it(work):
    succeeded(iropt(work, "net", "--pass", "fuse", "-o", "x.ir"))
    assert "<data>" in (work / "x.ir").read_text() and is_right(compiled(work, "x.ir"))
    succeeded(iropt(work, "net", "--pass", "fuse", "--fetch", "sum", "-o", "other.ir"))
    assert "no usable array named 'constant_" in refusal(work, "x.ir", "--params", "other.npz")


def test_weights_that_a_pass_changes_are_written(work):
    set_up(work)
    (work / "by.pdiparams").write_bytes(record(BY))
    words = "model.ir", "--params", "by.pdiparams", "--pass", "my.early", "-o", "x.ir"
    succeeded(run(work, "iropt", "doubles_weights", *words))
    shutil.copy(work / "by.pdiparams", work / "x.pdiparams")
    succeeded(run(work, "irc", "", "x.ir", "--target", "cpu", "-o", "model.bin"))
    np.testing.assert_allclose(Model(work / "model.bin").run({"x": X})["y"], np.exp(np.sin(X) + 2 * BY), rtol=1e-5)
    stale = run(work, "irc", "", "x.ir", "--params", "x.pdiparams", "--emit", "core")
    assert "parameter 'by' was added or changed since the export" in failed(stale)


def test_a_name_that_no_archive_should_hold(work):
    edit(work / "net/inference.json", '"a"', '"/a"')
    assert not succeeded(iropt(work, "net", "-o", "x.ir")).stderr
    assert is_right(compiled(work, "x.ir"))


def test_a_feed_of_the_same_stem_does_not_hide_a_pdiparams(work):
    succeeded(work.irc("net", "--emit", "ir", "-o", "net/inference.ir"))
    np.savez(work / "net/inference.npz", **FEED)
    assert is_right(compiled(work, "net/inference.ir"))


def test_no_file_is_lost(work):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    np.savez(work / "feed.npz", **FEED)
    succeeded(iropt(work, "net", "--fetch", "sum", "-o", "x.ir"))
    before = contents(work)
    assert "feed.npz: error: the weights of feed.ir would overwrite it" in failed(iropt(work, "net", "-o", "feed.ir"))
    assert "x.npz: error: the weights of x.txt would overwrite it" in failed(iropt(work, "net", "-o", "x.txt"))
    assert "x.npz: error: it is an input" in failed(iropt(work, "x.ir", "-o", "x.txt"))
    assert "x.ir: error: cannot write it" in failed(iropt(work, "net", "-o", "x.ir", preexec_fn=small_disk))
    assert "the weights of an earlier x.ir" in failed(work.irc("net", "--emit", "ir", "-o", "x.ir"))
    assert "builtin.parameter" in succeeded(iropt(work, "net", "-o", "/dev/stdout")).stdout
    assert contents(work) == before
    succeeded(iropt(work, "net", "-o", "x.ir"))
    assert is_right(compiled(work, "x.ir"))


@pytest.mark.parametrize("name", ["x.json", "x.npz", "x.pdiparams"])
def test_text_is_not_written_under_the_name_of_another_format(work, name):
    for done in iropt(work, "net", "-o", name), work.irc("net", "--emit", "ir", "-o", name):
        assert "it writes text and not" in failed(done, 2) and "-o x.ir" in done.stderr
    assert not (work / name).exists()
