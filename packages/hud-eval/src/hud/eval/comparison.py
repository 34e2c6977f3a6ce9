"""Comparing two jobs, task by task."""

from hud.eval.analysis.comparison import Comparison, Difference, Move, Side

__all__ = ["Comparison", "Difference", "Move", "Side"]
