"""An X desktop, published over VNC."""

from hud.environment.desktop.application import Application
from hud.environment.desktop.desktop import Desktop

__all__ = ["Application", "Desktop"]
