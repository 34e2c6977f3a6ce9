import os

import pytest

from hud.agents.adapters import backoff


@pytest.fixture(autouse=True)
def _no_real_provider(monkeypatch):
    """No key of the developer's is used, and an agent that was given no server reaches none."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(backoff, "_FIRST_SECONDS", 0.01)
