"""The few requests of the X11 protocol that a desktop makes of its own server."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from enum import IntEnum
from typing import Any

from hud._async.tasks import cancel_and_join

_SCHEME = b"MIT-MAGIC-COOKIE-1"
_ERROR, _REPLY, _KEY_PRESS, _MAPPING_NOTIFY, _GENERIC_EVENT = 0, 1, 2, 34, 35
_GET_WINDOW_ATTRIBUTES, _INTERN_ATOM, _GET_PROPERTY, _GET_INPUT_FOCUS = 3, 16, 20, 43
_CHANGE_KEYBOARD_MAPPING, _GET_KEYBOARD_MAPPING, _BELL = 100, 101, 104
_CHANGE_PROPERTY, _APPEND, _CUT_BUFFER7, _STRING = 18, 2, 16, 31
_SEND_EVENT, _CLIENT_MESSAGE, _TO_WINDOW_MANAGER = 25, 33, 0x180000
_GRAB_KEY, _UNGRAB_KEY, _ALLOW_EVENTS = 33, 34, 35
_VIEWABLE, _REPLAY_KEYBOARD, _ANY_MODIFIER = 2, 5, 0x8000
_QUERY_EXTENSION, _XI_SELECT_EVENTS, _XI_QUERY_VERSION, _XI_MASTER_DEVICES = 98, 46, 47, 1
_XINPUT = b"XInputExtension"


class PointerEvent(IntEnum):
    """XInput's raw events, which arrive whichever program has grabbed the pointer."""

    PRESS = 15
    RELEASE = 16
    MOTION = 17


def authority_file(cookie: bytes) -> bytes:
    """An Xauthority file with one entry, which fits any host and display."""
    return b"\xff\xff" + b"".join(len(field).to_bytes(2) + field for field in (b"", b"", _SCHEME, cookie))


def socket_name(display: int) -> str:
    """The name of the abstract Unix socket that serves this display."""
    return f"/tmp/.X11-unix/X{display}"


@asynccontextmanager
async def connect_display(server: socket.socket, cookie: bytes) -> AsyncIterator["Display"]:
    """Greet the X server at the other end of a socket, which is closed with the block."""
    reader, writer = await asyncio.open_connection(sock=server)
    try:
        writer.write(struct.pack("<cxHHHH2x", b"l", 11, 0, len(_SCHEME), len(cookie)))
        writer.write(_padded(_SCHEME) + _padded(cookie))
        is_accepted, words = struct.unpack("<B5xH", await reader.readexactly(8))
        setup = await reader.readexactly(4 * words)
        if is_accepted != 1:
            raise ConnectionRefusedError(f"the X server refused: {setup.decode(errors='replace')}")
        display = Display(reader, writer, setup)
        try:
            yield display
        finally:
            await cancel_and_join(display.reading)
    finally:
        writer.transport.abort()


class Display:
    """A connection to an X server. Any task's requests raise `ConnectionError` once `reading` has ended."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, setup: bytes) -> None:
        vendor_length, formats, first_key, last_key = struct.unpack_from("<H3xB4xBB", setup, 16)
        (self._root,) = struct.unpack_from("<I", setup, 32 + vendor_length + -vendor_length % 4 + 8 * formats)
        self._keycodes = range(first_key, last_key + 1)
        self._writer = writer
        self._sequence = 0
        self._replies: dict[int, asyncio.Future[bytes | None]] = {}
        self._on_pointer: Callable[[PointerEvent, bytes], None] | None = None
        # Also set when a key is held back.
        self.keymap_changed = asyncio.Event()
        self.holds_a_key = False
        self.keys_let_through = 0
        self.reading = asyncio.create_task(self._read(reader))

    async def sync(self) -> None:
        """Wait until the server has handled every request so far."""
        await self._ask(_GET_INPUT_FOCUS)

    async def has_window_manager(self) -> bool:
        """Whether a window manager has announced itself."""
        return bool(await self._property(self._root, "_NET_SUPPORTING_WM_CHECK"))

    async def windows(self) -> dict[int, str]:
        """The title of each visible window, by its id, oldest first."""
        # Openbox sleeps on a window that came while it was starting, until any other event wakes it.
        nothing = struct.pack("<IIIB3xI", self._root, _CUT_BUFFER7, _STRING, 8, 0)
        self._tell(_CHANGE_PROPERTY, nothing, detail=_APPEND)
        titles = {}
        for (window,) in struct.iter_unpack("<I", await self._property(self._root, "_NET_CLIENT_LIST")):
            attributes = await self._ask(_GET_WINDOW_ATTRIBUTES, struct.pack("<I", window))
            if attributes and attributes[26] == _VIEWABLE:
                title = (await self._property(window, "_NET_WM_NAME")).decode(errors="replace")
                titles[window] = title or (await self._property(window, "WM_NAME")).decode("latin-1")
        return titles

    async def maximize(self, window: int) -> None:
        """Ask the window manager to have a window fill the screen."""
        names = "_NET_WM_STATE", "_NET_WM_STATE_MAXIMIZED_VERT", "_NET_WM_STATE_MAXIMIZED_HORZ"
        state, *both = [await self._atom(name) for name in names]
        add = struct.pack("<BB2xI4sI4s4s8x", _CLIENT_MESSAGE, 32, window, state, 1, *both)
        self._tell(_SEND_EVENT, struct.pack("<II", self._root, _TO_WINDOW_MANAGER) + add)
        await self.sync()

    async def keymap(self) -> dict[int, set[int]]:
        """The keysyms on each key."""
        reply = await self._ask(_GET_KEYBOARD_MAPPING, bytes([self._keycodes[0], len(self._keycodes)]))
        assert reply is not None
        rows = struct.iter_unpack(f"<{reply[1]}I", reply[32:])
        return {keycode: set(row) - {0} for keycode, row in zip(self._keycodes, rows, strict=True)}

    async def watch_pointer(self, on_event: Callable[[PointerEvent, bytes], None]) -> None:
        """From now on, report each event of the pointer. A motion's bytes are the same at the same point."""
        extension = await self._ask(_QUERY_EXTENSION, struct.pack("<H2x", len(_XINPUT)) + _XINPUT)
        assert extension is not None
        self._on_pointer, opcode = on_event, extension[9]
        await self._ask(opcode, struct.pack("<HH", 2, 2), detail=_XI_QUERY_VERSION)
        mask = sum(1 << event for event in PointerEvent)
        selection = struct.pack("<IH2xHHI", self._root, 1, _XI_MASTER_DEVICES, 1, mask)
        self._tell(opcode, selection, detail=_XI_SELECT_EVENTS)

    def clear_key(self, keycode: int) -> None:
        """Take every keysym off this key."""
        self._tell(_CHANGE_KEYBOARD_MAPPING, struct.pack("<BB2xI", keycode, 1, 0), detail=1)

    def hold_back(self, keycode: int) -> None:
        """From now on, a press of this key stops the keyboard until `let_through`."""
        self._tell(_GRAB_KEY, struct.pack("<IHBBB3x", self._root, _ANY_MODIFIER, keycode, 1, 0))

    def stop_holding_back(self, keycode: int) -> None:
        """Undo `hold_back`."""
        self._tell(_UNGRAB_KEY, struct.pack("<IH2x", self._root, _ANY_MODIFIER), detail=keycode)

    def let_through(self) -> None:
        """Deliver the press that is held back, and restart the keyboard."""
        self.holds_a_key = False
        self.keys_let_through += 1
        self._tell(_ALLOW_EVENTS, bytes(4), detail=_REPLAY_KEYBOARD)

    def ring_bell(self) -> None:
        """Ring the bell, which every VNC client hears."""
        self._tell(_BELL, detail=100)

    async def _atom(self, name: str) -> bytes:
        reply = await self._ask(_INTERN_ATOM, struct.pack("<H2x", len(name)) + name.encode())
        assert reply is not None
        return reply[8:12]

    async def _property(self, window: int, name: str) -> bytes:
        """Empty if the property is missing, or the window has gone."""
        request = struct.pack("<I4sIII", window, await self._atom(name), 0, 0, 16_384)
        reply = await self._ask(_GET_PROPERTY, request)
        if reply is None:
            return b""
        return reply[32 : 32 + int.from_bytes(reply[16:20], "little") * reply[1] // 8]

    def _tell(self, opcode: int, body: bytes = b"", detail: int = 0) -> None:
        if self.reading.done():
            raise ConnectionResetError("the X server has gone")
        body = _padded(body)
        self._sequence = (self._sequence + 1) % 65_536
        self._writer.write(struct.pack("<BBH", opcode, detail, 1 + len(body) // 4) + body)

    async def _ask(self, opcode: int, body: bytes = b"", detail: int = 0) -> bytes | None:
        """The reply, or None for an error."""
        self._tell(opcode, body, detail)
        reply: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._replies[self._sequence] = reply
        either: list[asyncio.Future[Any]] = [reply, self.reading]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not reply.done():
            raise ConnectionResetError("the X server has gone")
        return reply.result()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                packet = await reader.readexactly(32)
                kind, sequence, words = struct.unpack_from("<BxHI", packet)
                if kind in (_REPLY, _GENERIC_EVENT):
                    packet += await reader.readexactly(4 * words)
                if kind in (_MAPPING_NOTIFY, _KEY_PRESS):
                    self.holds_a_key |= kind == _KEY_PRESS
                    self.keymap_changed.set()
                elif kind == _GENERIC_EVENT and self._on_pointer:
                    self._on_pointer(PointerEvent(packet[8]), packet[32:])
                elif kind in (_REPLY, _ERROR) and (reply := self._replies.pop(sequence, None)):
                    reply.set_result(packet if kind == _REPLY else None)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
