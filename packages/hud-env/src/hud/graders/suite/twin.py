"""Where an agent has worked, and its clean twins: the same seed, in a sandbox that it has never been in."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from hud._async.tasks import in_thread
from hud._process import temp_dir
from hud.environment.grading_time import within_the_grade
from hud.graders.commands import info_of
from hud.graders.suite import report
from hud.graders.suite.command import REPORT, simple_commands
from hud.protocol.errors import KnownFaultError
from hud.sandbox.base import ProcessResult
from hud.sandbox.folder import Folder

REPORT_FILE = PurePosixPath("report.xml")

# How a shell reports a command that a signal has ended.
_SIGNAL_CODES = range(129, 193)
# `pip install --target` puts these beside the modules.
_NOT_MODULES = {"__pycache__", "bin", "etc", "include", "man", "share"}
# Its arguments are the command's words. Any of them may be a Python, or lie beside one as `bin/pytest` does.
_LIST_INSTALLED = r"""
for word; do case $word in PYTHONPATH=*) export PYTHONPATH=${word#*=}${PYTHONPATH:+:$PYTHONPATH};; esac; done
known=:
for word in python3 python "$@"; do
    path=$(command -v -- "$word") || path=$word
    case ${path##*/} in python|python[0-9]*|pypy*) ;; *) path=${path%/*}/python3;; esac
    [ -f "$path" ] && [ -x "$path" ] || continue
    case $known in *:"$path":*) continue;; esac
    known=$known$path:
    "$path" -c '
import os, sys
for folder in filter(os.path.isdir, sys.path):
    if not os.path.samefile(folder, "."):
        print("\n".join(os.listdir(folder)))'
done
"""


@dataclass(frozen=True)
class SuiteRun:
    """One run of the suite.

    Attributes:
        info: How the command ended, and the end of its output.
        cases: The tests in its report.
        fault: Why there is no report that counts, if that is so.
        is_cut_short: Whether the grade's time ran out before the suite's own.
        limit: Which of the sandbox's limits it passed, if any.
    """

    info: dict[str, Any]
    cases: list[report.Case] = field(default_factory=list)
    fault: str | None = None
    is_cut_short: bool = False
    limit: str | None = None


class Twin(ABC):
    """A running twin, which serves for one run of the suite.

    Attributes:
        root: Its copy of the seed.
        reports: An empty folder outside that, which its commands can write to.
    """

    root: Folder
    reports: Folder

    @abstractmethod
    async def execute(self, line: str, seconds: float | None = None) -> ProcessResult:
        """Run a line of shell in the root."""

    @abstractmethod
    async def finish(self) -> Sequence[KnownFaultError]:
        """End all that its commands have started, and give its incidents."""

    async def installed(self, command: str) -> list[str]:
        """Give the names of the files in the folders that the command's Python imports from."""
        words = [word for part in simple_commands(command) for word in part]
        result = await self.execute(f"set -- {shlex.join(words)}\n{_LIST_INSTALLED}")
        return sorted(set(result.stdout.decode(errors="replace").split()) - _NOT_MODULES)

    async def run(self, command: str, timeout: float, preamble: str = "") -> SuiteRun:
        """Run the suite after a `preamble` of shell, and end all that it started."""
        seconds = within_the_grade(timeout)
        if not seconds:
            result = ProcessResult(None, b"", b"", timed_out=True)
            return SuiteRun(info_of(result, 0), fault="the tests timed out", is_cut_short=True)
        line = command.replace(REPORT, shlex.quote(str(self.reports.top / REPORT_FILE)))
        result = await self.execute(preamble + line, seconds)
        incidents = await self.finish()
        limit = next((str(it) for it in incidents if it.fault == "agent"), None)
        if incidents and not limit and result.returncode != 0:  # The machine may be why they failed.
            raise incidents[0]
        run = SuiteRun(info_of(result, seconds), limit=limit)
        if result.returncode is None:
            return replace(run, fault="the tests timed out", is_cut_short=seconds != timeout)
        if result.returncode < 0 or result.returncode in _SIGNAL_CODES:
            return replace(run, fault="the tests crashed")
        try:
            return replace(run, cases=await self._read_report())
        except report.BadReportError as error:
            return replace(run, fault=str(error))

    async def _read_report(self) -> list[report.Case]:
        async with temp_dir("hud-report-") as folder:
            saved = await self.reports.visit([REPORT_FILE], folder, report.MAX_BYTES)
            if (folder / REPORT_FILE).is_file():
                return await in_thread(lambda: report.read_report((folder / REPORT_FILE).read_bytes()))
        problems = [f"the report can't be read: {reason}" for reason in saved.left_out.values()]
        raise report.BadReportError(problems[0] if problems else "the command wrote no report")


class Project(ABC):
    """The root that an agent has worked in, whose processes have ended.

    Attributes:
        root: The files as it left them.
        variables: Those of its commands.
        tests: Where each of the hidden tests' files is on the host, by its path in the root.
    """

    root: Folder
    variables: Mapping[str, str]
    tests: Mapping[PurePosixPath, Path]

    @abstractmethod
    def twin(self) -> AbstractAsyncContextManager[Twin]:
        """Keep a new twin running for the length of the block."""

    @abstractmethod
    async def identity(self) -> object:
        """Give what else a twin's report depends on than its files, or None if that must not be kept."""

    def program_folders(self) -> Iterator[PurePosixPath]:
        """Yield the folders of the root that are on `PATH`."""
        for folder in self.variables.get("PATH", "").split(":"):
            if (path := self.root.top / folder).is_relative_to(self.root.top):
                yield path.relative_to(self.root.top)


def with_runner_options(variables: Mapping[str, str]) -> dict[str, str]:
    """Give a twin's variables. Without the one added, pytest runs no test where one file fails to import."""
    options = f"{variables.get('PYTEST_ADDOPTS', '')} --continue-on-collection-errors".strip()
    return {**variables, "PYTEST_ADDOPTS": options}
