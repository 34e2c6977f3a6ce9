"""Showing a page that is too long for one result: a part at a time, or the lines that a search finds."""

from collections.abc import Sequence
from dataclasses import dataclass

from hud.agents.tools.tool import ToolError

_MAX_INDENT = 20
_MOST_MATCHES = 30
_CONTEXT_LINES = 12


@dataclass(frozen=True, slots=True)
class Line:
    """A line of a page's outline, or of its text."""

    text: str
    level: int = 0
    is_in_view: bool = False

    def __str__(self) -> str:
        return "  " * min(self.level, _MAX_INDENT) + self.text


def part_of(lines: Sequence[Line], number: int | None, room: int, advice: str) -> str:
    """Give one part, of up to `room` characters. By default it is that with the most in view."""
    parts, left = [list[Line]()], room
    for whole in lines:
        for start in range(0, len(whole.text) or 1, room):
            line = Line(whole.text[start : start + room], whole.level, whole.is_in_view)
            if (left := left - len(str(line)) - 1) < 0 and parts[-1]:
                parts.append(_unfinished_row(parts[-1], line, room // 2))
                left = room - sum(len(str(it)) + 1 for it in (*parts[-1], line))
            parts[-1].append(line)
    if number is None:
        number = 1 + max(range(len(parts)), key=lambda at: sum(it.is_in_view for it in parts[at]))
    if number > len(parts):
        raise ToolError(f"There is no part {number}. The last is {len(parts)}.")
    text = "\n".join(map(str, parts[number - 1])) or "(The page is empty.)"
    return text if len(parts) == 1 else f"{text}\n(This is part {number} of {len(parts)}. {advice})"


def _unfinished_row(part: list[Line], following: Line, room: int) -> list[Line]:
    """Take off a part's last lines if the next belongs with them, so that a button stays with its row."""
    last = [*part[1:][-_CONTEXT_LINES:], following]
    count = min(range(len(last)), key=lambda back: last[-1 - back].level)
    if count == 0 or sum(len(str(it)) + 1 for it in last[-1 - count :]) > room:
        return []
    row, part[-count:] = part[-count:], []
    return row


def matches_in(lines: Sequence[Line], query: str) -> str:
    """Give the lines that have this text, or else all its words, each with the row or item that it is in."""
    texts, words = [" ".join(it.text.casefold().split()) for it in lines], query.casefold().split()
    if not words:
        raise ToolError("find needs some `text`.")
    found = [at for at, it in enumerate(texts) if " ".join(words) in it]
    found = found or [at for at, it in enumerate(texts) if all(word in it for word in words)]
    spans = dict.fromkeys(_around(lines, at) for at in found[:_MOST_MATCHES])
    shown = [
        "\n".join(str(Line(lines[at].text, lines[at].level - lines[span[0]].level)) for at in span)
        for span in spans
    ]
    more = f" The first {_MOST_MATCHES} are shown." if len(found) > _MOST_MATCHES else ""
    return "\n\n".join([f"Lines that match: {len(found)}.{more}", *shown])


def _around(lines: Sequence[Line], at: int) -> range:
    """The largest element around a line that takes only a few."""
    span = range(at, at + 1)
    level = lines[at].level + 1
    for start in range(at, max(at - _CONTEXT_LINES, -1), -1):
        if lines[start].level < level:
            level, beyond = lines[start].level, range(start + 1, min(start + _CONTEXT_LINES, len(lines)) + 1)
            ends = (it for it in beyond if it == len(lines) or lines[it].level <= level)
            if (end := next(ends, None)) is None:
                break
            span = range(start, end)
    return span
