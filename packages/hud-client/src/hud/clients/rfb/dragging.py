"""Moving the pointer with a button down, at a pace that drag and drop can follow."""

import asyncio
import math
from collections.abc import Sequence

import numpy as np

from hud.clients.rfb.screen import Screen

# Toolkits start a drag only after several motions, and merge those that arrive together.
_STEPS = 8
_STEP_SECONDS = 0.01
# Chromium takes a motion each to start a drag, to enter the target, to ask it, and to learn its answer.
_HOVERS = 2


async def drag_through(screen: Screen, stops: Sequence[tuple[int, int]], buttons: int) -> None:
    """Move through `stops` with `buttons` down, and hover at the last until it is ready for a drop."""
    previous = screen.pointer
    for stop in stops:
        for x, y in np.linspace(screen.pointer, stop, max(1, _STEPS // len(stops)) + 1)[1:].tolist():
            await asyncio.sleep(_STEP_SECONDS)
            if (point := (round(x), round(y))) != screen.pointer:
                previous = screen.pointer
                screen.point_at(point, buttons)
    await hover(screen, previous, buttons)


async def hover(screen: Screen, previous: tuple[int, int], buttons: int) -> None:
    """Stay about the point that a drag has reached from `previous`, until it is ready for a drop."""
    await asyncio.sleep(_STEP_SECONDS)
    end = screen.pointer
    if distance := math.dist(previous, end):
        # One pixel back along the path, so that a drawn line gains nothing.
        x, y = (round(to + (since - to) / distance) for since, to in zip(previous, end, strict=True))
        if (x, y) != previous:
            screen.point_at((x, y), buttons)
            await screen.step_back(end, buttons)
        for _ in range(_HOVERS):
            await screen.step_back((x, y), buttons)
            await screen.step_back(end, buttons)
    await screen.refresh()
