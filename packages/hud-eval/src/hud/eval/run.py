"""Running an agent once on one task."""

import asyncio

from hud._async.tasks import cancel_and_join
from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.eval.common.batch import batch
from hud.eval.common.timeouts import DEFAULT_STEP_TIMEOUT, Timeouts
from hud.eval.providers.router import Router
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
    """Run an agent once on one task. A failure of the rollout is not raised: it is the run's `error`.

    Args:
        task: The row to run.
        agent: An async callable of one run.
        runtime: The provider that starts the environment.
        job_id: The run's `job_id`.
        group_id: The run's `group_id`.
        trace_id: The run's id, in place of a random one.
        rollout_timeout: The seconds after which the whole rollout is stopped, and left ungraded.
        setup_timeout: The seconds that the template may take to yield its prompt.
        grade_timeout: The seconds that the grader may take.

    Returns:
        The run, once its environment has been cleaned up.

    Raises:
        TypeError: `task`, `agent` or `runtime` is not what it should be.
        ValueError: The row or a time limit is mistaken.
    """
    check_row(task, agent)
    check_agent(agent)
    router = Router.given(runtime)
    attempt = Attempt(task, Timeouts(rollout_timeout, setup_timeout, grade_timeout), job_id, group_id)
    attempt.run.trace.trace_id = trace_id or attempt.run.trace_id
    async with batch(router.open_batch(agent)):
        # In a task of its own, so that a caller's cancel scope can't cut the provider's clean-up short.
        playing = asyncio.create_task(attempt.play(agent, router))
        try:
            await asyncio.wait([playing])
        finally:
            await cancel_and_join(playing)
    playing.result()
    return attempt.run
