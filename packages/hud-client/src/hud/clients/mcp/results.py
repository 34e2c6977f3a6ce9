"""The `mcp` package's types, whose fields answer to their names on the wire too.

Its 1.x releases said `isError` and `inputSchema`, and agents were written to that. 2.x says `is_error`.
"""

from typing import Any

from mcp import types
from pydantic import BaseModel, ConfigDict


class _WireNames(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    def __getattr__(self, name: str) -> Any:
        for field_name, field in type(self).model_fields.items():
            if field.alias == name != field_name:
                return getattr(self, field_name)
        return super().__getattr__(name)  # type: ignore[misc]


class _Image(_WireNames, types.ImageContent): ...


class _Audio(_WireNames, types.AudioContent): ...


class _Link(_WireNames, types.ResourceLink): ...


class _TextResource(_WireNames, types.TextResourceContents): ...


class _BlobResource(_WireNames, types.BlobResourceContents): ...


class _Embedded(_WireNames, types.EmbeddedResource):
    resource: _TextResource | _BlobResource


class _Hints(_WireNames, types.ToolAnnotations): ...


class MCPTool(_WireNames, types.Tool):
    """Has `name`, `description` and `inputSchema`."""

    annotations: _Hints | None = None


class MCPToolResult(_WireNames, types.CallToolResult):
    """Has `content`, `structuredContent` and `isError`. `call_id` is for an agent's own use."""

    content: list[types.TextContent | _Image | _Audio | _Link | _Embedded]  # type: ignore[assignment]
    call_id: str | None = None

    @property
    def text(self) -> str:
        """The text blocks, one to a line."""
        return "\n".join(block.text for block in self.content if isinstance(block, types.TextContent))


class ToolPage(types.ListToolsResult):
    tools: list[MCPTool]  # type: ignore[assignment]
