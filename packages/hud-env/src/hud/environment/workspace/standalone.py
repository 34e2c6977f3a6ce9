"""The command line that runs a workspace's shell in a sandbox of its own, for an author to start."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from hud._process import find_program
from hud.sandbox import bubblewrap
from hud.sandbox.base import CANNOT_RUN

_ENV = "/usr/bin/env"


def standalone_argv(
    shell: list[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    identity: tuple[int, int] | None,
    isolation: tuple[str, bubblewrap.Layout] | None,
    has_terminal: bool,
) -> list[str]:
    """Give the arguments that run `shell` with these variables alone.

    Args:
        shell: bash and its arguments.
        cwd: The folder to start in, as the shell sees it.
        env: All its variables.
        identity: The user and group to run as, if not the caller's.
        isolation: bubblewrap's path and what it is to show, if the workspace is isolated.
        has_terminal: Whether it keeps the caller's terminal.
    """
    enter = f'cd {shlex.quote(cwd)} || exit {CANNOT_RUN}; exec "$@"'
    argv = [_ENV, "-i", *(f"{name}={value}" for name, value in env.items()), shell[0], "-c", enter, "bash"]
    argv += shell
    if isolation:
        program, layout = isolation
        _, *options = bubblewrap.command(program, replace(layout, has_guest=False, changes_user=False), argv)
        argv = [program, *options] if has_terminal else [program, "--new-session", *options]
    if identity:
        setpriv = find_program("setpriv", install="apt-get install util-linux")
        user = [f"--reuid={identity[0]}", f"--regid={identity[1]}", "--clear-groups", "--no-new-privs"]
        argv = [setpriv, *user, "--", *argv]
    # The shell could read the variables of bubblewrap's own process.
    return [_ENV, "-i", *argv]
