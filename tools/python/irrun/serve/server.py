"""Listens, and drains on a signal. KServe's own ModelServer is not used, since it listens on every interface."""

from __future__ import annotations

import asyncio
import logging
import signal
import socket
import sys

import uvicorn
import uvloop

from .grpc_api import make_server
from .http_api import make_app
from .repository import Repository
from .settings import ServerSettings

log = logging.getLogger(__package__)

_KEEP_ALIVE = 75  # seconds; longer than that of the usual proxies, which then never reuse a closing connection


class _Server(uvicorn.Server):
    """uvicorn, with gRPC and the watch on the folder started and stopped beside it."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._repository = settings, Repository(settings)
        config = uvicorn.Config(
            make_app(self._repository, settings.max_request),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=settings.drain,
        )
        super().__init__(config)

    async def listen(self) -> None:
        settings = self._settings
        self._grpc = make_server(self._repository, settings.max_request)
        try:
            family, *_, address = socket.getaddrinfo(settings.host, settings.http_port, type=socket.SOCK_STREAM)[0]
            http = socket.create_server(address, family=family)
            host = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
            grpc_port = self._grpc.add_insecure_port(f"{host}:{settings.grpc_port}")
        except (OSError, RuntimeError) as error:
            sys.exit(f"irrun-serve: error: cannot listen on {settings.host}: {error}")
        await self._grpc.start()
        log.info("HTTP on %s:%d, gRPC on %s:%d", host, http.getsockname()[1], host, grpc_port)
        self._watch = asyncio.create_task(self._repository.watch())
        await self.serve([http])

    async def on_tick(self, counter: int) -> bool:
        if self._watch.done():
            self._watch.result()  # raises, rather than serve stale models unnoticed
        return bool(await super().on_tick(counter))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("draining")
        self._watch.cancel()
        await asyncio.gather(super().shutdown(sockets), self._grpc.stop(self._settings.drain))


def serve(settings: ServerSettings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    server = _Server(settings)
    for number in signal.SIGINT, signal.SIGTERM:  # uvicorn raises it again once drained, which must not kill
        signal.signal(number, server.handle_exit)
    uvloop.run(server.listen())
