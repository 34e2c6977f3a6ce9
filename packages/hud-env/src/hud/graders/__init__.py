"""Turning an agent's work into a score."""

from hud.graders.results import EvaluationResult, SubScore

__all__ = ["EvaluationResult", "SubScore"]
