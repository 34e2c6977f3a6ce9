"""Starting a thing once for all who need it: until its owner closes, or for as long as it has users."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Generic, Self, TypeAlias, TypeVar

from hud._async.deadline import deadlines_paused
from hud._async.tasks import ManagedContext
from hud.eval.common.circumstances import detached_context

logger = logging.getLogger("hud.eval")

T = TypeVar("T")

Start: TypeAlias = Callable[[], AbstractAsyncContextManager[T]]


class Once:
    """Things by key, each started for the first who asks. Nobody's deadline runs while they wait for one.

    A failure is kept too, and raised to all who ask, unless `may_pass` says that it is worth another try.
    """

    def __init__(self, may_pass: Callable[[BaseException], bool] = lambda _: False) -> None:
        self._may_pass = may_pass
        self._started: dict[Hashable, ManagedContext[Any]] = {}

    async def enter(self, key: Hashable, start: Start[T]) -> T:
        """Enter the context manager that `start` makes, and stay in it until `close`."""
        held = self._started.get(key)
        if held is None or (held.error and self._may_pass(held.error)):
            held = self._started[key] = detached_context().run(lambda: ManagedContext(start()))
        with deadlines_paused():
            value: T = await held.value()
        return value

    async def call(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work`, and keep its result. It goes on if the caller is cancelled."""

        @asynccontextmanager
        async def start() -> AsyncIterator[T]:
            yield await work()

        return await self.enter(key, start)

    async def forget(self, key: Hashable) -> bool:
        """End one thing, and return whether there was one."""
        if held := self._started.pop(key, None):
            await held.close()
        return held is not None

    async def close(self) -> None:
        """End everything, the latest first, and stop what is still starting."""
        for held in reversed(list(self._started.values())):
            try:
                await held.close()
            except Exception:  # Raising would throw away a batch's rewards.
                logger.exception("cleaning up after the batch failed")


class RefCounted(Generic[T]):
    """One thing, which the first entry starts and the last exit ends. A pickled copy has not started it."""

    def __init__(self) -> None:
        self._held: ManagedContext[T] | None = None
        self._ending: ManagedContext[T] | None = None
        self._entries = 0
        self._unused = asyncio.Event()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    @property
    def is_entered(self) -> bool:
        return self._held is not None

    @asynccontextmanager
    async def entering(self, start: Start[T]) -> AsyncIterator[T]:
        """Make an entry, which lasts until `exit` unless this block raises."""
        while self._ending and not self._ending.has_ended:  # Two may not be able to exist at once.
            await self._ending.ended()
        if self._held is None:
            self._held, self._unused = detached_context().run(ManagedContext, start()), asyncio.Event()
        held = self._held
        self._entries += 1
        try:
            yield await held.value()
        except BaseException:
            await self.exit()
            raise

    async def exit(self) -> None:
        self._entries -= 1
        if self._entries == 0 and self._held:
            held, self._ending, self._held = self._held, self._held, None
            self._unused.set()
            try:
                await held.close()
            finally:
                if self._ending is held:
                    self._ending = None

    async def until_unused(self) -> None:
        """Wait for the last exit."""
        await self._unused.wait()

    @asynccontextmanager
    async def entered(self, start: Start[T]) -> AsyncIterator[T]:
        """Make an entry that lasts for this block."""
        async with self.entering(start) as value:
            pass
        try:
            yield value
        finally:
            await self.exit()

    async def value(self) -> T:
        assert self._held is not None
        return await self._held.value()

    def or_else(self, other: Start[T]) -> AbstractAsyncContextManager[T]:
        """Use the thing if it is entered, and else `other`. Nothing behind a routing function is."""
        return self._lent() if self._held else other()

    @asynccontextmanager
    async def _lent(self) -> AsyncIterator[T]:
        yield await self.value()
