"""Finding the VNC server of an attached container."""

import asyncio
import time

from hud._advice import warn_once
from hud.eval.docker.sandbox.container import AttachedContainer
from hud.protocol.capability import Capability

_PORTS = range(5900, 6000)
_SERVERS = ("Xvnc", "Xtigervnc", "Xtightvnc", "x11vnc", "x0vncserver", "X0tigervnc", "wayvnc")
_PASSWORDS = ("VNC_PASSWORD", "VNC_PW", "SE_VNC_PASSWORD")
_UNANNOUNCED_SECONDS = 20
_POLL_SECONDS = 0.02


def vnc_ports(box: AttachedContainer) -> set[int]:
    named = box.env.get("VNC_PORT", "")
    return {int(named)} if named.isdecimal() else set(_PORTS)


async def find_screen(box: AttachedContainer, seconds: float, may_wait: bool = True) -> Capability | None:
    """A VNC port among its `ports` must open. Without one, an image that has a server is given a while."""
    candidates = vnc_ports(box)
    if announced := candidates & set(box.ports):
        await box.wait_for_ports(candidates := announced, seconds, any_will_do=True)
    elif may_wait and await box.which(_SERVERS):
        await _wait_for_unannounced(box, candidates, seconds)
    if not (found := candidates & await box.listening()):
        return None
    password = next(filter(None, map(box.env.get, _PASSWORDS)), None)
    display = min(found) - _PORTS.start if min(found) in _PORTS else 0
    return box.publish(Capability.rfb(url=f"127.0.0.1:{min(found)}", password=password, display=display))


async def _wait_for_unannounced(box: AttachedContainer, ports: set[int], seconds: float) -> None:
    began = time.monotonic()
    while not (status := await box.status()).ports & ports and status.processes:
        is_starting = not set(status.processes).isdisjoint(_SERVERS)
        if time.monotonic() - began > (seconds if is_starting else min(seconds, _UNANNOUNCED_SECONDS)):
            warn_once(
                f"{box.image.name} has a VNC server that did not come up, so the agent gets no screen; "
                "list its port in ports=, or give ports=[] not to wait for it"
            )
            return
        await asyncio.sleep(_POLL_SECONDS)
