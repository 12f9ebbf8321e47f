#!/usr/bin/env python3
"""Time irrun beside Paddle Inference, ONNX Runtime and OpenVINO on the CPU, on a Paddle 3 model folder or an .onnx.

Each is called from Python. They take turns, each run is timed alone, and the tenth percentile counts, since a busy
machine only adds time. With --precision, the peers are irrun in f32 and OpenVINO in that precision, and the
feed calibrates both.
It needs: pip install paddlepaddle paddle2onnx onnxruntime openvino nncf packaging setuptools
"""

from __future__ import annotations

import argparse
import functools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

TOOLS = Path(__file__).resolve().parents[2] / "build/tools"
DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64, "bool": np.bool_, "u8": np.uint8}

Feed = dict[str, np.ndarray]
# Runs the model, and gives its first output.
Engine = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Setting:
    program: Path
    scratch: Path
    threads: int
    precision: str


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], check=False, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def irrun(s: Setting, feed: Feed, file: str = "model.bin") -> Engine:
    sys.path.insert(0, str(TOOLS / "python"))
    from irrun import load

    context = load(s.scratch / file, device="cpu", threads=s.threads).context()
    return lambda: next(iter(context.run(feed).values()))


def paddle(s: Setting, feed: Feed, onednn: bool) -> Engine:
    from paddle import inference

    config = inference.Config(str(s.program), str(s.program.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(s.threads)
    (config.enable_mkldnn if onednn else config.disable_mkldnn)()
    predictor = inference.create_predictor(config)

    def once() -> np.ndarray:
        for name, array in feed.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    return once


@functools.cache
def as_onnx(s: Setting) -> str:
    if s.program.suffix == ".onnx":
        return str(s.program)
    files = ["-m", s.program.parent, "-mf", s.program.name, "-pf", s.program.stem + ".pdiparams"]
    onnx = str(s.scratch / "model.onnx")
    run(Path(sys.executable).with_name("paddle2onnx"), *files, "-s", onnx, "-ov", 17, "--optimize_tool", "None")
    return onnx


def onnx_runtime(s: Setting, feed: Feed) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = s.threads, 3
    session = onnxruntime.InferenceSession(as_onnx(s), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def open_vino(s: Setting, feed: Feed) -> Engine:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # keeps it from reporting usage
    import openvino

    model, hint = openvino.Core().read_model(as_onnx(s)), "bf16" if s.precision == "bf16" else "f32"
    if s.precision == "int8":
        import nncf

        model = nncf.quantize(model, nncf.Dataset([feed]))
    settings = {"INFERENCE_NUM_THREADS": s.threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": hint}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


PEERS = {
    "paddle": functools.partial(paddle, onednn=False),
    "paddle+onednn": functools.partial(paddle, onednn=True),
    "onnxruntime": onnx_runtime,
    "openvino": open_vino,
}


def make_feed(binary: Path, given: list[str]) -> Feed:
    """A shape stands for random reals from 0 to 1, or for ones in an input of integers."""
    if given[0].endswith(".npz"):
        return dict(np.load(given[0]))
    inputs = re.findall(r"^ +(.+): (\w+)\[", run(TOOLS / "irrun", binary, "--info").split("outputs:")[0], re.MULTILINE)
    if len(inputs) != len(given):
        raise SystemExit(f"give a shape for each of the inputs {[name for name, _ in inputs]}")
    feed = {}
    for (name, dtype), text in zip(inputs, given):
        values = np.random.default_rng(0).random([int(extent) for extent in text.split("x") if extent])
        feed[name] = np.asarray(values if dtype.startswith("f") else np.ones_like(values), DTYPES[dtype])
    return feed


def one_round(engine: Engine) -> list[float]:
    times: list[float] = []
    while sum(times) < 0.25:
        start = time.perf_counter()
        engine()
        times.append(time.perf_counter() - start)
    time.sleep(0.1)  # its threads stop spinning
    return times


def milliseconds(engines: dict[str, Engine], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds):
        for name, engine in engines.items():
            times[name] += one_round(engine)
    return {name: sorted(own)[len(own) // 10] * 1e3 for name, own in times.items()}


def narrow_engines(s: Setting, feed: Feed) -> dict[str, Engine]:
    """No answers are compared: a feed that is drawn says nothing of accuracy."""
    np.savez(s.scratch / "samples.npz", **feed)
    flags = ["--precision", s.precision, *["--calibrate", s.scratch / "samples.npz"] * (s.precision == "int8")]
    run(TOOLS / "irc", s.program, "-o", s.scratch / "narrow.bin", "--target", "cpu", *flags)
    print(*(f"{name}: {(s.scratch / name).stat().st_size / 1e6:.1f} MB" for name in ("model.bin", "narrow.bin")))
    return {"irrun": irrun(s, feed, "narrow.bin"), "irrun in f32": irrun(s, feed), "openvino": open_vino(s, feed)}


def agreeing_engines(s: Setting, feed: Feed, peers: list[str], tolerance: float) -> dict[str, Engine]:
    engines = {"irrun": irrun(s, feed)}
    answer = engines["irrun"]()
    for name in peers:
        try:
            engine = PEERS[name](s, feed)
            np.testing.assert_allclose(engine(), answer, rtol=tolerance, atol=tolerance * np.abs(answer).max())
            engines[name] = engine
        except Exception as error:
            print(f"{name:13} fails or disagrees: {' '.join(str(error).split())[:100]}")
    return engines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder that holds NAME.json and NAME.pdiparams, or an .onnx")
    parser.add_argument("feed", nargs="+", help="the shape of each input, as 1x3x48x320, or one .npz")
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--precision", choices=["f32", "bf16", "int8"], default="f32")
    parser.add_argument("--tolerance", type=float, default=1e-2, help="of a peer's answer, as a share of the greatest")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        program = next(args.model.glob("*.pdiparams")).with_suffix(".json") if args.model.is_dir() else args.model
        setting = Setting(program, Path(scratch), args.threads, args.precision)
        run(TOOLS / "irc", setting.program, "-o", setting.scratch / "model.bin", "--target", "cpu")
        feed = make_feed(setting.scratch / "model.bin", args.feed)
        if args.precision == "f32":
            engines = agreeing_engines(setting, feed, args.peers.split(","), args.tolerance)
        else:
            engines = narrow_engines(setting, feed)
        times = milliseconds(engines, args.rounds)
    for name, spent in times.items():
        print(f"{name:13} {spent:8.2f} ms   irrun is {spent / times['irrun']:.2f}x as fast")


if __name__ == "__main__":
    main()
