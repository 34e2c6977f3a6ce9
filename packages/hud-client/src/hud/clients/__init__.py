"""Connecting to a served environment."""

from hud.clients.client import HudClient, connect
from hud.clients.errors import ConnectionLostError
from hud.protocol.errors import HudProtocolError
from hud.protocol.manifest import Manifest, ServerInfo

__all__ = ["ConnectionLostError", "HudClient", "HudProtocolError", "Manifest", "ServerInfo", "connect"]
