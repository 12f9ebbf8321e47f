"""Writes ONNX files with nothing but NumPy. Each function gives the bytes of one protobuf message."""

import struct

import numpy as np

CODES = {"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9}
CODES |= {"float16": 10, "float64": 11, "uint32": 12, "uint64": 13}
STRING, UINT4, INT4 = 8, 21, 22


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """A list is a repeated field, and None an absent one."""
    if value is None or isinstance(value, list | tuple):
        return b"".join(field(number, item) for item in value or ())
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def code_of(dtype):
    return dtype if isinstance(dtype, int) else CODES[np.dtype(dtype).name]


def pairs(number, entries):
    return field(number, [field(1, key) + field(2, str(value)) for key, value in entries.items()])


def typed(name, dtype, shape):
    """The start of a tensor, to which its data is added."""
    return field(1, list(shape)) + field(2, code_of(dtype)) + field(8, name)


def tensor(name, array):
    array = np.asarray(array)
    return typed(name, array.dtype, array.shape) + field(9, array.tobytes())


def external(name, dtype, shape, **entries):
    return typed(name, dtype, shape) + pairs(13, entries) + field(14, 1)


def port(name, dtype="float32", shape=None):
    """An input or an output. An extent is a number, a name or None, and a shape of None has no rank."""
    extents = [field(1 if isinstance(extent, int) else 2, extent) for extent in shape or ()]
    dense = field(1, code_of(dtype)) + field(2, None if shape is None else field(1, extents))
    return field(1, name) + field(2, field(1, dense))


class Graph(bytes):
    pass


class Reference(str):
    """To an attribute of the function's call."""


def attribute(name, value):
    if isinstance(value, Reference):
        return field(1, name) + field(21, str(value))
    item = value[0] if isinstance(value, list) and value else value
    kinds = {float: (1, 2, 6, 7), int: (2, 3, 7, 8), list: (2, 3, 7, 8), str: (3, 4, 8, 9), Graph: (5, 6)}
    kind, number = (4, 5) if isinstance(item, np.ndarray) else kinds[type(item)][2 * isinstance(value, list) :][:2]
    return field(1, name) + field(number, tensor("", value) if kind == 4 else value) + field(20, kind)


def words(names):
    """'a, , c' has an absent second name."""
    return [name.strip() for name in names.split(",")] if names else []


def node(op, inputs, outputs, label=None, **attributes):
    """`op` may start with its domain."""
    domain, _, op = op.rpartition(".")
    named = field(1, words(inputs)) + field(2, words(outputs)) + field(3, label) + field(4, op) + field(7, domain)
    return named + field(5, [attribute(*entry) for entry in attributes.items()])


def ports(given):
    """Names alone have no types."""
    return [field(1, name) for name in words(given)] if isinstance(given, str) else given


def graph(nodes, inputs, outputs, weights=None):
    """A weight is an array, or the bytes of a tensor."""
    tensors = [each if isinstance(each, bytes) else tensor(name, each) for name, each in (weights or {}).items()]
    body = field(1, nodes) + field(2, "graph") + field(5, tensors)
    return Graph(body + field(11, ports(inputs)) + field(12, ports(outputs)))


def function(op, inputs, outputs, nodes, **defaults):
    domain, _, name = op.rpartition(".")
    head = field(1, name) + field(4, words(inputs)) + field(5, words(outputs)) + field(10, domain)
    return head + field(7, nodes) + field(11, [attribute(*entry) for entry in defaults.items()])


def model(nodes, inputs, outputs, weights=None, opset=21, functions=(), metadata=None):
    head = field(1, 10) + field(7, graph(nodes, inputs, outputs, weights)) + field(8, field(1, "") + field(2, opset))
    return head + pairs(14, metadata or {}) + field(25, functions)
