"""Which of a rollout's capabilities can be watched."""

from hud.clients.client import HudClient
from hud.protocol.capability import Capability


def desktops_of(client: HudClient) -> list[Capability]:
    """Give those that are VNC servers."""
    return [it for it in client.manifest.bindings if it.protocol.startswith("rfb/")]


def pages_of(client: HudClient) -> list[Capability]:
    """Give the browsers, unless there is a desktop, which is then taken to show them."""
    return (
        []
        if desktops_of(client)
        else [it for it in client.manifest.bindings if it.protocol.startswith("cdp/")]
    )
