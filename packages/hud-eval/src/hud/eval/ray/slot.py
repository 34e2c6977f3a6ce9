"""One rollout on a worker, as the driver follows it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hud._async.deadline import deadlines_paused
from hud._async.tasks import uninterrupted
from hud.agents.base import AgentFunction
from hud.agents.outcome import Phase
from hud.agents.run import Run
from hud.eval.common.timeouts import Timeouts
from hud.eval.providers.host import Host
from hud.eval.ray.errors import WorkerLostError
from hud.eval.ray.messages import Cancel, Play, Update
from hud.eval.ray.pickling import Pickled
from hud.eval.ray.worker_handle import WorkerHandle
from hud.protocol.task import Task

# Beyond the time that the worker gives a teardown. It passes only if something blocks the worker's loop.
_END_SECONDS = 330

_numbers = itertools.count()


class RunMirror:
    """Keeps the driver's run the same as the worker's."""

    def __init__(self, worker: WorkerHandle) -> None:
        self._worker = worker
        self._number = next(_numbers)
        self._run: Run | None = None
        self._classes: Sequence[type] = ()
        self._phase: Phase = "placement"
        self._loss: Exception | None = None
        self._decided = asyncio.Event()
        self._ended = asyncio.Event()

    async def play(
        self, row: Pickled, agent: int, classes: Sequence[type], timeouts: Timeouts, run: Run
    ) -> None:
        self._worker.check()
        self._run, self._classes = run, classes
        self._worker.listeners[self._number] = self._hear
        self._worker.send(Play(self._number, agent, row, timeouts, run.trace_id, run.job_id, run.group_id))
        await self._decided.wait()
        if self._loss and run.reward is None:
            run._fail(self._loss, self._phase, "infrastructure")
            self._loss = None

    async def finish(self) -> None:
        """Wait for the teardown. Its worker's loss is the teardown's failure, and the grade stands."""
        if self._run is None:
            return
        try:
            if self._decided.is_set():
                await self._end()
        finally:
            try:
                await self._cancel()
            finally:
                del self._worker.listeners[self._number]
        if self._run.reward is not None and (self._loss or not self._ended.is_set()):
            self._run._note_teardown(self._loss or TimeoutError("the worker did not report the teardown"))

    async def _cancel(self) -> None:
        if not self._ended.is_set():
            self._worker.send(Cancel(self._number))
            await uninterrupted(self._end())

    async def _end(self) -> None:
        if self._ended.is_set():
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_END_SECONDS):
                await self._ended.wait()

    def _hear(self, events: Update | WorkerLostError) -> None:
        assert self._run is not None
        if self._ended.is_set():
            return
        if isinstance(events, Update):
            events.report.apply_to(self._run, self._classes)
            self._phase = events.report.phase
            if events.stage == "running":
                return
        else:
            self._loss = events
        self._decided.set()
        if self._loss or (isinstance(events, Update) and events.stage == "ended"):
            self._ended.set()


@dataclass(frozen=True)
class WorkerSlot(Host):
    mirror: RunMirror = field(kw_only=True, repr=False)
    row: Pickled = field(kw_only=True, repr=False)
    # Puts the agent on the worker, and gives its number there, and its classes.
    admit: Callable[[AgentFunction], Awaitable[tuple[int, Sequence[type]]]] = field(kw_only=True, repr=False)

    async def play(self, task: Task, agent: AgentFunction, timeouts: Timeouts, run: Run) -> None:
        # The worker keeps the time, since only it knows when the rollout waits in line there.
        with deadlines_paused():
            number, classes = await self.admit(agent)
            await self.mirror.play(self.row, number, classes, timeouts, run)
