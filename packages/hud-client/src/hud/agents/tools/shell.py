"""A shell for a model."""

import secrets
import shlex
from dataclasses import dataclass

from pydantic import Field

from hud.agents.tools.editor import Edit, Editor
from hud.agents.tools.tool import Arguments, Output, Tool, ToolError, required, tool
from hud.agents.types import ToolAgentConfig
from hud.clients.client import HudClient
from hud.clients.ssh import SSHClient

_NOT_POSIX = ("cmd", "powershell", "pwsh")
# Each command is a process of its own, so one that hangs or exits breaks nothing. It reports its folder,
# variables and functions after its last output, and the next one starts from them.
_REMEMBERING = """{{ eval {state}; }} 2>/dev/null; exec 9>&2; eval {command} 9>&-
{{ hud_status=$?; set +aexv; }} 2>/dev/null
{{ printf {mark}; pwd; printf {mark}; export -p; typeset -f; printf {mark}; }} >&9 2>/dev/null
exit $hud_status"""


class Command(Arguments):
    """Run a command in a shell, and get its output. The working folder and exported variables carry over to
    the next command. It has no input or terminal, so start servers in the background.
    """

    command: str | None = Field(None, description="The command.")
    restart: bool = Field(False, description="Go back to the first folder and variables.")


@dataclass(frozen=True)
class Completion:
    """A command's outputs and exit status. `status` is None if it ran out of time."""

    stdout: str
    stderr: str
    status: int | None


class Shell:
    """The shell tool of one run, which carries the folder and variables from one command to the next."""

    def __init__(self, ssh: SSHClient, config: ToolAgentConfig) -> None:
        self.timeout = config.tool_timeout_seconds
        self._ssh = ssh
        self._is_posix = ssh.capability.params.get("shell") not in _NOT_POSIX
        self._state = ""

    async def bash(self, given: Command) -> Output:
        if given.restart:
            self._state = ""
            if given.command is None:
                return Output("The shell was restarted.")
        done = await self._continue(required(given.command, "command", "The shell"))
        ending = f"Exit code {done.status}" if done.status else ""
        if done.status is None:
            ending = f"The command was killed after {self.timeout:g} s. Run slow ones in the background."
        parts = (done.stdout.removesuffix("\n"), done.stderr.removesuffix("\n"), ending)
        return Output("\n".join(filter(None, parts)), is_error=done.status != 0)

    async def run(self, command: str, timeout: float | None) -> Completion:
        """Run a command in a fresh shell."""
        if "\0" in command:
            raise ToolError("A command can't contain a NUL character.")
        try:
            if self._is_posix:  # As input it may be of any length, and `pkill -f` doesn't match it.
                done = await self._ssh.run('eval "$(cat)"', input=command, timeout=timeout)
            else:
                done = await self._ssh.run(command, timeout=timeout)
        except TimeoutError as late:
            return Completion(getattr(late, "stdout", ""), getattr(late, "stderr", ""), None)
        status = 1 if done.returncode is None else done.returncode
        return Completion(str(done.stdout), str(done.stderr), 128 - status if status < 0 else status)

    async def _continue(self, command: str) -> Completion:
        if not self._is_posix:
            return await self.run(command, self.timeout)
        mark = f"hud{secrets.token_hex(8)}"
        script = _REMEMBERING.format(state=shlex.quote(self._state), command=shlex.quote(command), mark=mark)
        done = await self.run(script, self.timeout)
        match done.stderr.split(mark):
            case [before, folder, variables, after]:
                self._state = f"{variables}\ncd {shlex.quote(folder[:-1])}"
                return Completion(done.stdout, before + after, done.status)
            case parts:
                return Completion(done.stdout, parts[0], done.status)


async def shell_tools(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    """Make the `bash` and `edit` tools for an SSH capability."""
    ssh = await client.open(name)
    return [tool("bash", Command, Shell(ssh, config).bash), tool("edit", Edit, Editor(ssh, config).edit)]
