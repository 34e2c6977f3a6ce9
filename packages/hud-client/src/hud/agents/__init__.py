"""Agents: the base of your own, those that drive a model, and whole harnesses."""

from typing import TYPE_CHECKING

from hud._names import lazy_names
from hud.agents.base import Agent
from hud.agents.create import create_agent
from hud.protocol.errors import InfrastructureError, UnusableAgentError

if TYPE_CHECKING:
    from hud.agents.claude import ClaudeAgent
    from hud.agents.fake import FakeAgent
    from hud.agents.gateway.agent import GatewayAgent
    from hud.agents.gateway.gateway import Gateway
    from hud.agents.gemini import GeminiAgent
    from hud.agents.harnesses.claude_code import ClaudeCLIAgent
    from hud.agents.harnesses.codex import CodexCLIAgent
    from hud.agents.harnesses.command import CommandAgent
    from hud.agents.harnesses.mini_swe import MiniSweAgent
    from hud.agents.openai import OpenAIAgent
    from hud.agents.openai_compatible import OpenAIChatAgent
    from hud.agents.types import ClaudeCLIConfig, CodexCLIConfig

__all__ = [
    "Agent",
    "ClaudeAgent",
    "ClaudeCLIAgent",
    "ClaudeCLIConfig",
    "CodexCLIAgent",
    "CodexCLIConfig",
    "CommandAgent",
    "FakeAgent",
    "Gateway",
    "GatewayAgent",
    "GeminiAgent",
    "InfrastructureError",
    "MiniSweAgent",
    "OpenAIAgent",
    "OpenAIChatAgent",
    "UnusableAgentError",
    "create_agent",
]

__getattr__ = lazy_names(
    globals(),
    {
        "hud.agents.claude": ["ClaudeAgent"],
        "hud.agents.fake": ["FakeAgent"],
        "hud.agents.gateway.agent": ["GatewayAgent"],
        "hud.agents.gateway.gateway": ["Gateway"],
        "hud.agents.gemini": ["GeminiAgent"],
        "hud.agents.harnesses.claude_code": ["ClaudeCLIAgent"],
        "hud.agents.harnesses.codex": ["CodexCLIAgent"],
        "hud.agents.harnesses.command": ["CommandAgent"],
        "hud.agents.harnesses.mini_swe": ["MiniSweAgent"],
        "hud.agents.openai": ["OpenAIAgent"],
        "hud.agents.openai_compatible": ["OpenAIChatAgent"],
        "hud.agents.types": ["ClaudeCLIConfig", "CodexCLIConfig"],
    },
)
