"""The environment of the benchmarks, which either SDK can serve."""

import ctypes
import os
from collections.abc import AsyncGenerator
from typing import Any

from hud import Environment
from hud.environment import Capability

env = Environment(name="bench")

if port := os.environ.get("DAEMON_PORT"):
    env.add_capability(Capability("daemon", "raw/1", f"tcp://127.0.0.1:{port}"))


@env.template()
async def add(a: int, b: int = 1) -> AsyncGenerator[Any, Any]:
    answer = yield f"{a}+{b}"
    yield 1.0 if answer == str(a + b) else 0.0


@env.template()
async def hold_interpreter(seconds: int) -> AsyncGenerator[Any, Any]:
    ctypes.PyDLL(None).sleep(seconds)  # A call through PyDLL keeps the GIL.
    yield ""


tasks = [add(a) for a in range(3)]
