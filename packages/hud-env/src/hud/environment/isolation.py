"""The variable with which whoever serves an environment requires its agent to be isolated."""

import os

REQUIRED = "HUD_REQUIRE_ISOLATION"
HOW_TO_FORGO = f"To run without isolation, set {REQUIRED}=0 where the environment is served"


def is_required_here() -> bool:
    """Whether a shell or browser that can't be isolated is an error in this process."""
    return os.environ.get(REQUIRED, "") not in ("", "0")
