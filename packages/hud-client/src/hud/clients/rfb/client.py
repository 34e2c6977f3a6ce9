"""The client of a desktop."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import ClassVar, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hud.clients.connecting import Connecting
from hud.clients.rfb import keys
from hud.clients.rfb.devices import Devices
from hud.clients.rfb.dragging import drag_through
from hud.clients.rfb.messages import pointer_event
from hud.clients.rfb.pictures import MIME_TYPES, Size, fit
from hud.clients.rfb.screen import Screen
from hud.clients.tunnels import Direct, Tunnels, tunnels_behind
from hud.protocol.capability import Capability

Button: TypeAlias = Literal["left", "middle", "right"]
Point: TypeAlias = tuple[float, float]

_BUTTONS = {"left": 1, "middle": 2, "right": 4}
_WHEEL_UP, _WHEEL_DOWN, _WHEEL_LEFT, _WHEEL_RIGHT = 8, 16, 32, 64
_MAX_CLICKS = 1000


class Encoding(Protocol):
    """The original SDK's description of a format, which may also have a `quality`."""

    @property
    def mime_type(self) -> str: ...


class RFBClient:
    """A client that sees and drives a desktop over VNC. Calls from several tasks take turns.

    An action returns once the server has it, and the next screenshot or action waits for it to show. Points
    are in a screenshot's pixels. A point outside the screen, or an unknown key or button, raises
    `ValueError`. A failure of the server raises `RFBError`.
    """

    protocol: ClassVar[str] = "rfb/3.8"

    def __init__(self, capability: Capability, screen: Screen, bounds: Size | None = None) -> None:
        self.capability = capability
        self.conn = Devices(screen, self._locate)
        self._screen = screen
        self._bounds = bounds

    @classmethod
    def connect(cls, cap: Capability, tunnels: Tunnels | None = None) -> Connecting["RFBClient"]:
        """Connect to a VNC server.

        Args:
            cap: The server's capability.
            tunnels: The tunnels of a `HudClient`. They are found for a capability that its `binding` gave.
                Without them, the capability's URL is dialled.

        Returns:
            The client, once this is entered with `async with`. Or await it, and call `close` later.

        Raises:
            OSError: The server can't be reached.
            RFBError: It refused the connection or the password.
        """

        async def connect() -> RFBClient:
            owner = tunnels or tunnels_behind(cap)
            client = cls(cap, Screen(cap, partial((owner or Direct()).dial, cap)))
            client.configure(quiet=cap.params.get("quiet"), patience=cap.params.get("patience"))
            await client._screen.connect()
            if owner:
                owner.flushes.append(client._screen.flush)
            return client

        return Connecting(connect)

    async def close(self) -> None:
        """Deliver what `conn` has queued, and close the connection, for every `scaled` view too.

        Raises:
            RFBError: The queued input may have been lost. The connection is closed all the same.
            TimeoutError: It took over 30 s, and the rest was dropped.
        """
        await self._screen.close()

    @property
    def width(self) -> int:
        """The width of screenshots, as of the last call."""
        return fit(self._screen.link.size, self._bounds)[0]

    @property
    def height(self) -> int:
        """The height of screenshots, as of the last call."""
        return fit(self._screen.link.size, self._bounds)[1]

    def scaled(self, width: int, height: int) -> "RFBClient":
        """Return a view of the same screen, shrunk in proportion to fit `width` by `height`.

        Its actions take its own coordinates. A side that is not a whole number above 0 raises `ValueError`.
        """
        if not all(isinstance(side, int) and side > 0 for side in (width, height)):
            raise ValueError(f"a size is two whole numbers above 0, not {width!r} and {height!r}")
        return type(self)(self.capability, self._screen, (width, height))

    def configure(
        self,
        *,
        quiet: float | None = None,
        patience: float | None = None,
        compress: bool | None = None,
        has_all_keys: bool | None = None,
    ) -> None:
        """Change the settings given, for every view of this screen.

        Args:
            quiet: After an action, the next call waits until the screen has changed and then held still for
                this many seconds.
            patience: The most seconds that it waits for that.
            compress: Whether to spend CPU time to save bandwidth, losslessly. By default, that follows the
                link's measured speed.
            has_all_keys: Whether a server other than `env.desktop()` can type any number of different
                characters.

        Raises:
            ValueError: `quiet` or `patience` is not a number of at least 0.
        """
        for name, seconds in {"quiet": quiet, "patience": patience}.items():
            if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
                raise ValueError(f"{name} is a number of seconds, not {seconds!r}")
        screen = self._screen
        screen.quiet = screen.quiet if quiet is None else quiet
        screen.patience = screen.patience if patience is None else patience
        screen.compress = screen.compress if compress is None else compress
        screen.typist.has_all_keys = screen.typist.has_all_keys if has_all_keys is None else has_all_keys

    async def frame(self) -> NDArray[np.uint8]:
        """Return the screen as a new RGB array, of shape (height, width, 3)."""
        return await self._screen.look(lambda pictures: pictures.array(self._bounds))

    async def screenshot_png(
        self, encoding: str | Encoding = "image/png", *, quality: int = 85
    ) -> tuple[bytes, str]:
        """Take a screenshot.

        Args:
            encoding: `image/png`, `image/jpeg` or `image/webp`, or an object with such a `mime_type`.
            quality: From 0 to 100, for JPEG and WebP. A `quality` on `encoding` wins.

        Returns:
            The image file's bytes, and its MIME type.

        Raises:
            ValueError: The format is unknown, or the quality is out of range.
        """
        mime_type = getattr(encoding, "mime_type", encoding)
        quality = getattr(encoding, "quality", quality)
        if not isinstance(mime_type, str) or mime_type not in MIME_TYPES:
            raise ValueError(f"a screenshot is one of {', '.join(MIME_TYPES)}, not {mime_type!r}")
        _check_count("quality", quality, 0, 100)
        file = await self._screen.look(lambda pictures: pictures.file(self._bounds, mime_type, quality))
        return file, mime_type

    async def move(self, x: float, y: float) -> None:
        """Move the pointer to (x, y). While `conn.mouse` holds a button, this drags."""
        async with self._screen.action(may_move_focus=False):
            if buttons := self.conn.mouse.buttons:
                await drag_through(self._screen, [self._locate(x, y)], buttons)
            else:
                self._screen.point_at(self._locate(x, y))

    async def click(
        self,
        x: float | None = None,
        y: float | None = None,
        button: Button = "left",
        count: int = 1,
        *,
        hold: str | Sequence[str] = (),
    ) -> None:
        """Click a button of the mouse.

        Args:
            x: With `y`, where to click, by default where the pointer is.
            y: See `x`.
            button: `left`, `middle` or `right`.
            count: How many clicks, from 1 to 1000.
            hold: Keys to keep down meanwhile, named as for `press`.
        """
        _check_count("count", count, 1, _MAX_CLICKS)
        await self._click(x, y, [_mask(button)] * count, hold)

    async def scroll(
        self,
        x: float | None = None,
        y: float | None = None,
        dx: int = 0,
        dy: int = 0,
        hold: str | Sequence[str] = (),
    ) -> None:
        """Turn the mouse's wheel.

        Args:
            x: With `y`, where to scroll, by default where the pointer is.
            y: See `x`.
            dx: Notches to the right, or to the left if negative, up to 1000.
            dy: Notches down, or up if negative, up to 1000.
            hold: Keys to keep down meanwhile, named as for `press`.
        """
        _check_count("dx", dx, -_MAX_CLICKS, _MAX_CLICKS)
        _check_count("dy", dy, -_MAX_CLICKS, _MAX_CLICKS)
        vertical = [_WHEEL_DOWN if dy > 0 else _WHEEL_UP] * abs(dy)
        await self._click(x, y, vertical + [_WHEEL_RIGHT if dx > 0 else _WHEEL_LEFT] * abs(dx), hold)

    async def drag(self, *path: Point, button: Button = "left", hold: str | Sequence[str] = ()) -> None:
        """Press a button at the first point, move through the others, and release it at the last.

        Args:
            *path: Two or more points, each as (x, y).
            button: `left`, `middle` or `right`.
            hold: Keys to keep down meanwhile, named as for `press`.
        """
        if len(path) < 2 or not all(isinstance(point, Sequence) and len(point) == 2 for point in path):
            raise ValueError(f"a drag takes two or more points, as in drag((0, 0), (90, 40)), not {path!r}")
        mask, held, screen = _mask(button), _held(hold), self._screen
        async with screen.action():
            start, *stops = (self._locate(*point) for point in path)
            screen.point_at(start)
            screen.begin_click()
            screen.act(keys.down(held) + pointer_event(*start, mask))
            try:
                await drag_through(screen, stops, mask)
            finally:
                screen.act(pointer_event(*screen.pointer) + keys.up(held))

    async def type(self, text: str) -> None:
        """Type any Unicode text. A newline presses Enter, and a tab Tab.

        Raises:
            ValueError: The server may have no keys for some of it. Nothing was typed.
        """
        chords = [[keysym] for keysym in keys.keysyms_of_text(text)]
        async with self._screen.action():
            await self._screen.typist.strike(chords)

    async def press(self, *names: str) -> None:
        """Press keys together and release them: `press("Enter")`, `press("ctrl+c")`, `press("ctrl", "c")`."""
        chord = keys.keysyms_of_chord(names)
        async with self._screen.action():
            await self._screen.typist.strike([chord])

    async def drain(self) -> None:
        """Wait until the server has what was sent through `conn`."""
        await self._screen.drain()

    async def _click(
        self, x: float | None, y: float | None, masks: list[int], hold: str | Sequence[str]
    ) -> None:
        held, screen = _held(hold), self._screen
        async with screen.action():
            if x is not None or y is not None:
                screen.point_at(self._locate(x, y))
                # So that a redrawn pointer is not taken for the click's effect.
                await screen.refresh()
            at = partial(pointer_event, *screen.pointer)
            screen.act(keys.down(held))
            try:
                for mask in masks:
                    if mask in _BUTTONS.values():
                        await screen.await_last_click()
                        screen.begin_click()
                    screen.last_clicked = mask
                    screen.act(at(mask) + at())
            finally:
                screen.act(keys.up(held))

    def _locate(self, x: object, y: object) -> tuple[int, int]:
        """Convert a screenshot's coordinates to the screen's."""
        if not isinstance(x, Real) or not isinstance(y, Real):
            raise TypeError(f"a point is two numbers, not ({x!r}, {y!r})")
        if not (0 <= float(x) < self.width and 0 <= float(y) < self.height):
            raise ValueError(f"({x}, {y}) is outside the screen, which is {self.width}x{self.height}")
        width, height = self._screen.link.size
        return int(float(x) * width / self.width), int(float(y) * height / self.height)


def screen_of(client: RFBClient) -> Screen:
    """The client's screen, for the SDK's own use."""
    return client._screen  # noqa: SLF001


def _mask(button: str) -> int:
    if button not in _BUTTONS:
        raise ValueError(f"a button is one of {', '.join(_BUTTONS)}, not {button!r}")
    return _BUTTONS[button]


def _held(hold: str | Sequence[str]) -> list[int]:
    return keys.keysyms_of_chord([hold] if isinstance(hold, str) else hold) if hold else []


def _check_count(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        raise ValueError(f"{name} is a whole number from {low} to {high}, not {value!r}")
