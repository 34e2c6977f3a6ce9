"""Rows, and running an agent on all of them."""

import os
import uuid
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, overload

from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.environment.env import Environment
from hud.eval.common.checks import check_count
from hud.eval.common.timeouts import DEFAULT_STEP_TIMEOUT, Timeouts
from hud.eval.job import Job, JobWork
from hud.eval.providers.router import Router
from hud.eval.rollouts.checks import check_row
from hud.eval.scheduling.budget import Budget
from hud.eval.scheduling.scheduler import DEFAULT_MAX_CONCURRENT, Replays, Scheduler
from hud.eval.stream import RowSource, Stream
from hud.eval.task_files import Rows, read_module, read_rows, stem_of, write_rows
from hud.protocol.errors import suggest
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

S = TypeVar("S")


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
    keep_files: bool
    video: bool


class Taskset:
    """Rows in order, each with a slug of its own.

    Args:
        name: A label, which its jobs take too.
        tasks: The rows. Afterwards, `tasks` maps each slug to its row.

    Raises:
        TypeError: Something in `tasks` is not a `Task`.
    """

    _replays: Replays | None = None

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
        rename: Mapping[str, str | None] | None = None,
        task_env: Sequence[str] = (),
        task_allow: Sequence[str] = (),
    ) -> Self:
        """Read the rows of a file or a folder.

        Args:
            path: A `.py`, `.json`, `.jsonl`, `.csv`, `.tsv` or `.parquet` file, or a folder. A data file of
                text may be gzipped, as in `.jsonl.gz`. The folder may be a Harbor task's, or hold such tasks.
            env: The environment whose templates give the columns of a sheet or a data set their types. By
                default, the env.py beside the file.
            encoding: That of a data file which is not Unicode.
            rename: The argument or field that each of some columns fills, as in `{"problem": "question"}`.
                None leaves a column out.
            task_env: The host's variables that Harbor's tasks may read.
            task_allow: What else they are trusted with, of `"privileged"`, `"capabilities"`, `"devices"`,
                `"host-mounts"` and `"outside-paths"`.

        Raises:
            SourceError: The file is missing, or has a mistake. The message says where.
        """
        rows = read_rows(path, env=env, encoding=encoding, rename=rename)
        if task_env or task_allow:
            from hud.eval.task_files.harbor_rows import grant

            grant(rows, task_env, task_allow)
        return cls(stem_of(Path(path).resolve()), rows.tasks)

    @classmethod
    def from_module(cls, source: str | os.PathLike[str]) -> Self:
        """Import a file or a folder, and take its `tasks`, or else every row that it names."""
        return cls(Path(source).resolve().stem, read_module(source).tasks)

    @classmethod
    def from_api(cls, *args: object, **options: object) -> Self:
        """Raise `NotImplementedError`, since there is no hosted service to load from."""
        raise NotImplementedError(
            "Taskset.from_api belongs to the original HUD SDK's hosted service, which this project does not "
            "provide; save the tasks to a file, and use Taskset.from_file"
        )

    def to_file(self, path: str | os.PathLike[str]) -> Path:
        """Write the rows to a `.json` or `.jsonl` file, and return its path."""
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
        """Each slug, with its row."""
        return iter(self.tasks.items())

    def filter(self, slugs: Iterable[str]) -> Self:
        """Make a taskset of the rows that have these slugs."""
        wanted = _as_set(slugs)
        return type(self)(self.name, (task for slug, task in self.items() if slug in wanted))

    def exclude(self, slugs: Iterable[str]) -> Self:
        """Make a taskset of the rows that have other slugs."""
        return self.filter(self.tasks.keys() - _as_set(slugs))

    def environment_names(self) -> set[str]:
        """The names of the environments that the rows use."""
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
        keep_files: bool = False,
        video: bool = False,
    ) -> Job:
        """Run an agent on every row. A rollout that fails is not raised: it is a run with an `error`.

        Args:
            agent: An async callable of one run.
            runtime: The provider that starts the environments. By default, a row runs in the containers that
                it names, or else in a process of the file that declares its template.
            group: The rollouts of each row. By default, the job's, or 1.
            max_concurrent: The most rollouts at once. By default, 30.
            job: A job to add the runs to. If this call is cancelled, it keeps those that had ended.
            rollout_timeout: The seconds after which a whole rollout is stopped, and left ungraded.
            retries: How many times to repeat a rollout that infrastructure failed.
            setup_timeout: The seconds that a template may take to yield its prompt.
            grade_timeout: The seconds that a grader may take.
            store: A folder to save the job in, or True for a new one under `HUD_JOBS_DIR`.
            budget: No rollout starts once the job has spent this many US dollars.
            token_budget: The same, in tokens.
            stop_early: Whether to leave the rest unrun when every rollout fails in the same way.
            on_run: Is called with each run, once it has ended and is saved.
            keep_files: Whether to store each rollout's files, for `hud regrade`. The job is then stored.
            video: Whether to record each rollout's desktop or page. The job is then stored.

        Returns:
            The job.

        Raises:
            TypeError: The agent or the provider is not one.
            ValueError: A row or an option is mistaken. Nothing has run.
            StoreError: The job's folder is taken, or can't be written.
        """
        group = group if group is not None else job.group if job else 1
        max_concurrent = DEFAULT_MAX_CONCURRENT if max_concurrent is None else max_concurrent
        job = job or await Job.start(self.name, group)
        check_count("group", group)
        tasks = list(self)
        for task in tasks:
            check_row(task, agent)
        router, work = Router.of(runtime, tasks), JobWork(job)
        timeouts = Timeouts(rollout_timeout, setup_timeout, grade_timeout)
        limit = Budget(budget, token_budget, work.state.spent)
        scheduler = Scheduler(
            agent,
            router,
            job.id,
            max_concurrent,
            timeouts,
            retries,
            stop_early,
            limit,
            keep_files,
            self._replays,
            video,
        )
        work.store_in(_store_for(store, scheduler))
        await work.add(tasks, group, scheduler, on_run)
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
        keep_files: bool = False,
        video: bool = False,
    ) -> Stream[Any]:
        """Run an agent on rows, and yield each run as it ends. The options not listed are those of `run`.

        Args:
            by_group: Whether to yield each row's `group` runs together, as a list.
            rows: A source to use in place of this taskset's rows. It may be lazy, async or endless.
            ahead: The most rollouts that have begun and that the consumer is not done with. By default, twice
                `max_concurrent`.

        Returns:
            A stream, which starts when it is first iterated.
        """
        check_count("group", group)
        check_count("max_concurrent", max_concurrent)
        ahead = 2 * max(max_concurrent, group) if ahead is None else ahead
        check_count("ahead, which must hold a whole group,", ahead, least=group)
        if isinstance(rows, Task) or not isinstance(rows, Iterable | AsyncIterable | None):
            raise TypeError(f"rows= takes an iterable of rows, such as a generator, not {rows!r}")
        job = Job(uuid.uuid4().hex, self.name, group=group)
        router = Router.of(runtime, self if rows is None else ())
        timeouts = Timeouts(rollout_timeout, setup_timeout, grade_timeout)
        limit = Budget(budget, token_budget)
        scheduler = Scheduler(
            agent,
            router,
            job.id,
            max_concurrent,
            timeouts,
            retries,
            stop_early,
            limit,
            keep_files,
            video=video,
        )
        JobWork(job).store_in(_store_for(store, scheduler))
        return Stream(job, self if rows is None else rows, list(self), scheduler, ahead, by_group)


def _store_for(store: S, plan: Scheduler) -> S | bool:
    option = "keep_files" if plan.keep_files else "video" if plan.video else None
    if option and store is False:
        raise ValueError(f"{option} stores files in the job's folder, so store= can't be False")
    return True if option and store is None else store


def _as_set(slugs: Iterable[str]) -> set[str]:
    return {slugs} if isinstance(slugs, str) else set(slugs)
