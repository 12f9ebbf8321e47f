"""What KServe's endpoints ask about the server and its models, on either transport."""

from __future__ import annotations

from typing import Any, NoReturn

from kserve import ModelRepository
from kserve.protocol.dataplane import DataPlane

from .._native import version
from .refusal import Refusal, Status
from .repository import Repository
from .tensors import metadata_of

NO_VERSIONS = "models have no versions here; leave the version out"


class FolderDataPlane(DataPlane):
    def __init__(self, repository: Repository) -> None:
        super().__init__(ModelRepository())
        self.repository = repository
        self.model_registry.models = repository.runners  # /v2/models lists its keys

    def metadata(self) -> dict[str, Any]:
        return {"name": "irrun", "version": version, "extensions": ["binary_tensor_data"]}

    async def ready(self) -> bool:
        return self.repository.is_ready

    async def model_ready(self, model_name: str, is_for_inference: bool = False) -> bool:
        """Inference goes on to `Repository.request`, which gives the reason for a refusal and counts it."""
        return is_for_inference or model_name in self.repository.runners

    async def model_metadata(self, model_name: str) -> dict[str, Any]:
        runner = self.repository.find(model_name)
        inputs, outputs = ([metadata_of(info) for info in side] for side in (runner.inputs, runner.outputs))
        return {"name": model_name, "platform": "irrun", "inputs": inputs, "outputs": outputs}


class ClosedRepository:
    """In place of KServe's extension for loading and unloading, with which any client could take a model down."""

    async def load(self, model_name: str) -> NoReturn:
        raise Refusal("only the server's folder decides which models are served", Status.PERMISSION_DENIED)

    unload = load
