"""The mounts through which an isolated program sees parts of the host."""

import fnmatch
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

from hud.protocol.errors import suggest

MountKind = Literal["ro", "rw", "tmpfs", "symlink", "proc", "dev"]

_KINDS = get_args(MountKind)
_SYSTEM_FOLDERS = ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"]
# Not all of /etc, which also holds passwords, keys and the variables of login shells.
_ETC_FILES = [
    *("alternatives", "ld.so.cache", "ld-musl-*", "localtime", "os-release", "terminfo", "fonts"),
    *("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "protocols", "services", "mime.types"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "crypto-policies"),
    *("java-*", "python3*", "perl", "php", "R"),
]


@dataclass(frozen=True)
class Mount:
    """A file or folder that an isolated shell sees besides its workspace.

    Args:
        kind: `ro` and `rw` show the host's `src` at `dst`, and `symlink` makes `dst` a link to `src`.
            `tmpfs`, `proc` and `dev` take only `dst`.
        src: The path on the host, or the target of a link.
        dst: The absolute path in the sandbox.
        optional: Whether to skip the mount if `src` does not exist.
        mode: The permissions of a `tmpfs`.

    Raises:
        ValueError: The arguments don't fit the kind.
    """

    kind: MountKind
    src: str | os.PathLike[str] = ""
    dst: str | os.PathLike[str] = ""
    optional: bool = False
    mode: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ValueError(f"unknown kind of mount {self.kind!r}; {suggest(self.kind, _KINDS)}")
        if bool(self.src) != (self.kind in ("ro", "rw", "symlink")):
            raise ValueError(f"a {self.kind} mount {'takes no' if self.src else 'needs a'} src")
        if not os.fspath(self.dst).startswith("/"):
            raise ValueError(f"a mount's dst must be an absolute path, not {self.dst!r}")
        if self.mode is not None and self.kind != "tmpfs":
            raise ValueError(f"only a tmpfs mount takes a mode, not a {self.kind} one")


def is_bind(mount: Mount) -> bool:
    """Whether the mount shows a path of the host's."""
    return mount.kind in ("ro", "rw")


def etc_mounts() -> list[Mount]:
    """Give the parts of /etc that programs need, read-only."""
    names, paths = [], []
    with suppress(OSError):
        names = os.listdir("/etc")
    for pattern in _ETC_FILES:
        if "*" in pattern:
            paths += [f"/etc/{name}" for name in fnmatch.filter(names, pattern)]
        elif os.access(f"/etc/{pattern}", os.F_OK):
            paths.append(f"/etc/{pattern}")
    return [Mount("ro", path, path, optional=True) for path in paths]


def default_system_mounts() -> list[Mount]:
    """Give the host's programs and libraries, and `etc_mounts`, read-only."""
    mounts = [
        Mount("symlink", os.readlink(path), path) if os.path.islink(path) else Mount("ro", path, path)  # noqa: PTH114, PTH115
        for name in _SYSTEM_FOLDERS
        if os.access(path := f"/{name}", os.F_OK)
    ]
    return mounts + etc_mounts()
