"""Keeping an environment's workspaces to the network rules that a task's client has sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from hud.environment.env import Environment
from hud.environment.internals import internals_of
from hud.environment.networked import sandbox_at
from hud.protocol.errors import INVALID_PARAMS, HudProtocolError, KnownFaultError
from hud.protocol.network import PUBLIC, NetworkPhase, Refusal, Rule

# What lets an agent act as a program would: a shell, a browser and a screen.
_ACTING = ("ssh", "cdp", "rfb")


class NetworkRuleError(KnownFaultError):
    """An environment can't be kept to the network rule that its row has."""

    fault = "environment"


@dataclass(frozen=True)
class Asked:
    """The `network` of `tasks.start`. None leaves a phase to the author.

    Attributes:
        is_kept_outside: Whether the whole server is in a container that keeps the same rules.
    """

    agent: Rule | None = None
    grading: Rule | None = None
    is_kept_outside: bool = False

    @classmethod
    def from_wire(cls, given: Mapping[str, object]) -> Self:
        try:
            agent, grading = (
                None if (it := given.get(key)) is None else Rule.parse(it) for key in ("agent", "grading")
            )
        except ValueError as error:
            raise HudProtocolError(INVALID_PARAMS, str(error)) from None
        return cls(agent, grading, given.get("is_kept_outside") is True)


NOTHING_ASKED = Asked()


class TaskNetwork:
    """The network of one task, from its start to its grade."""

    def __init__(self, env: Environment, asked: Asked) -> None:
        self._env, self._asked = env, asked
        self._others = internals_of(env).task_networks
        self._sandboxes = set(filter(None, (sandbox_at(it.url) for it in env.capabilities)))
        self._refused: list[Refusal] = []

    async def begin(self) -> None:
        """Give the workspaces the task's rules, or raise `NetworkRuleError`."""
        asked = self._asked
        if not asked.is_kept_outside and {asked.agent, asked.grading} - {None, PUBLIC}:
            self._check_capabilities()
        if not self._sandboxes:
            return
        if any(other != asked or asked.agent != asked.grading for other in self._others.values()):
            raise NetworkRuleError(
                "another task is in progress on this server's workspaces, so their network can't change"
            )
        self._others[self] = asked
        for sandbox in self._sandboxes:
            if reason := await sandbox.plan_network(asked.agent, asked.grading, asked.is_kept_outside):
                raise NetworkRuleError(f"the row's network can't be kept: {reason}")
        await self.enter("agent")
        self._refused.clear()  # They are an earlier task's.

    async def enter(self, phase: NetworkPhase) -> None:
        """Go over to a phase's rule."""
        for sandbox in self._sandboxes:
            self._refused += await sandbox.enter_network_phase(phase)

    async def refusals(self) -> list[Refusal]:
        """Give what was refused, once the task has its grade."""
        await self.enter("grading")
        return self._refused

    def end(self) -> None:
        """Let the next task have other rules."""
        self._others.pop(self, None)

    def _check_capabilities(self) -> None:
        for capability in self._env.capabilities:
            if capability.protocol.partition("/")[0] in _ACTING and not sandbox_at(capability.url):
                raise NetworkRuleError(
                    f"the row's network can't be kept: {capability.name!r} is not in a workspace, and has "
                    "its machine's network. Run the environment in a container, with --runtime docker://IMAGE"
                )
