"""Sessions, which outlive their connections."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hud._async.tasks import join
from hud.environment.arguments import ArgumentError
from hud.environment.env import Environment, find_template
from hud.environment.serving.artifacts import Artifacts, named_by
from hud.environment.serving.episode import Episode, Outcome, TurnNotSupportedError
from hud.environment.serving.network import Asked
from hud.environment.serving.session_state import CALL_RUNNING, Event, State, advance
from hud.protocol.errors import FAILED, INVALID_PARAMS, INVALID_REQUEST, HudProtocolError
from hud.protocol.grade import next_turn_in
from hud.transport.limits import Limits


@dataclass(slots=True)
class Call:
    """A session's latest start or grade, kept so that a client that lost the reply can collect it."""

    request: object
    id: object
    episode: Episode
    outcome: Outcome
    is_answered: bool = False
    is_orphaned: bool = False

    def is_repeated_by(self, request: object, id: object) -> bool:
        # Without an id, a repeat can be told from a new call only while the reply is surely missing.
        return self.request == request and (self.is_orphaned if id is None else id == self.id)

    @property
    def ending(self) -> Event:
        """How the call ended, once it has."""
        reply = self.outcome.result()
        if isinstance(reply, HudProtocolError):
            return Event.CALL_FAILED
        is_grade = self.outcome is not self.episode.prompt
        return Event.CALL_GAVE_TURN if is_grade and next_turn_in(reply) else Event.CALL_SUCCEEDED


class Session:
    """One client's state on a server: its running template, its latest call and its artifacts."""

    def __init__(self, sessions: "Sessions", evict: Callable[[], None]) -> None:
        self.id = f"sess-{secrets.token_hex(16)}"
        self.evict: Callable[[], None] | None = evict  # closes its connection; None while it is parked
        self.call: Call | None = None
        self.episode: Episode | None = None
        self.artifacts: Artifacts | None = None
        self._state = State.NEW
        self._sessions = sessions

    @property
    def state(self) -> State:
        if self._state in (State.STARTING, State.GRADING) and self.call and self.call.outcome.done():
            self._state = advance(self._state, self.call.ending)
        return self._state

    def start(
        self, template_id: str, args: dict[str, Any], network: Asked, call_id: object, keeps_files: bool
    ) -> Call:
        """Start a template in place of the current one. A repeat of the latest call returns that call."""
        request = (template_id, hash(repr(args)))  # The template may change its arguments in place.
        if self.call and self.call.is_repeated_by(request, call_id):
            return self.call
        state = advance(self.state, Event.START)
        episode = self._sessions.begin(template_id, args, network, self.episode, keeps_files)
        if self.episode:
            self.episode.stop()
        self._state, self.episode = state, episode
        self.call = Call(request, call_id, episode, episode.prompt)
        return self.call

    def grade(self, answer: Any, call_id: object, seconds: float | None, turn: int | None) -> Call:
        """Submit the answer to that turn. A repeat of the latest call returns that call."""
        request = ("grade", turn)
        if self.call and self.call.is_repeated_by(request, call_id):
            return self.call
        if self.state is State.NEW and (parked := self._sessions.give_up_sole_task(turn)):
            self._state, self.episode = State.SUSPENDED, parked
        state = advance(self.state, Event.GRADE)
        assert self.episode is not None
        self.episode.submit(answer, seconds, turn)
        self._state = state
        self.call = Call(request, call_id, self.episode, self.episode.grade)
        return self.call

    def cancel(self) -> Episode | None:
        """Stop the task, if there is one, and give it so that its end can be awaited."""
        self._state = advance(self.state, Event.CANCEL)
        self.call = None
        if self.episode:
            self.episode.stop()
        return self.episode

    @property
    def turn_refusal(self) -> HudProtocolError | None:
        """The latest call's error, if that was for a turn which the client can't take."""
        reply = self.call.outcome.result() if self.call and self.call.outcome.done() else None
        if isinstance(reply, HudProtocolError) and reply.data.get("type") == TurnNotSupportedError.__name__:
            return reply
        return None

    @property
    def has_task(self) -> bool:
        return self.state not in (State.NEW, State.IDLE)


class Sessions:
    """All the sessions of one server, and the owner of their episodes."""

    def __init__(self, env: Environment, limits: Limits) -> None:
        self._env = env
        self._limits = limits
        self._by_id: dict[str, Session] = {}
        self._parked: dict[Session, asyncio.TimerHandle] = {}
        self._episodes: set[Episode] = set()

    def open(self, evict: Callable[[], None]) -> Session:
        session = Session(self, evict)
        self._by_id[session.id] = session
        return session

    def resume(self, session_id: str, evict: Callable[[], None], *, takeover: bool) -> Session:
        """Give an existing session to a new connection, which `evict` closes."""
        session = self._by_id.get(session_id)
        if session is None:
            raise HudProtocolError(INVALID_REQUEST, f"unknown session: {session_id!r:.100}")
        if session.evict and not takeover:
            raise HudProtocolError(INVALID_REQUEST, "that session is live; pass takeover: true to replace it")
        if session.evict:
            session.evict()
            self._orphan_call(session)
        else:
            self._parked.pop(session).cancel()
        session.evict = evict
        return session

    def leave(self, session: Session) -> None:
        """Park a session whose connection has gone, if it has anything to come back to."""
        session.evict = None
        self._orphan_call(session)
        has_reply = session.call and (session.call.is_orphaned or session.call.id is not None)
        if not (session.has_task or has_reply):
            self._forget(session)
            return
        # Its clean-up could delete artifacts that the client will come back for.
        if session.state is State.IDLE and session.episode and not named_by(session.episode):
            session.episode.stop()
        expiry = asyncio.get_running_loop().call_later(self._limits.parked_timeout, self._forget, session)
        self._parked[session] = expiry

    def begin(
        self, template_id: str, args: dict[str, Any], network: Asked, after: Episode | None, keeps_files: bool
    ) -> Episode:
        """Start a template once `after` has ended, or raise `HudProtocolError`."""
        self._make_room()
        try:
            template = find_template(self._env, template_id)
        except LookupError as error:
            raise HudProtocolError(INVALID_PARAMS, str(error)) from None
        try:
            episode = Episode(template, args, self._limits, network, after, keeps_files)
        except ArgumentError as error:
            raise HudProtocolError(INVALID_PARAMS, str(error)) from None
        self._episodes.add(episode)
        episode.ended.add_done_callback(lambda _: self._episodes.discard(episode))
        return episode

    def give_up_sole_task(self, turn: int | None) -> Episode | None:
        """Take the parked task from its session, for a client that did not keep the session's id."""
        waiting = [session for session in self._parked if session.state in (State.STARTING, State.SUSPENDED)]
        if not waiting:
            return None
        if len(waiting) > 1:
            message = f"{len(waiting)} parked sessions have a task; name one with session_id in hello"
            raise HudProtocolError(INVALID_REQUEST, message)
        (session,) = waiting
        if session.state is State.STARTING:
            raise HudProtocolError(INVALID_REQUEST, CALL_RUNNING)
        assert session.episode is not None
        session.episode.check_turn(turn)
        episode, session.episode = session.episode, None
        self._forget(session)
        return episode

    async def close(self) -> None:
        for session in list(self._by_id.values()):
            self._forget(session)
        await join(episode.ended for episode in self._episodes)

    def _make_room(self) -> None:
        """At the limit, forget parked sessions that have finished. If none has, refuse the new task."""
        limit = self._limits.max_parked_sessions
        while len(self._parked) >= limit:
            spent = next(
                (s for s in self._parked if s.state is State.IDLE and s.call and s.call.is_answered), None
            )
            if spent is None:
                message = f"too many parked sessions: the limit is {limit} (max_parked_sessions)"
                raise HudProtocolError(FAILED, message, {"fault": "infrastructure"})
            self._forget(spent)

    def _forget(self, session: Session) -> None:
        del self._by_id[session.id]
        if expiry := self._parked.pop(session, None):
            expiry.cancel()
        session.cancel()
        if session.artifacts:
            session.artifacts.close()

    @staticmethod
    def _orphan_call(session: Session) -> None:
        if session.call and not session.call.is_answered:
            session.call.is_orphaned = True
