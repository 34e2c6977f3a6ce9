"""The state that an environment shares with its server and its loader, and hides from its author."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hud._async.tasks import ManagedContext
from hud.environment.daemon import ChangeTracker, Daemon, Reporting, Settling
from hud.environment.provenance import Provenance
from hud.protocol.capability import Capability
from hud.protocol.errors import KnownFaultError

if TYPE_CHECKING:
    from hud.environment.env import Environment
    from hud.environment.saving import Savable
    from hud.sandbox.agent_files import LeftOut


class Internals:
    """One environment's daemons and trackers, who watches its capabilities, and where it was declared."""

    def __init__(self) -> None:
        self.daemons: dict[str, Daemon] = {}
        self.running_daemons: list[tuple[Daemon, ManagedContext[Capability]]] = []
        self.trackers: dict[str, ChangeTracker] = {}
        self.savable: dict[str, Savable] = {}  # The running sandboxes whose files can be saved.
        self.reporters: list[Reporting] = []  # Besides those among the daemons.
        # Where the artifacts are not on this machine, it copies them into a folder and gives each one's path.
        self.fetch_artifacts: Callable[[Path], Awaitable[tuple[list[Path], LeftOut]]] | None = None
        self.task_networks: dict[object, object] = {}  # What each task in progress has asked for.
        self.capability_watchers: list[Callable[[], None]] = []
        self.provenance = Provenance()

    async def settle_daemons(self) -> None:
        """Wait until no daemon is in the middle of the agent's last request."""
        for daemon, _ in self.running_daemons:
            if isinstance(daemon, Settling):
                await daemon.settle()

    @property
    def all_reporters(self) -> list[Reporting]:
        """All that can tell of incidents."""
        return [
            *(daemon for daemon, _ in self.running_daemons if isinstance(daemon, Reporting)),
            *self.reporters,
        ]

    async def incidents(self) -> list[KnownFaultError]:
        """Give all that they have to report."""
        return [incident for it in self.all_reporters for incident in await it.incidents()]

    def check_daemons(self) -> None:
        """Raise `DaemonError` if a daemon has died."""
        for daemon, _ in self.running_daemons:
            daemon.check()


def internals_of(env: Environment) -> Internals:
    """Return an environment's internals, which a public attribute would offer to authors too."""
    return env._internals  # noqa: SLF001
