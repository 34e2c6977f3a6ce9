"""What an isolated shell sees besides its workspace."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from hud.protocol.errors import suggest

MountKind = Literal["ro", "rw", "tmpfs", "symlink", "proc", "dev"]

_SYSTEM_FOLDERS = ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"]
# Not all of /etc, which also holds passwords, keys and the variables of login shells.
_SETTINGS = [
    *("alternatives", "ld.so.cache", "ld-musl-*", "localtime", "os-release", "terminfo", "fonts"),
    *("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "protocols", "services", "mime.types"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "crypto-policies"),
    *("java-*", "python3*", "perl", "php", "R"),
]


@dataclass(frozen=True)
class Mount:
    """`ro` and `rw` show the host's `src` at `dst`, and `symlink` makes `dst` a link to `src`.

    `tmpfs`, `proc` and `dev` take only `dst`. An `optional` mount is skipped if `src` does not exist.
    `mode` gives the permissions of a `tmpfs`.
    """

    kind: MountKind
    src: str | os.PathLike[str] = ""
    dst: str | os.PathLike[str] = ""
    optional: bool = False
    mode: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(MountKind):
            raise ValueError(
                f"unknown kind of mount {self.kind!r}; {suggest(self.kind, get_args(MountKind))}"
            )
        if bool(self.src) != (self.kind in ("ro", "rw", "symlink")):
            raise ValueError(f"a {self.kind} mount {'takes no' if self.src else 'needs a'} src")
        if not Path(self.dst).is_absolute():
            raise ValueError(f"a mount's dst must be an absolute path, not {self.dst!r}")
        if self.mode is not None and self.kind != "tmpfs":
            raise ValueError(f"only a tmpfs mount takes a mode, not a {self.kind} one")


def is_bind(mount: Mount) -> bool:
    return mount.kind in ("ro", "rw")


def default_system_mounts() -> list[Mount]:
    mounts = [
        Mount("symlink", path.readlink(), path) if path.is_symlink() else Mount("ro", path, path)
        for name in _SYSTEM_FOLDERS
        if (path := Path("/", name)).exists()
    ]
    settings = [path for pattern in _SETTINGS for path in Path("/etc").glob(pattern)]
    return mounts + [Mount("ro", path, path, optional=True) for path in settings]
