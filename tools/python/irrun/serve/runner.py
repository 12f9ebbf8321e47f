"""One loaded model, with its queue and the threads that run it."""

from __future__ import annotations

import asyncio
import itertools
import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..errors import BadInputError, Error, OutOfMemoryError, TimedOutError
from ..model import Context, Model
from . import batching, metrics
from .refusal import SEE_THE_LOG, Refusal, Status
from .settings import ModelSettings
from .tensors import Arrays, SentTensor, check_names, feeds_of

log = logging.getLogger(__package__)

# Shapes cannot show that a model keeps its rows apart, so some batches are also run request by request.
_CHECKED_AT_FIRST, _CHECKED_EVERY = 8, 100

# A failure is passed as a value: an exception would hold the run's frames, and so its memory, in a cycle.
_Outcome = Arrays | tuple[str, Status]


@dataclass(eq=False)
class _Job:
    feeds: Arrays
    fetch: Sequence[str]
    outcome: Future[_Outcome] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.rows, self.kind = batching.rows_of(self.feeds), batching.kind_of(self.feeds, self.fetch)


class Runner:
    """Only its threads hold the model, so the model's memory is given back when they end."""

    def __init__(self, name: str, model: Model, settings: ModelSettings) -> None:
        self.name, self.inputs, self.outputs = name, model.inputs, model.outputs
        self._settings, self._max_batch = settings, settings.max_batch
        self._waiting: list[_Job] = []
        self._changed = threading.Condition()
        self._is_closed = False
        # By whether a batch repeats one request. Such warm-up traffic would hide a swap of rows.
        self._batch_numbers = {False: itertools.count(), True: itertools.count()}
        contexts = [model.context(seed=seed) for seed in range(settings.instances)]
        for context in contexts:
            threading.Thread(target=self._work, args=[context], name=name, daemon=True).start()

    def close(self) -> None:
        """The threads end once they have answered what is waiting."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def refuse_if_full(self) -> None:
        if len(self._waiting) >= self._settings.max_queue:
            message = f"the queue of model '{self.name}' is full, with {self._settings.max_queue} requests"
            raise Refusal(message, Status.UNAVAILABLE)

    async def run(self, tensors: Sequence[SentTensor], fetch: Sequence[str]) -> Arrays:
        """Gives the outputs in the order of `fetch`, or all of them if that is empty."""
        check_names("output", fetch, self.outputs)
        job = _Job(feeds_of(tensors, self.inputs), fetch or [info.name for info in self.outputs])
        with self._changed:
            self._waiting.append(job)
            metrics.WAITING.labels(self.name).inc()
            self._changed.notify()
        outcome = await asyncio.wrap_future(job.outcome)
        if isinstance(outcome, tuple):
            raise Refusal(*outcome)
        return {name: outcome[name] for name in job.fetch}

    def _work(self, context: Context) -> None:
        while jobs := self._take():
            self._answer(context, jobs)
            del jobs  # or their tensors would be held while the thread is idle

    def _take(self) -> list[_Job]:
        """The oldest request, and those that can join it. None is kept waiting for others to come."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            taken = self._waiting[:1]
            room = self._max_batch - taken[0].rows if taken and taken[0].rows else 0
            for job in self._waiting[1:]:
                if 0 < job.rows <= room and job.kind == taken[0].kind:
                    taken.append(job)
                    room -= job.rows
            self._waiting = [job for job in self._waiting if job not in taken]
            metrics.WAITING.labels(self.name).dec(len(taken))
            return taken

    def _answer(self, context: Context, jobs: list[_Job]) -> None:
        jobs = [job for job in jobs if job.outcome.set_running_or_notify_cancel()]  # a caller may have given up
        try:
            for job, outcome in zip(jobs, self._outcomes_of(context, jobs)):
                job.outcome.set_result(outcome)
        except Exception:
            log.exception("%s: a run failed", self.name)
            for job in jobs:
                if not job.outcome.done():
                    job.outcome.set_result((SEE_THE_LOG, Status.INTERNAL))

    def _outcomes_of(self, context: Context, jobs: list[_Job]) -> Iterator[_Outcome]:
        joined = self._run_joined(context, jobs) if len(jobs) > 1 else []
        if joined and not self._is_due_a_check(jobs):
            metrics.JOINED.labels(self.name).inc(len(jobs))
            yield from joined
            return
        for index, job in enumerate(jobs):
            alone = self._run(context, [job])
            if joined and isinstance(alone, dict):
                self._check(joined[index], alone)
            yield alone

    def _run_joined(self, context: Context, jobs: list[_Job]) -> list[Arrays]:
        """Gives nothing if the run fails, since the fault may lie with just one of the requests."""
        outcome = self._run(context, jobs)
        return batching.split(outcome, [job.rows for job in jobs]) if isinstance(outcome, dict) else []

    def _is_due_a_check(self, jobs: list[_Job]) -> bool:
        repeats = all(array.tobytes() == jobs[1].feeds[name].tobytes() for name, array in jobs[0].feeds.items())
        number = next(self._batch_numbers[repeats])
        return number < _CHECKED_AT_FIRST or number % _CHECKED_EVERY == 0 or self._max_batch == 1

    def _check(self, joined: Arrays, alone: Arrays) -> None:
        if self._max_batch > 1 and not batching.agree(joined, alone, self._settings.batch_tolerance):
            self._max_batch = 1
            log.error("%s: batching is now off, since it changed an answer by more than batch_tolerance", self.name)

    def _run(self, context: Context, jobs: list[_Job]) -> _Outcome:
        try:
            feeds = batching.join([job.feeds for job in jobs]) if len(jobs) > 1 else jobs[0].feeds
            with metrics.RUN_SECONDS.labels(self.name).time():
                return context.run(feeds, fetch=jobs[0].fetch)
        except BadInputError as error:
            return str(error), Status.INVALID_ARGUMENT
        except TimedOutError as error:
            return str(error), Status.DEADLINE_EXCEEDED
        except OutOfMemoryError as error:
            context.release_memory()
            return str(error), Status.RESOURCE_EXHAUSTED
        except Error as error:
            log.error("%s: a run failed: %s", self.name, error)
            return SEE_THE_LOG, Status.INTERNAL
