"""An element of a desktop's accessibility tree."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class Element:
    """Something that a program shows, as it tells a screen reader. `str()` gives it and all below as text.

    Attributes:
        role: Its kind, in AT-SPI's words, such as `push button`, `text` or `table cell`.
        name: Its label.
        text: What it holds, or its number if it is a slider or the like.
        states: Any of `checked`, `disabled`, `editable`, `expanded`, `focused`, `modal`, `pressed` and
            `selected`.
        box: Its left, top, width and height on the screen, if it has a place.
        children: The elements in it.
    """

    role: str
    name: str = ""
    text: str = ""
    states: list[str] = field(default_factory=list)
    box: tuple[int, int, int, int] | None = None
    children: list["Element"] = field(default_factory=list, repr=False)

    def find(self, role: str | None = None, name: str | None = None) -> list["Element"]:
        """List this element and those below it, in order, that have the role and the name that are given."""
        return [it for it, _ in _walk(self) if role in (None, it.role) and name in (None, it.name)]

    def __str__(self) -> str:
        return "\n".join("  " * depth + _line(it) for it, depth in _walk(self) if _says_something(it))


def _says_something(it: Element) -> bool:
    return bool(it.name or it.text or it.states) or it.role not in ("desktop", "filler", "panel")


def _walk(root: Element) -> Iterator[tuple[Element, int]]:
    stack = [(root, 0)]
    while stack:
        element, depth = stack.pop()
        yield element, depth
        stack += [(it, depth + _says_something(element)) for it in reversed(element.children)]


def _line(it: Element) -> str:
    words = [it.role, *([json.dumps(it.name, ensure_ascii=False)] if it.name else [])]
    if it.text and it.text != it.name:
        more = "…" * (len(it.text) > _SHOWN_CHARACTERS)
        words.append(f"text={json.dumps(it.text[:_SHOWN_CHARACTERS] + more, ensure_ascii=False)}")
    if it.box:
        left, top, width, height = it.box
        words.append(f"at ({left + width // 2}, {top + height // 2})")
    return " ".join(words + it.states)
