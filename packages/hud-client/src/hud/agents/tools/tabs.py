"""A browser's tabs, of which one is active, and waiting for what an action sets off in it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from hud._async.tasks import cancel_and_join
from hud.agents.tools.popups import Popups, acceptance
from hud.agents.tools.tool import ToolError
from hud.clients.cdp import CDPClient, CDPError
from hud.clients.cdp_endpoint import debugger_of
from hud.clients.cdp_events import Events
from hud.clients.client import HudClient, tunnels_of

ASKS_FOR_FILE = "The page asks for a file. Give it one with file_upload."

# One step leads to the next after a gap: a click to its request, a response to its navigation.
_QUIET_SECONDS = 0.15
_POLL_SECONDS = 0.03
_LOAD_SECONDS = 15
_REQUEST_SECONDS = 3
_MAX_DIALOGS = 5
_EVENTS = (
    "Page.javascriptDialogOpening",
    "Page.fileChooserOpened",
    "Page.downloadWillBegin",
    "Page.downloadProgress",
    "Page.frameRequestedNavigation",
    "Page.frameStartedLoading",
    "Page.frameStoppedLoading",
    "Page.frameDetached",
    "Network.requestWillBeSent",
    "Network.loadingFinished",
    "Network.loadingFailed",
)


class Tabs:
    """The tabs of one run's browser.

    A tab's id is a small number, in the order in which it was first seen.

    Attributes:
        question: What a `prompt()` in the active tab has asked, while it waits for the model. Unless
            `leaves_questions`, it is accepted as other dialogs are.
        chooser: The input for which the page last asked for a file.
        downloaded: The suggested name and the size of each download that has ended, and is yet to be told of.
    """

    def __init__(
        self, client: HudClient, name: str, timeout: float | None, *, leaves_questions: bool
    ) -> None:
        self.active = ""
        self.question: asyncio.Future[dict[str, Any]] = asyncio.get_running_loop().create_future()
        self.chooser: int | None = None
        self.downloaded: list[tuple[str, int]] = []
        self._leaves_questions = leaves_questions
        self._downloads: dict[str, str] = {}
        self.notes: list[str] = []
        self._client, self._name, self._timeout = client, name, timeout
        self._cdp: CDPClient | None = None
        self._sessions: dict[str, str | None] = {}
        self._enabled: set[str] = set()  # The targets whose dialogs this connection hears of.
        self._popups: Popups | None = None
        self._ids: dict[str, str] = {}
        self._ids_before_action = 0
        # When to stop waiting for each frame and request that is in progress.
        self._pending: dict[str, float] = {}
        self._last_event = 0.0

    async def connect(self) -> None:
        """Connect to the browser, or reconnect if the tab that held the connection has closed."""
        cdp: CDPClient = await self._client.open(self._name)
        if cdp is not self._cdp:
            own = (await cdp.send("Target.getTargetInfo"))["targetInfo"]["targetId"]
            self._cdp, self._sessions, self.active = cdp, {own: None}, self.active or own
            self._enabled.clear()
            with suppress(CDPError):
                await self._enable(own)

    async def disconnect(self) -> None:
        """Stop watching for pop-ups, until the next action."""
        popups, self._popups = self._popups, None
        if popups:
            await popups.close()

    async def send(self, method: str, **params: Any) -> dict[str, Any]:
        """Send a CDP command to the active tab."""
        assert self._cdp is not None
        session = self._sessions[self.active]
        return await self._cdp.send(method, params, session_id=session, timeout=self._timeout)

    async def evaluate(self, expression: str) -> Any:
        reply = await self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        return reply["result"].get("value")

    async def object_of(self, node: int) -> str:
        """Give the id of the page's object for one of its nodes."""
        return str((await self.send("DOM.resolveNode", backendNodeId=node))["object"]["objectId"])

    async def call(self, target: str, function: str, *arguments: object) -> dict[str, Any]:
        """Run a function with one of the page's objects as its `this`, and describe the result."""
        reply = await self.send(
            "Runtime.callFunctionOn",
            objectId=target,
            functionDeclaration=function,
            arguments=[{"value": it} for it in arguments],
            awaitPromise=True,
            returnByValue=True,
        )
        return dict(reply["result"])

    async def inventory(self) -> list[dict[str, Any]]:
        """List the tabs. If the active one has gone, the newest becomes active."""
        targets = (await self._command("Target.getTargets"))["targetInfos"]
        pages = {it["targetId"]: it for it in targets if it["type"] == "page" and not it.get("subtype")}
        for target in pages:
            self._ids.setdefault(target, str(len(self._ids) + 1))
        live = [target for target in self._ids if target in pages]
        if live and self.active not in pages:
            await self._activate(live[-1])
        return [
            {
                "tab_id": self._ids[it],
                "title": pages[it]["title"],
                "url": pages[it]["url"],
                "active": it == self.active,
            }
            for it in live
        ]

    def is_new(self, tab_id: str) -> bool:
        """Whether the action that is being watched opened this tab."""
        return int(tab_id) > self._ids_before_action

    async def switch(self, tab_id: str) -> None:
        await self._activate(await self._target(tab_id))

    async def bring_forward(self) -> None:
        """Put the active tab in front, where a grader looks. One that a page opened may cover it."""
        if len(self._ids) > 1:
            await self._activate(self.active)

    async def open(self) -> None:
        await self._activate((await self._command("Target.createTarget", url="about:blank"))["targetId"])

    async def close(self, tab_id: str) -> None:
        target = await self._target(tab_id)
        if len(await self.inventory()) == 1:
            raise ToolError("The last tab can't be closed.")
        await self._command("Target.closeTarget", targetId=target)
        async with asyncio.timeout(_LOAD_SECONDS):
            while any(tab["tab_id"] == tab_id for tab in await self.inventory()):
                await asyncio.sleep(_POLL_SECONDS)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Accept dialogs, which would block the page, and follow what loads."""
        assert self._cdp is not None
        if self._popups is None:
            self._popups = Popups()
            await self._popups.start(debugger_of(self._cdp.capability, tunnels_of(self._client)))
        # One that opened since the last action, even in a tab that has a session.
        self._note_dialogs(await self._popups.accept_dialogs(but_in=[self.active]))
        self._pending.clear()
        with self._cdp.events(*_EVENTS) as events:
            watcher = asyncio.create_task(self._watch(self._cdp, events))
            popup_watcher = asyncio.create_task(self._watch_popups(self._popups))
            try:
                await self.inventory()
                self._ids_before_action = len(self._ids)
                if self.active not in self._sessions:
                    await self._activate(self.active)
                with suppress(CDPError):  # One may have opened since the last action.
                    if not self.question.done():
                        await self.send("Page.handleJavaScriptDialog", accept=True)
                        self.notes.append("A dialog was accepted.")
                yield
            finally:
                await cancel_and_join(watcher, popup_watcher)

    @asynccontextmanager
    async def catching_choosers(self) -> AsyncIterator[None]:
        """Keep the page from opening the system's dialog for files, which only a screen could show."""
        method, session = "Page.setInterceptFileChooserDialog", self._sessions[self.active]

        async def stop() -> None:
            assert self._cdp is not None
            with suppress(CDPError, ConnectionError):  # The tab has closed.
                await self._cdp.send(method, {"enabled": False}, session_id=session, timeout=self._timeout)

        await self.send(method, enabled=True)
        try:
            yield
        except (ToolError, CDPError):  # Not a timeout or a cancellation, after which the page may be blocked.
            await stop()
            raise
        await stop()

    async def answer(self, text: str | None) -> None:
        """Answer the `question`, or cancel it with None."""
        self.question = asyncio.get_running_loop().create_future()
        await self.send("Page.handleJavaScriptDialog", accept=text is not None, promptText=text or "")

    async def settle(self) -> None:
        """Wait, for a bounded time, until the page has stopped loading."""
        self._last_event = began = time.monotonic()
        while (now := time.monotonic()) < began + _LOAD_SECONDS:
            is_busy = any(now < until for until in self._pending.values())
            is_quiet = not is_busy and now > self._last_event + _QUIET_SECONDS
            if is_quiet and (now > began + _REQUEST_SECONDS or not await self._has_unnamed_tab()):
                return
            if now > began + _REQUEST_SECONDS:  # A page may poll for ever.
                self._pending = {
                    key: until for key, until in self._pending.items() if key.startswith("frame")
                }
                self._last_event = 0
            await asyncio.sleep(_POLL_SECONDS)
        self.notes.append("The page is still loading.")

    async def _has_unnamed_tab(self) -> bool:
        """Whether a tab that this action opened has yet to get its address."""
        return any(self.is_new(tab["tab_id"]) and not tab["url"] for tab in await self.inventory())

    def _is_question(self, dialog: dict[str, Any]) -> bool:
        is_active = dialog.get("sessionId") == self._sessions.get(self.active)
        return (
            self._leaves_questions
            and is_active
            and dialog["params"]["type"] == "prompt"
            and not self.question.done()
        )

    def _note_download(self, end: dict[str, Any]) -> None:
        self._pending.pop(end["guid"], None)
        if name := self._downloads.pop(end["guid"], None):
            self.notes[:] = [it for it in self.notes if it != f"A download has begun: {name!r:.200}"]
            if end["state"] == "completed":
                self.downloaded.append((name, int(end["receivedBytes"])))
            else:
                self.notes.append(f"A download has failed: {name!r:.200}")

    def _note_dialogs(self, dialogs: list[dict[str, Any]]) -> None:
        for fields in dialogs[: max(0, _MAX_DIALOGS - len(self.notes))]:
            self.notes.append(f"A dialog was accepted: {fields['type']}({fields['message']!r:.500})")

    async def _watch_popups(self, popups: Popups) -> None:
        while True:
            self._note_dialogs(await popups.accept_dialogs(but_in=self._enabled))
            await asyncio.sleep(_POLL_SECONDS)

    async def _watch(self, cdp: CDPClient, events: Events) -> None:
        with suppress(ConnectionError, BufferError):  # The action itself hears of a lost connection.
            async for event in events:
                fields, now = event["params"], time.monotonic()
                self._last_event = now
                match event["method"]:
                    case "Page.javascriptDialogOpening" if self._is_question(event):
                        self.question.set_result(fields)
                    case "Page.fileChooserOpened":
                        self.chooser = fields.get("backendNodeId")
                        self.notes.append(ASKS_FOR_FILE)
                    case "Page.downloadWillBegin":
                        self._downloads[fields["guid"]] = name = fields["suggestedFilename"]
                        self._pending[fields["guid"]] = now + _REQUEST_SECONDS
                        self.notes.append(f"A download has begun: {name!r:.200}")
                    case "Page.downloadProgress" if fields["state"] != "inProgress":
                        self._note_download(fields)
                    case "Page.javascriptDialogOpening":
                        self._note_dialogs([fields])
                        answer = acceptance(fields)
                        with suppress(CDPError, TimeoutError):
                            await cdp.send(
                                "Page.handleJavaScriptDialog", answer, session_id=event.get("sessionId")
                            )
                    case "Page.frameRequestedNavigation" if fields.get("disposition") == "currentTab":
                        self._pending.setdefault(f"frame {fields['frameId']}", now + _REQUEST_SECONDS)
                    case "Page.frameStartedLoading":
                        self._pending[f"frame {fields['frameId']}"] = now + 2 * _LOAD_SECONDS
                    case "Page.frameStoppedLoading" | "Page.frameDetached":
                        self._pending.pop(f"frame {fields['frameId']}", None)
                    case "Network.requestWillBeSent" if fields.get("type") in ("XHR", "Fetch"):
                        self._pending[fields["requestId"]] = now + _REQUEST_SECONDS
                    case "Network.loadingFinished" | "Network.loadingFailed":
                        self._pending.pop(fields["requestId"], None)

    async def _target(self, tab_id: str) -> str:
        known = [tab["tab_id"] for tab in await self.inventory()]
        if tab_id not in known:
            raise ToolError(f"There is no tab {tab_id!r:.50}. The tabs are {', '.join(known)}.")
        return next(target for target, number in self._ids.items() if number == tab_id)

    async def _activate(self, target: str) -> None:
        is_new = target not in self._sessions
        if is_new:
            attached = await self._command("Target.attachToTarget", targetId=target, flatten=True)
            self._sessions[target] = attached["sessionId"]
        self.active = target
        await self._command("Target.activateTarget", targetId=target)
        if is_new:
            await self._enable(target)

    async def _enable(self, target: str) -> None:
        assert self._cdp is not None
        for domain in ("Inspector", "Page", "Network"):
            await self._cdp.send(f"{domain}.enable", session_id=self._sessions[target], timeout=self._timeout)
        self._enabled.add(target)

    async def _command(self, method: str, **params: Any) -> dict[str, Any]:
        assert self._cdp is not None
        return await self._cdp.send(method, params)
