"""Helpers that wait for asyncio tasks to end, so that none outlives its owner.

Users write `finally: await …` and expect it to run. An anyio cancel scope would cancel that wait too, so
users' code runs in asyncio tasks of its own, which are cancelled once and then waited for.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, TypeVar

import anyio

T = TypeVar("T")


async def join(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    """Wait for all to end, even if the caller is cancelled meanwhile; that is raised afterwards."""
    running = [task for task in tasks if not task.done()]
    try:
        for task in running:
            await _end_of(task)
    except asyncio.CancelledError:
        # An anyio scope would cancel each new wait at once, and this would spin.
        with anyio.CancelScope(shield=True):
            while not all(task.done() for task in running):
                with suppress(asyncio.CancelledError):
                    await asyncio.wait(running)
        raise


def _end_of(task: "asyncio.Future[Any]") -> "asyncio.Future[None]":
    """Return a future that is done when the task is. It costs far less than `asyncio.wait([task])`."""
    end: asyncio.Future[None] = task.get_loop().create_future()
    task.add_done_callback(lambda _: None if end.done() else end.set_result(None))
    return end


async def cancel_and_join(*tasks: "asyncio.Future[Any]") -> None:
    """Cancel the tasks, and wait for them to end as `join` does."""
    for task in tasks:
        task.cancel()
    await join(tasks)


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Run a clean-up to its end, even if the caller is cancelled. It must bound its own time."""
    task = asyncio.create_task(work)
    await join([task])
    return task.result()


async def in_thread(work: Callable[[], T]) -> T:
    """Run blocking work to its end even if the caller is cancelled, so that what it uses outlasts it."""
    return await uninterrupted(asyncio.to_thread(work))


class ManagedContext(Generic[T]):
    """A context manager that a task of its own enters and exits, so that any task may open and close it."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._value: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._release = asyncio.Event()
        self._task = asyncio.create_task(self._hold(manager))

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    @property
    def entered(self) -> T | None:
        """What the manager yielded, if it has."""
        return self._value.result() if self._value.done() else None

    @property
    def error(self) -> BaseException | None:
        """What entering or exiting the manager raised, if it has."""
        return self._task.exception() if self._task.done() and not self._task.cancelled() else None

    async def value(self) -> T:
        """Wait for what the manager yields, or raise the error from entering it. Several tasks may wait."""
        if not self._value.done():
            either: list[asyncio.Future[Any]] = [self._value, self._task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._value.done():
            if not self._task.cancelled():
                self._task.result()  # Unlike a `raise`, this doesn't grow the traceback with each caller.
            raise RuntimeError("closed while opening")
        return self._value.result()

    async def ended(self) -> None:
        """Wait until the manager has been exited, or has failed."""
        await asyncio.wait([self._task])

    async def close(self, patience: float | None = None) -> None:
        """Exit the manager and raise what that raises, or stop entering it.

        After `patience` seconds the exit is cancelled, and that is a `TimeoutError`.
        """
        self._release.set()
        if not self._value.done():
            self._task.cancel()
        loop = asyncio.get_running_loop()
        timer = None if patience is None else loop.call_later(patience, self._task.cancel)
        try:
            await join([self._task])
        finally:
            if timer:
                timer.cancel()
        error = self.error
        if self._value.done() and error:
            raise error
        if self._value.done() and self._task.cancelled() and timer and loop.time() >= timer.when():
            raise TimeoutError(f"it did not stop within {patience:g} s")

    async def abort(self) -> None:
        """Exit the manager as a cancellation does, which tells it to hurry. What it raises is dropped."""
        await cancel_and_join(self._task)
        _ = self.error

    async def _hold(self, manager: AbstractAsyncContextManager[T]) -> None:
        async with manager as value:
            self._value.set_result(value)
            await self._release.wait()
