"""Grading by mathematical equivalence. `grader.py` runs `worker.py` as a program, for each answer."""

from hud.graders.math.grader import MathGrader

__all__ = ["MathGrader"]
