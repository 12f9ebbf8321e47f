"""The throughput of irrun.serve beside calling the model directly, and the server's memory over a long run.

    python test/benchmark/serving.py MODEL x=1x3x48x320 [--seconds 10] [--soak 600]

It needs irrun[serve] and tritonclient[http,grpc]. The callers are threads of this process, on the server's cores.
"""

import argparse
import contextlib
import itertools
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import irrun
import numpy as np
import psutil
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

CLIENTS = {"HTTP": tritonclient.http, "gRPC": tritonclient.grpc}
LIMIT = 8 << 20


def feeds_of(model, shapes, random):
    """Integers are 1, which suits both ids and masks."""
    return {
        name: (random.random(shapes[name]) if dtype.kind == "f" else np.ones(shapes[name])).astype(dtype)
        for name, dtype, _ in model.inputs
    }


def inputs_of(transport, feeds):
    make = CLIENTS[transport].InferInput
    return [make(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a) for name, a in feeds.items()]


def count_until(end, action):
    count = 0
    while time.perf_counter() < end:
        action()
        count += 1
    return count


def rate_of(seconds, callers, caller):
    start = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        count = sum(pool.map(caller, [start + seconds] * callers))
    return count / (time.perf_counter() - start)


@contextlib.contextmanager
def serving(folder):
    log = folder / "log"
    flags = ["--http-port=0", "--grpc-port=0", f"--max-request={LIMIT}"]
    with (
        log.open("w") as file,
        psutil.Popen([sys.executable, "-m", "irrun.serve", folder, *flags], stderr=file) as server,
    ):
        try:
            while "ready, with" not in log.read_text() and server.poll() is None:
                time.sleep(0.1)
            if "ready, with 2 of 2" not in (text := log.read_text()):
                sys.exit(text)
            yield server, dict(zip(CLIENTS, re.search(r"HTTP on (\S+), gRPC on (\S+)", text).groups()))
        finally:
            server.terminate()
            print(*re.findall(r".* ERROR .*\n", log.read_text()), sep="", end="")


def connect(transport, addresses):
    return contextlib.closing(CLIENTS[transport].InferenceServerClient(addresses[transport]))


def compare(model, feeds, addresses, options):
    """The ways take turns, so that a change in the machine's load falls on them all."""

    def through(transport, name):
        def caller(end):
            with connect(transport, addresses) as client:
                inputs = inputs_of(transport, feeds)
                return count_until(end, lambda: client.infer(name, inputs))

        return options.callers, caller

    ways = {"model.run": (1, lambda end: count_until(end, lambda: model.run(feeds)))}
    for transport in CLIENTS:
        ways[transport] = through(transport, "plain")
        ways[f"{transport}, max_batch {options.max_batch}"] = through(transport, "batched")
    rounds = [[rate_of(options.seconds / 5, *way) for way in ways.values()] for _ in range(6)]
    rates = np.median(rounds[1:], axis=0)
    print(f"{'':20} requests/s  of direct")
    for title, rate in zip(ways, rates):
        print(f"{title:20} {rate:10.1f} {rate / rates[0]:10.2f}")


def soak(model, shapes, folder, server, addresses, options):
    """Mixed shapes, every answer checked, with reloads and with malformed and oversized requests."""
    random, cases = np.random.default_rng(0), []
    for rows, share in itertools.product((1, 2, 3), (0.5, 0.75, 1)):
        varied = {
            name: [
                rows,
                *(max(int(n * share), 1) if isinstance(e, str) else n for n, e in zip(shapes[name][1:], shape[1:])),
            ]
            for name, _, shape in model.inputs
        }
        feeds = feeds_of(model, varied, random)
        cases.append((feeds, model.run(feeds)))
    bad = [{"unknown": np.zeros(1 << 16, "f4")}, {"huge": np.zeros(LIMIT + 1, "u1")}]
    counts, end = [0] * options.callers, time.perf_counter() + options.soak

    def caller(index):
        transport, random = list(CLIENTS)[index % 2], np.random.default_rng(index)

        def one_call():
            name = random.choice(["plain", "batched"])
            if random.random() < 0.02:
                try:
                    client.infer(name, inputs_of(transport, bad[random.integers(2)]))
                except InferenceServerException as error:
                    assert re.search("no input named|larger than", error.message()), error
                    return
                raise AssertionError("a bad request was answered")
            feeds, wanted = cases[random.integers(len(cases))]
            result = client.infer(name, inputs_of(transport, feeds))
            assert all(np.array_equal(result.as_numpy(output), array) for output, array in wanted.items())
            counts[index] += 1

        with connect(transport, addresses) as client:
            count_until(end, one_call)

    print("seconds  requests  reloads  median MB  most MB")
    with ThreadPoolExecutor(options.callers) as pool:
        callers = [pool.submit(caller, index) for index in range(options.callers)]
        for turn in range(1, 11):
            for name in "plain", "batched":
                (folder / f"{name}.bin").touch()
            sizes = []
            for _ in range(20):
                time.sleep(options.soak / 200)
                sizes.append(server.memory_info().rss / 1e6)
            reloads = (folder / "log").read_text().count(": loaded") - 2
            seconds = turn * options.soak / 10
            print(f"{seconds:7.0f} {sum(counts):9} {reloads:8} {np.median(sizes):10.0f} {max(sizes):8.0f}", flush=True)
    for each in callers:
        each.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="what irrun.compile takes; its requests must be able to join")
    parser.add_argument("shapes", nargs="+", metavar="INPUT=1x3x48x320")
    parser.add_argument("--callers", type=int, default=16)
    parser.add_argument("--max-batch", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=10, help="for each way of calling; 0 leaves this out")
    parser.add_argument("--soak", type=float, default=0, help="the seconds of the long run")
    options = parser.parse_args()
    shapes = {name: list(map(int, text.split("x"))) for name, text in (each.rsplit("=", 1) for each in options.shapes)}
    model = irrun.compile(options.model)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in "plain.bin", "batched.bin":
            (folder / file).write_bytes(bytes(model))
        (folder / "serve.toml").write_text(f"batched.max_batch = {options.max_batch}\n")
        with serving(folder) as (server, addresses):
            if options.seconds:
                compare(model, feeds_of(model, shapes, np.random.default_rng(0)), addresses, options)
            if options.soak:
                soak(model, shapes, folder, server, addresses, options)


if __name__ == "__main__":
    main()
