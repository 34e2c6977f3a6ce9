"""What a workspace's commands may reach: what its author allowed, or what a task's client asks for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from hud.protocol.network import NONE, PUBLIC, NetworkPhase, Rule
from hud.sandbox.guest import GuestSandbox
from hud.sandbox.network.refusals import Refusals
from hud.sandbox.network.variables import inherited_variables, proxy_variables

if TYPE_CHECKING:
    from hud.sandbox.network.proxy import Proxy


class WorkspaceNetwork:
    """The rules of one workspace.

    A sandbox can't gain or lose the host's network while it runs, so any mix of rules is kept by a proxy.

    Attributes:
        rules: Those of the current task's agent, and of its grading.
        rule: That of the current phase.
    """

    def __init__(self, own: Rule, refusals: Refusals) -> None:
        self.rules = own, own
        self.rule = own
        self.refusals = refusals
        self._proxy: Proxy | None = None

    @property
    def is_the_hosts(self) -> bool:
        """Whether the sandbox shares the host's network."""
        return all(rule == PUBLIC for rule in self.rules)

    @property
    def needs_proxy(self) -> bool:
        """Whether the sandbox reaches anything by way of a proxy."""
        return not self.is_the_hosts and any(rule != NONE for rule in self.rules)

    @property
    def lacks_proxy(self) -> bool:
        """Whether `proxying` is yet to be entered."""
        return self.needs_proxy and self._proxy is None

    async def enter(self, phase: NetworkPhase) -> None:
        """Go over to a phase.

        The processes that the agent left would share a rule for grading, so it waits for a grader's command.
        """
        agent, grading = self.rules
        self.rule, self.refusals.phase = grading if phase == "grading" else agent, phase
        if self._proxy:
            await self._proxy.keep(self.rule if self.rule == agent else NONE)

    async def for_a_command(self) -> dict[str, str]:
        """Put the phase's rule in force, and give the variables that a command needs in order to use it."""
        if self._proxy:
            await self._proxy.keep(self.rule)
        if self.is_the_hosts:
            return inherited_variables()
        return proxy_variables(self.rules) if self.needs_proxy else {}

    @asynccontextmanager
    async def proxying(self, sandbox: GuestSandbox) -> AsyncIterator[None]:
        """Serve the proxy of one of the workspace's backends."""
        from hud.sandbox.network.proxy import serving_proxy

        try:
            async with serving_proxy(sandbox, self.refusals) as self._proxy:
                await self._proxy.keep(self.rule)
                yield
        finally:
            self._proxy = None
