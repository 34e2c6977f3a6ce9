"""Text and images in the forms and sizes that every provider accepts."""

import base64
import io
import re
import threading
from dataclasses import dataclass
from typing import Any, TypeAlias

from hud.agents.prompt import Content, ImageContent, TextContent
from hud.protocol.errors import InfrastructureError

# Anthropic's limits are the tightest: 5 MB of base64, and 2000 pixels once a request has over 20 images.
_MAX_BASE64 = 5_000_000
_MAX_SIDE = 2000
# A small file can hold a huge picture, and decoding takes up to 8 bytes for each pixel.
_MAX_PIXELS = 50_000_000
_decoding = threading.Lock()
_MIME_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "WEBP": "image/webp"}
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,(.*)", re.DOTALL)


@dataclass(frozen=True)
class LinkedImage:
    """An image of the prompt that the provider fetches itself."""

    url: str


Block: TypeAlias = TextContent | ImageContent | LinkedImage


def url_of(image: ImageContent | LinkedImage) -> str:
    return image.url if isinstance(image, LinkedImage) else f"data:{image.mimeType};base64,{image.data}"


def image_of(file: bytes, mime_type: str) -> ImageContent:
    return ImageContent(data=base64.b64encode(file).decode(), mimeType=mime_type)


def encodable(text: str) -> str:
    """Replace lone surrogates, which JSON can spell and no request can carry."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def cut(text: str, limit: int) -> str:
    """Shorten a text to its start and its end, which is where errors and summaries are."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[len(text) - limit // 2 :]
    return f"{head}\n[... truncated: {len(text) - len(head) - len(tail)} characters omitted ...]\n{tail}"


def acceptable(image: ImageContent) -> ImageContent:
    """Return an image that every provider takes, shrunk if need be.

    Raises:
        ValueError: It is no image, or has too many pixels to decode.
    """
    with _decoding:  # One at a time, so that many rollouts need no more memory than one.
        return _acceptable(image)


def _acceptable(image: ImageContent) -> ImageContent:
    from PIL import Image, ImageOps  # An extra, which the fake model does without until it meets an image.

    too_many = f"it has over {_MAX_PIXELS:,} pixels"
    try:
        file = base64.b64decode(image.data)
        picture: Image.Image = Image.open(io.BytesIO(file))
        mime_type, is_small = _MIME_TYPES.get(picture.format or ""), max(picture.size) <= _MAX_SIDE
        picture.draft(None, (_MAX_SIDE, _MAX_SIDE))  # A JPEG can be decoded at a fraction of its size.
        if picture.width * picture.height > _MAX_PIXELS:
            raise Image.DecompressionBombError(too_many)
        picture.load()
        if mime_type and is_small and len(image.data) <= _MAX_BASE64:
            return image_of(file, mime_type)
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode not in ("L", "RGB", "RGBA") or "transparency" in picture.info:
            picture = picture.convert("RGBA")
    except Image.DecompressionBombError as error:
        raise ValueError(too_many) from error
    except (OSError, ValueError, SyntaxError) as error:
        raise ValueError(f"its data is no readable image ({type(error).__name__})") from error
    picture.thumbnail((_MAX_SIDE, _MAX_SIDE))
    picture = picture.convert("RGBA")
    picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    for kind, quality in (("PNG", 0), ("JPEG", 90), ("JPEG", 50)):
        picture.save(smaller := io.BytesIO(), kind, quality=quality)
        if smaller.tell() * 4 // 3 < _MAX_BASE64:
            break
    return image_of(smaller.getvalue(), _MIME_TYPES[kind])


def prompt_block(content: Content) -> Block:
    """Convert a block of the prompt for a model.

    One that can't be sent raises `InfrastructureError`, since a model must not be graded on a prompt that it
    saw only part of.
    """
    try:
        block = content if isinstance(content, TextContent | ImageContent) else _foreign(content.model_dump())
        if isinstance(block, TextContent):
            return TextContent(text=encodable(block.text))
        return acceptable(block) if isinstance(block, ImageContent) else block
    except ValueError as error:
        raise InfrastructureError(
            f"the prompt's {content.type!r} block can't be sent to a model: {error}"
        ) from error


def _foreign(fields: dict[str, Any]) -> Block:
    """Read a block that is in the format of OpenAI's, Anthropic's or MCP's API."""
    match fields:
        case {"type": "input_text" | "output_text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return TextContent(text=text)
        case (
            {"type": "image", "source": {"data": str(data)}}
            | {"type": "image", "data": str(data)}
            | {"resource": {"blob": str(data)}}
        ):
            return ImageContent(data=data, mimeType="")
        case (
            {"image_url": str(url)}
            | {"image_url": {"url": str(url)}}
            | {"type": "image", "source": {"url": str(url)}}
        ):
            inline = _DATA_URL.fullmatch(url)
            return ImageContent(data=inline[2], mimeType=inline[1]) if inline else LinkedImage(url)
    raise ValueError("only text and images can")
