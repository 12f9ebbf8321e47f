"""The models that are being served, kept in step with the folder.

`runners` changes only on the event loop. So a request that finds a runner, and joins its queue with no `await` between,
is in that queue before the runner can be closed.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import logging
import time
from collections.abc import Iterator

from ..errors import Error
from . import metrics
from .folder import Source, load_model, scan
from .refusal import Refusal, Status
from .runner import Runner
from .settings import FILE_NAME, ModelSettings, ServerSettings, SettingsError, read_settings

log = logging.getLogger(__package__)
_C_LIBRARY = ctypes.CDLL(None)


class Repository:
    def __init__(self, server: ServerSettings) -> None:
        self.runners: dict[str, Runner] = {}
        self.is_ready = False
        self._server = server
        self._settings: dict[str, ModelSettings] = {}
        self._seen: dict[str, Source] = {}  # at the last look
        self._tried: dict[str, Source] = {}  # whether or not it loaded
        self._complaints: list[str] = []

    def find(self, name: str) -> Runner:
        if name in self.runners:
            return self.runners[name]
        if name in self._tried:
            raise Refusal(f"model '{name}' did not load; the server's log says why", Status.UNAVAILABLE)
        if name in self._seen or not self.is_ready:
            raise Refusal(f"model {name!r} is not loaded yet", Status.UNAVAILABLE)
        raise Refusal(f"there is no model named {name!r}", Status.NOT_FOUND)

    @contextlib.contextmanager
    def request(self, name: str) -> Iterator[Runner]:
        """Admits a request for inference before any work is spent on it, and counts how it ends."""
        label = name if name in self.runners or name in self._seen else ""
        start, status = time.perf_counter(), Status.CANCELLED
        try:
            runner = self.find(name)
            runner.refuse_if_full()
            yield runner
            status = Status.OK
            metrics.REQUEST_SECONDS.labels(label).observe(time.perf_counter() - start)
        except Exception as error:
            status = error.status if isinstance(error, Refusal) else Status.INTERNAL
            raise
        finally:
            metrics.REQUESTS.labels(label, status.name).inc()

    async def watch(self) -> None:
        self._seen = await asyncio.to_thread(self._look)
        await self._update(self._seen)
        self.is_ready = True
        log.info("ready, with %d of %d models", len(self.runners), len(self._seen))
        while True:
            await asyncio.sleep(self._server.poll)
            before, self._seen = self._seen, await asyncio.to_thread(self._look)
            await self._update(before)
            # malloc would keep what large requests and the threads of old models have freed.
            await asyncio.to_thread(_C_LIBRARY.malloc_trim, 0)

    def _look(self) -> dict[str, Source]:
        """What cannot be read counts as unchanged. Each complaint is logged once."""
        complaints, sources = [], self._seen
        try:
            self._settings = read_settings(self._server.folder, self._server.defaults)
        except SettingsError as error:
            complaints.append(f"{error}; the earlier settings stay")
        try:
            sources = scan(self._server.folder, self._settings, self._server.defaults)
        except OSError as error:
            complaints.append(f"{error}; the models stay")
        complaints += [f"{FILE_NAME}: [{name}] names no model" for name in self._settings if name not in sources]
        for complaint in complaints:
            if complaint not in self._complaints:
                log.error("%s", complaint)
        self._complaints = complaints
        return sources

    async def _update(self, before: dict[str, Source]) -> None:
        """Takes up each change that two looks agree on, since until then its files may still be being written."""
        for name in sorted({*self._seen, *self._tried}):
            source = self._seen.get(name)
            if source != before.get(name) or source == self._tried.get(name):
                continue
            if source:
                await self._load(name, source)
            else:
                del self._tried[name]
                if name in self.runners:
                    self.runners.pop(name).close()
                log.info("%s: removed", name)

    async def _load(self, name: str, source: Source) -> None:
        try:
            runner = await asyncio.to_thread(lambda: Runner(name, load_model(source), source.settings))
        except Exception as error:
            self._tried[name] = source
            metrics.LOADS.labels(name, "failed").inc()
            outcome = "the earlier version stays" if name in self.runners else "not served"
            log.error("%s: %s: %s", name, outcome, error, exc_info=not isinstance(error, (Error, OSError)))
            return
        if (await asyncio.to_thread(self._look)).get(name) != source:  # it may be a mix of two versions
            runner.close()
            return
        if name in self.runners:
            self.runners[name].close()
        self.runners[name], self._tried[name] = runner, source
        metrics.LOADS.labels(name, "loaded").inc()
        log.info("%s: loaded %s", name, source.paths[0])
