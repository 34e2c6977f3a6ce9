"""Calling an environment's tools over MCP."""

from hud.clients.mcp.client import MCPClient
from hud.clients.mcp.results import MCPTool, MCPToolResult

__all__ = ["MCPClient", "MCPTool", "MCPToolResult"]
