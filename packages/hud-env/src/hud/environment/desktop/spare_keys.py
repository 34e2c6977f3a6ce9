"""Keeping room on the keyboard for characters that it lacks. `hud.protocol.vnc` has the agreement."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from hud._async.tasks import cancel_and_join
from hud.environment.desktop.x11 import Display
from hud.protocol.errors import DaemonError, InfrastructureError
from hud.protocol.vnc import FREE_SPARE_KEYS

_SETTLE_SECONDS = 1
_HELD_KEYS_SECONDS = 30

T = TypeVar("T")


async def settle_held_keys(display: Display, settle: Callable[[], Awaitable[T]]) -> T:
    """Repeat `settle` until no key was held back during it, since programs are idle while one is."""
    deadline = time.monotonic() + _HELD_KEYS_SECONDS
    while True:
        let_through = display.keys_let_through
        result = await settle()
        with suppress(ConnectionError):
            await display.sync()
        was_held = display.holds_a_key or display.keys_let_through != let_through
        if not was_held or display.reading.done() or time.monotonic() > deadline:
            return result


@asynccontextmanager
async def tending_spare_keys(
    display: Display, settle: Callable[[float], Awaitable[object]]
) -> AsyncIterator[int]:
    """Free the spare keys as they fill, and give how many of them a client may count on.

    A new key's first press is held back until programs have read the keymap. Chromium gets the two
    on separate connections, and drops a press that comes first.
    """
    spare = {keycode for keycode, keysyms in (await display.keymap()).items() if not keysyms}

    def hold_back(keycodes: set[int]) -> None:
        for keycode in keycodes:
            display.hold_back(keycode)

    async def tend() -> None:
        known: set[int] = set()
        # The desktop's `check` reports the loss of its server or its sandbox.
        with suppress(OSError, DaemonError, InfrastructureError):
            while await display.keymap_changed.wait():
                display.keymap_changed.clear()
                keymap = await display.keymap()
                used = {keycode for keycode in spare if keymap[keycode]}
                is_new, known = not used <= known, used
                if display.holds_a_key:
                    await settle(_SETTLE_SECONDS)
                    for keycode in used:
                        display.stop_holding_back(keycode)
                    display.let_through()
                    await display.sync()
                if not is_new:
                    continue
                await settle(_SETTLE_SECONDS)
                # Other clients never ask, and would otherwise be out of keys for good.
                if used == spare or any(FREE_SPARE_KEYS in keymap[keycode] for keycode in used):
                    hold_back(known)
                    while known:
                        display.clear_key(known.pop())
                display.ring_bell()

    hold_back(spare)
    tending = asyncio.create_task(tend())
    try:
        # The request takes a key itself, and toolkits ignore the lowest keycode.
        yield len(spare) - 2
    finally:
        await cancel_and_join(tending)
