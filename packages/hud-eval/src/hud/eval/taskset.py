"""Rows, and running an agent on all of them."""

import os
import uuid
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack, overload

from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.environment.env import Environment
from hud.eval.common.checks import check_count
from hud.eval.common.timeouts import DEFAULT_STEP_TIMEOUT, Timeouts
from hud.eval.job import Job
from hud.eval.providers.default import default_provider
from hud.eval.rollouts.checks import check_row
from hud.eval.scheduling.budget import Budget
from hud.eval.scheduling.scheduler import DEFAULT_MAX_CONCURRENT, Scheduler
from hud.eval.stream import RowSource, Stream
from hud.eval.task_files import Rows, read_module, read_rows, write_rows
from hud.protocol.errors import suggest
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task


class _StreamOptions(TypedDict, total=False):
    rows: RowSource | None
    group: int
    max_concurrent: int
    ahead: int | None
    retries: int
    rollout_timeout: float | None
    setup_timeout: float | None
    grade_timeout: float | None
    store: bool | str | os.PathLike[str] | None
    budget: float | None
    token_budget: int | None
    stop_early: bool


class Taskset:
    """Rows in order, each with a slug of its own. `tasks` maps slugs to rows."""

    def __init__(self, name: str | None = None, tasks: Iterable[Task] = ()) -> None:
        if not isinstance(name, str | None):
            raise TypeError("a taskset's name comes first: Taskset('name', tasks)")
        self.name = name or "taskset"
        rows = Rows()
        for position, task in enumerate(tasks):
            if not isinstance(task, Task):
                check_row(task)
            rows.add(task, f"tasks[{position}]")
        self.tasks = {task.slug: task for task in rows.tasks}

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        env: str | os.PathLike[str] | Environment | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Read a `.py`, `.json`, `.jsonl`, `.csv` or `.tsv` file, or a folder.

        The templates of `env`, by default the env.py beside it, give a sheet's columns their types.
        """
        return cls(Path(path).resolve().stem, read_rows(path, env=env, encoding=encoding).tasks)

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
        store: bool | str | os.PathLike[str] | None = None,
        budget: float | None = None,
        token_budget: int | None = None,
        stop_early: bool = True,
        on_run: Callable[[Run], None] | None = None,
    ) -> Job:
        """Run `agent` `group` times on each row, at most `max_concurrent` (30) at once.

        A rollout that fails is a run with an `error`, and `retries` repeats those that infrastructure
        failed. If all fail in the same way, `stop_early` leaves the rest unrun. `store` is a folder to save
        the job in, or True for a new one under `HUD_JOBS_DIR`. `on_run` is told of each run once it has
        ended and is saved. No rollout starts once the job has spent `budget` US dollars or `token_budget`
        tokens. If this call is cancelled, the `job` that was passed in keeps the runs that had ended.
        """
        group = group if group is not None else job.group if job else 1
        max_concurrent = DEFAULT_MAX_CONCURRENT if max_concurrent is None else max_concurrent
        job = job or await Job.start(self.name, group)
        check_count("group", group)
        tasks = list(self)
        for task in tasks:
            check_row(task, agent)
        provider = default_provider(tasks) if runtime is None else runtime
        timeouts = Timeouts(rollout_timeout, setup_timeout, grade_timeout)
        limit = Budget(budget, token_budget, job._spent)
        scheduler = Scheduler(agent, provider, job.id, max_concurrent, timeouts, retries, stop_early, limit)
        job._store_in(store)
        await job._add(tasks, group, scheduler, on_run)
        return job

    @overload
    def stream(
        self,
        agent: AgentFunction,
        runtime: Provider | None = None,
        *,
        by_group: Literal[False] = False,
        **options: Unpack[_StreamOptions],
    ) -> Stream[Run]: ...
    @overload
    def stream(
        self,
        agent: AgentFunction,
        runtime: Provider | None = None,
        *,
        by_group: Literal[True],
        **options: Unpack[_StreamOptions],
    ) -> Stream[list[Run]]: ...
    def stream(
        self,
        agent: AgentFunction,
        runtime: Provider | None = None,
        *,
        by_group: bool = False,
        rows: RowSource | None = None,
        group: int = 1,
        max_concurrent: int = DEFAULT_MAX_CONCURRENT,
        ahead: int | None = None,
        retries: int = 0,
        rollout_timeout: float | None = None,
        setup_timeout: float | None = DEFAULT_STEP_TIMEOUT,
        grade_timeout: float | None = DEFAULT_STEP_TIMEOUT,
        store: bool | str | os.PathLike[str] | None = None,
        budget: float | None = None,
        token_budget: int | None = None,
        stop_early: bool = True,
    ) -> Stream[Any]:
        """Yield each run as it ends, or with `by_group`, each row's `group` runs as a list.

        `rows` is a source to use in place of this taskset's own, which may be lazy, async or endless.
        At most `ahead` rollouts (twice `max_concurrent`) have begun that the consumer is not done with.
        The other options are those of `run`.
        """
        check_count("group", group)
        check_count("max_concurrent", max_concurrent)
        ahead = 2 * max(max_concurrent, group) if ahead is None else ahead
        check_count("ahead, which must hold a whole group,", ahead, least=group)
        if isinstance(rows, Task) or not isinstance(rows, Iterable | AsyncIterable | None):
            raise TypeError(f"rows= takes an iterable of rows, such as a generator, not {rows!r}")
        job = Job(uuid.uuid4().hex, self.name, group=group)
        provider = runtime or (default_provider(self) if rows is None else _default_for_each)
        timeouts = Timeouts(rollout_timeout, setup_timeout, grade_timeout)
        limit = Budget(budget, token_budget)
        scheduler = Scheduler(agent, provider, job.id, max_concurrent, timeouts, retries, stop_early, limit)
        job._store_in(store)
        return Stream(job, self if rows is None else rows, list(self), scheduler, ahead, by_group)


def _default_for_each(task: Task) -> AbstractAsyncContextManager[Runtime]:
    return default_provider([task])(task)


def _as_set(slugs: Iterable[str]) -> set[str]:
    return {slugs} if isinstance(slugs, str) else set(slugs)
