"""The path at which `ProcessResult`, the result of `Workspace.run`, was released."""

from hud.sandbox.base import ProcessResult

__all__ = ["ProcessResult"]
