"""Telling a client that drags when programs have caught up with the pointer, which VNC doesn't say.

The client asks by moving the pointer, with a button down, back to the point that it has just left. The
desktop answers with the bell. Any key would be seen by the programs, and could end the drag.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from hud._async.tasks import cancel_and_join
from hud.environment.desktop.x11 import Display, PointerEvent
from hud.protocol.errors import DaemonError, InfrastructureError

_SETTLE_SECONDS = 1


@asynccontextmanager
async def answering_drags(
    display: Display, settle: Callable[[float], Awaitable[object]]
) -> AsyncIterator[None]:
    """Ring the bell, once programs are idle, each time that a drag steps back."""
    asked = asyncio.Event()
    last_points: deque[bytes] = deque(maxlen=2)
    is_dragging = False

    def follow(event: PointerEvent, point: bytes) -> None:
        nonlocal is_dragging
        if event is PointerEvent.MOTION:
            if is_dragging and point in last_points:
                asked.set()
            last_points.append(point)
        else:
            is_dragging = event is PointerEvent.PRESS

    async def answer() -> None:
        # The desktop's `check` reports the loss of its server or its sandbox.
        with suppress(OSError, DaemonError, InfrastructureError):
            while await asked.wait():
                asked.clear()
                await settle(_SETTLE_SECONDS)
                # After the drag, the bell would pass for news of a spare key.
                if is_dragging:
                    display.ring_bell()

    await display.watch_pointer(follow)
    answering = asyncio.create_task(answer())
    try:
        yield
    finally:
        await cancel_and_join(answering)
