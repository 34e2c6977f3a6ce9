"""What takes a rollout from its start to its grade: this process, or a worker elsewhere."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.eval.common.timeouts import Timeouts
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task


class Executor(ABC):
    """Runs one rollout: connects to its environment, starts the task, runs the agent, and grades."""

    # Whether that happens in another process, out of the reach of this one's viewer and scheduler.
    is_remote: ClassVar[bool]

    @abstractmethod
    async def execute(self, task: Task, agent: AgentFunction, timeouts: Timeouts, run: Run) -> None:
        """Give `run` a reward or an error, or else raise.

        It returns as soon as there is a reward, so that the reward is saved before any clean-up.
        """

    async def finish(self) -> None:  # noqa: B027
        """Clean up after a task that was graded. The provider's exit follows."""


@dataclass(frozen=True)
class HandOver(Runtime):
    """What a provider yields to have `executor` take the whole rollout, with its agent.

    It is a `Runtime` only so that it can pass through a user's routing function or wrapper.
    """

    executor: Executor = field(kw_only=True, repr=False)
