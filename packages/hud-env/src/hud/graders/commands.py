"""What the graders that run a command share."""

import asyncio
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from hud._process import Tail
from hud.sandbox.base import ProcessResult

if TYPE_CHECKING:
    from hud.environment.workspace import Workspace

# `combine` runs graders together, and one that ends the agent's processes must spare another's command.
_running: "WeakKeyDictionary[Workspace, set[asyncio.Event]]" = WeakKeyDictionary()


def checked_timeout(seconds: float | None, default: float) -> float:
    """Give a grader's `timeout_seconds`, or raise `ValueError` if that is not a positive number."""
    seconds = default if seconds is None else seconds
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ValueError(f"timeout_seconds must be a positive number, not {seconds!r}")
    return seconds


async def run_in(workspace: "Workspace", command: str, **options: Any) -> ProcessResult:
    """Do as `workspace.run` does, with a command that `stop_the_agent` waits for."""
    commands = _running.setdefault(workspace, set())
    commands.add(ended := asyncio.Event())
    try:
        return await workspace.run(command, **options)
    finally:
        commands.remove(ended)
        ended.set()


async def stop_the_agent(workspace: "Workspace") -> None:
    """End every process in a workspace, once the other graders' commands there have ended."""
    while commands := _running.get(workspace):
        await next(iter(commands)).wait()
    await workspace.terminate_sessions()


def info_of(result: ProcessResult, seconds: float | None) -> dict[str, Any]:
    """Describe how a command ended, for a subscore's `info`. It was allowed `seconds`."""
    info = {
        "exit_code": result.returncode,
        "stdout": _end_of(result.stdout),
        "stderr": _end_of(result.stderr),
    }
    return info | {"timed_out": True, "timeout": seconds} if result.timed_out else info


def _end_of(output: bytes) -> str:
    tail = Tail()
    tail.add(output)
    return tail.text()
