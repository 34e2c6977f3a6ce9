"""The options that let bubblewrap isolate an agent inside a container, with no capability added.

Three of Docker's defaults stop it: seccomp refuses namespaces, AppArmor refuses mounts, and the kernel
refuses a new /proc where parts of the old one are masked. The usual cure for the last is to unmask them,
which lets the container's root write to /proc/sys and so take over the host. But the kernel is content with
any whole /proc among the mounts, even one that no path leads to, and makes a new one read-only if that is.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from docker.utils import version_lt

from hud.environment.isolation import REQUIRED
from hud.eval.containers.images.image import Image
from hud.eval.containers.seccomp import profile
from hud.eval.docker.containers.container import created
from hud.eval.docker.engine.engine import Engine

# That of the engine whose profile and list we have.
_KNOWN_API_VERSION = "1.41"

_COVER = "/dev/hud"
_WHOLE_PROC = {
    "Type": "bind",
    "Source": "/proc",
    "Target": f"{_COVER}/proc",
    "ReadOnly": True,
    "BindOptions": {"NonRecursive": True},
}
# A list of ours replaces Docker's, so it repeats that.
_MASKED = [
    *("/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats"),
    *("/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats"),
    *("/sys/firmware", "/sys/devices/virtual/powercap"),
]


async def masked_by(engine: Engine, image: Image, platform: str | None) -> list[str]:
    """Return the paths that a newer engine masks by default. Only a container's record has them."""

    async def ask() -> list[str]:
        async with created(engine, image, {"Entrypoint": ["none"]}, platform=platform) as container:
            return list((await container.inspect())["HostConfig"].get("MaskedPaths") or ())

    return await engine.once(masked_by, ask) if version_lt(_KNOWN_API_VERSION, engine.api.api_version) else []


def with_isolation(body: Mapping[str, Any], masked: Sequence[str] = ()) -> dict[str, Any]:
    """Add what bubblewrap needs to the Engine API's request to create a served container.

    What the user has chosen stands. With the variable set to 0, all of Docker's defaults do. `masked` is
    what `masked_by` gave.
    """
    variables = list(body.get("Env") or ())
    chosen = [entry.partition("=")[2] for entry in variables if entry.startswith(f"{REQUIRED}=")]
    if chosen[-1:] == ["0"]:
        return dict(body)
    # Nobody sees a warning in the output of a container that goes on to give a reward.
    if not chosen:
        variables.append(f"{REQUIRED}=1")
    host = dict(body.get("HostConfig") or {})
    if not host.get("Privileged"):
        options = list(host.get("SecurityOpt") or ())
        for name, value in (("seccomp", _seccomp_profile()), ("apparmor", "unconfined")):
            if not any(option.startswith(name) for option in options):
                options.append(f"{name}={value}")
        host["SecurityOpt"] = options
        if host.get("MaskedPaths") != []:
            host["MaskedPaths"] = [*(host.get("MaskedPaths") or dict.fromkeys([*_MASKED, *masked])), _COVER]
            host["Mounts"] = [*(host.get("Mounts") or ()), _WHOLE_PROC]
    return {**body, "Env": variables, "HostConfig": host}


@functools.cache
def _seccomp_profile() -> str:
    return json.dumps(profile(allows_sandboxes=True), separators=(",", ":"))
