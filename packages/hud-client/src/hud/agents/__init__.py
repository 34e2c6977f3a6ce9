"""Writing an agent."""

from hud.agents.base import Agent
from hud.protocol.errors import InfrastructureError

__all__ = ["Agent", "InfrastructureError"]
