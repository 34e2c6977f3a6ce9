"""What a check is, and running many so that none can hold up or hide another."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

_CHECK_SECONDS = 15
_CLEAN_UP_SECONDS = 2


@dataclass(frozen=True)
class Finding:
    """What a check found out about one ability.

    Attributes:
        detail: What provides the ability, or what its lack means.
        fix: The cause of the lack and what to do about it, or None if nothing is lacking.
    """

    detail: str
    fix: str | None = None


Check = Callable[[], Coroutine[Any, Any, Finding]]


def run_checks(checks: Mapping[str, Check]) -> dict[str, Finding]:
    """Run the checks at once, and give each one's finding under the same name."""
    runner = asyncio.Runner()
    try:
        return runner.run(_run_all(checks))
    finally:
        # Closing the runner would wait for a thread that is stuck.
        runner.get_loop().close()


def broken(error: BaseException) -> Finding:
    """Give the finding of a check that raised what it did not expect."""
    return Finding("the check failed", f"{type(error).__name__}: {error}")


async def _run_all(checks: Mapping[str, Check]) -> dict[str, Finding]:
    tasks = {name: asyncio.create_task(check()) for name, check in checks.items()}
    try:
        await asyncio.wait(tasks.values(), timeout=_CHECK_SECONDS)
        return {name: _finding_of(task) for name, task in tasks.items()}
    finally:
        for task in tasks.values():
            task.cancel()
        await asyncio.wait(tasks.values(), timeout=_CLEAN_UP_SECONDS)


def _finding_of(task: "asyncio.Task[Finding]") -> Finding:
    if not task.done():
        return Finding(
            f"the check did not end within {_CHECK_SECONDS} s", "try again when this machine is less busy"
        )
    return broken(error) if (error := task.exception()) else task.result()
