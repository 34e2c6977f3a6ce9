"""The daemon behind `env.desktop()`."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hud._async.tasks import ManagedContext
from hud._process import Program, supervised, temp_dir
from hud.environment.desktop.activity import is_any_busy
from hud.environment.desktop.application import Application
from hud.environment.desktop.openbox import running_openbox
from hud.environment.desktop.spare_keys import settle_held_keys, tending_spare_keys
from hud.environment.desktop.xvnc import Xvnc, running_xvnc
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError
from hud.protocol.vnc import SPARE_KEYS

_SIDES = range(32, 8193)
_BASE_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
# Programs pass work to each other, so one look at them all could miss it.
_IDLE_LOOKS = 3
_LOOK_SECONDS = 0.003


@dataclass
class _Session:
    xvnc: Xvnc
    window_manager: Program
    home: Path
    env: dict[str, str]
    launched: dict[ManagedContext[Program], Program | None] = field(default_factory=dict)
    visitors: list[Program] = field(default_factory=list)
    # A new window is credited to the program being launched, so there is one at a time.
    launching: asyncio.Lock = field(default_factory=asyncio.Lock)


class Desktop:
    """Xvnc and a window manager, which run while the environment is served.

    `env` adds variables for the programs launched on it. `cursor` draws the pointer into screenshots.
    """

    def __init__(
        self,
        size: tuple[int, int] = (1280, 800),
        name: str = "screen",
        *,
        env: Mapping[str, str] | None = None,
        cursor: bool = False,
    ) -> None:
        is_pair = isinstance(size, tuple | list) and len(size) == 2
        if not is_pair or not all(isinstance(side, int) and side in _SIDES for side in size):
            raise ValueError(
                f"a desktop's size is (width, height), each from {_SIDES[0]} to {_SIDES[-1]}, not {size!r}"
            )
        self.size = (size[0], size[1])
        self.name = name
        self._env = _variables(env)
        self._cursor = cursor
        self._pace: Mapping[str, float] = {}
        self._session: _Session | None = None

    def __repr__(self) -> str:
        return f"Desktop({self.size}, {self.name!r})"

    @property
    def home(self) -> Path:
        """The programs' home and working folder, which starts empty and ends with the desktop."""
        return self._live.home

    @property
    def env(self) -> dict[str, str]:
        """Every variable that a launched program gets, `DISPLAY` and `XAUTHORITY` among them."""
        return self._live.env | self._env

    async def launch(
        self,
        *command: str | os.PathLike[str],
        window: str | bool = True,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 60,
    ) -> Application:
        """Start a program, and wait for a new window. If `window` is text, the title must contain it.

        With `window=False` nothing is waited for. The program runs until it is closed or the desktop ends.
        """
        if not command or not all(isinstance(word, str | os.PathLike) for word in command):
            raise TypeError("launch() takes a program and its arguments, as in launch('xterm', '-e', 'top')")
        session, words = self._live, [os.fspath(word) for word in command]
        name = f"{words[0]} on desktop {self.name!r}"
        # A daemon that it starts, such as a message bus, may serve other programs, so it ends with Xvnc.
        variables = {**self.env, **_variables(env), **session.xvnc.program.marker}
        async with session.launching:
            known = await self._windows()
            held = ManagedContext(
                supervised(name, words, env=variables, cwd=cwd or session.home, kill_daemons=False)
            )
            session.launched[held] = None
            try:
                program = session.launched[held] = await held.value()
                if window is not False:
                    await self._await_window(program, "" if window is True else window, known, timeout)
            except BaseException:
                await held.close()
                raise
            finally:
                for ended in [other for other in session.launched if other.has_ended]:
                    del session.launched[ended]
        return Application(program, held)

    async def windows(self) -> list[str]:
        """The titles of the visible windows, oldest first."""
        return list((await self._windows()).values())

    async def settle(self, timeout: float = 5) -> bool:
        """Wait until the programs have handled the input sent so far, as a grader should before it looks.

        That is when none of them has work to do. Gives False if one is still busy after `timeout`.
        """
        return await settle_held_keys(self._live.xvnc.display, lambda: self._until_idle(timeout))

    async def _until_idle(self, timeout: float) -> bool:
        session = self._live
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                looks = 0
                while looks < _IDLE_LOOKS:
                    await asyncio.sleep(_LOOK_SECONDS)
                    programs = [session.xvnc.program, session.window_manager, *session.launched.values()]
                    programs += session.visitors
                    pids = [one.process.pid for one in programs if one and one.process.poll() is None]
                    looks = 0 if is_any_busy(pids) else looks + 1
                return True
        return False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Capability]:
        if sys.platform != "linux":
            raise DaemonError(f"desktop {self.name!r} needs Linux; serve this environment in a container")
        async with AsyncExitStack() as stack:
            session = self._session = await self._start(stack)
            stack.push_async_callback(self._end, session)
            xvnc = session.xvnc
            spare_keys = await stack.enter_async_context(tending_spare_keys(xvnc.display, self._until_idle))
            capability = Capability.rfb(
                name=self.name, url=f"127.0.0.1:{xvnc.port}", password=xvnc.password, display=xvnc.port
            )
            yield replace(capability, params={**capability.params, **self._pace, SPARE_KEYS: spare_keys})

    def check(self) -> None:
        if session := self._session:
            server = session.xvnc.program
            server.check()
            if session.xvnc.display.reading.done():  # It is on its way out.
                raise DaemonError(f"{server.name} stopped serving. Its last output:\n{server.output.text()}")
            session.window_manager.check()

    @property
    def _live(self) -> _Session:
        if self._session is None:
            raise RuntimeError(
                f"desktop {self.name!r} is not running; use it in a template, or in a hook declared after it"
            )
        return self._session

    async def _start(self, stack: AsyncExitStack) -> _Session:
        folder = await stack.enter_async_context(temp_dir("hud-desktop-"))
        env = dict(_BASE_ENV)
        for variable, child in {"HOME": "home", "TMPDIR": "tmp", "XDG_RUNTIME_DIR": "run"}.items():
            (folder / child).mkdir(mode=0o700)
            env[variable] = str(folder / child)
        xvnc = await stack.enter_async_context(
            running_xvnc(f"Xvnc of desktop {self.name!r}", folder, self.size, cursor=self._cursor, env=env)
        )
        env |= {"DISPLAY": f":{xvnc.port}", "XAUTHORITY": str(xvnc.authority)}
        window_manager = await stack.enter_async_context(
            running_openbox(f"openbox of desktop {self.name!r}", folder, xvnc.display, env)
        )
        return _Session(xvnc, window_manager, folder / "home", env)

    async def _end(self, session: _Session) -> None:
        self._session = None
        async with AsyncExitStack() as stack:
            for held in session.launched:
                stack.push_async_callback(held.close)

    def _wait_also_for(self, program: Program) -> None:
        """It has a window here, and another owner."""
        self._live.visitors.append(program)

    async def _windows(self) -> dict[int, str]:
        try:
            return await self._live.xvnc.display.windows()
        except ConnectionError:
            self.check()
            raise

    async def _await_window(
        self, program: Program, title: str, known: dict[int, str], timeout: float
    ) -> None:
        async def is_shown() -> bool | None:
            windows = await self._windows()
            return any(title in windows[window] for window in windows.keys() - known) or None

        try:
            await program.until(is_shown, timeout)
        except DaemonError as error:
            self.check()
            wanted = f"a window with {title!r} in its title" if title else "a window"
            raise DaemonError(
                f"while waiting for {wanted} (there are {await self.windows()}): {error}"
            ) from None
        # A window is shown before its program has drawn in it.
        await self.settle(1)


def _variables(env: Mapping[str, str] | None) -> dict[str, str]:
    for name, value in (env or {}).items():
        if not isinstance(value, str):
            raise TypeError(f"the variable {name} must be text, not {type(value).__name__}")
    return dict(env or {})
