"""irrun.paddle against the real paddle.inference."""

import inspect
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import paddle.inference as real
from harness import BUILD, ROOT, call, succeeded
from paddle import static
from test_pdmodel import old_program

sys.path.insert(0, str(BUILD / "tools/python"))
from irrun.paddle import inference as ours

CLASSES = "Config", "Predictor", "PredictorPool", "Tensor", "InternalUtils", "DataType", "PlaceType", "PrecisionType"
PAIRS = [
    *((getattr(real, name), getattr(ours, name)) for name in CLASSES),
    (type(real.Config().pass_builder()), type(ours.Config().pass_builder())),
]


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def test_every_public_name_is_decided_about():
    assert public(real) - {"wrapper"} == set(ours.__all__)
    assert {name for name in public(real) if inspect.isclass(getattr(real, name))} == {*CLASSES, "XpuConfig"}
    for theirs, mine in PAIRS:
        is_enum = hasattr(theirs, "__members__")
        assert [name for name in public(theirs) if not hasattr(next(iter(mine)) if is_enum else mine, name)] == []
        for name, member in getattr(theirs, "__members__", {}).items():
            assert repr(mine[name]) == repr(member)


def test_keywords_and_defaults_are_paddles():
    checked = 0
    for name in public(real.Config) - public(real.PrecisionType) - {"Precision"}:
        heading = getattr(real.Config, name).__doc__.splitlines()[0]
        keywords = re.findall(r", (?!arg\d)(\w+): .*?(?: = (.*?))?(?=, \w+: |\) ->)", heading)
        parameters = inspect.signature(getattr(ours.Config, name)).parameters
        if keywords and "_" not in parameters:  # which takes anything
            mine = [each for each in parameters.values() if each.name != "self"]
            defaults = ["" if each.default is each.empty else repr(each.default) for each in mine]
            theirs = [(word, re.sub(r"^(set\(\)|\{\})$", "()", default)) for word, default in keywords]
            assert list(zip((each.name for each in mine), defaults)) == theirs, name
            checked += 1
    assert checked >= 10
    theirs, mine = (inspect.signature(each.convert_to_mixed_precision).parameters for each in (real, ours))
    assert list(mine) == list(theirs)


def assert_alike(got, wanted, place):
    assert type(got) is type(wanted), place
    if isinstance(wanted, np.ndarray):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, strict=True, err_msg=place)
    elif isinstance(wanted, (dict, list)):
        keys = list(wanted) if isinstance(wanted, dict) else range(len(wanted))
        assert len(got) == len(wanted) and (isinstance(got, list) or list(got) == keys), place
        for key in keys:
            assert_alike(got[key], wanted[key], f"{place}[{key!r}]")
    else:
        assert got == wanted, place


def test_one_script_sees_the_same_on_both(work):
    with old_program():
        inputs = [static.data("x", [-1, 2, 3]), static.data("gain", [1])]
        output, executor = static.nn.fc(inputs[0], 2) * inputs[1], static.Executor()
        executor.run(static.default_startup_program())
        static.save_inference_model(str(work / "old/inference"), inputs, [output], executor)
    script = [Path(__file__).with_name("everyday_calls.py"), ROOT / "docs/examples/digits", work / "old"]
    succeeded(call(sys.executable, *script, "paddle.pickle", cwd=work.folder))
    env = {"PYTHONPATH": str(BUILD / "tools/python"), "IRRUN_CACHE": str(work / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    done = succeeded(call(sys.executable, "-m", "irrun.paddle", *script, "irrun.pickle", cwd=work.folder, env=env))
    assert "Profile of the last run of <irrun.Model" in done.stdout  # so the installed Paddle was passed over
    got, wanted = (pickle.loads((work / f"{engine}.pickle").read_bytes()) for engine in ("irrun", "paddle"))
    assert_alike(got, wanted, "seen")
