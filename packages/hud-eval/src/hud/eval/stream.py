"""Runs for a consumer that takes them as they finish, such as a trainer."""

import asyncio
import itertools
import logging
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Generic, Self, TypeAlias, TypeVar

from hud._async.tasks import cancel_and_join
from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.eval.job import Job, JobWork
from hud.eval.rollouts.checks import check_row
from hud.eval.scheduling.scheduler import Recorder, Scheduler, Slot, slots_of
from hud.eval.scheduling.slot_queue import OpenSlotQueue
from hud.eval.store.folder import execute
from hud.protocol.errors import Failure
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")

T = TypeVar("T", Run, list[Run])

RowSource: TypeAlias = Iterable[Task] | AsyncIterable[Task]
_SlotsFor: TypeAlias = Callable[[Task], Awaitable[list[Slot]]]


class Stream(Generic[T]):
    """An async iterator of runs, or of groups of them, which `Taskset.stream` makes.

    Leaving its `async with` block cancels the rollouts in progress. It keeps no run that it has yielded.
    """

    def __init__(
        self, job: Job, rows: RowSource, known: list[Task], scheduler: Scheduler, ahead: int, by_group: bool
    ) -> None:
        self._job = job
        self._rows = rows
        self._known = known
        self._scheduler = scheduler
        self._by_group = by_group
        self._room = asyncio.Semaphore(ahead)
        self._unfinished: dict[int, dict[int, Run]] = {}
        self._finished: asyncio.Queue[Any] = asyncio.Queue()
        self._producer: asyncio.Task[None] | None = None
        self._source_error: Exception | None = None
        self._is_entered = False
        self._is_closed = False
        self._lent = 0

    @property
    def job_id(self) -> str:
        """The `job_id` of its runs."""
        return self._job.id

    @property
    def path(self) -> Path | None:
        """The job's folder, if it is stored."""
        return self._job.path

    @property
    def stop_reason(self) -> str | None:
        """Why it ended before its rows did, if it has."""
        return self._job.stop_reason

    async def __aenter__(self) -> Self:
        self._is_entered = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncIterator[T]:
        return self if self._is_entered else self._until_dropped()

    async def __anext__(self) -> T:
        if self._is_closed:
            raise StopAsyncIteration
        if self._producer is None:
            self._producer = asyncio.create_task(self._produce())
            self._producer.add_done_callback(lambda _: self._finished.put_nowait(None))
        # Only now, so that the next rollouts see whatever the consumer did with the last.
        for _ in range(self._lent):
            self._room.release()
        self._lent = 0
        item: T | None = await self._finished.get()
        if item is None:
            self._finished.put_nowait(None)  # For any other task that waits here.
            if not self._is_closed:
                self._is_closed = True
                if not self._producer.cancelled():
                    self._producer.result()
                if self._source_error:
                    raise self._source_error
            raise StopAsyncIteration
        self._lent += self._job.group if self._by_group else 1
        return item

    async def aclose(self) -> None:
        """Cancel the rollouts in progress, and wait for their clean-up."""
        was_closed, self._is_closed = self._is_closed, True
        if self._producer is None:
            return
        await cancel_and_join(self._producer)
        if was_closed:
            return
        if error := self._source_error:  # Only drawing ahead found it, so it must not fail the consumer.
            logger.warning("the stream was left before its source's error was reached: %s", Failure.of(error))
        if not self._producer.cancelled():
            self._producer.result()

    async def _until_dropped(self) -> AsyncIterator[T]:
        """After a `break` from a bare `async for`, the event loop closes this generator."""
        async with self:
            async for item in self:
                yield item

    async def _produce(self) -> None:
        job, work, scheduler = self._job, JobWork(self._job), self._scheduler
        queue: OpenSlotQueue[Slot] = OpenSlotQueue(may_stop=scheduler.stop_early)
        async with AsyncExitStack() as stack:
            stack.enter_context(work.running())
            if store := work.state.store:
                writer = await stack.enter_async_context(store.writing())
                execution = await store.open_ended(writer, work.identity, self._known, scheduler)
                running = execute(writer, execution, self._keep, queue=queue)
                feeding = self._feed(queue, lambda task: store.append(writer, execution, task, job.group))
            else:
                running = scheduler.run(queue, self._keep, Recorder())
                feeding = self._feed(queue, _numbering(job.group))
            feeder = asyncio.create_task(feeding)
            try:
                work.stop(await running)
            finally:
                await cancel_and_join(feeder)
            for first in list(self._unfinished):  # A stop has cut these groups short.
                self._hand_over(first)
            if not feeder.cancelled():
                feeder.result()

    async def _feed(self, queue: OpenSlotQueue[Slot], slots_for: _SlotsFor) -> None:
        rows = _checked(self._rows, self._scheduler.agent)
        try:
            while True:
                for _ in range(self._job.group):
                    await self._room.acquire()
                await queue.until_empty()  # A source that adapts to results is asked as late as can be.
                try:
                    task = await anext(rows)
                except StopAsyncIteration:
                    return
                except Exception as error:  # It comes after the runs of the earlier rows.
                    self._source_error = error
                    return
                queue.add(await slots_for(task))
        finally:
            queue.close()
            await rows.aclose()

    def _keep(self, slot: Slot, run: Run) -> None:
        if not self._by_group:
            self._finished.put_nowait(run)
            return
        members = self._unfinished.setdefault(slot.first_of_group, {})
        members[slot.index] = run
        if len(members) == self._job.group:
            self._hand_over(slot.first_of_group)

    def _hand_over(self, first_of_group: int) -> None:
        members = self._unfinished.pop(first_of_group)
        self._finished.put_nowait([members[index] for index in sorted(members)])


async def _checked(rows: RowSource, agent: AgentFunction) -> AsyncGenerator[Task, None]:
    """Check and copy each row, since a source may change one before all of its group has begun."""

    def copy_of(row: Task) -> Task:
        check_row(row, agent)
        return row.model_copy(deep=True)

    try:
        if isinstance(rows, AsyncIterable):
            async for row in rows:
                yield copy_of(row)
        else:
            for row in rows:
                yield copy_of(row)
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # Otherwise it would pass for the end of the rows.
        raise RuntimeError("something that the stream's source was waiting for was cancelled") from error


def _numbering(group: int) -> _SlotsFor:
    firsts = itertools.count(step=group)

    async def slots_for(task: Task) -> list[Slot]:
        return slots_of([task], group, next(firsts))

    return slots_for
