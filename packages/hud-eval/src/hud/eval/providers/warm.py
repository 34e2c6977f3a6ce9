"""Fresh environments, started before they are needed."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from hud._async.tasks import ManagedContext, join
from hud.eval.common.checks import check_count
from hud.eval.providers.pool import Key, Pool, Pooled
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task


class Warm(Pooled):
    """A provider that keeps environments started ahead of the rollouts. Each serves one, and then ends.

    Args:
        inner: The provider that starts them.
        size: How many spares to keep.
        key: A function of a row. A spare that was started for one row serves another only if their values
            are equal. By default, their `env` and `runtime_config` must be. Give it if `inner` looks at more.

    Raises:
        TypeError: `inner` is not a provider.
        ValueError: `size` is not a positive whole number.
    """

    def __init__(self, inner: Provider, *, size: int, key: Key | None = None) -> None:
        check_count("size", size)
        super().__init__(inner, key)
        self.size = size

    def _new_pool(self) -> Pool:
        return _Spares(self._wrapped, self.size)


class _Spares(Pool):
    def __init__(self, provider: Provider, size: int) -> None:
        super().__init__(provider)
        self._size = size
        self._spares: dict[ManagedContext[Runtime], Hashable] = {}  # the oldest first
        self._ending: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lease(self, task: Task, key: Hashable) -> AsyncIterator[Runtime]:
        held = self._take(key) or self.start(task)
        if len(self._spares) == self._size:  # They are all for other rows, and this kind needs a share.
            self._discard(next(iter(self._spares)))
        while len(self._spares) < self._size:
            self._spares[self.start(task)] = key
        try:
            yield await held.value()
        except BaseException:
            await held.abort()
            raise
        await held.close()

    async def close(self) -> None:
        for held in list(self._spares):
            self._discard(held)
        await join(self._ending)

    def _take(self, key: Hashable) -> ManagedContext[Runtime] | None:
        for held in [held for held, its_key in self._spares.items() if its_key == key]:
            # One that failed or died while it waited says nothing of a start that is made now.
            if held.has_ended or (held.entered and held.entered.exit_reason()):
                self._discard(held)
            else:
                del self._spares[held]
                return held
        return None

    def _discard(self, held: ManagedContext[Runtime]) -> None:
        del self._spares[held]
        self._ending.add(ending := asyncio.create_task(held.abort()))
        ending.add_done_callback(self._ending.discard)
