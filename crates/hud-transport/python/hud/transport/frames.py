"""JSON-RPC frames, one to a line."""

import json
from typing import Any, NoReturn

from hud.protocol.errors import INVALID_REQUEST, PARSE_ERROR, HudProtocolError
from hud.transport._native import MAX_FRAME_BYTES, nests_deeper_than


class FrameTooLargeError(ValueError):
    """A frame is longer than `MAX_FRAME_BYTES`."""

    def __init__(self, size: int | None = None) -> None:
        super().__init__(size)
        self.size = size

    def __str__(self) -> str:
        size = "" if self.size is None else f" ({self.size} bytes)"
        return f"frame too large{size}: the limit is {MAX_FRAME_BYTES} bytes"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder(parse_constant=_refuse_constant).decode


def encode(**members: Any) -> bytes:
    """Encode one frame, with its newline. Raise `FrameTooLargeError` if it is over the limit."""
    # UTF-8 can't hold a lone surrogate, and this error handler writes JSON's escape for it.
    line = _to_json({"jsonrpc": "2.0", **members}).encode(errors="backslashreplace")
    if len(line) > MAX_FRAME_BYTES:
        raise FrameTooLargeError(len(line))
    return line + b"\n"


def decode_request(line: bytes, max_depth: int) -> dict[str, Any]:
    """Parse a frame by the listener's rules for a first frame, or raise `HudProtocolError`."""
    if nests_deeper_than(line, max_depth):
        raise HudProtocolError(
            PARSE_ERROR, f"JSON nested too deeply: the limit is {max_depth} (max_json_depth)"
        )
    try:
        frame = _from_json(line.decode())
    except (ValueError, RecursionError) as error:
        raise HudProtocolError(PARSE_ERROR, f"malformed JSON: {error}") from None
    if not isinstance(frame, dict):
        raise HudProtocolError(INVALID_REQUEST, "a frame must be a JSON object")
    return frame
