"""Sandboxes: where commands run. The shell, `Workspace.run` and gyms are written on `base.Sandbox`."""
