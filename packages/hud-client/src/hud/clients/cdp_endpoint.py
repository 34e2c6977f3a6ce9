"""Choosing the page of a browser capability, and attaching to it."""

import socket
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote, urlsplit

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import InvalidHandshake, InvalidStatus

from hud._cdp import Debugger, NotABrowserError
from hud.clients.errors import ConnectionLostError
from hud.clients.tunnels import Tunnels
from hud.protocol.address import endpoint_of, with_endpoint
from hud.protocol.capability import Capability


def debugger_of(
    capability: Capability,
    tunnels: Tunnels | None,
    dial: Callable[[], Awaitable[socket.socket]] | None = None,
) -> Debugger:
    """The capability's debugging port, through the tunnels if there are any. `dial` replaces their own."""
    host, port = endpoint_of(capability.url)
    if tunnels and urlsplit(capability.url).scheme not in ("https", "wss"):
        host = "127.0.0.1"  # Chromium refuses a Host that is a name, such as that of its container.
    dial = dial or (partial(tunnels.dial, capability) if tunnels else None)
    return Debugger(with_endpoint(capability.url, host, port), dial)


async def open_page(capability: Capability, debugger: Debugger) -> ClientConnection:
    """Attach to the target in the URL's path, else `target_id`, else the page in front, else a new one."""
    path = await _page_path(capability, debugger)
    try:
        return await debugger.open(path)
    except (InvalidHandshake, ConnectionResetError) as error:
        target = path.rpartition("/")[2]
        # A refusal may be the agent's doing, if it closed that tab. Silence can't be.
        raise (ConnectionError if isinstance(error, InvalidStatus) else ConnectionLostError)(
            f"the browser {capability.name!r} would not attach to the target {target!r}: {error}"
        ) from error


async def _page_path(capability: Capability, debugger: Debugger) -> str:
    if (path := urlsplit(capability.url).path).startswith("/devtools/"):
        return path
    if target_id := capability.params.get("target_id"):
        return f"/devtools/page/{quote(target_id)}"
    try:
        return await debugger.page_path()
    except NotABrowserError as error:
        raise ConnectionLostError(f"{capability.name!r} {error}") from error
