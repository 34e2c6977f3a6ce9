"""The environment's own connection to Chromium.

It is attached to every tab from the start, because only a session that saw a dialog open can close it.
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

from hud.protocol.errors import DaemonError


class PageError(RuntimeError):
    """A page did not load, or a script in it failed."""


@dataclass
class Session:
    id: str
    target_id: str
    dialog: str | None = None
    has_crashed: bool = False
    callers: int = 0


class DevTools:
    def __init__(self, socket: ClientConnection, death: Callable[[str], DaemonError]) -> None:
        self.sessions: dict[str, Session] = {}
        self._socket = socket
        self._death = death
        self._ids = itertools.count(1)
        self._calls: dict[int, tuple[Session | None, asyncio.Future[dict[str, Any]]]] = {}

    @classmethod
    async def connect(cls, url: str, death: Callable[[str], DaemonError]) -> "DevTools":
        """`death` makes the error which says that the browser did something fatal."""
        socket = await connect(
            url, proxy=None, compression=None, max_size=None, ping_interval=None, open_timeout=None
        )
        return cls(socket, death)

    def close(self) -> None:
        self._socket.transport.abort()

    def check(self, session: Session | None = None) -> None:
        if self._socket.state is not State.OPEN:
            raise self._death("has ended")
        if session and session.has_crashed:
            raise self._death("lost a tab to a crash")
        if session and session.id not in self.sessions:
            raise PageError("the tab was closed")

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
    async def without_dialogs(self, session: Session) -> AsyncIterator[None]:
        """Close the tab's dialogs for now. At other times they are the agent's to answer."""
        session.callers += 1
        try:
            await self._close_dialog(session)
            yield
        finally:
            session.callers -= 1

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
        if event == "Target.attachedToTarget":
            new = Session(params["sessionId"], params["targetInfo"]["targetId"])
            self.sessions[new.id] = new
            await self._send(0, "Inspector.enable", new, {})
            await self._send(0, "Page.enable", new, {})
        elif event == "Target.detachedFromTarget":
            if closed := self.sessions.pop(params["sessionId"], None):
                self._abandon(closed)
        elif session := self.sessions.get(session_id):
            match event:
                case "Page.javascriptDialogOpening":
                    session.dialog = params["type"]
                    if session.callers:
                        await self._close_dialog(session)
                case "Page.javascriptDialogClosed":
                    session.dialog = None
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
