"""Errors, grouped by what went wrong."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from hud.agents.outcome import RunError
from hud.agents.run import Run

_FRAME = re.compile(
    r'  File "(?P<folder>[^"\n]*/)?(?P<file>[^"/\n]*)", line (?P<line>\d+).*'
    r"(?:\n(?: +\| )? {4}(?P<code>[^|\n].*))?"  # An exception group's lines have a margin.
)
# By name, because the traceback may come from a container, whose SDK may be an older one.
_OURS = re.compile(
    r"/hud/(_async|_process|agents|clients|environment|eval|graders|lifetime|protocol|sandbox|transport)/"
)
# Ids, ports, paths and values differ between runs that failed alike. An HTTP status is a cause of its own.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|/\S+|\b(?![45]\d\d\b(?!\.\d))[^\W\d]*\d[\w.-]*""")


@dataclass
class Cause:
    """The runs that failed in one way. `example` is the error of the first."""

    example: RunError
    runs: list[Run] = field(default_factory=list)
    messages: set[str] = field(default_factory=set)


def causes_of(runs: Iterable[Run]) -> list[Cause]:
    """Group the runs' errors by cause. Those that cost a reward come first, and then the commonest."""
    causes: dict[tuple[str, ...], Cause] = {}
    for run in runs:
        for error in (run.error, run.teardown_error):
            if error:
                if (key := signature(error)) not in causes:
                    causes[key] = Cause(error)
                causes[key].runs.append(run)
                causes[key].messages.add(error.message)
    return sorted(causes.values(), key=lambda cause: (keeps_reward(cause.example), -len(cause.runs)))


def keeps_reward(error: RunError) -> bool:
    return error.fault == "agent" or error.phase == "teardown"


def users_frames(traceback: str) -> list[str]:
    """Return each frame's location and code as two lines, leaving out this SDK's frames."""
    lines = []
    for frame in _FRAME.finditer(traceback):
        if not _OURS.search(frame["folder"] or ""):
            code = (frame["code"] or "").strip()
            lines += [frame[0].partition("\n")[0].strip()[:300], *([f"  {code[:300]}"] if code else [])]
    return lines


def signature(error: RunError) -> tuple[str, ...]:
    """Return a key for an error's cause: the line that raised, or else the message without its details."""
    # Infrastructure errors of every kind are raised from the same few lines.
    if error.fault != "infrastructure":
        frame = _FRAME.match(error.traceback, max(0, error.traceback.rfind('  File "')))
        if frame:
            return error.phase, error.fault, error.type, frame["file"], frame["line"]
    return error.phase, error.fault, error.type, _PARTICULARS.sub("", error.message[:120])
