"""Containers of unmodified images, which an environment on the host drives.

Only the guest is copied in: a static program (crates/hud-guest) that runs the image's command.
"""

from hud.eval.docker.sandbox.starting import attached

__all__ = ["attached"]
