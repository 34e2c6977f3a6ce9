"""Getting rows' images ahead of their rollouts, so that a slow build holds no slot."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from enum import Enum

from hud._async.tasks import cancel_and_join
from hud.eval.kinds.rows import kind_of
from hud.eval.providers.base import prepare_row
from hud.eval.providers.router import Router
from hud.protocol.task import Task

_MOST_AHEAD = 32


class Standing(Enum):
    """Whether a row can start now. If it is too far ahead, so are all that follow it."""

    READY = "ready"
    PREPARING = "preparing"
    TOO_FAR_AHEAD = "too far ahead"


class Readiness:
    """The rows of one batch that are prepared, or are being so. `on_ready` is called as each is."""

    def __init__(self, router: Router, on_ready: Callable[[], None]) -> None:
        self._router, self._on_ready = router, on_ready
        self._preparing: dict[Hashable, asyncio.Task[None]] = {}
        self._ready: set[Hashable] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._preparing)

    def of(self, task: Task) -> Standing:
        """Give a row's standing, and begin to prepare it if there is room."""
        if (
            not (kind := kind_of(task)).is_prepared_ahead
            or (key := kind.environment_key(task)) in self._ready
        ):
            return Standing.READY
        if key not in self._preparing:
            if len(self._preparing) >= _MOST_AHEAD:
                return Standing.TOO_FAR_AHEAD
            self._preparing[key] = asyncio.create_task(self._prepare(key, task))
        return Standing.PREPARING

    async def close(self) -> None:
        """Stop waiting for what is not ready."""
        await cancel_and_join(*self._preparing.values())

    async def _prepare(self, key: Hashable, task: Task) -> None:
        with suppress(Exception):  # The row's rollouts meet the same failure, and record it.
            await prepare_row(self._router.route(task), task)
        self._ready.add(key)
        del self._preparing[key]
        self._on_ready()
