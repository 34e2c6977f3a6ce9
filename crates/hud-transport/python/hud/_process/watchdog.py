"""A shell that waits for this process to die, and then cleans up after it."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from signal import SIGKILL

from hud._process.tree import WATCHDOG, send_signal


def basic_variables() -> dict[str, str]:
    """Return the variables that a watchdog gets by default. Some builds of Python need the second."""
    return {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}


class Watchdog:
    """Runs a shell script whose input ends when this process does, however that happens.

    The script's arguments start at `$0`. It has a session of its own, so no signal to this process's group
    reaches it, and `kill_tree` spares it.
    """

    def __init__(
        self, script: str, *arguments: str | os.PathLike[str], env: Mapping[str, str] | None = None
    ) -> None:
        if env is None:
            env = basic_variables()
        path = os.pathsep.join(filter(None, [env.get("PATH"), os.defpath]))
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", script, *arguments],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**env, "PATH": path, WATCHDOG: "1"},
            start_new_session=True,
        )
        assert self.process.stdin is not None
        self.input = self.process.stdin

    def trigger(self) -> None:
        """Send a line and close the input. Closing is not enough, since a fork may hold the pipe too."""
        if not self.input.closed:
            with suppress(BrokenPipeError), self.input:
                self.input.write(b"\n")

    def dismiss(self) -> None:
        """End the script, and whatever it is running."""
        if self.process.poll() is None:
            send_signal(-self.process.pid, SIGKILL)
        self.process.wait()
        self.input.close()
