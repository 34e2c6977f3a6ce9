"""A desktop while it runs in a sandbox: its server, its window manager and the programs on it."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from hud._async.tasks import ManagedContext
from hud._process import Program
from hud.environment.desktop.application import Application
from hud.environment.desktop.drags import answering_drags
from hud.environment.desktop.openbox import running_openbox
from hud.environment.desktop.options import DesktopOptions
from hud.environment.desktop.spare_keys import settle_held_keys, tending_spare_keys
from hud.environment.desktop.xvnc import Xvnc, running_xvnc
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError
from hud.protocol.vnc import ANSWERS_DRAGS, SPARE_KEYS
from hud.sandbox.base import Sandbox
from hud.sandbox.files import write_files

_BASE_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
_FOLDERS = {"HOME": "home", "TMPDIR": "tmp", "XDG_RUNTIME_DIR": "run"}


class DesktopSession:
    """A desktop that `running_desktop` has started. Its paths and its address are those inside `sandbox`.

    Attributes:
        sandbox: Where its server runs, and its programs unless they have a sandbox of their own.
        capability: Its screen.
        env: The variables that a program needs in order to show a window on it.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        capability: Capability,
        env: dict[str, str],
        xvnc: Xvnc,
        window_manager: Program,
        programs: Sandbox | None,
    ) -> None:
        self.sandbox = sandbox
        self._programs = programs
        self.capability = capability
        self.env = env
        self._xvnc = xvnc
        self._window_manager = window_manager
        self._launched: list[ManagedContext[Program]] = []
        # A new window is credited to the program being launched, so there is one at a time.
        self._launching = asyncio.Lock()

    @property
    def home(self) -> Path:
        """The programs' home folder."""
        return Path(self.env["HOME"])

    async def launch(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        title: str | None,
        timeout: float,
        *,
        maximize: bool = False,
    ) -> Application:
        """Start a program, and unless `title` is None wait for a new window that has it in its title."""
        async with self._launching:
            known = await self.windows()
            sandbox = self._programs or self.sandbox
            held = ManagedContext(sandbox.supervised(name, command, env=env, cwd=cwd))
            self._launched = [*(other for other in self._launched if not other.has_ended), held]
            try:
                program = await held.value()
                if title is not None:
                    await self.await_window(program, title, known, timeout, maximize=maximize)
            except BaseException:
                await held.close()
                raise
        return Application(program, held)

    async def keep(self, name: str, command: Sequence[str]) -> Program:
        """Start a program beside the server, where it runs until it exits or the desktop ends."""
        self._launched.append(held := ManagedContext(self.sandbox.supervised(name, command, env=self.env)))
        return await held.value()

    async def close_launched(self) -> None:
        """End every program that was launched, the newest first."""
        async with AsyncExitStack() as stack:
            for held in self._launched:
                stack.push_async_callback(held.close)

    async def windows(self) -> dict[int, str]:
        """The title of each visible window, by its id, oldest first."""
        try:
            return await self._xvnc.display.windows()
        except ConnectionError:
            self.check()
            raise

    async def await_window(
        self, program: Program, title: str, known: dict[int, str], timeout: float, *, maximize: bool = False
    ) -> None:
        """Wait until a window that is not `known` has `title` in its title, and has been drawn."""

        async def shown() -> int | None:
            return next(
                (it for it, its in (await self.windows()).items() if it not in known and title in its), None
            )

        try:
            window = await program.until(shown, timeout)
        except DaemonError as error:
            self.check()
            wanted = f"a window with {title!r} in its title" if title else "a window"
            titles = list((await self.windows()).values())
            raise DaemonError(f"while waiting for {wanted} (there are {titles}): {error}") from None
        if maximize:
            await self._xvnc.display.maximize(window)
        # A window is shown before its program has drawn in it.
        await self.settle(1)

    async def settle(self, timeout: float) -> bool:
        """Wait until no program is busy and no key is held back. False if that takes over `timeout`."""
        return await settle_held_keys(
            self._xvnc.display, partial(_settle, self.sandbox, self._programs, timeout)
        )

    def check(self) -> None:
        """Raise `DaemonError` if the server or the window manager has ended."""
        server = self._xvnc.program
        server.check()
        if self._xvnc.display.reading.done():  # It is on its way out.
            raise DaemonError(f"{server.name} stopped serving. Its last output:\n{server.output.text()}")
        self._window_manager.check()


@asynccontextmanager
async def running_desktop(
    sandbox: Sandbox, folder: Path, options: DesktopOptions, programs: Sandbox | None = None
) -> AsyncIterator[DesktopSession]:
    """Start Xvnc and openbox in a sandbox, and end them with the block.

    Args:
        sandbox: Where they run. All its processes count as the desktop's when that settles.
        folder: Where to keep their credentials and the programs' files, inside the sandbox.
        options: What the desktop is to be.
        programs: Where to launch programs, if not in `sandbox`. Its processes count when it settles too.

    Raises:
        DaemonError: One of them is missing, or did not start.
    """
    own = {variable: folder / child for variable, child in _FOLDERS.items()}
    await write_files(sandbox, {}, folders=own.values())
    env = _BASE_ENV | {variable: str(path) for variable, path in own.items()}
    async with AsyncExitStack() as stack:
        xvnc = await stack.enter_async_context(running_xvnc(sandbox, folder, options, env))
        env |= {"DISPLAY": f":{options.port}", "XAUTHORITY": str(xvnc.authority)}
        openbox = await stack.enter_async_context(
            running_openbox(sandbox, folder, options, xvnc.display, env)
        )
        settle = partial(_settle, sandbox, programs)
        spare_keys = await stack.enter_async_context(tending_spare_keys(xvnc.display, settle))
        await stack.enter_async_context(answering_drags(xvnc.display, settle))
        screen = Capability.rfb(
            name=options.name, url=f"127.0.0.1:{options.port}", password=xvnc.password, display=options.port
        )
        params = {**screen.params, **options.pace, SPARE_KEYS: spare_keys, ANSWERS_DRAGS: True}
        screen = replace(screen, params=params)
        session = DesktopSession(sandbox, screen, env, xvnc, openbox, programs)
        stack.push_async_callback(session.close_launched)
        yield session


async def _settle(server: Sandbox, programs: Sandbox | None, seconds: float) -> bool:
    """Input passes from the server to the programs, and what they draw passes back."""
    deadline = time.monotonic() + seconds
    for sandbox in (server, programs, server) if programs else (server,):
        if not await sandbox.settle(deadline - time.monotonic()):
            return False
    return True
