"""An agent's input, as marks on a video. Typed characters are left out, since they may be a password."""

import struct
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from hud.clients.rfb.keys import name_of

# Each is the same with its red and blue swapped, as a desktop's pixels have them.
_INK, _PAPER, _SHADE = (255, 0, 255, 255), (255, 255, 255, 255), (24, 24, 24, 255)
_SHOWN_SECONDS = 0.8
_MOST_MARKS = 64
_MOST_CAPTIONS = 6
_POINTER_EVENT = 5
_BUTTONS = {1: "click", 2: "middle click", 4: "right click"}
_CDP_BUTTONS = {"left": 1, "middle": 2, "right": 4}
_WHEEL = 8
_CDP_MODIFIERS = {2: "ctrl", 1: "alt", 4: "super"}
_MODIFIERS = ("ctrl", "control", "alt", "super", "meta", "shift")
_PAGE_COMMANDS = {"Input.insertText": "typing", "Page.navigate": "go to an address", "Page.reload": "reload"}
_LAST_CHARACTER = 0xFF
_UNICODE = 0x0100_0000


@dataclass(frozen=True, slots=True)
class Mark:
    """What was done, and where if it was with the pointer."""

    label: str
    point: tuple[float, float] | None
    time: float


class Marks:
    """The input that has yet to be shown, or is recent."""

    def __init__(self) -> None:
        self._marks: deque[Mark] = deque(maxlen=_MOST_MARKS)
        self._taken_at = 0.0
        self._buttons = 0
        self._held: dict[str, None] = {}

    @property
    def last_input(self) -> float:
        """When the latest came."""
        return self._marks[-1].time if self._marks else 0

    def take(self) -> list[Mark]:
        """Give those that the next frame is to have."""
        since, self._taken_at = min(self._taken_at, time.monotonic() - _SHOWN_SECONDS), time.monotonic()
        return [it for it in self._marks if it.time > since]

    def note_desktops(self, events: bytes) -> None:
        """Take VNC's events of the pointer and the keyboard."""
        at = 0
        while at < len(events):
            if events[at] == _POINTER_EVENT:
                buttons, x, y = struct.unpack_from(">xBHH", events, at)
                self._note_pointer(buttons, (x, y))
                at += 6
            else:
                self._note_keysym(*struct.unpack_from(">x?2xI", events, at))
                at += 8

    def note_pages(self, method: str, params: Mapping[str, Any]) -> None:
        """Take a command of CDP, which may be malformed."""
        kind, x, y = params.get("type"), params.get("x"), params.get("y")
        if method in _PAGE_COMMANDS:
            self._add(_PAGE_COMMANDS[method])
        elif (
            method == "Input.dispatchMouseEvent" and isinstance(x, int | float) and isinstance(y, int | float)
        ):
            pressed = _CDP_BUTTONS.get(str(params.get("button")), 0)
            buttons = {"mousePressed": pressed, "mouseMoved": self._buttons % _WHEEL, "mouseWheel": _WHEEL}
            self._note_pointer(buttons.get(str(kind), 0), (x, y))
            self._buttons %= _WHEEL
        elif method == "Input.dispatchKeyEvent" and kind != "keyUp":
            modifiers, key = params.get("modifiers"), str(params.get("key") or "?")
            held = [
                it for bit, it in _CDP_MODIFIERS.items() if isinstance(modifiers, int) and modifiers & bit
            ]
            self._note_key(held, key.lower()[:20])

    def _note_pointer(self, buttons: int, point: tuple[float, float]) -> None:
        pressed, self._buttons = buttons & ~self._buttons, buttons
        if pressed:
            self._add(_BUTTONS.get(pressed, "scroll"), point)
        elif buttons:
            self._add("drag", point)

    def _note_keysym(self, is_down: bool, keysym: int) -> None:
        name = name_of(keysym) or (chr(keysym) if keysym <= _LAST_CHARACTER else "?" * (keysym >= _UNICODE))
        if name.startswith(_MODIFIERS) and is_down:
            self._held[name] = None
        elif not is_down:
            self._held.pop(name, None)
        elif name:
            self._note_key([it for it in self._held if not it.startswith(("shift", "altgr"))], name)

    def _note_key(self, held: list[str], key: str) -> None:
        if not key.startswith(_MODIFIERS):
            self._add("+".join([*held, key]) if held or len(key) > 1 else "typing")

    def _add(self, label: str, point: tuple[float, float] | None = None) -> None:
        if self._marks and (self._marks[-1].label, self._marks[-1].point) == (label, point):
            self._marks.pop()
        self._marks.append(Mark(label, point, time.monotonic()))


def draw(image: Image.Image, marks: Sequence[Mark], scale: float) -> None:
    """Draw rings where the pointer acted, and a caption. Points are multiplied by `scale`."""
    pen, unit = ImageDraw.Draw(image), max(image.width // 320, 3)
    last = None
    for mark in marks:
        if mark.point and all(abs(it) < 1e5 for it in mark.point):
            point = mark.point[0] * scale, mark.point[1] * scale
            if mark.label == "drag" and last:
                pen.line([last, point], _INK, unit)
            elif mark.label != "drag":
                pen.circle(point, 5 * unit + 2, outline=_PAPER, width=unit + 4)
                pen.circle(point, 5 * unit, outline=_INK, width=unit)
            last = point
    labels = [it.label for at, it in enumerate(marks) if at == 0 or marks[at - 1].label != it.label]
    caption, font = ", ".join(labels[-_MOST_CAPTIONS:]), ImageFont.load_default(6 * unit)
    # Above where a player has its controls.
    place = image.width / 2, image.height * 0.8
    left, top, right, bottom = pen.textbbox(place, caption, font, "mm")
    pen.rounded_rectangle(
        (left - 3 * unit, top - 2 * unit, right + 3 * unit, bottom + 2 * unit), 2 * unit, _SHADE
    )
    pen.text(place, caption, _PAPER, font, "mm")
