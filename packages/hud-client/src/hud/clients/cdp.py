"""A client of one page, over the Chrome DevTools Protocol."""

import asyncio
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, ClassVar

import anyio
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from hud._async.tasks import cancel_and_join
from hud.clients.cdp_endpoint import Endpoint
from hud.clients.cdp_events import Events
from hud.clients.connecting import Connecting
from hud.clients.errors import ConnectionLostError
from hud.clients.tunnels import Tunnels
from hud.protocol.capability import Capability

__all__ = ["CDPClient", "CDPError"]

_CONNECT_SECONDS = 60
_DIAGNOSIS_SECONDS = 5
# How long a command waits behind a dialog or a crash, in case another task or client deals with it.
_GRACE_SECONDS = 1
_REMEDIES = ("Page.handleJavaScriptDialog", "Page.navigate", "Page.reload")
_SERVER_ERROR = -32000


class CDPError(RuntimeError):
    """The browser refused a command, or the page is in no state to answer it."""

    def __init__(self, method: str, error: Mapping[str, Any]) -> None:
        super().__init__(method, dict(error))
        self.method = method
        self.code: int | None = error.get("code")
        self.message: str = error.get("message", "")
        self.data: Any = error.get("data")

    def __str__(self) -> str:
        return f"CDP {self.method!r} failed [{self.code}]: {self.message}" + f" ({self.data})" * bool(
            self.data
        )


class CDPClient:
    """Made by `client.open("cdp")`, with the Page, Runtime and DOM domains enabled. Tasks may share it."""

    protocol: ClassVar[str] = "cdp/1.3"

    def __init__(
        self, capability: Capability, ws: ClientConnection, endpoint: Endpoint | None = None
    ) -> None:
        self.capability = capability
        self._socket = ws
        self._endpoint = endpoint
        self._ids = itertools.count(1)
        # A reply of None means that the connection has ended.
        self._calls: dict[int, tuple[str | None, asyncio.Future[dict[str, Any] | None]]] = {}
        self._listeners: list[Events] = []
        # What keeps the page of each session from answering. None is this client's own session.
        self._obstacles: dict[str | None, str] = {}
        self._end: ConnectionError | None = None
        self._tenure: anyio.CancelScope | None = None
        self._reader = asyncio.create_task(self._read())
        self._reader.add_done_callback(self._release)

    @classmethod
    def connect(cls, cap: Capability, tunnels: Tunnels | None = None) -> "_Connecting":
        """Use it with `async with`, or await it and call `close` later."""
        return _Connecting(cls, cap, tunnels)

    async def send(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        session_id: str | None = None,
        timeout: float | None = 120,
    ) -> dict[str, Any]:
        """Run a command and give its result. `session_id` is from `Target.attachToTarget` with `flatten`."""
        if not isinstance(method, str) or not isinstance(params, Mapping | None):
            raise TypeError("send() takes a name and a dict, as in send('Page.navigate', {'url': …})")
        number, reply = next(self._ids), asyncio.get_running_loop().create_future()
        self._calls[number] = session_id, reply
        try:
            async with asyncio.timeout(timeout):
                if not self._reader.done():
                    await self._write(number, method, params, session_id)
                    await self._wait(reply, method, session_id)
        except TimeoutError:
            raise TimeoutError(
                f"CDP {method!r} got no reply within {timeout:g} s; "
                "the page may be busy, or show a dialog that opened before this client connected"
            ) from None
        finally:
            del self._calls[number]
        if not reply.done() or (message := reply.result()) is None:
            raise self._failure()
        if "error" in message:
            raise CDPError(method, message["error"])
        return dict(message.get("result") or {})

    @contextmanager
    def events(self, *methods: str) -> Iterator[Events]:
        """Collect these events, or all, while the block runs. Events that nobody asked for are dropped."""
        if self._reader.done():
            raise self._failure()
        self._listeners.append(events := Events(methods))
        try:
            yield events
        finally:
            self._listeners.remove(events)
            events._finish(StopAsyncIteration())

    async def close(self) -> None:
        """Disconnect, and leave the page as it is."""
        self._end = self._end or ConnectionError(f"the client of {self.capability.name!r} is closed")
        if not self._reader.done():
            await cancel_and_join(self._reader)

    async def _enable(self) -> None:
        # A page that shows a dialog would hold back the replies. Later commands queue behind these anyway.
        for domain in ("Inspector", "Page", "Runtime", "DOM"):
            await self._write(next(self._ids), f"{domain}.enable", None, None)

    async def _write(
        self, number: int, method: str, params: Mapping[str, Any] | None, session_id: str | None
    ) -> None:
        address = {"sessionId": session_id} if session_id else {}
        command = {"id": number, "method": method, "params": dict(params or {}), **address}
        with suppress(ConnectionClosed):  # The reader finds out why, and tells every caller.
            await self._socket.send(json.dumps(command, allow_nan=False))

    async def _wait(self, reply: "asyncio.Future[Any]", method: str, session_id: str | None) -> None:
        earlier = self._obstacles.get(session_id)
        while not (await asyncio.wait([reply], timeout=_GRACE_SECONDS))[0]:
            obstacle = self._obstacles.get(session_id)
            if obstacle and obstacle is earlier and method not in _REMEDIES:
                raise CDPError(method, {"code": _SERVER_ERROR, "message": obstacle})
            earlier = obstacle

    async def _read(self) -> None:
        try:
            while True:
                data = await self._socket.recv(decode=False)
                if "id" in (message := json.loads(data.decode(errors="replace"))):
                    if call := self._calls.get(message["id"]):
                        _settle(call[1], message)
                elif "method" in message:
                    self._follow(message["method"], message.get("params", {}), message.get("sessionId"))
                    for listener in self._listeners:
                        listener._offer(message, len(data))
        except ConnectionClosed as closure:
            self._end = self._end or await self._diagnose(closure)
        except (ValueError, TypeError, LookupError) as error:
            self._end = ConnectionError(f"{self.capability.name!r} sent what is not CDP: {error!r}")

    def _follow(self, event: str, params: dict[str, Any], session_id: str | None) -> None:
        match event:
            case "Page.javascriptDialogOpening":
                self._obstacles[session_id] = (
                    f"the page waits on a dialog, {params['type']}({params['message'][:200]!r}); "
                    "answer it with Page.handleJavaScriptDialog, and this command goes on"
                )
            case "Inspector.targetCrashed":
                self._obstacles[session_id] = "the page has crashed; Page.reload or Page.navigate revives it"
            case "Page.javascriptDialogClosed" | "Inspector.targetReloadedAfterCrash":
                self._obstacles.pop(session_id, None)
            case "Target.detachedFromTarget":
                self._obstacles.pop(params["sessionId"], None)
                error = {"code": _SERVER_ERROR, "message": "its session has ended"}
                for owner, reply in self._calls.values():
                    if owner == params["sessionId"]:
                        _settle(reply, {"error": error})
            case "Inspector.detached" if session_id is None and params.get("reason") == "target_closed":
                self._end = ConnectionError(f"the page in {self.capability.name!r} was closed")

    async def _diagnose(self, closure: ConnectionClosed) -> ConnectionError:
        """A cut tunnel and a dead browser look alike, and neither may be taken for the agent's failure."""
        name = self.capability.name
        if closure.sent or closure.rcvd or self._endpoint is None:
            return ConnectionError(f"the connection to the browser {name!r} was closed: {closure}")
        with suppress(TimeoutError):
            async with asyncio.timeout(_DIAGNOSIS_SECONDS):
                # A dying browser may accept one more connection. A dial that fails is on record for the run.
                for _ in range(2):
                    with suppress(OSError):
                        await self._endpoint.request("GET", "/json/version")
                        break
                else:
                    return ConnectionError(f"the browser {name!r} has ended, or can't be reached")
        return ConnectionLostError(f"the connection to the browser {name!r} was cut")

    def _release(self, _: object) -> None:
        self._socket.transport.abort()
        # First, so that a caller who hears of the end and opens the capability again gets a new client.
        if self._tenure:
            self._tenure.cancel()
        for _, reply in self._calls.values():
            _settle(reply, None)
        for listener in self._listeners:
            listener._finish(self._failure())

    def _failure(self) -> ConnectionError:
        end = self._end or ConnectionError(f"the client of {self.capability.name!r} has stopped")
        return type(end)(*end.args)


class _Connecting(Connecting[CDPClient]):
    def __init__(self, kind: type[CDPClient], capability: Capability, tunnels: Tunnels | None) -> None:
        super().__init__(self._open)
        self._kind = kind
        self._capability = capability
        self._tunnels = tunnels
        self._scopes = ExitStack()

    async def __aenter__(self) -> CDPClient:
        await super().__aenter__()
        if self._tunnels:  # The task that holds it for a `HudClient` ends with the connection.
            self._client._tenure = self._scopes.enter_context(anyio.CancelScope())
        return self._client

    async def __aexit__(self, *failure: Any) -> bool | None:
        try:
            return self._scopes.__exit__(*failure)
        finally:
            await super().__aexit__()

    async def _open(self) -> CDPClient:
        endpoint = Endpoint(self._capability, self._tunnels)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                client = self._kind(self._capability, await endpoint.open_page(), endpoint)
        except TimeoutError:
            raise ConnectionLostError(
                f"the browser {self._capability.name!r} did not answer within {_CONNECT_SECONDS} s"
            ) from None
        try:
            await client._enable()
        except BaseException:
            await client.close()
            raise
        return client


def _settle(reply: "asyncio.Future[dict[str, Any] | None]", message: dict[str, Any] | None) -> None:
    if not reply.done():
        reply.set_result(message)
