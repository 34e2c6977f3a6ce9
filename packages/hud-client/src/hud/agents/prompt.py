"""A prompt as messages of one block each."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field


class _Block(BaseModel):
    """The base of a prompt's parts, which keeps fields that it doesn't know."""

    model_config = ConfigDict(extra="allow", defer_build=True, from_attributes=True)


class TextContent(_Block):
    """A block of text."""

    type: Literal["text"] = "text"
    text: str


class ImageContent(_Block):
    """An image, whose `data` is in base64."""

    type: Literal["image"] = "image"
    data: str = Field(repr=False)
    mimeType: str


class OtherContent(_Block):
    """A block of a type that this SDK doesn't know, as the environment wrote it."""

    type: str


Content: TypeAlias = Annotated[TextContent | ImageContent | OtherContent, Field(union_mode="left_to_right")]


class PromptMessage(_Block):
    """One block of a prompt, with the role of its speaker."""

    role: str
    content: Content


def messages_of(prompt: Any) -> list[PromptMessage]:
    """Turn a prompt, as a template yields it, into messages of one block each."""
    if prompt is None:
        return []
    return [
        message for turn in (prompt if isinstance(prompt, list) else [prompt]) for message in _split(turn)
    ]


def _plain(value: Any) -> Any:
    """Turn a message or block that an agent set, of ours or of the `mcp` package's, into plain data."""
    return value.model_dump(mode="json", by_alias=True) if isinstance(value, BaseModel) else value


def _split(turn: Any) -> Iterator[PromptMessage]:
    turn = _plain(turn)
    is_message = isinstance(turn, dict) and "content" in turn
    role, content = (turn.get("role") or "user", turn["content"]) if is_message else ("user", turn)
    for block in map(_plain, content if isinstance(content, list) else [content]):
        if isinstance(block, dict) and isinstance(block.get("type"), str):
            fields = {key: value for key, value in block.items() if value is not None}
        else:
            fields = {"text": block if isinstance(block, str) else json.dumps(block, ensure_ascii=False)}
        yield PromptMessage.model_validate({"role": str(role), "content": fields})
