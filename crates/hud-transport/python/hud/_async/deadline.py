"""Deadlines whose clocks stop while the work only waits for its turn."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Protocol, Self

# Work that ignores its cancellation, or hangs in its clean-up, is cancelled again this often.
_INSIST_SECONDS = 60


class Clock(Protocol):
    """A timer that `deadlines_paused` can stop and start again."""

    def pause(self) -> None: ...
    def resume(self) -> None: ...


_clocks: ContextVar[tuple[Clock, ...]] = ContextVar("hud_clocks", default=())


@contextmanager
def timed_by(clock: Clock) -> Iterator[None]:
    """Have `deadlines_paused` pause `clock`, here and in the tasks started from here."""
    token = _clocks.set((*_clocks.get(), clock))
    try:
        yield
    finally:
        _clocks.reset(token)


@contextmanager
def deadlines_paused() -> Iterator[None]:
    """Stop the clock of every enclosing deadline, so that time in a queue doesn't count against a rollout."""
    clocks = _clocks.get()
    for clock in clocks:
        clock.pause()
    try:
        yield
    finally:
        for clock in clocks:
            clock.resume()


class DeadlinePassedError(TimeoutError):
    """A `Deadline` ran out. A plain `TimeoutError` comes from the work itself."""


class Deadline:
    """A time limit that cancels its block and raises `DeadlinePassedError`. None means no limit."""

    def __init__(self, seconds: float | None, message: str = "timed out") -> None:
        self._message = message
        self._remaining = seconds
        self._timer: asyncio.TimerHandle | None = None
        self._pauses = 1
        self._cancellations = 0

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._cancellations_before = task.cancelling()
        self._token = _clocks.set((*_clocks.get(), self))
        self.resume()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.pause()
        _clocks.reset(self._token)
        for _ in range(self._cancellations):
            self._task.uncancel()
        is_ours = self._cancellations > 0 and self._task.cancelling() <= self._cancellations_before
        # Copies of the context outlive the block, as in cancelled timers, and would keep the task's result.
        del self._task
        if is_ours and isinstance(error, asyncio.CancelledError):
            raise DeadlinePassedError(self._message) from error

    def pause(self) -> None:
        self._pauses += 1
        if self._timer:
            self._remaining = self._timer.when() - self._task.get_loop().time()
            self._timer.cancel()
            self._timer = None

    def resume(self) -> None:
        self._pauses -= 1
        if self._pauses == 0 and self._remaining is not None:
            self._timer = self._task.get_loop().call_later(self._remaining, self._expire)

    def restart(self, seconds: float | None, message: str) -> None:
        """Replace the limit with one that counts from now."""
        self.pause()
        self._remaining, self._message = seconds, message
        self.resume()

    def _expire(self) -> None:
        self._cancellations += 1
        self._task.cancel()
        self._timer = self._task.get_loop().call_later(_INSIST_SECONDS, self._expire)
