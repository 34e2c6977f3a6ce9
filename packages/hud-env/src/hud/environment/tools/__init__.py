"""An environment's functions, served as tools over MCP."""

from hud.environment.tools.server import ToolServer

__all__ = ["ToolServer"]
