"""Whole rollouts on a Ray cluster. docs/internals/ray.md lists these files."""

from hud.eval.ray.provider import HostedRuntime

__all__ = ["HostedRuntime"]
