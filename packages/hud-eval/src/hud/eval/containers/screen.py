"""Finding the VNC server of an attached container."""

import asyncio
import time

from hud._advice import warn_once
from hud.eval.containers.attached import AttachedContainer
from hud.protocol.capability import Capability

_PORTS = range(5900, 6000)
_SERVERS = ("Xvnc", "Xtigervnc", "Xtightvnc", "x11vnc", "x0vncserver", "X0tigervnc", "wayvnc")
_PASSWORDS = ("VNC_PASSWORD", "VNC_PW", "SE_VNC_PASSWORD")
_UNANNOUNCED_SECONDS = 20
_POLL_SECONDS = 0.02


def vnc_ports(container: AttachedContainer) -> set[int]:
    """Give the ports on which the container's VNC server may listen."""
    named = container.env.get("VNC_PORT", "")
    return {int(named)} if named.isdecimal() else set(_PORTS)


async def find_screen(
    container: AttachedContainer, seconds: float, may_wait: bool = True
) -> Capability | None:
    """Give the container's VNC server as a capability, if it has one.

    A VNC port among its `ports` must open. Without one, an image that has a server is given a while.
    """
    candidates = vnc_ports(container)
    if announced := candidates & set(container.ports):
        await container.wait_for_ports(candidates := announced, seconds, any_will_do=True)
    elif may_wait and await container.which(_SERVERS):
        await _wait_for_unannounced(container, candidates, seconds)
    if not (found := candidates & await container.listening()):
        return None
    password = next(filter(None, map(container.env.get, _PASSWORDS)), None)
    display = min(found) - _PORTS.start if min(found) in _PORTS else 0
    return container.publish(
        Capability.rfb(url=f"127.0.0.1:{min(found)}", password=password, display=display)
    )


async def _wait_for_unannounced(container: AttachedContainer, ports: set[int], seconds: float) -> None:
    began = time.monotonic()
    while not (status := await container.status()).ports & ports and status.processes:
        is_starting = not set(status.processes).isdisjoint(_SERVERS)
        if time.monotonic() - began > (seconds if is_starting else min(seconds, _UNANNOUNCED_SECONDS)):
            warn_once(
                f"{container.image.name} has a VNC server that did not come up, so the agent gets no screen; "
                "list its port in ports=, or give ports=[] not to wait for it"
            )
            return
        await asyncio.sleep(_POLL_SECONDS)
