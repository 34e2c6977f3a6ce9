"""Building a Dockerfile with buildah, in the engine's user namespace and on a network of its own."""

import asyncio
import hashlib
import os
import re
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from hud._async.tasks import in_thread
from hud.eval.containers.errors import BuildFailedError, EngineError, ImageNotFoundError
from hud.eval.containers.images.context import DOCKERFILE_IN_ARCHIVE, Build, pack
from hud.eval.containers.images.dockerfile import base_images, buildkit_syntax
from hud.eval.containers.images.progress import brief_progress
from hud.eval.containers.images.sdk import NoWheelError, sdk_files, wants_sdk
from hud.eval.native.engine import as_engines_root
from hud.eval.native.images.cache import Cache, Pins
from hud.eval.native.images.image import own_architecture
from hud.eval.native.images.local_docker import find_in_docker, save_from_docker
from hud.eval.native.images.registry import Reference
from hud.eval.native.machine import (
    ADDRESS,
    HOST_NAME,
    NAME_SERVER,
    MachineLacksError,
    find_buildah,
    find_program,
    identity,
    network_helper,
)
from hud.protocol.errors import Failure

_POLL_SECONDS = 0.05
_LINES_KEPT = 60
_HEREDOCS_SINCE = (1, 33)
_PASSED_ON = ("PATH", "HOME", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "SSL_CERT_FILE", "SSL_CERT_DIR")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# A short name means what it does to Docker.
_REGISTRIES = 'unqualified-search-registries = ["docker.io"]\nshort-name-mode = "permissive"\n'


class Builder:
    """One build, in a `scratch` folder that its caller removes.

    Attributes:
        key: A digest of all that the image is made from, with those of its bases that Docker has.
    """

    def __init__(self, build: Build, cache: Cache, scratch: Path, digest: str, local: dict[str, str]) -> None:
        self._build, self._cache, self._scratch, self._local = build, cache, scratch, local
        self._subject = str(build.context or "an image")
        self.key = hashlib.sha256(repr((digest, local)).encode()).hexdigest()[:32]

    @classmethod
    async def of(cls, build: Build, cache: Cache, scratch: Path) -> Self:
        """Read the build's context."""

        def read() -> tuple[Build, str]:
            whole = build
            if wants_sdk(build.dockerfile_text()):
                whole = replace(build, files={**sdk_files(own_architecture()), **build.files})
            scratch.mkdir()
            with (scratch / "context.tar").open("w+b") as archive:
                return whole, pack(whole, archive)

        try:
            build, digest = await in_thread(read)
        except (NoWheelError, OSError, ValueError) as error:
            raise BuildFailedError(
                Failure("BuildFailed", f"building {build.context} failed: {error}")
            ) from None
        bases = base_images(build.dockerfile_text(), build.all_args())
        local = {name: found.id for name in bases if (found := await find_in_docker(name))}
        return cls(build, cache, scratch, digest, local)

    async def build(self) -> Path:
        """Build it, and give the archive of the image."""
        build, scratch, store = self._build, self._scratch, self._cache.builds
        await self._check_buildah()
        pins = Pins([store])
        try:
            await in_thread(self._unpack_context)
            await self._bring_local_bases()
            options = [f"--build-arg={name}={value}" for name, value in build.all_args().items()]
            options += [f"--target={build.target}"] if build.target else []
            # Older versions of crun refuse a machine that has cgroups of both versions.
            options += [f"--runtime={runc}"] if (runc := find_program("runc")) else []
            await self._buildah(
                *("build", "--layers", "--format=docker", "--force-rm", "--pull=false", "--http-proxy=false"),
                *("--isolation=rootless", "--network=host", f"--dns={NAME_SERVER}", *options),
                *("--uts=host", f"--add-host={HOST_NAME}:{ADDRESS}"),
                *(
                    f"--iidfile={scratch / 'id'}",
                    f"--file={scratch / 'Dockerfile'}",
                    str(scratch / "context"),
                ),
                network=network_helper(for_build=True),
            )
            await self._buildah(
                "push", (scratch / "id").read_text(), f"docker-archive:{scratch / 'image.tar'}"
            )
        finally:
            if store.is_dir():
                used = await self._run(["du", "-skx", str(store)])
                size = re.search(r"^\d+(?=\t)", used[1], re.MULTILINE)
                store.with_suffix(".size").write_text(str(int(size[0]) * 1024 if size else 0))
            del pins
        return scratch / "image.tar"

    async def _check_buildah(self) -> None:
        program = find_buildah(self._subject)
        needs = buildkit_syntax(self._build.dockerfile_text())
        if needs and "heredoc" in needs:
            version = re.findall(r"\d+", (await self._run([program, "--version"]))[1])[:2]
            if tuple(map(int, version)) < _HEREDOCS_SINCE:
                message = f"the Dockerfile of {self._subject} has {needs}, which needs buildah 1.33 or later"
                raise BuildFailedError(Failure("BuildFailed", message))

    def _unpack_context(self) -> None:
        (context := self._scratch / "context").mkdir()
        with tarfile.open(self._scratch / "context.tar") as archive:
            # `pack` has made it. The filter is set as an attribute, since early releases of 3.11 take none.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(context)
        (context / DOCKERFILE_IN_ARCHIVE).rename(self._scratch / "Dockerfile")
        (context / ".dockerignore").unlink()
        (self._scratch / "registries.conf").write_text(_REGISTRIES)

    async def _bring_local_bases(self) -> None:
        """The build's network doesn't lead to this machine's loopback."""
        for name in base_images(self._build.dockerfile_text(), self._build.all_args()):
            if image_id := self._local.get(name):
                if (await self._run(self._command("inspect", "--type=image", image_id)))[0]:
                    await save_from_docker(image_id, path := self._scratch / "base.tar")
                    image_id = (await self._buildah("pull", "--quiet", f"docker-archive:{path}")).split()[-1]
                if "@" not in name:
                    await self._buildah("tag", image_id.removeprefix("sha256:"), name)
            elif _is_on_this_machine(name):
                await self._buildah("pull", "--quiet", "--tls-verify=false", name)

    def _command(self, *arguments: str) -> list[str]:
        storage = [f"--root={self._cache.builds}", f"--runroot={self._cache.builds / 'run'}"]
        storage += ["--storage-driver=overlay", f"--registries-conf={self._scratch / 'registries.conf'}"]
        if identity().lack:
            storage.append("--storage-opt=overlay.ignore_chown_errors=true")
        return [find_program("buildah") or "buildah", *storage, *arguments]

    async def _buildah(self, *arguments: str, network: Sequence[str] = ()) -> str:
        code, output = await self._run(self._command(*arguments), network)
        if not code:
            return output
        lines = output.strip().splitlines()[-_LINES_KEPT:] or [f"buildah exited with code {code}"]
        step = next((it for it in reversed(output.splitlines()) if re.match(r"(\[\S+\] )?STEP \d+", it)), "")
        message = f"building {self._subject} failed{step and f' at {step[:200]}'}: {lines[-1][:1000]}"
        if refusal := next((it for it in lines if it.startswith("error running container: ")), None):
            raise MachineLacksError(f"buildah can't run a step here, and may need runc: {refusal}")
        if not step or ": FROM " in step:  # The registry of its base may be back later.
            raise EngineError(message)
        raise BuildFailedError(Failure("BuildFailed", message), "\n".join(lines))

    async def _run(self, argv: Sequence[str], network: Sequence[str] = ()) -> tuple[int, str]:
        env = {name: os.environ[name] for name in (*_PASSED_ON, *_PROXIES) if name in os.environ}
        env |= {
            "TMPDIR": str(self._scratch),
            "XDG_RUNTIME_DIR": str(self._scratch),
            "_CONTAINERS_USERNS_CONFIGURED": "done",
            "_CONTAINERS_ROOTLESS_UID": "1",
        }
        progress = brief_progress(f"Building {self._subject}")
        with tempfile.NamedTemporaryFile(dir=self._scratch) as log, Path(log.name).open("rb") as reader:
            process = as_engines_root(argv, env, log, network)
            try:
                assert process.stdin is not None
                process.stdin.close()
                while process.poll() is None:
                    await asyncio.sleep(_POLL_SECONDS)
                    for line in reader.read().decode(errors="replace").splitlines()[-1:]:
                        progress(line)
            finally:
                process.kill()
                process.wait()
            reader.seek(0)
            return process.returncode, reader.read().decode(errors="replace")


def _is_on_this_machine(name: str) -> bool:
    try:
        return Reference.parse(name).is_local
    except ImageNotFoundError:  # The build says what is wrong with it.
        return False
