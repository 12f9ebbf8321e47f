"""How a case is written, and how many of them become one program."""

import re
import zlib
from dataclasses import dataclass

import numpy as np

# bf16 travels as uint16.
DTYPES = {
    "b": np.bool_, "u8": np.uint8, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
    "f16": np.float16, "bf16": np.uint16, "f32": np.float32, "f64": np.float64,
}  # fmt: skip
PADDLE_NAMES = {short: "bfloat16" if short == "bf16" else np.dtype(kind).name for short, kind in DTYPES.items()}
FLOATS = ["f16", "bf16", "f32", "f64"]
NUMBERS = [name for name in DTYPES if name != "b"]

# Of an element's size plus the tensor's root mean square: one unit in the last place for the 16-bit types, which are
# rounded once, and room for the order of a long sum in the others.
TOLERANCES = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 1e-5, "f64": 1e-13}

# An extent written as a letter is open, and takes these values in turn. They pass 1, and 0 for z, and they shrink and
# grow past the width of a vector.
ROUNDS = [
    {"n": 2, "h": 9, "w": 19, "k": 7, "z": 5, "u": 1},
    {"n": 1, "h": 5, "w": 40, "k": 1, "z": 0, "u": 40},
    {"n": 3, "h": 12, "w": 6, "k": 33, "z": 17, "u": 6},
]


def dtype_of(array):
    return next(short for short, kind in DTYPES.items() if array.dtype == kind)


def narrow(values, dtype):
    """Converts to a dtype of the IR. The 16-bit floats are rounded from f32, to even."""
    with np.errstate(all="ignore"):
        if dtype not in ("f16", "bf16"):
            return np.asarray(values).astype(DTYPES[dtype])
        single = np.asarray(values).astype(np.float32)
        if dtype == "f16":
            return single.astype(np.float16)
    bits = single.view(np.uint32).astype(np.uint64)
    return np.where(np.isnan(single), 0x7FFF, (bits + 0x7FFF + (bits // 0x10000) % 2) // 0x10000).astype(np.uint16)


def widen(array):
    """Floats of any width as f64; the rest as they are."""
    if array.dtype == np.uint16:
        array = np.asarray(array.astype(np.uint32) * np.uint32(0x10000)).view(np.float32)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


@dataclass
class Tensor:
    """An operand. `draw(rng, shape)` gives its elements; a weight is a parameter of the program, not an input."""

    dtype: str
    shape: tuple
    draw: object
    is_weight: bool = False

    def make(self, rng, sizes):
        return narrow(self.draw(rng, [sizes.get(extent, extent) for extent in self.shape]), self.dtype)

    def type_text(self):
        extents = "".join("-1x" if isinstance(extent, str) else f"{extent}x" for extent in self.shape)
        return f"tensor<{extents}{self.dtype}>"


def tensor(dtype, *shape, low=None, high=None):
    """Uniform in [low, high): by default [-2, 2) for floats, and the whole range of an integer type."""
    if dtype in FLOATS:
        bounds = (-2 if low is None else low, 2 if high is None else high)
        return Tensor(dtype, shape, lambda rng, extents: rng.uniform(*bounds, extents))
    least, most = (0, 1) if dtype == "b" else (np.iinfo(DTYPES[dtype]).min, np.iinfo(DTYPES[dtype]).max)
    first, last = least if low is None else max(low, least), most if high is None else high - 1
    return Tensor(dtype, shape, lambda rng, extents: rng.integers(first, last, extents, endpoint=True))


def f32(*shape, **bounds):
    return tensor("f32", *shape, **bounds)


def given(dtype, values):
    return Tensor(dtype, np.shape(values), lambda rng, extents: np.asarray(values))


def weight(operand):
    return Tensor(operand.dtype, operand.shape, operand.draw, is_weight=True)


@dataclass
class Case:
    """`body` computes %out, then %out1 and so on, from a value for each of `operands`.

    `reference` takes the operands in order, with floats as f64. Its float results are rounded to `results`, which is by
    default the dtype of the first float operand.
    """

    name: str
    body: str
    reference: object
    operands: dict
    exact: bool = False
    results: tuple = ()

    def expected(self, arrays):
        with np.errstate(all="ignore"):
            values = self.reference(*map(widen, arrays))
        default = next((operand.dtype for operand in self.operands.values() if operand.dtype in FLOATS), "f32")
        for index, value in enumerate(values if isinstance(values, tuple) else (values,)):
            array = np.asarray(value)
            dtype = self.results[index] if self.results else default if array.dtype.kind == "f" else dtype_of(array)
            yield f"out{index or ''}", narrow(array, dtype)


def attribute_text(value):
    if isinstance(value, (list, tuple)):
        return f"[{','.join(map(attribute_text, value))}]"
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


def op_text(results, name, operands, **attributes):
    entries = ",".join(f"{key}:{attribute_text(value)}" for key, value in attributes.items())
    return f'({results}) = "pd_op.{name}" ({operands}) {{{entries}}}\n'


def single(name, reference, *operands, exact=False, results=(), outputs=1, **attributes):
    """A case of one op. An operand is a Tensor, a list of them, or None where it is absent."""
    named, body, words = {}, "", []

    def name_of(operand):
        named[f"x{len(named)}"] = operand
        return f"%x{len(named) - 1}"

    for operand in operands:
        if isinstance(operand, list):
            body += f'(%list{len(words)}) = "builtin.combine" ({", ".join(map(name_of, operand))})\n'
            words.append(f"%list{len(words)}")
        else:
            words.append("<<NULL VALUE>>" if operand is None else name_of(operand))
    body += op_text(", ".join(f"%out{i or ''}" for i in range(outputs)), name, ", ".join(words), **attributes)
    types = ", ".join(f"{item.dtype}[{','.join(map(str, item.shape))}]" for item in named.values())
    return Case(f"{name}({types}) {attributes or ''}".strip(), body, reference, named, exact, results)


def difference(got, wanted, exact=False, tolerance=None):
    """Says how two arrays differ, or gives None. NaN equals NaN."""
    if got.dtype != wanted.dtype or got.shape != wanted.shape:
        return f"is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    ours, right = widen(got), widen(wanted)
    agrees = np.asarray(ours == right)
    if dtype_of(wanted) in FLOATS:
        agrees |= np.isnan(ours) & np.isnan(right)
        finite = np.isfinite(right)
        if not exact and finite.any():
            with np.errstate(all="ignore"):
                size = np.abs(right) + np.sqrt(np.mean(right[finite] ** 2))
                part = TOLERANCES[dtype_of(wanted)] if tolerance is None else tolerance
                agrees |= finite & (np.abs(ours - right) <= part * size)
    if agrees.all():
        return None
    at = np.unravel_index(np.argmin(agrees), agrees.shape)
    count, place = agrees.size - agrees.sum(), list(map(int, at))
    return f"differs in {count} of {agrees.size}: at {place} it is {ours[at]}, not {right[at]}"


@dataclass
class Program:
    text: str
    weights: dict
    rounds: list  # of (feeds, expected outputs), each by name
    cases: dict  # by the name of an output

    def mismatches(self, outputs, expected):
        if list(outputs) != list(expected):
            return [f"the outputs are {list(outputs)}, not {list(expected)}"]
        found = {name: difference(outputs[name], expected[name], self.cases[name].exact) for name in expected}
        return [f"{self.cases[name].name}: {name} {problem}" for name, problem in found.items() if problem]


def batch(cases, constant=False):
    """One program of all the cases. With `constant`, every operand is a parameter and there is one round."""
    rounds = ROUNDS[:1] if constant else ROUNDS
    program, lines = Program("", {}, [({}, {}) for _ in rounds], {}), []
    for number, case in enumerate(cases):
        prefix, rng = f"c{number}_", np.random.default_rng(zlib.crc32(case.name.encode()))
        lines.append(f"// {case.name}")
        for name, operand in case.operands.items():
            if constant or operand.is_weight:
                program.weights[prefix + name] = operand.make(rng, rounds[0])
                lines.append(f'(%{prefix}{name}) = "builtin.parameter" () {{parameter_name:"{prefix}{name}"}}')
            else:
                lines.append(f'(%{prefix}{name}) = pd_op.data () {{name:"{prefix}{name}"}} -> {operand.type_text()}')
        lines.append(re.sub(r"%(?=\w)", f"%{prefix}", case.body))
        for sizes, (feeds, expected) in zip(rounds, program.rounds):
            arrays = {prefix + name: operand.make(rng, sizes) for name, operand in case.operands.items()}
            feeds.update({name: array for name, array in arrays.items() if name not in program.weights})
            for name, array in case.expected([program.weights.get(name, array) for name, array in arrays.items()]):
                expected[prefix + name] = array
                program.cases[prefix + name] = case
    lines += [f'() = "pd_op.fetch" (%{name}) {{name:"{name}"}}' for name in program.cases]
    program.text = "{\n" + "\n".join(lines) + "\n}\n"
    return program
