"""irrun.serve, as a real server with tritonclient as its client."""

import contextlib
import gzip
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import irrun
import ml_dtypes
import numpy as np
import psutil
import pytest
import tritonclient.grpc
import tritonclient.http
from harness import ROOT, call, failed
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

LIMIT = 1 << 20
CLIENTS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
STATUSES = {
    "INVALID_ARGUMENT": 400,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 413,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
DTYPES = {"b": bool, "u8": "u1", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "f16": "f2", "f32": "f4"}
DTYPES |= {"f64": "f8", "bf16": ml_dtypes.bfloat16}


def program(inputs, body, *outputs):
    lines = [f'(%{name}) = pd_op.data () {{name:"{name}"}} -> tensor<{kind}>' for name, kind in inputs.items()]
    fetches = [f'() = pd_op.fetch (%{name}) {{name:"{name}"}}' for name in outputs]
    return "\n".join(["{", *lines, body, *fetches, "}"])


def scaled(factor):
    return program({"x": "-1xf32"}, f"(%y) = pd_op.scale (%x) {{scale:{factor}}}", "y")


# Each row of `slow` takes long enough for other requests to queue up.
SLOW = """(%steps) = pd_op.arange () {start:0, end:20000, step:1, dtype:float32}
    (%peaks) = pd_op.max (%x) {axis:[1], keepdim:true}
    (%wide) = pd_op.cast (%peaks) {dtype:float32}
    (%grid) = pd_op.multiply (%wide, %steps)
    (%waves) = pd_op.sin (%grid)
    (%slow) = pd_op.sum (%waves) {axis:[1]}
"""
LOOKUP = program(
    {"x": "-1x-1xi64"},
    SLOW + '(%table) = builtin.parameter () {parameter_name:"table"}\n(%rows) = pd_op.embedding (%x, %table)',
    "rows",
    "slow",
)
# It never ends if x is 0.
DOUBLING = program(
    {"x": "1xf32"},
    """(%limit) = pd_op.full () {shape:[1], value:100}
    (%go) = pd_op.less_than (%x, %limit)
    (%y) = pd_op.while (cond=%go, inputs=%x) {
    ^%now
        (%next) = pd_op.add (%now, %now)
        (%again) = pd_op.less_than (%next, %limit)
        () = cf.yield (%again, %next)
    }""",
    "y",
)
SOURCES = {
    "twice": scaled(2),
    "echo": program(
        {f"in_{name}": f"-1x{name}" for name in DTYPES} | {"in_scalar": "f32"},
        "\n".join(f"(%out_{name}) = pd_op.assign (%in_{name})" for name in (*DTYPES, "scalar")),
        *(f"out_{name}" for name in (*DTYPES, "scalar")),
    ),
    "ones": program({"x": "1xi64"}, "(%one) = pd_op.full () {shape:[1], value:1}\n(%y) = pd_op.tile (%one, %x)", "y"),
    "doubling": DOUBLING,
    "sum": program({"x": "-1x-1xf32", "w": "-1x-1xf32"}, SLOW + "(%y) = pd_op.add (%x, %w)", "y", "slow"),
    "flip": program({"x": "-1x2xf32"}, SLOW + "(%y) = pd_op.flip (%x) {axis:[0]}", "y", "slow"),
    "total": program({"x": "-1x2xf32"}, "(%y) = pd_op.sum (%x) {axis:[0]}", "y"),
    "square": program({"x": "-1x2xf32"}, "(%y) = pd_op.matmul (%x, %x) {transpose_y:true}", "y"),
    "counter": program(
        {}, '(%n) = builtin.parameter () {parameter_name:"n"}\n(%y) = pd_op.scale_ (%n) {scale:1, bias:1}', "y"
    ),
    "broken": "{ (%y) = pd_op.nonsense () }",
    "mistyped": scaled(1),
}
SETTINGS = """
doubling = {timeout = 0.3, max_queue = 2}
digits = {compile = {fetch = ["fetch_name_0"]}}
mistyped = {compile = {precison = "f32"}}
lookup_http = {max_batch = 8}
lookup_grpc = {max_batch = 8, instances = 2}
sum = {max_batch = 8}
flip = {max_batch = 8}
total = {max_batch = 8}
square = {max_batch = 8}
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


class Server:
    def __init__(self, home, *flags):
        self.folder, self.cwd, self.log_file = home / "models", home / "cwd", home / "log"
        self.cwd.mkdir()
        command = [sys.executable, "-m", "irrun.serve", self.folder, "--http-port=0", "--grpc-port=0", "--poll=0.05"]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen([*command, "--threads=1", *flags], cwd=self.cwd, stderr=log)

    def __enter__(self):
        try:
            wait_for(lambda: "ready, with" in self.log or self.process.poll() is not None)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        self.addresses = dict(zip(CLIENTS, re.search(r"HTTP on (\S+), gRPC on (\S+)", self.log).groups()))
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text()

    def client(self, transport):
        return contextlib.closing(CLIENTS[transport].InferenceServerClient(self.addresses[transport]))

    def infer(self, transport, model, feeds, **options):
        with self.client(transport) as client:
            return infer(client, model, feeds, **options)

    def http(self, path, body=None, headers=()):
        with contextlib.closing(http.client.HTTPConnection(self.addresses["http"], timeout=120)) as connection:
            connection.request("POST" if body is not None or headers else "GET", path, body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name, **labels):
        samples = [
            each for family in text_string_to_metric_families(self.http("/metrics")[1]) for each in family.samples
        ]
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def put(self, file, contents, outcome="loaded"):
        """Puts a file in place by a rename, and waits until the server has tried it."""
        labels = {"model": Path(file).stem, "outcome": outcome}
        before = self.metric("irrun_loads_total", **labels)
        (self.folder / ".new").write_bytes(contents)
        (self.folder / ".new").replace(self.folder / file)
        wait_for(lambda: self.metric("irrun_loads_total", **labels) > before)


def infer(client, model, feeds, fetch=(), shapes=(), **options):
    """`shapes` are claimed in place of the true ones."""
    module = tritonclient.http if isinstance(client, tritonclient.http.InferenceServerClient) else tritonclient.grpc
    inputs = []
    for name, array in feeds.items():
        inputs.append(module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array)
        inputs[-1].set_shape(dict(shapes).get(name, array.shape))
    result = client.infer(model, inputs, outputs=[module.InferRequestedOutput(name) for name in fetch], **options)
    response = result.get_response()
    names = [each["name"] for each in response["outputs"]] if module is tritonclient.http else None
    return {name: result.as_numpy(name) for name in names or [each.name for each in response.outputs]}


def status_of(error):
    """HTTP's number, on either transport."""
    return int(STATUSES.get(error.status().removeprefix("StatusCode."), error.status()))


@contextlib.contextmanager
def refused(status, cause):
    with pytest.raises(InferenceServerException) as caught:
        yield
    assert status_of(caught.value) == status and re.search(cause, caught.value.message()), caught.value
    assert not re.search(r"Traceback|\.py\b|/models/", caught.value.message())


def one_input(name, datatype, shape, data, **more):
    outputs = [{"name": name.replace("in_", "out_")}]
    return json.dumps(
        {"inputs": [{"name": name, "datatype": datatype, "shape": shape, "data": data}], "outputs": outputs} | more
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("serve")
    shutil.copytree(ROOT / "docs/examples/digits", home / "models/digits")
    for name, text in SOURCES.items():
        (home / f"models/{name}.ir").write_text(text)
    np.savez(home / "models/counter.npz", n=np.float32([0]))
    (home / "models/serve.toml").write_text(SETTINGS)
    with Server(home, f"--max-request={LIMIT}") as server:
        yield server
        assert "Traceback" not in server.log
        assert not os.listdir(server.cwd)


@pytest.fixture(params=CLIENTS)
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def lookups(tmp_path_factory):
    """Two versions of a model with 32 MB of weights: the table, and the model.bin."""
    folder = tmp_path_factory.mktemp("lookup")
    (folder / "lookup.ir").write_text(LOOKUP)
    versions = []
    for seed in range(2):
        table = np.random.default_rng(seed).random((8192, 1024), np.float32)
        np.savez(folder / "lookup.npz", table=table)
        versions.append((table, bytes(irrun.compile(folder / "lookup.ir", cache=False, device="cpu"))))
    return versions


def test_16_callers_get_right_answers_across_reloads_and_bad_requests(server, transport, lookups):
    name, stop = f"lookup_{transport}", threading.Event()
    answered = [[] for _ in range(16)]  # by which version

    def caller(index):
        random = np.random.default_rng(index)
        with server.client(transport) as client:
            while not stop.is_set():
                ids = random.integers(0, 8192, (random.integers(1, 4), random.choice([3, 8, 17])))
                if random.random() < 0.05:  # only the run can tell, and it may be a joined one
                    ids[-1, -1] = 9999
                    with refused(400, "9999 is out of range"):
                        infer(client, name, {"x": ids})
                    continue
                rows = infer(client, name, {"x": ids})["rows"]
                (version,) = [i for i, (table, _) in enumerate(lookups) if np.array_equal(rows, table[ids])]
                answered[index].append(version)

    def take_a_turn(version):
        server.put(f"{name}.bin", lookups[version][1])
        server.put(f"{name}.bin", lookups[1 - version][1][: 1 << 20], "failed")
        with refused(400, "needs 64 bytes, but 48 were sent"):
            server.infer(transport, name, {"x": np.zeros((2, 3), np.int64)}, shapes={"x": [2, 4]})
        with refused(413, str(LIMIT)):
            server.infer(transport, name, {"x": np.zeros((1, LIMIT // 4), np.int64)})
        starts = [len(each) for each in answered]
        wait_for(lambda: any(c.done() for c in callers) or all(len(a) > n + 6 for a, n in zip(answered, starts)))
        assert not any(each.done() and each.result() for each in callers)
        assert {each[-1] for each in answered} == {version}
        return psutil.Process(server.process.pid).memory_info().rss

    server.put(f"{name}.bin", lookups[1][1])
    with ThreadPoolExecutor(16) as pool:
        callers = [pool.submit(caller, index) for index in range(16)]
        try:
            memory = [take_a_turn(turn % 2) for turn in range(4)]
        finally:
            stop.set()
    for each in callers:
        each.result()
    assert server.metric("irrun_joined_requests_total", model=name) > 0
    assert server.metric("irrun_requests_total", model=name, status="OK") == sum(map(len, answered))
    # Two old models would be 64 MB, and the answers since the second turn are over 16 MB.
    assert memory[-1] - memory[1] < 16e6, memory


def test_health_and_metadata(server, transport):
    with server.client(transport) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("digits")
        assert not client.is_model_ready("broken") and not client.is_model_ready("absent")
        options = {"as_json": True} if transport == "grpc" else {}
        assert client.get_server_metadata(**options)["version"] == irrun.__version__
        metadata = client.get_model_metadata("digits", **options)
        with refused(404, "no model named 'absent'"):
            client.get_model_metadata("absent")
    described = [
        (each["name"], each["datatype"], *map(int, each["shape"])) for each in metadata["inputs"] + metadata["outputs"]
    ]
    assert described == [("pictures", "FP32", -1, 1, 8, 8), ("fetch_name_0", "INT64", -1)]
    outputs = server.infer(transport, "digits", {"pictures": np.load(ROOT / "docs/examples/digits/sample.npy")})
    assert outputs["fetch_name_0"].tolist() == [2, 8, 2, 6, 6, 7, 1, 9]


def test_it_listens_only_on_localhost_and_has_no_pages(server):
    sockets = psutil.Process(server.process.pid).connections("inet")
    assert sum(each.status == "LISTEN" for each in sockets) == 2
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
    assert [server.http(path)[0] for path in ("/docs", "/redoc", "/openapi.json")] == [404] * 3


@pytest.mark.parametrize("length", [0, 5])
def test_every_dtype_travels_unchanged(server, transport, length):
    feeds = {f"in_{name}": np.arange(length).astype(dtype) for name, dtype in DTYPES.items()}
    feeds |= {"in_f32": np.float32([np.nan, np.inf, -np.inf, -0.0, 1e-45])[:length], "in_scalar": np.array(3, "f4")}
    outputs = server.infer(transport, "echo", feeds)
    assert len(outputs) == len(feeds)
    for sent, got in zip(feeds.values(), outputs.values()):
        assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())


def test_only_the_requested_outputs_need_inputs(server, transport):
    feeds = {"in_i8": np.int8([1]), "in_f64": np.float64([2])}
    outputs = server.infer(transport, "echo", feeds, fetch=["out_f64", "out_i8"])
    assert [(name, array.tolist()) for name, array in outputs.items()] == [("out_f64", [2]), ("out_i8", [1])]


@pytest.mark.parametrize(
    "name, datatype, shape, sent, wanted",
    [
        ("b", "BOOL", [2], [True, False], None),
        ("i64", "INT64", [2], [2**63 - 1, -(2**63)], None),
        ("f16", "FP16", [2], [1, 0.5], None),
        ("u8", "UINT8", [0], [], None),
        ("scalar", "FP32", [], [1.5], None),
        ("f32", "FP32", [3], [np.nan, np.inf, -np.inf], ["NaN", "Infinity", "-Infinity"]),
    ],
)
def test_plain_json(server, name, datatype, shape, sent, wanted):
    for kind in "application/json", "application/x-www-form-urlencoded":  # the latter is what `curl -d` says
        body = one_input(f"in_{name}", datatype, shape, sent, id="7")
        status, text = server.http("/v2/models/echo/infer", body, {"Content-Type": kind})
        output = {"name": f"out_{name}", "datatype": datatype, "shape": shape, "data": wanted or sent}
        assert (status, json.loads(text)) == (200, {"model_name": "echo", "id": "7", "outputs": [output]})


def test_binary_inputs_may_have_json_outputs(server):
    values = [1.5, np.inf, np.nan]
    given = tritonclient.http.InferInput("in_bf16", [3], "BF16").set_data_from_numpy(np.array(values, DTYPES["bf16"]))
    other = tritonclient.http.InferInput("in_f32", [3], "FP32").set_data_from_numpy(np.float32(values), False)
    outputs = [tritonclient.http.InferRequestedOutput(name, binary_data=False) for name in ("out_bf16", "out_f32")]
    with server.client("http") as client:
        result = client.infer("echo", [given, other], outputs=outputs)
    assert result.get_output("out_bf16")["data"] == [1.5, "Infinity", "NaN"]
    np.testing.assert_array_equal(result.as_numpy("out_f32"), values)


def test_typed_contents_on_grpc(server):
    messages = tritonclient.grpc.service_pb2

    def request(values):
        given = {"name": "in_i8", "datatype": "INT8", "shape": [2], "contents": {"int_contents": values}}
        return messages.ModelInferRequest(model_name="echo", inputs=[given], outputs=[{"name": "out_i8"}])

    with grpc.insecure_channel(server.addresses["grpc"]) as channel:
        stub = tritonclient.grpc.service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert stub.ModelInfer(request([1, -1])).raw_output_contents == [b"\x01\xff"]
        with pytest.raises(grpc.RpcError, match="(?s)INVALID_ARGUMENT.*out of the range of INT8"):
            stub.ModelInfer(request([1, 128]))


@pytest.mark.parametrize(
    "body, cause",
    [
        (one_input("in_i32", "INT32", [1], [1.5]), "1.5 is not a value of INT32"),
        (one_input("in_i32", "INT32", [1], [2**40]), "out of the range of INT32"),
        (one_input("in_i64", "INT64", [1], [2**63]), "out of the range of INT64"),
        (one_input("in_u8", "UINT8", [1], [-1]), "out of the range of UINT8"),
        (one_input("in_f16", "FP16", [1], [1e6]), "out of the range of FP16"),
        (one_input("in_f32", "FP32", [1], ["1"]), "'1' is not a value of FP32"),
        (one_input("in_f32", "FP32", [2], [1, [2]]), "[2] is not a value of FP32"),
        (one_input("in_b", "BOOL", [1], [2]), "2 is not a value of BOOL"),
        (one_input("in_bf16", "BF16", [1], [2]), "BF16 must be sent as binary data"),
        (one_input("in_f32", "FP32", [10**30], [1]), "but the data has [1] values"),
        (one_input("in_f32", "FP32", [1.5], [1]), "inputs.0.shape.0"),
        (one_input("in_f32", "FP32", [1], None), "either data or binary_data_size"),
        (one_input("in_f32", "FP32", [1], [1], ouputs=[]), "ouputs: there is no such key"),
        ("{}", "inputs: Field required"),
        ("{", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
        ("", "empty"),
    ],
)
def test_malformed_json(server, body, cause):
    status, text = server.http("/v2/models/echo/infer", body)
    assert status == 400 and cause in json.loads(text)["error"]


@pytest.mark.parametrize("length", ["-1", "x", "999", "2"])
def test_a_wrong_length_of_the_json(server, length):
    status, text = server.http("/v2/models/echo/infer", '{"inputs":[]}', {"Inference-Header-Content-Length": length})
    assert status == 400 and re.search("content-length must be|not JSON", text)


ONE = np.float32([1])


@pytest.mark.parametrize(
    "model, feeds, options, status, cause",
    [
        ("twice", {"z": ONE}, {}, 400, r"no input named 'z'; the model has \['x'\]"),
        ("twice", {"z" * 20000: ONE}, {}, 400, "no input named 'zzz"),
        ("twice", {}, {}, 400, "'x' is not given"),
        ("twice", {"x": np.int32([1])}, {}, 400, "must be FP32, not 'INT32'"),
        ("twice", {"x": ONE[None]}, {}, 400, r"\[1, 1\] does not fit \[-1\]"),
        ("twice", {"x": ONE}, {"shapes": {"x": [-1]}}, 400, "does not fit"),
        ("twice", {"x": ONE}, {"shapes": {"x": [2**62]}}, 400, "but 4 were sent"),
        ("twice", {"x": ONE}, {"fetch": ["z"]}, 400, "no output named 'z'"),
        ("twice", {"x": ONE}, {"fetch": ["y", "y"]}, 400, "named twice"),
        ("twice", {"x": ONE}, {"model_version": "1"}, 404, "no versions"),
        ("echo", {"in_b": np.uint8([2]).view(bool)}, {}, 400, "must be 0 or 1"),
        ("sum", {"x": np.ones((1, 2), "f4"), "w": np.ones((1, 3), "f4")}, {}, 400, "do not broadcast"),
        ("ones", {"x": np.int64([2**38])}, {}, 413, "limit is 4294967296"),
        ("absent", {"x": ONE}, {}, 404, "no model named 'absent'"),
        ("broken", {"x": ONE}, {}, 503, "did not load"),
    ],
)
def test_a_refusal_names_its_cause(server, transport, model, feeds, options, status, cause):
    with refused(status, cause):
        server.infer(transport, model, feeds, **options)


def test_the_limit_holds_when_compressed(server, transport):
    gzipped = {"request_compression_algorithm" if transport == "http" else "compression_algorithm": "gzip"}
    assert server.infer(transport, "twice", {"x": np.ones(1000, "f4")}, **gzipped)["y"].tolist() == [2] * 1000
    with refused(413, "(?i)larger|too large|exceed"):
        server.infer(transport, "twice", {"x": np.zeros(LIMIT, "f4")}, **gzipped)


def test_the_limits_of_http(server):
    path, message = "/v2/models/twice/infer", f"larger than the limit of {LIMIT} bytes"
    status, text = server.http(path, headers={"Content-Length": str(LIMIT + 1)})  # with no byte of the body sent
    assert status == 413 and message in text
    status, text = server.http(path, iter([b" " * 4096] * (LIMIT // 4096 + 1)))  # chunked
    assert status == 413 and message in text
    body = one_input("x", "FP32", [1], [1], outputs=[]).ljust(LIMIT).encode()
    assert server.http(path, body)[0] == 200
    assert server.http(path, gzip.compress(body)[:-9], {"Content-Encoding": "gzip"})[0] == 400
    status, text = server.http("/v2/models/ones/infer", one_input("x", "INT64", [1], [5_000_000], outputs=[]))
    assert status == 413 and "ask for binary data" in text


def test_a_full_queue_refuses_and_a_run_times_out(server, transport):
    def endless(_):
        with server.client(transport) as client, pytest.raises(InferenceServerException) as caught:
            together.wait()
            infer(client, "doubling", {"x": 0 * ONE})
        assert status_of(caught.value) == 504 or "is full, with 2 requests" in caught.value.message()
        return status_of(caught.value)

    together = threading.Barrier(12)
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(endless, range(12))) == {503, 504}
    assert server.infer(transport, "doubling", {"x": ONE})["y"] == 128


def test_a_client_cannot_load_or_unload(server, transport):
    with server.client(transport) as client:
        with refused(403, "only the server's folder"):
            client.load_model("mine", config="{}", files={"file:1/model.bin": b"code"})
        with refused(403, "only the server's folder"):
            client.unload_model("twice")
        assert infer(client, "twice", {"x": ONE})["y"] == 2


def test_a_clients_text_reaches_neither_the_log_nor_the_metrics(server):
    before = server.metric("irrun_requests_total", model="")
    for transport, name in ("http", 'stranger"} 1\n'), ("grpc", "../models/twice.ir\x1b[2Jstranger"):
        with pytest.raises(InferenceServerException, match="no model named"):
            server.infer(transport, name, {"x": ONE})
    assert server.metric("irrun_requests_total", model="") == before + 2
    assert "stranger" not in server.log + server.http("/metrics")[1]


@pytest.mark.parametrize(
    "name, cause",
    [
        ("broken", "nonsense"),
        ("counter", "keeps state"),
        ("mistyped", "serve.toml: compile: .* no option 'precison'"),
        ("total", r"'y' has the shape \[2\], whose axis 0 is not the batch"),
        ("square", "other axes may depend on the batch"),
    ],
)
def test_a_model_that_cannot_be_served_is_reported(server, name, cause):
    assert re.search(f"{name}: not served: .*{cause}", server.log)
    assert name not in json.loads(server.http("/v2/models")[1])["models"]


def call_together_until(server, condition, one_call):
    def caller(seed):
        random = np.random.default_rng(seed)
        with server.client("grpc") as client:
            for _ in range(4):
                one_call(client, random)

    seeds = iter(range(10**6))
    with ThreadPoolExecutor(16) as pool:
        wait_for(lambda: list(pool.map(caller, [next(seeds) for _ in range(16)])) and condition())


def test_only_requests_that_agree_are_joined(server):
    def one_call(client, random):
        width = random.integers(2, 4)
        x, w = (random.random((rows, width), "f4") for rows in random.permuted([2, random.integers(1, 3)]))
        fetch = ["slow", "y"][random.integers(2) :]
        outputs = infer(client, "sum", {"x": x, "w": w}, fetch)
        assert list(outputs) == fetch and np.array_equal(outputs["y"], x + w)

    call_together_until(server, lambda: server.metric("irrun_joined_requests_total", model="sum") > 8, one_call)
    assert "sum: batching is now off" not in server.log


def test_a_model_that_mixes_rows_is_found_out(server):
    def one_call(client, random):
        x = random.random((2, 2), "f4")
        assert np.array_equal(infer(client, "flip", {"x": x})["y"], x[::-1])

    call_together_until(server, lambda: "flip: batching is now off" in server.log, one_call)
    assert server.metric("irrun_joined_requests_total", model="flip") == 0


def test_models_and_settings_follow_the_folder(server):
    def answer():
        return server.infer("grpc", "late", {"x": ONE})["y"]

    server.put("late.ir", scaled(3).encode())
    assert answer() == 3
    server.put("late.ir", scaled(4).encode()[:-20], "failed")
    assert answer() == 3 and "late: the earlier version stays" in server.log
    server.put("late.ir", scaled(4).encode())
    assert answer() == 4

    (server.folder / ".new").write_text(SETTINGS + "late = {thread = 1}")
    (server.folder / ".new").replace(server.folder / "serve.toml")
    wait_for(lambda: "serve.toml: [late] thread: there is no such key; the earlier settings stay" in server.log)
    assert answer() == 4
    (server.folder / ".new").write_text(SETTINGS + "late = {compile = {shape = {x = [1]}}}")
    (server.folder / ".new").replace(server.folder / "serve.toml")
    wait_for(lambda: '"shape":[1]' in server.http("/v2/models/late")[1])

    (server.folder / "late.ir").unlink()
    wait_for(lambda: "late: removed" in server.log)
    with refused(404, "no model named 'late'"):
        answer()


def test_it_stays_healthy_while_busy_and_drains_on_sigterm(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "doubling.ir").write_text(DOUBLING)
    (tmp_path / "models/doubling.bin").write_bytes(bytes(irrun.compile(tmp_path / "doubling.ir", device="cpu")))
    with Server(tmp_path, "--timeout=1.5") as server, ThreadPoolExecutor(3) as pool:
        endless = pool.submit(server.infer, "grpc", "doubling", {"x": 0 * ONE})
        wait_for(lambda: 'irrun_waiting_requests{model="doubling"}' in server.http("/metrics")[1])
        queued = [pool.submit(server.infer, transport, "doubling", {"x": ONE}) for transport in CLIENTS]
        wait_for(lambda: server.metric("irrun_waiting_requests") == 2)
        with server.client("grpc") as client:
            assert client.is_server_ready() and server.http("/v2/health/ready")[0] == 200
        assert server.metric("irrun_waiting_requests") == 2
        server.process.send_signal(signal.SIGTERM)
        assert [each.result()["y"] for each in queued] == [128, 128]
        assert status_of(endless.exception()) == 504
        assert server.process.wait(120) == 0


def test_a_mistyped_key_stops_the_command(tmp_path):
    (tmp_path / "serve.toml").write_text("[rec]\nmax_bach = 8\n")
    message = failed(call(sys.executable, "-m", "irrun.serve", tmp_path, timeout=120))
    assert f"{tmp_path}/serve.toml: [rec] max_bach: there is no such key" in message


def test_without_the_extra_it_says_what_to_install(tmp_path):
    script = "import sys, irrun.serve; sys.modules['pydantic'] = None; irrun.serve.main()"
    assert "pip install 'irrun[serve]'" in failed(call(sys.executable, "-c", script, tmp_path, timeout=120))
