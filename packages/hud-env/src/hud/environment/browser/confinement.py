"""Hiding this machine's files and processes from Chromium.

A client of CDP can have the browser read any file as an upload, and write any file as a download. No
setting of Chromium's stops that, so bubblewrap does.
"""

import asyncio
import subprocess
from collections.abc import Sequence
from pathlib import Path

from hud._advice import warn_once
from hud.environment import isolation
from hud.protocol.errors import DaemonError
from hud.sandbox import bubblewrap
from hud.sandbox.mounts import Mount

# Less than a shell sees: images keep their code in /usr/src and /usr/local, and secrets in /etc.
_SYSTEM_PATHS = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/sys/devices/system/cpu"),
    *("/etc/fonts", "/usr/local/share/fonts", "/var/cache/fontconfig"),
    *("/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf", "/etc/ssl/certs", "/etc/pki/ca-trust"),
    *("/etc/chromium", "/etc/chromium.d", "/etc/opt/chrome"),
)
_SYSTEM = [Mount("tmpfs", dst="/tmp"), *(Mount("ro", path, path, optional=True) for path in _SYSTEM_PATHS)]


async def find_bubblewrap(*, required: bool) -> str | None:
    """Give its path, if it works here. Many containers have it and forbid its namespaces."""
    obstacle: str | None = bubblewrap.NOT_INSTALLED
    if program := bubblewrap.find():
        layout = bubblewrap.Layout(_SYSTEM, has_network=True)
        try:
            obstacle = await asyncio.to_thread(bubblewrap.obstacle, program, layout)
        except (OSError, subprocess.TimeoutExpired) as error:
            obstacle = str(error)
    if obstacle is None:
        return program
    problem = f"bubblewrap can't be used: {obstacle}"
    if required:
        raise DaemonError(f"the browser requires isolation, but {problem}")
    if isolation.is_required_here():
        raise DaemonError(f"the browser must be isolated, but {problem}. {isolation.HOW_TO_FORGO}")
    warn_once(f"the browser is not isolated, so an agent can read and write this user's files: {problem}")
    return None


def confined(bwrap: str, executable: Path, folder: Path, readable: Sequence[Path]) -> list[str]:
    """Give the command that runs `executable` with only `folder` to write to."""
    # A build of Chromium needs the files beside it. What lies beside a script may be the author's.
    is_in_own_folder = (executable.parent / "icudtl.dat").exists()
    shown = [executable.parent if is_in_own_folder else executable, *readable]
    own = [*(Mount("ro", path, path) for path in shown), Mount("rw", folder, folder)]
    layout = bubblewrap.Layout(_SYSTEM, own, has_network=True)
    return bubblewrap.command(bwrap, layout, [str(executable)], cwd=str(folder))
