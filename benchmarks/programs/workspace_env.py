"""An environment with a workspace, whose seed is the folder that SEED names, if any."""

import os
from collections.abc import AsyncGenerator
from typing import Any

from hud import Environment

env = Environment(name="bench")
workspace = env.workspace(seed=os.environ.get("SEED") or None, require_isolation=True)


@env.template()
async def write(number: int) -> AsyncGenerator[Any, Any]:
    yield str(number)
    yield (workspace.root / "answer").read_text() == f"{number}\n"
