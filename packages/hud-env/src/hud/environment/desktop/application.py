"""A program that was launched on a desktop."""

from typing import Self

from hud._async.tasks import ManagedContext
from hud._process import Program


class Application:
    """A program that `Desktop.launch` started. The agent may close it, so its end is no error."""

    def __init__(self, program: Program, held: ManagedContext[Program]) -> None:
        self._program = program
        self._held = held

    @property
    def pid(self) -> int:
        """Its process id."""
        return self._program.pid

    @property
    def returncode(self) -> int | None:
        """Its exit code, or None while it runs."""
        return self._program.poll()

    @property
    def output(self) -> str:
        """The end of what it has printed."""
        return self._program.output.text()

    async def close(self) -> None:
        """End it, with its process group."""
        await self._held.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
