"""Question 3: for each dense product of the models, is irc's own kernel faster, or the library's?"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from cases.case import difference
from device_array import DeviceArray
from kit import Kit
from models import PRECISIONS, Network
from processes import Pool
from report import Failure, Skipped
from subjects import NETWORK_TOLERANCE, ROUNDED_TOLERANCE, Subject, read_arrays, write_arrays, written
from timing import median_milliseconds

SIDES = ("own", "libraries")
COPIES, QUICK_COPIES, QUICK_PRODUCTS = 16, 2, 2
MOST_WEIGHTS = 1 << 23  # of all the copies; beyond, there are fewer
CLEAR_WIN = 1.1
LINE = re.compile(
    r'\((%\S+)\) = "core\.(matmul|conv)" \(%\S+, (%[^,)]+).*?\{(.*)\} : \(tensor<([\dx]+)xf32>, tensor<([\dx]+)xf32>'
)
TERMS = """\
Each product is run with drawn weights, a bias and an activation like its own, several times in one graph and on one
stream. Its time is what one more of them adds to a run. A ratio above 1 is in favour of irc's own kernel."""


@dataclass(frozen=True)
class Product:
    input: tuple[int, ...]  # with the channels last
    weights: tuple[int, ...]  # [depth, columns], or [height, width, depth, columns]
    activation: str = ""
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()

    def __str__(self) -> str:
        steps = f", strides {self.strides}" if max(self.strides, default=1) > 1 else ""
        extents = ("x".join(map(str, each)) for each in (self.input, self.weights))
        return " by ".join(extents) + steps + f", {self.activation}" * bool(self.activation)


def products_in(core: str) -> Iterator[Product]:
    """The dense ones by constant weights, in what `--emit core` prints for pinned shapes."""
    constants = set(re.findall(r'\((%\S+)\) = "core\.constant"', core))
    for _, kind, weights, attributes, *types in LINE.findall(core):
        x, filters = (tuple(map(int, each.split("x"))) for each in types)
        is_dense = "groups:1," in attributes if kind == "conv" else len(filters) == 2
        if weights not in constants or not is_dense or not math.prod(x) * math.prod(filters):
            continue
        calls = set(re.findall(r"(\w+)\(", attributes)) - {"add"}
        activation = "relu" if calls == {"max"} else "hardswish" if calls else ""
        lists = {name: tuple(json.loads(text)) for name, text in re.findall(r"(\w+):(\[[-\d,]*\])", attributes)}
        yield Product(x, filters, activation, **lists)


def network_of(product: Product, copies: int, precision: str) -> Network:
    """At f16 its input and outputs have that type, as they would between two products."""
    net, is_half = Network(), precision == "f16"
    feed = net.random.standard_normal(product.input).astype(np.float16 if is_half else np.float32)
    x = net.input("x", "x".join([*map(str, product.input), "f16" if is_half else "f32"]), feed)
    x = net.op("cast", x, dtype="float32")
    *window, depth, columns = product.weights
    deviation = math.prod(product.weights[:-1]) ** -0.5
    for copy in range(copies):
        if window:
            geometry = {"strides": product.strides, "dilations": product.dilations}
            paddings = [max(pad, 0) for pad in product.pads]
            filters = net.weight([columns, depth, *window], deviation)
            y = net.op("conv2d", x, filters, data_format="NHWC", paddings=paddings, **geometry)
        else:
            y = net.op("matmul", x, net.weight(product.weights, deviation))
        y = net.op("add", y, net.weight([columns], 0.1))
        y = net.op(product.activation, y) if product.activation else y
        net.output(net.op("cast", y, dtype="float16") if is_half else y, f"y{copy}")
    return net


def time_copies(subject: Subject, binary: Path, feed: Path, is_quick: bool) -> tuple[float, np.ndarray]:
    """In a worker. Gives the microseconds of one copy, and the last one's answer."""
    context, feeds = subject.context(binary), read_arrays(feed)
    there = {name: DeviceArray(array) for name, array in feeds.items()}
    out = {name: DeviceArray(np.zeros_like(array)) for name, array in context.run(feeds).items()}
    one, every = (
        median_milliseconds(partial(context.run, there, fetch=[], out=some), is_quick)
        for some in ({"y0": out["y0"]}, out)
    )
    return 1000 * (every - one) / (len(out) - 1), [*out.values()][-1].read()


@dataclass
class Contest:
    subject: Subject
    feed: Path
    binaries: list[Path]  # for each of the sides
    default: str


def compile_sides(kit: Kit, product: Product, precision: str) -> Contest:
    copies = min(max(MOST_WEIGHTS // math.prod(product.weights), 2), QUICK_COPIES if kit.is_quick else COPIES)
    net = network_of(product, copies, precision)
    subject = written(kit, str(product), net.text(), net.weights)
    subject.flags = ["--target=cuda", f"--precision={precision}", "--streams=1", "--disable-pass=merge_matmuls"]
    is_called = re.search(r'"cuda\.(matmul|conv)"', subject.irc(kit, "--products=auto", "--emit=kernels"))
    binaries = [subject.compile(kit, f"--products={side}") for side in SIDES]
    return Contest(subject, write_arrays(subject.folder / "feed.npz", net.feeds), binaries, SIDES[bool(is_called)])


class Products:
    def __init__(self, kit: Kit, pool: Pool) -> None:
        self.kit, self.pool = kit, pool
        self.ratios: list[tuple[float, str]] = []  # with the side that irc takes by default

    def find(self, subject: Subject) -> list[Product]:
        feeds = read_arrays(subject.timed[0].feed)
        pins = [f"--shape={name}={'x'.join(map(str, feed.shape))}" for name, feed in feeds.items() if feed.ndim]
        try:
            found = list(dict.fromkeys(products_in(subject.irc(self.kit, "--target=cpu", *pins, "--emit=core"))))
        except (Failure, Skipped) as obstacle:
            self.kit.report.say(f"{subject.name}: its products are not found: {obstacle}")
            return []
        return found[-QUICK_PRODUCTS:] if self.kit.is_quick else found

    def row(self, contest: Contest | Exception, precision: str) -> str:
        if isinstance(contest, Exception):
            raise contest
        (own, got), (called, wanted) = (
            self.pool.call(time_copies, contest.subject, binary, contest.feed, self.kit.is_quick)
            for binary in contest.binaries
        )
        if problem := difference(got, wanted, False, NETWORK_TOLERANCE if precision == "f32" else ROUNDED_TOLERANCE):
            raise Failure(f"beside the library's answer, irc's own {problem}")
        if self.kit.device.is_stand_in:
            return f"the answers agree, and are not timed; the default is {contest.default}"
        if min(own, called) <= 0:
            raise Skipped("its time is lost in the noise")
        self.ratios.append((called / own, contest.default))
        return f"own {own:.1f} us, library {called:.1f} us, {called / own:.2f}x; the default is {contest.default}"

    def race_all(self, subjects: Sequence[Subject], until: float) -> None:
        kit, report = self.kit, self.kit.report
        report.say(TERMS)
        owners: dict[Product, str] = {}
        for subject, found in zip(subjects, kit.in_parallel(self.find, subjects)):
            owners |= {product: subject.name for product in found if product not in owners}
        rows = [(product, each) for each in (PRECISIONS[:1] if kit.is_quick else PRECISIONS) for product in owners]

        def prepare(row: tuple[Product, str]) -> Contest | Exception:
            try:
                return compile_sides(kit, *row)
            except Exception as obstacle:
                return obstacle

        # No compiler runs while a product is timed.
        for start in range(0, len(rows), kit.jobs):
            if report.left(until) <= 0:
                report.leave_out(len(rows) - start)
                break
            batch = rows[start : start + kit.jobs]
            for (product, precision), contest in zip(batch, kit.in_parallel(prepare, batch)):
                report.attempt(f"{owners[product]} {precision}, {product}", partial(self.row, contest, precision))
        for side, sign in zip(SIDES, (1, -1)):
            if ratios := [ratio**sign for ratio, default in self.ratios if default == side]:
                losses = sum(ratio < 1 / CLEAR_WIN for ratio in ratios)
                report.say(
                    f"line    where the default is {side}, the other is over 10% faster in {losses} of {len(ratios)}"
                )
