"""From a `CustomGym` to a running container."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from hud.eval.common.batch import once_a_batch
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.backend import Backends
from hud.eval.containers.errors import authors_fault
from hud.eval.containers.images.context import Build, digest_of
from hud.eval.containers.network import Network
from hud.eval.kinds.gym.package import PACKAGE_PATHS
from hud.protocol.gym import CustomGym
from hud.protocol.runtime_config import RuntimeResources
from hud.protocol.task import Task


@dataclass(frozen=True)
class Site:
    """Where one rollout's containers run: its row, their rules, and what starts them."""

    task: Task
    network: Network
    backends: Backends


def resources_of(gym: CustomGym, task: Task) -> RuntimeResources | None:
    """Give the row's resources, or else its gym's."""
    return (task.runtime_config and task.runtime_config.resources) or gym.resources


def check_gym(gym: CustomGym) -> None:
    """Raise `ValueError` for each mistake that can be told without an engine."""
    _engine_host(gym)
    _variables(gym)
    if isinstance(folder := gym.image_or_build_context, Path):
        if not folder.is_dir():
            advice = "; name the folder that it is in" if folder.is_file() else ""
            raise ValueError(f"the gym's build context {folder} is not a folder{advice}")
        try:
            Build(folder).dockerfile_text()
        except OSError as error:
            raise ValueError(str(error)) from None


@asynccontextmanager
async def running_gym(
    gym: CustomGym,
    site: Site,
    beside: AttachedContainer | None = None,
    resources: RuntimeResources | None = None,
) -> AsyncIterator[AttachedContainer]:
    """Start the gym's container. Its image is got once a batch, and `resources` override its own."""
    with authors_fault():
        check_gym(gym)
    source = gym.image_or_build_context
    resources = resources or (gym.resources if beside else resources_of(gym, site.task))
    async with site.backends(_engine_host(gym)) as backend:
        image = await backend.image(Build(source) if isinstance(source, Path) else source)
        async with backend.attached(
            image, env=_variables(gym), resources=resources, beside=beside, network=site.network
        ) as sandbox:
            if gym.ports is not None:
                sandbox.ports = gym.ports
            yield sandbox


async def recipe_of(gym: CustomGym) -> str | None:
    """Give a digest of the gym's build context but for its controller, which an author may have mended."""
    if not isinstance(context := gym.image_or_build_context, Path):
        return None
    build = Build(context, ignored=[*PACKAGE_PATHS, "**/__pycache__"])
    return await once_a_batch((recipe_of, context), lambda: asyncio.to_thread(digest_of, build))


def _engine_host(gym: CustomGym) -> str | None:
    if gym.location == "local":
        return None
    if host := os.environ.get("HUD_DOCKER_HOST", "").strip():
        return host
    raise ValueError(
        'location="remote" runs on the Docker engine that HUD_DOCKER_HOST names, and that is not set; '
        "set it as in `export HUD_DOCKER_HOST=ssh://user@machine`"
    )


def _variables(gym: CustomGym) -> dict[str, str]:
    if unset := [name for name, value in gym.env.items() if value is None and name not in os.environ]:
        raise ValueError(f"the gym's env takes {', '.join(unset)} from this machine, where it is not set")
    return {name: os.environ[name] if value is None else value for name, value in gym.env.items()}
