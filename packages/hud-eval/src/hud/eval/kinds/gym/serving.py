"""Serving a started gym as an environment in this process.

So a gym's rollout is like any other, and graders and tokens stay out of the agent's container.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from hud._async.tasks import cancel_and_join
from hud.environment.env import Environment
from hud.environment.internals import internals_of
from hud.environment.serving.server import bind
from hud.eval.common.in_process import InProcessRuntime
from hud.eval.docker.api.errors import ContainerLostError
from hud.eval.docker.sandbox import AttachedContainer
from hud.eval.kinds.gym.artifacts import GymArtifacts
from hud.eval.kinds.gym.gym import Gym
from hud.eval.kinds.gym.scoring import grade_of
from hud.protocol.gym import GYM_ENV, GYM_TEMPLATE, STOP_PROCESSES, GymRow
from hud.protocol.runtime import Runtime

_NO_EVALUATE = "the row has no evaluate, so there is nothing to grade it by"


@asynccontextmanager
async def serving_gym(gym: Gym, row: GymRow) -> AsyncIterator[Runtime]:
    """Serve the row's one template. Losing any of the gym's containers ends the server."""
    token = secrets.token_hex(16)
    async with await bind(_environment_of(gym, row), token=token) as server:

        async def watch(container: AttachedContainer) -> None:
            # To the rollout this is a lost environment, which is the infrastructure's fault and is retried.
            await container.lost()
            server.close()

        watchers = [asyncio.create_task(watch(container)) for container in gym.containers]
        try:
            yield _GymRuntime.of(server, token, gym=gym)
        finally:
            await cancel_and_join(*watchers)


def _environment_of(gym: Gym, row: GymRow) -> Environment:
    env = Environment(GYM_ENV, capabilities=gym.capabilities)
    internals_of(env).reporters.append(gym)
    artifacts = GymArtifacts(gym.containers[0], row.artifacts)
    internals_of(env).fetch_artifacts = artifacts.fetch

    @env.template(id=GYM_TEMPLATE)
    async def play(**args: Any) -> AsyncGenerator[Any, Any]:
        async with _unless_lost(gym):
            for call in row.setup:
                await gym.set_up(call)
            await gym.begin()
            await artifacts.note_start()
            for container in gym.containers:
                await container.spare_running_processes()
        try:
            answer = (
                yield {"prompt": row.prompt, "artifacts": artifacts.named} if row.artifacts else row.prompt
            )
        except asyncio.CancelledError:
            # A tunnel may have failed since its container has gone, which `exit_reason` must then know.
            with suppress(ContainerLostError, OSError):
                await _raise_if_lost(gym)
            raise
        scores = []
        async with _unless_lost(gym):
            await gym.settle()
            for call in row.evaluate:
                if call.function == STOP_PROCESSES:
                    await gym.containers[0].end_processes()
                else:
                    scores.append((call.function, await gym.evaluate(call, answer)))
        if not (scores or row.artifacts):
            raise ValueError(_NO_EVALUATE)
        yield grade_of(scores) if scores else {"score": 0, "answer": answer}

    return env


@asynccontextmanager
async def _unless_lost(gym: Gym) -> AsyncIterator[None]:
    """Replace an error with the loss of a container, if one has gone. Its programs are missed first."""
    try:
        yield
    except Exception:
        await _raise_if_lost(gym)
        raise


async def _raise_if_lost(gym: Gym) -> None:
    """Ask each container's guest, which shows a loss before the engine tells of it."""
    for container in gym.containers:
        await container.status()


@dataclass(frozen=True)
class _GymRuntime(InProcessRuntime):
    gym: Gym = field(kw_only=True, repr=False, compare=False)

    def output(self) -> str:
        printed = [container for container in self.gym.containers if container.output().strip()]
        if len(self.gym.containers) == 1:
            return "".join(container.output() for container in printed)
        return "\n".join(f"[{container.image.name}]\n{container.output()}" for container in printed)

    def blame_for_exit(self) -> Literal["agent"] | None:
        return "agent" if any(it.has_died_of_its_limit for it in self.gym.containers) else None

    def exit_reason(self) -> str | None:
        try:
            for container in self.gym.containers:
                container.check()
        except ContainerLostError as loss:
            return str(loss)
        return None
