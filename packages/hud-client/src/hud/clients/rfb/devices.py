"""`RFBClient.conn`: the mouse and keyboard that agents written for the original SDK drive.

Their calls only queue events, and `drain` waits for them. Buttons count from 0, the left one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from hud.clients.rfb import keys
from hud.clients.rfb.dragging import hover
from hud.clients.rfb.screen import Screen

_FIRST_WHEEL_BUTTON = 3


class Mouse:
    """A mouse that keeps its position and its pressed buttons from one call to the next."""

    def __init__(self, screen: Screen, locate: Callable[[float, float], tuple[int, int]]) -> None:
        self.x = self.y = self.buttons = 0
        self._screen = screen
        self._locate = locate
        self._has_dragged = False
        self._dragged_from: tuple[int, int] | None = None

    def move(self, x: int, y: int) -> None:
        point, screen = self._locate(x, y), self._screen
        self.x, self.y = x, y
        if self.buttons:
            screen.queue(partial(self._drag_to, point, self.buttons))
            self._has_dragged = True
        else:
            screen.queue(screen.wait_out_click)
            screen.queue(partial(screen.point_at, point))

    @contextmanager
    def hold(self, button: int = 0) -> Iterator[None]:
        screen = self._screen
        if button < _FIRST_WHEEL_BUTTON:
            screen.queue(screen.begin_click)
        elif screen.last_clicked not in (0, 1 << button):
            screen.queue_wait()  # Chromium adds up the notches that come together.
        screen.last_clicked, screen.must_settle = 1 << button, True
        self._set(self.buttons | 1 << button)
        start = screen.pointer
        try:
            yield
        finally:
            has_dragged, self._has_dragged = self._has_dragged, False
            if has_dragged:
                screen.queue_wait(partial(self._hover, self.buttons))
            self._set(self.buttons & ~(1 << button))
            if has_dragged or screen.pointer != start:
                screen.queue_wait()  # Chromium ignores the pointer until it has finished a drop.

    def click(self, button: int = 0) -> None:
        with self.hold(button):
            pass

    def middle_click(self) -> None:
        self.click(1)

    def right_click(self) -> None:
        self.click(2)

    def scroll_up(self, repeat: int = 1) -> None:
        for _ in range(repeat):
            self.click(3)

    def scroll_down(self, repeat: int = 1) -> None:
        for _ in range(repeat):
            self.click(4)

    def _set(self, buttons: int) -> None:
        self._screen.queue(lambda: self._screen.point_at(self._screen.pointer, buttons))
        self.buttons = buttons

    def _drag_to(self, point: tuple[int, int], buttons: int) -> None:
        if point != self._screen.pointer:
            self._dragged_from = self._screen.pointer
        self._screen.point_at(point, buttons)

    async def _hover(self, buttons: int) -> None:
        previous, self._dragged_from = self._dragged_from, None
        if previous:
            await hover(self._screen, previous, buttons)


class Keyboard:
    """A keyboard that can hold keys down across other calls."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    @contextmanager
    def hold(self, *names: str) -> Iterator[None]:
        chord = keys.with_shift(keys.keysyms_of_chord(names))
        self._screen.queue(self._screen.wait_out_click)
        self._screen.queue(partial(self._screen.act, keys.down(chord)))
        try:
            yield
        finally:
            self._screen.queue(partial(self._screen.act, keys.up(chord)))

    def press(self, *names: str) -> None:
        self._strike([keys.keysyms_of_chord(names)])

    def write(self, text: str) -> None:
        self._strike([[keysym] for keysym in keys.keysyms_of_text(text)])

    def _strike(self, chords: Sequence[Sequence[int]]) -> None:
        """Queue a stroke of each chord. They are paced if later input could overtake one."""
        screen = self._screen
        screen.queue(screen.wait_out_click)
        screen.must_settle = True
        needs_room = any(keys.spare_key(it) for chord in chords for it in chord)
        if is_switch := any(map(keys.switches_windows, chords)):
            # The first key of all changes the keymap, and a window manager is deaf while it reads that.
            screen.queue_wait()
        if screen.typist.spare_keys if needs_room else is_switch:
            screen.queue_wait(partial(screen.typist.strike, chords))
        else:
            screen.queue(partial(screen.act, b"".join(keys.stroke(*chord) for chord in chords)))


class Devices:
    """A screen's `mouse` and `keyboard`."""

    def __init__(self, screen: Screen, locate: Callable[[float, float], tuple[int, int]]) -> None:
        self.mouse = Mouse(screen, locate)
        self.keyboard = Keyboard(screen)
        self._screen = screen

    async def drain(self) -> None:
        await self._screen.drain()
