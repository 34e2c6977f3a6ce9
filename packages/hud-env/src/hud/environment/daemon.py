"""The contract of a program that an environment brings up and publishes."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from hud.protocol.capability import Capability


class DaemonError(RuntimeError):
    """A daemon failed to start, or died. The message names it and shows its output."""


class Daemon(Protocol):
    def running(self) -> AbstractAsyncContextManager[Capability]:
        """Start, yield the capability once it accepts connections, and leave nothing behind."""

    def check(self) -> None:
        """Raise `DaemonError` if it has died. A grade taken without it would not measure the agent."""


class ChangeTracker(Protocol):
    """Shows what the agent changed in some files. It never raises, which would cost a reward."""

    async def snapshot(self) -> object:
        """Taken after a template's setup."""

    async def changes_since(self, snapshot: object) -> str:
        """A diff of bounded size, taken before the grader runs."""
