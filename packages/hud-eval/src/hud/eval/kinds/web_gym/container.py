"""The browser's container. It holds no package of ours: the host drives it.

The image's command starts Xvnc, openbox and Chromium, with the arguments that `env.desktop()` and
`env.browser()` use. So they start with the container, and depend on no connection from the host.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from websockets.exceptions import WebSocketException

from hud._cdp import Debugger
from hud.environment.browser.chromium import Chromium, connected
from hud.environment.browser.settling import SCREEN_PACE
from hud.environment.browser.switches import switches
from hud.environment.desktop.spare_keys import settle_held_keys, tending_spare_keys
from hud.environment.desktop.x11 import Display, connect_display
from hud.environment.desktop.xvnc import xvnc_options
from hud.eval.docker.sandbox import AttachedContainer
from hud.protocol.capability import Capability
from hud.protocol.errors import DaemonError, EnvironmentFailedError, InfrastructureError
from hud.protocol.gym import CustomGym
from hud.protocol.vnc import SPARE_KEYS

# The services share these addresses, so they are ones that no app would pick.
_DISPLAY = 23_000
_X_PORT, _VNC_PORT, _CDP_PORT = 6000 + _DISPLAY, 29_001, 29_002
PORTS = (_X_PORT, _VNC_PORT, _CDP_PORT)

# Chromium refuses these, and the low ports of other protocols, unless it is told otherwise.
_REFUSED_PORTS = (1719, 1720, 1723, 2049, 3659, 4045, 4190, 5060, 5061, 6000, 6566, 6679, 6697, 10_080)
_CDP_URL = f"http://127.0.0.1:{_CDP_PORT}"
_SIZE = (1280, 800)
_FOLDER = Path(__file__).with_name("image")


@dataclass(frozen=True)
class ContainerBrowser:
    """The Chromium of a browser's container, with the screen that shows it."""

    container: AttachedContainer
    chromium: Chromium
    display: Display
    capabilities: list[Capability]

    async def settle(self) -> None:
        """Wait for the keys that have yet to reach a page, and then for what the agent began."""
        await self.chromium.settle(
            settle_screen=lambda: settle_held_keys(self.display, self.container.settle)
        )


def browser_gym(services: list[CustomGym], ports: Iterable[int]) -> CustomGym:
    """Describe the browser's container. `ports` are those that the row names, and not its images."""
    allowed = sorted({*ports, *_REFUSED_PORTS, *range(6665, 6670)})
    more_switches = [f"--explicitly-allowed-ports={','.join(map(str, allowed))}", "--disable-gpu"]
    profile = Path("/home/browser/profile")
    chosen = switches(profile, _SIZE, headless=False, args=more_switches, port=_CDP_PORT)
    options = [
        *xvnc_options(_SIZE, _VNC_PORT, cursor=False),
        # Only this rollout's containers and tunnels reach its ports.
        *("-SecurityTypes=None", "-listen", "tcp"),
    ]
    return CustomGym(
        location=services[0].location if services else "local",
        image_or_build_context=_FOLDER,
        env={
            "DISPLAY": f":{_DISPLAY}",
            "XVNC_OPTIONS": "\n".join(options),
            "CHROMIUM_SWITCHES": "\n".join(chosen),
        },
    )


@asynccontextmanager
async def browser_in(container: AttachedContainer, seconds: float) -> AsyncIterator[ContainerBrowser]:
    """Connect to the container's Chromium and screen, and wait up to `seconds` for its window."""
    connecting = connected(
        Debugger(_CDP_URL, lambda: container.dial(_CDP_PORT)),
        graded="front",
        has_window=True,
        death=lambda what: DaemonError(f"Chromium {what}"),
    )
    async with AsyncExitStack() as stack:
        try:
            await container.wait_for_ports(PORTS, seconds)
            async with asyncio.timeout(seconds):
                chromium = await stack.enter_async_context(connecting)
                display = await stack.enter_async_context(connect_display(await container.dial(_X_PORT), b""))
                while not await display.windows():
                    await asyncio.sleep(0.02)
                spare_keys = await stack.enter_async_context(tending_spare_keys(display, container.settle))
        except (OSError, EOFError, DaemonError, EnvironmentFailedError, WebSocketException) as error:
            # The image is ours, so this is not the author's fault, and another try may work.
            reason = str(error) or f"it took over {seconds:g} s (startup_timeout_s)"
            raise InfrastructureError(f"the browser did not start: {reason}\n{container.output()}") from error
        screen = Capability.rfb(url=f"127.0.0.1:{_VNC_PORT}")
        capabilities = [
            Capability("browser", "cdp/1.3", _CDP_URL, {}),
            replace(screen, params=screen.params | SCREEN_PACE | {SPARE_KEYS: spare_keys}),
        ]
        yield ContainerBrowser(container, chromium, display, list(map(container.publish, capabilities)))
