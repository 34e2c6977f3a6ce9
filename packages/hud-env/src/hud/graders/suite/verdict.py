"""Deciding from a report whether the tests that count have passed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Literal

from hud.graders.suite.report import Case, Outcome

_WORST_FIRST: list[Outcome | Literal["missing"]] = ["failed", "skipped", "missing", "passed"]
_MOST_LISTED, _MOST_EXCUSED, _LONGEST_NAME = 10_000, 100, 300


@dataclass(frozen=True)
class Verdict:
    """The outcome of each test that counts, any fault of the run as a whole, and the tests that may skip."""

    tests: Sequence[tuple[str, Outcome | Literal["missing"]]]
    fault: str | None = None
    excused: Sequence[str] = ()

    @property
    def has_passed(self) -> bool:
        return not self.fault and {outcome for _, outcome in self.tests} == {"passed"}

    @property
    def reason(self) -> str:
        passed = sum(outcome == "passed" for _, outcome in self.tests)
        return self.fault or f"{passed} of {len(self.tests)} tests passed"

    def listing(self) -> dict[str, str]:
        """Give each test's outcome by its name, with the failures first, within a grade's size."""
        listed: dict[str, str] = {}
        for name, outcome in sorted(self.tests, key=lambda it: _WORST_FIRST.index(it[1]))[:_MOST_LISTED]:
            listed.setdefault(name[:_LONGEST_NAME], outcome)
        return listed

    def not_counted(self) -> list[str]:
        """Give the names of the tests that may skip, within a grade's size."""
        return [name[:_LONGEST_NAME] for name in self.excused[:_MOST_EXCUSED]]


class SuiteFiles:
    """The files of the seed and the hidden tests, which give a report's names their meaning."""

    def __init__(self, paths: Iterable[PurePosixPath]) -> None:
        self._paths = set(paths)
        self._modules = {_dotted(str(path)): path for path in self._paths if path.suffix == ".py"}

    def name_of(self, case: Case) -> str:
        """Give a case's name as an author would write it in `must_pass`."""
        if not case.classname:
            return str(self._modules.get(case.name, case.name))
        path, classes = self._split(case.classname)
        return "::".join([str(path), *classes, case.name] if path else [case.classname, case.name])

    def module_of(self, case: Case) -> PurePosixPath | None:
        """Give the Python file that a case has come from, if any."""
        return self._split(case.classname or case.name)[0]

    def is_unloaded(self, case: Case) -> bool:
        """Whether a case stands for a whole file, which the runner failed to load."""
        parts = PurePosixPath(case.name).parts[-100:]
        is_file = any(PurePosixPath(*parts[start:]) in self._paths for start in range(len(parts)))
        is_stand_in = is_file or _is_uncollected(case) or case.classname.endswith("._FailedTest")
        return case.outcome == "failed" and is_stand_in

    def _split(self, classname: str) -> tuple[PurePosixPath | None, list[str]]:
        parts = classname.split(".", 100)
        for end in range(len(parts), 0, -1):
            if path := self._modules.get(".".join(parts[:end])):
                return path, parts[end:]
        return None, parts


def by_names(names: Sequence[str], cases: Sequence[Case]) -> Verdict:
    """Require the named tests to pass. Where several cases have one name, all of them must.

    A name is pytest's `file.py::Class::test[param]`, or a case's name, alone or after its classname and
    either `.` or `::`.
    """
    found: dict[str, set[Outcome]] = defaultdict(set)
    for case in cases:
        for name in (case.name, f"{case.classname}.{case.name}", f"{case.classname}::{case.name}"):
            found[name].add(case.outcome)
    tests = [(name, _worst(found[name] | found[_as_reported(name)])) for name in dict.fromkeys(names)]
    return Verdict(tests, _interruption(cases))


def by_seed(
    seed: Sequence[Case],
    cases: Sequence[Case],
    exit_code: int | None,
    files: SuiteFiles,
    guarded: Sequence[Case] = (),
) -> Verdict:
    """Require every test to pass that the untouched seed reports and doesn't skip.

    The seed may not reach them all, as when a file imports a function that is still to be written. So a test
    that is new in `cases` must pass too, and the runner must then have ended well. It may skip only if it
    doesn't fail among the `guarded` cases, those of a run in which the agent's code can't skip.

    Raises:
        ValueError: The seed's report can't tell which tests count.
    """
    _check_seed(seed, files)
    found: dict[tuple[str, str, str], list[Case]] = defaultdict(list)
    for case in filter(lambda it: it.name, cases):
        found[_key(case)].append(case)
    known = {_key(case): case for case in seed if case.name and not _is_uncollected(case)}
    required = {_key(case) for case in seed if case.outcome != "skipped"}
    unfailed = set(map(_key, guarded)) - {_key(case) for case in guarded if case.outcome == "failed"}
    tests, excused = [], []
    for key, case in (known | {key: group[0] for key, group in found.items()}).items():
        outcome = _worst({it.outcome for it in found.get(key, ())})
        if key in known:
            may_skip = key not in required
        else:
            may_skip = key in unfailed and all(_could_be_own_skip(it, files) for it in found[key])
        if outcome == "failed" or not may_skip:
            tests.append((files.name_of(case), outcome))
        else:
            excused.append(files.name_of(case))
    classnames = {case.classname for case in cases}
    for case in filter(_is_uncollected, seed):
        prefix = f"{case.classname}.{case.name}.".lstrip(".")
        if _key(case) not in found and not any(f"{it}.".startswith(prefix) for it in classnames):
            tests.append((files.name_of(case), "missing"))
    verdict = Verdict(tests, _interruption(cases), excused)
    if verdict.has_passed and exit_code and found.keys() - known.keys():
        return replace(
            verdict, fault=f"the runner exited with code {exit_code}, so some tests may not have run"
        )
    return verdict


def unknown_names(names: Sequence[str], seed: Sequence[Case], files: SuiteFiles) -> list[str]:
    """Give the names that the seed's report lacks, and that no solution could be expected to add."""
    if any(files.is_unloaded(case) or _is_skipped_file(case) for case in seed):
        return []
    # A test's parameters may come from the code under test.
    functions = [replace(case, name=case.name.partition("[")[0] + "[") for case in seed]
    wanted = {name: "".join(name.partition("[")[:2]) for name in names}
    outcomes = dict(by_names(list(wanted.values()), [*seed, *functions]).tests)
    return [name for name in names if outcomes[wanted[name]] == "missing"]


def _check_seed(seed: Sequence[Case], files: SuiteFiles) -> None:
    if all(case.outcome == "skipped" for case in seed):
        raise ValueError("the untouched seed skips every test, so name those that count in must_pass")
    for case in seed:
        # Only pytest's names say which file a test has come from.
        if files.is_unloaded(case) and not _is_uncollected(case):
            raise ValueError(
                f"the runner can't load {case.name!r} on the untouched seed, so the tests in it are unknown. "
                "Name those that count in must_pass"
            )


def _could_be_own_skip(case: Case, files: SuiteFiles) -> bool:
    # A test's parameters may come from the code under test.
    is_empty = case.message.startswith("got empty parameter set")
    return case.outcome == "skipped" and not is_empty and bool(files.module_of(case))


def _is_uncollected(case: Case) -> bool:
    return case.outcome == "failed" and case.message == "collection failure"


def _is_skipped_file(case: Case) -> bool:
    return case.outcome == "skipped" and case.message == "collection skipped"


def _interruption(cases: Sequence[Case]) -> str | None:
    return None if all(case.name for case in cases) else "the tests were interrupted"


def _key(case: Case) -> tuple[str, str, str]:
    return case.suite, case.classname, case.name


def _worst(outcomes: set[Outcome]) -> Outcome | Literal["missing"]:
    return min(outcomes, key=_WORST_FIRST.index, default="missing")


def _as_reported(name: str) -> str:
    """Turn pytest's `a/b.py::C::test[x::y]` into the `a.b.C::test[x::y]` of its report."""
    start, bracket, parameters = name.partition("[")
    path, *names = start.split("::")
    if not names:
        return name
    return f"{'.'.join([_dotted(path.removeprefix('./')), *names[:-1]])}::{names[-1]}{bracket}{parameters}"


def _dotted(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".")
