"""Which class speaks each capability protocol."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from hud.clients.importing import imported
from hud.clients.tunnels import Tunnels
from hud.protocol.capability import Capability

# Each class, and its method of a capability and tunnels that gives an async context manager of an instance.
_CLIENTS = {
    "cdp/1.3": ("hud.clients.cdp", "CDPClient", "connect"),
    "mcp/2025-11-25": ("hud.clients.mcp", "MCPClient", "_session_with"),
    "rfb/3.8": ("hud.clients.rfb", "RFBClient", "connect"),
    "ssh/2": ("hud.clients.ssh", "SSHClient", "connect"),
}


@asynccontextmanager
async def connect_capability(capability: Capability, tunnels: Tunnels) -> AsyncIterator[Any]:
    """Yield a connected client for the capability's protocol. Raise `ValueError` if there is none."""
    if capability.protocol not in _CLIENTS:
        raise ValueError(
            f"there is no client for the protocol {capability.protocol!r}; "
            f"binding({capability.name!r}).url is a loopback address for your own"
        )
    module, name, method = _CLIENTS[capability.protocol]
    try:
        kind = await imported(module, name)
    except ImportError as error:
        tunnels.note_failure(capability, str(error))  # The agent must not be scored for lacking it.
        raise
    async with getattr(kind, method)(capability, tunnels) as client:
        yield client
