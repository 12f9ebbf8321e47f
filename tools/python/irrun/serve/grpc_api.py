"""KServe's gRPC service, and its messages of inference."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from grpc_interceptor import AsyncServerInterceptor
from kserve.protocol.grpc.grpc_predict_v2_pb2 import ModelInferRequest, ModelInferResponse
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.servicer import InferenceServicer

from .data_plane import NO_VERSIONS, ClosedRepository, FolderDataPlane
from .refusal import SEE_THE_LOG, Refusal, Status
from .repository import Repository
from .tensors import SentTensor, header_of

log = logging.getLogger(__package__)


def _tensors_of(request: ModelInferRequest) -> list[SentTensor]:
    for tensor in (*request.inputs, *request.outputs):
        if tensor.parameters:
            raise Refusal(f"tensor {tensor.name!r}: there is no parameter {min(tensor.parameters)!r}")
    data = list(request.raw_input_contents)
    if not data:
        data = [[value for _, values in given.contents.ListFields() for value in values] for given in request.inputs]
    elif len(data) != len(request.inputs) or any(given.HasField("contents") for given in request.inputs):
        raise Refusal("raw_input_contents must have one entry for each input, and then no input may have contents")
    return [SentTensor(given.name, given.datatype, given.shape, each) for given, each in zip(request.inputs, data)]


class _Servicer(InferenceServicer):
    def __init__(self, repository: Repository) -> None:
        super().__init__(FolderDataPlane(repository), ClosedRepository())
        self._repository = repository

    async def ModelInfer(self, request: ModelInferRequest, context: Any) -> ModelInferResponse:
        with self._repository.request(request.model_name) as runner:
            if request.model_version:
                raise Refusal(NO_VERSIONS, Status.NOT_FOUND)
            outputs = await runner.run(_tensors_of(request), [output.name for output in request.outputs])
            return ModelInferResponse(
                model_name=request.model_name,
                id=request.id,
                outputs=[header_of(name, array) for name, array in outputs.items()],
                raw_output_contents=[array.tobytes() for array in outputs.values()],
            )


class _Reporter(AsyncServerInterceptor):
    async def intercept(self, method: Callable[..., Awaitable[Any]], request: Any, context: Any, name: str) -> Any:
        try:
            return await method(request, context)
        except Refusal as refusal:
            message, status = str(refusal), refusal.status
        except Exception:
            log.exception("%s failed", name)
            message, status = SEE_THE_LOG, Status.INTERNAL
        # Not `abort`, whose exception would hold the request in a cycle.
        context.set_code(grpc.StatusCode[status.name])
        context.set_details(message)
        return None


def make_server(repository: Repository, max_request: int) -> grpc.aio.Server:
    # By default a second server could take the same port, and a share of the requests.
    options = [("grpc.max_receive_message_length", max_request), ("grpc.so_reuseport", 0)]
    server = grpc.aio.server(interceptors=[_Reporter()], options=options)
    add_GRPCInferenceServiceServicer_to_server(_Servicer(repository), server)
    return server
