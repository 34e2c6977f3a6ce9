"""A workspace as a suite's project. Its twins are workspaces with the same options and seed."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from hud._advice import warn_once
from hud._async.tasks import in_thread
from hud._process import temp_dir
from hud.environment.workspace import Workspace
from hud.environment.workspace.workspace import sandbox_of, settings_of, twin_of
from hud.graders.suite.authors_folders import AuthorsFolders, digest_of, files_in
from hud.graders.suite.clean_copy import twins_disk_mb
from hud.graders.suite.twin import Project, Twin, with_runner_options
from hud.protocol.errors import KnownFaultError
from hud.sandbox.base import ProcessResult
from hud.sandbox.host_folder import HostFolder
from hud.sandbox.mounts import Mount, is_bind
from hud.sandbox.writable import is_agent_writable


class WorkspaceProject(Project):
    """A running workspace, with the author's seed and hidden tests."""

    def __init__(self, workspace: Workspace, folders: AuthorsFolders) -> None:
        settings = settings_of(workspace)
        self.root, self.variables, self.tests = _root_of(workspace), settings.env, folders.test_files
        self._original = workspace
        self._settings = replace(
            settings,
            network=sandbox_of(workspace).network.rule,
            seed=folders.seed,
            mounts=tuple(_clean_mounts(settings.mounts)),
            system_mounts=settings.system_mounts and tuple(_clean_mounts(settings.system_mounts)),
            env=with_runner_options(settings.env),
            disk_mb=twins_disk_mb(settings.disk_mb)
            if isinstance(settings.disk_mb, int)
            else settings.disk_mb,
            require_isolation=workspace.bwrap_available,
        )

    @asynccontextmanager
    async def twin(self) -> AsyncIterator[Twin]:
        settings = self._settings
        async with temp_dir("hud-report-") as reports:
            if settings.identity:
                os.chown(reports, *settings.identity)
            mounts = (*settings.mounts, Mount("rw", reports, reports))
            workspace = twin_of(self._original, replace(settings, mounts=mounts))
            async with workspace.running():
                yield _WorkspaceTwin(workspace, reports)

    async def identity(self) -> object:
        settings = self._settings
        if not settings.require_isolation:  # An agent could write to the cache.
            return None
        # The seed counts by its content, since a template may make it in a new folder each time.
        seed = settings.seed
        digest = await in_thread(lambda: digest_of({it: seed / it for it in files_in(seed)} if seed else {}))
        return replace(settings, seed=None), sorted(settings.env.items()), Path.cwd(), digest


class _WorkspaceTwin(Twin):
    def __init__(self, workspace: Workspace, reports: Path) -> None:
        self.root, self.reports = _root_of(workspace), HostFolder(reports)
        self._workspace = workspace

    async def execute(self, line: str, seconds: float | None = None) -> ProcessResult:
        return await self._workspace.run(line, max_wait=seconds)

    async def finish(self) -> Sequence[KnownFaultError]:
        await self._workspace.terminate_sessions()
        return await self._workspace.incidents()


def _root_of(workspace: Workspace) -> HostFolder:
    settings = settings_of(workspace)
    seen_at = settings.guest_path if workspace.bwrap_available else None
    return HostFolder(workspace.root, seen_at, settings.identity)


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
