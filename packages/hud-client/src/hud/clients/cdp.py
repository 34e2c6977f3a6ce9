"""A client of one page, over the Chrome DevTools Protocol."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, ClassVar

import anyio
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from hud._async.tasks import cancel_and_join
from hud._cdp import Connection, Debugger, Message
from hud.clients.cdp_endpoint import debugger_of, open_page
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
_NAVIGATIONS = ("Page.navigate", "Page.navigateToHistoryEntry", "Page.reload")
_ENABLE_SECONDS = 5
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
        text = f"CDP {self.method!r} failed [{self.code}]: {self.message}"
        return f"{text} ({self.data})" if self.data else text


class CDPClient:
    """A client of one page, made by `client.open("cdp")`.

    The Page, Runtime and DOM domains are enabled. Tasks may share it.
    """

    protocol: ClassVar[str] = "cdp/1.3"

    def __init__(
        self, capability: Capability, ws: ClientConnection, debugger: Debugger | None = None
    ) -> None:
        self.capability = capability
        self._connection = Connection(ws)
        self._debugger = debugger
        self._listeners: list[Events] = []
        # What keeps the page of each session from answering. None is this client's own session.
        self._obstacles: dict[str | None, str] = {}
        self._end: ConnectionError | None = None
        self._may_navigate = False
        self._on_input: Mapping[str, Callable[[str, Any], None]] = {}
        self._tenure: anyio.CancelScope | None = None
        self._reader = asyncio.create_task(self._read())
        self._reader.add_done_callback(self._release)

    @classmethod
    def connect(cls, cap: Capability, tunnels: Tunnels | None = None) -> "_Connecting":
        """Attach to a page. Use the result with `async with`, or await it and call `close` later.

        Args:
            cap: The browser. A target in its URL's path, or its `target_id`, chooses the page.
            tunnels: What reaches it, if it can't be dialled directly.

        Raises:
            ConnectionError: The browser can't be reached, or has no such target.
        """
        return _Connecting(cls, cap, tunnels)

    async def send(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        session_id: str | None = None,
        timeout: float | None = 120,
    ) -> dict[str, Any]:
        """Run a command.

        Args:
            method: Its name, such as `Page.navigate`.
            params: Its parameters.
            session_id: The session to run it in, from `Target.attachToTarget` with `flatten`.
            timeout: The seconds to wait for the reply, or None for no limit.

        Returns:
            The command's result.

        Raises:
            CDPError: The browser refused it, or the page waits on a dialog or has crashed.
            TimeoutError: No reply came in time.
            ConnectionError: The page, the browser or the connection has gone.
        """
        if not isinstance(method, str) or not isinstance(params, Mapping | None):
            raise TypeError("send() takes a name and a dict, as in send('Page.navigate', {'url': …})")
        if method in _NAVIGATIONS and session_id is None and not self._may_navigate:
            await self._await_enabling()
        if note := self._on_input.get(self.capability.name):
            note(method, params or {})
        try:
            async with (
                asyncio.timeout(timeout),
                self._connection.request(method, params, session_id) as reply,
            ):
                await self._wait(reply, method, session_id)
        except TimeoutError:
            raise TimeoutError(
                f"CDP {method!r} got no reply within {timeout:g} s; "
                "the page may be busy, or show a dialog that opened before this client connected"
            ) from None
        if (message := reply.result()) is None:
            raise self._failure()
        if "error" in message:
            raise CDPError(method, message["error"])
        return dict(message.get("result") or {})

    @contextmanager
    def events(self, *methods: str) -> Iterator[Events]:
        """Collect events while the block runs. Events that nobody asked for are dropped.

        Args:
            *methods: The names of the events. With none, all are collected.

        Raises:
            ConnectionError: The connection has ended.
        """
        if self._reader.done():
            raise self._failure()
        self._listeners.append(events := Events(methods))
        try:
            yield events
        finally:
            self._listeners.remove(events)
            events.finish(StopAsyncIteration())

    async def close(self) -> None:
        """Disconnect, and leave the page as it is."""
        self._end = self._end or ConnectionError(f"the client of {self.capability.name!r} is closed")
        if not self._reader.done():
            await cancel_and_join(self._reader)

    async def _enable(self) -> None:
        # A page that shows a dialog would hold back the replies. Most later commands queue behind these.
        for domain in ("Inspector", "Page", "Runtime", "DOM"):
            await self._connection.tell(f"{domain}.enable")

    async def _await_enabling(self) -> None:
        """A navigation doesn't queue behind `_enable`. If it comes first, the new page sends no events."""
        with suppress(CDPError, TimeoutError):  # The navigation may be the remedy for a page that is stuck.
            await self.send("Page.enable", timeout=_ENABLE_SECONDS)
        self._may_navigate = True

    async def _wait(self, reply: "asyncio.Future[Any]", method: str, session_id: str | None) -> None:
        earlier = self._obstacles.get(session_id)
        while not (await asyncio.wait([reply], timeout=_GRACE_SECONDS))[0]:
            obstacle = self._obstacles.get(session_id)
            if obstacle and obstacle is earlier and method not in _REMEDIES:
                raise CDPError(method, {"code": _SERVER_ERROR, "message": obstacle})
            earlier = obstacle

    async def _read(self) -> None:
        try:
            await self._connection.listen(self._on_event)
        except ConnectionClosed as closure:
            self._end = self._end or await self._diagnose(closure)
        except (ValueError, TypeError, LookupError) as error:
            self._end = ConnectionError(f"{self.capability.name!r} sent what is not CDP: {error!r}")

    async def _on_event(self, event: Message, size: int) -> None:
        self._follow(event["method"], event.get("params", {}), event.get("sessionId"))
        for listener in self._listeners:
            listener.offer(event, size)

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
                self._connection.fail(params["sessionId"], error)
            case "Inspector.detached" if session_id is None and params.get("reason") == "target_closed":
                self._end = ConnectionError(f"the page in {self.capability.name!r} was closed")

    async def _diagnose(self, closure: ConnectionClosed) -> ConnectionError:
        """A cut tunnel and a dead browser look alike, and neither may be taken for the agent's failure."""
        name = self.capability.name
        if closure.sent or closure.rcvd or self._debugger is None:
            return ConnectionError(f"the connection to the browser {name!r} was closed: {closure}")
        with suppress(TimeoutError):
            async with asyncio.timeout(_DIAGNOSIS_SECONDS):
                # A dying browser may accept one more connection. A dial that fails is on record for the run.
                for _ in range(2):
                    with suppress(OSError):
                        await self._debugger.ping()
                        break
                else:
                    return ConnectionError(f"the browser {name!r} has ended, or can't be reached")
        return ConnectionLostError(f"the connection to the browser {name!r} was cut")

    def _release(self, _: object) -> None:
        # First, so that a caller who hears of the end and opens the capability again gets a new client.
        if self._tenure:
            self._tenure.cancel()
        self._connection.close()
        for listener in self._listeners:
            listener.finish(self._failure())

    def _failure(self) -> ConnectionError:
        end = self._end or ConnectionError(f"the client of {self.capability.name!r} has stopped")
        return type(end)(*end.args)


class _Connecting(Connecting[CDPClient]):
    """What `CDPClient.connect` gives. It finishes making the client, and so uses its private members."""

    def __init__(self, kind: type[CDPClient], capability: Capability, tunnels: Tunnels | None) -> None:
        super().__init__(self._open)
        self._kind = kind
        self._capability = capability
        self._tunnels = tunnels
        self._scopes = ExitStack()

    async def __aenter__(self) -> CDPClient:
        await super().__aenter__()
        if self._tunnels:  # The task that holds it for a `HudClient` ends with the connection.
            self._client._tenure = self._scopes.enter_context(anyio.CancelScope())  # noqa: SLF001
        return self._client

    async def __aexit__(self, *failure: Any) -> bool | None:
        try:
            return self._scopes.__exit__(*failure)
        finally:
            await super().__aexit__()

    async def _open(self) -> CDPClient:
        debugger = debugger_of(self._capability, self._tunnels)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                client = self._kind(self._capability, await open_page(self._capability, debugger), debugger)
        except TimeoutError:
            raise ConnectionLostError(
                f"the browser {self._capability.name!r} did not answer within {_CONNECT_SECONDS} s"
            ) from None
        client._on_input = self._tunnels.on_input if self._tunnels else {}  # noqa: SLF001
        try:
            await client._enable()  # noqa: SLF001
        except BaseException:
            await client.close()
            raise
        return client
