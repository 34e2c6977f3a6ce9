"""The agent's turns in one rollout: which of them it takes, and with how much time."""

from typing import Any, Self

from hud.agents.base import AgentFunction
from hud.agents.outcome import RunError, is_daemon_failure
from hud.agents.run import Run, live_state
from hud.agents.session import TaskSession
from hud.eval.rollouts.agent_turn import take_turn
from hud.eval.rollouts.replay import Replay
from hud.protocol.errors import AgentFaultError


class Turns:
    """A block in which the agent takes the turns that its template gives it.

    On exit the run has its first prompt again, and as its stop reason the last that was not `done`.
    `seconds` is the agent's time for all the turns that have no limit of their own.
    """

    def __init__(
        self,
        agent: AgentFunction,
        run: Run,
        session: TaskSession,
        seconds: float | None,
        replay: Replay | None,
    ) -> None:
        self._replay = replay
        self._agent = agent
        self._run = run
        self._session = session
        self._seconds_left = seconds
        self._has_raised = False
        self._is_unfinished = False
        self._first_prompt: Any = None
        self._limit_reached: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run, live = self._run, live_state(self._run)
        live.dialogue = None
        if self._session.turn == 1:
            return
        run.prompt = self._first_prompt
        run.trace.stop_reason = self._limit_reached or run.trace.stop_reason
        if isinstance(error, Exception) and self._is_unfinished and live.phase == "grade":
            # Otherwise an agent could escape its grade by leaving the template with no replies.
            failure = RunError.of(error, "grade")
            if failure.fault == "environment" and failure.after_agent and not is_daemon_failure(failure):
                raise AgentFaultError(
                    f"the template failed on a turn that the agent did not finish: {failure.type}: "
                    f"{failure.message}"
                ) from error

    async def take(self) -> None:
        """Have the agent answer the turn that the task is at. If it can't go on, it leaves no answer."""
        run, session, live = self._run, self._session, live_state(self._run)
        own_limit = _limit_in(session.asked)
        is_out_of_time = self._seconds_left is not None and self._seconds_left <= 0
        if session.turn > 1:
            self._clear_last_turn()
            if own_limit is None and (is_out_of_time or self._has_raised):
                if is_out_of_time:
                    self._limit_reached = "timeout"
                self._is_unfinished, run.trace.content = True, live.no_answer
                return
            session.present_turn(is_fresh=live.fresh_turn > live.turn)
            live.turn = session.turn
        live.given_prompt = run.prompt
        if self._replay and await self._replay.begin_turn(run, session):
            return
        end = await take_turn(self._agent, run, session, own_limit or self._seconds_left)
        if own_limit is None:
            self._seconds_left = end.seconds_left
        if run.trace.is_truncated:
            self._limit_reached = run.trace.stop_reason
        self._has_raised = end.has_raised
        self._is_unfinished = end.has_raised or run.trace.is_truncated

    def _clear_last_turn(self) -> None:
        run, session = self._run, self._session
        if session.turn == 2:
            self._first_prompt = run.prompt
        if session.asked.get("fresh"):  # If the agent misses this turn, its next is the fresh one.
            live_state(run).fresh_turn = session.turn
        run.trace.content = run.trace.stop_reason = None


def _limit_in(asked: dict[str, Any]) -> float | None:
    seconds = asked.get("turn_timeout")
    return seconds if isinstance(seconds, int | float) and seconds > 0 else None
