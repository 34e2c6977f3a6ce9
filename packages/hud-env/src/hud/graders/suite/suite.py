"""Running one task's suite in clean twins, with the agent's changes and without."""

import asyncio
import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from hud._advice import warn_once
from hud._async.tasks import in_thread
from hud._process import temp_dir
from hud.environment.grading_time import within_the_grade
from hud.graders.commands import checked_timeout
from hud.graders.suite import seed_cache
from hud.graders.suite.authors_folders import digest_of
from hud.graders.suite.clean_copy import lay, repeat_changes
from hud.graders.suite.command import REPORT, ignoring
from hud.graders.suite.report import Case
from hud.graders.suite.selection import TOOLS, Selection, checked_editable
from hud.graders.suite.skips import with_guard
from hud.graders.suite.twin import Project, SuiteRun, Twin
from hud.graders.suite.verdict import SuiteFiles, Verdict, by_names, by_seed, unknown_names
from hud.sandbox.agent_files import MAX_BYTES, LeftOut
from hud.sandbox.changes import starting_point
from hud.sandbox.folder import TOP, Listing

_DEFAULT_SECONDS = 600
_SHOWN_CHARACTERS = 2000
_NO_TIME = "the grade's time ran out before the suite had run on the untouched seed"


@dataclass(frozen=True)
class Suite:
    """A task's command, and what counts. `SuiteGrader` describes each field."""

    command: str
    must_pass: Sequence[str] | None
    editable: Sequence[PurePosixPath] | None
    seconds: float

    @classmethod
    def of(
        cls,
        command: str,
        must_pass: Sequence[str] | None,
        editable: Sequence[str] | None,
        seconds: float | None,
    ) -> Self:
        """Check an author's arguments, and raise `ValueError` for one that can't be meant."""
        if not isinstance(command, str) or REPORT not in command:
            raise ValueError(f"a suite's command must write JUnit XML to {REPORT}, unlike {command!r}")
        is_list = isinstance(must_pass, list | tuple) and all(isinstance(it, str) and it for it in must_pass)
        if must_pass is not None and not (is_list and must_pass):
            raise ValueError(f"must_pass must be a list of one or more tests' names, not {must_pass!r:.200}")
        return cls(command, must_pass, checked_editable(editable), checked_timeout(seconds, _DEFAULT_SECONDS))

    async def grade(self, project: Project) -> tuple[bool, dict[str, Any]]:
        """Say whether the agent's work passes, with the details for a grade's `info`."""
        async with temp_dir("hud-suite-") as scratch:
            grading = _Grading(self, project, scratch)
            run = await grading.run_changes()
            names = self.must_pass
            verdict = await (grading.by_names(names, run) if names else grading.by_seed(run))
        verdict = replace(verdict, fault=run.fault or verdict.fault)
        if {outcome for _, outcome in verdict.tests} - {"passed"} == {"skipped"}:
            warn_once(
                "a suite scored 0 only for skipped tests or subtests, which the agent's code may have "
                "skipped. If a right solution skips them too, give must_pass, and leave them out of it"
            )
        reason = f"{verdict.reason}; {run.limit}" if run.limit else verdict.reason
        if run.limit and not verdict.has_passed:
            warn_once(f"a suite failed, and {run.limit}. If a right solution does so too, raise that limit")
        info = {"reason": reason, "tests": verdict.listing(), "left_out": grading.left_out.summary()}
        if verdict.excused:
            info["not_counted"] = verdict.not_counted()
        return verdict.has_passed, info | run.info


class _Grading:
    """The grading of one rollout. `run_changes` comes first.

    Args:
        suite: What to run.
        project: Where the agent has worked.
        scratch: A folder of the host's.
        guarded: The test files in which a skip by the agent's code is to fail.
    """

    def __init__(
        self, suite: Suite, project: Project, scratch: Path, guarded: Collection[PurePosixPath] = ()
    ) -> None:
        self.left_out = LeftOut()
        self._suite, self._project, self._scratch, self._guarded = suite, project, scratch, guarded
        self._sources, self._changed = scratch / "seed", scratch / "changed"
        self._seed = Listing()
        self._installed: list[str] = []
        self._preamble = ""

    async def run_changes(self) -> SuiteRun:
        """Run the suite on the agent's work."""
        async with self._project.twin() as twin:
            try:
                async with asyncio.timeout(within_the_grade(None)) as copying:
                    await self._fill(twin)
            except TimeoutError:
                if not copying.expired():
                    raise
                return await twin.run(self._suite.command, 0)
            return await twin.run(self._suite.command, self._suite.seconds, self._preamble)

    async def by_names(self, names: Sequence[str], run: SuiteRun) -> Verdict:
        """Require the named tests. The seed is run only if one is missing, as by the author's slip."""
        verdict = await in_thread(lambda: by_names(names, run.cases))
        if not (missing := [name for name, outcome in verdict.tests if outcome == "missing"]):
            return verdict
        if (seed := await self._seed_cases()) is None:
            warn_once(f"{_NO_TIME}, so a broken suite would score 0 unnoticed")
            return verdict
        files = await in_thread(self._files)
        if unknown := unknown_names(missing, seed, files):
            problem = (
                f"must_pass names {unknown[0]!r}, which the suite doesn't report, even on the untouched "
                f"seed. Its first test there is {files.name_of(seed[0])!r}"
            )
            # A run that failed may have stopped early, as the seed's may have, and must still get its 0.
            if run.cases and not verdict.fault and run.info["exit_code"] == 0:
                raise ValueError(problem)
            warn_once(problem)
        return verdict

    async def by_seed(self, run: SuiteRun) -> Verdict:
        """Require the tests that the untouched seed reports."""
        if (seed := await self._seed_cases()) is None:
            if not run.fault and run.info["exit_code"] == 0:
                raise TimeoutError(f"{_NO_TIME}; raise grade_timeout, or pass must_pass")
            warn_once(f"{_NO_TIME}, so a broken suite would score 0 unnoticed")
            return Verdict([], f"the runner exited with code {run.info['exit_code']}")
        verdict = await self._decide(seed, run)
        if {case.outcome for case in seed} == {"passed", "skipped"}:
            warn_once(
                "the untouched seed passes every test that it doesn't skip, so the suite gives an idle agent "
                "1. If the skipped tests are the task, name them in must_pass"
            )
        elif verdict.excused:
            warn_once(
                "a suite has tests that skip themselves, so an agent can score 1 without passing them; see "
                "not_counted in the grade. If any is part of the task, name the tests that count in must_pass"
            )
        return verdict

    async def _decide(self, seed: Sequence[Case], run: SuiteRun) -> Verdict:
        """Give the verdict, and run the suite again if it turns on who has skipped a test."""
        files = await in_thread(self._files)

        async def given(guarded: Sequence[Case]) -> Verdict:
            return await in_thread(lambda: by_seed(seed, run.cases, run.info["exit_code"], files, guarded))

        at_worst, at_best = await given(()), await given(run.cases)
        if at_worst.has_passed or not at_best.has_passed:
            return at_best if at_best.tests else at_worst
        paths = {path for it in run.cases if it.outcome == "skipped" and (path := files.module_of(it))}
        again = None
        if _has_time_for_a_twin():
            async with temp_dir("hud-suite-") as scratch:
                again = await _Grading(self._suite, self._project, scratch, paths).run_changes()
        if again is None or again.is_cut_short:
            raise TimeoutError(
                "the grade's time ran out before a second run had shown who skips tests; "
                "raise grade_timeout, or pass must_pass"
            )
        if again.fault:
            return replace(at_worst, fault=f"in a second run, to see who skips tests, {again.fault}")
        if (verdict := await given(again.cases)).has_passed:
            return verdict
        return replace(verdict, fault=f"{verdict.reason}, and a second run put a skip down to the agent")

    async def _fill(self, twin: Twin) -> None:
        suite, project = self._suite, self._project
        self._seed = await starting_point(twin.root, TOOLS)
        await twin.root.visit(
            [it for it in self._seed_files() if it.suffix == ".py"], self._sources, MAX_BYTES
        )
        self._installed = await twin.installed(suite.command)
        selection = await in_thread(
            lambda: Selection(
                self._seed_files(),
                project.tests,
                self._read,
                command=suite.command,
                editable=suite.editable,
                installed=_modules_among(self._installed),
                program_folders=project.program_folders(),
            )
        )
        taken, self.left_out = await repeat_changes(
            project.root, twin.root, self._seed, selection, self._changed
        )
        await lay(project.tests, twin.root)
        if self._guarded:
            await lay(await in_thread(lambda: self._with_guard(taken)), twin.root)
        known = {*self._seed, *(step for path in project.tests for step in (path, *path.parents))}
        self._preamble = await in_thread(
            lambda: ignoring((it for it in taken if it not in known), known, twin.root.top)
        )
        _check_spelling(suite.editable or (), known)
        beside = {it.parent for it in taken} & {it.parent for it in project.tests} - {TOP}
        if beside and not suite.editable:
            warn_once(
                f"a suite took the agent's changes in {min(beside)}/, which has hidden tests, so it "
                "could weaken their helpers there. Name the sources in editable"
            )

    def _with_guard(self, taken: Sequence[PurePosixPath]) -> dict[PurePosixPath, Path]:
        # A source that the agent has changed may hold a skipped doctest.
        tests = {path: self._read(path) for path in set(self._guarded).difference(taken)}
        return with_guard(tests, (self._changed / it for it in taken), self._scratch / "guarded")

    async def _seed_cases(self) -> list[Case] | None:
        """Give the tests that the untouched seed reports, or None if the grade has no time left for that.

        Raises:
            RuntimeError: The seed gives no report.
        """
        key = await self._key()
        if key and (cases := await in_thread(lambda: seed_cache.load(key))):
            return cases
        if not _has_time_for_a_twin():
            return None
        async with self._project.twin() as twin:
            await lay(self._project.tests, twin.root)
            run = await twin.run(self._suite.command, self._suite.seconds)
        if run.is_cut_short:
            return None
        if run.fault:
            output = (run.info["stdout"] + run.info["stderr"])[-_SHOWN_CHARACTERS:]
            advice = " (if the bug itself hangs, give must_pass)" if run.info.get("timed_out") else ""
            raise RuntimeError(
                f"the suite's command gives no report on the untouched seed: {run.fault}{advice}. "
                f"Its exit code was {run.info['exit_code']}, and its output ended:\n{output}"
            )
        if key:
            await in_thread(lambda: seed_cache.save(key, run.cases))
        return run.cases

    async def _key(self) -> str | None:
        if (identity := await self._project.identity()) is None:
            return None
        parts = identity, self._seed, self._suite.command, self._installed
        return await in_thread(lambda: seed_cache.key_of(*parts, digest_of(self._project.tests)))

    def _seed_files(self) -> list[PurePosixPath]:
        return [path for path, item in self._seed.items() if not item.is_folder]

    def _files(self) -> SuiteFiles:
        return SuiteFiles([*self._seed_files(), *self._project.tests])

    def _read(self, path: PurePosixPath) -> bytes:
        """Give the bytes of one of the author's Python files. A link in the seed has none."""
        file = self._project.tests.get(path, self._sources / path)
        return file.read_bytes() if file.is_file() else b""


def _has_time_for_a_twin() -> bool:
    """Whether one can start without taking time that the grade's reply needs."""
    return within_the_grade(1) == 1


def _check_spelling(editable: Sequence[PurePosixPath], known: set[PurePosixPath]) -> None:
    """A path that the seed lacks may be the agent's to make, so only one that is like another is suspect."""
    for path in set(editable) - known:
        beside = [it.name for it in known if it.parent == path.parent]
        if near := difflib.get_close_matches(path.name, beside, n=1, cutoff=0.75):
            warn_once(f"editable names {str(path)!r}, which the seed lacks; did you mean {near[0]!r}?")


def _modules_among(names: list[str]) -> list[str]:
    return [name.partition(".")[0] for name in names if "." not in name or name.endswith((".py", ".so"))]
