"""One substrate for many rollouts."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from hud._async.deadline import deadlines_paused
from hud._async.tasks import ManagedContext, join
from hud.clients.heartbeat import is_alive
from hud.eval.common.checks import check_count
from hud.eval.common.errors import Abandoned
from hud.eval.providers.pool import Key, Pool, Pooled
from hud.protocol.errors import DaemonError
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")

# For this long after a rollout has ended well, its substrate is lent without a ping.
_TRUST_SECONDS = 1


class Shared(Pooled):
    """Lends one substrate to `width` rollouts at a time, while the rest wait. If it dies, it is replaced.

    They share its process, tools and workspaces. Rows that differ in `env` or `runtime_config`, or in the
    value of `key` if that is given, get a substrate each.
    """

    def __init__(self, inner: Provider, *, width: int, key: Key | None = None) -> None:
        check_count("width", width)
        super().__init__(inner, key)
        self.width = width

    def _new_pool(self) -> Pool:
        return _Lender(self.inner, self.width)


@dataclass(eq=False)
class _Substrate:
    held: ManagedContext[Runtime]
    users: int = 0
    # None until a rollout has ended on it: before that, it may not be listening yet.
    trusted_until: float | None = None


class _Lender(Pool):
    def __init__(self, provider: Provider, width: int) -> None:
        super().__init__(provider)
        self._seats: dict[Hashable, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(width))
        self._current: dict[Hashable, _Substrate] = {}
        self._ending: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lease(self, task: Task, key: Hashable) -> AsyncIterator[Runtime]:
        with deadlines_paused():
            await self._seats[key].acquire()
        try:
            substrate = await self._live_substrate(task, key)
            substrate.users += 1
            try:
                yield await substrate.held.value()
                substrate.trusted_until = time.monotonic() + _TRUST_SECONDS
            except BaseException as error:
                if substrate.held.entered:
                    substrate.trusted_until = 0
                if isinstance(error, Abandoned) and error.error and error.error.type == DaemonError.__name__:
                    self._retire(key, substrate)
                raise
            finally:
                substrate.users -= 1
                self._end_if_unused(key, substrate)
        finally:
            self._seats[key].release()

    async def close(self) -> None:
        for key, substrate in list(self._current.items()):
            del self._current[key]
            self._end_if_unused(key, substrate, is_sound=not _has_died(substrate))
        await join(self._ending)

    async def _live_substrate(self, task: Task, key: Hashable) -> _Substrate:
        while substrate := self._current.get(key):
            if not await _works(substrate):
                self._retire(key, substrate)
            elif self._current.get(key) is substrate:
                return substrate
        self._current[key] = _Substrate(self.start(task))
        return self._current[key]

    def _retire(self, key: Hashable, substrate: _Substrate) -> None:
        """Rollouts that are on it may yet finish there."""
        if self._current.get(key) is substrate:
            del self._current[key]
            self._end_if_unused(key, substrate)

    def _end_if_unused(self, key: Hashable, substrate: _Substrate, *, is_sound: bool = False) -> None:
        if substrate.users == 0 and self._current.get(key) is not substrate:
            ending = asyncio.create_task(_close(substrate.held) if is_sound else substrate.held.abort())
            self._ending.add(ending)
            ending.add_done_callback(self._ending.discard)


def _has_died(substrate: _Substrate) -> bool:
    place = substrate.held.entered
    return bool(substrate.held.has_ended or (place and place.exit_reason()))


async def _works(substrate: _Substrate) -> bool:
    place, trusted_until = substrate.held.entered, substrate.trusted_until
    if _has_died(substrate):
        return False
    return place is None or trusted_until is None or time.monotonic() < trusted_until or await is_alive(place)


async def _close(held: ManagedContext[Runtime]) -> None:
    try:
        await held.close()
    except Exception:  # No one run is there to report it.
        logger.exception("a shared environment failed to clean up")
