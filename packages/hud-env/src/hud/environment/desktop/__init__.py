"""An X desktop, published over VNC."""

from hud.environment.desktop.application import Application
from hud.environment.desktop.desktop import Desktop
from hud.environment.desktop.element import Element

__all__ = ["Application", "Desktop", "Element"]
