"""A script that prints what a desktop's programs show, by AT-SPI, as a line of JSON for each element.

The system's Python runs it, since that has the bindings. So it imports nothing of ours.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MOST_ELEMENTS = 20_000
_MOST_CHARACTERS = 100_000
# A spreadsheet has millions, so those that show are looked up by their places.
_MOST_CHILDREN = 1000
_STEP_PIXELS = 16
_STATES = ("checked", "editable", "expanded", "focused", "modal", "pressed", "selected")


def main() -> None:
    """Print each element after its parent, with its depth."""
    import gi  # type: ignore[import-not-found]

    gi.require_version("Atspi", "2.0")
    from gi.repository import Atspi, GLib  # type: ignore[import-not-found]

    Atspi.set_timeout(5000, 5000)
    stack, count = [(it, 0) for it in reversed(list(_children(Atspi.get_desktop(0))))], 0
    while stack and count <= MOST_ELEMENTS:
        element, depth = stack.pop()
        with suppress(GLib.Error):  # It has just gone, or its program doesn't answer.
            states = {it.value_nick for it in element.get_state_set().get_states()}
            if depth == 0 or "showing" in states:
                print(json.dumps([depth, _described(Atspi, element, states, depth)]))
                count += 1
                stack += [(it, depth + 1) for it in reversed(list(_children(element)))]


def _described(atspi: Any, element: Any, states: set[str], depth: int) -> dict[str, Any]:
    kinds, text = element.get_interfaces(), ""
    if "Text" in kinds:
        length = min(atspi.Text.get_character_count(element), _MOST_CHARACTERS)
        text = atspi.Text.get_text(element, 0, length)
    elif "Value" in kinds:
        text = f"{atspi.Value.get_current_value(element):g}"
    box = element.get_extents(0) if depth and "Component" in kinds else None
    return {
        "role": element.get_role_name(),
        "name": element.get_name() or "",
        "text": text or "",
        "states": [it for it in _STATES if it in states]
        + ["disabled"] * (depth > 0 and "sensitive" not in states),
        "box": box and [box.x, box.y, box.width, box.height],
    }


def _children(parent: Any) -> Iterator[Any]:
    if 0 <= (count := parent.get_child_count()) <= _MOST_CHILDREN:
        yield from filter(None, map(parent.get_child_at_index, range(count)))
    elif "Component" in parent.get_interfaces():
        yield from dict.fromkeys(_by_place(parent))


def _by_place(parent: Any) -> Iterator[Any]:
    whole = parent.get_extents(0)
    y = max(whole.y, 0)
    while y < min(whole.y + whole.height, 8192):
        x, bottoms = max(whole.x, 0), []
        while x < min(whole.x + whole.width, 8192):
            if (child := parent.get_accessible_at_point(x, y, 0)) and child != parent:
                yield child
                box = child.get_extents(0)
                x = max(x, box.x + box.width - _STEP_PIXELS + 1)
                bottoms.append(box.y + box.height)
            x += _STEP_PIXELS
        y = max(y + _STEP_PIXELS // 4, min(bottoms, default=0))


if __name__ == "__main__":
    main()
