"""A trace's values as text: JSON on one line, or an outline if they hold text that has lines."""

import base64
import json
import struct
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from hud._command_errors import printable
from hud.eval.cli.render.page import count
from hud.eval.store.values import IMAGES

_LONGEST = 2000
_MOST_FIELDS = 200


@dataclass(frozen=True)
class Value:
    """Plain data to show, after its label if it has one."""

    data: object
    label: str = ""


Part: TypeAlias = str | Value


def render(part: Part, *, full: bool) -> str:
    """Return a part as printable text. Each text in it is shortened by itself, unless `full` is set."""
    if isinstance(part, str):
        return _text(part, full)
    data = _without_images(part.data)
    fields = _field(part.label, data, full) if part.label else _outline(data, full)
    shown = list(islice(fields, None if full else _MOST_FIELDS))
    if rest := sum(1 for _ in fields):
        shown.append(f"[… {count(rest, 'more field')}, which --full shows …]")
    return "\n".join(shown)


def as_text(value: object) -> str:
    """Return text as it is, and anything else as JSON. An image or bytes become a note of their size."""
    shown = _without_images(value)
    return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def indented(text: str) -> str:
    """Indent each line that is not empty."""
    # A diff's line of context may be only a space, which `indent` would pass over.
    return textwrap.indent(text, "  ", lambda line: line != "\n")


def _outline(data: object, full: bool) -> Iterator[str]:
    """Yield the fields or items of data that holds lines. Anything else is one piece."""
    if not _has_lines(data):
        yield _text(as_text(data), full)
    elif isinstance(data, dict):
        for name, member in data.items():
            if full or member is not None:
                yield from _field(f"{name}:", member, full)
    elif isinstance(data, list):
        for member in data:
            pieces = _outline(member, full)
            yield "- " + indented(next(pieces)).removeprefix("  ")
            yield from map(indented, pieces)
    else:
        yield _text(str(data).rstrip("\r\n"), full)


def _field(label: str, data: object, full: bool) -> Iterator[str]:
    label = label.replace("\n", "\\n")
    if _has_lines(data):
        yield _text(label, full)
        yield from map(indented, _outline(data, full))
    else:
        is_blank = isinstance(data, str) and not data.strip()
        yield _text(f"{label} {json.dumps(data) if is_blank else as_text(data)}", full)


def _has_lines(data: object) -> bool:
    if isinstance(data, str):
        return "\n" in data and not data.isspace()
    members = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return any(map(_has_lines, members))


def _text(text: str, full: bool) -> str:
    return printable(text if full or len(text) <= _LONGEST else _shortened(text))


def _shortened(text: str) -> str:
    """Keep the start and the end. Each is cut between lines, unless that would lose half of it."""
    start, end = text[: _LONGEST // 2], text[-_LONGEST // 2 :]
    if "\n" in start[_LONGEST // 4 :]:
        start = start.rpartition("\n")[0].removesuffix("\r")
    if "\n" in end[: _LONGEST // 4]:
        end = end.partition("\n")[2]
    return f"{start}\n[… {len(text) - len(start) - len(end):,} characters, which --full shows …]\n{end}"


def _without_images(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_images(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_without_images(member) for member in value]
    if isinstance(value, str) and value.startswith(IMAGES):
        return f"<image of {len(value.rstrip('=')) * 3 // 4:,} bytes{_png_size(value)}>"
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else value


def _png_size(data: str) -> str:
    with suppress(ValueError, struct.error):
        chunk, width, height = struct.unpack_from(">4sII", base64.b64decode(data[:32]), 12)
        return f", {width}x{height}" if chunk == b"IHDR" else ""
    return ""
