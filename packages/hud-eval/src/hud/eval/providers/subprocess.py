"""Serving an environment in a fresh process."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from hud._async.tasks import uninterrupted
from hud.environment.env import Environment
from hud.environment.loading.environments import declaring_file
from hud.environment.loading.sources import SourceError, existing_path
from hud.eval.common.batch import shared_by_batch
from hud.eval.common.once import RefCounted
from hud.eval.providers.base import BaseProvider
from hud.eval.providers.forking.launcher import Launcher
from hud.eval.providers.forking.process import EnvProcess
from hud.eval.providers.startup import startup_timeout
from hud.protocol.runtime import Runtime, SupervisedRuntime
from hud.protocol.task import Task


class SubprocessRuntime(BaseProvider):
    """A provider that serves each environment in a fresh process, which ends with all that it started.

    The process works in the source's folder. Entering the provider keeps its fork server between batches.

    Args:
        source: A file, a folder, or an `Environment` that a file declares.
        env: The name of the environment, in a source with several. By default, the row's.
        ready_timeout: The seconds that importing and starting the environment may take.

    Raises:
        SourceError: `source` does not exist, or is an `Environment` that no other process can import.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Environment,
        env: str | None = None,
        ready_timeout: float = 120.0,
    ) -> None:
        if isinstance(source, Environment):
            source, env = _file_that_declares(source), env or source.name
        self.source = existing_path(source)
        self.env = env
        self.ready_timeout = ready_timeout
        self._launcher: RefCounted[Launcher] = RefCounted()

    async def __aenter__(self) -> Self:
        async with self._launcher.entering(lambda: Launcher(self.source)):
            return self

    async def __aexit__(self, *exception: object) -> None:
        await self._launcher.exit()

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        seconds = startup_timeout(self, task, self.ready_timeout)
        token = secrets.token_hex(16)
        async with self._launcher.or_else(self._launcher_of_batch) as launcher:
            process = await launcher.launch(self.env or task.env, token)
            try:
                port = await process.port(seconds)
                yield _Served(f"tcp://127.0.0.1:{port}", {"token": token}, process=process)
            except BaseException:
                await uninterrupted(process.stop(hurry=True))
                raise
            await uninterrupted(process.stop(hurry=False))
            process.raise_if_unclean()

    def check_row(self, task: Task) -> None:
        startup_timeout(self, task, self.ready_timeout)

    def _launcher_of_batch(self) -> AbstractAsyncContextManager[Launcher]:
        return shared_by_batch((Launcher, self.source), lambda: Launcher(self.source))


@dataclass(frozen=True)
class _Served(SupervisedRuntime):
    process: EnvProcess = field(kw_only=True, repr=False, compare=False)

    def output(self) -> str:
        return self.process.output()

    def exit_reason(self) -> str | None:
        return self.process.exit_reason()

    def blame_for_exit(self) -> Literal["perhaps agent"] | None:
        """A tool or a grader may have run the agent's code."""
        return "perhaps agent" if self.process.has_ended_by_itself else None


def _file_that_declares(env: Environment) -> Path:
    # A file that adds templates imports the one that made the environment, so the last covers the most.
    for template in reversed(env.tasks.values()):
        if file := declaring_file(template, even_the_script=True):
            return file
    raise SourceError(
        f"{env!r} is not a module-level name in a file, so no other process can import it; "
        "pass its file, or use LocalRuntime"
    )
