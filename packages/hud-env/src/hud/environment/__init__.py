"""Declaring an environment. `hud.environment.server` serves one."""

from typing import TYPE_CHECKING

from hud._names import lazy_names

# Without `Mount` and `Workspace`, which need an extra.
__all__ = ["Answer", "Capability", "DaemonError", "Environment", "Turn", "load_environment"]

if TYPE_CHECKING:
    from hud.environment.answer import Answer
    from hud.environment.env import Environment
    from hud.environment.loading.environments import load_environment
    from hud.environment.turn import Turn
    from hud.environment.workspace import Mount as Mount
    from hud.environment.workspace import Workspace as Workspace
    from hud.protocol.capability import Capability
    from hud.protocol.errors import DaemonError
else:
    __getattr__ = lazy_names(
        globals(),
        {
            "hud.environment.answer": ["Answer"],
            "hud.environment.env": ["Environment"],
            "hud.environment.loading.environments": ["load_environment"],
            "hud.environment.turn": ["Turn"],
            "hud.environment.workspace": ["Mount", "Workspace"],
            "hud.protocol.capability": ["Capability"],
            "hud.protocol.errors": ["DaemonError"],
        },
    )
