"""Seeing and driving a desktop over VNC's protocol, RFB (RFC 6143)."""

from hud.clients.rfb.client import RFBClient
from hud.clients.rfb.messages import RFBError

__all__ = ["RFBClient", "RFBError"]
