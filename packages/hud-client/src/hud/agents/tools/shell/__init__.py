"""A shell for a model: one long-lived bash on an SSH capability."""

from hud.agents.tools.shell.tool import Shell, shell_tools

__all__ = ["Shell", "shell_tools"]
