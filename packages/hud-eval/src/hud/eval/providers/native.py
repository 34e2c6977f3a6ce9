"""Running each rollout in a container that this machine's kernel builds, with no daemon."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from hud._advice import warn_once
from hud._secrets import secrets_in_container
from hud.eval.common.errors import UnsupportedConfigError
from hud.eval.common.once import RefCounted
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.image import Image
from hud.eval.kinds.rows import KINDS, kind_of
from hud.eval.native.backend import NativeBackend, check_resources, open_backend, shared_backend
from hud.eval.native.images.archives import PREFIXES
from hud.eval.native.served import served
from hud.eval.providers.base import ContainerProvider
from hud.eval.providers.options import as_dict, build_of, check_port, checked_variables, config_over
from hud.protocol.runtime import Runtime
from hud.protocol.runtime_config import RuntimeConfig
from hud.protocol.task import Task

__all__ = ["NativeRuntime"]


class NativeRuntime(ContainerProvider):
    """A provider that runs each rollout in a fresh sandbox of an image, on Linux and with no Docker daemon.

    It takes gyms, Harbor's tasks, and rows whose environment an image serves. `runtime_config` is for
    all, and the other arguments for the last. Entering it checks the machine and gets its image, so a batch
    that can't run fails at once.

    Args:
        image: An image's name, or the path of an OCI archive, a build context or its Dockerfile: a `Path`,
            or text that starts with `.`, `/` or `~`. Without it, each row must name an image or be a gym or
            a Harbor task.
        port: The port that the image serves on.
        runtime_config: Defaults for the rows' own.
        env_vars: Variables to set for the image's server.
        build_args: The arguments of the build, where `image` is a build context.

    Raises:
        ValueError: An option is mistaken, or can't be honoured.
        FileNotFoundError: There is nothing at the path.
    """

    task_kinds = tuple(KINDS)

    def __init__(
        self,
        image: str | os.PathLike[str] | None = None,
        *,
        port: int = 8765,
        runtime_config: RuntimeConfig | Mapping[str, Any] | None = None,
        env_vars: Mapping[str, str] | None = None,
        build_args: Mapping[str, str] | None = None,
    ) -> None:
        self.port = check_port(port)
        self.runtime_config = None if runtime_config is None else RuntimeConfig.model_validate(runtime_config)
        self.env_vars = checked_variables(as_dict("env_vars", env_vars))
        if (
            image is not None
            and str(image).endswith((".tar", ".tar.gz", ".tgz"))
            and not str(image).startswith(PREFIXES)
        ):
            if not (path := Path(image).expanduser().resolve()).is_file():
                raise FileNotFoundError(f"there is no archive at {path}")
            image = f"{PREFIXES[0]}{path}"
        self._build = build_of("NativeRuntime", image, as_dict("build_args", build_args))
        self.source = self._build.context if self._build else None
        self.image = None if self._build or image is None else str(image)
        # Of the image last got, for a job to record.
        self.image_id: str | None = None
        self._entered: RefCounted[NativeBackend] = RefCounted()
        own = self.runtime_config or RuntimeConfig()
        if self.image == "" or "://" in (self.image or ""):
            raise ValueError(f"NativeRuntime takes an image's name, with no scheme, not {self.image!r}")
        if own.compose or (image is not None and own.image not in (None, self.image)):
            raise ValueError("give an image, or a runtime_config that names one; Compose needs DockerRuntime")
        if "HUD_TOKEN" in self.env_vars:
            raise ValueError("HUD_TOKEN can't be set: each container is given a token of its own")
        check_resources(own.resources)

    async def __aenter__(self) -> Self:
        # Not the batch's backend, which would close under another batch that has entered meanwhile.
        async with self._entered.entering(open_backend) as backend:
            own = self.runtime_config or RuntimeConfig()
            if self.source or self.image or own.image:
                self.image_id = (await self._image(backend, own)).id
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._entered.exit()

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        self.check_row(task)
        if (kind := kind_of(task)).is_self_contained:
            if self.env_vars:
                warn_once(
                    "NativeRuntime's env_vars are for a served image, and no gym or Harbor task gets them"
                )
            async with kind.open(self._with_defaults(task), self._backend) as runtime:
                yield runtime
            return
        config = config_over(self.runtime_config, task)
        async with (
            self._backend(None) as backend,
            served(backend, await self._image(backend, config), self.env_vars, self.port, config) as runtime,
        ):
            yield runtime

    def check_row(self, task: Task) -> None:
        kind, config = kind_of(task), config_over(self.runtime_config, task)
        if need := kind.needs_docker(task):
            raise UnsupportedConfigError(f"{task.slug} has {need}, which needs Docker and not NativeRuntime")
        if not (kind.is_self_contained or config.image or self.image or self.source):
            raise UnsupportedConfigError(
                f"{task.slug} names no image in its runtime_config, and NativeRuntime was given none"
            )
        check_resources(config.resources or kind.resources(task))

    def secret_values(self) -> Mapping[str, str]:
        return dict(secrets_in_container(map("=".join, self.env_vars.items())))

    def _backend(self, host: str | None) -> AbstractAsyncContextManager[NativeBackend]:
        return self._entered.or_else(shared_backend)

    def _with_defaults(self, task: Task) -> Task:
        if self.runtime_config is None:
            return task
        config = config_over(self.runtime_config, task).model_copy(update={"image": None})
        return task.model_copy(update={"runtime_config": config})

    async def _image(self, backend: NativeBackend, config: RuntimeConfig) -> Image:
        source: str | Build | None = config.image or self.image
        if source is None:
            assert self._build is not None
            # From `source`, which is elsewhere for a copy of this provider on another machine.
            source = replace(self._build, context=self.source)
        return await backend.image(source)
