"""What a run decides for itself: whether an assertion holds, and in which order to take a chain of products."""

import numpy as np
import pytest
from modes import LEVELS

SIGN = """(%x) = pd_op.data () {name:"x"} -> tensor<-1xf32>
    (%c) = pd_op.data () {name:"c"} -> tensor<b>
    (%least) = pd_op.min (%x) {axis:[]}
    (%zero) = pd_op.full () {shape:[],value:0}
    (%positive) = pd_op.greater_than (%least, %zero)
    (%y) = pd_op.abs (%x)
    () = pd_op.fetch (%y) {name:"y"}
    () = pd_op.fetch (%least) {name:"least"}
    """


@pytest.mark.parametrize("mode", LEVELS)
@pytest.mark.parametrize(
    "guarded",
    [
        "() = pd_op.if (%c) { () = pd_op.assert (%positive) }",
        """(%unused) = pd_op.while (cond=%c, inputs=%x) {
        ^%t
            () = pd_op.if (%c) { () = pd_op.assert (%positive) }
            (%stop) = pd_op.logical_not (%c)
            () = cf.yield (%stop, %t)
        }""",
        """(%not) = pd_op.logical_not (%c)
        (%implied) = pd_op.logical_or (%not, %positive)
        () = pd_op.assert (%implied)""",
    ],
    ids=["branch", "loop", "outermost"],
)
def test_an_assertion_fails_only_where_it_is_reached(work, mode, guarded):
    model = mode.compile(work, SIGN + guarded)
    for x, is_reached in ([1, 2], True), ([-1, 2], False):
        assert mode.run(model, {"x": np.float32(x), "c": np.array(is_reached)})["y"].tolist() == [1, 2]
    feeds = {"x": np.float32([-1, 2]), "c": np.array(True)}
    assert "pd_op.assert: the assertion does not hold" in mode.run_error(model, feeds)
    assert "does not hold" in model.run_error(feeds, *mode.run_flags, "--fetch", "y", env=mode.env)


@pytest.mark.parametrize("mode", LEVELS)
@pytest.mark.parametrize("step", ["pd_op.add (%t, %x)", "pd_op.abs (%x)"])
def test_a_loop_that_changes_a_rank_must_make_a_turn(work, mode, step):
    loop = f"""(%sum) = pd_op.while (cond=%c, inputs=%zero) {{
        ^%t
            (%next) = {step}
            (%stop) = pd_op.logical_not (%c)
            () = cf.yield (%stop, %next)
        }}
        () = pd_op.fetch (%sum) {{name:"sum"}}"""
    model = mode.compile(work, SIGN + loop)
    assert mode.run(model, {"x": np.float32([1, 2]), "c": np.array(True)})["sum"].tolist() == [1, 2]
    message = mode.run_error(model, {"x": np.float32([1, 2]), "c": np.array(False)})
    assert "it makes no turn, so value 0 stays tensor<f32>, but is compiled as tensor<-1xf32>" in message


def chain(shapes):
    names = [f"m{i}" for i in range(len(shapes))]
    inputs = [
        f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<{"x".join(map(str, shape))}xf32>'
        for name, shape in zip(names, shapes)
    ]
    product = f"(%all) = builtin.combine (%{', %'.join(names)})\n(%y) = pd_op.multi_dot (%all)"
    return "\n".join([*inputs, product, '() = pd_op.fetch (%y) {name:"y"}'])


def check_chain(work, declared, *runs):
    """A product of two long edges would need a terabyte, so a costly order cannot pass."""
    model, rng = work.compile(chain(declared)), np.random.default_rng(0)
    for edges in runs:
        factors = [np.float32(rng.integers(-1, 2, shape)) for shape in zip(edges, edges[1:])]
        got = model.run({f"m{i}": factor for i, factor in enumerate(factors)})["y"]
        wanted = np.linalg.multi_dot([np.float64(factor) for factor in factors])
        np.testing.assert_allclose(got, wanted, atol=1e-6 * np.abs(wanted).max())


LONG = 500_000


@pytest.mark.parametrize("edges", [(LONG, 2, LONG, 1), (1, LONG, 2, LONG), (LONG, 2, LONG, 3, LONG, 2, 3)])
def test_multi_dot_takes_a_cheap_order(work, edges):
    shapes = list(zip(edges, edges[1:]))
    check_chain(work, shapes, edges)
    check_chain(work, [[-1 if extent == LONG else extent for extent in shape] for shape in shapes], edges)


def test_multi_dot_of_open_extents_chooses_in_each_run(work):
    check_chain(work, [(-1, -1)] * 3, (LONG, 2, LONG, 1), (1, LONG, 2, LONG), (3, 4, 5, 6))
    check_chain(work, [(-1, -1)] * 4, (LONG, 2, LONG, 3, 2), (2, 3, LONG, 2, LONG), (2, LONG, 1, LONG, 2))
