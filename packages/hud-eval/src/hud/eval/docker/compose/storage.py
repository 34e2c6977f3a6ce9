"""A rollout's volumes, and its copies of the project's files.

A bind mount would carry one rollout's writes to the next, and a remote engine lacks the files.
"""

import io
import tarfile
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from hud._async.tasks import uninterrupted
from hud.eval.containers.errors import EngineError
from hud.eval.containers.images.image import Image
from hud.eval.docker.compose.mounts import File, Mount
from hud.eval.docker.compose.service import Service
from hud.eval.docker.containers.container import Container, created
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.options.values import ComposeError

_SEED = "/.hud-seed"
# Stored jobs hold answers, and `.:/app` would show them to the agent.
_JOBS = ".hud"


class Storage:
    """The volumes and copied files of one rollout's services."""

    def __init__(self, engine: Engine, services: Collection[Service]) -> None:
        self._engine = engine
        self._users = {mount: service.name for service in services for mount in service.mounts}
        self._written = {mount.source for mount in self._users if not mount.is_read_only}
        self._volumes = {it.source: engine.new_name() for it in self._users if self._needs_volume(it)}
        for service in services:
            for file in self.files_of(service):
                if obstacle := self._obstacle_to(file, service, services):
                    problem = f"a file can't be copied to {file.target}, {obstacle}"
                    raise ComposeError(problem, "services", service.name)

    @asynccontextmanager
    async def made(self, images: Mapping[str, Image]) -> AsyncIterator[None]:
        engine = self._engine
        for mount in self._users:
            if mount.may_be_created and engine.is_local:  # Engines before version 23 don't create it.
                with suppress(OSError):
                    Path(mount.source).mkdir(parents=True)
        try:
            for name in self._volumes.values():
                await engine.create(engine.api.create_volume, name, labels=engine.labels)
            copied = {it.source: user for it, user in self._users.items() if it.kind == "copy"}
            for source, user in copied.items():
                if source in self._volumes:
                    await self._fill(source, images[user])
            yield
        finally:
            await uninterrupted(self._remove())

    def mounts_of(self, service: Service) -> list[dict[str, Any]]:
        mounts = [mount for mount in service.mounts if not self._is_copied_file(mount)]
        covers = [
            Mount("tmpfs", "", str(PurePosixPath(it.target, _JOBS)), is_read_only=True)
            for it in mounts
            if it.kind == "copy" and self._is_bound(it) and Path(it.source, _JOBS).is_dir()
        ]
        return [self._request_for(mount) for mount in mounts + covers]

    def files_of(self, service: Service) -> list[File]:
        copies = [File(Path(it.source), it.target) for it in service.mounts if self._is_copied_file(it)]
        return copies + service.files

    def _obstacle_to(self, file: File, service: Service, services: Collection[Service]) -> str | None:
        """Say why a file can't be copied in, if so. Unlike a mount, a copy lands in what is mounted there."""
        mounts = [it for it in service.mounts if not self._is_copied_file(it)]
        mounts += [Mount("tmpfs", "", target) for target in service.host.get("Tmpfs", ())]
        around = [it for it in mounts if PurePosixPath(file.target).is_relative_to(it.target)]
        if not around:
            return "since the service is read_only" if service.host.get("ReadonlyRootfs") else None
        mount = max(around, key=lambda it: len(it.target))
        if mount.kind == "tmpfs":
            return f"where the tmpfs at {mount.target} would hide it"
        if mount.is_read_only:
            return f"since {mount.target} is read-only"
        if mount.kind == "bind":
            return f"since it would be written to {mount.source} on the engine's machine"
        for other in services:
            if other is not service and mount.source and mount.source in (it.source for it in other.mounts):
                return f"since {mount.target} is shared with {other.name!r}"
        return None

    def _is_bound(self, mount: Mount) -> bool:
        """Whether this is a real bind mount. Local files that no service can change need no copy."""
        is_constant = mount.kind == "copy" and mount.source not in self._written
        return mount.kind == "bind" or (is_constant and self._engine.is_local and Path(mount.source).exists())

    def _is_copied_file(self, mount: Mount) -> bool:
        return mount.kind == "copy" and not self._is_bound(mount) and Path(mount.source).is_file()

    def _needs_volume(self, mount: Mount) -> bool:
        return bool(mount.source) and not self._is_bound(mount) and not self._is_copied_file(mount)

    def _request_for(self, mount: Mount) -> dict[str, Any]:
        request = {"Target": mount.target, "ReadOnly": mount.is_read_only}
        if mount.kind == "tmpfs":
            return request | {"Type": "tmpfs", "TmpfsOptions": {"SizeBytes": mount.size}}
        if self._is_bound(mount):
            creation = {"BindOptions": {"CreateMountpoint": True}} if mount.may_be_created else {}
            return request | {"Type": "bind", "Source": mount.source} | creation
        options = {"NoCopy": mount.starts_empty or mount.kind == "copy", "Labels": self._engine.labels}
        source = self._volumes.get(mount.source, "")
        return request | {"Type": "volume", "Source": source, "VolumeOptions": options}

    async def _fill(self, source: str, image: Image) -> None:
        """Copy a folder into its volume, through a container that never starts."""
        volume = self._request_for(Mount("copy", source, _SEED))
        config = {"Entrypoint": ["none"], "HostConfig": {"Mounts": [volume], "NetworkMode": "none"}}
        if Path(source).exists():
            async with created(self._engine, image, config) as container:
                await copy_in(container, [File(Path(source), _SEED)])

    async def _remove(self) -> None:
        for name in self._volumes.values():
            with suppress(EngineError):  # The batch's end tries again, and reports it.
                await self._engine.call(self._engine.api.remove_volume, name)


async def copy_in(container: Container, files: Sequence[File]) -> None:
    """Copy files into a container, keeping their owners and modes as a bind mount would."""

    def send() -> None:
        with tempfile.SpooledTemporaryFile(1 << 20) as packed:
            with tarfile.open(fileobj=packed, mode="w") as archive:
                for file in files:
                    _add(archive, file)
            packed.seek(0)
            container.engine.api.put_archive(container.name, "/", packed)

    if files:
        await container.engine.call(send)


def _add(archive: tarfile.TarFile, file: File) -> None:
    name = file.target.lstrip("/")
    if isinstance(file.source, Path) and file.owner is None:
        archive.add(file.source, name, filter=partial(_unless_jobs, name))
        return
    content = file.source.read_bytes() if isinstance(file.source, Path) else file.source
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, (entry.uid, entry.gid) = len(content), file.mode, file.owner or (0, 0)
    archive.addfile(entry, io.BytesIO(content))


def _unless_jobs(root: str, entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.name != root and PurePosixPath(entry.name).name == _JOBS else entry
