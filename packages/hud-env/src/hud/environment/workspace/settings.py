"""A workspace's options, checked."""

import inspect
import os
import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile
from pathlib import Path
from types import FrameType
from typing import Literal, TypeAlias

from hud.protocol.errors import suggest
from hud.protocol.network import NONE, PUBLIC, Rule
from hud.sandbox.mounts import Mount

# "auto" follows the machine's size, and None is no limit.
Limit: TypeAlias = int | Literal["auto"] | None

_NOT_PROVIDED = {
    **dict.fromkeys(
        ["peers", "local_aliases", "ports", "hosts_path"],
        "the shell has the host's network (network=True), the hosts in allowed_hosts, or none",
    ),
    **dict.fromkeys(["host", "port"], "the server takes a free loopback port, which agents reach by tunnel"),
    **dict.fromkeys(
        ["host_key_path", "authorized_client_keys", "credentials_dir"],
        "keys are made at each start, kept in memory, and published with the capability",
    ),
}


@dataclass(frozen=True)
class Settings:
    """The arguments of `Workspace`, and the files that declared it."""

    name: str
    seed: Path | None
    mounts: Sequence[Mount]
    system_mounts: Sequence[Mount] | None
    network: Rule
    env: Mapping[str, str] = field(repr=False)
    guest_path: str
    user: str
    shell_uid: int | None
    shell_gid: int | None
    hand_over_root: bool
    require_isolation: bool
    declaring_files: Sequence[Path]
    memory_mb: Limit = "auto"
    disk_mb: Limit = "auto"
    processes: Limit = "auto"

    def __post_init__(self) -> None:
        for mount in (*self.mounts, *(self.system_mounts or ())):
            if not isinstance(mount, Mount):
                raise TypeError(
                    f"a mount must be a Mount, such as Mount('ro', '/data', '/data'), not {mount!r}"
                )
        for name, value in self.env.items():
            # The value may be a secret, so it is not shown.
            is_text = isinstance(name, str) and isinstance(value, str)
            if not is_text or not name or "=" in name or "\0" in name + value:
                raise ValueError(f"env must map names to text, which its entry {name!r} does not")
        if not Path(self.guest_path).is_absolute() or not Path(self.guest_path).name:
            raise ValueError(f"guest_path must be an absolute path below /, not {self.guest_path!r}")
        if not isinstance(self.user, str) or not re.fullmatch(r"\w[\w.-]*", self.user):
            raise ValueError(f"user must be a login name, not {self.user!r}")
        for option, number in (("shell_uid", self.shell_uid), ("shell_gid", self.shell_gid)):
            if number is not None and (type(number) is not int or not 0 <= number < 2**32 - 1):
                raise ValueError(f"{option} must be a numeric id, not {number!r}")
        if self.shell_gid is not None and self.shell_uid is None:
            raise ValueError("shell_gid needs shell_uid")
        for option in ("memory_mb", "disk_mb", "processes"):
            limit = getattr(self, option)
            if limit not in ("auto", None) and (type(limit) is not int or limit < 1):
                raise ValueError(
                    f"{option} must be a whole number above 0, or None for no limit, not {limit!r}"
                )

    @property
    def title(self) -> str:
        """What errors call the workspace."""
        return f"the workspace {self.name!r}"

    @property
    def identity(self) -> tuple[int, int] | None:
        """The user and group that commands run as, if they are not this process's."""
        if self.shell_uid is None or (
            self.shell_uid == os.geteuid() and self.shell_gid in (None, os.getegid())
        ):
            return None
        return self.shell_uid, self.shell_uid if self.shell_gid is None else self.shell_gid


def network_rule(network: object, allowed_hosts: object) -> Rule:
    """Give the rule that a workspace's two options mean."""
    if not isinstance(network, bool):
        raise TypeError(f"network must be True or False, not {network!r}")
    if allowed_hosts is not None:
        return Rule.allowing(allowed_hosts)
    return PUBLIC if network else NONE


def check_other_option(option: str, value: object, known: Sequence[str]) -> None:
    """Raise `TypeError` for an option that a workspace doesn't have, unless it asks for what is so anyway."""
    if (option, value) in [("host", "127.0.0.1"), ("port", 0)]:
        return
    if option in _NOT_PROVIDED:
        raise TypeError(f"the workspace option {option!r} is not provided: {_NOT_PROVIDED[option]}")
    raise TypeError(f"unknown workspace option {option!r}; {suggest(option, known)}")


def declaring_files() -> list[Path]:
    """The file that is declaring a workspace, and the module that had it do so, if that is another."""
    stack = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    callers = list(takewhile(lambda frame: not _is_ours(frame), dropwhile(_is_ours, stack)))
    module = next((frame for frame in callers if frame.f_code.co_name == "<module>"), None)
    # A `__main__` further out is a launcher, such as pytest.
    frames = callers[:1] + ([module] if module and module.f_globals.get("__name__") != "__main__" else [])
    files = (Path(frame.f_code.co_filename).resolve() for frame in frames)
    return list(dict.fromkeys(filter(Path.is_file, files)))


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("hud.")
