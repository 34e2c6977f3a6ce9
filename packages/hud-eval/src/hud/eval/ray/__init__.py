"""Whole rollouts on a Ray cluster. docs/scaling.md follows one through these files."""

from hud.eval.ray.provider import HostedRuntime

__all__ = ["HostedRuntime"]
