"""A folder, and a shell in it that an agent reaches over SSH. `workspace.py` puts the parts together."""

import warnings

with warnings.catch_warnings():
    # asyncssh names an algorithm that cryptography has deprecated, and that nothing here uses.
    warnings.filterwarnings("ignore", "DSA is deprecated")
    from hud.environment.workspace.workspace import Workspace
    from hud.sandbox.mounts import Mount

__all__ = ["Mount", "Workspace"]
