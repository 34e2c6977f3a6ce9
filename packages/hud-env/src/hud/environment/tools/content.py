"""What a tool's function returns or raises, as the result that the agent gets."""

import base64
import io
import json
import re
import sys
from typing import Any

from mcp import types
from mcp.server.mcpserver import Audio, Image
from pydantic_core import to_jsonable_python

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
_SURROGATES = re.compile("[\ud800-\udfff]")


def result_of(value: object) -> types.CallToolResult:
    """Turn a tool's return value into MCP content: media as blocks, and anything else as text and JSON."""
    if isinstance(value, types.CallToolResult):
        return value
    if value is None:
        return types.CallToolResult(content=[])
    if has_media(value):
        return types.CallToolResult(content=[_block(part) for part in _parts(value)])
    data = _plain(value)
    structured = data if isinstance(data, dict) else {"result": data}
    return types.CallToolResult(content=[_text(data)], structured_content=structured)


def error_result(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(_plain(message))], is_error=True)


def has_media(value: object) -> bool:
    return any(
        isinstance(part, bytes | Image | Audio | types.ContentBlock) or _is_pillow_image(part)
        for part in _parts(value)
    )


def _parts(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _block(part: Any) -> types.ContentBlock:
    if isinstance(part, types.ContentBlock):
        return part
    if isinstance(part, Image):
        return part.to_image_content()
    if isinstance(part, Audio):
        return part.to_audio_content()
    if _is_pillow_image(part):
        png = io.BytesIO()
        (part if part.mode in _PNG_MODES else part.convert("RGB")).save(png, "PNG")
        part = png.getvalue()
    return _binary(part) if isinstance(part, bytes) else _text(_plain(part))


def _binary(data: bytes) -> types.ContentBlock:
    encoded = base64.b64encode(data).decode()
    for mime_type, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, data):
            return types.ImageContent(data=encoded, mime_type=mime_type)
    blob = types.BlobResourceContents(uri="tool:result", mime_type="application/octet-stream", blob=encoded)
    return types.EmbeddedResource(resource=blob)


def _text(data: object) -> types.TextContent:
    return types.TextContent(text=data if isinstance(data, str) else json.dumps(data, ensure_ascii=False))


def _plain(value: object) -> Any:
    """Return a copy that JSON can carry. A file's name, for one, may hold surrogates, which UTF-8 can't."""
    data = to_jsonable_python(
        value, by_alias=True, bytes_mode="base64", inf_nan_mode="strings", fallback=_unknown
    )
    return json.loads(_SURROGATES.sub("\ufffd", json.dumps(data, ensure_ascii=False)), parse_constant=str)


def _unknown(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _is_pillow_image(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)
