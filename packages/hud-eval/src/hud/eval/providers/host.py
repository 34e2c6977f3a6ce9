"""A place that takes the whole rollout, with its agent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.eval.common.timeouts import Timeouts
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task


@dataclass(frozen=True)
class Host(Runtime, ABC):
    """What a provider yields in place of an address. So it works behind a routing function too."""

    @abstractmethod
    async def play(self, task: Task, agent: AgentFunction, timeouts: Timeouts, run: Run) -> None:
        """Fill in `run` with a reward or an error. An exception is the infrastructure's fault.

        Return as soon as there is a reward. The provider's exit waits for the teardown.
        """
