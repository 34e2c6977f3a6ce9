"""The running workspaces whose network a task can set, however their capabilities were published."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from hud.protocol.network import NetworkPhase, Refusal, Rule


class Networked(Protocol):
    """A sandbox whose network can follow a task's rules."""

    async def plan_network(
        self, agent: Rule | None, grading: Rule | None, is_kept_outside: bool
    ) -> str | None:
        """Get ready for a task's rules, or say why it can't keep them. None stands for its author's."""

    async def enter_network_phase(self, phase: NetworkPhase) -> list[Refusal]:
        """Go over to a phase's rule, and give what was refused since the last call."""


_BY_URL: dict[str, Networked] = {}


@contextmanager
def reached_at(url: str, sandbox: Networked) -> Iterator[None]:
    """Note that a capability with this URL leads into the sandbox, for the length of the block."""
    _BY_URL[url] = sandbox
    try:
        yield
    finally:
        if _BY_URL.get(url) is sandbox:
            del _BY_URL[url]


def sandbox_at(url: str) -> Networked | None:
    """Give the sandbox that a capability leads into, if it is one of this process's workspaces."""
    return _BY_URL.get(url)
