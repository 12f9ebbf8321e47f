"""The Python examples of docs/examples, PaddleOCR and RapidOCR."""

import ast
import json
import re
import sys
from pathlib import Path

import cv2
import irrun
import numpy as np
import pyarrow.parquet
import pytest
from harness import ROOT, STAND_IN, call, succeeded

EXAMPLES = ROOT / "docs/examples"
PAGE = """Harbour Notice 47
The morning ferry leaves from the north pier.
Bicycles travel free on weekdays.
Tickets are sold on board, in cash or by card.
Island Departs Fare
Skerry 07:45 12.50
Longholm 09:10 18.00
Valid until October"""


def letters(text):
    """This recogniser often drops spaces and full stops, in Paddle too."""
    return re.sub(r"\s|\.$", "", text, flags=re.MULTILINE)


def test_ocr_reads_the_page_and_draws_around_its_text(ocr_models, tmp_path):
    done = call(sys.executable, EXAMPLES / "ocr.py", EXAMPLES / "page.png", *ocr_models, cwd=tmp_path)
    assert letters(succeeded(done).stdout) == letters(PAGE)
    drawn = cv2.imread(str(tmp_path / "boxes.png")).astype(int)
    outlines = (drawn[..., 2] - drawn[..., 0] > 100).astype(np.uint8)
    assert cv2.connectedComponents(outlines)[0] - 1 == len(done.stdout.splitlines())


def test_the_paddleocr_command_reads_the_page_without_paddle(ocr_models, isolated):
    assert not any(file.name == "libpaddle.so" for file in Path(sys.prefix).rglob("*.so"))
    options = [f"--use_{step}=False" for step in ("doc_orientation_classify", "doc_unwarping", "textline_orientation")]
    for step, folder in zip(["detection", "recognition"], ocr_models, strict=True):
        options += [f"--text_{step}_model_dir={folder}", f"--text_{step}_model_name=PP-OCRv4_mobile_{step[:3]}"]
    command = ["paddleocr", "ocr", "-i", EXAMPLES / "page.png", *options]
    env = {"PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "1"}
    done = succeeded(isolated(sys.executable, "-m", "irrun.paddle", *command, env=env))
    texts = ast.literal_eval(re.search(r"'rec_texts': (\[.*?\])", done.stdout + done.stderr)[1])
    assert letters("\n".join(texts)) == letters(PAGE)


def test_rapidocr_reads_the_page_as_on_onnx_runtime(isolated):
    script = ROOT / "test/benchmark/rapidocr_page.py"
    done = succeeded(isolated(sys.executable, script, EXAMPLES / "page.png", "--repeat", 1, env={}))
    ours, theirs = map(json.loads, done.stdout.splitlines())
    assert (ours["module"], theirs["module"]) == ("irrun.onnx", "onnxruntime")
    assert (ours["texts"], ours["boxes"]) == (theirs["texts"], theirs["boxes"])
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)
    assert len(ours["texts"]) >= 10 and all(text in PAGE for text in ours["texts"])  # it drops the long lines on both


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_decode_continues_its_prompt(device):
    if device == "cuda" and not (STAND_IN / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA")
    env = {"LD_LIBRARY_PATH": str(STAND_IN)} if device == "cuda" else {"CUDA_VISIBLE_DEVICES": ""}
    text, memory = succeeded(call(sys.executable, EXAMPLES / "decode.py", env=env)).stdout.splitlines()
    assert text == "one row is written at each step; one row is written at each step" and memory.endswith(device)


def test_ray_gives_the_answers_of_one_process_even_if_a_worker_is_killed(isolated, tmp_path):
    pictures = np.random.default_rng(0).uniform(0, 16, (2048, 1, 8, 8)).astype(np.float32)
    (tmp_path / "rows").mkdir()
    for rows in np.split(np.arange(len(pictures)), 8):
        table = pyarrow.table(
            {"row": rows, "pictures": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(pictures[rows])}
        )
        pyarrow.parquet.write_table(table, tmp_path / f"rows/{rows[0]}.parquet")
    # Without this file Ray asks the clouds' metadata services where it is, even with usage reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    env = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere:",  # or it would report that reporting is off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps it to loopback
        "RAY_worker_niceness": "0",
        "PYTHONPATH": str(EXAMPLES),
    }
    example = [EXAMPLES / "digits", tmp_path / "rows", tmp_path / "answers", "--threads", 2]
    succeeded(isolated(sys.executable, Path(__file__).with_name("two_nodes.py"), *example, env=env))

    answers = pyarrow.parquet.read_table(tmp_path / "answers").sort_by("row")
    assert answers["row"].to_pylist() == list(range(len(pictures)))
    for name, values in irrun.compile(EXAMPLES / "digits").run(pictures).items():
        np.testing.assert_array_equal(answers[name].to_numpy(), values)
    nodes_of_workers = [path.read_text() for path in tmp_path.glob("worker-*")]
    assert (tmp_path / "died").exists() and len(set(nodes_of_workers)) == 2
