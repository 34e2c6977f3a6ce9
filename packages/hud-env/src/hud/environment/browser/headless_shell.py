"""Chromium's headless shell, which starts for half the CPU. It reads no preferences, so it is told by CDP."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from hud.environment.browser.devtools import DevTools

# Each saves a process. An author's own `--enable-features` comes later, and replaces this one.
SWITCHES = ("--no-zygote", "--enable-features=NetworkServiceInProcess2")


def is_headless_shell(program: str) -> bool:
    """Tell by its name."""
    return re.search("headless[-_]shell", Path(program).name) is not None


async def set_up(devtools: DevTools, downloads: Path, readable: Sequence[Path]) -> None:
    """Have downloads saved, and let it open no file but those that are `readable`."""

    async def decide(paused: dict[str, Any]) -> None:
        path = Path(posixpath.normpath(unquote(urlsplit(paused["request"]["url"]).path)))
        if any(map(path.is_relative_to, readable)):
            await devtools.tell("Fetch.continueRequest", requestId=paused["requestId"])
        else:
            await devtools.tell(
                "Fetch.failRequest", requestId=paused["requestId"], errorReason="AccessDenied"
            )

    devtools.handlers["Fetch.requestPaused", ""] = decide
    await devtools.call("Fetch.enable", patterns=[{"urlPattern": "file:*"}])
    await devtools.call(
        "Browser.setDownloadBehavior", behavior="allow", downloadPath=str(downloads), eventsEnabled=True
    )
