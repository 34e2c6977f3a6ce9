"""Choosing an adapter by name."""

import os
from typing import Any

from hud._names import import_name
from hud.agents.base import Agent
from hud.agents.model_names import provider_of

ADAPTERS = {
    "claude": ("hud.agents.claude", "ClaudeAgent"),
    "openai": ("hud.agents.openai", "OpenAIAgent"),
    "gemini": ("hud.agents.gemini", "GeminiAgent"),
    "openai_compatible": ("hud.agents.openai_compatible", "OpenAIChatAgent"),
    "claude-code": ("hud.agents.harnesses.claude_code", "ClaudeCLIAgent"),
    "codex": ("hud.agents.harnesses.codex", "CodexCLIAgent"),
    "mini-swe-agent": ("hud.agents.harnesses.mini_swe", "MiniSweAgent"),
    "command": ("hud.agents.harnesses.command", "CommandAgent"),
}


def adapter_for(model: str) -> str | None:
    """Return the adapter for a model's name or an adapter's own, or None if it is of no known provider."""
    return model if model in ADAPTERS else provider_of(model)


def create_agent(model: str, **config: Any) -> Agent:
    """Make the agent for a model, chosen by the model's name.

    Args:
        model: A model of Anthropic's, OpenAI's or Google's, which uses that provider's own key. Any other is
            asked for at `base_url`, through Chat Completions. `claude`, `openai`, `gemini` and
            `openai_compatible` stand for their default models, and `claude-code`, `codex`, `mini-swe-agent`
            and `command` for those harnesses.
        **config: The fields of that agent's config, such as `max_steps` and `base_url`.

    Raises:
        TypeError: `model` is not text.
        UnusableAgentError: The provider's key is missing.
        ValueError: A field is invalid, or the model is of no known provider and no server is given.
    """
    if not isinstance(model, str):
        raise TypeError(f"create_agent takes a model's name, not {model!r}")
    adapter = adapter_for(model) or "openai_compatible"
    fields = config if model in ADAPTERS else {"model": model, **config}
    kind = import_name(*ADAPTERS[adapter])
    if not (
        adapter_for(model)
        or config.get("base_url")
        or config.get("model_client")
        or os.environ.get("OPENAI_BASE_URL")
    ):
        raise ValueError(
            f"{model!r} is not a model of Anthropic's, OpenAI's or Google's; "
            "for one on a server of your own, give base_url or set OPENAI_BASE_URL"
        )
    agent: Agent = kind(**fields)
    return agent
