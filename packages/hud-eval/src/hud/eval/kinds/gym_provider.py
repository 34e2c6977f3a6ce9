"""The provider of gyms' rows: containers on an engine, and an environment in this process to drive them.

So a gym's rollout is like any other, and graders and tokens stay out of the agent's container.
"""

import asyncio
import secrets
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join
from hud.environment.env import Environment
from hud.environment.serving.server import Server, bind
from hud.eval.common.errors import UnsupportedConfigError
from hud.eval.docker.api.errors import ContainerLostError
from hud.eval.docker.sandbox import AttachedContainer
from hud.eval.kinds import web_gym
from hud.eval.kinds.gym import custom
from hud.eval.kinds.gym.gym import Gym
from hud.eval.kinds.gym.images import authors_fault, check_gym
from hud.eval.kinds.gym.scoring import grade_of
from hud.protocol.gym import BROWSER, GYM_ENV, GYM_TEMPLATE, GymRow
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task, is_gym_row

T = TypeVar("T")

_NO_EVALUATE = "the row has no evaluate, so there is nothing to grade it by"


def check_row(task: Task) -> None:
    """Raise `ValueError` for what every rollout of the row would fail on."""
    row, config = GymRow.model_validate(task.args), task.runtime_config
    if config and (config.image or config.compose):
        raise UnsupportedConfigError(
            f"{task.slug} runs its gym's image, so its runtime_config can't name one"
        )
    if task.verifier and is_gym_row(task.verifier):
        raise ValueError(f"the verifier of {task.slug} is a gym's row too; add its evaluate to the row's own")
    for gym in row.images:
        check_gym(gym)
    if row.gym == BROWSER:
        web_gym.check_row(row)
    if not row.evaluate:
        warn_once("a gym's row that has no evaluate is run, but left ungraded")


@asynccontextmanager
async def place_gym(task: Task) -> AsyncIterator[Runtime]:
    with authors_fault():
        check_row(task)
    row, token = GymRow.model_validate(task.args), secrets.token_hex(16)
    async with (web_gym.open_gym if row.gym == BROWSER else custom.open_gym)(row, task) as gym:
        served = _Served(gym, row)
        async with await bind(served.env, token=token) as server:
            served.server = server
            watchers = [asyncio.create_task(served.watch(box)) for box in gym.containers]
            try:
                yield _Place(served.url, {"token": token}, served=served)
            finally:
                await cancel_and_join(*watchers)


class _Served:
    server: Server

    def __init__(self, gym: Gym, row: GymRow) -> None:
        self.gym = gym
        self.loss: ContainerLostError | None = None
        self.env = Environment(GYM_ENV, capabilities=gym.capabilities)

        @self.env.template(id=GYM_TEMPLATE)
        async def play(**args: Any) -> AsyncGenerator[Any, Any]:
            for call in row.setup:
                await self._unless_lost(gym.set_up(call))
            answer = yield row.prompt
            if not row.evaluate:
                raise ValueError(_NO_EVALUATE)
            await self._unless_lost(gym.settle())
            yield grade_of(
                [
                    (call.function, await self._unless_lost(gym.evaluate(call, answer)))
                    for call in row.evaluate
                ]
            )

    @property
    def url(self) -> str:
        return f"tcp://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

    async def watch(self, box: AttachedContainer) -> None:
        self._give_up(await box.lost())

    def _give_up(self, loss: ContainerLostError) -> None:
        """To the rollout this is a lost environment, which is the infrastructure's fault and is retried."""
        self.loss = self.loss or loss
        self.server.close()

    async def _unless_lost(self, step: Awaitable[T]) -> T:
        try:
            return await step
        except ContainerLostError as loss:
            # A reply would blame the author's code. Closing the server cancels this wait.
            self._give_up(loss)
            await asyncio.Event().wait()
            raise


@dataclass(frozen=True)
class _Place(Runtime):
    served: _Served = field(kw_only=True, repr=False, compare=False)

    def output(self) -> str:
        boxes = [box for box in self.served.gym.containers if box.output().strip()]
        if len(self.served.gym.containers) == 1:
            return "".join(box.output() for box in boxes)
        return "\n".join(f"[{box.image.name}]\n{box.output()}" for box in boxes)

    def exit_reason(self) -> str | None:
        return str(self.served.loss) if self.served.loss else None

    def _shortcut(self) -> socket.socket | None:
        return self.served.server._connect_in_process() if self.url == self.served.url else None
