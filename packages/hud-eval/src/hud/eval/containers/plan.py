"""What the guest of a container is told as it starts. docs/internals/guest.md describes the fields."""

import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from hud.eval.containers.attached import AttachedContainer, Status
from hud.eval.containers.errors import ContainerLostError, failure
from hud.eval.containers.images.image import Image
from hud.eval.containers.running import Running
from hud.sandbox.wire import encode

# These work only as process 1, so the guest steps aside for them.
_INITS = ("init", "s6-svscan", "systemd")


@dataclass(frozen=True)
class Plan:
    """A guest's plan.

    Attributes:
        image: What it runs, and as whom.
        variables: All that its commands get.
        storage_mb: The limit on its disk.
        is_disk_unwatched: Whether the guest leaves the disk alone, as it does where there is a quota.
        private: The folders that it has to itself among another container's files.
        firewall: What `Network.plan` gave, if it has rules.
    """

    image: Image
    variables: Mapping[str, str] = field(repr=False)
    storage_mb: int | None = None
    is_disk_unwatched: bool = False
    private: Sequence[str] = ()
    firewall: bytes = b""
    token: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)

    def encoded(self) -> bytes:
        argv, user = self.image.argv, self.image.config.get("User") or ""
        is_init = bool(argv) and PurePosixPath(argv[0]).name in _INITS
        fields = encode(self.token, is_init, "HOME" in self.variables, user, argv, self.storage_mb or 0)
        return fields + encode(self.is_disk_unwatched, self.private, bool(self.firewall)) + self.firewall


def check_command(sandbox: AttachedContainer, status: Status) -> None:
    """Raise if the image's own command could not be run."""
    if status.unstarted:
        command = f"the image's command ({shlex.join(sandbox.argv)[:200]})"
        raise failure("OSError", f"{command} could not be run: {status.unstarted}", sandbox.output())


def check_running(container: Running) -> None:
    """Raise if a container has ended as it started."""
    if end := container.exit:
        if end.was_killed:
            raise ContainerLostError(str(end))
        raise failure("ContainerExited", f"{end} as it started", container.output())
