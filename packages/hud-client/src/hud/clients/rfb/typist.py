"""Striking keys at a pace that a desktop can follow."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hud._advice import warn_once
from hud.clients.rfb import keys
from hud.protocol.capability import Capability
from hud.protocol.vnc import FREE_SPARE_KEYS, SPARE_KEYS

if TYPE_CHECKING:
    from hud.clients.rfb.screen import Screen

_STROKES_AT_ONCE = 128
# What an Xvnc has room for, beyond a US keyboard. It never frees them, and drops the rest in silence.
_OTHERS_SPARE_KEYS = 16
_NEW_KEY_SECONDS = 0.1


class Typist:
    """Strikes one screen's keys, and keeps count of the spare ones that characters beyond ASCII take."""

    def __init__(self, screen: "Screen", capability: Capability) -> None:
        self.has_all_keys = bool(capability.params.get("has_all_keys"))
        self.spare_keys: int | None = capability.params.get(SPARE_KEYS)
        self._screen = screen
        self._name = capability.name
        # None until we have freed them, since another client may have used some.
        self._spare_keys_used: set[int] | None = None
        self._others_keys_used: set[int] = set()

    async def strike(self, chords: Sequence[Sequence[int]]) -> None:
        """Press and release each chord, at the desktop's pace where it needs spare keys."""
        room = self.spare_keys
        if not (room or self.has_all_keys):
            self._check_others_room(chords)
        for count, chord in enumerate(chords, 1):
            needed = set(filter(None, map(keys.spare_key, chord)))
            if room and needed:
                await self._strike_spare_keys(keys.stroke(*chord), needed, room)
            elif not (self.has_all_keys or needed <= self._others_keys_used):
                await self._strike_others_new_keys(keys.stroke(*chord), needed)
            elif keys.switches_windows(chord):
                await self._switch_windows(chord)
            else:
                self._screen.act(keys.stroke(*chord))
            if count % _STROKES_AT_ONCE == 0:
                await self._screen.refresh()

    def forget_spare_keys(self) -> None:
        self._spare_keys_used = None

    def _check_others_room(self, chords: Sequence[Sequence[int]]) -> None:
        needed = {it for chord in chords for it in map(keys.spare_key, chord) if it} | self._others_keys_used
        if len(needed) > _OTHERS_SPARE_KEYS:
            warn_once(
                f"the screen {self._name!r} was refused text that its VNC server might drop. Use "
                "env.desktop(), or give its capability the param has_all_keys if it can type any character"
            )
            raise ValueError(
                f"nothing was typed: this VNC server has keys for only {_OTHERS_SPARE_KEYS} different "
                f"characters beyond a US keyboard's, and with this text there would be {len(needed)}"
            )

    async def _strike_others_new_keys(self, stroke: bytes, needed: set[int]) -> None:
        """Programs miss a change of the keymap while they read another, such as the first key brings."""
        first = [] if self._others_keys_used else [keys.stroke(keys.SHIFT)]
        self._others_keys_used |= needed
        for events in (*first, stroke):
            self._screen.act(events)
            await self._screen.refresh()
            await asyncio.sleep(_NEW_KEY_SECONDS)

    async def _switch_windows(self, chord: Sequence[int]) -> None:
        """Hold the modifiers until the switch shows. A switcher that opens after their release stays open."""
        *modifiers, tab = chord
        self._screen.act(keys.down(modifiers) + keys.stroke(tab))
        try:
            await self._screen.settle()
        finally:
            self._screen.act(keys.up(modifiers))

    async def _strike_spare_keys(self, stroke: bytes, needed: set[int], room: int) -> None:
        # Should this be cancelled, nothing is known about the keys.
        used, self._spare_keys_used = self._spare_keys_used, None
        if used is None or len(used | needed) > room:
            # The desktop waits only for the programs that it launched.
            await self._screen.settle()
            # X swaps keymaps at the first key from another keyboard, which would wipe out the request.
            await self._screen.await_bell(keys.stroke(keys.SHIFT) + keys.stroke(FREE_SPARE_KEYS))
            used = set()
        if needed <= used:
            self._screen.act(stroke)
        else:
            await self._screen.await_bell_briefly(
                stroke
            )  # No bell rings if the author's own keymap has the key.
        self._spare_keys_used = used | needed
