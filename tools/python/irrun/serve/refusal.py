"""Why a request gets no answer, as each transport says it."""

from __future__ import annotations

from enum import Enum

SEE_THE_LOG = "the request failed; the server's log says why"
_LONGEST_MESSAGE = 600  # it may quote the client, and must fit gRPC's 8 KiB of trailers when escaped


class Status(Enum):
    """The name is gRPC's status, and the value is HTTP's."""

    OK = 200
    INVALID_ARGUMENT = 400
    PERMISSION_DENIED = 403
    NOT_FOUND = 404
    RESOURCE_EXHAUSTED = 413
    CANCELLED = 499
    INTERNAL = 500
    UNAVAILABLE = 503
    DEADLINE_EXCEEDED = 504


class Refusal(Exception):
    """Its message goes to the client."""

    def __init__(self, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message if len(message) <= _LONGEST_MESSAGE else message[:_LONGEST_MESSAGE] + "...")
        self.status = status
