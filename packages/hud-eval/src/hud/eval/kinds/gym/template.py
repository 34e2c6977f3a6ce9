"""The template that all gyms share."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from hud.environment.env import Environment
from hud.environment.internals import internals_of
from hud.eval.kinds.gym.artifacts import GymArtifacts
from hud.eval.kinds.gym.gym import Gym
from hud.eval.kinds.gym.scoring import grade_of
from hud.eval.kinds.serving import agents_turn, unless_lost
from hud.protocol.gym import GYM_ENV, GYM_TEMPLATE, STOP_PROCESSES, SUITE, GymRow

_NO_EVALUATE = "the row has no evaluate, so there is nothing to grade it by"


def environment_of(gym: Gym, row: GymRow, enter_grading: Callable[[], Awaitable[None]]) -> Environment:
    """Make the environment whose one template sets the row up, and grades it.

    `enter_grading` gives the containers the network that they have for that.
    """
    env = Environment(GYM_ENV, capabilities=gym.capabilities)
    internals_of(env).reporters.append(gym)
    if savable := gym.savable:
        internals_of(env).savable["gym"] = savable
    artifacts = GymArtifacts(gym.containers[0], row.artifacts)
    internals_of(env).fetch_artifacts = artifacts.fetch

    @env.template(id=GYM_TEMPLATE)
    async def play(**args: Any) -> AsyncGenerator[Any, Any]:
        async with unless_lost(gym.containers):
            for call in row.setup:
                await gym.set_up(call)
            await gym.begin()
            await artifacts.note_start()
            for container in gym.containers:
                await container.spare_running_processes()
        async with agents_turn(gym.containers):
            answer = (
                yield {"prompt": row.prompt, "artifacts": artifacts.named} if row.artifacts else row.prompt
            )
        scores: list[tuple[str, object]] = []
        async with unless_lost(gym.containers):
            await gym.settle()
            for call in row.evaluate:
                if call.function in (STOP_PROCESSES, SUITE):
                    await gym.containers[0].end_processes()
                if call.function == STOP_PROCESSES:
                    continue
                if not scores:  # No sooner, since the agent's processes would have that network too.
                    await enter_grading()
                scores.append((call.function, await gym.evaluate(call, answer)))
        if not (scores or row.artifacts):
            raise ValueError(_NO_EVALUATE)
        yield grade_of(scores) if scores else {"score": 0, "answer": answer}

    return env
