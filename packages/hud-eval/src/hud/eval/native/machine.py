"""What native sandboxes need of this machine, and what to say when it lacks something."""

import functools
import os
import pwd
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hud.eval.containers.errors import EngineUnreachableError
from hud.sandbox import bubblewrap
from hud.sandbox.advice import FOR_MASKED_PROC, FOR_USER_NAMESPACES, for_apparmor
from hud.sandbox.local import PATH
from hud.sandbox.usage import read
from hud.sandbox.wire import encode

# Those that slirp4netns gives.
ADDRESS, NAME_SERVER = "10.0.2.100", "10.0.2.3"
HOST_NAME = "sandbox"

_LEAST_KERNEL = (5, 12)
_TUN = "/dev/net/tun"
# The sandbox must not reach the host's loopback through either.
_HELPERS = {
    "slirp4netns": [
        *("--configure", "--mtu=65520", "--disable-host-loopback", "--enable-sandbox", "--enable-seccomp"),
        *("--netns-type=path", "/proc/{pid}/ns/net", "eth0"),
    ],
    "pasta": [
        *("--foreground", "--quiet", "--config-net", "--ipv4-only", "--no-map-gw", "--runas=0"),
        *("-t", "none", "-u", "none", "-T", "none", "-U", "none", "--dns-forward", NAME_SERVER),
        *("--ns-ifname=eth0", f"--address={ADDRESS}", "--netmask=24", "--gateway=10.0.2.2"),
        *("--no-netns-quit", "--netns", "/dev/shm/network"),
    ],
}


class MachineLacksError(EngineUnreachableError):
    """This machine can't run a native sandbox as asked. The message says what is missing."""


@dataclass(frozen=True)
class Identity:
    """Who owns the layers: the maps of the engine's user namespace.

    Attributes:
        users: For each range, its first id inside, its first outside, and its size.
        groups: The same.
        programs: `newuidmap` and `newgidmap`, if the maps take those.
        lack: Why it has only one user, if that is so.
    """

    users: tuple[int, ...]
    groups: tuple[int, ...]
    programs: tuple[str, ...] = ()
    lack: str | None = None

    def encoded(self) -> bytes:
        maps = ([str(it) for it in numbers] for numbers in (self.users, self.groups))
        return encode(*maps, self.programs, self.lack is not None)


def check_kernel() -> None:
    """Raise unless this is a Linux that is new enough."""
    if sys.platform != "linux":
        raise MachineLacksError("native sandboxes need Linux; leave out the runtime, and Docker is used")
    if tuple(map(int, re.findall(r"\d+", release := os.uname().release)[:2])) < _LEAST_KERNEL:
        raise MachineLacksError(f"native sandboxes need Linux 5.12 or later, and this is {release}")


@functools.cache
def identity() -> Identity:
    """Find the most users that this process may map."""
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        return Identity(_as_themselves("uid_map"), _as_themselves("gid_map"))
    users, groups = _subordinate("/etc/subuid"), _subordinate("/etc/subgid")
    programs = [it for name in ("newuidmap", "newgidmap") if (it := find_program(name))]
    if users and groups and len(programs) == 2:
        return Identity((0, user, 1, 1, *users), (0, group, 1, 1, *groups), tuple(programs))
    lack = (
        "this user has no subordinate ids in /etc/subuid and /etc/subgid "
        "(an administrator gives some with usermod --add-subuids and --add-subgids)"
    )
    if users and groups:
        lack = "newuidmap is not installed (on Debian: apt-get install uidmap)"
    return Identity((0, user, 1), (0, group, 1), lack=lack)


def find_program(name: str) -> str | None:
    """Give the path of one of the host's programs."""
    return shutil.which(name) or shutil.which(name, path=PATH)


def find_buildah(subject: str) -> str:
    """Give the path of buildah, which is wanted for building `subject`."""
    if program := find_program("buildah"):
        return program
    raise MachineLacksError(
        f"building {subject} for a native sandbox needs buildah (on Debian: apt-get install "
        "buildah); or build it elsewhere, and name the image"
    )


def network_helper(*, for_build: bool = False) -> list[str]:
    """Give the command that carries a sandbox's packets to the public network, which every build has."""
    advice = "or build the image elsewhere" if for_build else "or do without a network: --network none"
    for name, arguments in _HELPERS.items():
        if program := find_program(name):
            if not os.access(_TUN, os.R_OK | os.W_OK):
                raise MachineLacksError(
                    f"a native sandbox's public network needs {_TUN}, which this user can't open; have it "
                    f"given mode 666, {advice}"
                )
            return [program, *arguments]
    raise MachineLacksError(
        "a native sandbox's public network needs slirp4netns or pasta, and neither is installed; install "
        f"one (on Debian: apt-get install slirp4netns), {advice}"
    )


def explained(failure: str, cache: Path) -> str:
    """Add to the kernel's refusal what is likely to be missing."""
    advice = ""
    if restricted := for_apparmor():
        advice = restricted
    elif "unshare(user)" in failure:
        advice = f"They need user namespaces: {FOR_USER_NAMESPACES}"
    elif "mounting overlay" in failure:
        advice = (
            f"The file system of {cache} must be able to hold an overlay, as NFS and a container's own root "
            "can't; set HUD_CACHE_DIR to a folder on a local disk or a volume"
        )
    elif re.search("mounting (proc|sysfs)", failure) and bubblewrap.is_proc_masked():
        advice = FOR_MASKED_PROC
    return f"native sandboxes can't start here: {failure.strip()}\n{advice}".rstrip()


def _as_themselves(name: str) -> tuple[int, ...]:
    ranges = (line.split() for line in read(f"/proc/self/{name}").splitlines())
    # Programs take a map of every id for a sign that they are in no user namespace.
    return tuple(it for first, _, count in ranges for it in (int(first), int(first), min(int(count), 2**31)))


def _subordinate(file: str) -> tuple[int, int] | None:
    names = {str(os.geteuid())}
    with suppress(KeyError):
        names.add(pwd.getpwuid(os.geteuid()).pw_name)
    rows = (line.split(":") for line in read(file).splitlines())
    ranges = [(int(row[1]), int(row[2])) for row in rows if len(row) == 3 and row[0] in names]
    return max(ranges, key=lambda it: it[1], default=None)
