"""KServe's HTTP endpoints, and the bodies of inference: JSON, which binary tensors may follow."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from kserve.errors import ModelNotReady, ServerNotReady
from kserve.protocol.rest.server import metrics_handler
from kserve.protocol.rest.v2_endpoints import register_v2_endpoints
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json, to_json
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .data_plane import NO_VERSIONS, ClosedRepository, FolderDataPlane
from .refusal import SEE_THE_LOG, Refusal, Status
from .repository import Repository
from .settings import first_fault
from .tensors import Arrays, SentTensor, header_of, values_of

_JSON_LENGTH = "inference-header-content-length"
_MOST_JSON_VALUES = 1 << 22  # of an answer; each becomes a Python object, while every other request waits


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _InputParameters(_Part):
    binary_data_size: int | None = Field(None, ge=0)


class _Input(_Part):
    name: str
    datatype: str
    shape: list[int] = Field(fail_fast=True)
    parameters: _InputParameters | None = None
    data: list[Any] | None = None


class _OutputParameters(_Part):
    binary_data: bool | None = None


class _Output(_Part):
    name: str
    parameters: _OutputParameters | None = None


class _RequestParameters(BaseModel):
    """Others, such as a priority, are hints and are ignored. Those of a tensor would change its meaning."""

    binary_data_output: bool = False


class _Request(_Part):
    id: str | None = None
    parameters: _RequestParameters | None = None
    inputs: list[_Input] = Field(fail_fast=True)
    outputs: list[_Output] | None = Field(None, fail_fast=True)


def _too_large(limit: int) -> HTTPException:
    return HTTPException(Status.RESOURCE_EXHAUSTED.value, f"the request is larger than the limit of {limit} bytes")


def _decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise Refusal(f"the content encoding must be gzip or deflate, not {encoding!r}")
    try:
        stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
        body = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise Refusal(f"the body is not {encoding}: {error}") from None
    if len(body) > limit:
        raise Refusal(_too_large(limit).detail, Status.RESOURCE_EXHAUSTED)
    if not stream.eof:
        raise Refusal(f"the body's {encoding} is cut short")
    return body


def _parse(body: bytes, headers: Mapping[str, str]) -> tuple[_Request, list[SentTensor]]:
    length = headers.get(_JSON_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 20 and (start := int(length)) <= len(body)):
        raise Refusal(f"{_JSON_LENGTH} must be a number up to the body's {len(body)} bytes, not {length!r}")
    try:
        request = _Request.model_validate(from_json(body[:start], cache_strings=False))
    except ValidationError as error:
        raise Refusal(first_fault(error)) from None
    except ValueError as error:
        raise Refusal(f"the request is not JSON: {error}") from None
    tensors, end = [], start
    for given in request.inputs:
        size = given.parameters.binary_data_size if given.parameters else None
        if (size is None) == (given.data is None):
            raise Refusal(f"input {given.name!r} must have either data or binary_data_size")
        data = memoryview(body)[end : (end := end + (size or 0))] if given.data is None else given.data
        tensors.append(SentTensor(given.name, given.datatype, given.shape, data))
    if end != len(body):
        raise Refusal(f"binary_data_size adds up to {end - start} bytes, but {len(body) - start} follow the JSON")
    return request, tensors


def _answer(model: str, request: _Request, outputs: Arrays) -> tuple[bytes, dict[str, str]]:
    is_binary = dict.fromkeys(outputs, bool(request.parameters and request.parameters.binary_data_output))
    for asked in request.outputs or []:
        if asked.parameters and asked.parameters.binary_data is not None:
            is_binary[asked.name] = asked.parameters.binary_data
    if (count := sum(array.size for name, array in outputs.items() if not is_binary[name])) > _MOST_JSON_VALUES:
        message = f"the answer has {count} values, and JSON is limited to {_MOST_JSON_VALUES}; ask for binary data"
        raise Refusal(message, Status.RESOURCE_EXHAUSTED)
    described = [header_of(name, array) for name, array in outputs.items()]
    for header, (name, array) in zip(described, outputs.items()):
        if is_binary[name]:
            header["parameters"] = {"binary_data_size": array.nbytes}
        else:
            header["data"] = values_of(array)
    answer = {"model_name": model, **({} if request.id is None else {"id": request.id}), "outputs": described}
    text = to_json(answer, inf_nan_mode="strings")  # JSON has no such numbers, and null would not tell them apart
    # KServe drops a header that is spelled content-type or content-length.
    headers = {"Content-Type": "application/json"}
    if any(is_binary.values()):
        headers = {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(text))}
    body = b"".join([text, *(array.ravel().data for name, array in outputs.items() if is_binary[name])])
    return body, headers | {"Content-Length": str(len(body))}


class _HttpDataPlane(FolderDataPlane):
    """Bodies pass through `decode` and `encode` as they are, so that only an admitted request is parsed."""

    def __init__(self, repository: Repository, max_request: int) -> None:
        super().__init__(repository)
        self._max_request = max_request

    def decode(self, body: bytes, *_: Any, **__: Any) -> tuple[bytes, dict[str, str]]:
        return body, {}

    def encode(self, response: bytes, **_: Any) -> tuple[bytes, dict[str, str]]:
        return response, {}

    async def infer(self, model_name: str, request: bytes, headers: dict[str, str]) -> tuple[bytes, dict[str, str]]:
        with self.repository.request(model_name) as runner:
            body = _decompressed(request, headers.get("content-encoding", "identity").lower(), self._max_request)
            parsed, tensors = _parse(body, headers)
            outputs = await runner.run(tensors, [output.name for output in parsed.outputs or []])
            return _answer(model_name, parsed, outputs)


class _LimitedBytes:
    """Has FastAPI read each body as plain bytes, up to a limit. Its own limit is not told in the protocol's JSON."""

    def __init__(self, app: ASGIApp, limit: int) -> None:
        self._app, self._limit = app, limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = MutableHeaders(scope=scope)
        headers["content-type"] = "application/octet-stream"
        declared, received = int(headers.get("content-length", 0)), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared <= self._limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= self._limit:
                    return message
            raise _too_large(self._limit)

        await self._app(scope, receive_within_limit, send)


async def _report(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, Refusal):
        message, status = str(error), error.status
    elif isinstance(error, (ModelNotReady, ServerNotReady)):
        message, status = "not ready", Status.UNAVAILABLE
    elif isinstance(error, RequestValidationError):  # any other body passes as bytes
        message, status = "the request is empty", Status.INVALID_ARGUMENT
    elif isinstance(error, NotImplementedError):
        message, status = NO_VERSIONS, Status.NOT_FOUND
    else:
        message, status = SEE_THE_LOG, Status.INTERNAL
    return JSONResponse({"error": message}, status.value)


def make_app(repository: Repository, max_request: int) -> FastAPI:
    expected = HTTPException, Refusal, ModelNotReady, ServerNotReady, RequestValidationError, NotImplementedError
    app = FastAPI(
        openapi_url=None,  # and so no pages of docs, which would load scripts from elsewhere
        telemetry=dict.fromkeys(("auto_configure", "tracing", "metrics", "logs"), False),
        exception_handlers=dict.fromkeys((*expected, Exception), _report),
    )
    app.add_middleware(_LimitedBytes, limit=max_request)
    app.add_api_route("/metrics", metrics_handler)
    register_v2_endpoints(app, _HttpDataPlane(repository, max_request), ClosedRepository())
    return app
