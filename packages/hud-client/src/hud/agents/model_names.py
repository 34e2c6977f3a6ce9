"""Telling a model's provider by its name."""

import re

# A gateway's names, such as openai/gpt-5, are not these: they go to it as they are.
_MODELS = {
    "claude": re.compile(r"claude-|(\w+\.)?anthropic\.claude-"),
    "gemini": re.compile(r"(models/)?gemini-"),
    "openai": re.compile(r"(ft:)?(gpt-(?!oss)\d|o\d(-|:|$)|chatgpt-|codex-)"),
}


def provider_of(model: str) -> str | None:
    """Return `claude`, `gemini` or `openai` for a model of theirs."""
    return next((adapter for adapter, names in _MODELS.items() if names.match(model)), None)
