"""The `mcp` package's types, whose fields answer to their names on the wire too.

Its 1.x releases said `isError` and `inputSchema`, and agents were written to that. 2.x says `is_error`.
"""

from typing import Any

from mcp import types
from pydantic import BaseModel, ConfigDict


class _WireNames(BaseModel):
    """A mixin that lets a field be read by its name on the wire."""

    model_config = ConfigDict(serialize_by_alias=True)

    def __getattr__(self, name: str) -> Any:
        for field_name, field in type(self).model_fields.items():
            if field.alias == name != field_name:
                return getattr(self, field_name)
        return super().__getattr__(name)  # type: ignore[misc]


class _Image(_WireNames, types.ImageContent):
    """An image block, with the wire's names."""


class _Audio(_WireNames, types.AudioContent):
    """An audio block, with the wire's names."""


class _Link(_WireNames, types.ResourceLink):
    """A link to a resource, with the wire's names."""


class _TextResource(_WireNames, types.TextResourceContents):
    """A resource's text, with the wire's names."""


class _BlobResource(_WireNames, types.BlobResourceContents):
    """A resource's bytes, with the wire's names."""


class _Embedded(_WireNames, types.EmbeddedResource):
    """An embedded resource, with the wire's names."""

    resource: _TextResource | _BlobResource


class _Hints(_WireNames, types.ToolAnnotations):
    """A tool's annotations, with the wire's names."""


class MCPTool(_WireNames, types.Tool):
    """A tool that a server lists, with its `name`, `description` and `inputSchema`."""

    annotations: _Hints | None = None


class MCPToolResult(_WireNames, types.CallToolResult):
    """A call's result: its `content`, `structuredContent` and `isError`. `call_id` is for the agent."""

    content: list[types.TextContent | _Image | _Audio | _Link | _Embedded]  # type: ignore[assignment]
    call_id: str | None = None

    @property
    def text(self) -> str:
        """The text blocks, one to a line."""
        return "\n".join(block.text for block in self.content if isinstance(block, types.TextContent))


class ToolPage(types.ListToolsResult):
    """One page of a server's list of tools."""

    tools: list[MCPTool]  # type: ignore[assignment]
