"""The diffs of OpenAI's `apply_patch` tool, whose hunks are placed by their context and have no numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from hud.agents.tools.tool import ToolError

_LENIENCIES: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip)


@dataclass
class _Hunk:
    """One run of changes: the `@@` lines that lead to it, and its lines, each with its sign."""

    anchors: list[str] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    is_at_end: bool = False


def new_file(diff: str) -> str:
    """Return the content of the file that a diff creates."""
    lines = [line for hunk in _hunks(diff) for line in hunk.lines]
    if any(sign != "+" and text for sign, text in lines):
        raise ToolError("Every line of a new file's diff begins with +.")
    return "".join(f"{text}\n" for _, text in lines)


def patched(text: str, diff: str) -> str:
    """Apply a diff to a text. Lines of context stay as they were, even where they matched only loosely."""
    newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
    lines, result, position = text.removesuffix(newline).split(newline) if text else [], list[str](), 0
    if not (hunks := list(_hunks(diff))):
        raise ToolError("The diff has no changes.")
    for hunk in hunks:
        start = _start_of(lines, hunk, position)
        result += lines[position:start]
        position = start
        for sign, line in hunk.lines:
            if sign != "-":
                result.append(line if sign == "+" else lines[position])
            position += sign != "+"
    result += lines[position:]
    ending = newline if result and (not text or text.endswith(newline)) else ""
    return newline.join(result) + ending


def _start_of(lines: list[str], hunk: _Hunk, position: int) -> int:
    after_anchor = None
    for anchor in hunk.anchors:
        if (found := _find(lines, [anchor], position)) is not None:
            position, after_anchor = found, found + 1
    if not (old := [line for sign, line in hunk.lines if sign != "+"]):
        return len(lines) if after_anchor is None or hunk.is_at_end else after_anchor
    # The anchor's own line may be given again as context.
    starts = [after_anchor or position, position]
    if hunk.is_at_end:
        starts.insert(0, max(position, len(lines) - len(old)))
    for start in starts:
        if (found := _find(lines, old, start)) is not None:
            return found
    raise ToolError("These lines are not in the file, so nothing was changed:\n" + "\n".join(old))


def _find(lines: list[str], wanted: list[str], start: int) -> int | None:
    for plain in _LENIENCIES:
        have, want = list(map(plain, lines)), list(map(plain, wanted))
        for position in range(start, len(have) - len(want) + 1):
            if have[position] == want[0] and have[position : position + len(want)] == want:
                return position
    return None


def _hunks(diff: str) -> Iterator[_Hunk]:
    hunk = _Hunk()
    for line in diff.replace("\r\n", "\n").removesuffix("\n").split("\n") if diff else ():
        if line.startswith("@@"):
            if hunk.lines:
                yield hunk
                hunk = _Hunk()
            if line[2:].strip():
                hunk.anchors.append(line[3:])
        elif line.startswith("*** End of File"):
            hunk.is_at_end = True
        elif line[:1] in ("", " ", "+", "-"):
            hunk.lines.append((line[:1] or " ", line[1:]))
        elif not line.startswith(("*** Begin Patch", "*** End Patch", "\\ No newline")):
            raise ToolError(
                f"A line of a diff begins with a space, +, - or @@, and this does not: {line:.200}"
            )
    if hunk.lines:
        yield hunk
