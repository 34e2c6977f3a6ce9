"""The command of the container that a task's agent works in."""

from collections.abc import Mapping
from typing import Any

from hud.eval.containers.images.image import Image

_SLEEP = ["sh", "-c", "sleep infinity"]


def keep_alive(given: Mapping[str, Any], image: Image) -> dict[str, Any]:
    """Give its fields, after those that Compose has `given`. With no entrypoint, the guest keeps it up."""
    if any(given.get("Entrypoint", image.config.get("Entrypoint")) or ()):
        return {"Cmd": given.get("Cmd", _SLEEP)}
    return {"Cmd": given.get("Cmd", []), "Entrypoint": []}
