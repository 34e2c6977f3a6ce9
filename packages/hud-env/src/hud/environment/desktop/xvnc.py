"""Starting Xvnc in a sandbox, and connecting to it."""

import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hud._process import Program
from hud.environment.desktop.options import DesktopOptions
from hud.environment.desktop.x11 import Display, authority_file, connect_display, socket_name
from hud.protocol.vnc import password_file
from hud.sandbox.base import Sandbox
from hud.sandbox.files import write_files

# A server that announces its display makes no lock file, which would outlive it if it were killed.
_WITHOUT_LOCK = ["/bin/sh", "-c", 'exec "$@" -displayfd 3 3>/dev/null', "sh"]
_OPTIONS = [
    *("-depth", "24", "-dpi", "96", "-desktop", "desktop", "-noreset"),
    # This leaves X's abstract socket, which has no file to outlive a killed server.
    *("-nolisten", "tcp", "-nolisten", "unix"),
    *("-interface", "127.0.0.1", "-UseIPv6=0", "-AlwaysShared"),
    # Every client comes from loopback, so one with a wrong password would lock out all.
    "-UseBlacklist=0",
    # Watching in a viewer must not change the task.
    "-AcceptSetDesktopSize=0",
    # No screen saver, and no repeats of a key whose release was held up on the way.
    *("-s", "0", "-r"),
    # A change waits for the next tick of this clock, which runs only while the screen changes.
    "-FrameRate=250",
]


@dataclass(frozen=True)
class Xvnc:
    """A running Xvnc, with this process's connection to it and what others need to connect."""

    program: Program
    display: Display
    authority: Path
    password: str | None = field(repr=False)


async def find_xvnc(sandbox: Sandbox) -> str:
    """Give the path of Xvnc in a sandbox, or raise `DaemonError`."""
    return await sandbox.find_program(
        "Xtigervnc", "Xvnc", install="apt-get install tigervnc-standalone-server"
    )


@asynccontextmanager
async def running_xvnc(
    sandbox: Sandbox, folder: Path, options: DesktopOptions, env: Mapping[str, str]
) -> AsyncIterator[Xvnc]:
    """Start Xvnc with new credentials, which are kept in `folder`, and connect to it once it is ready."""
    path = await find_xvnc(sandbox)
    cookie, password = secrets.token_bytes(16), secrets.token_urlsafe(6)
    authority, passwords = folder / "Xauthority", folder / "passwd"
    await write_files(sandbox, {authority: authority_file(cookie), passwords: password_file(password)})

    width, height = options.size
    command = [*_WITHOUT_LOCK, path, f":{options.port}", "-rfbport", str(options.port), *_OPTIONS]
    command += ["-geometry", f"{width}x{height}", "-auth", str(authority)]
    if options.has_password:
        command += ["-SecurityTypes=VncAuth", "-PasswordFile", str(passwords)]
    else:
        command.append("-SecurityTypes=None")
    if not options.cursor:
        command.append("-nocursor")
    if not options.shares_memory:
        command += ["-extension", "MIT-SHM"]

    async with AsyncExitStack() as stack:

        async def connect() -> Display | None:
            # It listens early, and answers only once it is ready.
            with suppress(OSError, EOFError):
                line = await sandbox.dial(socket_name(options.port))
                return await stack.enter_async_context(connect_display(line, cookie))
            return None

        running = sandbox.supervised(f"Xvnc of desktop {options.name!r}", command, env=env, grace=0)
        program = await stack.enter_async_context(running)
        display = await program.until(connect, options.timeout)
        yield Xvnc(program, display, authority, password if options.has_password else None)
