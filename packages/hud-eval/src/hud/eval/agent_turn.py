"""The agent's part of a rollout."""

import asyncio
import inspect
import logging

from hud.agents.base import AgentFunction
from hud.agents.run import Run
from hud.clients.errors import ConnectionLostError
from hud.lifetime.tasks import uninterrupted

logger = logging.getLogger("hud.eval")

# An agent that is told to stop has this long to clean up, and is then told again a few times.
_PATIENCE_SECONDS = (5, 0.1, 0.1, 0.1, 0.1)


async def take_turn(agent: AgentFunction, run: Run, timeout: float | None) -> None:
    """Let the agent work until it is done, its time is up, or the environment is lost."""
    lost = run.client._channel.lost
    turn = asyncio.create_task(_work(agent, run))
    try:
        either: list[asyncio.Future[object]] = [turn, lost]  # type: ignore[list-item]
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        was_stopped = not turn.done()
        if was_stopped:
            await uninterrupted(_stop(turn, run))
    if lost.done():
        raise ConnectionLostError(lost.result())
    error = None if was_stopped else turn.result()
    if error is None:
        run.trace.stop_reason = "timeout" if was_stopped else run.trace.stop_reason or "done"
    run._end_turn(error)


async def _work(agent: AgentFunction, run: Run) -> BaseException | None:
    try:
        # A plain function has done its work by the time that it returns.
        if inspect.isawaitable(working := agent(run)):
            await working
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Even `sys.exit` in an agent ends only its own run.
        return error
    return None


async def _stop(turn: "asyncio.Task[BaseException | None]", run: Run) -> None:
    for seconds in _PATIENCE_SECONDS:
        turn.cancel()
        if (await asyncio.wait([turn], timeout=seconds))[0]:
            return
    logger.warning("the agent on %s ignores cancellation, and was left running", run.slug)
