"""Input that a caller has given without waiting, and that must be sent at the desktop's pace."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from hud._async.tasks import cancel_and_join
from hud.clients.rfb.messages import RFBError


class Backlog:
    """Runs steps in the order given. While one is paced, a task holds `turn` and the later ones wait."""

    def __init__(self, turn: asyncio.Lock) -> None:
        self._turn = turn
        self._steps: deque[Callable[[], Awaitable[None] | None]] = deque()
        self._worker: asyncio.Task[None] | None = None

    def add(self, step: Callable[[], None]) -> None:
        """Run it now, unless others are waiting."""
        if self._steps:
            self._steps.append(step)
        else:
            step()

    def add_paced(self, step: Callable[[], Awaitable[None]]) -> None:
        if not self._steps:
            self._worker = asyncio.create_task(self._work())
        self._steps.append(step)

    async def wait(self) -> None:
        """Return once every step has run."""
        while self._worker and not self._worker.done():
            await asyncio.wait([self._worker])

    async def close(self) -> None:
        if self._worker:
            await cancel_and_join(self._worker)

    async def _work(self) -> None:
        try:
            with suppress(RFBError):  # The link keeps its failure for the next call.
                async with self._turn:
                    while self._steps:
                        if pacing := self._steps[0]():
                            await pacing
                        self._steps.popleft()
        finally:
            self._steps.clear()
