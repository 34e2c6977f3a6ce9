"""A program that is kept running, wherever that is: waiting for it, and saying how it ended."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from hud._async.tasks import cancel_and_join
from hud._process.output import Tail
from hud.protocol.errors import DaemonError

T = TypeVar("T")

_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.01, 0.05
_EXIT_POLL_SECONDS = 0.002


class Program(ABC):
    """A running program. `name` is what errors call it, and `output` is the end of what it has printed."""

    def __init__(self, name: str, pid: int, output: Tail) -> None:
        self.name = name
        self.pid = pid
        self.output = output

    @abstractmethod
    def poll(self) -> int | None:
        """Give its exit code, or None while it runs. This is up to date even if the event loop is blocked."""

    def check(self) -> None:
        """Raise `DaemonError` if it has ended."""
        if (code := self.poll()) is not None:
            raise self.error(f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}")

    async def wait(self, timeout: float) -> int | None:
        """Wait for its exit code. None if it still runs after `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._until_ended()
        # Asked again, because it may have ended in time while something blocked the event loop.
        return self.poll()

    async def until(self, probe: Callable[[], Awaitable[T | None]], timeout: float = 60) -> T:
        """Repeat `probe` until it gives a value, or raise `DaemonError` if the program ends or time does."""
        probing = asyncio.create_task(_repeat(probe))
        give_up_at = asyncio.get_running_loop().time() + timeout
        try:
            while not (await asyncio.wait([probing], timeout=_POLL_SECONDS))[0]:
                self.check()
                if asyncio.get_running_loop().time() > give_up_at:
                    raise self.error(f"was not ready within {timeout:g} s")
            return probing.result()
        finally:
            await cancel_and_join(probing)

    def error(self, what: str) -> DaemonError:
        """The error which says that the program did `what`, with its last output."""
        if output := self.output.text().rstrip()[-4000:]:
            return DaemonError(f"{self.name} {what}. Its last output:\n{output}")
        return DaemonError(f"{self.name} {what}")

    async def _until_ended(self) -> None:
        while self.poll() is None:
            await asyncio.sleep(_EXIT_POLL_SECONDS)


async def _repeat(probe: Callable[[], Awaitable[T | None]]) -> T:
    pause = _POLL_SECONDS
    while (value := await probe()) is None:
        await asyncio.sleep(pause)
        # A probe may start a process, and so take a processor from the program that it waits for.
        pause = min(pause * 1.1, _LONGEST_POLL_SECONDS)
    return value
