"""Noticing that a task which a setup started has failed, since the agent then works in a broken world."""

from __future__ import annotations

import sys
from typing import Any

from hud.eval.kinds.gym.inside.imports import PACKAGE


class Background:
    """Watches the tasks that the author's setups start. Libraries' may fail as a matter of course."""

    def __init__(self) -> None:
        self.is_setting_up = False
        self._tasks: list[Any] = []

    def make_task(self, loop: Any, coroutine: Any, **options: Any) -> Any:
        task = sys.modules["asyncio"].Task(coroutine, loop=loop, **options)
        frame = getattr(coroutine, "cr_frame", None)
        if self.is_setting_up and frame and str(frame.f_globals.get("__name__")).split(".")[0] == PACKAGE:
            self._tasks.append(task)
        return task

    def raise_unnoticed(self) -> None:
        for task in self._tasks:
            # Only this says whether the controller has looked at the exception itself.
            if task.done() and getattr(task, "_log_traceback", False):
                task.result()
