"""Sandboxes: where commands run. The shell, graders, browsers and desktops are written on this interface."""
