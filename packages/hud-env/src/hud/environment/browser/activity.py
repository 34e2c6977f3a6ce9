"""What the browser has begun and not yet finished, as its events tell."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hud._advice import warn_once

# These stay open for as long as their page does.
_STREAMS = ("EventSource", "Media")

# No event tells of a link with the `download` attribute until its server replies, so a script does.
# It also tells of each key, with an empty text. It runs in a world of this name, which the page can't see.
WATCHER = "hudWatcher"
WATCHER_SCRIPT = f"""globalThis.navigation?.addEventListener("navigate", event => {{
    if (event.downloadRequest !== null) {WATCHER}(event.destination.url);
}});
globalThis.addEventListener?.("keydown", event => event.isTrusted && {WATCHER}(""), true)"""


@dataclass(frozen=True)
class _Request:
    """A request in flight, with what tells when its page has gone."""

    session: str
    frame: str | None
    loader: str | None
    is_navigation: bool


class Activity:
    """The requests and downloads in progress, and a count of the keys that have reached a page.

    `changes` grows with each start and end, so that work between two looks is not missed.
    """

    def __init__(self, downloads: Path | None) -> None:
        self.changes = 0
        self.keys = 0
        self._folder = downloads
        self._requests: dict[str, _Request] = {}
        self._downloads: set[str] = set()
        self._links: list[str] = []  # The session of each download that awaits its server.

    @property
    def is_busy(self) -> bool:
        """Whether anything is in progress."""
        return bool(self._requests or self._downloads or self._links)

    def is_navigating(self, session: str) -> bool:
        """Whether the session waits for a new document."""
        return any(it.is_navigation and it.session == session for it in self._requests.values())

    def follow(self, event: str, params: dict[str, Any], session: str) -> None:
        """Take note of an event."""
        before = len(self._requests), len(self._downloads)
        match event:
            case "Network.requestWillBeSent" if params.get("type") not in _STREAMS:
                self._requests[params["requestId"]] = _Request(
                    session, params.get("frameId"), params.get("loaderId"), params.get("type") == "Document"
                )
            case "Network.loadingFinished" | "Network.loadingFailed":
                self._requests.pop(params["requestId"], None)
            case "Runtime.bindingCalled" if params["name"] == WATCHER:
                if params["payload"]:
                    self._links.append(session)
                else:
                    self.keys += 1
            case "Browser.downloadWillBegin":
                del self._links[:1]
                self._downloads.add(params["guid"])
            case "Browser.downloadProgress" if params["state"] != "inProgress":
                self._downloads.discard(params["guid"])
                self._warn_if_elsewhere(params.get("filePath"))
            # In the remaining cases, the end of a request would never be reported.
            case "Page.frameNavigated":
                frame = params["frame"]
                self._forget(lambda it: it.frame == frame["id"] and it.loader != frame["loaderId"])
                if "parentId" not in frame:
                    self._links = [it for it in self._links if it != session]
            case "Page.frameDetached":
                self._forget(lambda it: it.session == session and it.frame == params["frameId"])
            case "Target.attachedToTarget":
                target = params["targetInfo"]["targetId"]
                self._requests.pop(target, None)  # A worker's script.
                self._forget(lambda it: it.session == session and it.frame == target)
            case "Target.detachedFromTarget":
                self._forget(lambda it: it.session == params["sessionId"])
                self._links = [it for it in self._links if it != params["sessionId"]]
            case "Inspector.targetCrashed":
                self._forget(lambda it: it.session == session)
        self.changes += before != (len(self._requests), len(self._downloads))

    def _forget(self, is_gone: Callable[[_Request], bool]) -> None:
        self._requests = {key: it for key, it in self._requests.items() if not is_gone(it)}

    def _warn_if_elsewhere(self, path: str | None) -> None:
        if path and self._folder and not Path(path).is_relative_to(self._folder):
            warn_once(
                "a download did not land in browser.downloads, since the agent's client chose another "
                "folder, as Playwright does. Once connected, the agent should send "
                'Browser.setDownloadBehavior with {"behavior": "default"}'
            )
