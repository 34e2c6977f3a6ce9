"""Starting Xvnc on a display and a port that nothing else has."""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hud._process import Program, find_program, supervised
from hud.environment.desktop.x11 import Display, authority_file, connect_display
from hud.protocol.vnc import password_file

_OPTIONS = [
    *("-depth", "24", "-dpi", "96", "-desktop", "desktop", "-noreset"),
    # This leaves X's abstract socket, which has no file to outlive a killed server.
    *("-nolisten", "tcp", "-nolisten", "unix"),
    *("-interface", "127.0.0.1", "-UseIPv6=0", "-SecurityTypes=VncAuth", "-AlwaysShared"),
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
    # Also the display's number, so that one reservation settles both.
    port: int
    authority: Path
    password: str = field(repr=False)


def xvnc_options(size: tuple[int, int], port: int, *, cursor: bool) -> list[str]:
    """Give the options of a screen that serves VNC on `port`, on this machine or in a container."""
    options = [*_OPTIONS, "-geometry", f"{size[0]}x{size[1]}", "-rfbport", str(port)]
    if not cursor:
        options.append("-nocursor")
    return options


@asynccontextmanager
async def running_xvnc(
    name: str, folder: Path, size: tuple[int, int], *, cursor: bool, env: Mapping[str, str]
) -> AsyncIterator[Xvnc]:
    """Start Xvnc with new credentials, which are kept in `folder`, and connect to it once it is ready."""
    path = find_program("Xtigervnc", "Xvnc", install="apt-get install tigervnc-standalone-server")
    cookie, password = secrets.token_bytes(16), secrets.token_urlsafe(6)
    (authority := folder / "Xauthority").write_bytes(authority_file(cookie))
    (passwords := folder / "passwd").write_bytes(password_file(password))

    async with AsyncExitStack() as stack:
        # While this is bound the kernel gives the port to nobody, yet Xvnc may listen on it.
        reservation = stack.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        ready, far_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        stack.callback(os.close, ready)
        stack.callback(os.close, far_end)

        async def announcement() -> bytes | None:
            with suppress(BlockingIOError):
                return os.read(ready, 16)
            return None

        command = [
            *(path, f":{port}", "-displayfd", str(far_end)),
            *("-auth", str(authority), "-PasswordFile", str(passwords)),
            *xvnc_options(size, port, cursor=cursor),
        ]
        program = await stack.enter_async_context(supervised(name, command, env=env, pass_fds=[far_end]))
        await program.until(announcement)
        display = await stack.enter_async_context(connect_display(port, cookie))
        yield Xvnc(program, display, port, authority, password)
