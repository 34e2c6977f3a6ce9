"""A remote screen over time: whose turn it is, when an action has shown, and what follows a lost link."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from hud.clients.rfb.backlog import Backlog
from hud.clients.rfb.clicks import Clicks
from hud.clients.rfb.link import Link
from hud.clients.rfb.messages import Pixels, RFBError, pointer_event
from hud.clients.rfb.pictures import Pictures
from hud.clients.rfb.typist import Typist
from hud.clients.stalls import STALL_SECONDS
from hud.protocol.capability import Capability
from hud.protocol.vnc import ANSWERS_DRAGS

T = TypeVar("T")

_POLL_SECONDS = 0.008
_BELL_SECONDS = 3
_FLUSH_SECONDS = 30
# With a longer round trip between them, clicks could be too far apart for a double click.
_NEAR_SECONDS = 0.05
_FRAME_SECONDS = 0.02
_HOVER_SECONDS = 0.1


class Screen:
    """The state that all views of one desktop share: its connection, its pointer and its last action."""

    def __init__(self, capability: Capability, dial: Callable[[], Awaitable[socket.socket]]) -> None:
        self.on_input: Callable[[bytes], None] | None = None
        self.typist = Typist(self, capability)
        self.quiet = 0.05
        self.patience = 0.5
        self.compress: bool | None = None
        self.pointer = (0, 0)
        self.last_clicked = 0  # A mask of buttons, among which the wheel's directions count.
        self.must_settle = False  # Whether the next action has to wait for the last input to show.
        self._capability = capability
        self._dial = dial
        self._link: Link | None = None
        self._is_closed = False
        self._turn = asyncio.Lock()
        self._backlog = Backlog(self._turn)
        self._was_call_cancelled = False
        self._call_failure: RFBError | None = None
        self._must_queue_wait = False
        self._acted_at = -float("inf")
        self._version_before_action = 0
        self._refreshed_at = 0.0
        self._clicks = Clicks()

    @property
    def link(self) -> Link:
        if self._is_closed or self._link is None:
            raise RuntimeError(f"the client of {self._capability.name!r} is closed")
        return self._link

    async def connect(self) -> None:
        if self._link:
            await self._link.close()
        link = Link(await self._dial(), self._capability.params.get("password"))
        try:
            await link.open()
            await link.refresh(self.compress)
            if self._is_closed:
                raise RFBError("the client was closed while it connected")
        except BaseException:
            await link.close()
            raise
        self._link, self._version_before_action = link, link.version
        self.typist.forget_spare_keys()

    async def close(self) -> None:
        try:
            if not (self._is_closed or self._backlog.is_settled):
                await self._drain_briefly()
        finally:
            self._is_closed = True
            try:
                await self._backlog.drop()
            finally:
                if self._link:
                    await self._link.close()
                self._link = None  # The typist makes a cycle, in which the pixels would outlive the client.

    async def refresh(self) -> None:
        clicks, steps = self._clicks.sent, self._backlog.sent
        await self.link.refresh(self.compress)
        self._refreshed_at = time.monotonic()
        self._clicks.note_arrival(clicks)
        self._backlog.note_arrival(steps)

    async def glance(self, seen: object, max_age: float) -> tuple[object, Pixels | None]:
        """Give the screen's version, and its pixels if that is not `seen`, without holding up a call.

        The server is asked only if the client is idle, and has not asked for `max_age` seconds.
        """
        if not self._turn.locked() and time.monotonic() >= self._refreshed_at + max_age:
            async with self._turn:
                await self.refresh()
        version = self.link, self.link.version
        return version, None if version == seen else await self.link.compute(self.link.pictures.copy)

    async def look(self, take: Callable[[Pictures], T]) -> T:
        async with self._call():
            await self._reconnecting(self.settle)
            return await self.link.compute(partial(take, self.link.pictures))

    @asynccontextmanager
    async def action(self, *, may_move_focus: bool = True) -> AsyncIterator[None]:
        """Take a turn to send input. It is not mixed with another's, and has arrived when the block ends."""
        async with self._call():
            self.wait_out_click()
            # A window manager holds a click back while it moves the focus, and keys would overtake it.
            await self._reconnecting(self.settle if self.must_settle else self.refresh)
            self.must_settle = self._must_queue_wait = may_move_focus
            async with self._delivering():
                yield
            self._acted_at = time.monotonic()

    async def drain(self) -> None:
        async with self._call(), self._delivering():
            pass

    async def flush(self) -> RFBError | None:
        """End an agent's turn, by seeing its queued input and a cancelled call through.

        Returns:
            The failure of its last call, which it may have caught, or met while it was being cancelled.
        """
        try:
            if not self._is_closed and (self._was_call_cancelled or not self._backlog.is_settled):
                await self._drain_briefly()
            return self._call_failure
        finally:
            self._call_failure = None

    def queue(self, step: Callable[[], None]) -> None:
        """Run a step that sends input, after the steps before it, and once the last action has shown."""
        self._mend_idle_cut()
        if self._must_queue_wait:
            self.queue_wait()
        self._backlog.add(step)

    def queue_wait(self, step: Callable[[], Awaitable[None]] | None = None) -> None:
        """Have later input wait for a step that takes time, or else until what came before has shown."""
        self._mend_idle_cut()
        self._must_queue_wait = False
        self._backlog.add_paced(step or self.settle)

    def act(self, events: bytes) -> None:
        """Send input, which the next look will wait to see."""
        self._acted_at, self._version_before_action = time.monotonic() + self.link.delay, self.link.version
        self.link.send(events)
        if self.on_input:
            self.on_input(events)

    def point_at(self, point: tuple[int, int], buttons: int = 0) -> None:
        """Move the pointer, with these buttons down."""
        self.pointer = point
        self.act(pointer_event(*point, buttons))

    def begin_click(self) -> None:
        """Queue the gap that must come before the press of a button."""
        self.link.pause(self._clicks.begin())

    def wait_out_click(self) -> None:
        """Queue the gap that must come between a click and keys or a move."""
        self.link.pause(self._clicks.wait_out())

    async def await_last_click(self) -> None:
        """Wait for it to arrive, if the server is near. A busy one reads both sides of a gap at once."""
        if not self._clicks.have_arrived and self.link.least_round_trip < _NEAR_SECONDS:
            await self.refresh()

    async def step_back(self, point: tuple[int, int], buttons: int) -> None:
        """Drag back to the point that the pointer has just left, and wait for programs to handle that.

        A desktop that has the param `answers_drags` rings the bell once they have.
        """
        if self._capability.params.get(ANSWERS_DRAGS):
            self.pointer = point
            await self.await_bell_briefly(pointer_event(*point, buttons))
            await asyncio.sleep(_FRAME_SECONDS)  # A browser is idle while a motion waits for its next frame.
        else:
            self.point_at(point, buttons)
            await self.refresh()
            await asyncio.sleep(_HOVER_SECONDS)

    async def await_bell_briefly(self, events: bytes) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_BELL_SECONDS):
                await self.await_bell(events)

    async def await_bell(self, events: bytes) -> None:
        link, bells = self.link, self.link.bells
        self.act(events)
        await link.until(lambda: link.bells > bells)
        # It rings once for each of X's keyboards, and an echo must not pass for the next one.
        await self.refresh()

    async def settle(self) -> None:
        """Catch up. Soon after an action, also wait for the screen to change and then to hold still.

        Nothing in the protocol says when a program has reacted, so this is the best sign there is.
        """
        link = self.link
        while True:
            asked_at = time.monotonic()
            await self.refresh()
            has_shown = link.version != self._version_before_action
            if asked_at >= self._acted_at + self.patience or (
                has_shown and asked_at >= link.changed_at + self.quiet
            ):
                self._acted_at = -float("inf")
                return
            await asyncio.sleep(_POLL_SECONDS)

    @asynccontextmanager
    async def _call(self) -> AsyncIterator[None]:
        """Take a turn after the queued input. A caller that gives up may have met a stalled server."""
        try:
            async with self._backlog.turn_after():
                self._was_call_cancelled, self._call_failure = False, None
                yield
        except RFBError as error:
            self._call_failure = error
            raise
        except asyncio.CancelledError:
            self._was_call_cancelled = True
            raise

    async def _drain_briefly(self) -> None:
        """Drain, but drop the rest and raise if the server has stalled or there is too much."""
        try:
            async with asyncio.timeout(_FLUSH_SECONDS):
                await self.drain()
        except TimeoutError:
            await self._backlog.drop()
            name, has_stalled = self._capability.name, self.link.silence > STALL_SECONDS
            self._was_call_cancelled = False
            if has_stalled:
                await self.link.close()
                self._backlog.write_off()
                self._call_failure = RFBError(f"the screen {name!r} has stopped answering")
                raise self._call_failure from None
            async with self._turn:
                await self._reconnect()  # The link holds input too.
            raise TimeoutError(
                f"input that was queued for the screen {name!r} took over {_FLUSH_SECONDS} s, and the rest "
                "was dropped. Await drain() to wait for all of it"
            ) from None

    @asynccontextmanager
    async def _delivering(self) -> AsyncIterator[None]:
        try:
            yield
            await self.refresh()
        except RFBError:
            # How much input arrived is unknown, so it is not repeated. A dial shows if the daemon died.
            if not self._is_closed:
                await self._reconnect()
            raise

    async def _reconnecting(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            await step()
        except RFBError:
            if self._is_closed or await self._reconnect():
                raise
            await step()

    def _mend_idle_cut(self) -> None:
        """Queue a new connection if the last was cut with no input on its way."""
        if self.link.has_failed and self._backlog.is_settled:
            self._backlog.add_paced(self.connect)

    async def _reconnect(self) -> bool:
        """Replace the link, and return whether queued input may have been lost with the old one."""
        try:
            await self.connect()
        finally:
            has_lost_input = self._backlog.write_off()
        return has_lost_input
