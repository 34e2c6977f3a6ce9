"""A container that has been started, as its backend watches it."""

import signal
from abc import ABC, abstractmethod
from dataclasses import dataclass

from hud.eval.containers.images.image import Image

PROCESS_LIMIT = 4096
# The nanoseconds by which the clock that stamps files may be behind.
FILE_CLOCK_LAG = 10_000_000


@dataclass(frozen=True)
class Exit:
    """How a container ended. `code` is None if its backend can't tell."""

    code: int | None
    is_out_of_memory: bool = False
    detail: str = ""

    @property
    def is_past_own_limit(self) -> bool:
        """Whether it ran out of the memory that it was allowed. With no limit, the machine ran out."""
        return self.is_out_of_memory and bool(self.detail)

    @property
    def was_killed(self) -> bool:
        return self.is_out_of_memory or self.code in (None, 128 + signal.SIGKILL, 128 + signal.SIGTERM)

    def __str__(self) -> str:
        if self.is_out_of_memory:
            return f"the container was killed for running out of memory{self.detail}"
        if self.code is None:
            return f"the container was lost: {self.detail}"
        if self.code - 128 in set(signal.Signals):
            return f"the container was killed by {signal.Signals(self.code - 128).name}"
        return f"the container exited with code {self.code}"


class Running(ABC):
    """A container's output and its end."""

    @property
    @abstractmethod
    def exit(self) -> Exit | None:
        """How it ended, once it has."""

    @abstractmethod
    def output(self) -> str:
        """Give the end of its stdout and stderr."""

    @abstractmethod
    async def wait(self, seconds: float | None = None) -> Exit | None:
        """Wait for its end, with all of its output. Give None if it still runs after `seconds`."""

    @abstractmethod
    async def stop(self, seconds: float) -> Exit | None:
        """Send SIGTERM, and wait as `wait` does."""

    @abstractmethod
    async def is_running(self) -> bool:
        """Ask whether it runs, which `exit` may learn only later."""

    @abstractmethod
    async def own_names(self) -> list[str]:
        """Give the host name and the addresses by which it knows itself."""

    @abstractmethod
    async def times(self) -> tuple[int, int]:
        """Give the nanoseconds at which it was made and started. No file that it has changed is older."""

    async def commit(self) -> Image | None:
        """Give an image of its files as they are now, if this backend can make one quickly."""
        return None

    def exit_reason(self) -> str | None:
        return str(self.exit) if self.exit else None
