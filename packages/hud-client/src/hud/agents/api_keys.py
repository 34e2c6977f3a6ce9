"""Finding the API key of a model's provider."""

import os
from collections.abc import Sequence

from hud.protocol.errors import UnusableAgentError

# The variables in which each provider's adapter looks, in order.
KEY_VARIABLES = {
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "openai": ("OPENAI_API_KEY",),
}


def find_key(agent: str, given: str | None, variables: Sequence[str], default: str | None) -> str:
    """Give the first API key that is set, or raise `UnusableAgentError`."""
    keys = (given, *map(os.environ.get, variables))
    key = next((key.strip() for key in keys if key and key.strip()), default)
    if key is None:
        raise UnusableAgentError(f"{agent} has no API key: set {' or '.join(variables)}, or give api_key")
    if not (key.isascii() and key.isprintable()):  # The HTTP library's own error would quote it.
        raise UnusableAgentError(f"the API key of {agent} has characters that no key has")
    return key
