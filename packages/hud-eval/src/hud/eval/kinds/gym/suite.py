"""The built-in evaluation that runs a test suite in a clean container of the gym."""

import os
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from hud._async.tasks import in_thread
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.errors import ContainerLostError
from hud.eval.containers.images.context import Build, is_sent
from hud.eval.kinds.gym.incidents import GymIncidents, GymLimitError
from hud.graders.suite.authors_folders import hidden_files
from hud.graders.suite.suite import Suite
from hud.graders.suite.twin import Project, Twin, with_runner_options
from hud.protocol.errors import EnvironmentFailedError, GraderUnavailableError, KnownFaultError
from hud.protocol.gym import SUITE, Call, CustomGym
from hud.protocol.keys import WithKnownKeys
from hud.sandbox.base import ProcessResult
from hud.sandbox.folder import TOP, Folder
from hud.sandbox.guest_folder import GuestFolder

_REPORTS = "/.hud-reports"
_EXAMPLE = f'("{SUITE}", {{"tests": "hidden", "command": "pytest --junitxml={{report}}"}})'

# Starts another container of the gym, and repeats the row's setup there.
StartTwin = Callable[[], AbstractAsyncContextManager[AttachedContainer]]


class _Options(WithKnownKeys):
    """The argument of `hud.suite`. `Suite.of` checks those that it shares with `SuiteGrader`."""

    command: str
    tests: Path | None = None
    root: str = "."
    must_pass: Any = None
    editable: Any = None
    timeout_seconds: Any = None


class GymSuite:
    """One call of `hud.suite`.

    Raises:
        ValueError: Its argument can't be meant, or the image may hold the hidden tests.
    """

    def __init__(self, call: Call, gym: CustomGym) -> None:
        if len(call.args) != 1 or not isinstance(call.args[0], dict):
            raise ValueError(f"{SUITE} takes one dict, as in {_EXAMPLE}")
        try:
            options = self._options = _Options.model_validate(call.args[0])
        except ValidationError as error:
            problems = (" ".join([*map(str, it["loc"]), it["msg"]]) for it in error.errors())
            raise ValueError(f"{SUITE}: {'; '.join(problems)}") from None
        self._suite = Suite.of(options.command, options.must_pass, options.editable, options.timeout_seconds)
        if options.tests:
            _check_hidden(options.tests, gym)

    async def check(self, sandbox: AttachedContainer) -> None:
        """Raise `ValueError` if the container, once it is set up, has no such root or no shell."""
        root = self._root_in(sandbox)
        if root.top == PurePosixPath("/"):
            raise ValueError(f'{SUITE} needs the folder of the project: give "root", or the image a WORKDIR')
        if not ((top := (await root.visit([], "list", 0)).get(TOP)) and top.is_folder):
            raise ValueError(f"the root of {SUITE}, {root.top}, is not a folder after the setup")
        if not await sandbox.shell():
            raise ValueError(f"{SUITE} needs bash or sh, and {sandbox.image.name} has neither")

    async def grade(self, sandbox: AttachedContainer, start_twin: StartTwin) -> dict[str, Any]:
        """Give the result of the suite on the changes of an agent whose processes have been ended."""
        folder = self._options.tests
        tests = await in_thread(lambda: hidden_files(folder)) if folder else {}
        project = _GymProject(sandbox, self._root_in(sandbox), tests, start_twin)
        has_passed, info = await self._suite.grade(project)
        return {"score": has_passed, "info": info}

    def _root_in(self, sandbox: AttachedContainer) -> Folder:
        return GuestFolder(sandbox, os.path.normpath(PurePosixPath(sandbox.cwd, self._options.root)))


class _GymProject(Project):
    def __init__(
        self, sandbox: AttachedContainer, root: Folder, tests: dict[PurePosixPath, Path], start: StartTwin
    ) -> None:
        self.root, self.variables, self.tests = root, sandbox.env, tests
        self._image, self._start = sandbox.image, start

    @asynccontextmanager
    async def twin(self) -> AsyncIterator[Twin]:
        async with AsyncExitStack() as stack:
            try:
                sandbox = await stack.enter_async_context(self._start())
            except EnvironmentFailedError as error:  # Nothing of the agent's is there yet.
                message = f"the clean container for {SUITE} could not be set up: {error}"
                raise GraderUnavailableError(message) from error
            twin = _GymTwin(sandbox, self.root.top)
            await twin.reports.change([])
            yield twin

    async def identity(self) -> object:
        return self._image.id, sorted(self.variables.items()), self.root.top


class _GymTwin(Twin):
    def __init__(self, sandbox: AttachedContainer, root: PurePosixPath) -> None:
        self.root = GuestFolder(sandbox, root, sandbox.user)
        self.reports = GuestFolder(sandbox, _REPORTS, sandbox.user)
        self._sandbox = sandbox

    async def execute(self, line: str, seconds: float | None = None) -> ProcessResult:
        sandbox = self._sandbox
        argv, env = [await sandbox.shell() or "sh", "-c", line], with_runner_options(sandbox.env)
        try:
            return await sandbox.run(argv, env=env, cwd=str(self.root.top), timeout=seconds)
        except ContainerLostError as loss:
            if not sandbox.has_died_of_its_limit:
                raise
            return ProcessResult(-signal.SIGKILL, b"", str(loss).encode())

    async def finish(self) -> Sequence[KnownFaultError]:
        if self._sandbox.has_died_of_its_limit:
            return [GymLimitError(str(self._sandbox.container.exit))]
        await self._sandbox.end_processes()
        return await GymIncidents([self._sandbox], []).incidents()


def _check_hidden(tests: Path, gym: CustomGym) -> None:
    if not tests.is_dir():
        raise ValueError(f"the tests of {SUITE}, {tests}, are not a folder")
    files, context = hidden_files(tests).values(), gym.image_or_build_context
    if isinstance(context, Path) and is_sent(Build(context), files):
        raise ValueError(
            f"the hidden tests, {tests}, are in the gym's build context, so its image may hold them; "
            "keep them outside it, or list them in its .dockerignore"
        )
