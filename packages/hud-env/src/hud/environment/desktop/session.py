"""A desktop while it runs: its server, its window manager and the programs on it."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from hud._async.tasks import ManagedContext
from hud._process import Program, supervised, temp_dir
from hud.environment.desktop.activity import is_any_busy
from hud.environment.desktop.application import Application
from hud.environment.desktop.openbox import running_openbox
from hud.environment.desktop.spare_keys import settle_held_keys
from hud.environment.desktop.xvnc import Xvnc, running_xvnc
from hud.protocol.errors import DaemonError

_BASE_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
# Programs pass work to each other, so one look at them all could miss it.
_IDLE_LOOKS = 3
_LOOK_SECONDS = 0.003


class DesktopSession:
    """One run of a `Desktop`. `visitors` are the programs that have a window here, and another owner."""

    def __init__(self, xvnc: Xvnc, window_manager: Program, home: Path, env: dict[str, str]) -> None:
        self.xvnc = xvnc
        self.home = home
        self.env = env
        self.visitors: list[Program] = []
        self._window_manager = window_manager
        self._launched: dict[ManagedContext[Program], Program | None] = {}
        # A new window is credited to the program being launched, so there is one at a time.
        self._launching = asyncio.Lock()

    async def launch(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str],
        title: str | None,
        timeout: float,
    ) -> Application:
        """Start a program, and unless `title` is None wait for a new window that has it in its title."""
        # A daemon that it starts, such as a message bus, may serve other programs, so it ends with Xvnc.
        env = {**env, **self.xvnc.program.marker}
        async with self._launching:
            known = await self.windows()
            held = ManagedContext(supervised(name, command, env=env, cwd=cwd, kill_daemons=False))
            self._launched[held] = None
            try:
                program = self._launched[held] = await held.value()
                if title is not None:
                    await self.await_window(program, title, known, timeout)
            except BaseException:
                await held.close()
                raise
            finally:
                for ended in [other for other in self._launched if other.has_ended]:
                    del self._launched[ended]
        return Application(program, held)

    async def close_launched(self) -> None:
        """End every program that was launched, the newest first."""
        async with AsyncExitStack() as stack:
            for held in self._launched:
                stack.push_async_callback(held.close)

    async def windows(self) -> dict[int, str]:
        """The title of each visible window, by its id, oldest first."""
        try:
            return await self.xvnc.display.windows()
        except ConnectionError:
            self.check()
            raise

    async def await_window(self, program: Program, title: str, known: dict[int, str], timeout: float) -> None:
        """Wait until a window that is not `known` has `title` in its title, and has been drawn."""

        async def is_shown() -> bool | None:
            windows = await self.windows()
            return any(title in windows[window] for window in windows.keys() - known) or None

        try:
            await program.until(is_shown, timeout)
        except DaemonError as error:
            self.check()
            wanted = f"a window with {title!r} in its title" if title else "a window"
            titles = list((await self.windows()).values())
            raise DaemonError(f"while waiting for {wanted} (there are {titles}): {error}") from None
        # A window is shown before its program has drawn in it.
        await self.settle(1)

    async def settle(self, timeout: float) -> bool:
        """As `until_idle`, but only once no key is being held back."""
        return await settle_held_keys(self.xvnc.display, lambda: self.until_idle(timeout))

    async def until_idle(self, timeout: float) -> bool:
        """Wait until no program has work to do. False if one still has after `timeout`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                looks = 0
                while looks < _IDLE_LOOKS:
                    await asyncio.sleep(_LOOK_SECONDS)
                    programs = [self.xvnc.program, self._window_manager, *self._launched.values()]
                    programs += self.visitors
                    pids = [one.process.pid for one in programs if one and one.process.poll() is None]
                    looks = 0 if is_any_busy(pids) else looks + 1
                return True
        return False

    def check(self) -> None:
        """Raise `DaemonError` if the server or the window manager has ended."""
        server = self.xvnc.program
        server.check()
        if self.xvnc.display.reading.done():  # It is on its way out.
            raise DaemonError(f"{server.name} stopped serving. Its last output:\n{server.output.text()}")
        self._window_manager.check()


@asynccontextmanager
async def running_session(name: str, size: tuple[int, int], *, cursor: bool) -> AsyncIterator[DesktopSession]:
    """Start Xvnc and openbox, with a new folder for their credentials and the programs' files."""
    async with AsyncExitStack() as stack:
        folder = await stack.enter_async_context(temp_dir("hud-desktop-"))
        env = dict(_BASE_ENV)
        for variable, child in {"HOME": "home", "TMPDIR": "tmp", "XDG_RUNTIME_DIR": "run"}.items():
            (folder / child).mkdir(mode=0o700)
            env[variable] = str(folder / child)
        xvnc = await stack.enter_async_context(
            running_xvnc(f"Xvnc of desktop {name!r}", folder, size, cursor=cursor, env=env)
        )
        env |= {"DISPLAY": f":{xvnc.port}", "XAUTHORITY": str(xvnc.authority)}
        window_manager = await stack.enter_async_context(
            running_openbox(f"openbox of desktop {name!r}", folder, xvnc.display, env)
        )
        session = DesktopSession(xvnc, window_manager, folder / "home", env)
        stack.push_async_callback(session.close_launched)
        yield session
