"""A desktop and a browser start in one way, whichever sandbox they are in."""

# ruff: noqa: F811

import socket
from pathlib import Path

import pytest

from hud.environment.browser.folder import BrowserFolder
from hud.environment.browser.session import BrowserOptions, running_browser
from hud.environment.desktop.options import DesktopOptions
from hud.environment.desktop.session import running_desktop
from hud.protocol.errors import DaemonError
from tests.capabilities.browsers import chromium
from tests.capabilities.desktops import require_desktop
from tests.sandbox.backends import started  # noqa: F401
from tests.support.waiting import eventually

# The web gyms' tests do this in Docker, whose image takes minutes to build.
pytestmark = pytest.mark.parametrize("started", ["bubblewrap", "unisolated", "portable"], indirect=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def has_failed(daemon):
    try:
        daemon.check()
    except DaemonError:
        return True


async def test_a_browser_is_shown_on_a_desktop(started):
    require_desktop()
    screen = DesktopOptions("screen", (640, 480), free_port(), fills_screen=True)
    options = BrowserOptions("browser", [str(chromium())], (600, 400), headless=False)
    async with (
        started as sandbox,
        running_desktop(sandbox, Path(sandbox.cwd, "desktop"), screen) as desktop,
        running_browser(sandbox, BrowserFolder(Path(sandbox.cwd, "browser")), options, desktop) as browser,
    ):
        tab = await browser.chromium.graded_tab()
        assert await tab.evaluate("[screen.width, screen.height, outerWidth]") == [640, 480, 640]
        assert await desktop.windows()
        with await sandbox.dial(screen.port) as vnc:
            vnc.settimeout(30)
            assert vnc.recv(12) == b"RFB 003.008\n"
        assert not has_failed(desktop) and not has_failed(browser)
        await sandbox.end_processes()
        await eventually(lambda: has_failed(desktop) and has_failed(browser))
