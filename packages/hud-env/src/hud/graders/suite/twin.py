"""A workspace's clean twin: the same options and seed, in a sandbox that the agent has never been in."""

import os
import shlex
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from hud._advice import warn_once
from hud._process import temp_dir
from hud.environment.grading_time import within_the_grade
from hud.environment.workspace import Workspace
from hud.environment.workspace.settings import Settings
from hud.environment.workspace.workspace import settings_of, workspace_with
from hud.graders.commands import in_thread, info_of
from hud.graders.suite import report
from hud.graders.suite.command import REPORT, simple_commands
from hud.sandbox.agent_files import AgentFiles
from hud.sandbox.base import ProcessResult
from hud.sandbox.mounts import Mount, is_bind
from hud.sandbox.writable import is_agent_writable

# How a shell reports a command that a signal has ended.
_SIGNAL_CODES = range(129, 193)
# Its arguments are the command's words. Any of them may be a Python, or lie beside one as `bin/pytest` does.
_LIST_INSTALLED = r"""
for word; do case $word in PYTHONPATH=*) export PYTHONPATH=${word#*=}${PYTHONPATH:+:$PYTHONPATH};; esac; done
pythons=()
for word in python3 python "$@"; do
    path=$(command -v -- "$word") || path=$word
    case ${path##*/} in python|python[0-9]*|pypy*) ;; *) path=${path%/*}/python3;; esac
    [ -f "$path" ] && [ -x "$path" ] || continue
    for known in "${pythons[@]}"; do [ "$known" = "$path" ] && continue 2; done
    pythons+=("$path")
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
    """

    info: dict[str, Any]
    cases: list[report.Case] = field(default_factory=list)
    fault: str | None = None
    is_cut_short: bool = False


def clean_settings(workspace: Workspace, seed: Path | None) -> Settings:
    """Give the options of a workspace's twins."""
    settings = settings_of(workspace)
    # Or pytest would run no test at all where one file fails to import.
    options = f"{settings.env.get('PYTEST_ADDOPTS', '')} --continue-on-collection-errors".strip()
    return replace(
        settings,
        seed=seed,
        mounts=tuple(_clean_mounts(settings.mounts)),
        system_mounts=settings.system_mounts and tuple(_clean_mounts(settings.system_mounts)),
        env={**settings.env, "PYTEST_ADDOPTS": options},
        require_isolation=workspace.bwrap_available,
    )


def program_folders(settings: Settings) -> Iterator[PurePosixPath]:
    """Yield the folders of the root that are on the shell's `PATH`."""
    for folder in settings.env.get("PATH", "").split(os.pathsep):
        if (path := PurePosixPath(settings.guest_path, folder)).is_relative_to(settings.guest_path):
            yield path.relative_to(settings.guest_path)


class Twin:
    """A running twin, which serves for one run of the suite."""

    def __init__(self, workspace: Workspace, report_path: Path) -> None:
        self.root = workspace.root
        self._workspace, self._report = workspace, report_path

    async def installed(self, command: str) -> list[str]:
        """Give the names of the files in the folders that the command's Python imports from."""
        words = [word for part in simple_commands(command) for word in part]
        result = await self._workspace.run(f"set -- {shlex.join(words)}\n{_LIST_INSTALLED}")
        return sorted(set(result.stdout.decode(errors="replace").split()) - {"__pycache__"})

    async def run(self, command: str, timeout: float) -> SuiteRun:
        """Run the suite, and end all that it started."""
        seconds = within_the_grade(timeout)
        if not seconds:  # The copy may be unfinished.
            result = ProcessResult(None, b"", b"", timed_out=True)
            return SuiteRun(info_of(result, 0), fault="the tests timed out", is_cut_short=True)
        line = command.replace(REPORT, shlex.quote(str(self._report)))
        result = await self._workspace.run(line, max_wait=seconds)
        await self._workspace.terminate_sessions()
        for incident in await self._workspace.incidents():
            if incident.fault != "agent" and result.returncode != 0:  # The machine may be why they failed.
                raise incident
        info = info_of(result, seconds)
        if result.returncode is None:
            return SuiteRun(info, fault="the tests timed out", is_cut_short=seconds != timeout)
        if result.returncode < 0 or result.returncode in _SIGNAL_CODES:
            return SuiteRun(info, fault="the tests crashed")
        try:
            return SuiteRun(info, await in_thread(self._read_report))
        except report.BadReportError as error:
            return SuiteRun(info, fault=str(error))

    def _read_report(self) -> list[report.Case]:
        files = AgentFiles(report.MAX_BYTES)
        for entry in files.walk(self._report, "the report", skips=lambda _: True):
            if entry.content:
                return report.read_report(entry.content.read())
        problems = [f"the report can't be read: {reason}" for reason in files.left_out.values()]
        raise report.BadReportError(problems[0] if problems else "the command wrote no report")


@asynccontextmanager
async def twin_of(settings: Settings) -> AsyncIterator[Twin]:
    """Keep a twin with these options running for the length of the block."""
    async with temp_dir("hud-report-") as folder:
        if settings.identity:
            os.chown(folder, *settings.identity)
        workspace = workspace_with(replace(settings, mounts=(*settings.mounts, Mount("rw", folder, folder))))
        async with workspace.running():
            yield Twin(workspace, folder / "report.xml")


def _clean_mounts(mounts: Sequence[Mount]) -> Iterator[Mount]:
    for mount in mounts:
        if not is_bind(mount) or not is_agent_writable(Path(mount.src).absolute()):
            yield mount
            continue
        warn_once(
            f"the agent can write to what is mounted at {mount.dst}, so SuiteGrader's tests find nothing "
            "there. Put what they need in the seed, the hidden tests or a ro mount"
        )
        if not os.path.isfile(mount.src):  # noqa: PTH113
            yield Mount("tmpfs", dst=mount.dst, optional=True)
