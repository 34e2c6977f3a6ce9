"""One control connection: its requests in, and its replies out."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

from hud._async.tasks import cancel_and_join
from hud.environment.env import Environment
from hud.environment.internals import internals_of
from hud.environment.serving.artifacts import Artifacts
from hud.environment.serving.episode import Episode
from hud.environment.serving.network import NOTHING_ASKED, Asked
from hud.environment.serving.session import Call, Session, Sessions
from hud.environment.serving.session_state import Event
from hud.environment.serving.yields import Result
from hud.protocol import manifest
from hud.protocol.errors import (
    FAILED,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    DaemonError,
    Failure,
    HudProtocolError,
)
from hud.transport.frames import FrameTooLargeError, decode_request, encode
from hud.transport.limits import Limits
from hud.transport.stream import FrameStream

Params: TypeAlias = dict[str, Any]
Reply: TypeAlias = Result | HudProtocolError
Later: TypeAlias = Coroutine[Any, Any, Reply]

_FEATURES = [
    manifest.ARTIFACTS,
    manifest.COUNTS,
    manifest.FINISH,
    manifest.NETWORK,
    manifest.PING,
    manifest.RESUME,
    manifest.TURNS,
]
# Replies that may be pending before the connection is read no further.
_MAX_PENDING_REPLIES = 64
# How long a request that was sent right behind a start or grade waits for it, before it is refused.
_PIPELINE_SECONDS = 0.1


class Connection:
    """The server's end of a control connection, which dispatches each request to its session."""

    def __init__(self, stream: FrameStream, env: Environment, sessions: Sessions, limits: Limits) -> None:
        self._stream = stream
        self._env = env
        self._sessions = sessions
        self._limits = limits
        self._session: Session | None = sessions.open(self._evict)
        self._replies: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        """Answer requests until the client leaves, and then park or end its session."""
        try:
            await self._read_requests()
            self._leave()
            # A client that has only stopped sending, as `nc` does, still gets its replies.
            if self._replies:
                await asyncio.wait(self._replies)
            await self._stream.finish()
        finally:
            self._leave()
            self._stream.abort()
            await cancel_and_join(*self._replies)

    async def _read_requests(self) -> None:
        try:
            while self._session and (line := await self._stream.receive()):
                await self._handle(line)
                await self._stream.drain()
                if len(self._replies) >= _MAX_PENDING_REPLIES:
                    await asyncio.wait(self._replies, return_when=asyncio.FIRST_COMPLETED)
        except FrameTooLargeError as error:
            self._send(None, HudProtocolError(FAILED, str(error)))

    async def _handle(self, line: bytes) -> None:
        try:
            request = decode_request(line, self._limits.max_json_depth)
        except HudProtocolError as error:
            self._send(None, error)
            return
        if request.get("method") in ("tasks.start", "tasks.grade"):
            await self._let_quick_call_end()
        if self._session is None:  # It was taken over while this frame waited.
            return
        reply: Reply | Later
        try:
            reply = self._dispatch(self._session, request)
        except HudProtocolError as error:
            reply = error
        except Exception as error:  # from an author's validator or schema
            reply = Failure.of(error).to_reply()
        if isinstance(reply, Coroutine):
            task = asyncio.create_task(self._reply_later(request.get("id"), reply))
            self._replies.add(task)
            task.add_done_callback(self._replies.discard)
            task.add_done_callback(lambda _: reply.close())
        elif request.get("id") is not None:
            self._send(request["id"], reply)

    async def _let_quick_call_end(self) -> None:
        if self._replies:
            await asyncio.wait(self._replies, timeout=_PIPELINE_SECONDS)

    def _dispatch(self, session: Session, request: dict[str, Any]) -> Result | Later:
        method, params = request.get("method"), request.get("params")
        if not isinstance(method, str):
            raise HudProtocolError(INVALID_REQUEST, "a request needs 'method', a string")
        if method == "tunnel.open":
            raise HudProtocolError(METHOD_NOT_FOUND, "tunnel.open must be a connection's first frame")
        if method not in _METHODS:
            raise HudProtocolError(METHOD_NOT_FOUND, f"method not found: {method:.100}")
        if not isinstance(params, dict | None):
            raise HudProtocolError(INVALID_PARAMS, "'params' must be an object")
        return _METHODS[method](self, session, params or {})

    def on_hello(self, session: Session, params: Params) -> Result:
        for option in ("workspace_routes", "connections"):
            if params.get(option):
                raise HudProtocolError(INVALID_PARAMS, f"this server does not provide {option}")
        wanted = _param(params, "session_id", str, default=session.id)
        if wanted != session.id:
            resumed = self._sessions.resume(wanted, self._evict, takeover=params.get("takeover") is True)
            self._leave()
            self._session = resumed
        internals, features = internals_of(self._env), [*_FEATURES]
        if internals.all_reporters:
            features.append(manifest.INCIDENTS)
        if internals.savable:
            features.append(manifest.FILES)
        return {
            "session_id": wanted,
            "env": {"name": self._env.name, "version": self._env.version},
            "bindings": [capability.to_manifest() for capability in self._env.capabilities],
            "features": features,
        }

    def on_ping(self, session: Session, params: Params) -> Result:
        return {}

    def on_list(self, session: Session, params: Params) -> Result:
        return {"tasks": [template.listing for template in self._env.tasks.values()]}

    def on_start(self, session: Session, params: Params) -> Later:
        template_id, args = _param(params, "id", str), _param(params, "args", dict, default={})
        asked = _param(params, "network", dict, default={})
        network = Asked.from_wire(asked) if asked else NOTHING_ASKED
        call = session.start(
            template_id, args, network, params.get("call_id"), params.get("keep_files") is True
        )
        return self._collect(session, call)

    def on_grade(self, session: Session, params: Params) -> Later:
        seconds = params.get("timeout")
        if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds < 10**12):
            raise HudProtocolError(INVALID_PARAMS, "'timeout' must be a positive number of seconds")
        turn = params.get("turn")
        if turn is not None and not (type(turn) is int and turn > 0):
            raise HudProtocolError(INVALID_PARAMS, "'turn' must be a whole number, from 1")
        call = session.grade(params.get("answer"), params.get("call_id"), seconds, turn)
        return self._collect(session, call, then_finish=params.get("finish") is not False)

    def on_incident(self, session: Session, params: Params) -> Later:
        return _or_failure(_agents_incident, session.episode)

    def on_finish(self, session: Session, params: Params) -> Later:
        if session.has_task:
            raise HudProtocolError(INVALID_REQUEST, "tasks.finish follows a grade")
        return _when_ended(session.episode, {})

    def on_cancel(self, session: Session, params: Params) -> Later:
        death = None
        try:
            internals_of(self._env).check_daemons()
        except DaemonError as error:  # It may be why the client is giving up.
            death = error
        refusal = session.turn_refusal
        return _cancelled(session.cancel(), death, refusal)

    def on_bye(self, session: Session, params: Params) -> Later:
        episode = session.cancel()
        self._leave()
        return _when_ended(episode, {"goodbye": True})

    def on_pack(self, session: Session, params: Params) -> Later:
        return _or_failure(_artifacts_of(session).pack, self._env, session.episode)

    def on_read(self, session: Session, params: Params) -> Result:
        return _artifacts_of(session).read(_param(params, "offset", int))

    def on_write(self, session: Session, params: Params) -> Result:
        return _artifacts_of(session).write(_param(params, "offset", int), _param(params, "data", str))

    def on_unpack(self, session: Session, params: Params) -> Later:
        return _or_failure(_artifacts_of(session).unpack)

    def on_save(self, session: Session, params: Params) -> Later:
        return _or_failure(_artifacts_of(session).save_files, _files_of(session))

    def on_restore(self, session: Session, params: Params) -> Later:
        return _or_failure(_artifacts_of(session).restore_files, _files_of(session))

    async def _collect(self, session: Session, call: Call, *, then_finish: bool = False) -> Reply:
        reply = await asyncio.shield(call.outcome)
        if then_finish and isinstance(reply, dict) and call.ending is Event.CALL_SUCCEEDED:
            reply = await _when_ended(call.episode, reply)
        if self._session is session:
            call.is_answered, call.is_orphaned = True, False
        return reply

    async def _reply_later(self, id: object, later: Later) -> None:
        reply = await later
        if id is not None:
            self._send(id, reply)

    def _send(self, id: object, reply: Reply) -> None:
        member = {"error": reply.to_wire()} if isinstance(reply, HudProtocolError) else {"result": reply}
        try:
            self._stream.send(encode(id=id, **member))
        except (TypeError, ValueError) as error:
            # If not even this can be sent, then the id is at fault.
            is_retry = isinstance(reply, HudProtocolError)
            self._send(
                None if is_retry else id, HudProtocolError(FAILED, f"the reply can't be sent: {error}")
            )

    def _leave(self) -> None:
        session, self._session = self._session, None
        if session:
            self._sessions.leave(session)

    def _evict(self) -> None:
        self._session = None
        self._stream.abort()
        for reply in self._replies:
            reply.cancel()


_METHODS: dict[str, Callable[[Connection, Session, Params], Result | Later]] = {
    "hello": Connection.on_hello,
    "ping": Connection.on_ping,
    "tasks.list": Connection.on_list,
    "tasks.start": Connection.on_start,
    "tasks.grade": Connection.on_grade,
    "tasks.incident": Connection.on_incident,
    "tasks.finish": Connection.on_finish,
    "tasks.cancel": Connection.on_cancel,
    "bye": Connection.on_bye,
    "artifacts.pack": Connection.on_pack,
    "artifacts.read": Connection.on_read,
    "artifacts.write": Connection.on_write,
    "artifacts.unpack": Connection.on_unpack,
    "files.save": Connection.on_save,
    "files.restore": Connection.on_restore,
}
_KINDS = {str: "a string", int: "a whole number", dict: "an object"}


def _param(params: Params, name: str, kind: type, default: Any = None) -> Any:
    value = default if params.get(name) is None else params[name]
    if not isinstance(value, kind):
        raise HudProtocolError(INVALID_PARAMS, f"{name!r} must be {_KINDS[kind]}")
    return value


def _artifacts_of(session: Session) -> Artifacts:
    session.artifacts = session.artifacts or Artifacts()
    return session.artifacts


def _files_of(session: Session) -> object:
    if not (session.episode and session.episode.files and session.episode.awaits_answer):
        raise HudProtocolError(
            INVALID_REQUEST, "files are saved and restored in a turn of a task with a sandbox"
        )
    return session.episode.files


async def _or_failure(work: Callable[..., Coroutine[Any, Any, Result]], *arguments: object) -> Reply:
    try:
        return await work(*arguments)
    except Exception as error:
        return Failure.of(error).to_reply()


async def _agents_incident(episode: Episode | None) -> Result:
    incident = episode and episode.incidents and await episode.incidents.foremost()
    is_agents = incident and incident.fault == "agent"
    return {"agent_error": Failure.of(incident).to_reply().to_wire()} if incident and is_agents else {}


async def _cancelled(
    episode: Episode | None, death: DaemonError | None, refusal: HudProtocolError | None
) -> Reply:
    """Reply to `tasks.cancel`, once the task has ended."""
    # An incident says more than the death that it led to.
    cause = (episode and episode.incidents and await episode.incidents.foremost()) or death
    news = {"daemon_error": Failure.of(cause).to_reply().to_wire()} if cause else {}
    result = await _when_ended(episode, {"cancelled": True, **news})
    # After any failed grade, a client of release 0.1.0 cancels the task and has its verifier give a score.
    return refusal or result


async def _when_ended(episode: Episode | None, result: Result) -> Result:
    if episode is None:
        return result
    episode.stop()
    failure = await asyncio.shield(episode.ended)
    return result | {"teardown_error": failure.to_reply().to_wire()} if failure else result
