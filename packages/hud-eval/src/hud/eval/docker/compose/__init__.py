"""Compose projects, run over the engine's API: `document.py` reads one, and `project.py` runs it."""
