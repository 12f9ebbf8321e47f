"""Each built-in pass has a text test, whose program is run here to check the numbers. And every stage reads back."""

import re
from itertools import accumulate

import numpy as np
import pytest
from cases import FAMILIES, batch
from harness import IRC, ROOT, call, failed, succeeded
from modes import Mode, needs_cuda, needs_x86, on_stand_in

IROPT = IRC.with_name("iropt")
ROWS = [line.split() for line in succeeded(call(IRC, "--list-passes")).stdout.splitlines()]
ROWS = [row for row in ROWS if row[1] != "plan"]  # test/plan has those
ON_GPU = {path.stem for path in (ROOT / "test/lit/gpu").glob("*.ir")}
PASSES = [
    pytest.param(name, marks=[needs_cuda] * (name in ON_GPU) + [needs_x86] * (name in ("skip_zeros", "use_bf16")))
    for name in dict.fromkeys(row[0] for row in ROWS)
]
DTYPES = {"f32": np.float32, "f64": np.float64, "i64": np.int64, "b": np.bool_}
OPEN_EXTENT = 5


def mutation_reference(x, c):
    written = np.exp(x) + x
    return [np.cos(np.exp(x)), (written * np.sin(x) if c else written) - np.sin(x)]


def places_reference(x, turns):
    looped = x * (turns + 1)
    return [looped if looped.sum() > 0 else x]


def plain_rnn(x, h, w, b):
    return np.array(list(accumulate(x, lambda h, x: np.tanh((x + h) @ w.T + 2 * b), initial=h[0]))[1:])


def recurrences_reference(x, h, w, b, wide):
    return [plain_rnn(x, h, w, b), plain_rnn(wide, wide, wide[0], wide[0, 0])]


def dissolved_reference(x, up, down):
    return [np.exp(x @ up) / np.exp(x @ up).sum(1, keepdims=True) @ down.T]


# No program runs without these passes, so --check has nothing to compare them with.
REFERENCES = {
    "remove_mutation": mutation_reference,
    "choose_outputs": lambda x, y: [np.sin(y), np.exp(x), np.sin(y)],
    "lower_to_core": lambda x, y: [x.reshape(-1, 2, 3), x + y],
    "select_recurrences": recurrences_reference,
    "dissolve_groups": dissolved_reference,
    "choose_places": places_reference,
}
# One program has no outputs, and the other has one that fails on purpose.
FETCHES = {"remove_mutation": ["%before", "%after"], "fold_constants": ["folded", "big"]}
# With wider vectors this program's product is too narrow for the pass.
LEVELS = {"skip_zeros": ["--cpu=x86-64-v3"]}
NARROWING = {
    "carry_shifts": ["--precision=f16"],
    "decode_weights": ["--weights=bf16"],
    "lower_precision": ["--precision=f16"],
    "narrow_weights": ["--weights=int8"],
    "quantise": ["--precision=int8", "--calibrate=feeds.npz"],
    "use_bf16": ["--precision=bf16", "--cpu=x86-64-v4-split+vnni+bf16"],
}


def with_varied_weights(text, random):
    """A fill would hide weights that a pass puts in the wrong place."""
    weights = {}

    def parameter(fill):
        name, extents = fill[1], fill[2].split(",")
        weights[name] = random.uniform(0.5, 1.5, [int(extent) for extent in extents]).astype(np.float32)
        return f'(%{name}) = builtin.parameter () {{parameter_name:"{name}"}} -> tensor<{"x".join(extents)}xf32>'

    return re.sub(r"\(%(\w+)\) = pd_op.full \(\) \{shape:\[([\d,]+)\],value:[\d.]+\}", parameter, text), weights


def feeds_for(text, random):
    feeds = {}
    for name, spelling in re.findall(r'pd_op.data \(\) \{name:"(\w+)"\} -> tensor<(.*)>', text):
        *extents, dtype = spelling.split("x")
        shape = [OPEN_EXTENT if extent == "-1" else int(extent) for extent in extents]
        values = random.normal(0.1, 1, shape) if dtype.startswith("f") else random.integers(1, 4, shape)
        feeds[name] = np.asarray(values).astype(DTYPES[dtype])
    return feeds


def text_test_of(name):
    (path,) = (ROOT / "test/lit").glob(f"*/{name}.ir")
    random = np.random.default_rng(0)
    text, weights = with_varied_weights(path.read_text().partition("\n{\n")[2].rpartition("\n}\n")[0], random)
    feeds, mode = feeds_for(text, random), on_stand_in() if name in ON_GPU else Mode(("--target", "cpu"))
    flags = *mode.compile_flags, *LEVELS.get(name, []), *(f"--fetch={fetch}" for fetch in FETCHES.get(name, []))
    return text, weights, feeds, mode, flags


def assert_reads_back(work, text):
    (work / "printed.ir").write_text(text)
    assert succeeded(call(IROPT, work / "printed.ir")).stdout.splitlines() == text.splitlines()


@pytest.mark.sampled
@pytest.mark.parametrize("name", PASSES)
def test_a_pass_keeps_the_numbers_of_its_text_test(work, name):
    text, weights, feeds, mode, flags = text_test_of(name)
    if name in REFERENCES:
        outputs = mode.run(work.compile(text, *flags, weights=weights), feeds)
        for got, expected in zip(outputs.values(), REFERENCES[name](**feeds), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)
        return
    np.savez(work / "feeds.npz", **feeds)
    accuracy = NARROWING.get(name, ["--tolerance=1e-4"])
    done = work.irc(work.write_program(text, weights), *flags, "--check=feeds.npz", *accuracy, env=mode.env)
    assert re.search(rf" {name} +agrees", succeeded(done).stdout), "the pass did not fire"


@pytest.mark.sampled
@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda:sm_90", marks=needs_cuda)])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_kernels_of_every_op_read_back(work, family, target):
    program = batch(FAMILIES[family]())
    assert_reads_back(work, work.emit(program.text, "kernels", "--target", target, weights=program.weights))


@pytest.mark.parametrize("name", PASSES)
def test_the_kernels_of_a_text_test_read_back(work, name):
    text, weights, feeds, _, flags = text_test_of(name)
    np.savez(work / "feeds.npz", **feeds)
    assert_reads_back(work, work.emit(text, "kernels", *flags, *NARROWING.get(name, []), weights=weights))


def test_a_loop_that_is_marked_for_the_gpu_is_no_start(work):
    core = work.emit(text_test_of("keep_loops")[0], "core", "--target", "cpu")
    marked = work.write_program(re.sub(r'("core.yield" \(.*?\)) \{\}', r"\1 {on_gpu:true}", core))
    assert "core.while: a device has been chosen" in failed(work.irc(marked, "--emit=plan"))
