"""The runs of an evaluation."""

import gc
import inspect
import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.eval.analysis.summary import Summary
from hud.eval.common.checks import check_count
from hud.eval.common.timeouts import Timeouts
from hud.eval.providers.default import named_place
from hud.eval.scheduling.budget import Budget, Spent
from hud.eval.scheduling.scheduler import DEFAULT_MAX_CONCURRENT, OnEnd, Recorder, Scheduler, Slot, slots_of
from hud.eval.scheduling.slot_queue import SlotQueue
from hud.eval.store.batches import Repeats, check_unused
from hud.eval.store.errors import StoreError
from hud.eval.store.folder import Store, execute
from hud.eval.store.location import find_job, jobs_folder
from hud.eval.store.reader import Status, reading, status_of
from hud.eval.store.settings import Settings
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")


@dataclass
class Job:
    """`runs` go task by task, in the taskset's order. Passing a job to `run` adds to it.

    `missing` counts the rollouts that were asked for and have no run. `stop_reason` explains an early stop.
    """

    id: str
    name: str
    runs: list[Run] = field(default_factory=list, repr=False)
    group: int = 1
    missing: int = field(default=0, init=False)
    stop_reason: str | None = field(default=None, init=False)
    _store: Store | None = field(default=None, init=False, repr=False, compare=False)
    _spent: Spent = field(default_factory=Spent, init=False, repr=False, compare=False)
    _calls: int = field(default=0, init=False, repr=False, compare=False)
    _was_running: bool = field(default=False, init=False, repr=False, compare=False)

    @classmethod
    async def start(cls, name: str, group: int = 1) -> Self:
        check_count("group", group)
        return cls(uuid.uuid4().hex, name, group=group)

    @classmethod
    def load(cls, job: str | os.PathLike[str]) -> Self:
        """Read a stored job as it is now, by its folder, its id or the start of that, or `"latest"`."""
        with reading(folder := find_job(job)) as reader, _collector_paused():
            saved = reader.overview()
            loaded = cls(saved.id, saved.name, list(reader.runs()), saved.group)
            loaded._spent = reader.spending()
        loaded.missing, loaded.stop_reason = saved.planned - saved.ended, saved.stop_reason
        loaded._store, loaded._was_running = Store(folder), saved.status == "running"
        return loaded

    @property
    def path(self) -> Path | None:
        """The job's folder, if it is stored."""
        return self._store.folder if self._store else None

    @property
    def status(self) -> Status:
        return "running" if self._calls or self._was_running else status_of(self.missing, self.stop_reason)

    @property
    def results(self) -> dict[str, list[Run]]:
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
        return Summary.of(self.runs)

    async def resume(
        self,
        agent: AgentFunction,
        runtime: Provider = named_place,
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
        """Run the rollouts that a stored job lacks, and with `errors`, the ungraded ones again.

        `agent_errors` also replaces the grades of runs whose agent raised. The rows and limits are those
        that were saved, and a budget counts what the job has already spent. Another agent or model, or
        changed files in the environment, raise `JobChangedError` unless `force` is set.
        """
        if self._store is None:
            raise ValueError("only a stored job can be resumed; pass store= to run()")
        check_count("max_concurrent", 1 if max_concurrent is None else max_concurrent)
        check_count("retries", retries or 0, least=0)
        limit = Budget(budget, token_budget, self._spent)
        base = Scheduler(agent, runtime, self.id, DEFAULT_MAX_CONCURRENT, Timeouts(), 0, stop_early, limit)
        repeats = Repeats(errors, agent_errors)
        with self._running():
            async with self._store.writing(alone=True) as writer:
                saved, runs, owed = await self._store.read_owed(writer, base, repeats=repeats, force=force)
                self.missing, self.stop_reason = saved.planned - saved.ended, None
                try:
                    for batch in owed:
                        scheduler = _as_saved(base, batch.settings, max_concurrent, retries)
                        execution = await self._store.reopen(writer, batch, scheduler)
                        keep = self._keeper(runs, on_run)
                        if reason := await execute(writer, execution, keep, has_worked=saved.graded > 0):
                            self._stop(reason)
                            break
                finally:
                    self.runs = [runs[index] for index in sorted(runs)]
        return self

    @property
    def _identity(self) -> tuple[str, str, int]:
        return self.id, self.name, self.group

    def _store_in(self, store: bool | str | os.PathLike[str] | None) -> None:
        if store is None or (store is True and self._store) or (store is False and not self._store):
            return
        if store == "" or not isinstance(store, bool | str | os.PathLike):
            raise TypeError(f"store= takes the job's folder, or True for a new one, not {store!r}")
        folder = jobs_folder() / self.id if isinstance(store, bool) else Path(store).expanduser().resolve()
        if self._store:
            if store is False or folder != self.path:
                raise ValueError(f"this job is stored in {self.path}, so store= can't be {store!r}")
        elif self.runs or self._calls:
            raise ValueError("this job has runs that were not stored; pass store= on its first run()")
        else:
            check_unused(folder)
            self._store = Store(folder)

    async def _add(
        self, tasks: Sequence[Task], group: int, scheduler: Scheduler, on_run: Callable[[Run], None] | None
    ) -> None:
        runs: dict[int, Run] = {}
        keep = self._keeper(runs, on_run)
        self.stop_reason = None
        try:
            with self._running():
                if self._store is None:
                    self.missing += len(tasks) * group
                    queue = SlotQueue(slots_of(tasks, group), may_stop=scheduler.stop_early)
                    self._stop(await scheduler.run(queue, keep, Recorder()))
                    return
                async with self._store.writing() as writer:
                    execution = await self._store.add(writer, self._identity, tasks, group, scheduler)
                    self.missing += len(execution.slots)
                    self._stop(await execute(writer, execution, keep))
        finally:
            self.runs.extend(runs[index] for index in sorted(runs))

    def _keeper(self, runs: dict[int, Run], on_run: Callable[[Run], None] | None) -> OnEnd:
        if inspect.iscoroutinefunction(on_run):
            raise TypeError("on_run must be a plain function, since it is not awaited")

        def keep(slot: Slot, run: Run) -> None:
            self.missing -= slot.index not in runs
            runs[slot.index] = run
            if on_run:
                on_run(run)

        return keep

    def _stop(self, reason: str | None) -> None:
        if reason:
            self.stop_reason = reason
            logger.warning("%s stopped early, since %s", self.name, reason)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._calls += 1
        self._was_running = False
        try:
            yield
        except StoreError as error:
            error.job = self
            raise
        finally:
            self._calls -= 1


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
    )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes no garbage, and looking for some would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
