"""Writes Paddle 2 programs, from the description of their format."""

import struct

import numpy as np

CODES = {"bool": 0, "int32": 2, "int64": 3, "float32": 5, "float64": 6, "int8": 21}


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, given):
    if isinstance(given, (list, tuple)):
        return b"".join(field(number, item) for item in given)
    if isinstance(given, float):
        return varint(number << 3 | 5) + struct.pack("<f", given)
    if isinstance(given, int):
        return varint(number << 3) + varint(given)
    data = given.encode() if isinstance(given, str) else given
    return varint(number << 3 | 2) + varint(len(data)) + data


def stored(array):
    description = field(1, CODES[array.dtype.name]) + field(2, array.shape)
    return bytes(16) + struct.pack("<i", len(description)) + description + array.tobytes()


def attribute(name, given):
    """A tuple names variables."""
    if name == "sub_block":
        kind, number = 8, 12
    elif isinstance(given, tuple):
        kind, number = 14, 18
    elif isinstance(given, list):
        kind, number = {int: (3, 6), float: (4, 7), str: (5, 8)}[type(given[0]) if given else int]
    else:
        kind, number = {int: (0, 3), float: (1, 4), str: (2, 5), bool: (6, 10)}[type(given)]
    return field(1, name) + field(2, kind) + field(number, given)


def op(kind, inputs="", outputs="", /, **attributes):
    """Slots are written as "X=a,b Axis=c"."""

    def slots(text):
        return [field(1, name) + field(2, rest.split(",")) for name, rest in (word.split("=") for word in text.split())]

    listed = [attribute(*pair) for pair in attributes.items()]
    return field(1, slots(inputs)) + field(2, slots(outputs)) + field(3, kind) + field(4, listed)


def variable(name, *shape, dtype="float32", persistable=False, levels=0):
    dense = field(1, field(1, CODES[dtype]) + field(2, shape)) + field(2, levels)
    return field(1, name) + field(2, field(1, 7) + field(3, dense)) + field(3, persistable)


def array(name):
    return field(1, name) + field(2, field(1, 13))


def block(variables, ops):
    return field(3, variables) + field(4, ops)


class Program:
    """`inputs` and `outputs` are names. Block 0 also gets the variables of the weights, and `inner` are the others."""

    def __init__(self, inputs, variables, ops, outputs, *inner, weights=None):
        self.weights = {name: np.asarray(each) for name, each in sorted((weights or {}).items())}
        declared = [variable(name, *w.shape, dtype=w.dtype.name, persistable=True) for name, w in self.weights.items()]
        feeds = [op("feed", "X=feed", f"Out={name}", col=i) for i, name in enumerate(inputs.split())]
        fetches = [op("fetch", f"X={name}", "Out=fetch", col=i) for i, name in enumerate(outputs.split())]
        blocks = [block(variables + declared[::-1], feeds[::-1] + ops + fetches), *inner]
        self.bytes = field(1, [field(1, i) + field(2, -1 if i == 0 else 0) + each for i, each in enumerate(blocks)])

    def save(self, folder, name="inference.pdmodel", combined="inference.pdiparams"):
        """Without `combined`, each parameter gets a file."""
        folder.mkdir(exist_ok=True)
        (folder / name).write_bytes(self.bytes)
        if combined and self.weights:
            (folder / combined).write_bytes(b"".join(map(stored, self.weights.values())))
        for key, each in () if combined else self.weights.items():
            (folder / key).write_bytes(stored(each))


MATRIX, BIAS = np.arange(12, dtype=np.float32).reshape(6, 2), np.float32([1, -2])


def linear(matrix=MATRIX):
    """w_10 sorts before w_2, and the unused w_11 between them."""
    variables = [variable("x", -1, 2, 3), variable("gain", 1), variable("p", -1, 2), variable("q", -1, 2)]
    ops = [
        op("mul", "X=x Y=w_2", "Out=p", x_num_col_dims=1, use_mkldnn=False),
        op("elementwise_add", "X=p Y=w_10", "Out=q", axis=1),
        op("scale", "X=q ScaleTensor=gain", "Out=save/y", scale=9.0, op_callstack=["File ..."]),
    ]
    return Program("x gain", variables, ops, "save/y p", weights={"w_2": matrix, "w_10": BIAS, "w_11": np.int64([7])})


def loop():
    """Gives the running sums of the rows, with those whose sum is negative doubled first, and the last row."""
    variables = [variable("x", -1, 2), variable("total", 2), variable("last", 2), array("sums"), variable("all", -1, 2)]
    variables += [variable(name, 1, dtype="int32") for name in ("i", "count")]
    ops = [
        op("fill_constant", "", "Out=i", shape=[1], dtype=2, value=0.0),
        op("fill_constant", "", "Out=total", shape=[2], dtype=5, str_value="0.0"),
        op("shape", "Input=x", "Out=extents"),
        op("slice", "Input=extents", "Out=count", axes=[0], starts=[0], ends=[1], decrease_axis=[0]),
        op("less_than", "X=i Y=count", "Out=go"),
        op("while", "X=x,i Condition=go", "Out=total StepScopes=scopes", sub_block=1),
        op("tensor_array_to_tensor", "X=sums", "Out=all OutIndex=sizes", axis=0, use_stack=True),
    ]
    turn = [
        op("scale", "X=i", "Out=next", bias=1.0),
        op("slice", "Input=x StartsTensorList=i EndsTensorList=next", "Out=last", axes=[0], decrease_axis=[0]),
        op("reduce_sum", "X=last", "Out=sum", dim=[0], reduce_all=True),
        op("fill_zeros_like", "X=sum", "Out=zero"),
        op("less_than", "X=sum Y=zero", "Out=low"),
        op("conditional_block", "Cond=low", "Out=a", sub_block=2, is_scalar_condition=True),
        op("logical_not", "X=low", "Out=high"),
        op("conditional_block", "Cond=high", "Out=b", sub_block=3, is_scalar_condition=True),
        op("cast", "X=low", "Out=mask", out_dtype=2),
        op("select_input", "X=b,a Mask=mask", "Out=row"),
        op("elementwise_add", "X=total Y=row", "Out=total"),
        op("write_to_array", "X=total I=i", "Out=sums"),
        op("assign", "X=x", "Out=x"),
        op("increment", "X=i", "Out=i", step=1.0),
        op("less_than", "X=i Y=count", "Out=go"),
    ]
    body = block([variable("sum", 1), *(variable(name, 2) for name in ("a", "b", "row"))], turn)
    sides = block([], [op("scale", "X=last", "Out=a", scale=2.0)]), block([], [op("assign", "X=last", "Out=b")])
    return Program("x", variables, ops, "all last", body, *sides)
