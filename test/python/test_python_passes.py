"""irrun.passes: what a pass can read, build and change, and what becomes of its mistakes."""

import functools
import os
import re
import runpy
import signal
import subprocess
import sys
import threading
import traceback

import irrun
import numpy as np
import pytest
from harness import IRC, ROOT, call, failed, succeeded
from irrun import passes
from irrun.passes._signatures import SIGNATURES
from numpy.testing import assert_allclose, assert_array_equal
from system.modes import LEVELS

LAYERS = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x2xf32>
(%w) = builtin.parameter () {parameter_name:"w"} -> tensor<2x3xf32>
(%v) = builtin.parameter () {parameter_name:"v"} -> tensor<3x1xf32>
(%h) = pd_op.matmul (%x, %w) -> tensor<-1x3xf32>
(%a) = pd_op.leaky_relu (%h) {negative_slope:0.5} -> tensor<-1x3xf32>
(%y) = pd_op.matmul (%a, %v) -> tensor<-1x1xf32>
() = pd_op.fetch (%y) {name:"y"}"""
W, V, X = np.float32([[1, -2, 3], [4, 5, -6]]), np.float32([[1], [2], [-1]]), np.float32([[1, 2], [-3, 1]])


def layers(w=W, v=V, slope=0.5):
    return np.maximum(X @ w, slope * X @ w) @ v


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("IRC_PYTHON", sys.executable)


@pytest.fixture
def model(source):
    return source(LAYERS, {"w": W, "v": V})


@pytest.fixture
def compiled(model):
    return lambda *functions, **options: irrun.compile(model, passes=functions, device="cpu", **options)


def the(program, name):
    return next(program.ops(name))


def late(function):
    return passes.after("lower_to_core")(function)


def test_the_signatures_are_those_of_the_header():
    header = re.sub(r"//.*", "", (ROOT / "passes/irc_pass.h").read_text())
    types = dict(
        pair.split("=")
        for pair in r"""m=irc_module* o=irc_op* v=irc_value* d=irc_dim* e=irc_expr* r=irc_rewriter* p=irc_mapping*
        g=irc_registry* x=irc_(op|value)* b=bool i=(int|irc_dtype|irc_side) l=int64_t f=double s=char* n=char*
        F=char*,\.\.\. t=irc_tensor* V=int,irc_value** D=int,irc_dim** E=int,irc_expr** L=int,int64_t*
        K=int,irc_formula* z=void* -=void *=(int64_t|double)* C=void* P=irc_pass* I=irc_inference* W=irc_pattern*
        N=irc_(pattern|body)* q=irc_plan* R=int,double*""".split()  # noqa: SIM905
    )
    for name, signature in SIGNATURES.items():
        result, arguments = re.search(rf"^([\w *]+?)\s*\birc_{name}\(([^)]*)\)", header, re.MULTILINE).groups()
        declared = re.sub(r"\bconst\b|\s", "", re.sub(r"\w+(?=,|$)", "", arguments) + "," + result)
        wanted = ",".join(types[letter] for letter in signature.replace(" ", ""))
        assert re.fullmatch(wanted.replace("*", r"\*"), declared), name


def test_a_pass_reads_the_program(compiled):
    def read(program):
        x, h = program.inputs["x"], the(program, "pd_op.matmul").result
        (leaky,) = h.users
        assert [op.name for op in program.ops("pd_op.leaky_relu", "pd_op.data")] == ["pd_op.data", "pd_op.leaky_relu"]
        assert (list(program.parameters), list(program.outputs), program.is_lowered) == (["w", "v"], ["y"], False)
        assert (h.name, h.dtype, h.shape, repr(h.shape[0] * 2 + 1)) == ("h", np.float32, (x.shape[0], 3), "2*x.0+1")
        assert h.op.attrs == {"transpose_x": False, "transpose_y": False} and leaky.attrs["negative_slope"] == 0.5
        assert list(h.op.operands) == [x, program.parameters["w"]] and leaky.parent is None and not x.is_constant
        assert (repr(h), repr(leaky)) == ("<%h: tensor<(x.0)x3xf32>>", "<pd_op.leaky_relu from leaky_relu:6>")
        assert_array_equal(h.op.operands[-1].data, W)
        b = program.at_end()
        assert_array_equal(b.full(shape=[2], value=2**62 + 1, dtype=np.int64).data, [2**62 + 1] * 2)
        assert_array_equal(b.assign_value(shape=[2], values=[0.5, -np.inf]).data, [0.5, -np.inf])
        for data in np.zeros((0, 2), np.int8), W.T, W.astype(">f8"), np.bool_(True):
            assert_array_equal(b.constant(data).data, data)

    @passes.after("fuse")
    def read_core(program):
        first = the(program, "core.matmul")
        assert program.is_lowered and first.sources == ["matmul:5", "leaky_relu:6"]
        choice = first.attrs["epilogue"]
        assert choice.dtype == np.float32 and {arg.number for arg in choice.args[-1].args} <= {0.5, None}
        assert_array_equal(first.operands[1].op.attrs["data"], W)

    assert_array_equal(compiled(read, read_core).run(X)["y"], layers())


def test_weights_may_change_their_shapes_together(compiled):
    def narrow(program):
        w, v = program.parameters.values()
        w.data = w.data[:, 1:]
        v.data = v.data[1:].astype(float)
        program.infer()
        assert the(program, "pd_op.leaky_relu").result.shape[1] == 2

    assert_array_equal(compiled(narrow).run(X)["y"], layers(W[:, 1:], V[1:]))


def test_operands_attributes_and_expressions_are_set(compiled):
    def early(program):
        the(program, "pd_op.leaky_relu").attrs["negative_slope"] = 0.25
        last = program.outputs["y"].op
        last.operands[1] = np.hstack([V, -V]).T
        last.attrs["transpose_y"] = True
        h = the(program, "pd_op.matmul").result
        users = h.users
        h.replace_uses(h.op.after().multiply(h, 2), users)

    @late
    def lowered(program):
        first = the(program, "core.matmul")
        first.operands[1].data = -W
        first.attrs["epilogue"] = first.attrs["epilogue"] * 4
        user = first.result.users[0]
        assert user.operands[1].data == 2
        user.operands[1] = 3

    assert_array_equal(compiled(early, lowered).run(X)["y"], layers(-12 * W, np.hstack([V, -V]), 0.25))


def test_a_new_shape_reaches_through_a_loop_and_what_the_run_reads(source):
    text = """(%sizes) = pd_op.data () {name:"sizes"} -> tensor<3xi64>
    (%picked) = builtin.parameter () {parameter_name:"picked"} -> tensor<2xi64>
    (%shape) = pd_op.gather (%sizes, %picked) {axis:0} -> tensor<2xi64>
    (%go) = pd_op.full () {shape:[], value:1, dtype:bool}
    (%last) = pd_op.while (cond=%go, inputs=%shape) {
    ^%now
        (%next) = pd_op.add (%now, %now) -> tensor<2xi64>
        (%stop) = pd_op.logical_not (%go)
        () = cf.yield (%stop, %next)
    }
    (%y) = pd_op.empty (%last) -> tensor<-1x-1xf32>
    () = pd_op.fetch (%y) {name:"y"}"""

    def lengthen(program):
        (body,) = (loop := the(program, "pd_op.while")).blocks
        assert body.end.operands[1] == body.ops[0].result and body.ops[0].parent == loop and body.args[0].op is None
        program.parameters["picked"].data = [2, 0, 1]

    path = source(text, {"picked": np.int64([0, 1])})
    assert irrun.compile(path, passes=lengthen).run([[1, 2, 3]])["y"].shape == (6, 2, 4)


@pytest.mark.parametrize("mode", LEVELS)
def test_all_that_can_be_built(work, mode):
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<-1x4xf32>
    (%flag) = pd_op.data () {name:"flag"} -> tensor<b>
    () = pd_op.fetch (%x) {name:"y"}"""
    plugin = ROOT / "test/plugins/builds.py"
    matrix, taps, cell = map(runpy.run_path(plugin).get, ["MATRIX", "FILTER", "CELL"])
    x, row = np.random.default_rng(1).standard_normal((5, 4), np.float32), np.float32([1, 2])
    rms, padded, states = np.sqrt((x * x).mean(1) + 0.5), np.pad(x, [(1, 1), (0, 0)]), [np.zeros(2)]
    for step in x:
        states.append(np.tanh(cell[0] @ step + cell[1] @ states[-1] + cell[2] + cell[3]))
    expected = {
        "normed": x / rms[:, None] * [1, 2, 3, 4],
        "rms": rms,
        "power": x**8,
        **dict.fromkeys(["grown", "regrown", "grown_again"], np.tile(x, 3)),
        "product": x[:, 1:] @ matrix.T,
        "spread": x[:, :1] * row,
        "scan": np.maximum.accumulate(x, 1),
        "first_row": x[:1],
        "sorted": np.sort(x),
        "matmul": np.maximum(x @ matrix, 0),
        "conv": sum(padded[None, k : k + 5, :, None] * taps[k] for k in range(3)),
        "scatter": np.bincount(x.argmin(1), minlength=4),
        "sieve": (x > -1) & (x == np.maximum.accumulate(x, 1)),
        "rnn": np.stack(states[1:])[:, None],
        "rnn_last": states[-1][None],
        "range": np.arange(3),
        "range_again": np.arange(5),
        "doubled": 8 * x,
    }
    model = work.compile(text, "--plugin", plugin, *mode.compile_flags)
    for flag in True, False:
        feeds = {"x": x, "flag": np.array(flag), "row": row, "counts": np.int64([3, 5])}
        expected["either"] = np.vstack([x, x]) if flag else 1 - x
        expected["shorter"] = expected["shorter_again"] = x[1:] if flag else x
        got = mode.run(model, feeds)
        assert got.pop("coin") in (0, 1) and set(got) == set(expected)
        for name, wanted in expected.items():
            assert got[name].shape == wanted.shape, name
            assert_allclose(got[name], wanted, rtol=1e-5, atol=1e-6, err_msg=name)
    assert "there are 1 counts" in mode.run_error(model, feeds | {"counts": np.int64([3])})
    assert "is negative" in mode.run_error(model, feeds | {"counts": np.int64([-3, 1])})


def test_extents_that_cannot_be_proved_to_fit_are_checked(compiled):
    @late
    def multiply(program):
        x, y = program.inputs["x"], program.add_input("other", np.float32, [-1, 3])
        program.outputs["y"] = program.at_end().core("core.matmul", x, y, shape=[x.shape[0], 3]).result

    model = compiled(multiply)
    assert_array_equal(model.run([X, W])["y"], X @ W)
    with pytest.raises(irrun.BadInputError, match="core.matmul needs an extent of 2, but has 1"):
        model.run([X, W[:1]])


@pytest.mark.parametrize("place", [passes.before("choose_outputs"), passes.before("lower_to_core"), late])
def test_an_input_goes_with_the_output_that_needed_it(compiled, place):
    def exchange(program):
        program.outputs["same"] = program.add_input("new", np.int16, [2, -1])
        del program.outputs["y"], program.inputs["x"]

    model = compiled(place(exchange))
    assert [(each.name, each.shape) for each in (*model.inputs, *model.outputs)] == [
        ("new", (2, "new.1")),
        ("same", (2, "new.1")),
    ]
    assert_array_equal(model.run([[[1], [2]]])["same"], [[1], [2]])


def test_passes_after_one_other_run_in_the_order_given(compiled):
    order = []
    compiled(*(late(lambda program, i=i: order.append(i)) for i in range(3)), lambda program: order.append("early"))
    assert order == ["early", 0, 1, 2]


def test_a_builder_outlives_its_op(compiled):
    def rebuild(program):
        leaky = the(program, "pd_op.leaky_relu")
        b, h = leaky.before(), leaky.operands[0]
        leaky.replace(h)
        program.outputs["y"].op.operands[0] = b.relu(h)

    assert_array_equal(compiled(rebuild).run(X)["y"], layers(slope=0))


def test_a_kernel_that_does_not_apply_is_a_warning(source):
    text = """(%x) = pd_op.data () {name:"x"} -> tensor<1x2x1x1xf32>
    (%w) = pd_op.full () {shape:[3,2,1,1], value:2}
    (%y) = pd_op.conv2d (%x, %w)
    () = pd_op.fetch (%y) {name:"y"}"""
    for kernel, optimize, reason in [
        ("depthwise", True, "it needs a vector of f32 channels"),
        ("winograd", True, "it needs constant f32 weights, one group"),
        ("winograd", False, "its pass use_winograd has not run"),
    ]:
        choose = late(lambda program, kernel=kernel: the(program, "core.conv").choose_kernel(kernel))
        with pytest.warns(RuntimeWarning, match=f"4:12: warning: .* {kernel}, which does not apply: {reason}"):
            model = irrun.compile(source(text), passes=choose, optimize=optimize, device="cpu")
        assert_array_equal(model.run(X[0].reshape(1, 2, 1, 1))["y"].ravel(), [6] * 3)


# The code has the program `p`, a builder `b` at its end, its input `x` and its first matmul `op`.
FAULTS = {
    "choose_outputs": {
        "op.operands[1].data = W[:, 1:]": "7:8: error: pd_op.matmul: .*broke the program",
        "h = op.result; op.replace(b.clone(op).result); h.shape": "%h is used after it has been erased",
        "op.replace(b.clone(op).result); op.attrs['transpose_x']": "matmul is used after it has been erased",
        "op.attrs['transpose'] = 1": "5:8: error: pd_op.matmul: attribute 'transpose' is unknown",
        "op.operands[1] = None": "operand 'y' is absent, but is required",
        "op.operands[0] = p.outputs['y']; p.infer()": "%y is out of scope",
        "x.op.attrs['name'] = 'z'": "the attributes of pd_op.data cannot be set",
        "x.data = X": "%x is neither a parameter nor",
        "p.ops('pd_op.mutmal')": "there is no op named 'pd_op.mutmal'",
        "p.add_input('x', 'f4', [])": "the name 'x' is taken",
        "p.add_parameter('w', W)": "the name 'w' is taken",
        "p.add_input('z', 'f4', [-2])": "an extent of -2 is negative",
        "b.constant(np.zeros([1] * 12))": "at most 9 axes",
        "del p.inputs['x']": "5:8: error: pd_op.matmul: 'x' is removed while this op uses it",
        "del p.outputs['y']": "'y' is the last output",
        "b.clone(x.op)": "an input, an output or state cannot be cloned",
        "b.branch(true, lambda b: x, lambda b: [])": "the blocks of an if yield 1 and 0",
        "b.branch(x, lambda b: x, lambda b: x)": "the condition is .* but must be boolean",
        "b.branch(true, lambda b: p.outputs.__setitem__('z', b.relu(x)), None)": "no tensor of the outermost block",
        "(y,) = b.branch(true, lambda b: b.relu(x), lambda b: x); op.operands[0] = y.op.blocks[0].ops[0].result": (
            "5:8: error: pd_op.matmul: %. is out of scope"
        ),
        "b.branch(true, lambda b: (y := b.relu(x), z := b.relu(y), y.replace_uses(z)), None)": "is out of scope",
        "b.loop(true, [x], lambda b, x: [x])": "must yield its condition and 1 values",
        "b.loop(true, [x], lambda b, x: [true, x])": "it would never end",
        "b.map([], lambda: 1)": "core ops cannot be built before",
        "op.choose_kernel('loops')": "no kernel can be chosen for pd_op.matmul",
        "op.error('too wide')": "5:8: error: pd_op.matmul: too wide",
    },
    "lower_to_core": {
        "op.operands[1].data = V": "%w is tensor<2x3xf32>, and must stay so",
        "op.operands[1] = V": "operand 1 is tensor<2x3xf32>, and must stay so",
        "p.new_mapping()[x] = op.operands[1]": "%x is .* but is mapped to tensor<2x3xf32>",
        "op.attrs['alpha'] = 1": "core.matmul has no attribute 'alpha'",
        "op.attrs['epilogue'] = b.so_far('i4').cast('f4')": "takes no result but one of f32",
        "op.choose_kernel('conv')": "core.matmul has no kernel 'conv'; it has .*matmul",
        "p.add_parameter('u', W)": "there are constants, and no parameters",
        "op.before().map(core('read', b.constant([1])).attrs['symbols'], lambda i: i)": "s0, which has no value at",
        "p.outputs['y'] = b.map(x.shape[:1], b.expr); del p.inputs['x']": "'x' is removed while this op needs x.0",
        "core('input', name='z')": "'core.input' is no core op, or has a function",
        "core('reduce', combiner='add', space=[1])": "attribute 'body' is missing",
        "core('map', body=[x.shape[0]])": "core.map has no list of dims 'body'",
        "core('map', body=1)": "expected '[(]'",
        "core('matmul', x)": "core.matmul takes 2 operands, not 1",
        "core('matmul', x, x)": "do not fit together",
        "core('view', true)": "do not fit together",
        "e = b.expr(0.0); core('scatter', base=e, body=e, target=e, space=[], ordered=0)": "takes a target of i64",
        "b.map(b.indices([3]), lambda i: 1)": "depends on the position along a loop",
        "x[0, x[0, 0]]": "index 1 of %x must be an i64",
        "b.loop(true, [x], lambda b, x: [b.constant(False), op.result])": "must stay so from the lowering on",
    },
    "select_cpu_kernels": {
        "core('matmul', x, x)": "cannot be built once its kernels have been selected",
        "op.choose_kernel('loops')": "no kernel can be chosen for cpu.matmul",
    },
}


@pytest.mark.parametrize(("place", "code"), [(place, code) for place in FAULTS for code in FAULTS[place]])
def test_a_mistake_is_one_error(compiled, place, code):
    @passes.after(place)
    def faulty(p):
        b, op = p.at_end(), next(p.ops("pd_op.matmul", "core.matmul", "cpu.matmul"))
        names = {"p": p, "b": b, "op": op, "x": p.inputs["x"], "true": b.constant(True)}
        vector = functools.partial(b.core, shape=[2], dtype="f4")
        names["core"] = lambda kind, *operands, **attrs: vector(f"core.{kind}", *operands, **attrs)
        exec(code, globals() | names)

    with pytest.raises(irrun.CompileError, match=f"(?s){FAULTS[place][code]}") as caught:
        compiled(faulty)
    message = str(caught.value)
    assert len(re.findall(r"^\S+: error: ", message, re.MULTILINE)) == 1 and "faulty of irrun.compile" in message


def test_an_inference_cannot_edit(compiled):
    erasing = passes.define_op("pd_op.leaky_relu", "x", "negative_slope:real", infer=lambda op: op.erase())(print)
    with pytest.raises(irrun.CompileError, match="6:8: error: pd_op.leaky_relu: an inference cannot edit"):
        compiled(erasing)


def lines_of(caught):
    return [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]


def test_the_caller_gets_the_real_exception_and_the_line_of_a_refused_call(compiled):
    mine = KeyError("mine")

    @passes.pattern("pd_op.leaky_relu")
    def raising(b, op):
        raise mine

    with pytest.raises(KeyError) as caught:
        compiled(raising)
    assert caught.value is mine and lines_of(caught)[-1] == "raise mine"

    @passes.pattern("pd_op.leaky_relu")
    def refused(b, op):
        return b.rleu(op.operands[0])

    with pytest.raises(irrun.CompileError, match="6:8: error: .* no op named 'pd_op.rleu'") as caught:
        compiled(refused)
    assert lines_of(caught)[-1] == "return b.rleu(op.operands[0])"
    with pytest.raises(TypeError, match="expected Value, not <pd_op.data"):
        compiled(lambda program: program.outputs.__setitem__("z", program.inputs["x"].op))
    with pytest.raises(irrun.CompileError, match="to stand next to does not exist"):
        compiled(passes.after("fuze")(print))


def test_a_handle_lasts_as_long_as_its_pass(compiled):
    kept = []
    compiled(lambda program: kept.append(program.inputs["x"]))
    with pytest.raises(passes.StaleHandleError):
        kept[0].shape  # noqa: B018
    with pytest.raises(passes.StaleHandleError):
        compiled(lambda program: program.at_end().relu(kept[0]))
    assert repr(kept[0]) == "<stale Value>"


def test_no_stale_model_comes_from_the_cache(work, model, compiled):
    def scale(program, file):
        program.parameters["v"].data = V * np.load(file)

    (work / "helper.py").touch()
    (work / "my.py").write_text(
        "import helper\nfrom irrun import passes\n@passes.before('lower_to_core')\n"
        "def scale(program): program.parameters['v'].data = program.parameters['v'].data * helper.factor\n"
    )
    assert_array_equal(compiled().run(X)["y"], layers())
    for factor in 2, 30:
        np.save(work / "factor.npy", factor)
        (work / "helper.py").write_text(f"factor = {factor}")
        assert_array_equal(compiled(functools.partial(scale, file=work / "factor.npy")).run(X)["y"], factor * layers())
        assert_array_equal(compiled(plugins=[work / "my.py"]).run(X)["y"], factor * layers())


def plugin_that(work, *lines):
    head = "import os, signal, time\nfrom irrun import passes\n@passes.pattern('pd_op.leaky_relu')\ndef mine(b, op):\n"
    (work / "my.py").write_text(head + "".join(f"    {line}\n" for line in lines))
    return "--plugin", "my.py", "--emit", "core"


def test_printing_leaves_the_output_alone(work, model):
    words = plugin_that(work, "print('hello'), os.system('echo there')", "return b.decline('not today')")
    done = succeeded(work.irc(model, *words, "--why-not", "mine", env={"PYTHONPATH": ""}))
    assert done.stdout == succeeded(work.irc(model, "--emit", "core")).stdout
    assert done.stderr.startswith("hello\nthere\n") and "mine declines: not today" in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 / 0", r'6:8: error: pd_op.leaky_relu: ZeroDivisionError.*File "my.py", line 5, in mine\n    1 / 0'),
        ("b.relu()", r'operand \'x\' is absent.*File "my.py", line 5, in mine'),
        ("(", r'my.py: error: .*File "my.py", line 5.*SyntaxError'),
        ("os._exit(3)", r"Python has ended \(status 3\).*the pass mine of my.py failed"),
        ("os.kill(os.getpid(), signal.SIGKILL)", r"Python has ended \(Killed\)"),
    ],
)
def test_a_plugin_that_fails_says_where(work, model, line, message):
    printed = failed(work.irc(model, *plugin_that(work, line)))
    assert re.search(message, printed, re.DOTALL) and "_link.py" not in printed


def test_a_plugin_that_cannot_start(work, model):
    words = plugin_that(work, "pass")
    assert "cannot start no-python" in failed(work.irc(model, *words, env={"IRC_PYTHON": "no-python"}))
    assert "if it lacks the package irrun" in failed(work.irc(model, *words, env={"IRC_PYTHON": "false"}))
    assert "none.py: error: cannot load it" in failed(work.irc("--plugin", "none.py", "--list-passes"))
    (work / "my.py").write_text("def forgotten(program): pass")
    assert "my.py defines nothing" in failed(work.irc(model, *words))


@pytest.mark.parametrize("end", [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGKILL)])
def test_a_busy_plugin_ends_with_irc(work, model, end):
    words = plugin_that(work, "print('busy')", "while True: time.sleep(0.01)")
    default = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"cwd": work.folder, "stderr": subprocess.PIPE, "start_new_session": True, "preexec_fn": default}
    with subprocess.Popen([IRC, model, *words], **options) as irc:
        assert irc.stderr.readline() == b"busy\n"
        end(irc.pid)
        assert irc.communicate(timeout=60)[1] == b""  # Python too has closed the pipe


def children():
    with open(f"/proc/self/task/{threading.get_native_id()}/children") as file:
        return set(map(int, file.read().split()))


def test_the_caller_and_irc_each_survive_the_end_of_the_other(compiled, model):
    before = children()

    @passes.pattern("pd_op.leaky_relu")
    def interrupted(b, op):
        raise KeyboardInterrupt

    def kill_irc(program):
        (irc,) = children() - before
        os.kill(irc, signal.SIGKILL)
        while True:
            program.ops()

    with pytest.raises(KeyboardInterrupt):
        compiled(interrupted)
    with pytest.raises(irrun.CompileError, match="irc ended with status -9"):
        compiled(kill_irc)
    assert children() == before


def test_the_manual_shows_examples_that_work(work):
    manual = (ROOT / "docs/python-passes.md").read_text()
    first, *others = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (work / "my.py").write_text("\n".join([first, *(block for block in others if "@passes." in block)]))
    example = ROOT / "docs/examples/passes"
    done = call(IRC.parent / "iropt", example / "swish.ir", "--plugin", work / "my.py", "--pass", "fuse_swish")
    assert succeeded(done).stdout.count("pd_op.swish") == 1
    got = irrun.compile(example / "rms_norm.ir", plugins=[work / "my.py"]).run([X, [1, 2]])["y"]
    assert_allclose(got, np.maximum(X / np.sqrt((X * X).mean(1, keepdims=True) + 0.01) * [1, 2], 0), rtol=1e-5)
    work.write_program(
        LAYERS.replace("pd_op.leaky_relu (%h) {negative_slope:0.5}", "custom_op.twice (%h)"), {"w": W, "v": V}
    )
    assert_allclose(irrun.compile(work / "model.ir", plugins=[work / "my.py"]).run(X)["y"], 2 * X @ W @ V)


def test_a_kernel_takes_integers_and_reals(compiled):
    source = """void ramp(const float *x, float *out, int64_t width, double step, int64_t first, int64_t end) {
        for (int64_t i = first * width; i < end * width; i++)
            out[i] = x[i] + step * (i % width);
    }"""
    ramp = passes.Kernel("ramp", "x", source)

    @late
    def add_ramp(program):
        h = the(program, "core.matmul").result
        users, b = h.users, h.op.after()
        h.replace_uses(b.kernel(ramp, h, shape=h.shape, tasks=h.shape[0], integers=[3], reals=[0.5]), users)

    h = X @ W + [0, 0.5, 1]
    assert_allclose(compiled(ramp, add_ramp).run(X)["y"], np.maximum(h, 0.5 * h) @ V)


def test_new_data_brings_its_dtype_unless_that_is_a_default(compiled):
    def assign(program):
        w = program.parameters["w"]
        for data, dtype in (
            (W.astype("f2"), "f2"),
            (W.astype("f8"), "f2"),
            (W.astype("i1"), "i1"),
            (W.astype("i8"), "i1"),
        ):
            w.data = data
            assert w.dtype == dtype
        w.data = W.astype("i8") * 100
        assert w.dtype == "i8"
        w.data = W
        with pytest.raises(TypeError, match="cannot be changed in place"):
            the(program, "pd_op.data").attrs["shape"].append(1)

    assert_allclose(compiled(assign).run(X)["y"], layers())


def test_an_op_is_put_behind_a_value_with_its_open_extents(compiled):
    def add_ops(program):
        a = the(program, "pd_op.leaky_relu").result
        b = a.op.after()
        a.replace_uses(b.reshape(b.tanh(b.reshape(a, [1, a.shape[0], 3])), [a.shape[0], 3]))

    assert_allclose(compiled(add_ops).run(X)["y"], np.tanh(np.maximum(X @ W, 0.5 * X @ W)) @ V, rtol=1e-5)


def test_a_pattern_runs_where_its_ops_are(compiled):
    seen = []
    compiled(on_core := passes.pattern("core.matmul")(lambda b, op: seen.append(op.name)))
    assert seen == ["core.matmul"] * 2
    for misplaced in passes.before("lower_to_core")(on_core), late(passes.pattern("pd_op.matmul")(lambda b, op: None)):
        with pytest.raises(ValueError, match="lower_to_core, where there is no"):
            compiled(misplaced)
    with pytest.raises(irrun.CompileError, match="a pass sees pd_op.batch_norm_"):
        compiled(lambda program: program.ops("pd_op.batch_norm"))


def test_a_pass_edits_the_plan(compiled):
    def launches(plan):
        return [index for index, instruction in enumerate(plan) if instruction.kind == "launch"]

    @passes.after("make_plan")
    def new_slot(program):
        plan = program.plan
        first, second = launches(plan)
        old = plan[first]
        plan.set_slot(first)
        assert (old.op.name, old.stream) == ("cpu.matmul", None)
        assert old.writes != plan[first].writes == plan[second].reads[0]

    assert_allclose(compiled(new_slot).run(X)["y"], layers())
    mistakes = {
        "does not find its operand": lambda program: program.plan.move(*launches(program.plan)),
        "may edit the plan, but not the ops": lambda program: program.at_end().constant([1]),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(irrun.CompileError, match=words):
            compiled(passes.after("make_plan")(mistake))
    with pytest.raises(irrun.CompileError, match="there is no plan yet"):
        compiled(lambda program: program.plan)


def test_a_late_pass_cannot_fetch_a_piece_of_a_concat_as_it_lies(source):
    @passes.after("join_pieces")
    def show(program):
        program.outputs["piece"] = next(op.result for op in program.ops("core.reduce"))

    text = """(%x) = pd_op.data () {name:"x"} -> tensor<30x32x2xf32>
        (%sums) = pd_op.sum (%x) {axis:[2]}
        (%peaks) = pd_op.max (%x) {axis:[2]}
        (%both) = builtin.combine (%sums, %peaks)
        (%y) = pd_op.concat (%both) {axis:1}
        () = pd_op.fetch (%y) {name:"y"}"""
    with pytest.raises(irrun.CompileError, match="lies within another tensor"):
        irrun.compile(source(text), passes=[show], device="cpu")
