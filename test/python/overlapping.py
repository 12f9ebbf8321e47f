"""Runs seeded programs whose feeds and outputs lie at random in one block of memory: overlapping.py DEVICE SEEDS."""

import ctypes
import random
import sys
from pathlib import Path

import irrun
import numpy as np
from gpu_kit import device_array

SIZE = 64  # of each tensor, so that some places are aligned as a GPU wants and others are not
PLACES = [0, 0, 64, 64, 128, 192, 256, 320, 1, 32, 100]
STEPS = [
    ("(%R) = pd_op.assign (%A)", lambda a, b: a),
    ("(%Rv) = pd_op.reshape (%A) {shape:[8,-1]}\n(%R) = pd_op.reshape (%Rv) {shape:[-1]}", lambda a, b: a),
    ("(%R) = pd_op.add (%A, %B)", lambda a, b: a + b),
    ("(%R) = pd_op.scale (%A) {scale:-1,bias:3}", lambda a, b: 3 - a),
    ("(%R) = pd_op.flip (%A) {axis:[0]}", lambda a, b: a[::-1]),
    ("(%Rm) = pd_op.max (%B) {axis:[]}\n(%R) = pd_op.subtract (%A, %Rm)", lambda a, b: a - b.max()),
    (f"(%R) = pd_op.full () {{shape:[{SIZE}],value:7}}", lambda a, b: np.full_like(a, 7)),
    (
        "(%Rc) = pd_op.full () {shape:[],value:1,dtype:bool}\n(%R) = pd_op.while (cond=%Rc, inputs=%A) {\n^%Ra\n"
        "(%Rn) = pd_op.logical_not (%Rc)\n(%Rs) = pd_op.add (%Ra, %B)\n() = cf.yield (%Rn, %Rs)\n}",
        lambda a, b: a + b,
    ),
]


def draw_program(rng):
    """Its text, and a function from the two feeds to the three outputs."""
    steps = [(*rng.choice(STEPS), rng.randrange(i), rng.randrange(i)) for i in range(2, 5)]
    returned = rng.choices(range(5), k=3)
    lines = [f'(%v{i}) = pd_op.data () {{name:"x{i}"}} -> tensor<{SIZE}xf32>' for i in range(2)]
    for i, (text, _, a, b) in enumerate(steps, 2):
        lines.append(text.replace("%R", f"%v{i}").replace("%A", f"%v{a}").replace("%B", f"%v{b}"))
    for i, value in enumerate(returned):
        lines.append(f"(%y{i}) = pd_op.reshape (%v{value}) {{shape:{rng.choice([[-1], [-1], [-1], [8, 8]])}}}")
        lines.append(f'() = pd_op.fetch (%y{i}) {{name:"y{i}"}}')

    def reference(values):
        for _, function, a, b in steps:
            values = [*values, function(values[a], values[b])]
        return {f"y{i}": values[value].copy() for i, value in enumerate(returned)}

    return "{\n" + "\n".join(lines) + "\n}", reference


class Block:
    def __init__(self, contents, on_gpu):
        self.whole = device_array.DeviceArray(contents) if on_gpu else contents.copy()
        self.on_gpu = on_gpu

    def part(self, place, shape):
        if not self.on_gpu:
            return self.whole[place : place + SIZE].reshape(shape)
        part = device_array.DeviceArray(np.zeros(shape, np.float32))
        part.tensor.data = ctypes.c_uint64(self.whole.address.value + 4 * place)
        part.read()
        return part

    def read(self):
        return self.whole.read() if self.on_gpu else self.whole


def check_run(rng, context, model, reference, fed_back):
    """`fed_back` is the value that x0 takes by default, if any. Gives the y0 that the run leaves."""
    before = np.float32(rng.choices(range(100), k=max(PLACES) + SIZE))
    block = Block(before, context.device == "cuda" and rng.random() < 0.8)
    starts = rng.choices(PLACES, k=2)
    feeds = [block.part(start, SIZE) for start in starts]
    values = [before[start : start + SIZE] for start in starts]
    if fed_back is not None and len(fed_back):
        feeds[0], values[0] = None, fed_back
    bound = [info for info in model.outputs[fed_back is not None :] if rng.random() < 0.6]
    places = {info.name: rng.choice(starts + PLACES[2:]) for info in bound}
    out = {info.name: block.part(places[info.name], info.shape) for info in bound}
    if any(np.diff(sorted(places.values())) < SIZE):
        try:
            context.run(feeds, out=out)
        except irrun.BadInputError as error:
            assert "overlaps" in str(error) and np.array_equal(block.read(), before)
            return np.zeros(0)
        raise AssertionError(f"outputs at {places} are accepted")
    expected, after = reference(values), before.copy()
    for name, got in context.run(feeds, out=out, fetch=list(expected)).items():
        if name in places:
            after[places[name] : places[name] + SIZE] = expected[name]
        else:
            assert np.array_equal(got.ravel(), expected[name]), (name, starts, places)
    assert np.array_equal(block.read(), after), (starts, places)
    return expected["y0"]


def main(device, seeds):
    for seed in range(int(seeds)):
        rng = random.Random(seed)
        text, reference = draw_program(rng)
        Path("overlapping.ir").write_text(text)
        target = "cpu" if device == "cpu" else "cuda:sm_90"
        model = irrun.compile("overlapping.ir", target=target, device=device, optimize=seed % 4 > 0, cache=False)
        context, fed_back = model.context(), None
        for turn in range(60):
            if turn == 40 and len(model.outputs[0].shape) == 1:
                context.feed_back("y0", "x0")
                fed_back = np.zeros(0)
            try:
                left = check_run(rng, context, model, reference, fed_back)
            except (AssertionError, irrun.Error) as error:
                raise AssertionError(f"seed {seed}, turn {turn}:\n{text}") from error
            fed_back = None if fed_back is None else left


if __name__ == "__main__":
    main(*sys.argv[1:])
