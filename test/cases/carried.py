"""Control flow as Paddle's exporters leave it: types that change from turn to turn, and ops that only wrap others."""

import numpy as np

from .case import Case, f32, given, tensor
from .control import COUNTER, STEP

# Paddle declares the distinct integers as f32.
DISTINCT = "(%found) = pd_op.unique (%ids) -> tensor<-1xf32>"
UNASSIGNED = {
    "Paddle 3": "pd_op.full () {shape:[],value:0}",
    "Paddle 2": "pd_op.assign_value () {shape:[1],values:[1.77113e+27],dtype:float32}",
}


def counted(start, body, turns, results="%out", carried="%t", first="%start"):
    """A loop whose `body` makes %t1 of %t, or more such values; and its operand."""
    yielded = ", ".join(f"{name}1" for name in carried.split(", "))
    text = f"""{COUNTER}{start}
        (%n, {results}) = pd_op.while (cond=%go, inputs=%zero, {first}) {{
        ^%i, {carried}
            {body}
            {STEP}
            () = cf.yield (%more, %next, {yielded})
        }}
        """
    return text, {"turns": given("i64", turns)}


def misdeclared():
    ids = {"ids": tensor("i64", "w", low=0, high=9)}
    for release, constant in UNASSIGNED.items():
        start, body = f"(%start) = {constant} -> tensor<-1xf32>", DISTINCT.replace("%found", "%t1")
        text, turns = counted(start, body, 2)
        yield Case(f"a misdeclared value is read after a loop, {release}", text, lambda _, x: np.unique(x), turns | ids)
        for count in (0, 3):
            body = DISTINCT.replace("%found", "%t1") + "\n(%u1) = pd_op.add (%u, %u)"
            text, turns = counted(start, body, count, "%unread, %out", "%t, %u", "%start, %ids")
            name = f"a loop of {count} turns carries a misdeclared value for nothing, {release}"
            yield Case(name, text, lambda count, x: x << count, turns | ids)
    for taken in (True, False):
        branch = f"""(%zeros) = pd_op.full () {{shape:[2],value:0}} -> tensor<2xf32>
            (%either, %same) = pd_op.if (%c) -> tensor<-1xf32>, tensor<-1xi64> {{
                {DISTINCT}
                () = cf.yield (%found, %ids)
            }} else {{ () = cf.yield (%zeros, %ids) }}
            """
        operands = {"c": given("b", taken)} | ids
        text = branch + "(%out) = pd_op.assign (%same)"
        yield Case(f"a branch gives a misdeclared value for nothing, {taken}", text, lambda _, x: x, operands)
        yield Case(
            f"a branch gives a misdeclared value to a cast, {taken}",
            branch + "(%out) = pd_op.cast (%either) {dtype:int32}",
            lambda c, x: np.int32(np.unique(x) if c else [0, 0]),
            operands,
        )
    start = f"(%start) = {UNASSIGNED['Paddle 3']} -> pd_op.tensor_array<f32>"
    body = "(%t1) = pd_op.create_array ()\n(%w) = pd_op.array_write_ (%t1, %ids, %zero)"
    text, turns = counted(start, body, 2, "%list")
    text += "(%out) = pd_op.array_read (%list, %zero)"
    yield Case("a list that only a loop assigns", text, lambda _, x: x, turns | ids)


def retyped():
    x = {"x": f32("n", 3)}
    scalar = "(%start) = pd_op.full () {shape:[],value:1,dtype:int64} -> tensor<i64>"
    add = "(%real) = pd_op.cast (%t) {dtype:float32} -> tensor<f32>\n(%t1) = pd_op.add (%real, %x) -> tensor<-1x3xf32>"
    for count in (1, 4):
        text, turns = counted(scalar, add, count)
        yield Case(f"a sum that starts as an integer, {count} turns", text, lambda n, x: 1 + n * x, turns | x)
    text, turns = counted(scalar, "(%t1) = pd_op.exp (%x)", 2)
    yield Case("a value that each turn replaces", text, lambda _, x: np.exp(x), turns | x)
    for count in (0, 2):
        body = "(%real) = pd_op.cast (%t) {dtype:float32}\n(%t1) = pd_op.scale (%real) {scale:1.5}"
        text, turns = counted(scalar, body, count, "%grown")
        text += "(%out) = pd_op.cast (%grown) {dtype:float32}"
        yield Case(f"a dtype that changes and is cast, {count} turns", text, lambda n: 1.5**n, turns)
        text, turns = counted(
            scalar, add + "\n(%u1) = pd_op.add (%u, %t1)", count, "%sum, %out", "%t, %u", "%start, %x"
        )
        name = f"a rank that changes and is read only inside, {count} turns"
        yield Case(name, text, lambda n, x: x + sum(1 + k * x for k in range(1, n + 1)), turns | x)
    start, body = "(%start) = pd_op.full () {shape:[],value:1}", "(%t1) = pd_op.exp (%u)\n(%u1) = pd_op.add (%u, %x)"
    text, turns = counted(start, body, 3, "%out, %out1", "%t, %u", "%start, %start")
    yield Case("ranks that take two turns to settle", text, lambda _, x: (np.exp(1 + 2 * x), 1 + 3 * x), turns | x)


def spellings():
    x = {"x": f32("n", 3)}
    for header in ("", "{}", "->", "{} ->"):
        yield Case(
            f"a branch and a loop without types, after '{header}'",
            f"""(%picked) = pd_op.if (%c) {header} {{ (%e) = pd_op.exp (%x) () = cf.yield (%e) }}
                else {{ () = cf.yield (%x) }}
            (%out) = pd_op.while (%c, %picked) {header} {{
            ^%t
                (%stop) = pd_op.logical_not (%c)
                (%twice) = pd_op.add (%t, %t)
                () = cf.yield (%stop, %twice)
            }}""",
            lambda _, x: 2 * np.exp(x),
            {"c": given("b", True)} | x,
        )
    yield Case(
        "pylayers that nest, save tensors and have a backward block",
        """(%out, %out1) = pd_op.pylayer (%x) {backward_function_id:3} -> tensor<-1x3xf32>, tensor<-1x3xf32> {
            (%stack, %inlet, %outlet) = cf.stack_create () {} : () -> cf.stack, cf.inlet, cf.outlet
            (%inner) = pd_op.pylayer (%x) { ^%a (%e) = pd_op.exp (%a) () = cf.yield (%e) }
            () = cf.tuple_push (%inlet, %inner)
            () = cf.yield (%inner, %x)
        } {
        ^%gradient
            (%back) = pd_op.exp_grad (%x, %gradient)
            () = cf.yield (%back)
        }""",
        lambda x: (np.exp(x), x),
        x,
    )
    for mask in (0, 1):
        operands = {"mask": given("i32", [mask]), "a": f32("w"), "b": f32("z")}
        body = "(%out) = pd_op.select_input (%mask, %a, %b) -> tensor<-1xf32>"
        yield Case(f"select_input {mask}", body, lambda mask, *values: values[mask[0]], operands, exact=True)
    yield Case(
        "an assertion that holds, and a print",
        """(%data) = builtin.combine (%x)
        () = pd_op.assert (%c, %data) {summarize:20}
        (%out) = pd_op.print (%x) {message:"x is",first_n:1}""",
        lambda _, x: x,
        {"c": given("b", [True])} | x,
        exact=True,
    )


def all_cases():
    for cases in (misdeclared, retyped, spellings):
        yield from cases()


FAMILIES = {"carried": all_cases}
