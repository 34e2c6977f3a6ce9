"""Telling the user of a pull or a build that takes a while."""

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from hud._command_errors import printable

OnProgress: TypeAlias = Callable[[str], None]

_CHATTER = (" ---> ", "Removing intermediate")
_QUIET_SECONDS = 2
_PULL_REPORT_SECONDS = 1


def brief_progress(subject: str) -> OnProgress:
    """Make a reporter that prints a line on stderr every few seconds, and none for quick work."""
    last, step = time.monotonic(), ""

    def show(line: str) -> None:
        nonlocal last, step
        if is_step := line.startswith("Step "):
            step = line.partition(" : ")[0]
        if not line.startswith(_CHATTER) and time.monotonic() > last + _QUIET_SECONDS:
            last = time.monotonic()
            text = line if is_step or not step else f"{step} : {line.strip()}"
            print(printable(f"{subject}: {text[:160]}"), file=sys.stderr, flush=True)

    return show


class Layers:
    """A running total of a pull's events, which are about one layer each."""

    def __init__(self, on_progress: OnProgress) -> None:
        self._on_progress = on_progress
        self._downloaded: dict[str, int] = {}
        self._complete: set[str] = set()
        self._reported = 0.0

    def note(self, event: Mapping[str, Any]) -> None:
        if "progressDetail" not in event or not (layer := event.get("id")):
            return
        self._downloaded.setdefault(layer, 0)
        if event.get("status") == "Downloading":
            self._downloaded[layer] = event["progressDetail"].get("current", 0)
        if is_complete := event.get("status") in ("Pull complete", "Already exists"):
            self._complete.add(layer)
        if is_complete or time.monotonic() > self._reported + _PULL_REPORT_SECONDS:
            self._reported = time.monotonic()
            megabytes = sum(self._downloaded.values()) / 1e6
            self._on_progress(f"{len(self._complete)} of {len(self._downloaded)} layers, {megabytes:.0f} MB")
