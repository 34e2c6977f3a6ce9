"""Running one task's suite in clean twins of its workspace, with the agent's changes and without."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from hud.environment.grading_time import within_the_grade
from hud.environment.workspace import Workspace
from hud.graders.commands import in_thread
from hud.graders.suite import seed_cache
from hud.graders.suite.clean_copy import CleanCopy
from hud.graders.suite.folders import AuthorsFolders
from hud.graders.suite.report import Case
from hud.graders.suite.selection import Selection
from hud.graders.suite.twin import SuiteRun, clean_settings, program_folders, twin_of
from hud.sandbox.agent_files import LeftOut

_SHOWN_CHARACTERS = 2000


class Suite:
    """A task's tests, and the command that runs them. `run_changes` comes before `seed_cases`."""

    def __init__(self, workspace: Workspace, folders: AuthorsFolders, command: str, timeout: float) -> None:
        self._workspace, self._folders, self._command, self._timeout = workspace, folders, command, timeout
        self._settings = clean_settings(workspace, folders.seed)
        self._installed: list[str] = []

    async def run_changes(self, editable: Sequence[PurePosixPath] | None) -> tuple[SuiteRun, LeftOut]:
        """Run the suite on the agent's work, and give the changes that were left out too."""
        async with twin_of(self._settings) as twin:
            self._installed = await twin.installed(self._command)
            left_out = await in_thread(lambda: self._fill(twin.root, editable))
            return await twin.run(self._command, self._timeout), left_out

    async def seed_cases(self) -> list[Case] | None:
        """Give the tests that the untouched seed reports, or None if the grade has no time left for that.

        Raises:
            RuntimeError: The seed gives no report.
        """
        # Without isolation, an agent could write to the cache.
        key = await in_thread(self._key) if self._settings.require_isolation else None
        if key and (cases := await in_thread(lambda: seed_cache.load(key))):
            return cases
        # Starting a twin takes time that the grade's reply needs.
        if within_the_grade(1) != 1:
            return None
        async with twin_of(self._settings) as twin:
            await in_thread(
                lambda: CleanCopy(twin.root, self._settings.identity).lay(self._folders.test_files)
            )
            run = await twin.run(self._command, self._timeout)
        if run.is_cut_short:
            return None
        if run.fault:
            output = (run.info["stdout"] + run.info["stderr"])[-_SHOWN_CHARACTERS:]
            raise RuntimeError(
                f"SuiteGrader's command gives no report on the untouched seed: {run.fault}. "
                f"Its exit code was {run.info['exit_code']}, and its output ended:\n{output}"
            )
        if key:
            await in_thread(lambda: seed_cache.save(key, run.cases))
        return run.cases

    def _fill(self, root: Path, editable: Sequence[PurePosixPath] | None) -> LeftOut:
        copy = CleanCopy(root, self._settings.identity)
        selection = Selection(
            copy.seed,
            self._folders.test_files,
            self._folders.read,
            command=self._command,
            editable=editable,
            installed=_modules_among(self._installed),
            program_folders=program_folders(self._settings),
        )
        left_out = copy.take_changes(self._workspace.root, Path(self._settings.guest_path), selection)
        copy.lay(self._folders.test_files)
        return left_out

    def _key(self) -> str:
        # The seed counts by its content, since a template may make it in a new folder each time.
        options = replace(self._settings, seed=None), sorted(self._settings.env.items()), Path.cwd()
        return seed_cache.key_of(self._folders.digest(), self._command, options, self._installed)


def _modules_among(names: list[str]) -> list[str]:
    return [name.partition(".")[0] for name in names if "." not in name or name.endswith((".py", ".so"))]
