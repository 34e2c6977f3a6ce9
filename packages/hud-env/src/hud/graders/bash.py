"""Grading by a shell command's exit code."""

import os
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from hud._advice import warn_once
from hud._process import OutputTail, supervised
from hud.environment.grading_time import within_the_grade
from hud.graders.base import Grader
from hud.graders.commands import checked_timeout, info_of, run_in
from hud.graders.login_shell import login_shell
from hud.protocol.errors import DaemonError
from hud.protocol.results import SubScore
from hud.sandbox.base import CANNOT_RUN
from hud.sandbox.writable import is_agent_writable

if TYPE_CHECKING:
    from hud.environment.workspace import Workspace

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
        workspace: "Workspace | None" = None,
    ) -> SubScore:
        """Run the command in a workspace's sandbox, or else in a login shell on the host.

        Args:
            command: The shell's script.
            cwd: The folder to run it in, if not this process's. With `workspace`, it is as `workspace.run`
                takes it.
            timeout_seconds: How long it may take, if not `default_timeout`. It never outlasts the grade.
            workspace: The workspace to run it in. Give this whenever the command runs the agent's code.

        Returns:
            The score, with the exit code and the end of each output in its `info`.

        Raises:
            ValueError: The command is empty, or the timeout is not a positive number.
            NotADirectoryError: `cwd` can't be entered, and the agent can't be the cause.
            DaemonError: The shell could not be started.
        """
        if not isinstance(command, str) or not command.strip():
            raise ValueError(f"{cls.__name__} needs a command, as text, not {command!r}")
        seconds = within_the_grade(checked_timeout(timeout_seconds, cls.default_timeout)) or 0
        if workspace is None:
            info = await _on_the_host(cls.__name__, command, cwd, seconds)
        else:
            from hud.environment.workspace.workspace import check_workspace  # It needs an extra.

            check_workspace(workspace)
            info = info_of(await run_in(workspace, command, cwd=cwd, max_wait=seconds), seconds)
        return SubScore(name=cls.name, value=info["exit_code"] == 0, info=info)


async def _on_the_host(
    grader: str, command: str, cwd: str | os.PathLike[str] | None, seconds: float
) -> dict[str, Any]:
    folder = Path(cwd or "")
    with suppress(FileNotFoundError):  # This process's own folder has been removed.
        folder = folder.absolute()
    if is_agents := is_agent_writable(folder):
        warn_once(
            f"{grader} is running a command on the host, in a folder that an agent can write to. Code that "
            "the agent left there can then read and change all that the grader can. Pass workspace= to run "
            "it in the sandbox, or use SuiteGrader for tests"
        )
    if cwd is not None and not is_agents and not folder.is_dir():
        raise NotADirectoryError(f"{grader}'s cwd, {os.fspath(cwd)!r}, is not a directory")

    # The command may quote the agent's answer, which must not spare it a grade.
    if "\0" in command or len(command.encode(errors="replace")) > _MAX_COMMAND_BYTES:
        return _not_run(f"the command has a NUL character, or over {_MAX_COMMAND_BYTES:,} bytes")

    with ExitStack() as stack:
        stdout, stderr = (stack.enter_context(closing(OutputTail())) for _ in range(2))
        stack.callback(os.close, stdout.far_end)
        stack.callback(os.close, stderr.far_end)
        try:
            code = await _run(command, seconds, cwd=cwd, stdout=stdout.far_end, stderr=stderr.far_end)
        except DaemonError:
            # With the dot, only a folder that can be entered passes.
            if not is_agents or os.access(f"{folder}/.", os.X_OK):
                raise
            return _not_run(f"the cwd, {str(folder)!r}, can't be entered")
        info: dict[str, Any] = {"exit_code": code, "stdout": stdout.text(), "stderr": stderr.text()}
    return info | {"timed_out": True, "timeout": seconds} if code is None else info


def _not_run(complaint: str) -> dict[str, Any]:
    return {"exit_code": CANNOT_RUN, "stdout": "", "stderr": complaint}


async def _run(command: str, seconds: float, **options: Any) -> int | None:
    """The exit code, or None if time ran out. Nothing that the command started is left."""
    async with (
        login_shell(command) as (argv, variables),
        supervised("BashGrader's shell", argv, env=variables, grace=0, **options) as shell,
    ):
        return await shell.wait(seconds)
