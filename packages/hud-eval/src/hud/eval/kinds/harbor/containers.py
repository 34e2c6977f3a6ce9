"""Starting a task's containers: `main`, which has the guest, and any sidecars."""

import asyncio
import shlex
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from hud._advice import warn_once
from hud._async.tasks import in_thread
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.backend import Backend
from hud.eval.containers.errors import failure
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import Network
from hud.eval.kinds.harbor.command import keep_alive
from hud.eval.kinds.harbor.config import HealthCheck
from hud.eval.kinds.harbor.folder import DOCKERFILE, Definition
from hud.eval.kinds.harbor.trust import Trust
from hud.protocol.errors import DaemonError
from hud.protocol.runtime_config import RuntimeResources
from hud.sandbox.base import ProcessResult
from hud.sandbox.folder import Change, copy_of
from hud.sandbox.guest_folder import GuestFolder

if TYPE_CHECKING:
    from hud.eval.docker.compose.members import Members

ROOT = "0:0"

_LOGS = [PurePosixPath("logs", name) for name in ("agent", "artifacts", "verifier")]
_ENTRYPOINT_SECONDS = 10
_POLL_SECONDS = 0.02
_SHOWN_CHARACTERS = 4000
# The fields of Docker's health check, which are in nanoseconds.
_DOCKERS_TIMES = {"Interval": "interval_sec", "Timeout": "timeout_sec", "StartPeriod": "start_period_sec"}


@dataclass(frozen=True)
class Containers:
    """A task's running containers.

    Attributes:
        main: The one that the agent or the tests work in.
        shell: The path of bash there, or else of sh.
        members: Its Compose project, if it has one.
        network: Their rules.
    """

    main: AttachedContainer
    shell: str
    members: "Members | None"
    network: Network

    async def run(
        self, line: str, user: str | None, seconds: float | None, env: Mapping[str, str] | None = None
    ) -> ProcessResult:
        """Run a line of shell in the working folder, as `user` or else as the image's."""
        return await self.main.run(
            [self.shell, "-c", line], user=user or self.main.user, env=env, timeout=seconds
        )

    async def check_sidecars(self) -> None:
        """Raise `DaemonError` if one has failed, whether or not the agent was the cause."""
        if self.members and (culprit := await self.members.failed_sidecar()):
            raise DaemonError(f"{culprit.problem}. {culprit.report()[-_SHOWN_CHARACTERS:]}")

    async def put(self, changes: list[Change]) -> None:
        """Make changes as root, by their paths from `/`."""
        await GuestFolder(self.main, "/", ROOT).change(changes)

    async def upload_to_workdir(self, folder: Path) -> None:
        """Copy a folder's files into the working folder."""
        copy = await in_thread(lambda: list(copy_of(folder, PurePosixPath(), follows_links=True)))
        if len(copy) > 1:  # The first is the folder itself.
            await GuestFolder(self.main, self.main.cwd, ROOT).change(copy)

    async def until_healthy(self, check: HealthCheck | None) -> None:
        """Repeat a check until it passes, or raise once it has failed too often."""
        began, failures = time.monotonic(), 0
        while check and (result := await self.run(check.command, None, check.timeout_sec)).returncode != 0:
            is_starting = time.monotonic() - began < check.start_period_sec
            if (failures := failures + (not is_starting)) >= max(check.retries, 1):
                message = (
                    f"the health check {check.command!r:.200} failed {failures} times: it {ending_of(result)}"
                )
                raise failure("Unhealthy", message, self.main.output() + output_of(result))
            await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)


class Starter:
    """Starts the containers of one rollout. `resources` are the row's, which replace the task's."""

    def __init__(self, backend: Backend, trust: Trust, resources: RuntimeResources | None) -> None:
        self.backend, self._trust, self._resources = backend, trust, resources

    async def image(self, definition: Definition) -> Image:
        """Get all the images of a definition, and give that of `main`."""
        seconds = definition.settings.build_timeout_sec
        if definition.has_compose:
            # Imported here, so that other tasks don't wait for the `docker` package to load.
            from hud.eval.kinds.harbor.project import main_image

            return await main_image(self.backend, self._trust.document(definition), seconds)
        source = definition.settings.docker_image or Build(definition.folder, DOCKERFILE)
        return await self.backend.image(source, seconds)

    @asynccontextmanager
    async def running(
        self,
        definition: Definition,
        network: Network,
        *,
        has_own_files: bool = True,
        saved: Image | None = None,
    ) -> AsyncIterator[Containers]:
        """Yield once they are healthy. With `has_own_files`, a prebuilt image is given the folder's files.

        `saved` is an image of such a container as it was later, which needs no setting up.
        """
        image, settings = saved or await self.image(definition), definition.settings
        variables, workdir = self._trust.variables(settings.env), settings.workdir
        resources = await self._limits(self._resources or settings.resources)
        async with AsyncExitStack() as stack:
            if definition.has_compose:
                from hud.eval.kinds.harbor.project import main_request, starting_project

                document, seconds = self._trust.document(definition), settings.build_timeout_sec
                request = main_request(variables, resources, workdir)
                starting = starting_project(self.backend, document, request, network, seconds, stack)
                async with starting as (main, members, check):
                    containers = await _ready(main, members, network, image.config.get("Healthcheck"), check)
            else:
                config = {**image.config, **({"WorkingDir": workdir} if workdir else {})}
                image = replace(image, config=config | keep_alive({}, image))
                main = await stack.enter_async_context(
                    self.backend.attached(image, env=variables, resources=resources, network=network)
                )
                check = None if saved else image.config.get("Healthcheck")
                containers = await _ready(main, None, network, check)
            if saved:
                yield containers
                return
            await containers.put([Change("folder", it, mode=0o777) for it in _LOGS])
            if has_own_files and definition.is_bare and definition.folder.is_dir():
                await containers.upload_to_workdir(definition.folder)
            await containers.until_healthy(settings.healthcheck)
            yield containers

    async def _limits(self, resources: RuntimeResources) -> RuntimeResources:
        update: dict[str, Any] = {}
        if resources.gpu and resources.gpu.type:
            warn_once("Docker gives whichever GPUs its machine has, so a task's gpu_types are not checked")
            update["gpu"] = resources.gpu.model_copy(update={"type": None})
        if resources.cpu and resources.cpu > (most := await self.backend.processors()):
            warn_once(f"some tasks ask for more than this engine's {most} processors, and get those")
            update["cpu"] = most
        return resources.model_copy(update=update)


async def _ready(
    main: AttachedContainer, members: "Members | None", network: Network, *checks: Mapping[str, Any] | None
) -> Containers:
    if not (shell := await main.shell()):
        raise failure("NoShell", f"{main.image.name} has neither bash nor sh")
    containers = Containers(main, shell, members, network)
    await _until_started(main)
    await containers.until_healthy(_dockers_check(*checks))
    return containers


def ending_of(result: ProcessResult) -> str:
    """Say how a command ended, as the end of a sentence."""
    return "timed out" if result.timed_out else f"exited with code {result.returncode}"


def output_of(result: ProcessResult) -> str:
    """Give the end of what a command printed."""
    return (result.stdout + result.stderr).decode(errors="replace")[-_SHOWN_CHARACTERS:]


async def _until_started(main: AttachedContainer) -> None:
    """Give an entrypoint time to start its servers. Few tasks have a health check that says when it has."""
    if not main.argv:
        return
    give_up_at = time.monotonic() + _ENTRYPOINT_SECONDS
    while (status := await main.status()).exit_code is None and time.monotonic() < give_up_at:
        if status.is_asleep:
            break
        await asyncio.sleep(_POLL_SECONDS)
    if status.exit_code:
        await main.container.wait(0.25)  # Its last words come by way of the engine.
        raise failure("ContainerExited", f"its entrypoint exited with code {status.exit_code}", main.output())
    await main.settle()


def _dockers_check(*layers: Mapping[str, Any] | None) -> HealthCheck | None:
    """Give an image's or a service's own check, which the engine doesn't run in an attached container."""
    fields = {key: value for layer in layers for key, value in (layer or {}).items() if value}
    kind, *words = fields.get("Test") or ["NONE"]
    if kind == "NONE":
        return None
    times = {"interval_sec": 30} | {
        name: fields[key] / 1e9 for key, name in _DOCKERS_TIMES.items() if key in fields
    }
    # Docker makes its first try after one interval. Until its last, tries may as well be quick.
    patience = times.pop("start_period_sec", 0) + times["interval_sec"] * fields.get("Retries", 3)
    command = words[0] if kind == "CMD-SHELL" else shlex.join(words)
    return HealthCheck(
        command=command, start_period_sec=patience, start_interval_sec=0.25, retries=1, **times
    )
