"""Rows, and running an agent on all of them."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.eval.checks import check_agent, check_count, check_provider, check_row
from hud.eval.job import Job
from hud.eval.runtime.default import default_provider
from hud.eval.scheduler import Scheduler, Slot
from hud.eval.task_files import read_module, read_rows, write_rows
from hud.eval.timeouts import DEFAULT_STEP_TIMEOUT, Timeouts
from hud.protocol.errors import suggest
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

DEFAULT_MAX_CONCURRENT = 30


class Taskset:
    """Rows in order, each with a slug of its own. `tasks` maps slugs to rows."""

    def __init__(self, name: str | None = None, tasks: Iterable[Task] = ()) -> None:
        if not isinstance(name, str | None):
            raise TypeError("a taskset's name comes first: Taskset('name', tasks)")
        self.name = name or "taskset"
        self.tasks: dict[str, Task] = {}
        for task in tasks:
            if not isinstance(task, Task):
                check_row(task)
            if task.slug in self.tasks:
                raise ValueError(
                    f"two rows have the slug {task.slug!r}; use group= to repeat a task, or set slug"
                )
            self.tasks[task.slug] = task

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a `.py`, `.json` or `.jsonl` file, or a folder of Python."""
        return cls(Path(path).resolve().stem, read_rows(path).tasks)

    @classmethod
    def from_module(cls, source: str | os.PathLike[str]) -> Self:
        """Import a file or a folder, and take its `tasks`, or else every row that it names."""
        return cls(Path(source).resolve().stem, read_module(source).tasks)

    def to_file(self, path: str | os.PathLike[str]) -> Path:
        """Write a `.json` or `.jsonl` file."""
        return write_rows(Path(path), self)

    def __repr__(self) -> str:
        return f"<Taskset {self.name!r} of {len(self)} rows>"

    def __len__(self) -> int:
        return len(self.tasks)

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks.values())

    def __contains__(self, item: object) -> bool:
        return item in self.tasks if isinstance(item, str) else item in self.tasks.values()

    def __getitem__(self, slug: str) -> Task:
        if slug not in self.tasks:
            raise KeyError(f"no task {slug!r}; {suggest(slug, self.tasks)}")
        return self.tasks[slug]

    def items(self) -> Iterator[tuple[str, Task]]:
        return iter(self.tasks.items())

    def filter(self, slugs: Iterable[str]) -> Self:
        wanted = _as_set(slugs)
        return type(self)(self.name, (task for slug, task in self.items() if slug in wanted))

    def exclude(self, slugs: Iterable[str]) -> Self:
        return self.filter(self.tasks.keys() - _as_set(slugs))

    def environment_names(self) -> set[str]:
        return {task.env for task in self}

    async def run(
        self,
        agent: AgentFunction,
        runtime: Provider | None = None,
        group: int | None = None,
        max_concurrent: int | None = None,
        job: Job | None = None,
        rollout_timeout: float | None = None,
        *,
        retries: int = 0,
        setup_timeout: float | None = DEFAULT_STEP_TIMEOUT,
        grade_timeout: float | None = DEFAULT_STEP_TIMEOUT,
        on_run: Callable[[Run], None] | None = None,
    ) -> Job:
        """Run `agent` `group` times on each row, at most `max_concurrent` (30) at once.

        A rollout that fails is a run with an `error`, and `retries` repeats those that infrastructure
        failed. `on_run` is told of each run as it ends. If this call is cancelled, the `job` that was
        passed in keeps the runs that had ended.
        """
        group = group if group is not None else job.group if job else 1
        max_concurrent = DEFAULT_MAX_CONCURRENT if max_concurrent is None else max_concurrent
        check_count("group", group)
        check_count("max_concurrent", max_concurrent)
        check_count("retries", retries, least=0)
        check_agent(agent)
        tasks = list(self)
        for task in tasks:
            check_row(task)
        check_provider(provider := default_provider(tasks) if runtime is None else runtime)
        timeouts = Timeouts(rollout_timeout, setup_timeout, grade_timeout)

        job = job or await Job.start(self.name, group)
        runs: dict[int, Run] = {}

        def keep(slot: Slot, run: Run) -> None:
            runs[slot.index] = run
            if on_run:
                on_run(run)

        try:
            await Scheduler(agent, provider, job.id, max_concurrent, timeouts, retries).run(
                _slots(tasks, group), keep
            )
        finally:
            job.runs.extend(runs[index] for index in sorted(runs))
        return job


def _slots(tasks: list[Task], group: int) -> Iterator[Slot]:
    for position, task in enumerate(tasks):
        group_id = uuid.uuid4().hex
        for member in range(group):
            yield Slot(position * group + member, task, group_id)


def _as_set(slugs: Iterable[str]) -> set[str]:
    return {slugs} if isinstance(slugs, str) else set(slugs)
