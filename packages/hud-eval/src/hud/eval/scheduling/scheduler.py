"""Running many rollouts, a bounded number at a time."""

import asyncio
import random
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join
from hud._names import importing_for
from hud.agents.base import AgentFunction
from hud.agents.outcome import RunError
from hud.agents.run import Run
from hud.eval.common.batch import batch
from hud.eval.common.checks import check_count
from hud.eval.common.circumstances import arranged
from hud.eval.common.timeouts import Timeouts
from hud.eval.providers.router import Router
from hud.eval.rollouts.attempt import Attempt
from hud.eval.rollouts.checks import check_agent
from hud.eval.rollouts.replay import Replay
from hud.eval.scheduling.budget import Budget
from hud.eval.scheduling.readiness import Readiness
from hud.eval.scheduling.slot_queue import SlotQueue
from hud.protocol.task import Task

DEFAULT_MAX_CONCURRENT = 30

_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
# Jitter must not draw from the generator that a user has seeded.
_jitter = random.SystemRandom()


@dataclass(frozen=True, slots=True)
class Slot:
    """One rollout that a job owes: its position among the job's runs, its row, and what was tried before."""

    index: int
    task: Task
    group_id: str
    first_of_group: int
    failed_attempts: tuple[Run, ...] = ()


OnEnd: TypeAlias = Callable[[Slot, Run], None]


@dataclass(frozen=True)
class Replays:
    """What a batch's rollouts repeat.

    Attributes:
        record: What a stored job says of that. Such a job can't be resumed.
        of: Gives what one attempt at a slot repeats.
        group_id: That of all its rollouts, if they are branches.
        agent: How a stored job describes the agent, if that is an earlier one's.
    """

    record: dict[str, Any]
    of: Callable[[Slot], Replay]
    group_id: str | None = None
    agent: dict[str, Any] | None = None


def slots_of(tasks: Iterable[Task], group: int, start: int = 0, given_id: str | None = None) -> list[Slot]:
    slots: list[Slot] = []
    for task in tasks:
        first, group_id = start + len(slots), given_id or uuid.uuid4().hex
        slots += (Slot(first + member, task, group_id, first) for member in range(group))
    return slots


class Recorder:
    """Is told of each attempt. This one keeps nothing, as for a job that isn't stored."""

    def stop_reason(self) -> str | None:
        """A reason to start no more rollouts."""
        return None

    def opened(self, router: Router) -> None:
        """The batch has been opened, so that its provider has the image that it will run."""

    def made_image(self, name: str) -> None:
        """The batch has built or pulled an image."""

    def begin(self, slot: Slot, attempt: Attempt) -> None:
        pass

    async def end(self, attempt: Attempt, is_last: bool) -> None:
        """Return once the attempt is safe. `is_last` makes it its slot's result."""

    def release(self, attempt: Attempt) -> None:
        """The attempt has been reported, if it is to be."""


@dataclass(frozen=True)
class Scheduler:
    """How a batch is to be run: by which agent, where, how many at once, and within what limits."""

    agent: AgentFunction
    router: Router
    job_id: str
    max_concurrent: int
    timeouts: Timeouts
    retries: int
    stop_early: bool
    budget: Budget
    keep_files: bool = False
    replays: Replays | None = None
    video: bool = False

    @property
    def group_id(self) -> str | None:
        """The id that all its groups have, if they are one."""
        return self.replays.group_id if self.replays else None

    def __post_init__(self) -> None:
        check_count("max_concurrent", self.max_concurrent)
        check_count("retries", self.retries, least=0)
        check_agent(self.agent)
        if self.video:
            with importing_for("recording a video"):
                import hud.eval.watching.video  # noqa: F401

    async def run(self, queue: SlotQueue[Slot], on_end: OnEnd, recorder: Recorder) -> str | None:
        """Start each slot when there is room for it, and give the reason if some were never started.

        A cancellation keeps the runs already decided. A slot that was to be retried has none.
        """
        with arranged(on_new_image=recorder.made_image):
            async with batch(self.router.open_batch(self.agent)):
                recorder.opened(self.router)
                return await _SchedulerRun(self, queue, on_end, recorder).work()


class _SchedulerRun:
    """One call to `Scheduler.run`."""

    def __init__(self, plan: Scheduler, queue: SlotQueue[Slot], on_end: OnEnd, recorder: Recorder) -> None:
        self._plan = plan
        self._queue = queue
        self._on_end = on_end
        self._recorder = recorder
        self._running: dict[asyncio.Task[Run], Attempt | None] = {}
        self._events: asyncio.Queue[asyncio.Task[Run] | None] = asyncio.Queue()
        self._fatal_error: RunError | None = None
        self._has_cut_short = False
        queue.on_change = lambda: self._events.put_nowait(None)
        self._readiness = Readiness(plan.router, queue.on_change)

    async def work(self) -> str | None:
        queue, running, readiness = self._queue, self._running, self._readiness
        try:
            while True:
                stop_reason = self._stop_reason() if queue.has_more or self._has_cut_short else None
                while (
                    not stop_reason
                    and len(running) < self._plan.max_concurrent
                    and (slot := queue.take(readiness.of))
                ):
                    running[task := asyncio.create_task(self._fill(slot))] = None
                    task.add_done_callback(self._events.put_nowait)
                may_get_more = queue.is_open or (queue.has_more and readiness.is_busy)
                if not running and ((reason := stop_reason or queue.stop_reason()) or not may_get_more):
                    return reason
                if ended := await self._events.get():
                    self._note(ended)
        finally:
            try:
                await cancel_and_join(*running)
            finally:
                for task in running:  # A full disk fails them all, and is raised once.
                    _ = task.cancelled() or task.exception()
                await readiness.close()

    def _stop_reason(self) -> str | None:
        if self._fatal_error:
            return f"its agent can't work: {self._fatal_error.message}"
        if change := self._recorder.stop_reason():
            if self._plan.stop_early:
                return change
            warn_once(f"{change}, so its rewards come from two versions")
        return self._plan.budget.stop_reason(it.run.usage for it in self._running.values() if it)

    def _note(self, ended: "asyncio.Task[Run]") -> None:
        del self._running[ended]
        if ended.cancelled() and self._fatal_error:
            self._has_cut_short = True
            return
        self._queue.note(run := ended.result())
        if run.error and run.error.is_fatal and self._plan.stop_early and not self._fatal_error:
            self._fatal_error = run.error
            for task, attempt in self._running.items():
                if attempt and attempt.is_preparing and not attempt.is_decided:
                    task.cancel()

    async def _fill(self, slot: Slot) -> Run:
        plan, recorder, task = self._plan, self._recorder, asyncio.current_task()
        assert task is not None
        failed: list[Run] = []
        while True:
            attempt = self._running[task] = Attempt(slot.task, plan.timeouts, plan.job_id, slot.group_id)
            run, attempt.replay = attempt.run, plan.replays.of(slot) if plan.replays else None
            run.failed_attempts = [*slot.failed_attempts, *failed]
            recorder.begin(slot, attempt)
            try:
                await attempt.play(plan.agent, plan.router)
            finally:
                self._running[task] = None
                plan.budget.spent.add(run.usage)
                is_last = attempt.is_decided and not (_may_pass(run.error) and len(failed) < plan.retries)
                try:
                    await recorder.end(attempt, is_last)
                finally:
                    if is_last:
                        self._on_end(slot, run)
                    recorder.release(attempt)
            if is_last:
                return run
            backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** min(len(failed), 10), _LONGEST_BACKOFF_SECONDS)
            failed.append(run)
            await asyncio.sleep(backoff * _jitter.uniform(0.5, 1))


def _may_pass(error: RunError | None) -> bool:
    """Another try must not be a way out for an agent that is failing."""
    return error is not None and error.fault == "infrastructure" and not (error.is_fatal or error.after_agent)
