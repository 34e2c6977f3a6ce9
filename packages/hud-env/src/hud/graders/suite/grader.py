"""The grader that an author calls."""

import os
from collections.abc import Sequence
from dataclasses import replace

from hud._advice import warn_once
from hud.environment.workspace import Workspace
from hud.environment.workspace.workspace import has_fixed_root, settings_of
from hud.graders.base import Grader
from hud.graders.commands import check_workspace, checked_timeout, in_thread, stop_the_agent
from hud.graders.suite.command import REPORT
from hud.graders.suite.folders import AuthorsFolders
from hud.graders.suite.selection import checked_editable
from hud.graders.suite.suite import Suite
from hud.graders.suite.twin import SuiteRun
from hud.graders.suite.verdict import SuiteFiles, Verdict, by_names, by_seed, unknown_names
from hud.protocol.results import SubScore

_DEFAULT_SECONDS = 600
_NO_TIME = "the grade's time ran out before SuiteGrader had run its tests on the untouched seed"


class SuiteGrader(Grader):
    """Scores 1 if a test suite passes on the agent's changes, in a sandbox that it has never been in."""

    name = "SuiteGrader"

    @classmethod
    async def compute_score(
        cls,
        *,
        workspace: Workspace,
        tests: str | os.PathLike[str],
        command: str,
        must_pass: Sequence[str] | None = None,
        editable: Sequence[str] | None = None,
        seed: str | os.PathLike[str] | None = None,
        timeout_seconds: float | None = None,
    ) -> SubScore:
        """End the agent's processes, and run the hidden tests on a clean copy of the seed with its changes.

        Changes to tests, to the runner's hooks and configuration, and to installed tools are left out. The
        agent's code still runs in the tests' process, where it can forge the report.

        Args:
            workspace: The running workspace that the agent worked in.
            tests: The folder that is laid over the copy. A relative path starts from the folder of the file
                that declared the workspace, or else from the working directory.
            command: A line of bash that runs in the copy's root, and writes JUnit XML to `{report}`.
            must_pass: The tests that count. By default, all that the untouched seed doesn't skip.
            editable: The files and folders to take changes from. By default, the whole root.
            seed: A folder with the root as the agent found it, if that is not the workspace's seed.
            timeout_seconds: How long the suite may take, by default 600. It never outlasts the grade.

        Returns:
            The score. Its `info` has the `reason`, the outcome of each of the `tests`, the changes that were
            `left_out`, and the command's exit code and output.

        Raises:
            ValueError: An argument can't be meant, or the agent can reach the tests or the seed.
            NotADirectoryError: `tests` or `seed` is not a folder.
            RuntimeError: The untouched seed gives no report either.
        """
        check_workspace(workspace)
        if not isinstance(command, str) or REPORT not in command:
            raise ValueError(f"{cls.__name__}'s command must write JUnit XML to {REPORT}, unlike {command!r}")
        _check_names(must_pass)
        paths, seconds = checked_editable(editable), checked_timeout(timeout_seconds, _DEFAULT_SECONDS)
        settings = settings_of(workspace)
        if seed is None and settings.seed is None and has_fixed_root(workspace):
            raise ValueError(
                f"{settings.title} has a fixed root, so {cls.__name__} can't tell what the agent changed; "
                "pass seed=, a folder with the files that it started from"
            )
        await stop_the_agent(workspace)
        if not workspace.bwrap_available:
            warn_once(
                f"{settings.title} is not isolated, so an agent can read or change {cls.__name__}'s hidden "
                "tests, seed and tools. Don't train on its rewards"
            )
        folders = await in_thread(lambda: AuthorsFolders(settings, seed, tests))
        files = await in_thread(lambda: SuiteFiles(folders.files, folders.read))
        suite = Suite(workspace, folders, command, seconds)
        run, left_out = await suite.run_changes(paths)
        verdict = await (
            _by_names(must_pass, run, suite, files) if must_pass else _by_seed(run, suite, files)
        )
        verdict = replace(verdict, fault=run.fault or verdict.fault)
        info = {"reason": verdict.reason, "tests": verdict.listing(), "left_out": left_out.summary()}
        return SubScore(name=cls.name, value=verdict.has_passed, info=info | run.info)


async def _by_names(names: Sequence[str], run: SuiteRun, suite: Suite, files: SuiteFiles) -> Verdict:
    """The seed is run only if a test is missing, to learn whether that is the author's doing."""
    verdict = await in_thread(lambda: by_names(names, run.cases))
    if not (missing := [name for name, outcome in verdict.tests if outcome == "missing"]):
        return verdict
    if (seed := await suite.seed_cases()) is None:
        warn_once(f"{_NO_TIME}, so a broken suite would score 0 unnoticed")
        return verdict
    if unknown := unknown_names(missing, seed, files):
        problem = (
            f"must_pass names {unknown[0]!r}, which the suite doesn't report, even on the untouched seed. "
            f"Its first test there is {files.name_of(seed[0])!r}"
        )
        # A run that failed may have stopped early, as the seed's may have, and must still get its 0.
        if run.cases and not verdict.fault and run.info["exit_code"] == 0:
            raise ValueError(problem)
        warn_once(problem)
    return verdict


async def _by_seed(run: SuiteRun, suite: Suite, files: SuiteFiles) -> Verdict:
    if (seed := await suite.seed_cases()) is None:
        if not run.fault and run.info["exit_code"] == 0:
            raise TimeoutError(f"{_NO_TIME}; raise grade_timeout, or pass must_pass")
        warn_once(f"{_NO_TIME}, so a broken suite would score 0 unnoticed")
        return Verdict([], f"the runner exited with code {run.info['exit_code']}")
    if {case.outcome for case in seed} == {"passed", "skipped"}:
        warn_once(
            "the untouched seed passes every test that it doesn't skip, so SuiteGrader gives an idle agent "
            "1. If the skipped tests are the task, name them in must_pass"
        )
    return await in_thread(lambda: by_seed(seed, run.cases, run.info["exit_code"], files))


def _check_names(names: Sequence[str] | None) -> None:
    is_list = isinstance(names, list | tuple) and all(isinstance(it, str) and it for it in names)
    if names is not None and not (is_list and names):
        raise ValueError(f"must_pass must be a list of one or more tests' names, not {names!r:.200}")
