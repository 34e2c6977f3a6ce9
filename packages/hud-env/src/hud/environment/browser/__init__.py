"""Chromium with a fresh profile, published over the Chrome DevTools Protocol."""

from hud.environment.browser.browser import Browser
from hud.environment.browser.devtools import PageError
from hud.environment.browser.tab import Tab

__all__ = ["Browser", "PageError", "Tab"]
