"""The `bash` tool, which replaces its shell when that ends."""

import shlex

from pydantic import Field

from hud._advice import warn_once
from hud.agents.tools.editor import Edit, Editor
from hud.agents.tools.shell import scripts
from hud.agents.tools.shell.process import MAX_STATE_BYTES, Completion, ShellProcess, status_of
from hud.agents.tools.tool import Arguments, Output, Tool, ToolError, required, tool
from hud.agents.types import ToolAgentConfig
from hud.clients.client import HudClient
from hud.clients.ssh import SSHClient

_NOT_POSIX = ("cmd", "powershell", "pwsh")
_BASHRC_SECONDS = 60
_RESTARTED = "The shell {}, and was restarted with the folder and variables that it had{}."


class Command(Arguments):
    """Run a command in a shell, and get its output. It is the same shell each time, so its folder and
    variables carry over. It has no input or terminal, so start servers in the background.
    """

    command: str | None = Field(None, description="The command.")
    restart: bool = Field(False, description="Go back to the first folder and variables.")


class Shell:
    """The shell of one run. It starts with the first command, and its owner calls `close`."""

    def __init__(self, ssh: SSHClient, config: ToolAgentConfig) -> None:
        self.timeout = config.tool_timeout_seconds
        self._ssh = ssh
        self._is_posix = ssh.capability.params.get("shell") not in _NOT_POSIX
        self._first_state: str | None = None
        self._state: str | None = None  # That of the shell which ended last.
        self._process: ShellProcess | None = None

    @property
    def remembered(self) -> str | None:
        """Its folder and variables. Without isolation they have paths that only this rollout may use."""
        if self._ssh.capability.params.get("isolation") == "none":
            return None
        return self._process.state if self._process else self._state

    @remembered.setter
    def remembered(self, state: str | None) -> None:
        self._state = state

    async def bash(self, given: Command) -> Output:
        """Run a command in the long-lived shell."""
        if given.restart:
            await self.close()
            self._state = None
            if given.command is None:
                return Output("The shell was restarted.")
        command, before, after = _checked(required(given.command, "command", "The shell")), "", ""
        if not self._is_posix:
            done = await self.run(command, self.timeout)
        else:
            if self._process and self._process.has_ended:
                await self.close()
                before = _RESTARTED.format("had ended", "")
            if self._process is None:
                self._process = await ShellProcess.start(self._ssh, self._state or await self._bashrc())
            process = self._process
            done = await process.run(command, self.timeout)
            if process.has_ended or done.status is None:
                await self.close()
                when = "" if process.is_state_current else " before this command"
                after = _RESTARTED.format("exited", when)
        ending = [after, f"Exit code {done.status}" if done.status else ""]
        if done.status is None:
            ending = [
                f"The command was killed after {self.timeout:g} s. Run slow ones in the background.",
                after,
            ]
        parts = (before, done.stdout.removesuffix("\n"), done.stderr.removesuffix("\n"), *ending)
        return Output("\n".join(filter(None, parts)), is_error=done.status != 0)

    async def run(self, command: str, timeout: float | None) -> Completion:
        """Run a command in a fresh shell."""
        command = _checked(command)
        try:
            if self._is_posix:  # As input it may be of any length, and `pkill -f` doesn't match it.
                script = f"{scripts.restore(await self._bashrc())}eval {shlex.quote(command)}"
                data = script.encode(errors="surrogateescape")
                done = await self._ssh.run('eval "$(cat)"', input=data, timeout=timeout)
            else:
                done = await self._ssh.run(command, timeout=timeout)
        except TimeoutError as late:
            return Completion(getattr(late, "stdout", ""), getattr(late, "stderr", ""), None)
        return Completion(str(done.stdout), str(done.stderr), status_of(done.returncode))

    async def close(self) -> None:
        """End the long-lived shell. Raise `ConnectionLostError` if it went with its connection."""
        process, self._process = self._process, None
        if process:
            await process.close()
            self._state = process.state
            process.check()

    async def _bashrc(self) -> str:
        """Return the state that ~/.bashrc gives a shell. Many images activate their tools there."""
        if self._first_state is None:
            self._first_state = ""
            try:
                done = await self._ssh.run(
                    scripts.STATE_AFTER_BASHRC,
                    timeout=_BASHRC_SECONDS,
                    errors="surrogateescape",
                    max_output=MAX_STATE_BYTES,
                )
            except TimeoutError:
                warn_once(f"a shell's ~/.bashrc took over {_BASHRC_SECONDS} s, so the model does without it")
            else:
                if str(done.stdout).endswith(scripts.STATE_END):
                    self._first_state = str(done.stdout)
        return self._first_state


async def shell_tools(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    """Make the `bash` and `edit` tools for an SSH capability."""
    ssh = await client.open(name)
    shell = Shell(ssh, config)
    return [
        tool("bash", Command, shell.bash, close=shell.close, memory=shell),
        tool("edit", Edit, Editor(ssh, config).edit),
    ]


def _checked(command: str) -> str:
    if "\0" in command:
        raise ToolError("A command can't contain a NUL character.")
    return command
