"""Starting Chromium in a sandbox, and attaching to it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from websockets.exceptions import WebSocketException

from hud._cdp import Debugger
from hud._process import Program
from hud.environment.browser import headless_shell
from hud.environment.browser.chromium import Chromium, connected
from hud.environment.browser.folder import BrowserFolder
from hud.environment.browser.switches import switches
from hud.environment.desktop.session import DesktopSession
from hud.protocol.capability import Capability
from hud.protocol.errors import AgentFaultError, KnownFaultError
from hud.sandbox.base import Sandbox

# The variables that lead a program to a screen.
SCREEN_VARIABLES = ("DISPLAY", "XAUTHORITY")


class BrowserClosedError(AgentFaultError):
    """The browser was told to quit, or its last window was closed."""


@dataclass(frozen=True)
class BrowserOptions:
    """How to start a browser. Its paths are those inside its sandbox.

    Attributes:
        name: Its capability's name.
        command: What runs Chromium, without its switches.
        size: The width and height of a page, or of the window if there is one.
        headless: Whether it has no window.
        args: More switches.
        is_shell: Whether it is Chromium's headless shell.
        env: More variables.
        readable: The only files and folders that it may open.
        port: Its debugging port. With 0, it picks a free one.
        graded: As for `Chromium`.
        downloads: Where a grader in this process will look for downloads, if one will.
        timeout: The seconds that it may take to start.
        grace: The seconds that it may take to end before it is killed.
    """

    name: str
    command: Sequence[str]
    size: tuple[int, int]
    headless: bool
    args: Sequence[str] = ()
    is_shell: bool = False
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    readable: Sequence[Path] = ()
    port: int = 0
    graded: Literal["oldest", "front"] = "oldest"
    downloads: Path | None = None
    timeout: float = 60
    grace: float = 1


@dataclass(frozen=True)
class BrowserSession:
    """A browser that `running_browser` has started. Its capability's address is that inside its sandbox."""

    folder: BrowserFolder
    program: Program
    chromium: Chromium
    capability: Capability

    @property
    def is_closed(self) -> bool:
        """Whether it has been told to quit. Only then does it close its tabs first, and not on a signal."""
        devtools = self.chromium.devtools
        return not devtools.is_open and not devtools.tabs and not self.program.poll()

    def check(self) -> None:
        """Raise `DaemonError` if Chromium has died, or all its tabs have crashed."""
        if not self.is_closed:
            self.program.check()
            self.chromium.check()

    async def incidents(self) -> list[KnownFaultError]:
        """Report its closing, which leaves the rest of the agent's work to be graded."""
        # A new one each time, since it holds for the server's later tasks too.
        return [BrowserClosedError("the browser was closed")] if self.is_closed else []


@asynccontextmanager
async def running_browser(
    sandbox: Sandbox, folder: BrowserFolder, options: BrowserOptions, desktop: DesktopSession | None = None
) -> AsyncIterator[BrowserSession]:
    """Start Chromium with a fresh profile, wait for its first tab, and end it with the block.

    Args:
        sandbox: Where it runs.
        folder: Where it keeps all that it writes, inside the sandbox.
        options: What the browser is to be.
        desktop: The desktop in the same sandbox that shows it, if one does.

    Raises:
        DaemonError: It did not start.
    """
    await folder.make_profile(sandbox, options.readable)
    screen = {name: desktop.env[name] for name in SCREEN_VARIABLES} if desktop else {}
    windows = await desktop.windows() if desktop else {}
    chosen = switches(
        folder.profile, options.size, headless=options.headless, args=options.args, port=options.port
    )
    running = sandbox.supervised(
        f"Chromium (capability {options.name!r})",
        [*options.command, *chosen],
        env={**screen, **folder.variables(), **options.env},
        cwd=str(folder.path),
        grace=options.grace,
    )
    async with running as program, AsyncExitStack() as stack:

        async def attach() -> BrowserSession | None:
            if not (port := options.port or await folder.debugging_port(sandbox)):
                return None
            # Chromium builds debugger URLs from the request's Host, so they suit either end of a tunnel.
            url = f"http://127.0.0.1:{port}"
            connecting = connected(
                Debugger(url, partial(sandbox.dial, port)),
                graded=options.graded,
                has_window=not options.headless,
                death=program.error,
                downloads=options.downloads,
            )
            # It doesn't listen yet, or is on its way out and about to say why.
            with suppress(OSError, WebSocketException):
                chromium = await stack.enter_async_context(connecting)
                params = {"files": list(map(str, [*options.readable, folder.downloads]))}
                return BrowserSession(
                    folder, program, chromium, Capability(options.name, "cdp/1.3", url, params)
                )
            return None

        session = await program.until(attach, options.timeout)
        if options.is_shell:
            await headless_shell.set_up(session.chromium.devtools, folder.downloads, options.readable)
        if options.headless:
            await session.chromium.resize_page(*options.size)
        if desktop:
            await desktop.await_window(program, "", windows, options.timeout)
        yield session
