"""An optimisation may change an answer only as another order of sums would: -O2 against -O0, on random programs.

IRC_SEEDS=FIRST:END draws other programs, or more: each seed is one of each of the four kinds.
"""

import os

import numpy as np
import pytest
import sensitive_programs as programs
from modes import Mode, needs_cuda, on_stand_in

AT_ONCE = 10  # programs that are compiled as one
ROUNDING = 1e-4  # of an element's size plus the result's root mean square, after two layers
POISONS = [np.nan, np.inf, -np.inf, -3.4e38, 1e20, -1e9, 1e6, 3e4, -1e3]


def batches(device, modes, usual_seeds, marks=()):
    first, end = map(int, os.environ.get("IRC_SEEDS", usual_seeds).split(":"))
    return [
        pytest.param(modes, range(seed, min(seed + AT_ONCE, end)), id=f"{device}-{seed}", marks=marks)
        for seed in range(first, end, AT_ONCE)
    ]


pytestmark = pytest.mark.parametrize(
    ("modes", "seeds"),
    batches("cpu", [Mode((level,), ()) for level in ("-O0", "-O2")], "0:30")
    + batches("simgpu", [on_stand_in(level) for level in ("-O0", "-O2")], "0:5", needs_cuda),
)


def compile_both(work, modes, drafts):
    """Gives the feeds, and for each level a function that runs all the drafts."""
    text = "".join(line for draft in drafts for line in draft.lines)
    weights = {name: array for draft in drafts for name, array in draft.weights.items()}

    def runner(mode, name):
        model = work.compile(text, *mode.compile_flags, weights=weights, name=name)
        return lambda feeds: model.run(feeds, *mode.run_flags[:2], env=mode.env)

    feeds = {name: array for draft in drafts for name, array in draft.feeds.items()}
    return feeds, runner(modes[0], "plain.bin"), runner(modes[1], "optimised.bin")


def is_close(got, wanted, scale):
    return np.abs(np.float64(got) - wanted) <= ROUNDING * (np.abs(wanted) + np.sqrt(np.mean(np.float64(scale) ** 2)))


@pytest.mark.sampled
def test_what_whole_numbers_give_keeps_every_bit(work, modes, seeds):
    drafts = [programs.draw(programs.whole_numbers, seed) for seed in seeds]
    feeds, plain, optimised = compile_both(work, modes, drafts)
    wanted, got = plain(feeds), optimised(feeds)
    for name in wanted:
        np.testing.assert_array_equal(got[name], wanted[name], name)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", [programs.equal_operands, programs.constant_features])
def test_equal_terms_cancel(work, modes, seeds, kind):
    drafts = [programs.draw(kind, seed) for seed in seeds]
    feeds, plain, optimised = compile_both(work, modes, drafts)
    wanted, got = plain(feeds), optimised(feeds)
    for *others, difference in (draft.outputs for draft in drafts):
        assert not wanted[difference].any(), f"{difference} at -O0"
        assert not got[difference].any(), difference
        for name in others:
            assert is_close(got[name], wanted[name], wanted[name]).all(), name


@pytest.mark.sampled
def test_a_poisoned_element_moves_only_what_reads_it(work, modes, seeds):
    drafts = [programs.draw(programs.ordinary_layers, seed) for seed in seeds]
    feeds, plain, optimised = compile_both(work, modes, drafts)
    places = {name: draft.rng.integers(array.size) for draft in drafts for name, array in draft.feeds.items()}

    def poisoned(poison):
        copies = {name: array.copy() for name, array in feeds.items()}
        for name, array in copies.items():
            array.flat[places[name]] = poison
        return copies

    clean, wanted = plain(feeds), [plain(poisoned(poison)) for poison in POISONS]
    for poison, answers in zip(POISONS, wanted):
        for name, got in optimised(poisoned(poison)).items():
            is_apart = np.all([others[name] == clean[name] for others in wanted], axis=0)
            assert is_close(got[is_apart], clean[name][is_apart], clean[name]).all(), f"{name} beside {poison}"
            # Near the end of the range, another order of sums may overflow.
            assert not abs(poison) < 1e30 or np.isfinite(got[np.isfinite(answers[name])]).all(), f"{name} of {poison}"
