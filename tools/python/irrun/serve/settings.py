"""The options of the server and of each model, and the file that holds the latter."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tomli
from pydantic import BaseModel, ConfigDict, Field, ValidationError

FILE_NAME = "serve.toml"
_STRICT = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)
_CAUSES = {"extra_forbidden": "there is no such key", "model_type": "an object is expected"}


class SettingsError(Exception):
    pass


class ModelSettings(BaseModel):
    model_config = _STRICT

    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$", description="auto, cpu, cuda or cuda:N")
    threads: int = Field(0, ge=0, le=1024, description="of each run; 0 is one for each core")
    instances: int = Field(1, ge=1, le=1024, description="how many runs of a model may go on at once")
    max_queue: int = Field(64, ge=1, description="how many requests may wait for a model")
    max_batch: int = Field(1, ge=1, description="join waiting requests, up to this many rows")
    batch_tolerance: float = Field(0, ge=0, description="how far joining may move an output, as a share of its peak")
    timeout: float = Field(60, gt=0, description="in seconds, for each run")
    memory_limit: int = Field(4 << 30, gt=0, description="in bytes, for each instance")
    compile: dict[str, Any] = Field({})  # keywords of irrun.compile, which checks them


class ServerSettings(BaseModel):
    model_config = _STRICT

    folder: Path
    defaults: ModelSettings
    host: str = Field("127.0.0.1", min_length=1, description="the address to listen on")
    http_port: int = Field(8000, ge=0, le=65535, description="for HTTP and the metrics; 0 takes a free port")
    grpc_port: int = Field(8001, ge=0, le=65535, description="for gRPC; 0 takes a free port")
    max_request: int = Field(32 << 20, gt=0, lt=2**31, description="the largest request, in bytes")
    poll: float = Field(1, gt=0, description="the seconds between two looks at the folder")
    drain: float = Field(60, ge=0, description="the seconds that requests get to finish after SIGTERM")


def first_fault(error: ValidationError) -> str:
    fault = error.errors(include_input=False)[0]
    place = ".".join(map(str, fault["loc"]))
    cause = _CAUSES.get(fault["type"], fault["msg"])
    return f"{place}: {cause}" if place else cause


def read_settings(folder: Path, defaults: ModelSettings) -> dict[str, ModelSettings]:
    """The settings of each model that has a table in the folder's file."""
    path = folder / FILE_NAME
    try:
        tables = tomli.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path}: {error}") from None
    settings = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise SettingsError(f"{path}: {name}: a key belongs in a table that has a model's name, such as [rec]")
        try:
            settings[name] = ModelSettings.model_validate(defaults.model_dump() | table)
        except ValidationError as error:
            raise SettingsError(f"{path}: [{name}] {first_fault(error)}") from None
    return settings
