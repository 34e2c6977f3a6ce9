"""Running an agent once on one task."""

import asyncio

from hud._async.tasks import cancel_and_join
from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.eval.common.batch import batch
from hud.eval.common.checks import check_provider
from hud.eval.common.timeouts import DEFAULT_STEP_TIMEOUT, Timeouts
from hud.eval.rollouts.attempt import Attempt
from hud.eval.rollouts.checks import check_agent, check_row
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

__all__ = ["Run", "rollout"]


async def rollout(
    task: Task,
    agent: AgentFunction,
    *,
    runtime: Provider,
    job_id: str | None = None,
    group_id: str | None = None,
    trace_id: str | None = None,
    rollout_timeout: float | None = None,
    setup_timeout: float | None = DEFAULT_STEP_TIMEOUT,
    grade_timeout: float | None = DEFAULT_STEP_TIMEOUT,
) -> Run:
    """Run `agent` once on `task`. A failure is not raised: it is the run's `error`."""
    check_row(task, agent)
    check_agent(agent)
    check_provider(runtime)
    attempt = Attempt(task, Timeouts(rollout_timeout, setup_timeout, grade_timeout), job_id, group_id)
    attempt.run.trace.trace_id = trace_id or attempt.run.trace_id
    async with batch(runtime, agent):
        # In a task of its own, so that a caller's cancel scope can't cut the provider's clean-up short.
        playing = asyncio.create_task(attempt.play(agent, runtime))
        try:
            await asyncio.wait([playing])
        finally:
            await cancel_and_join(playing)
    playing.result()
    return attempt.run
