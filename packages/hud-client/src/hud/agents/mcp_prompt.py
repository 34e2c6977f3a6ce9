"""A prompt's messages as instances of the `mcp` package's classes too, which agents test for."""

from typing import Any

from mcp import types
from pydantic import BaseModel, Field

from hud.agents import prompt


class _EqualByContent(BaseModel):
    """A mixin by which a message or block equals the plain one that it was made from."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseModel) and self.model_dump() == other.model_dump()


class _Annotated(_EqualByContent):
    """The fields that only `mcp`'s blocks have. They are left out of a dump."""

    annotations: Any = Field(None, exclude=True)
    meta: Any = Field(None, exclude=True)


class TextContent(_Annotated, prompt.TextContent, types.TextContent):
    """A block of text."""


class ImageContent(_Annotated, prompt.ImageContent, types.ImageContent):
    """An image."""

    mime_type: str = Field(alias="mime_type", exclude=True, repr=False)


class PromptMessage(_EqualByContent, prompt.PromptMessage, types.PromptMessage):  # type: ignore[misc]
    """One block of a prompt, with the role of its speaker."""


def with_mcp_classes(message: prompt.PromptMessage) -> PromptMessage:
    """Return an equal message, which is an instance of `mcp`'s classes too."""
    block = message.content
    if isinstance(block, prompt.TextContent):
        block = TextContent.model_construct(**dict(block))
    elif isinstance(block, prompt.ImageContent):
        block = ImageContent.model_construct(**dict(block), mime_type=block.mimeType)
    return PromptMessage.model_construct(role=message.role, content=block)
