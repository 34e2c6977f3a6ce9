"""The loop that looks at what a workspace uses, and the incidents that it reports."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import NoReturn

from hud._advice import warn_once
from hud._async.tasks import uninterrupted
from hud.environment.workspace.sandbox import WorkspaceSandbox
from hud.environment.workspace.settings import Settings
from hud.protocol.errors import AgentFaultError, KnownFaultError

MB = 1024 * 1024
SHORT_PAUSE, LONG_PAUSE = 0.1, 1.0
_FASTEST_BYTES_A_SECOND = 4096 * MB


def pause_before(size: float) -> float:
    """Give the seconds until the next look, so that it comes before a command could take `size` bytes."""
    return min(max(size / _FASTEST_BYTES_A_SECOND, SHORT_PAUSE), LONG_PAUSE)


class WorkspaceLimitError(AgentFaultError):
    """A workspace passed one of its limits, or was what used up the machine."""


class MachineExhaustedError(KnownFaultError, RuntimeError):
    """The machine ran out of something that a workspace needed, and that workspace was not the cause."""

    fault = "infrastructure"


class Watch(ABC):
    """One look after another at a sandbox. What they find is added to `incidents`."""

    def __init__(
        self, settings: Settings, sandbox: WorkspaceSandbox, incidents: list[KnownFaultError]
    ) -> None:
        self._settings = settings
        self._sandbox = sandbox
        self._incidents = incidents
        self._asked: list[asyncio.Future[None]] = []
        self._wake = asyncio.Event()

    @abstractmethod
    async def look(self, is_asked: bool) -> float:
        """Report and stop whatever has passed a limit, and give the seconds until the next look."""

    def ask(self) -> "asyncio.Future[None]":
        """Have a new look taken at once. The future is done when that is."""
        self._asked.append(done := asyncio.get_running_loop().create_future())
        self._wake.set()
        return done

    async def run(self) -> NoReturn:
        """Keep looking until it is cancelled."""
        pause = LONG_PAUSE
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wake.wait()
            self._wake.clear()
            asked, self._asked = self._asked, []
            try:
                pause = await self.look(bool(asked))
            except Exception as error:  # The next look may work, as when the machine was out of processes.
                warn_once(f"the limits of {self._settings.title} could not be checked: {error!r}")
                pause = LONG_PAUSE
            finally:
                for done in asked:
                    done.set_result(None)

    def _blame_agent(self, deed: str) -> None:
        self._incidents.append(WorkspaceLimitError(f"{self._settings.title} {deed}"))

    def _blame_machine(self, lack: str) -> None:
        title = self._settings.title
        advice = "run fewer rollouts at once, or give each workspace a lower limit"
        self._incidents.append(
            MachineExhaustedError(f"the machine ran out of {lack} under {title}; {advice}")
        )

    async def _end_processes(self) -> None:
        await uninterrupted(self._sandbox.clear())
