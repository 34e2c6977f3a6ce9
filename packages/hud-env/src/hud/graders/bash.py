"""Grading by a shell command's exit code."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, ClassVar

from hud._process import OutputTail, supervised
from hud.graders.base import Grader
from hud.graders.login_shell import login_shell
from hud.protocol.results import SubScore
from hud.sandbox.base import CANNOT_RUN

# Linux takes 128 KiB in one argument, and the login shell's own lines need some of that.
_MAX_COMMAND_BYTES = 120 * 1024


class BashGrader(Grader):
    """Scores 1 if a shell command exits with 0, and 0 if it fails or times out."""

    name = "BashGrader"
    default_timeout: ClassVar[float] = 600

    @classmethod
    async def compute_score(
        cls,
        command: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout_seconds: float | None = None,
    ) -> SubScore:
        """Run the command in a login shell, and then end all that it started.

        Args:
            command: The shell's script.
            cwd: The folder to run it in, if not this process's.
            timeout_seconds: How long it may take, if not `default_timeout`.

        Returns:
            The score, with the exit code and the end of each output in its `info`.

        Raises:
            ValueError: The command is empty, or the timeout is not a positive number.
            NotADirectoryError: `cwd` is not a folder.
            DaemonError: The shell could not be started.
        """
        seconds = cls.default_timeout if timeout_seconds is None else timeout_seconds
        if not isinstance(command, str) or not command.strip():
            raise ValueError(f"{cls.__name__} needs a command, as text, not {command!r}")
        if not isinstance(seconds, int | float) or not seconds > 0:
            raise ValueError(f"timeout_seconds must be a positive number, not {seconds!r}")
        if cwd is not None and not Path(cwd).is_dir():
            raise NotADirectoryError(f"{cls.__name__}'s cwd, {os.fspath(cwd)!r}, is not a directory")

        # The command may quote the agent's answer, which must not spare it a grade.
        if "\0" in command or len(command.encode(errors="replace")) > _MAX_COMMAND_BYTES:
            complaint = f"the command has a NUL character, or over {_MAX_COMMAND_BYTES:,} bytes"
            info: dict[str, Any] = {"exit_code": CANNOT_RUN, "stdout": "", "stderr": complaint}
            return SubScore(name=cls.name, value=0, info=info)

        with ExitStack() as stack:
            stdout, stderr = (stack.enter_context(closing(OutputTail())) for _ in range(2))
            stack.callback(os.close, stdout.far_end)
            stack.callback(os.close, stderr.far_end)
            code = await _run(command, seconds, cwd=cwd, stdout=stdout.far_end, stderr=stderr.far_end)
            info = {"exit_code": code, "stdout": stdout.text(), "stderr": stderr.text()}
        if code is None:
            info |= {"timed_out": True, "timeout": seconds}
        return SubScore(name=cls.name, value=code == 0, info=info)


async def _run(command: str, seconds: float, **options: Any) -> int | None:
    """The exit code, or None if time ran out. Nothing that the command started is left."""
    async with (
        login_shell(command) as (argv, variables),
        supervised("BashGrader's shell", argv, env=variables, grace=0, **options) as shell,
    ):
        return await shell.wait(seconds)
