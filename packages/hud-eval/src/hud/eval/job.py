"""The runs of an evaluation."""

import inspect
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from hud._advice import warn_once
from hud.agents.base import AgentFunction
from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.eval.analysis.summary import Summary
from hud.eval.common.checks import check_count
from hud.eval.common.collector import collector_paused
from hud.eval.common.timeouts import Timeouts
from hud.eval.providers.router import Router
from hud.eval.scheduling.budget import Budget, Spent
from hud.eval.scheduling.scheduler import DEFAULT_MAX_CONCURRENT, OnEnd, Recorder, Scheduler, Slot, slots_of
from hud.eval.scheduling.slot_queue import SlotQueue
from hud.eval.store.batches import Repeats, check_unused
from hud.eval.store.errors import StoreError
from hud.eval.store.folder import Store, execute
from hud.eval.store.location import find_job, jobs_folder
from hud.eval.store.reader import Status, reading, status_of
from hud.eval.store.settings import Settings, check_resumable
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")


@dataclass
class _State:
    store: Store | None = None
    spent: Spent = field(default_factory=Spent)
    calls: int = 0
    was_running: bool = False


@dataclass
class Job:
    """The runs of an evaluation. `Taskset.run` returns one, and adds to one that it is given.

    Attributes:
        id: What a stored job is found by.
        name: A label, which is by default the taskset's name.
        runs: The ended rollouts, task by task in the taskset's order.
        group: The rollouts of each task, unless a call says otherwise.
        missing: How many rollouts were asked for, and have no run.
        stop_reason: Why it stopped early, if it did.
    """

    id: str
    name: str
    runs: list[Run] = field(default_factory=list, repr=False)
    group: int = 1
    missing: int = field(default=0, init=False)
    stop_reason: str | None = field(default=None, init=False)
    _state: _State = field(default_factory=_State, init=False, repr=False, compare=False)

    @classmethod
    async def start(cls, name: str, group: int = 1) -> Self:
        """Make an empty job, to pass to several calls of `run`. `group` is their default."""
        check_count("group", group)
        return cls(uuid.uuid4().hex, name, group=group)

    @classmethod
    def load(cls, job: str | os.PathLike[str]) -> Self:
        """Read a stored job as it is now.

        Args:
            job: Its folder, its id or the start of that, `"latest"`, or a name that no other job has.

        Raises:
            StoreError: There is no such job, several match, or it is damaged.
        """
        with reading(folder := find_job(job)) as reader, collector_paused():
            saved = reader.overview()
            loaded = cls(saved.id, saved.name, list(reader.runs()), saved.group)
            loaded._state = _State(Store(folder), reader.spending(), was_running=saved.status == "running")
        loaded.missing, loaded.stop_reason = saved.planned - saved.ended, saved.stop_reason
        return loaded

    @property
    def path(self) -> Path | None:
        """The job's folder, if it is stored."""
        return self._state.store.folder if self._state.store else None

    @property
    def status(self) -> Status:
        """One of `running`, `completed`, `interrupted` and `stopped`."""
        is_running = self._state.calls or self._state.was_running
        return "running" if is_running else status_of(self.missing, self.stop_reason)

    @property
    def results(self) -> dict[str, list[Run]]:
        """The runs of each task, by its slug."""
        by_slug: dict[str, list[Run]] = {}
        for run in self.runs:
            by_slug.setdefault(run.slug, []).append(run)
        return by_slug

    @property
    def errors(self) -> list[Run]:
        """The ungraded runs."""
        return [run for run in self.runs if run.reward is None]

    @property
    def reward(self) -> float | None:
        """The mean over the graded runs, or None when there are none. `summary` has its denominator."""
        return self.summary.reward

    @property
    def summary(self) -> Summary:
        """The mean reward with its interval, and its breakdowns."""
        return Summary.of(self.runs)

    async def resume(
        self,
        agent: AgentFunction,
        runtime: Provider | None = None,
        *,
        errors: bool = False,
        agent_errors: bool = False,
        force: bool = False,
        max_concurrent: int | None = None,
        retries: int | None = None,
        budget: float | None = None,
        token_budget: int | None = None,
        stop_early: bool = True,
        on_run: Callable[[Run], None] | None = None,
    ) -> Self:
        """Run the rollouts that a stored job lacks, with the rows and limits that were saved.

        Args:
            agent: The agent, which must be the one that the job began with.
            runtime: The provider. Rows that name a gym, an image or a Compose project need none.
            errors: Whether to run the ungraded rollouts again too. Where a wrong answer broke the grader,
                that inflates the mean.
            agent_errors: Whether to replace the grades of runs whose agent raised.
            force: Whether to go on although the agent or the environment has changed.
            max_concurrent: In place of the job's own.
            retries: In place of the job's own.
            budget: US dollars for the whole job, counting what it has already spent.
            token_budget: The same, in tokens.
            stop_early: Whether to stop when every rollout fails in the same way.
            on_run: Is called with each new run, once it is saved.

        Returns:
            This job, with all of its runs.

        Raises:
            ValueError: The job is not stored.
            JobChangedError: The agent, its model or the environment's files differ, and `force` is not set.
            StoreError: The job is running elsewhere, or can't be written.
        """
        work, store = JobWork(self), self._state.store
        if store is None:
            raise ValueError("only a stored job can be resumed; pass store= to run()")
        check_count("max_concurrent", 1 if max_concurrent is None else max_concurrent)
        check_count("retries", retries or 0, least=0)
        limit = Budget(budget, token_budget, self._state.spent)
        base = Scheduler(
            agent, Router.of(runtime), self.id, DEFAULT_MAX_CONCURRENT, Timeouts(), 0, stop_early, limit
        )
        repeats = Repeats(errors, agent_errors)
        with work.running():
            async with store.writing(alone=True) as writer:
                saved, runs, owed = await store.read_owed(writer, base, repeats=repeats, force=force)
                check_resumable(*(batch.settings for batch in owed))
                _warn_of_second_chances(slot for batch in owed for slot in batch.slots)
                self.missing, self.stop_reason = saved.planned - saved.ended, None
                try:
                    for batch in owed:
                        scheduler = _as_saved(base, batch.settings, max_concurrent, retries)
                        execution = await store.reopen(writer, batch, scheduler)
                        keep = work.keeper(runs, on_run)
                        if reason := await execute(writer, execution, keep, has_worked=saved.graded > 0):
                            work.stop(reason)
                            break
                finally:
                    self.runs = [runs[index] for index in sorted(runs)]
        return self


class JobWork:
    """The SDK's own handle on a job, through which it is stored and given runs."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.state = job._state  # noqa: SLF001

    @property
    def identity(self) -> tuple[str, str, int]:
        return self.job.id, self.job.name, self.job.group

    def store_in(self, store: bool | str | os.PathLike[str] | None) -> None:
        """Apply the `store=` of a call."""
        if store is None or (store is True and self.state.store) or (store is False and not self.state.store):
            return
        if store == "" or not isinstance(store, bool | str | os.PathLike):
            raise TypeError(f"store= takes the job's folder, or True for a new one, not {store!r}")
        folder = (
            jobs_folder() / self.job.id if isinstance(store, bool) else Path(store).expanduser().resolve()
        )
        if self.state.store:
            if store is False or folder != self.job.path:
                raise ValueError(f"this job is stored in {self.job.path}, so store= can't be {store!r}")
        elif self.job.runs or self.state.calls:
            raise ValueError("this job has runs that were not stored; pass store= on its first run()")
        else:
            check_unused(folder)
            self.state.store = Store(folder)

    async def add(
        self, tasks: Sequence[Task], group: int, scheduler: Scheduler, on_run: Callable[[Run], None] | None
    ) -> None:
        """Run a batch, and add its runs to the job even if this is cancelled."""
        runs: dict[int, Run] = {}
        keep = self.keeper(runs, on_run)
        self.job.stop_reason = None
        try:
            with self.running():
                if self.state.store is None:
                    self.job.missing += len(tasks) * group
                    queue = SlotQueue(
                        slots_of(tasks, group, 0, scheduler.group_id), may_stop=scheduler.stop_early
                    )
                    self.stop(await scheduler.run(queue, keep, Recorder()))
                    return
                async with self.state.store.writing() as writer:
                    execution = await self.state.store.add(writer, self.identity, tasks, group, scheduler)
                    self.job.missing += len(execution.slots)
                    self.stop(await execute(writer, execution, keep))
        finally:
            self.job.runs.extend(runs[index] for index in sorted(runs))

    def keeper(self, runs: dict[int, Run], on_run: Callable[[Run], None] | None) -> OnEnd:
        """Make the callback that puts each ended run in `runs`."""
        if inspect.iscoroutinefunction(on_run):
            raise TypeError("on_run must be a plain function, since it is not awaited")

        def keep(slot: Slot, run: Run) -> None:
            self.job.missing -= slot.index not in runs
            runs[slot.index] = run
            if on_run:
                on_run(run)

        return keep

    def stop(self, reason: str | None) -> None:
        if reason:
            self.job.stop_reason = reason
            logger.warning("%s stopped early, since %s", self.job.name, reason)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count the job as running during this block."""
        self.state.calls += 1
        self.state.was_running = False
        try:
            yield
        except StoreError as error:
            error.job = self.job
            raise
        finally:
            self.state.calls -= 1


def _as_saved(base: Scheduler, saved: Settings, max_concurrent: int | None, retries: int | None) -> Scheduler:
    budget = base.budget
    if budget.usd is None and budget.tokens is None:
        budget = Budget(saved.get("budget"), saved.get("token_budget"), budget.spent)
    return replace(
        base,
        budget=budget,
        timeouts=Timeouts(**saved["timeouts"]),
        max_concurrent=max_concurrent or saved["max_concurrent"],
        retries=saved["retries"] if retries is None else retries,
        keep_files=saved.get("keep_files", False),
        video=saved.get("video", False),
    )


def _warn_of_second_chances(slots: Iterable[Slot]) -> None:
    if any(slot.failed_attempts and failed_after_agent(slot.failed_attempts[-1]) for slot in slots):
        warn_once(
            "some of these rollouts failed after the agent. If its wrong answers caused that, "
            "running them again inflates the mean, so make the grader give such answers 0"
        )
