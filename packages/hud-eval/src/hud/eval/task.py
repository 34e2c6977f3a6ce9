"""`Task` is defined in hud-transport, so that an environment can make rows without this package."""

from hud.protocol.task import Task

__all__ = ["Task"]
