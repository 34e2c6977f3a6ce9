"""The token that this process was started with."""

import os
from pathlib import Path

from hud.transport._native import erase_variable

_token: str | None = None


def process_token() -> str | None:
    """Return this process's token, and remove it from where a child process could read it.

    It is `HUD_TOKEN`, or the content of the file that `HUD_TOKEN_HANDOFF` names. The file is for a
    container's init process or a wrapper script, from which a variable can't be taken back.
    """
    global _token
    if "HUD_TOKEN" in os.environ:
        erase_variable("HUD_TOKEN")
        _token = os.environ.pop("HUD_TOKEN") or None
    if handoff := os.environ.get("HUD_TOKEN_HANDOFF"):
        # If it has gone, this raises: a server that is started a second time must not be an open one.
        _token = Path(handoff).read_text()
        Path(handoff).unlink()
        del os.environ["HUD_TOKEN_HANDOFF"]
    return _token
