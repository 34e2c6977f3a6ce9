"""Input that a caller has given without waiting, and that must be sent at the desktop's pace."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from hud._async.tasks import cancel_and_join
from hud.clients.rfb.messages import RFBError


class Backlog:
    """Runs steps in the order given. While one is paced, a task holds `turn` and the later ones wait."""

    def __init__(self, turn: asyncio.Lock) -> None:
        self._turn = turn
        self._steps: deque[Callable[[], Awaitable[None] | None]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._added = self._settled = 0

    @property
    def sent(self) -> int:
        """How many steps have had their turn."""
        return self._added - len(self._steps)

    @property
    def is_settled(self) -> bool:
        """Whether every step's input is known to have arrived, or has been written off."""
        return self._settled == self._added

    def note_arrival(self, count: int) -> None:
        """Record that the server has handled the first `count` steps."""
        self._settled = max(self._settled, count)

    def write_off(self) -> bool:
        """Give up on the input that was sent and may not have arrived. Return whether there was any."""
        settled, self._settled = self._settled, self.sent
        return settled != self._settled

    def add(self, step: Callable[[], None]) -> None:
        """Run it now, unless others are waiting."""
        self._added += 1
        if self._steps:
            self._steps.append(step)
        else:
            step()

    def add_paced(self, step: Callable[[], Awaitable[None]]) -> None:
        self._added += 1
        if not self._steps:
            self._worker = asyncio.create_task(self._work())
        self._steps.append(step)

    @asynccontextmanager
    async def turn_after(self) -> AsyncIterator[None]:
        """Hold `turn`, once every step has run."""
        while self._worker and not self._worker.done():
            await asyncio.wait([self._worker])
        async with self._turn:
            yield

    async def drop(self) -> None:
        """Stop, and forget the steps that have not run."""
        if self._worker:
            await cancel_and_join(self._worker)

    async def _work(self) -> None:
        try:
            with suppress(RFBError, OSError):  # The link keeps its failure for the next call.
                async with self._turn:
                    while self._steps:
                        if pacing := self._steps[0]():
                            await pacing
                        self._steps.popleft()
        finally:
            self._steps.clear()
