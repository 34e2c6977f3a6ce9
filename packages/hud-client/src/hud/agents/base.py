"""The base class of agents."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from hud.agents.run import Run
from hud.agents.types import AgentConfig

AgentFunction: TypeAlias = Callable[[Run], Awaitable[object]]


class Agent(ABC):
    """The base class of agents. Any async function of one `Run` is an agent too.

    One instance serves all rollouts at once, so it keeps no state per run.

    Args:
        config: The agent's model, name and time limit, by default `AgentConfig()`.
    """

    def __init__(self, config: AgentConfig | None = None) -> None:
        self.config = config or AgentConfig()

    @abstractmethod
    async def __call__(self, run: Run) -> None:
        """Do one task: read `run.prompt`, work through `run.client`, and set `run.trace.content`."""

    def _check_overrides(self, overrides: Mapping[str, Any]) -> None:  # noqa: B027
        """Raise a `ValueError` for a row's `agent_config` that this agent knows it can't follow."""
