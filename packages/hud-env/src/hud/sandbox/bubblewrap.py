"""The command line with which bubblewrap builds a sandbox, and finding out whether it can here."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from hud.sandbox.mounts import Mount, is_bind

NOT_INSTALLED = "it is not installed (on Linux: apt-get install bubblewrap)"

# Folders that programs need, even if the environment's file lies directly in one.
_SHARED_FOLDERS = {"", "usr", "local", "bin", "sbin", "lib", "share", "site-packages", "dist-packages"}
_CAP_SYS_ADMIN = 21
_PROBE_SECONDS = 30


@dataclass(frozen=True)
class Layout:
    """What a sandbox shows of the host.

    Attributes:
        system: The mounts that programs need. The author's project is hidden wherever these would show it.
        own: The mounts that are laid over those.
        hidden: The files that declare the environment, which no mount may reveal.
        has_network: Whether it shares the host's network.
        changes_user: Whether its commands run as another user than this process's.
        has_guest: Whether the guest will run commands in it. If not, it confines one program, such as a
            browser, which may build a sandbox of its own and shares the host's name, as X clients must.
    """

    system: Sequence[Mount]
    own: Sequence[Mount] = ()
    hidden: Sequence[Path] = ()
    has_network: bool = False
    changes_user: bool = False
    has_guest: bool = False


def find() -> str | None:
    """Give the path of bubblewrap, if it is installed."""
    return shutil.which("bwrap") if sys.platform == "linux" else None


def command(program: str, layout: Layout, argv: Sequence[str], cwd: str = "/") -> list[str]:
    """Give the command with which the bubblewrap at `program` runs `argv` in a new sandbox."""
    arguments = [program, *_namespaces(layout)]
    for mount in [*layout.system, _proc(layout), Mount("dev", dst="/dev"), Mount("tmpfs", dst="/dev/shm")]:
        arguments += _mount(mount)
    # An image often keeps its project in /usr/src/app, hidden tests and all.
    projects = {Path.cwd(), *(file.parent for file in layout.hidden)}
    folders = sorted((folder for folder in projects if folder.name not in _SHARED_FOLDERS), reverse=True)
    system, own = _binds(layout.system), _binds(layout.own)
    for folder in folders:
        for path in _sightings(folder, system):
            arguments += ["--tmpfs", path]
    for mount in layout.own:
        arguments += _mount(mount)
    for file in layout.hidden:
        mounts = own if file.parent in folders else [*system, *own]
        if not any(_is_within(f"{file.parent}", it) or _is_within(it, f"{file.parent}") for it, _ in mounts):
            continue
        for secret in (file, *file.parent.glob(f"__pycache__/{file.stem}.*")):
            for path in _sightings(secret, mounts):
                arguments += ["--ro-bind", "/dev/null", path]
    if layout.has_guest:
        # Much of /proc asks only that its writer be root, and not for a capability.
        arguments += ["--remount-ro", "/proc", "--remount-ro", "/"]
    return [*arguments, "--chdir", cwd, "--", *argv]


def obstacle(program: str, layout: Layout) -> str | None:
    """Say why no sandbox of this kind can be built here, if that is so. This blocks.

    It tries none of the layout's mounts, so that a mistake in one is not taken for a lack of namespaces.
    """
    layout = replace(layout, changes_user=layout.changes_user and may_mount())
    bare = ["--ro-bind", "/", "/", *_mount(_proc(layout)), "--dev", "/dev"]
    trial = subprocess.run(
        [program, *_namespaces(layout), *bare, "--", "/bin/sh", "-c", ":"],
        env={},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_PROBE_SECONDS,
    )
    if trial.returncode == 0:
        return None
    return trial.stderr.decode(errors="replace").strip() or f"bwrap exited with code {trial.returncode}"


@cache
def is_proc_masked() -> bool:
    """Whether parts of /proc are covered, as in a container. The kernel then refuses bubblewrap a new one."""
    return any(line.split()[4] == "/proc/sys" for line in _lines("/proc/self/mountinfo"))


def may_mount() -> bool:
    """Whether this process may mount without a user namespace. Root in a container may not."""
    masks = (line.split()[1] for line in _lines("/proc/self/status") if line.startswith("CapEff:"))
    return bool(int(next(masks, "0"), 16) >> _CAP_SYS_ADMIN & 1)


def _lines(path: str) -> list[str]:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").split("\n")[:-1]
    return []


def _namespaces(layout: Layout) -> list[str]:
    options = ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--die-with-parent", "--cap-drop", "ALL"]
    if not layout.has_network:
        options.append("--unshare-net")
    if not layout.has_guest:
        return [*options, "--unshare-user-try", "--unshare-cgroup-try"]
    # A user namespace would hold our own user and no other.
    if not layout.changes_user:
        options.append("--unshare-user")
    # Init keeps a capability that commands lack, so they can't trace it or open its descriptors.
    return [*options, "--hostname", "localhost", "--new-session", "--as-pid-1", "--cap-add", "CAP_KILL"]


def _proc(layout: Layout) -> Mount:
    if not is_proc_masked():
        return Mount("proc", dst="/proc")
    if layout.has_guest:
        # The guest mounts a /proc over this.
        return Mount("tmpfs", dst="/proc")
    # A container's own /proc will do: from another user namespace, no process's files or variables show.
    return Mount("ro", "/proc", "/proc")


def _mount(mount: Mount) -> list[str]:
    source, target = str(mount.src), str(mount.dst)
    # Left to itself, bubblewrap makes parents that only its own user can enter.
    folders = [it for it in target.split("/") if it not in ("", ".")][:-1]
    parent = ["--dir", "/".join(["", *folders])] if folders else []
    if is_bind(mount):
        option = "--ro-bind" if mount.kind == "ro" else "--bind"
        return [*parent, f"{option}-try" if mount.optional else option, source, target]
    if mount.kind == "symlink":
        return [*parent, "--symlink", source, target]
    if mount.kind == "tmpfs":
        return [*parent, "--perms", f"{0o1777 if mount.mode is None else mount.mode:04o}", "--tmpfs", target]
    return [*parent, f"--{mount.kind}", target]


def _binds(mounts: Sequence[Mount]) -> list[tuple[str, Mount]]:
    """Give each mount that shows a path of the host's, after that path without its links."""
    return [(os.path.realpath(mount.src), mount) for mount in mounts if is_bind(mount)]


def _sightings(path: Path, binds: Sequence[tuple[str, Mount]]) -> Iterator[str]:
    """Where the host's `path` appears in the sandbox."""
    for source, mount in binds:
        if _is_within(str(path), source) and path.exists():
            yield str(mount.dst / path.relative_to(source))


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
