"""Plans that are read back from text or edited by a pass: each is refused, or gives the same answers."""

import random
import re

import numpy as np
import pytest
from cases import FAMILIES, batch
from harness import Model, call, failed, succeeded
from test_streams import INCEPTION, STAND_IN, inception_feeds, needs_stand_in

CPU, GPU = ("--target", "cpu"), ("--target", "cuda:sm_90")
TARGETS = [pytest.param(CPU, id="cpu"), pytest.param(GPU, id="simgpu", marks=needs_stand_in)]
LOOP = """
(%x) = pd_op.data () {name:"x"} -> tensor<4x4xf32>
(%a) = pd_op.cumsum (%x) {axis:1}
(%b) = pd_op.cumsum (%a) {axis:1, reverse:true}
(%c) = pd_op.cumprod (%a) {dim:1}
(%d) = pd_op.cumsum (%c) {axis:1}
(%zero) = pd_op.full () {shape:[], dtype:int64, value:0}
(%two) = pd_op.full () {shape:[], dtype:int64, value:2}
(%go) = pd_op.less_than (%zero, %two)
(%n, %last) = pd_op.while (%go, %zero, %b) {
^%i, %v
    (%e) = pd_op.cumsum (%v) {axis:1}
    (%f) = pd_op.multiply (%e, %d)
    (%g) = pd_op.cumsum (%f) {axis:1}
    (%h) = pd_op.cumprod (%v) {dim:1}
    (%w) = pd_op.subtract (%g, %h)
    (%next) = pd_op.scale (%i) {scale:1, bias:1}
    (%again) = pd_op.less_than (%next, %two)
    () = cf.yield (%again, %next, %w)
}
(%y) = pd_op.add (%last, %c)
() = pd_op.fetch (%y) {name:"y"}
"""


def compile_with(work, plan, target):
    (work / "edited.plan").write_bytes(plan.encode())
    return work.irc("model.ir", *target, "--plan", "edited.plan", "-o", "edited.bin")


@pytest.mark.sampled
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", ["control", "distinct"])
def test_the_text_reads_back_to_the_same_bytes(work, family, target):
    program = batch(FAMILIES[family]())
    model = work.compile(program.text, *target, weights=program.weights)
    plan = work.emit(program.text, "plan", *target, weights=program.weights)
    succeeded(compile_with(work, "\ufeff// saved elsewhere\n" + plan.replace("\n", " \r\n").rstrip(), target))
    assert (work / "edited.bin").read_bytes() == model.path.read_bytes()


def edit(plan, rng):
    lines = plan.splitlines()
    steps = [i for i, line in enumerate(lines) if re.match(r" *\d+  ", line)]
    at, kind = rng.choice(steps), rng.choice(["move", "move", "slot", "slot", "stream", "drop"])
    if kind == "move":
        lines.insert(min(max(at + rng.choice([-2, -1, 1, 2]), steps[0]), steps[-1]), lines.pop(at))
    elif kind == "drop":
        del lines[at]
    elif kind == "stream":
        lines[at] = re.sub(r"stream \d", f"stream {rng.randrange(3)}", lines[at])
    elif written := re.search(r"([aA])\d+(?= <-)", lines[at]):
        other = rng.choice([*re.findall(rf"^{written[1]}\d+", plan, re.MULTILINE), f"{written[1]}999"])
        lines[at] = lines[at].replace(f"{written[0]} <-", f"{other} <-")
        for later in range(at + 1, steps[-1] + 1):
            lines[later] = re.sub(rf"\b{written[0]}\b(?! <-)", other, lines[later])
            if f"{written[0]} <-" in lines[later]:
                break
        lines.insert(0, f"{other} arena")
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("target", TARGETS)
def test_a_random_edit_is_refused_or_changes_no_answer(work, target):
    rng, feeds = random.Random(1), {"x": np.linspace(-0.5, 0.6, 16, dtype=np.float32).reshape(4, 4)}
    run = (("--repeat", "3"), {"env": STAND_IN})
    want = work.compile(LOOP, *target).run(feeds, *run[0], **run[1])["y"]
    plan, accepted, refused = work.emit(LOOP, "plan", *target), 0, 0
    while accepted < 8:
        (work / "edited.plan").write_text(edited := edit(plan, rng))
        done = work.irc("model.ir", *target, "--plan", "edited.plan", "--emit", "plan")
        if done.returncode:
            assert failed(done).startswith("edited.plan") and "fault in irc" not in done.stderr
            refused += 1
        elif done.stdout != plan:
            succeeded(compile_with(work, plan := done.stdout, target))
            got = Model(work / "edited.bin").run(feeds, *run[0], **run[1])["y"]
            np.testing.assert_array_equal(got, want, edited)
            accepted += 1
    assert refused > accepted


MISTAKES = {
    "lost": (r".*// %c:.*\n", "", "edited.plan: error: the plan has lost this instruction: launch"),
    "repeated": (r"(.*// %c:.*\n)", r"\1\1", "has no further 'launch"),
    "foreign": ("%c:", "%other:", "has no instruction 'launch"),
    "early": (r"(.*// %a:.*\n)((?:.*\n)*)(.*// %d:.*\n)", r"\3\1\2", "does not find its operand"),
    "slot": (r"a\d+ (<- .*// %c:)", r"a77 \1", "the slot a77 is not declared above"),
    "input": (r"a\d+ (<- .*// %c:)", r"x0 \1", "since x0 is not in an arena"),
    "stream": (r"host( +launch)", r"stream 1\1", "belongs to the host"),
    "event": ("^", "stream 0 record e9999999\n", "edited.plan:1: error: the events of this plan go up to"),
    "zero": ("arena", "are\0na", "it has a zero byte"),
    "space": ("host ", "host\u00a0", "as a no-break space"),
    "prose": ("^", "my plan\n", "edited.plan:1: error: expected a slot"),
}


@pytest.mark.parametrize(("old", "new", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_the_text_is_named(work, old, new, words):
    plan = re.sub(old, new, work.emit(LOOP, "plan"), count=1)
    assert words in failed(compile_with(work, plan, CPU))
    assert not (work / "edited.bin").exists()


PASS = """
#include <irc_pass.h>
#include <string.h>

static bool is(irc_plan *plan, int i, const char *kind) { return !strcmp(irc_instr_kind(plan, i), kind); }

// Puts library calls on one stream and all else on another, and each result in a slot of its own.
static bool run(irc_module *module) {
    irc_plan *plan = irc_plan_of(module);
    for (int i = irc_plan_length(plan) - 1; i >= 0; i--)
        if (is(plan, i, "record") || is(plan, i, "wait"))
            irc_plan_erase(plan, i);
    for (int i = 0, last = -1; i < irc_plan_length(plan); i++) {
        if (irc_instr_stream(plan, i) < 0)
            continue;
        irc_plan_set_stream(plan, i, is(plan, i, "call") ? 5 : 0);
        if (is(plan, i, "call") && !strcmp(irc_op_name(irc_instr_op(plan, i)), "cuda.conv"))
            irc_plan_set_slot(plan, i, -1);
        if (WAITS && last >= 0 && irc_instr_stream(plan, last) != irc_instr_stream(plan, i)) {
            irc_plan_add_wait(plan, last, i);
            i += 2;
        }
        last = i;
    }
    return true;
}

IRC_PLUGIN(registry) { irc_add_pass(registry, "two_streams", IRC_AFTER, "make_plan", "", run); }
"""


def build_pass(work, waits):
    (work / "my.c").write_text(PASS)
    flags = [succeeded(work.irc("--cflags")).stdout.strip(), f"-DWAITS={waits}"]
    succeeded(call("cc", "-shared", "-fPIC", *flags, "my.c", "-o", "my.so", cwd=work.folder))
    return "--plugin", "my.so", *GPU


@needs_stand_in
def test_a_pass_makes_its_own_schedule(work):
    flags, feeds = build_pass(work, waits=1), inception_feeds()
    plan = work.emit(INCEPTION, "plan", *flags)
    assert set(re.findall(r"stream (\d+) +(call|launch)", plan)) == {("5", "call"), ("0", "launch")}
    want = work.compile(INCEPTION, *GPU).run(feeds, env=STAND_IN)["y"]
    np.testing.assert_array_equal(work.compile(INCEPTION, *flags).run(feeds, "--repeat", "3", env=STAND_IN)["y"], want)
    succeeded(compile_with(work, plan, GPU))
    assert (work / "edited.bin").read_bytes() == (work / "model.bin").read_bytes()


@needs_stand_in
def test_the_checker_blames_a_pass_that_forgets_to_wait(work):
    message = work.compile_error(INCEPTION, *build_pass(work, waits=0))
    assert "races with instruction" in message and "two_streams of my.so" in message
