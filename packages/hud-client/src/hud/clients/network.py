"""The client's part in network rules: telling the server of them, and its container of each phase."""

from typing import TYPE_CHECKING, Any

from hud._advice import warn_once
from hud.clients.channel import Channel
from hud.protocol import manifest
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.runtime import SupervisedRuntime

if TYPE_CHECKING:
    from hud.protocol.network import NetworkPhase, Refusal
    from hud.protocol.runtime_config import RuntimeConfig


class ClientNetwork:
    """The rules under which a client starts its tasks."""

    def __init__(self, channel: Channel) -> None:
        runtime = channel.runtime
        self._channel, self._runtime = channel, runtime
        self._keeper = runtime.network if isinstance(runtime, SupervisedRuntime) else None
        self._config = runtime.config
        self._first_phase: NetworkPhase = "agent"

    def use(self, config: "RuntimeConfig | None") -> None:
        """Lay a row's rules over the runtime's own."""
        from hud.protocol.runtime_config import with_network_of

        self._config = with_network_of(config, self._runtime.config) if config else self._runtime.config

    @property
    def agents_rule(self) -> object:
        """The row's or the runtime's rule for the agent, or None if that is left to the environment."""
        return self._config.network if self._config else None

    def stay_in_grading(self) -> None:
        """Note that the next task is a verifier's, which has no agent."""
        self._first_phase = "grading"

    async def start_params(self) -> dict[str, Any]:
        """Give the parameters that the rules add to `tasks.start`, or raise if nothing would keep them."""
        config = self._config
        if not (config and (grading := config.grading_network or config.network)):
            return {}
        agent = config.network if self._first_phase == "agent" else grading
        await self.enter(self._first_phase)
        if manifest.NETWORK in self._channel.manifest.features:
            return {"network": {"agent": agent, "grading": grading, "is_kept_outside": bool(self._keeper)}}
        if self._keeper or (agent in (None, "public") and grading == "public"):
            return {}
        message = "this server is too old to keep the row's network; upgrade it, or run it in a container"
        raise EnvironmentFailedError(Failure("NetworkRuleError", message))

    async def enter(self, phase: "NetworkPhase") -> None:
        """Have the runtime's containers go over to a phase's rule."""
        if self._keeper:
            await self._keeper.enter(phase)

    async def go_on_to_another_turn(self) -> None:
        """Go back to the agent's rule."""
        config = self._config
        if config and config.grading_network not in (None, "none", config.network):
            warn_once(
                "a task has several turns, and its grading_network holds between them, so a process that "
                "the agent leaves may fetch something for its next turn"
            )
        await self.enter("agent")

    async def take_refusals(self) -> "list[Refusal]":
        """Give what the runtime's containers have been refused."""
        return await self._keeper.take_refusals() if self._keeper else []
