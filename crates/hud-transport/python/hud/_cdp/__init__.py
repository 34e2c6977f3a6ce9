"""The Chrome DevTools Protocol, for environments and clients alike. Their extras bring `websockets`."""

from hud._cdp.connection import Connection, Message
from hud._cdp.debugger import Debugger, NotABrowserError

__all__ = ["Connection", "Debugger", "Message", "NotABrowserError"]
