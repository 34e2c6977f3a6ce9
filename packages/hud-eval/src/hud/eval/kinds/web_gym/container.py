"""The browser's container. Its image holds only Debian's packages, which the host starts and drives."""

import json
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hud.environment.browser.folder import BrowserFolder
from hud.environment.browser.session import BrowserOptions, BrowserSession, running_browser
from hud.environment.browser.settling import SCREEN_PACE
from hud.environment.desktop.options import DesktopOptions
from hud.environment.desktop.session import DesktopSession, running_desktop
from hud.eval.containers.attached import AttachedContainer
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError, InfrastructureError
from hud.protocol.gym import CustomGym
from hud.sandbox.files import write_files

# The services share these addresses, so they are ones that no app would pick.
_VNC_PORT, _CDP_PORT = 29_001, 29_002
PORTS = (_VNC_PORT, _CDP_PORT)

# Chromium refuses these, and the low ports of other protocols, unless it is told otherwise.
_REFUSED_PORTS = (1719, 1720, 1723, 2049, 3659, 4045, 4190, 5060, 5061, 6000, 6566, 6679, 6697, 10_080)
_SIZE = (1280, 800)
_KEY_GAP_SECONDS = 5
_IMAGE = Path(__file__).with_name("image")

# Root owns this, so unlike the profile's preferences it can't be changed from Chromium's own pages.
_POLICY_FILE = Path("/etc/chromium/policies/managed/hud.json")
_POLICY = {
    "AlternateErrorPagesEnabled": False,
    "AutofillAddressEnabled": False,
    "AutofillCreditCardEnabled": False,
    "BookmarkBarEnabled": False,
    "BrowserSignin": 0,
    "DefaultSearchProviderEnabled": False,
    "DnsOverHttpsMode": "off",
    "NetworkPredictionOptions": 2,
    "NewTabPageLocation": "about:blank",
    "PasswordLeakDetectionEnabled": False,
    "PasswordManagerEnabled": False,
    "SafeBrowsingProtectionLevel": 0,
    "SearchSuggestEnabled": False,
    "SpellcheckEnabled": False,
    "TranslateEnabled": False,
    "URLBlocklist": ["file://*"],
}


@dataclass(frozen=True)
class ContainerBrowser:
    """The Chromium of a browser's container, with the desktop that shows it."""

    container: AttachedContainer
    session: BrowserSession
    desktop: DesktopSession

    @property
    def capabilities(self) -> list[Capability]:
        """The browser and the screen, with the routes to them."""
        return [self.container.publish(daemon.capability) for daemon in (self.session, self.desktop)]

    async def settle(self) -> None:
        """Wait for the keys that have yet to reach a page, and then for what the agent began."""
        await self.session.chromium.settle(settle_screen=partial(self.desktop.settle, _KEY_GAP_SECONDS))

    def check(self) -> None:
        """Raise if the browser or its screen has ended."""
        self.desktop.check()
        self.session.check()


def browser_gym(services: list[CustomGym]) -> CustomGym:
    """Describe the browser's container, which goes where the services do."""
    return CustomGym(location=services[0].location if services else "local", image_or_build_context=_IMAGE)


@asynccontextmanager
async def browser_in(
    container: AttachedContainer, ports: Iterable[int], seconds: float
) -> AsyncIterator[ContainerBrowser]:
    """Start a desktop and Chromium in the browser's container.

    Args:
        container: A container of `browser_gym`.
        ports: Those that the row names, and not its images. Chromium is told to allow them.
        seconds: How long each program may take to start.
    """
    # Only this rollout's containers and tunnels reach its ports, so the screen needs no password.
    screen = DesktopOptions(
        "screen", _SIZE, _VNC_PORT, has_password=False, fills_screen=True, pace=SCREEN_PACE, timeout=seconds
    )
    allowed = sorted({*ports, *_REFUSED_PORTS, *range(6665, 6670)})
    options = BrowserOptions(
        "browser",
        ["chromium"],
        _SIZE,
        headless=False,
        args=[f"--explicitly-allowed-ports={','.join(map(str, allowed))}", "--disable-gpu"],
        port=_CDP_PORT,
        graded="front",
        timeout=seconds,
        grace=0,
    )
    async with AsyncExitStack() as stack:
        try:
            policy = {_POLICY_FILE: json.dumps(_POLICY).encode()}
            await write_files(container, policy, user="root", is_private=False)
            desktop = await stack.enter_async_context(
                running_desktop(container, Path("/tmp/desktop"), screen)
            )
            folder = BrowserFolder(Path("/tmp/browser"))
            session = await stack.enter_async_context(running_browser(container, folder, options, desktop))
        except (OSError, DaemonError) as error:
            # The image is ours, so this is not the author's fault, and another try may work.
            raise InfrastructureError(f"the browser did not start: {error}") from error
        yield ContainerBrowser(container, session, desktop)
