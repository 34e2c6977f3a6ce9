"""The browser's container. It holds no package of ours: the host drives it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from websockets.exceptions import WebSocketException

from hud.environment.browser.settling import SCREEN_PACE
from hud.environment.browser.switches import switches
from hud.environment.desktop import xvnc
from hud.environment.desktop.spare_keys import tending_spare_keys
from hud.environment.desktop.x11 import Display, connect_display
from hud.eval.docker.sandbox import AttachedContainer
from hud.eval.kinds.web_gym.chromium import Chromium, connected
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
_SIZE = (1280, 800)
_FOLDER = Path(__file__).with_name("image")


@dataclass(frozen=True)
class Browser:
    chromium: Chromium
    display: Display
    capabilities: list[Capability]


def browser_gym(services: list[CustomGym], ports: Iterable[int]) -> CustomGym:
    """`ports` are those that the row names. What its images expose is not known yet."""
    allowed = sorted({*ports, *_REFUSED_PORTS, *range(6665, 6670)})
    more_switches = [f"--explicitly-allowed-ports={','.join(map(str, allowed))}", "--disable-gpu"]
    chosen = switches(Path("/home/browser/profile"), _SIZE, headless=False, args=more_switches)
    chosen = [f"--remote-debugging-port={_CDP_PORT}" if "debugging-port" in it else it for it in chosen]
    options = [
        *xvnc.OPTIONS,
        *("-geometry", "{}x{}".format(*_SIZE), "-rfbport", str(_VNC_PORT), "-nocursor"),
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
async def browser_in(box: AttachedContainer, seconds: float) -> AsyncIterator[Browser]:
    def death(what: str) -> DaemonError:
        return DaemonError(f"Chromium {what}")

    async with AsyncExitStack() as stack:
        try:
            await box.wait_for_ports(PORTS, seconds)
            async with asyncio.timeout(seconds):
                chromium = await stack.enter_async_context(connected(lambda: box.dial(_CDP_PORT), death))
                display = await stack.enter_async_context(connect_display(await box.dial(_X_PORT), b""))
                while not await display.windows():
                    await asyncio.sleep(0.02)
                spare_keys = await stack.enter_async_context(tending_spare_keys(display, box.settle))
        except (OSError, EOFError, DaemonError, EnvironmentFailedError, WebSocketException) as error:
            # The image is ours, so this is not the author's fault, and another try may work.
            reason = str(error) or f"it took over {seconds:g} s (startup_timeout_s)"
            raise InfrastructureError(f"the browser did not start: {reason}\n{box.output()}") from error
        screen = Capability.rfb(url=f"127.0.0.1:{_VNC_PORT}")
        capabilities = [
            Capability("browser", "cdp/1.3", f"http://127.0.0.1:{_CDP_PORT}", {}),
            replace(screen, params=screen.params | SCREEN_PACE | {SPARE_KEYS: spare_keys}),
        ]
        yield Browser(chromium, display, [box.publish(capability) for capability in capabilities])
