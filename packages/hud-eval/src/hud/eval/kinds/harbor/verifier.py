"""Running a step's tests, beside the agent's work or in a container of their own."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

from hud._async.tasks import in_thread
from hud._process import Tail
from hud.environment.grading_time import within_the_grade
from hud.eval.containers.backend import Backend
from hud.eval.containers.errors import ContainerLostError, failure
from hud.eval.containers.network import Network
from hud.eval.kinds.harbor.artifacts import Taken
from hud.eval.kinds.harbor.config import Step
from hud.eval.kinds.harbor.containers import ROOT, Containers, Starter
from hud.eval.kinds.harbor.folder import TaskFolder
from hud.eval.kinds.harbor.rewards import Rewards, read_rewards, reward_of
from hud.eval.kinds.harbor.rules import Rules
from hud.eval.kinds.harbor.trust import Trust
from hud.protocol.errors import EnvironmentFailedError, GraderUnavailableError
from hud.protocol.grade import InvalidScoreError
from hud.sandbox.folder import Change, Walk, copy_of
from hud.sandbox.guest_folder import GuestFolder
from hud.sandbox.network.refusals import Refusals

_TESTS, _LOGS = PurePosixPath("tests"), PurePosixPath("logs/verifier")
_OUTPUT = "test-stdout.txt"
_MOUNT_ERROR = re.compile(rb"(?=.*/tests\b).*(Invalid cross-device link|Device or resource busy)")
_CLEARING = [Change("empty", _TESTS, mode=0o755), Change("empty", _LOGS, mode=0o777)]


class Verifier:
    """The tests of one rollout. `scratch` is an empty folder of the host's."""

    def __init__(
        self, folder: TaskFolder, trust: Trust, rules: Rules, starter: Starter, scratch: Path
    ) -> None:
        self._folder, self._trust, self._rules, self._starter = folder, trust, rules, starter
        self._images_tests = scratch / "tests"
        self._kept_on = AsyncExitStack()

    async def aclose(self) -> None:
        """End what its tests have left running, which a later step may have needed."""
        await self._kept_on.aclose()

    @property
    def has_images_tests(self) -> bool:
        """Whether `prepare` found any."""
        return self._images_tests.exists()

    async def prepare(self, containers: Containers, *, is_untouched: bool) -> None:
        """Before the agent begins, get the verifiers' images, and save any tests that its own image holds."""
        for definition in self._folder.definitions()[1:]:
            await self._starter.image(definition)
        if is_untouched and await containers.main.peek(f"/{_TESTS}") != "absent":
            await GuestFolder(containers.main, f"/{_TESTS}", reader=ROOT).walk(Walk(), self._images_tests)

    async def run_shared(self, step: Step, containers: Containers, logs: Path) -> Rewards:
        """Run the tests where the agent worked, and save their logs in a new folder."""
        async with _out_of_reach(containers, self._starter.backend, self._kept_on) as beside:
            await beside.put([*_CLEARING, *await self._tests(step, [self._images_tests])])
            await containers.network.change(self._rules.tests(step), "grading")
            rewards = await self._run(step, beside, logs)
            if beside is not containers and reward_of(rewards) < 1:
                await in_thread(lambda: _check_mounts_were_no_obstacle(logs))
            if step.name:  # The next step's agent must find neither.
                await beside.put(_CLEARING)
        return rewards

    async def run_separate(self, step: Step, taken: Taken, logs: Path, refusals: Refusals) -> Rewards:
        """Run the tests on the artifacts, where the agent has never been."""
        definition, has_own = self._folder.verifiers(step), bool(self._folder.verifiers_own(step))
        network = Network(self._rules.of_verifier(step), refusals)
        async with AsyncExitStack() as stack:
            try:
                running = self._starter.running(definition, network, has_own_files=not has_own)
                containers = await stack.enter_async_context(running)
            except EnvironmentFailedError as error:  # Nothing of the agent's is there yet.
                raise GraderUnavailableError(f"the verifier's container could not start: {error}") from error
            await network.change(self._rules.tests(step), "grading")
            await containers.put(await in_thread(lambda: list(taken.changes(is_agents_image=not has_own))))
            await containers.put([_CLEARING[1], *([] if has_own else await self._tests(step, []))])
            if has_own:
                await containers.run(f"chmod +x /{_TESTS}/test.sh", ROOT, None)
            try:
                return await self._run(step, containers, logs)
            except ContainerLostError as loss:
                if containers.main.has_died_of_its_limit:
                    raise InvalidScoreError(f"the tests gave no reward, since {loss}") from None
                raise

    async def _tests(self, step: Step, earlier: list[Path]) -> list[Change]:
        layers = [*earlier, *self._folder.layers(step, "tests")]
        return await in_thread(lambda: list(with_script(layers, _TESTS, "test.sh")))

    async def _run(self, step: Step, containers: Containers, logs: Path) -> Rewards:
        verifier = step.verifier
        line, seconds = (
            f"(/{_TESTS}/test.sh) > /{_LOGS}/{_OUTPUT} 2>&1",
            within_the_grade(verifier.timeout_sec),
        )
        result = await containers.run(line, verifier.user, seconds, self._trust.variables(verifier.env))
        await GuestFolder(containers.main, f"/{_LOGS}", reader=ROOT).walk(Walk(), logs)
        which = f" of the step {step.name}" if step.name else ""
        if result.timed_out:
            setting = "timeout_sec" if seconds == verifier.timeout_sec else "grade_timeout"
            raise _with_output(
                "TimeoutError", f"the tests{which} took over {seconds:.0f} s ({setting})", logs
            )
        try:
            return read_rewards(logs)
        except InvalidScoreError as error:
            message = f"{error}, and test.sh{which} exited with code {result.returncode}"
            raise _with_output(type(error).__name__, message, logs, result.stderr) from None


def with_script(layers: Sequence[Path], top: PurePosixPath, script: str) -> Iterator[Change]:
    """Yield the changes that lay folders over one another, and let anyone run their script. This blocks."""
    for layer in layers:
        for change in copy_of(layer, top, follows_links=True):
            yield replace(change, mode=0o755) if change.path == top / script else change


@asynccontextmanager
async def _out_of_reach(
    containers: Containers, backend: Backend, owner: AsyncExitStack
) -> AsyncIterator[Containers]:
    """Give where to run tests so that no process which is still running can read them or write their logs."""
    if (await containers.main.status()).is_alone:
        yield containers
        return
    await containers.put(_CLEARING)
    try:
        starting = backend.with_private_folders(containers.main, [f"/{_TESTS}", f"/{_LOGS}"])
        yield replace(containers, main=await owner.enter_async_context(starting))
    except ContainerLostError as loss:
        await containers.main.status()  # It raises if the engine has lost both.
        raise InvalidScoreError(
            f"the tests were ended, perhaps by a process of the agent's: {loss}"
        ) from None


def _check_mounts_were_no_obstacle(logs: Path) -> None:
    """Tests that failed only because we hid them say nothing of the agent's work."""
    if (file := logs / _OUTPUT).is_file():
        with file.open("rb") as output:
            if any(map(_MOUNT_ERROR.match, iter(lambda: output.readline(4096), b""))):
                message = (
                    "the tests could not move or link their files, since /tests is a mount of its own while "
                    "a process of the agent's runs; have them copy instead"
                )
                raise _with_output("OSError", message, logs)


def _with_output(kind: str, message: str, logs: Path, more: bytes = b"") -> EnvironmentFailedError:
    tail = Tail()
    if (file := logs / _OUTPUT).is_file():
        with file.open("rb") as output:
            output.seek(max(file.stat().st_size - 4000, 0))
            tail.add(output.read())
    tail.add(more)
    return failure(kind, f"{message}. Its output ended:\n{tail.text()}" if tail.text() else message)
