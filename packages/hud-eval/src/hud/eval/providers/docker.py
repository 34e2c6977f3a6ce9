"""Serving an environment in a fresh container."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from hud._secrets import secrets_in_container
from hud.eval.common.errors import UnsupportedConfigError
from hud.eval.common.once import RefCounted
from hud.eval.common.timeouts import startup_seconds
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import PhasedNetwork, check_powers
from hud.eval.docker.api.endpoint import find_endpoint
from hud.eval.docker.compose.document import read_document
from hud.eval.docker.compose.project import check_services, served_project
from hud.eval.docker.containers.resources import host_config
from hud.eval.docker.containers.run_args import parse_run_args
from hud.eval.docker.containers.served import served
from hud.eval.docker.engine.engine import Engine, open_engine, shared_engine
from hud.eval.docker.images.image import get_image
from hud.eval.docker.sandbox.keeper import kept_network
from hud.eval.providers.base import BaseProvider
from hud.eval.providers.options import as_dict, build_of, check_port, checked_variables, config_over
from hud.protocol.runtime import Runtime
from hud.protocol.runtime_config import RuntimeConfig, network_rules
from hud.protocol.task import Task

__all__ = ["DockerBindMount", "DockerRuntime"]


@dataclass(frozen=True)
class DockerBindMount:
    """A file or folder of this machine, shown in every container.

    Args:
        source: Its path on this machine.
        target: Its absolute path in the container.
        read_only: Whether the container is kept from changing it.

    Raises:
        ValueError: `target` is not absolute.
    """

    source: str | Path
    target: str | PurePosixPath
    read_only: bool = True

    def __post_init__(self) -> None:
        if not PurePosixPath(self.target).is_absolute():
            raise ValueError(f"a bind mount's target is an absolute path, not {str(self.target)!r}")
        object.__setattr__(self, "source", Path(self.source).expanduser().absolute())


class DockerRuntime(BaseProvider):
    """A provider that serves each environment in a fresh container, which ends with the rollout.

    Entering the provider gets the image, so a batch that can't have it fails at once.

    Args:
        image: An image's name, or the path of a build context or of its Dockerfile: a `Path`, or text that
            starts with `.`, `/` or `~`. Without it, each row must name an image or a Compose project.
        port: The port that the image serves on.
        run_args: Options of `docker run`.
        runtime_config: Defaults for the rows' own. It overrides `run_args`.
        env_vars: Variables to set in each container.
        bind_mounts: Files and folders of this machine to show in each container.
        build_args: The arguments of the build, where `image` is a path.
        compose_service_socket: Always refused, since the engine's socket gives away its machine.

    Raises:
        ValueError: An option is mistaken, or can't be honoured.
        FileNotFoundError: There is no build context at the path.
    """

    def __init__(
        self,
        image: str | os.PathLike[str] | None = None,
        port: int = 8765,
        run_args: Sequence[str] = (),
        runtime_config: RuntimeConfig | Mapping[str, Any] | None = None,
        env_vars: Mapping[str, str] | None = None,
        *,
        bind_mounts: Sequence[DockerBindMount] = (),
        build_args: Mapping[str, str] | None = None,
        compose_service_socket: str | Path | None = None,
    ) -> None:
        if compose_service_socket is not None:
            raise UnsupportedConfigError(
                "compose_service_socket is not provided: an environment that holds the engine's socket "
                "has the engine's machine"
            )
        self.port = check_port(port)
        self.runtime_config = None if runtime_config is None else RuntimeConfig.model_validate(runtime_config)
        self.env_vars = checked_variables(as_dict("env_vars", env_vars))
        self.bind_mounts = tuple(bind_mounts)
        self._request = parse_run_args(run_args)
        self.run_args = tuple(run_args)
        self._run_args_env_vars = dict(entry.split("=", 1) for entry in self._request.get("Env", ()))
        self._build = build_of("DockerRuntime", image, as_dict("build_args", build_args))
        self.source = self._build.context if self._build else None
        self.image = None if self._build or image is None else str(image)
        # Of the image last got, for a job to record.
        self.image_id: str | None = None
        self._engine: RefCounted[Engine] = RefCounted()
        self._checked_projects: set[tuple[str, bool]] = set()
        self._check(image)

    async def __aenter__(self) -> Self:
        # Not the batch's engine, which would close under another batch that has entered meanwhile.
        async with self._engine.entering(lambda: open_engine(find_endpoint())) as engine:
            own = self.runtime_config or RuntimeConfig()
            if self.source or self.image or own.image:
                self.image_id = (await self._image(engine, own)).id
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._engine.exit()

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        config = self._config_for(task)
        async with self._engine.or_else(shared_engine) as engine, AsyncExitStack() as stack:
            request = self._request_for(engine, config)
            seconds = startup_seconds(config)
            network = PhasedNetwork(network_rules(config))
            if config.compose:
                started = served_project(
                    engine,
                    config.compose,
                    request,
                    port=self.port,
                    startup_timeout=seconds,
                    runtime_config=config,
                    network=network,
                )
            else:
                image, keeper = await self._image(engine, config), None
                if network.is_ruled:
                    keeping = kept_network(engine, image, request, network, ports=[self.port])
                    keeper, request = await stack.enter_async_context(keeping)
                started = served(
                    engine,
                    image,
                    request,
                    port=self.port,
                    startup_timeout=seconds,
                    runtime_config=config,
                    platform=self._request.get("Platform"),
                    through=keeper,
                    network=network if keeper else None,
                )
            async with started as runtime:
                yield runtime

    def check_row(self, task: Task) -> None:
        self._config_for(task)

    def secret_values(self) -> Mapping[str, str]:
        return dict(secrets_in_container(map("=".join, (self._run_args_env_vars | self.env_vars).items())))

    def _check(self, image: object) -> None:
        own = self.runtime_config or RuntimeConfig()
        if image == "":
            raise ValueError("the image's name is empty")
        if self.image and self.image.startswith("docker://"):
            raise ValueError(f"DockerRuntime takes the image without docker://, not {self.image!r}")
        if self.image and self.image.endswith("/"):
            raise ValueError(f"{self.image!r} is no image's name; to build a folder, write './{self.image}'")
        if image is not None and (own.compose or own.image not in (None, self.image)):
            raise ValueError("give an image, or a runtime_config that names an image or compose, not both")
        host_config(own.resources)
        self._check_project(own)
        if f"{self.port}/tcp" in self._request["HostConfig"].get("PortBindings", ()):
            raise ValueError(f"--publish in run_args: {self.port} is the control port, which stays private")
        if "HUD_TOKEN" in self._run_args_env_vars | self.env_vars:
            raise ValueError("HUD_TOKEN can't be set: each container is given a token of its own")
        for mount in self.bind_mounts:
            if not isinstance(mount, DockerBindMount):
                raise TypeError(f"bind_mounts holds DockerBindMount(source, target), not {mount!r}")

    def _config_for(self, task: Task) -> RuntimeConfig:
        """The row's over this provider's, field by field. Raises for what can't be honoured."""
        config = config_over(self.runtime_config, task)
        if not (config.image or config.compose or self.image or self.source):
            raise UnsupportedConfigError(
                f"{task.slug} names no image in its runtime_config, and DockerRuntime was given none"
            )
        host_config(config.resources)
        self._check_project(config)
        return config

    def _check_project(self, config: RuntimeConfig) -> None:
        project = config.compose
        if project and self.run_args:
            raise UnsupportedConfigError(
                "run_args are for an image; give a Compose project's in its document"
            )
        if is_ruled := PhasedNetwork(network_rules(config)).is_ruled:
            check_powers(self._request["HostConfig"], "by its run_args, the container")
        if project and (repr(project), is_ruled) not in self._checked_projects:
            document = read_document(project)
            if is_ruled:
                check_services(document)
            self._checked_projects.add((repr(project), is_ruled))

    async def _image(self, engine: Engine, config: RuntimeConfig) -> Image:
        platform = self._request.get("Platform")
        if name := config.image or self.image:
            return await get_image(engine, name, platform=platform)
        assert self._build is not None
        # From `source`, which is elsewhere for a copy of this provider on another machine.
        return await get_image(
            engine, Build(self.source, self._build.dockerfile, args=self._build.args, platform=platform)
        )

    def _request_for(self, engine: Engine, config: RuntimeConfig) -> dict[str, Any]:
        request = {key: value for key, value in self._request.items() if key != "Platform"}
        variables = self._run_args_env_vars | self.env_vars
        request["Env"] = [f"{name}={value}" for name, value in variables.items()]
        host = request["HostConfig"] = request["HostConfig"] | host_config(config.resources)
        if self.bind_mounts and not engine.is_local:
            raise UnsupportedConfigError(
                f"bind_mounts are of this machine's files, which the engine at {engine.endpoint.host} can't "
                "see; mount that machine's with run_args=['-v', …]"
            )
        host["Mounts"] = [
            *host.get("Mounts", ()),
            *(
                {"Type": "bind", "Source": str(it.source), "Target": str(it.target), "ReadOnly": it.read_only}
                for it in self.bind_mounts
            ),
        ]
        return request
