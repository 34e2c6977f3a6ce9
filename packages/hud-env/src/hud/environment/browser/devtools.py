"""The environment's own connection to Chromium.

It is attached to every tab from the start, because only a session that saw a dialog open can close it, and
only one that saw a request begin can wait for it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from websockets.exceptions import ConnectionClosed

from hud._async.tasks import cancel_and_join
from hud._cdp import Connection, Message
from hud.environment.browser.activity import WATCHER, WATCHER_SCRIPT, Activity
from hud.environment.browser.printing import PrintPreviews
from hud.protocol.errors import DaemonError

_LOADED = "document.readyState == 'complete' || new Promise(done => addEventListener('load', () => done()))"
_NO_REPLY = {"message": "it got no reply"}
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
    # Without it, `window.open` freezes its opener, though no debugger was to be waited for.
    "Runtime.runIfWaitingForDebugger": {},
}


class PageError(RuntimeError):
    """A page did not load, or a script in it failed."""


@dataclass
class Session:
    """The attachment to one tab, frame or worker.

    `callers` counts those who have it `unblocked`, and `leavers` those who `navigate` it.
    """

    id: str
    target_id: str
    kind: str
    dialog: str | None = None
    has_crashed: bool = False
    was_unresponsive: bool = False
    callers: int = 0
    leavers: int = 0
    dialogs_answered: int = 0


class DevTools:
    """Follows a browser's tabs, and runs commands in them.

    `death` makes the error which says that the browser did something fatal. Each of `handlers` gets the
    parameters of one event in one session, or in none, and may `tell` but not `call`. `origins` are those of
    the pages that have been shown.
    """

    def __init__(
        self,
        connection: Connection,
        death: Callable[[str], DaemonError],
        activity: Activity,
        *,
        has_window: bool,
    ) -> None:
        self.activity = activity
        self.has_window = has_window
        self.origins: set[str] = set()
        self.handlers: dict[tuple[str, str], Callable[[dict[str, Any]], Awaitable[None]]] = {}
        self._sessions: dict[str, Session] = {}
        self._connection = connection
        self._death = death
        self._previews = PrintPreviews(connection, lambda it: any(tab.target_id == it for tab in self.tabs))

    @property
    def tabs(self) -> list[Session]:
        """The tabs that it has heard of, oldest first."""
        return [session for session in self._sessions.values() if session.kind == "page"]

    @property
    def is_open(self) -> bool:
        """Whether the browser is still connected."""
        return self._connection.is_open

    @property
    def documents(self) -> list[Session]:
        """The tabs, and the frames that have a process of their own."""
        return [session for session in self._sessions.values() if session.kind != "worker"]

    async def attach(self) -> None:
        """Follow every tab and download from now on, and wait for the first tab."""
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

    async def until_tab(self, target_id: str) -> Session:
        """Wait for the session of a tab that has just been made."""
        while not (session := next((it for it in self.tabs if it.target_id == target_id), None)):
            self.check()
            await asyncio.sleep(0.01)
        return session

    async def close_tab(self, target_id: str) -> None:
        """Close a tab, and wait until it has gone."""
        await self.call("Target.closeTarget", targetId=target_id)
        while any(it.target_id == target_id for it in self.tabs):
            self.check()
            await asyncio.sleep(0.01)

    def check(self, session: Session | None = None) -> None:
        """Raise if the browser has ended, or if `session` has crashed or closed."""
        if not self._connection.is_open:
            raise self._death("has ended")
        if session and session.has_crashed:
            raise self._death("lost a tab to a crash")
        if session and session.id not in self._sessions:
            raise PageError("the tab was closed")

    async def call(self, method: str, session: Session | None = None, /, **params: Any) -> dict[str, Any]:
        """Run a command, in the browser itself or in `session`, and give its result."""
        if method != "Page.navigate":  # It revives a tab that has crashed.
            self.check(session)
        self.check()
        async with self._connection.request(method, params, session.id if session else None) as reply:
            message = await reply or {"error": _NO_REPLY}
        if "result" not in message:
            self.check(session)
            raise PageError(f"{method} failed: {message['error']['message']}")
        return dict(message["result"])

    async def tell(self, method: str, session: Session | None = None, /, **params: Any) -> None:
        """As `call`, without waiting for the reply."""
        await self._connection.tell(method, params, session.id if session else None)

    async def evaluate(self, session: Session, expression: str) -> Any:
        """The value of a JavaScript expression, whatever state the page is in."""
        reply = await self.call(
            "Runtime.evaluate", session, expression=expression, awaitPromise=True, returnByValue=True
        )
        if details := reply.get("exceptionDetails"):
            thrown = details.get("exception", {})
            raise PageError(f"the script threw {thrown.get('description', thrown.get('value'))}")
        if number := reply["result"].get("unserializableValue"):
            return int(number[:-1]) if number.endswith("n") else float(number)
        return reply["result"].get("value")

    async def navigate(self, session: Session, url: str) -> dict[str, Any]:
        """Run `Page.navigate` in an `unblocked` tab, and agree if its page asks whether to leave."""
        session.leavers += 1
        try:
            return await self.call("Page.navigate", session, url=url)
        finally:
            session.leavers -= 1

    async def until_loaded(self, session: Session) -> None:
        """Wait until the session's page has loaded, or any page that replaces it."""
        while True:
            try:
                await self.call("Runtime.evaluate", session, expression=_LOADED, awaitPromise=True)
                return
            except PageError:  # If the tab is still there, its page made way for another.
                self.check(session)
                await asyncio.sleep(0.01)

    @asynccontextmanager
    async def unblocked(self, session: Session) -> AsyncIterator[None]:
        """Decline dialogs and print previews, and resume the debugger. Otherwise they are the agent's."""
        session.callers += 1
        cancelling = []
        if self.has_window and session.kind == "page":
            cancelling.append(asyncio.create_task(self._previews.keep_cancelling()))
        try:
            await self._close_dialog(session)
            # Only a debugger is told of a pause, and can end it.
            await self.tell("Debugger.enable", session)
            yield
        finally:
            session.callers -= 1
            if not session.callers:  # Or a page's `debugger` statement would stop it under the agent.
                await self.tell("Debugger.disable", session)
            await cancel_and_join(*cancelling)

    async def listen(self) -> None:
        """Deliver replies and follow the tabs, until the connection ends."""
        try:
            with suppress(ConnectionClosed):
                await self._connection.listen(self._follow)
        finally:
            self._connection.close()

    async def _follow(self, message: Message, _size: int) -> None:
        event, params, session_id = message["method"], message["params"], message.get("sessionId", "")
        self.activity.follow(event, params, session_id)
        if handler := self.handlers.get((event, session_id)):
            await handler(params)
        if event == "Target.attachedToTarget" and params["targetInfo"]["targetId"] not in self._previews:
            new = Session(params["sessionId"], params["targetInfo"]["targetId"], params["targetInfo"]["type"])
            self._sessions[new.id] = new
            for method, options in _ON_ATTACH.items():
                await self.tell(method, new, **options)
        elif event == "Target.detachedFromTarget":
            if closed := self._sessions.pop(params["sessionId"], None):
                self._connection.fail(closed.id, _NO_REPLY)
        elif session := self._sessions.get(session_id):
            match event:
                case "Page.frameNavigated" if params["frame"].get("securityOrigin", "").startswith("http"):
                    self.origins.add(params["frame"]["securityOrigin"])
                case "Page.javascriptDialogOpening":
                    session.dialog = params["type"]
                    if session.callers:
                        await self._close_dialog(session)
                case "Page.javascriptDialogClosed":
                    session.dialog = None
                case "Debugger.paused" if session.callers:
                    await self.tell("Debugger.resume", session)
                case "Inspector.targetCrashed":
                    session.has_crashed = True
                    self._connection.fail(session.id, _NO_REPLY)
                case "Inspector.targetReloadedAfterCrash":
                    session.has_crashed = False

    async def _close_dialog(self, session: Session) -> None:
        if session.dialog:
            # Accepting any other would do a part of the agent's work, or throw it away.
            is_ours = session.dialog == "beforeunload" and session.leavers > 0
            session.dialogs_answered += 1
            await self.tell("Page.handleJavaScriptDialog", session, accept=is_ours)
