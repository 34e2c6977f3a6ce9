"""The daemon behind `env.desktop()`."""

import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hud._process import temp_dir
from hud.environment.desktop.accessibility import Accessibility
from hud.environment.desktop.application import Application
from hud.environment.desktop.clipboard import read_clipboard, set_clipboard
from hud.environment.desktop.element import Element
from hud.environment.desktop.options import DesktopOptions
from hud.environment.desktop.relay import relaying_display
from hud.environment.desktop.session import DesktopSession, running_desktop
from hud.environment.desktop.x11 import socket_name
from hud.environment.networked import reached_at
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError
from hud.sandbox.files import write_files
from hud.sandbox.host import host_sandbox, plan_for_programs

if TYPE_CHECKING:
    from hud.environment.workspace import Workspace
    from hud.environment.workspace.sandbox import WorkspaceSandbox

_SIDES = range(32, 8193)


class Desktop:
    """Xvnc and a window manager, which run while the environment is served.

    Args:
        size: The screen's width and height, in pixels.
        name: The capability's name.
        env: More variables for the programs launched on it.
        cursor: Whether to draw the pointer into screenshots.
        workspace: A workspace, declared earlier, in whose sandbox the programs are launched.
        accessibility: Whether its programs describe themselves, for `accessibility_tree`.

    Raises:
        ValueError: The size is out of range.
        TypeError: A variable is not text, or `workspace` is not a workspace.
    """

    def __init__(
        self,
        size: tuple[int, int] = (1280, 800),
        name: str = "screen",
        *,
        env: Mapping[str, str] | None = None,
        cursor: bool = False,
        workspace: "Workspace | None" = None,
        accessibility: bool = False,
    ) -> None:
        is_pair = isinstance(size, tuple | list) and len(size) == 2
        if not is_pair or not all(isinstance(side, int) and side in _SIDES for side in size):
            raise ValueError(
                f"a desktop's size is (width, height), each from {_SIDES[0]} to {_SIDES[-1]}, not {size!r}"
            )
        if workspace is not None:
            # A desktop without one doesn't need the extra that this imports.
            from hud.environment.workspace.workspace import check_workspace

            check_workspace(workspace)
        self._workspace = workspace
        self._in_workspace: dict[str, str] = {}
        self.size = (size[0], size[1])
        self.name = name
        self._env = _variables(env)
        self._cursor = cursor
        self._wants_accessibility = accessibility
        self._accessibility: Accessibility | None = None
        self._pace: Mapping[str, float] = {}
        self._session: DesktopSession | None = None

    def __repr__(self) -> str:
        return f"Desktop({self.size}, {self.name!r})"

    @property
    def home(self) -> Path:
        """The programs' home and working folder, which starts empty and ends with the desktop.

        With a workspace, it is that workspace's root, in which they start.
        """
        return self._workspace.root if self._workspace else self._live.home

    @property
    def env(self) -> dict[str, str]:
        """Every variable that a program on the host gets, `DISPLAY` and `XAUTHORITY` among them."""
        return self._live.env | self._env

    async def launch(
        self,
        *command: str | os.PathLike[str],
        window: str | bool = True,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 60,
        maximize: bool = False,
    ) -> Application:
        """Start a program, and wait for a new window. It runs until it is closed or the desktop ends.

        Args:
            *command: The program and its arguments.
            window: Text that the window's title must contain, True for any window, or False not to wait.
            env: More variables for this program.
            cwd: The folder to start in, if not `home`. With a workspace, it is taken as `Workspace.run` does.
            timeout: The seconds to wait for the window.
            maximize: Whether to have that window fill the screen.

        Raises:
            DaemonError: It could not be started, or ended or ran out of time before it showed the window.
            ValueError: It is to maximise a window, and not to wait for one.
        """
        if not command or not all(isinstance(word, str | os.PathLike) for word in command):
            raise TypeError("launch() takes a program and its arguments, as in launch('xterm', '-e', 'top')")
        if maximize and window is False:
            raise ValueError("maximize=True needs a window to wait for")
        session, words = self._live, [os.fspath(word) for word in command]
        name = f"{words[0]} on desktop {self.name!r}"
        title = None if window is False else "" if window is True else window
        if self._workspace:
            from hud.environment.workspace.workspace import folder_in

            variables = self._in_workspace | self._env | _variables(env)
            folder = folder_in(self._workspace, cwd or "")
        else:
            variables = self.env | _variables(env)
            folder = str(Path(cwd or session.home).absolute())
        if self._accessibility:
            await self._accessibility.start()
            variables = self._accessibility.variables | variables
        return await session.launch(name, words, variables, folder, title, timeout, maximize=maximize)

    async def clipboard(self) -> str:
        """The clipboard's text. It is empty if there is none, as when the program that set it has ended.

        Raises:
            DaemonError: xclip is not installed.
            TimeoutError: The program that set it doesn't answer.
        """
        return await read_clipboard(self._live)

    async def set_clipboard(self, text: str) -> None:
        """Put text on the clipboard, or raise `DaemonError` if xclip is not installed."""
        if not isinstance(text, str):
            raise TypeError(f"the clipboard takes text, not {type(text).__name__}")
        await set_clipboard(self._live, text)

    async def accessibility_tree(self) -> Element:
        """What the programs show now, as they tell a screen reader. Each child of the root is a program.

        Raises:
            RuntimeError: The desktop lacks `accessibility=True`, or the tree can't be read.
            TimeoutError: Reading it took too long.
        """
        session = self._live
        if self._accessibility is None:
            raise RuntimeError(
                f"desktop {self.name!r} has no accessibility tree; declare it with accessibility=True"
            )
        await session.settle(1)
        return await self._accessibility.tree()

    async def read_desktop(self) -> str:
        """List what the desktop's programs show, with each element's centre in the full screen's pixels."""
        return str(await self.accessibility_tree()) or "(No program describes itself.)"

    async def windows(self) -> list[str]:
        """The titles of the visible windows, oldest first."""
        return list((await self._live.windows()).values())

    async def settle(self, timeout: float = 5) -> bool:
        """Wait until the programs have handled the input sent so far, as a grader should before it looks.

        That is when none of them has work to do.

        Args:
            timeout: The seconds to wait.

        Returns:
            False if one is still busy by then.
        """
        return await self._live.settle(timeout)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Capability]:
        """Run the desktop while the block does, and give its capability once it is ready."""
        if sys.platform != "linux":
            raise DaemonError(f"desktop {self.name!r} needs Linux; serve this environment in a container")
        async with AsyncExitStack() as stack:
            folder = await stack.enter_async_context(temp_dir("hud-desktop-"))
            port = stack.enter_context(_reserved_port())
            plan = plan_for_programs(f"the guest of desktop {self.name!r}")
            sandbox = await stack.enter_async_context(host_sandbox(plan))
            programs = self._workspace_sandbox()
            options = DesktopOptions(
                self.name, self.size, port, cursor=self._cursor, pace=self._pace, shares_memory=not programs
            )
            self._session = await stack.enter_async_context(
                running_desktop(sandbox, folder, options, programs)
            )
            stack.callback(setattr, self, "_session", None)
            if programs:
                stack.enter_context(reached_at(self._session.capability.url, programs))
                # The server stays outside, where neither the agent nor a limit can kill it.
                (outside, inside), screen = programs.tmp, self._session.env
                dial = partial(sandbox.dial, socket_name(port))
                await stack.enter_async_context(relaying_display(outside, port, dial))
                authority = inside / f".Xauthority-{port}"
                await write_files(programs, {authority: Path(screen["XAUTHORITY"]).read_bytes()})
                self._in_workspace = {"DISPLAY": screen["DISPLAY"], "XAUTHORITY": str(authority)}
            if self._wants_accessibility:
                bus = (programs.tmp[1] if programs else folder) / f".accessibility-{port}"
                self._accessibility = Accessibility(
                    programs or sandbox, bus, self._in_workspace or self._session.env
                )
                stack.push_async_callback(self._accessibility.close)
                await self._accessibility.start()
            yield self._session.capability

    def check(self) -> None:
        """Raise `DaemonError` if Xvnc or the window manager has ended."""
        if self._session:
            self._session.check()

    def _workspace_sandbox(self) -> "WorkspaceSandbox | None":
        if self._workspace is None:
            return None
        from hud.environment.workspace.workspace import sandbox_of

        try:
            return sandbox_of(self._workspace)
        except RuntimeError:
            raise DaemonError(f"declare the workspace of desktop {self.name!r} before the desktop") from None

    @property
    def _live(self) -> DesktopSession:
        if self._session is None:
            raise RuntimeError(
                f"desktop {self.name!r} is not running; use it in a template, or in a hook declared after it"
            )
        return self._session


@contextmanager
def _reserved_port() -> Iterator[int]:
    """While it is bound the kernel gives the port to nobody, yet Xvnc may listen on it."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


def _variables(env: Mapping[str, str] | None) -> dict[str, str]:
    for name, value in (env or {}).items():
        if not isinstance(value, str):
            raise TypeError(f"the variable {name} must be text, not {type(value).__name__}")
    return dict(env or {})
