"""One call of the agent, within its time limit."""

import asyncio
import inspect
import logging
import sys
import time
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any, NamedTuple

from hud._advice import warn_once
from hud._async.tasks import uninterrupted
from hud.agents.base import AgentFunction
from hud.agents.run import Run, live_state
from hud.agents.session import TaskSession
from hud.agents.steps import AgentStep
from hud.agents.trace import Author, current_author
from hud.clients.client import tunnels_of
from hud.clients.errors import ConnectionLostError
from hud.clients.heartbeat import wait_out_outage

logger = logging.getLogger("hud.eval")

# An agent that is told to stop has this long to clean up, and is then told again a few times.
_PATIENCE_SECONDS = (5, 0.1, 0.1, 0.1, 0.1)
_TICK_SECONDS = 0.25
_STALL_SECONDS = 0.9
_BLOCKING = (
    "an agent blocked the event loop, which holds up every rollout and can't be timed out; "
    "use an async client, or asyncio.to_thread"
)
_UNANSWERED = (
    "an agent's time ran out before its model's first reply, and that is graded; if the server may be stuck, "
    "set request_timeout_seconds well below timeout_seconds"
)
_MISPLACED = "an agent left no answer in run.trace.content; returning it, or setting it on run, has no effect"


class TurnEnd(NamedTuple):
    """How a turn ended. `seconds_left` is None if it had no limit."""

    seconds_left: float | None
    has_raised: bool


async def take_turn(agent: AgentFunction, run: Run, session: TaskSession, timeout: float | None) -> TurnEnd:
    """Let the agent work until it is done, its time is up, or the environment is lost."""
    lost, turn = session.channel.lost, _Turn(agent, run)
    has_timed_out = False
    try:
        seconds_left = await turn.wait_with_outages_excused(session, timeout)
        has_timed_out = not lost.done()
    finally:
        was_stopped = not turn.task.done()
        if was_stopped:
            if _awaits_first_reply(run) and has_timed_out:
                warn_once(_UNANSWERED)
            if not has_timed_out:  # A deadline may have passed while it waited for its model's service.
                live_state(run).is_excused = bool(live_state(run).excused_waits) or _awaits_first_reply(run)
            await uninterrupted(turn.stop())
    if lost.done():
        raise ConnectionLostError(lost.result())
    error = None if was_stopped else turn.task.result()
    if error is None:
        run.trace.stop_reason = "timeout" if was_stopped else run.trace.stop_reason or "done"
    await session.end_turn(error)
    return TurnEnd(seconds_left, error is not None)


def _awaits_first_reply(run: Run) -> bool:
    """A stuck server looks just like a model that thinks for too long, which must not escape its grade."""
    return live_state(run).open_model_requests > 0 and not any(
        isinstance(step, AgentStep) for step in run.trace.steps
    )


class _Turn:
    def __init__(self, agent: AgentFunction, run: Run) -> None:
        self._run = run
        self._busy_seconds = 0.0
        self._author = Author(run.trace_id)
        self.task = asyncio.create_task(self._work(agent))

    async def wait_with_outages_excused(self, session: TaskSession, timeout: float | None) -> float | None:
        """Wait for the agent, and return the time that it has left.

        It is given back the time for which its environment was out of reach.
        """
        channel = session.channel
        while timeout is None or timeout > 0:
            before = channel.outage_seconds
            timeout = await self._wait(channel.lost, timeout)
            if self.task.done() or channel.lost.done():
                return None if timeout is None else timeout + channel.outage_seconds - before
            await wait_out_outage(channel)
            await tunnels_of(session.client).cut_stalled()
            timeout = channel.outage_seconds - before
        return timeout

    async def _wait(self, lost: "asyncio.Future[Any]", timeout: float | None) -> float | None:
        """While other code blocks the event loop this agent can't work, so that time is not charged to it."""
        either = [self.task, lost]
        if timeout is None:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return None
        while timeout > 0 and not (self.task.done() or lost.done()):
            tick = min(timeout, _TICK_SECONDS)
            began, self._busy_seconds = time.monotonic(), 0.0
            await asyncio.wait(either, timeout=tick, return_when=asyncio.FIRST_COMPLETED)
            if live_state(self._run).excused_waits:
                continue
            elapsed = time.monotonic() - began
            # A tick is always a little late, and over an hour that would add up.
            timeout -= elapsed if elapsed < 1.2 * tick else min(elapsed, tick + self._busy_seconds)
        return timeout

    async def stop(self) -> None:
        for seconds in _PATIENCE_SECONDS:
            self.task.cancel()
            if (await asyncio.wait([self.task], timeout=seconds))[0]:
                break
        else:
            logger.warning("the agent on %s ignores cancellation, and was left running", self._run.slug)
        self._author.is_dismissed = True  # A thread that it began runs on, whatever its task did.

    async def _work(self, agent: AgentFunction) -> BaseException | None:
        current_author.set(self._author)
        try:
            returned = await self._metered(_call(agent, self._run))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Even `sys.exit` in an agent ends only its own run.
            self._author.is_dismissed = True
            return error
        is_elsewhere = isinstance(returned, str) or vars(self._run).keys() & {"answer", "content"}
        if is_elsewhere and self._run.trace.content is None:
            warn_once(_MISPLACED)
        return None

    @types.coroutine
    def _metered(self, work: Awaitable[object]) -> Generator[Any, Any, object]:
        """Await `work`, and add up the time for which it keeps the event loop to itself."""
        steps = work.__await__()
        resume: Callable[[Any], Any] = steps.send
        message: object = None
        while True:
            began, modules = time.monotonic(), len(sys.modules)
            try:
                waiting_for = resume(message)
            except StopIteration as end:
                return end.value
            finally:
                self._busy_seconds += (seconds := time.monotonic() - began)
                # A model's SDK imports much at its first call, which happens once and can't be helped.
                if seconds > _STALL_SECONDS and len(sys.modules) == modules:
                    warn_once(_BLOCKING)
            try:
                resume, message = steps.send, (yield waiting_for)
            except BaseException as error:
                resume, message = steps.throw, error


async def _call(agent: AgentFunction, run: Run) -> object:
    # A plain function has done its work by the time that it returns.
    return await result if inspect.isawaitable(result := agent(run)) else result
