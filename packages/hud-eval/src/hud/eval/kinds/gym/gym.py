"""What a started gym offers to the template that all gyms share."""

from collections.abc import Sequence
from typing import Any, Protocol

from hud.environment.saving import Savable
from hud.eval.containers.attached import AttachedContainer
from hud.protocol.capability import Capability
from hud.protocol.errors import KnownFaultError
from hud.protocol.gym import Call


class Gym(Protocol):
    """A started gym of any kind."""

    @property
    def capabilities(self) -> Sequence[Capability]:
        """What the agent is given."""

    @property
    def containers(self) -> Sequence[AttachedContainer]:
        """Its containers. Errors show their output, and losing one is a fault of the infrastructure."""

    @property
    def savable(self) -> Savable | None:
        """Its container as a sandbox whose files can be saved, if its agent has a shell there."""

    async def incidents(self) -> Sequence[KnownFaultError]:
        """Give its mishaps so far, as a `Reporting` daemon does."""

    async def set_up(self, call: Call) -> None:
        """Make one of the row's setup calls."""

    async def begin(self) -> None:
        """Do what must come after the setup and before the agent."""

    async def settle(self) -> None:
        """Wait, for a bounded time, until the agent's last input has had its effect."""

    async def evaluate(self, call: Call, answer: Any) -> object:
        """Make one of the row's evaluation calls, which gives a number, a bool, or a dict with `score`."""
