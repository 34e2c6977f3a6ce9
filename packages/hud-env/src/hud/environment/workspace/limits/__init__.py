"""A workspace's limits on memory, disk and processes. docs/internals/processes.md says how they are kept."""

from hud.environment.workspace.limits.limits import Limits, limited

__all__ = ["Limits", "limited"]
