"""A rollout that begins by repeating an earlier one, as a branch or in order to be graded again."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from hud.agents.run import Run
from hud.agents.session import TaskSession
from hud.eval.providers.router import Router
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task


class Replay(ABC):
    """What one attempt repeats. Its methods raise `ReplayError` if that can't be done faithfully."""

    async def prepare(self, run: Run) -> None:  # noqa: B027
        """Do what can be done before its environment is started."""

    def start(self, task: Task, router: Router) -> AbstractAsyncContextManager[Runtime]:
        """Start the row's environment."""
        return router(task)

    @abstractmethod
    async def begin_turn(self, run: Run, session: TaskSession) -> bool:
        """Repeat what was done in the turn that the task is at. Say whether that has answered it."""
