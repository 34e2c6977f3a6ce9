"""One job's folder, as `Job` uses it to run and to resume."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from hud._secrets import Secrets
from hud.agents.run import Run
from hud.eval.kinds.rows import secrets_in_row
from hud.eval.providers.router import Router
from hud.eval.scheduling.live import listening
from hud.eval.scheduling.scheduler import OnEnd, Scheduler, Slot
from hud.eval.scheduling.slot_queue import SlotQueue
from hud.eval.store import batches, database, row_files
from hud.eval.store.errors import JobChangedError
from hud.eval.store.reader import Overview, Reader
from hud.eval.store.recorder import StoreRecorder
from hud.eval.store.settings import Settings, changes, describe, sources_now, sources_of
from hud.eval.store.sources import SourceWatch
from hud.eval.store.writer import Writer
from hud.protocol.task import Task


@dataclass(frozen=True)
class Execution:
    """One spell of work on a batch's slots."""

    id: int
    batch: int
    slots: list[Slot]
    scheduler: Scheduler
    secrets: Secrets
    sources: SourceWatch


class Store:
    """A job's folder. Calls to `run` that overlap share one writer, which ends with the last of them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # How the command line can make the agent and the provider again.
        self.command: Settings | None = None
        self._writer: Writer | None = None
        self._users = 0

    def __reduce__(self) -> tuple[type["Store"], tuple[Path]]:
        return Store, (self.folder,)

    @asynccontextmanager
    async def writing(self, *, alone: bool = False) -> AsyncIterator[Writer]:
        """Lend the writer. One that is to be `alone` is refused by the lock while there is another."""
        if alone or (self._users and self._writer and self._writer.loop is not asyncio.get_running_loop()):
            writer = Writer(self.folder)
            try:
                yield writer
            finally:
                await writer.close()
        else:
            if not (self._users and self._writer):
                self._writer = Writer(self.folder, after=self._writer)
            writer = self._writer
            self._users += 1
            try:
                yield writer
            finally:
                self._users -= 1
                if not self._users:
                    await writer.close()
        writer.check()

    async def add(
        self,
        writer: Writer,
        job: tuple[str, str, int],
        tasks: Sequence[Task],
        group: int,
        scheduler: Scheduler,
    ) -> Execution:
        """Commit a batch's rows and settings together. `job` is the job's id, name and group."""
        secrets, sources = _secrets(scheduler, tasks), sources_of(scheduler.router, tasks)

        def add(db: sqlite3.Connection) -> Execution:
            batches.open_job(db, self.folder, *job)
            if not writer.polls:
                batches.abandon_running(db)
            batch, slots = batches.add_batch(db, tasks, group, secrets, scheduler.group_id)
            return self._begin(db, batch, slots, scheduler, sources, secrets)

        return await writer.call(add)

    async def open_ended(
        self, writer: Writer, job: tuple[str, str, int], known: Sequence[Task], scheduler: Scheduler
    ) -> Execution:
        """Begin a job of one batch, to which `append` adds rows. `known` are some that it may get."""
        secrets, sources = _secrets(scheduler, ()), sources_of(scheduler.router, known)

        def add(db: sqlite3.Connection) -> Execution:
            batches.open_job(db, self.folder, *job)
            batch, slots = batches.add_batch(db, (), job[2], secrets)
            return self._begin(db, batch, slots, scheduler, sources, secrets)

        return await writer.call(add)

    async def append(self, writer: Writer, execution: Execution, task: Task, group: int) -> list[Slot]:
        secrets = Secrets(secrets_in_row(task), execution.secrets)
        return await writer.call(lambda db: batches.add_rows(db, execution.batch, [task], group, secrets))

    async def read_owed(
        self, writer: Writer, scheduler: Scheduler, *, repeats: batches.Repeats, force: bool
    ) -> tuple[Overview, dict[int, Run], list[batches.Batch]]:
        """Read what is left to run, under the lock, since another process may have run some meanwhile."""
        secrets = _secrets(scheduler, ())

        def read(db: sqlite3.Connection) -> tuple[Overview, dict[int, Run], list[batches.Batch]]:
            database.check_format(db, self.folder)
            database.check_identity(db, self.folder, scheduler.job_id)
            batches.abandon_running(db)
            reader = Reader(db, self.folder)
            vars(scheduler.budget.spent).update(vars(reader.spending()))
            ended: dict[int, Run] = {run.slot: run for run in reader.runs()}
            owed = batches.owed(db, self.folder, ended, repeats, secrets)
            for batch in () if force else owed:
                sources = sources_now(batch.settings, scheduler.router, self.folder)
                in_rows = row_files.row_file_changes(batch.settings.get(row_files.KEY), self.folder)
                if found := [*changes(batch.settings, scheduler.agent, sources), *in_rows]:
                    raise JobChangedError(", and ".join(found))
            return reader.overview(), ended, owed

        return await writer.call(read)

    async def reopen(self, writer: Writer, batch: batches.Batch, scheduler: Scheduler) -> Execution:
        secrets = _secrets(scheduler, (slot.task for slot in batch.slots))
        sources = sources_now(batch.settings, scheduler.router, self.folder)
        earlier = batch.settings.get(row_files.KEY)
        slots = row_files.relocated(batch.slots, earlier, self.folder)
        return await writer.call(
            lambda db: self._begin(db, batch.id, slots, scheduler, sources, secrets, earlier)
        )

    def _begin(
        self,
        db: sqlite3.Connection,
        batch: int,
        slots: list[Slot],
        scheduler: Scheduler,
        sources: list[Path],
        secrets: Secrets,
        earlier_files: Settings | None = None,
    ) -> Execution:
        settings = describe(scheduler, sources, self.command, self.folder)
        settings[row_files.KEY] = row_files.describe_row_files(slots, self.folder, earlier_files)
        watch = SourceWatch(sources, [source["files"] for source in settings["sources"]])
        execution = batches.begin_execution(db, batch, settings, secrets)
        return Execution(execution, batch, slots, scheduler, secrets, watch)


async def execute(
    writer: Writer,
    execution: Execution,
    on_end: OnEnd,
    has_worked: bool = False,
    queue: SlotQueue[Slot] | None = None,
) -> str | None:
    """Run the execution's slots, or those of `queue`, and save each attempt. Gives the reason for a stop."""
    queue = queue or SlotQueue(
        execution.slots, may_stop=execution.scheduler.stop_early, has_worked=has_worked
    )
    recorder = StoreRecorder(writer, execution.id, execution.secrets, execution.sources, execution.scheduler)
    writer.polls.append(recorder.write_progress)
    reason = None
    try:
        async with listening(writer.folder, execution.scheduler.job_id, execution.id, recorder.running):
            reason = await execution.scheduler.run(queue, on_end, recorder)
        return reason
    finally:
        writer.polls.remove(recorder.write_progress)
        writer.submit(lambda db: batches.end_execution(db, execution.id, reason, execution.secrets))


def secrets_of(agent: object, router: Router, tasks: Iterable[Task]) -> Secrets:
    """Find the secrets that a job's files must not hold."""
    in_rows = (it for task in tasks for it in secrets_in_row(task))
    return Secrets(in_rows, Secrets(router.secrets(), Secrets.of(agent=agent)))


def _secrets(scheduler: Scheduler, tasks: Iterable[Task]) -> Secrets:
    return secrets_of(scheduler.agent, scheduler.router, tasks)
