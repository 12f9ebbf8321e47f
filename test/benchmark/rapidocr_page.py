"""Read a page with unmodified RapidOCR, on irrun and on ONNX Runtime, and print the texts, boxes and times as JSON.

Each engine has a process of its own, and they read the page in turn, so that both meet the same machine. It fails if
their texts differ. It needs: pip install rapidocr==3.4.2 onnxruntime, and irrun. It uses no network.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

ENGINES = "irrun", "onnxruntime"


def create(engine, threads):
    global ocr
    if engine == "irrun":
        import irrun.onnx

        irrun.onnx.install()
    import onnxruntime
    from rapidocr import RapidOCR

    settings = {"EngineConfig.onnxruntime.intra_op_num_threads": threads, "Global.log_level": "error"}
    settings["Global.font_path"] = os.devnull  # nothing is drawn, but it would download a font if it were given none
    start = time.perf_counter()
    ocr = RapidOCR(params=settings)
    return {"module": onnxruntime.__name__, "create": time.perf_counter() - start}


def read(page):
    start, cpu_start = time.perf_counter(), time.process_time()
    result = ocr(page)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    time.sleep(0.1)  # idle threads spin for a while, which the other engine must not pay for
    return seconds, cpu_seconds, {"texts": result.txts, "boxes": result.boxes.tolist(), "scores": result.scores}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page")
    parser.add_argument("--repeat", type=int, default=10)
    parser.add_argument("--threads", type=int, default=-1, help="by default each engine's own choice")
    args = parser.parse_args()

    workers = {engine: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for engine in ENGINES}
    report = {engine: workers[engine].submit(create, engine, args.threads).result() for engine in ENGINES}
    turns = [[workers[engine].submit(read, args.page).result() for engine in ENGINES] for _ in range(args.repeat)]
    for engine, readings in zip(ENGINES, zip(*turns)):
        times, cpu_times, results = zip(*readings)
        report[engine] |= {"first": times[0], "best": min(times), "median": statistics.median(times)}
        report[engine] |= {"cpu": min(cpu_times), **results[-1]}
        workers[engine].shutdown()
        print(json.dumps(report[engine]))
    if report["irrun"]["texts"] != report["onnxruntime"]["texts"]:
        sys.exit("the texts differ")


if __name__ == "__main__":
    main()
