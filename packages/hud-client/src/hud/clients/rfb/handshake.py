"""The start of a connection, in versions 3.3, 3.7 and 3.8 of the protocol."""

import re
import struct

from hud.clients.rfb.messages import Parser, Reply, RFBError
from hud.protocol.vnc import answer_challenge

MAX_TEXT_BYTES = 64 * 1024

_NONE, _PASSWORD = 1, 2
_SHARED = b"\x01"


def handshake(password: str | None) -> Parser[tuple[int, int]]:
    """Agree on a version, log in, and return the screen's size."""
    greeting = yield 12
    if not (match := re.fullmatch(rb"RFB (\d{3})\.(\d{3})\n", greeting)):
        raise RFBError(f"this is not a VNC server: it began with {greeting!r}")
    version = int(match[1]), int(match[2])
    minor = 8 if version >= (3, 8) else 7 if version == (3, 7) else 3
    yield Reply(b"RFB 003.%03d\n" % minor)

    if minor == 3:
        offered = {int.from_bytes((yield 4))} - {0}
    else:
        (count,) = yield 1
        offered = set((yield count))
    if not offered:
        raise RFBError(f"the VNC server refused the connection: {(yield from _text())}")
    security = _choose(offered, password)
    if minor != 3:
        yield Reply(bytes([security]))
    if security == _PASSWORD:
        yield Reply(answer_challenge(password or "", (yield 16)))
    if (security == _PASSWORD or minor == 8) and int.from_bytes((yield 4)):
        reason = f": {(yield from _text())}" if minor == 8 else ""
        raise RFBError(
            f"the VNC server refused the {'connection' if security == _NONE else 'password'}{reason}"
        )

    yield Reply(_SHARED)
    width, height = struct.unpack(">HH16x", (yield 20))
    yield from _text()
    return width, height


def _choose(offered: set[int], password: str | None) -> int:
    if _PASSWORD in offered and password is not None:
        return _PASSWORD
    if _NONE in offered:
        return _NONE
    if _PASSWORD in offered:
        raise RFBError("the VNC server wants a password, and the capability has none")
    raise RFBError(f"the VNC server offers security types {sorted(offered)}; it must offer None or VncAuth")


def _text() -> Parser[str]:
    if (length := int.from_bytes((yield 4))) > MAX_TEXT_BYTES:
        raise RFBError(f"the VNC server sent a text of {length} bytes; the limit is {MAX_TEXT_BYTES}")
    return (yield length).decode(errors="replace")
