"""What an environment publishes, and a client for each protocol."""

from typing import TYPE_CHECKING

from hud._names import lazy_names
from hud.protocol.capability import Capability

__all__ = ["CDPClient", "Capability", "MCPClient", "RFBClient", "SSHClient"]

if TYPE_CHECKING:
    from hud.clients.cdp import CDPClient
    from hud.clients.mcp import MCPClient
    from hud.clients.rfb import RFBClient
    from hud.clients.ssh import SSHClient
else:
    __getattr__ = lazy_names(
        globals(),
        {
            "hud.clients.cdp": ["CDPClient"],
            "hud.clients.mcp": ["MCPClient"],
            "hud.clients.rfb": ["RFBClient"],
            "hud.clients.ssh": ["SSHClient"],
        },
    )
