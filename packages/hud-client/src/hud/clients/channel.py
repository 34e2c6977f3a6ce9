"""The control connection, which comes back by itself when it is cut."""

import asyncio
import itertools
import json
import time
from dataclasses import dataclass
from typing import Any

from hud._advice import warn_once
from hud.clients.errors import ConnectionLostError, TLSError
from hud.clients.server_port import ServerPort
from hud.protocol.errors import INVALID_REQUEST, UNAUTHORIZED, HudProtocolError
from hud.protocol.manifest import FINISH, RESUME, Manifest
from hud.protocol.runtime import Runtime, SupervisedRuntime
from hud.transport.frames import FrameTooLargeError, encode
from hud.transport.stream import FrameStream

Result = dict[str, Any]

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.5
_RECONNECT_SECONDS = 15
_DIAL_SECONDS = 10
_QUIET_SECONDS = 5


@dataclass(slots=True)
class _Request:
    """A request that awaits its reply, kept so that it can be sent again after a reconnection."""

    method: str
    frame: bytes
    reply: "asyncio.Future[Result | Exception]"


class Channel:
    """The client's end of a control connection. `lost` gets the reason once it is beyond reconnecting.

    Its owner closes `port`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.port = ServerPort(runtime)
        self.token: str | None = runtime.params.get("token")
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.may_have_task = False
        self.manifest: Manifest
        # When the server last answered the heartbeat, and for how long in all it or a tunnel was cut off.
        self.answered_at = time.monotonic()
        self.outage_seconds = 0.0
        self._ids = itertools.count(1)
        self._pending: dict[int, _Request] = {}
        self._stream: FrameStream | None = None
        self._is_greeted = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._pending)

    def first_frame(self, method: str, **params: Any) -> bytes:
        return encode(id=0, method=method, params=params | ({"token": self.token} if self.token else {}))

    async def open(self, ready_timeout: float) -> None:
        """Dial until `hello` succeeds."""
        began, pause, problem = time.monotonic(), _FIRST_PAUSE, "no reply to hello"
        try:
            async with asyncio.timeout(ready_timeout):
                while True:
                    try:
                        return await self._greet()
                    except TLSError:
                        raise
                    except OSError as error:
                        problem = str(error) or type(error).__name__
                    if reason := self.runtime.exit_reason():
                        raise ConnectionLostError(reason)
                    if time.monotonic() > began + _QUIET_SECONDS:
                        warn_once(f"still dialling {self.runtime.url}: {problem}")
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
        except TimeoutError:
            raise TimeoutError(
                f"{self.runtime.url} was not ready within {ready_timeout:g} s: {problem}"
            ) from None

    async def call(self, method: str, **params: Any) -> Result:
        """Send a request and return its result. Raise `HudProtocolError` or `ConnectionLostError`."""
        if self.lost.done():
            raise ConnectionLostError(self.lost.result())
        id = next(self._ids)
        request = _Request(
            method, encode(id=id, method=method, params=params), self.lost.get_loop().create_future()
        )
        self._pending[id] = request
        try:
            if self._stream and self._is_greeted:
                self._stream.send(request.frame)
            reply = await request.reply
        finally:
            self._pending.pop(id, None)
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def cancel_task(self) -> HudProtocolError | None:
        """Cancel the task in progress, and return the death of one of the environment's daemons, if any."""
        death = (await self.call("tasks.cancel")).get("daemon_error")
        self.may_have_task = False
        return HudProtocolError.from_wire(death) if death else None

    async def finish_task(self) -> HudProtocolError | None:
        """Run the template's clean-up, after a grade sent with `finish: false`, and return its failure."""
        if FINISH not in self.manifest.features:
            return None
        failure = (await self.call("tasks.finish")).get("teardown_error")
        return HudProtocolError.from_wire(failure) if failure else None

    async def confirm(self) -> None:
        """Raise if the provider knows that something beside the environment has failed."""
        if isinstance(self.runtime, SupervisedRuntime):
            await self.runtime.confirm()

    def notify(self, method: str) -> None:
        """Send a request that is not answered, if there is a connection to send it on."""
        if self._stream and self._is_greeted:
            self._stream.send(encode(method=method, params={}))

    async def run(self) -> None:
        """Deliver replies, through as many connections as it takes."""
        try:
            while not self.lost.done():
                await self._deliver_replies()
                await self._reconnect()
        except Exception as error:
            self.give_up(str(error) or repr(error))

    def redial(self) -> None:
        """Replace a connection that may only look alive."""
        if self._stream:
            self._stream.abort()

    def give_up(self, reason: str) -> None:
        """Close for good, and fail every pending call with this reason."""
        if not self.lost.done():
            self.lost.set_result(reason)
        self._drop_stream()
        for id in list(self._pending):
            self._settle(id, ConnectionLostError(self.lost.result()))

    async def _deliver_replies(self) -> None:
        try:
            while self._stream and (line := await self._stream.receive()):
                id, reply = _parse(line)
                if id is None and isinstance(reply, HudProtocolError):
                    # The server could not read a frame, which was the latest that has any bulk to it.
                    calls = (id for id in reversed(self._pending) if self._pending[id].method != "ping")
                    id = next(calls, None)
                self._settle(id, reply)
        except FrameTooLargeError as error:
            raise ConnectionLostError(f"the server's reply can't be read: {error}") from None
        self._drop_stream()

    def _settle(self, id: Any, reply: Result | Exception) -> None:
        request = self._pending.pop(id, None) if isinstance(id, int) else None
        if request and not request.reply.done():
            request.reply.set_result(reply)

    async def _reconnect(self) -> None:
        lost = f"the connection to {self.runtime.url} was lost"
        if RESUME not in self.manifest.features and self._pending:
            raise ConnectionLostError(f"{lost} during a call, and this server can't resume one")
        loop, pause, waited = asyncio.get_running_loop(), _FIRST_PAUSE, 0.0
        while not self.lost.done():
            began = loop.time()
            try:
                await self._rejoin_session()
            except (OSError, HudProtocolError) as error:
                if reason := self.runtime.exit_reason():
                    raise ConnectionLostError(reason) from None
                if _is_final(error) or waited >= _RECONNECT_SECONDS:
                    raise ConnectionLostError(f"{lost}, and reconnecting failed: {error!s:.500}") from None
            else:
                assert self._stream is not None
                # A start or grade carries its call_id, so the server runs it once however often it arrives.
                for request in self._pending.values():
                    self._stream.send(request.frame)
                return
            # Waiting on a busy server's hello is not a failure to reach it; the heartbeat judges that.
            waited += pause + min(loop.time() - began, 1)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _rejoin_session(self) -> None:
        try:
            await self._greet(session_id=self.manifest.session_id, takeover=True)
        except HudProtocolError as error:
            # A server forgets a session that holds nothing, and a new one is as good.
            # Not so for a grade, which would adopt someone else's task.
            is_grading = any(request.method == "tasks.grade" for request in self._pending.values())
            if not _is_unknown_session(error) or self.may_have_task or is_grading:
                raise
            await self._greet()

    async def _greet(self, **params: Any) -> None:
        try:
            runtime = self.runtime
            connection = runtime.connect_in_process() if isinstance(runtime, SupervisedRuntime) else None
            if connection is None:
                async with asyncio.timeout(_DIAL_SECONDS):
                    connection = await self.port.dial()
            self._stream = FrameStream(connection)
            self._stream.send(self.first_frame("hello", **params))
            line = await self._stream.receive()
            if line is None:
                raise self.port.closed_early("the connection closed before hello was answered")
            _, reply = _parse(line)
            if isinstance(reply, Exception):
                raise reply
            self.manifest = Manifest.from_wire(reply)
            self._is_greeted = True
        except BaseException:
            self._drop_stream()
            raise

    def _drop_stream(self) -> None:
        self.redial()
        self._stream, self._is_greeted = None, False


def _parse(line: bytes) -> tuple[Any, Result | HudProtocolError]:
    # Bare NaN is let through, so that another server's bad score is reported as a bad score.
    try:
        frame = json.loads(line)
        if frame.get("error") is not None:
            return frame.get("id"), HudProtocolError.from_wire(frame["error"])
        return frame.get("id"), dict(frame["result"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise RuntimeError(f"the server does not speak the protocol: it sent {line[:200]!r}") from None


def _is_unknown_session(error: Exception) -> bool:
    return (
        isinstance(error, HudProtocolError) and error.code == INVALID_REQUEST and "unknown" in error.message
    )


def _is_final(error: Exception) -> bool:
    return _is_unknown_session(error) or (isinstance(error, HudProtocolError) and error.code == UNAUTHORIZED)
