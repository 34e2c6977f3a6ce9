"""This machine's kernel, as the backend of containers."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from hud._advice import warn_once
from hud._async.tasks import in_thread, uninterrupted
from hud._secrets import declare, secrets_in_container, withdraw
from hud.eval.common.batch import shared_by_batch
from hud.eval.common.errors import UnsupportedConfigError
from hud.eval.containers.attached import AttachedContainer
from hud.eval.containers.backend import Backend
from hud.eval.containers.errors import EngineError
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.image import Image
from hud.eval.containers.limits import Limits
from hud.eval.containers.network import Network
from hud.eval.containers.plan import Plan, check_command, check_running
from hud.eval.native import filter
from hud.eval.native.container import NativeContainer, started
from hud.eval.native.engine import Engine
from hud.eval.native.images.cache import Cache
from hud.eval.native.images.image import NativeImage
from hud.eval.native.images.images import Images
from hud.eval.native.machine import (
    ADDRESS,
    HOST_NAME,
    MachineLacksError,
    check_kernel,
    identity,
    network_helper,
)
from hud.protocol.runtime_config import RuntimeResources
from hud.sandbox.local import PATH
from hud.sandbox.wire import GuestAddress, encode, string

# The kernel reads one page of a mount's options.
_MOST_LAYER_BYTES = 3900
_LAST_WORDS_SECONDS = 2


class NativeBackend(Backend):
    """The backend whose containers an `Engine` builds, from the layers in a `Cache`."""

    def __init__(self, engine: Engine, cache: Cache) -> None:
        self.engine, self.images = engine, Images(engine, cache)
        self._machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._helper: list[str] = []
        self._filters: dict[bool, bytes] = {}

    async def image(self, source: str | Build, seconds: float | None = None) -> Image:
        return await self.images.get(source, seconds)

    async def processors(self) -> int:
        return os.cpu_count() or 1

    def check_user(self, user: str | None) -> None:
        if (lack := identity().lack) and set((user or "").split(":")) - {"", "0", "root"}:
            raise MachineLacksError(f"a native sandbox can't have the user {user!r} here, since {lack}")

    def attached(
        self,
        image: Image,
        *,
        env: Mapping[str, str] | None = None,
        resources: RuntimeResources | None = None,
        beside: AttachedContainer | None = None,
        network: Network | None = None,
        published: int = 0,
    ) -> AbstractAsyncContextManager[AttachedContainer]:
        """Do as `Backend.attached` does. With a `published` port, bubblewrap can run in it too."""
        variables = {"PATH": PATH, "HOSTNAME": HOST_NAME, **image.variables, **(env or {})}
        variables |= network.variables if network else {}
        plan = Plan(image, variables, resources.storage_mb if resources else None)
        return self._running(plan, resources, beside, None if beside else network, published)

    @asynccontextmanager
    async def with_private_folders(
        self, main: AttachedContainer, folders: Sequence[str]
    ) -> AsyncIterator[AttachedContainer]:
        image = replace(main.image, config={**main.image.config, "Entrypoint": [], "Cmd": []})
        async with self._running(Plan(image, main.env, private=folders), None, main, None, 0) as sandbox:
            sandbox.default_env = main.default_env
            yield sandbox

    @asynccontextmanager
    async def _running(
        self,
        plan: Plan,
        resources: RuntimeResources | None,
        beside: AttachedContainer | None,
        network: Network | None,
        published: int,
    ) -> AsyncIterator[AttachedContainer]:
        image, first = plan.image, beside and beside.container
        assert isinstance(image, NativeImage)
        assert isinstance(first, NativeContainer | None)
        check_resources(resources := resources or RuntimeResources())
        self.check_user(image.config.get("User"))
        declare(self, secrets_in_container(map("=".join, plan.variables.items())))
        # Saved layers are in the folder of the engine that saved them.
        engine = image.saved[0].engine if image.saved else self.engine
        name, limits = (
            engine.new_name(),
            Limits(resources.memory_mb, plan.storage_mb, self._machine_bytes),
        )
        if first and plan.private:
            cgroups, unkept = first.cgroups, encode(0, 0)
        else:
            cgroups, unkept = engine.cgroups.plan(f"{engine.name}-{name}", limits, resources.cpu)
        is_public = not first and (network is None or network.is_ever_public)
        if is_public and not self._helper:
            self._helper = network_helper()
        if network and network.is_ruled:
            plan = replace(plan, firewall=network.plan([], routeless_at=None if is_public else ADDRESS))
        request = b"".join(
            [
                encode(
                    name,
                    _layers_of(image),
                    next((it.name for it in image.saved if it.is_copied and not plan.private), ""),
                    first.pid if first else 0,
                    plan.private,
                    self._helper if is_public else [],
                ),
                cgroups
                + encode(published)
                + unkept
                + (image.saved[0].since if image.saved else 0).to_bytes(8)
                + encode(sum(it.size for it in image.saved) // 2**20 + 1)
                + string(await self._filter(allows_sandboxes=bool(published))),
                encode(
                    image.config.get("WorkingDir") or "/",
                    list(image.config.get("Volumes") or ()),
                    [it for pair in plan.variables.items() for it in pair],
                ),
                plan.encoded(),
            ]
        )
        async with AsyncExitStack() as stack:
            starting = started(engine, request, image, await self.images.pinned(image), limits.memory_mb)
            container = await stack.enter_async_context(starting)
            container.cgroups = cgroups
            guest = GuestAddress(("127.0.0.1", container.port, []), plan.token)
            sandbox = AttachedContainer(container, image, guest, plan.variables, limits)
            stack.enter_context(sandbox.reusing_connections())
            if (status := await sandbox.try_status()) is None:
                await container.wait(_LAST_WORDS_SECONDS)
                check_running(container)
                raise EngineError(f"the container of {image.name} did not answer")
            check_command(sandbox, status)
            if network and network.is_ruled:
                await stack.enter_async_context(network.keeping(sandbox))
            yield sandbox

    async def _filter(self, *, allows_sandboxes: bool) -> bytes:
        if allows_sandboxes not in self._filters:
            program = await asyncio.to_thread(filter.compiled, allows_sandboxes=allows_sandboxes)
            self._filters[allows_sandboxes] = program
        return self._filters[allows_sandboxes]


def check_resources(resources: RuntimeResources | None) -> None:
    """Raise `ValueError` for what no native sandbox has."""
    if resources and resources.gpu:
        raise UnsupportedConfigError("a native sandbox has no GPU, so resources.gpu needs Docker")


def shared_backend() -> AbstractAsyncContextManager[NativeBackend]:
    """Give the batch's backend."""
    return shared_by_batch(NativeBackend, open_backend)


@asynccontextmanager
async def open_backend(cache_folder: Path | None = None) -> AsyncIterator[NativeBackend]:
    """Start an engine. On exit nothing of it is left, but for what a snapshot needs."""
    check_kernel()
    cache, engines = Cache(cache_folder), list[Engine]()
    try:
        await in_thread(lambda: engines.append(Engine(cache.folder, cache.layers)))
        if lack := identity().lack:
            warn_once(
                f"native sandboxes have only the user root, since {lack}. So apt-get, chown and su fail in "
                "them, and a task that needs those gets a wrong reward"
            )
        backend = NativeBackend(engines[0], cache)
        try:
            await backend.engine.sweep()
            yield backend
        finally:
            withdraw(backend)
            await uninterrupted(backend.images.close())
    finally:
        if engines and not engines[0].is_held:
            await in_thread(engines[0].close)


def _layers_of(image: NativeImage) -> str:
    # The kernel refuses a layer that comes twice, and only its upper place counts.
    names = [
        *(it.name for it in image.saved_below),
        *dict.fromkeys(f"l/{it}" for it in reversed(image.layers)),
    ]
    if len(text := ":".join(names)) > _MOST_LAYER_BYTES:
        raise UnsupportedConfigError(
            f"{image.name} has {len(names)} layers with its snapshots, which is too many"
        )
    return text
