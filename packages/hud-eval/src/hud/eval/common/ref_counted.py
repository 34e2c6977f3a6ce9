"""What a provider keeps from one batch to the next, for as long as it is entered."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import Context
from typing import Generic, Self, TypeVar

from hud._async.tasks import ManagedContext

T = TypeVar("T")


class RefCounted(Generic[T]):
    """The first entry opens it, and the last exit closes it. A copy for another process starts closed."""

    def __init__(self) -> None:
        self._held: ManagedContext[T] | None = None
        self._entries = 0

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    @asynccontextmanager
    async def entering(self, start: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
        """Unless this block raises, the entry lasts until `exit`."""
        # In a context of its own, since it outlives the batch that happened to come first.
        held = self._held = self._held or Context().run(ManagedContext, start())
        self._entries += 1
        try:
            yield await held.value()
        except BaseException:
            await self.exit()
            raise

    async def exit(self) -> None:
        self._entries -= 1
        if self._entries == 0 and self._held:
            held, self._held = self._held, None
            await held.close()

    @property
    def is_entered(self) -> bool:
        return self._held is not None

    async def value(self) -> T:
        assert self._held is not None
        return await self._held.value()

    def or_else(self, other: Callable[[], AbstractAsyncContextManager[T]]) -> AbstractAsyncContextManager[T]:
        """Behind a routing function, nothing has entered the provider."""
        return self._lent() if self._held else other()

    @asynccontextmanager
    async def _lent(self) -> AsyncIterator[T]:
        yield await self.value()
