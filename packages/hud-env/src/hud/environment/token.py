"""The token that this process was started with."""

import os

from hud.transport._native import erase_variable

_token: str | None = None


def process_token() -> str | None:
    """`HUD_TOKEN`, which is taken out of the environment so that no child of ours can read it."""
    global _token
    if "HUD_TOKEN" in os.environ:
        erase_variable("HUD_TOKEN")
        _token = os.environ.pop("HUD_TOKEN") or None
    return _token
