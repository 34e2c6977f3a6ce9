"""A video of each of a rollout's screens. Nothing that goes wrong here is the rollout's failure."""

import asyncio
import io
import json
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from PIL import Image

from hud._advice import warn_once
from hud._async.deadline import deadlines_paused
from hud._async.tasks import cancel_and_join, in_thread, uninterrupted
from hud.agents.trace import timestamp
from hud.clients.client import HudClient, open_unused, tunnels_of
from hud.clients.rfb.client import screen_of
from hud.clients.rfb.messages import RFBError
from hud.clients.rfb.screen import Screen
from hud.eval.watching.encoder import Encoder
from hud.eval.watching.marks import Mark, Marks, draw
from hud.eval.watching.page_camera import PageCamera
from hud.eval.watching.screens import desktops_of, pages_of
from hud.protocol.capability import Capability

# Recording is at work for this share of the time, so a busy machine or a slow link gets fewer frames.
_SHARE_OF_TIME = 0.06
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
_EFFECT_SECONDS = 0.2
# A still screen gets a frame this often, which is the most that a crash can lose.
_REPEAT_SECONDS = 2
_OPEN_SECONDS = 15
_LAST_LOOK_SECONDS = 1
_HOLD_SECONDS = 1


@dataclass(frozen=True)
class _Picture:
    """`make` blocks, and gives a new image. `width` is that of the space that input's points are in."""

    make: Callable[[], Image.Image]
    layout: str
    width: float


class _Film(ABC):
    """The video of one capability, in the files `NUMBER.mp4` and `NUMBER.json`."""

    def __init__(
        self, client: HudClient, capability: Capability, number: int, write: Callable[[str, bytes], None]
    ) -> None:
        self._client, self._capability, self._number, self._write = client, capability, number, write
        self._marks, self._marked = Marks(), list[Mark]()
        self._picture: _Picture | None = None
        self._encoder: Encoder | None = None
        self._began = self._added_at = 0.0
        self._has_failed = False

    @abstractmethod
    async def _open(self) -> None:
        """Connect, and begin to note the input."""

    @abstractmethod
    async def _look(self, max_age: float) -> _Picture | None:
        """Give a picture, unless it is as the last was or can't be had."""

    async def open(self) -> None:
        with self._sparing_the_run():
            async with asyncio.timeout(_OPEN_SECONDS):
                await self._open()
                await self._add_frame(0)

    async def roll(self) -> None:
        due = looked_at = time.monotonic()
        with self._sparing_the_run():
            while not self._has_failed:
                await asyncio.sleep(_SHORTEST_PAUSE)
                # An action and its effect are shown at once, on time that is borrowed from what follows.
                is_eventful = self._marks.last_input > looked_at - _EFFECT_SECONDS
                if time.monotonic() >= due - is_eventful * _LONGEST_PAUSE:
                    looked_at = time.monotonic()
                    await self._add_frame(_SHORTEST_PAUSE)
                    due = max(due, looked_at) + min(
                        (time.monotonic() - looked_at) / _SHARE_OF_TIME, _LONGEST_PAUSE
                    )

    async def look_last(self) -> None:
        with self._sparing_the_run(), suppress(TimeoutError):
            async with asyncio.timeout(_LAST_LOOK_SECONDS):
                await self._add_frame(0)

    async def close(self) -> None:
        if encoder := self._encoder:
            with self._sparing_the_run():
                await in_thread(partial(self._finish, encoder))

    async def _add_frame(self, max_age: float) -> None:
        if self._has_failed:
            return
        new, marks, now = await self._look(max_age), self._marks.take(), time.monotonic()
        is_same, self._marked = not new and marks == self._marked, marks
        self._picture = picture = new or self._picture
        if picture and not (is_same and now < self._added_at + _REPEAT_SECONDS):
            self._added_at = now
            await in_thread(partial(self._encode, None if is_same else picture, marks, now))

    def _encode(self, picture: _Picture | None, marks: list[Mark], now: float) -> None:
        if picture is None:
            assert self._encoder is not None
            self._encoder.repeat(now - self._began)
            return
        image = picture.make()
        if self._encoder is None:
            self._began, about = now, {"name": self._capability.name, "started_at": timestamp()}
            self._write(f"{self._number}.json", json.dumps(about).encode())
            self._encoder = Encoder(partial(self._write, f"{self._number}.mp4"), image.size)
        if marks:
            draw(image, marks, image.width / picture.width)
        self._encoder.add(image, picture.layout, now - self._began)

    def _finish(self, encoder: Encoder) -> None:
        try:
            encoder.repeat(self._added_at - self._began + _HOLD_SECONDS)
        finally:
            encoder.close()

    @contextmanager
    def _sparing_the_run(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._has_failed = True
            warn_once(f"a video of {self._capability.name!r} was cut short: {str(error) or repr(error)}")


class _DesktopFilm(_Film):
    """It shares the agent's connection. A second would double the traffic, and some servers refuse it."""

    _screen: Screen
    _version: object = None

    async def _open(self) -> None:
        self._screen = screen_of(await open_unused(self._client, self._capability.name))
        self._screen.on_input = self._marks.note_desktops

    async def _look(self, max_age: float) -> _Picture | None:
        try:
            self._version, pixels = await self._screen.glance(self._version, max_age)
        except (RFBError, RuntimeError):  # The agent's next call connects again.
            return None
        if pixels is None:
            return None
        height, width = pixels.shape
        return _Picture(
            partial(Image.frombuffer, "RGBA", (width, height), pixels, "raw", "RGBA", 0, 1), "bgra", width
        )


class _PageFilm(_Film):
    """Its pictures are of whichever tab is in front."""

    _camera: PageCamera | None = None
    _file = b""

    async def _open(self) -> None:
        self._camera = PageCamera(self._capability, tunnels := tunnels_of(self._client))
        tunnels.on_input[self._capability.name] = self._marks.note_pages

    async def _look(self, max_age: float) -> _Picture | None:
        if not (self._camera and (shot := await self._camera.shoot())) or shot.file == self._file:
            return None
        self._file = shot.file
        return _Picture(lambda: Image.open(io.BytesIO(shot.file)).convert("RGBA"), "rgba", shot.page_width)

    async def close(self) -> None:
        if self._camera:
            await self._camera.aclose()
        await super().close()


class Recording:
    """The videos of one rollout, which has been set up. Its owner calls `close`."""

    def __init__(self, client: HudClient, write: Callable[[str, bytes], None]) -> None:
        kinds = [
            *((_DesktopFilm, it) for it in desktops_of(client)),
            *((_PageFilm, it) for it in pages_of(client)),
        ]
        self._films = [kind(client, it, number, write) for number, (kind, it) in enumerate(kinds, 1)]
        self._is_open = False

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Record while the agent has a turn. A grader has the screen to itself."""
        if not self._is_open:
            self._is_open = True
            with deadlines_paused():
                await asyncio.gather(*(it.open() for it in self._films))
        rolling = [asyncio.create_task(it.roll()) for it in self._films]
        try:
            yield
        finally:
            await cancel_and_join(*rolling)
        with deadlines_paused():
            await asyncio.gather(*(it.look_last() for it in self._films))

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for film in self._films:
                stack.push_async_callback(lambda it: uninterrupted(it.close()), film)
