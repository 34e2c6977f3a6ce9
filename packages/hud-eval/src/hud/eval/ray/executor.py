"""One rollout on a worker, as the driver follows it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

from hud._async.deadline import deadlines_paused
from hud._async.tasks import in_thread, uninterrupted
from hud.agents.base import AgentFunction
from hud.agents.record import record_error, record_teardown_error
from hud.agents.run import Run, live_state
from hud.eval.common.timeouts import Timeouts
from hud.eval.providers.executor import Executor
from hud.eval.ray.errors import WorkerLostError
from hud.eval.ray.messages import Cancel, Files, Play, Update, Video
from hud.eval.ray.pickling import Pickled
from hud.eval.ray.reports import RunMirror
from hud.eval.ray.worker_handle import WorkerHandle
from hud.protocol.errors import ReplayError
from hud.protocol.task import Task
from hud.sandbox.saving.pack import Pack

# Beyond the time that the worker gives a teardown. It passes only if something blocks the worker's loop.
_END_SECONDS = 330

Admit: TypeAlias = Callable[[AgentFunction], Awaitable[tuple[int, Sequence[type]]]]

_numbers = itertools.count()


class RayExecutor(Executor):
    """Has a worker run one rollout, and keeps the driver's run the same as the worker's.

    Args:
        worker: The worker on which the rollout has a slot.
        row: The row, as the worker is to get it.
        admit: Puts an agent on the worker, and returns its number there, and its classes.
    """

    is_remote = True

    def __init__(self, worker: WorkerHandle, row: Pickled, admit: Admit) -> None:
        self._worker = worker
        self._row = row
        self._admit = admit
        self._number = next(_numbers)
        self._mirror: RunMirror | None = None
        self._loss: Exception | None = None
        self._packs: list[Pack] = []
        self._decided = asyncio.Event()
        self._ended = asyncio.Event()

    async def execute(self, task: Task, agent: AgentFunction, timeouts: Timeouts, run: Run) -> None:
        # The worker keeps the time, since only it knows when the rollout waits in a queue there.
        with deadlines_paused():
            keep = live_state(run).keep_files
            number, classes = await self._admit(agent)
            self._worker.check()
            self._mirror = RunMirror(run, classes)
            self._worker.listeners[self._number] = self._hear
            self._worker.send(
                Play(
                    self._number,
                    number,
                    self._row,
                    timeouts,
                    run.trace_id,
                    run.job_id,
                    run.group_id,
                    bool(keep),
                    bool(live_state(run).write_video),
                )
            )
            await self._decided.wait()
            for pack in self._packs[:-1]:
                with suppress(
                    ReplayError, OSError, ValueError
                ):  # A regrade then says that they are not in the job.
                    assert keep is not None
                    await keep(await in_thread(pack.load))
        if self._loss and run.reward is None:
            record_error(run, self._loss, live_state(run).phase, "infrastructure")
            self._loss = None

    async def close(self) -> None:
        """Wait for the worker's teardown, or cancel its rollout. Losing it now does not cost the grade."""
        if self._mirror is None:
            return
        try:
            if self._decided.is_set():
                await self._end()
        finally:
            try:
                await self._cancel()
            finally:
                del self._worker.listeners[self._number]
        if self._mirror.run.reward is not None and (self._loss or not self._ended.is_set()):
            error = self._loss or TimeoutError("the worker did not report the teardown")
            record_teardown_error(self._mirror.run, error)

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

    def _take_files(self, data: bytes) -> None:
        """The last pack is the one that is still coming."""
        if not (self._packs and data):
            self._packs.append(Pack())
        self._packs[-1].file.write(data)

    def _hear(self, event: Update | Files | Video | WorkerLostError) -> None:
        assert self._mirror is not None
        if self._ended.is_set():
            return
        if isinstance(event, Files):
            with suppress(OSError):
                self._take_files(event.data)
            return
        if isinstance(event, Video):
            with suppress(OSError):
                if write := live_state(self._mirror.run).write_video:
                    write(event.name, event.data)
            return
        if isinstance(event, Update):
            self._mirror.apply(event.report)
            if event.stage == "running":
                return
        else:
            self._loss = event
        self._decided.set()
        if self._loss or (isinstance(event, Update) and event.stage == "ended"):
            self._ended.set()
