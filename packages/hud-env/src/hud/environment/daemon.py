"""The contract of a program that an environment brings up and publishes."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from hud.protocol.capability import Capability
from hud.protocol.errors import KnownFaultError


class Daemon(Protocol):
    """A program that runs as long as its environment does, and is published as a capability."""

    def running(self) -> AbstractAsyncContextManager[Capability]:
        """Start, yield the capability once it accepts connections, and leave nothing behind."""

    def check(self) -> None:
        """Raise `DaemonError` if it has died. A grade taken without it would not measure the agent."""


@runtime_checkable
class Settling(Protocol):
    """A daemon that may still be acting on the agent's last request when the agent ends."""

    async def settle(self) -> object:
        """Wait, for a bounded time, until a grader would not see half of that."""


@runtime_checkable
class Reporting(Protocol):
    """A daemon that can tell of mishaps which it outlives, and whose fault each was."""

    async def incidents(self) -> Sequence[KnownFaultError]:
        """Give all that there have been since it started, oldest first, with any that has just happened.

        After an `AgentFaultError` the run is graded on what is left, or gets 0 if the grader fails. After one
        of the infrastructure's it is ungraded, unless the agent was at fault too or earned full marks.
        """


class ChangeTracker(Protocol):
    """A recorder of what the agent changed in some files. It never raises, which would cost a reward."""

    async def snapshot(self) -> object:
        """Record the files as they are after a template's setup."""

    async def changes_since(self, snapshot: object) -> str:
        """Return a diff of bounded size. It is called before the grader runs."""
