"""Numbers that Paddle has printed to six digits: refused where the rest can matter, and right where it cannot."""

import numpy as np
import pytest
from harness import succeeded
from programs import data, output

INPUTS = data("i", "-1xi64") + data("x", "-1xf32") + data("bytes", "3xu8")
I, X = np.int64([-7, 1000003, 2**62]), np.float32([0.5, 2, 1000003])  # noqa: E741
FEEDS = {"i": I, "x": X, "bytes": np.uint8([0, 9, 255])}


def full(dtype, value="N", name="n"):
    return f"(%{name}) = pd_op.full () {{shape:[1],dtype:{dtype},value:{value}}}\n"


# With what they give where N is 1000003.
MATTERS = {
    "constant": (full("int64", name="y"), [1000003]),
    "list": ("(%y) = pd_op.assign_value () {shape:[2],dtype:int32,values:[3,N]}", [3, 1000003]),
    "modulus": (full("int64") + "(%y) = pd_op.remainder (%i, %n)", I % 1000003),
    "comparison": (full("int64") + "(%y) = pd_op.less_equal (%i, %n)", I <= 1000003),
    "bias": ("(%y) = pd_op.scale (%i) {scale:1,bias:N}", I + 1000003),
    "factor": (full("float32") + "(%y) = pd_op.scale (%i, %n)", I * 1000003),
    "fill": (full("float32") + "(%y) = pd_op.full_like (%i, %n)", [1000003] * 3),
    "pad": (full("float32") + "(%y) = pd_op.pad (%i, %n) {paddings:[0,1]}", [*I, 1000003]),
    "bound": (full("float32", 0, "z") + full("float32") + "(%y) = pd_op.clip (%i, %z, %n)", I.clip(0, 1000003)),
    "element": ("(%y) = pd_op.set_value (%i) {starts:[0],ends:[1],steps:[1],axes:[0],values:[N]}", [1000003, *I[1:]]),
    "cast": (full("float32") + "(%y) = pd_op.cast (%n) {dtype:int32}", [1000003]),
    "cast of a sum": (
        "(%s) = pd_op.scale (%x) {scale:1,bias:N}\n(%y) = pd_op.cast (%s) {dtype:int64}",
        [1000003, 1000005, 2000006],
    ),
    "float modulus": (full("float32") + "(%y) = pd_op.remainder (%x, %n)", [0.5, 2, 0]),
    "float equality": (full("float64") + "(%d) = pd_op.cast (%x) {dtype:float64}\n(%y) = pd_op.equal (%d, %n)", X > 2),
    "range": (
        full("float64", 1000001, "a") + full("float64") + full("float64", 1, "s") + "(%y) = pd_op.arange (%a, %n, %s)",
        [1000001, 1000002],
    ),
    "end on an open axis": (
        full("int64") + full("int64", 1, "a") + "(%y) = pd_op.slice (%i, %a, %n) {axes:[0]}",
        I[1:],
    ),
    "in place": (full("int64", 0, "y") + full("int64") + "(%w) = pd_op.add_ (%y, %n)", [1000003]),
    "count of a loop": (
        full("int64")
        + full("int64", 1000001, "from")
        + """(%go) = pd_op.full () {shape:[1],dtype:bool,value:1}
        (%y) = pd_op.while (cond=%go, inputs=%from) {
        ^%now
            (%next) = pd_op.increment (%now)
            (%again) = pd_op.less_than (%next, %n)
            () = cf.yield (%again, %next)
        }""",
        [1000003],
    ),
}


@pytest.mark.parametrize("name", MATTERS)
def test_it_is_refused_until_it_is_written_in_full(work, name):
    text, expected = MATTERS[name]
    for flags in [], ["--emit", "ir"]:
        message = work.compile_error(INPUTS + text.replace("N", "1e+06") + output("y"), *flags)
        assert "1e+06, which Paddle has rounded" in message and "JSON" in message and "in full" in message
    got = work.compile(INPUTS + text.replace("N", "1000003") + output("y")).run(FEEDS)
    assert np.array_equal(got["y"], expected)


START = full("int64", 1, "a")
HARMLESS = {
    "to the end": (
        START + full("int64", "2.14748e+09") + "(%l) = builtin.combine (%n)\n(%e) = pd_op.concat (%l) {axis:0}\n"
        "(%y) = pd_op.slice (%i, %a, %e) {axes:[0]}",
        I[1:],
    ),
    "beyond a fixed axis": (
        START + full("int32", "1e+06") + "(%y) = pd_op.slice (%bytes, %a, %n) {axes:[0]}",
        [9, 255],
    ),
    "beyond any byte": (
        full("int64", "1e+06") + "(%w) = pd_op.cast (%bytes) {dtype:int64}\n(%y) = pd_op.minimum (%w, %n)",
        [0, 9, 255],
    ),
    "dead": (full("int64", "1e+06") + "(%d) = pd_op.add (%i, %n)\n(%y) = pd_op.assign (%i)", I),
    "only its shape": (full("int64", "1e+06") + "(%y) = pd_op.numel (%n)", 1),
    "true": (full("int64", "1e+06") + "(%y) = pd_op.cast (%n) {dtype:bool}", [True]),
    "no upper bound": (
        full("float32", 0, "z") + full("float32", "9.22337e+18") + "(%y) = pd_op.clip (%i, %z, %n)",
        I.clip(0),
    ),
    "no lower bound": (
        full("float32", "-9.22337e+18") + full("float32", 5, "z") + "(%y) = pd_op.clip (%i, %n, %z)",
        [-7, 5, 5],
    ),
    "no float's bound": (
        full("float32", 1, "z") + full("float32", "3.40282e+38") + "(%c) = pd_op.clip (%x, %z, %n)\n"
        "(%y) = pd_op.cast (%c) {dtype:int32}",
        [1, 2, 1000003],
    ),
    "declared": (
        full("float64", 0, "a")
        + full("float64", "1e+06")
        + full("float64", 1, "s")
        + "(%r) = pd_op.arange (%a, %n, %s) -> tensor<1000000xi64>\n(%y) = pd_op.max (%r) {axis:[]}",
        999999,
    ),
    "mask": ("(%m) = pd_op.scale (%x) {scale:-1e+09,bias:0.333333}\n(%y) = pd_op.argmax (%m) {axis:0}", 0),
    "other spellings": (
        "(%y) = pd_op.assign_value () {shape:[2],dtype:int64,values:[1e6,2000000.0]}",
        [10**6, 2 * 10**6],
    ),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_it_compiles_where_all_that_print_so_act_alike(work, name):
    text, expected = HARMLESS[name]
    assert np.array_equal(work.compile(INPUTS + text + output("y")).run(FEEDS)["y"], expected)


def test_the_bound_that_clip_supplies_is_paddles(work):
    text = data("i", "1xi32") + full("float32", 0, "z") + full("float32", "2.14748e+09")
    model = work.compile(text + "(%y) = pd_op.clip (%i, %z, %n)" + output("y"))
    assert model.run({"i": np.int32([2147483000])})["y"] == 2147483000


def test_a_dead_value_is_refused_once_it_is_fetched(work):
    assert "rounded" in work.compile_error(INPUTS + HARMLESS["dead"][0] + output("y"), "--fetch", "%d")


def test_a_type_that_disagrees_gets_a_note(work):
    text = HARMLESS["declared"][0].replace("1000000x", "1000003x")
    assert "1e+06, which Paddle has rounded" in work.compile_error(text + output("y"))


def test_what_irc_prints_it_reads(work):
    text = "(%y) = pd_op.assign_value () {shape:[3],dtype:int64,values:[1e6,-2.5e9,4e18]}" + output("y")
    printed = work.emit(text, "ir")
    assert work.compile(printed).run({})["y"].tolist() == [10**6, -25 * 10**8, 4 * 10**18]
    assert succeeded(work.irc("model.ir", "--emit", "ir")).stdout == printed
