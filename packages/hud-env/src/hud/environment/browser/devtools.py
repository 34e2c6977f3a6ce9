"""The environment's own connection to Chromium.

It is attached to every tab from the start, because only a session that saw a dialog open can close it, and
only one that saw a request begin can wait for it.
"""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed
from websockets.protocol import State

from hud.environment.browser.activity import WATCHER, WATCHER_SCRIPT, Activity
from hud.protocol.errors import DaemonError

_ON_ATTACH: dict[str, dict[str, Any]] = {
    "Inspector.enable": {},
    "Page.enable": {},
    "Runtime.enable": {},
    "Runtime.addBinding": {"name": WATCHER, "executionContextName": WATCHER},
    "Page.addScriptToEvaluateOnNewDocument": {
        "source": WATCHER_SCRIPT,
        "worldName": WATCHER,
        "runImmediately": True,
    },
    # No body is ever asked for, so none is kept.
    "Network.enable": {"maxTotalBufferSize": 1, "maxResourceBufferSize": 1, "maxPostDataSize": 1},
    "Target.setAutoAttach": {
        "autoAttach": True,
        "flatten": True,
        "waitForDebuggerOnStart": False,
        "filter": [{"type": "iframe"}, {"type": "worker"}],
    },
}


class PageError(RuntimeError):
    """A page did not load, or a script in it failed."""


@dataclass
class Session:
    id: str
    target_id: str
    kind: str
    dialog: str | None = None
    has_crashed: bool = False
    was_unresponsive: bool = False
    callers: int = 0


class DevTools:
    def __init__(
        self, socket: ClientConnection, death: Callable[[str], DaemonError], activity: Activity
    ) -> None:
        self.activity = activity
        self.has_window = False
        self._sessions: dict[str, Session] = {}
        self._socket = socket
        self._death = death
        self._ids = itertools.count(1)
        self._calls: dict[int, tuple[Session | None, asyncio.Future[dict[str, Any]]]] = {}

    @classmethod
    async def connect(cls, url: str, death: Callable[[str], DaemonError], activity: Activity) -> "DevTools":
        """`death` makes the error which says that the browser did something fatal."""
        socket = await connect(
            url, proxy=None, compression=None, max_size=None, ping_interval=None, open_timeout=None
        )
        return cls(socket, death, activity)

    @property
    def tabs(self) -> list[Session]:
        return [session for session in self._sessions.values() if session.kind == "page"]

    @property
    def documents(self) -> list[Session]:
        """The tabs, and the frames that have a process of their own."""
        return [session for session in self._sessions.values() if session.kind != "worker"]

    async def attach(self, *, has_window: bool) -> None:
        """Follow every tab and download from now on, and wait for the first tab."""
        self.has_window = has_window
        await self.call("Browser.setDownloadBehavior", behavior="default", eventsEnabled=True)
        await self.call(
            "Target.setAutoAttach",
            autoAttach=True,
            flatten=True,
            waitForDebuggerOnStart=False,
            filter=[{"type": "page"}],
        )
        while not self.tabs:
            self.check()
            await asyncio.sleep(0.01)

    def close(self) -> None:
        self._socket.transport.abort()

    def check(self, session: Session | None = None) -> None:
        if self._socket.state is not State.OPEN:
            raise self._death("has ended")
        if session and session.has_crashed:
            raise self._death("lost a tab to a crash")
        if session and session.id not in self._sessions:
            raise PageError("the tab was closed")

    def check_tabs(self) -> None:
        """While one tab works, the agent has a browser."""
        self.check()
        if (tabs := self.tabs) and all(session.has_crashed for session in tabs):
            self.check(tabs[0])

    async def call(self, method: str, session: Session | None = None, /, **params: Any) -> dict[str, Any]:
        if method != "Page.navigate":  # It revives a tab that has crashed.
            self.check(session)
        self.check()
        number, reply = next(self._ids), asyncio.get_running_loop().create_future()
        self._calls[number] = session, reply
        try:
            await self._send(number, method, session, params)
            message = await reply
        finally:
            del self._calls[number]
        if "result" not in message:
            self.check(session)
            raise PageError(f"{method} failed: {message['error']['message']}")
        return dict(message["result"])

    @asynccontextmanager
    async def unblocked(self, session: Session) -> AsyncIterator[None]:
        """Close the tab's dialogs and resume its debugger for now. At other times they are the agent's."""
        session.callers += 1
        try:
            await self._close_dialog(session)
            # Only a debugger is told of a pause, and can end it.
            await self._send(0, "Debugger.enable", session, {})
            yield
        finally:
            session.callers -= 1
            if not session.callers:  # Or a page's `debugger` statement would stop it under the agent.
                await self._send(0, "Debugger.disable", session, {})

    async def listen(self) -> None:
        """Deliver replies and follow the tabs, until the connection ends."""
        try:
            with suppress(ConnectionClosed):
                while True:
                    text = (await self._socket.recv(decode=False)).decode(errors="replace")
                    if "id" not in (message := json.loads(text)):
                        await self._follow(message["method"], message["params"], message.get("sessionId", ""))
                    elif (call := self._calls.get(message["id"])) and not call[1].done():
                        call[1].set_result(message)
        finally:
            self.close()
            self._abandon(None)

    async def _follow(self, event: str, params: dict[str, Any], session_id: str) -> None:
        self.activity.follow(event, params, session_id)
        if event == "Target.attachedToTarget":
            new = Session(params["sessionId"], params["targetInfo"]["targetId"], params["targetInfo"]["type"])
            self._sessions[new.id] = new
            for method, options in _ON_ATTACH.items():
                await self._send(0, method, new, options)
        elif event == "Target.detachedFromTarget":
            if closed := self._sessions.pop(params["sessionId"], None):
                self._abandon(closed)
        elif session := self._sessions.get(session_id):
            match event:
                case "Page.javascriptDialogOpening":
                    session.dialog = params["type"]
                    if session.callers:
                        await self._close_dialog(session)
                case "Page.javascriptDialogClosed":
                    session.dialog = None
                case "Debugger.paused" if session.callers:
                    await self._send(0, "Debugger.resume", session, {})
                case "Inspector.targetCrashed":
                    session.has_crashed = True
                    self._abandon(session)
                case "Inspector.targetReloadedAfterCrash":
                    session.has_crashed = False

    async def _close_dialog(self, session: Session) -> None:
        if session.dialog:
            # Accepting a `confirm` would do a part of the agent's work.
            await self._send(
                0, "Page.handleJavaScriptDialog", session, {"accept": session.dialog == "beforeunload"}
            )

    async def _send(self, number: int, method: str, session: Session | None, params: dict[str, Any]) -> None:
        address = {"sessionId": session.id} if session else {}
        with suppress(ConnectionClosed):  # `listen` tells the callers.
            await self._socket.send(json.dumps({"id": number, "method": method, "params": params} | address))

    def _abandon(self, lost: Session | None) -> None:
        for session, reply in self._calls.values():
            if (lost is None or session is lost) and not reply.done():
                reply.set_result({"error": {"message": "it got no reply"}})
