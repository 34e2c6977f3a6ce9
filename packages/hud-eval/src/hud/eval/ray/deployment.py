"""What lasts while a `HostedRuntime` is entered: its workers, and what has been packed for them."""

import asyncio
import itertools
import logging
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hud._advice import warn_once
from hud._async.deadline import deadlines_paused
from hud._async.tasks import cancel_and_join
from hud._secrets import Secrets, is_secret_name
from hud.agents.base import AgentFunction
from hud.environment.loading.environments import declaring_file
from hud.environment.template import template_of
from hud.eval.common.batch import shared_by_batch
from hud.eval.common.errors import HostError
from hud.eval.kinds.rows import kind_of, names_its_environment, rows_to_start
from hud.eval.providers.executor import HandOver
from hud.eval.providers.router import Router
from hud.eval.providers.subprocess import SubprocessRuntime
from hud.eval.ray.archives import FolderArchive
from hud.eval.ray.cluster import Cluster
from hud.eval.ray.errors import UnsendableError, WorkerLostError
from hud.eval.ray.executor import RayExecutor
from hud.eval.ray.messages import Opening, RowProviders
from hud.eval.ray.needs import Needs, Node
from hud.eval.ray.pickling import Packed, own_import_path, pack
from hud.eval.ray.pool import Pool, Sizing
from hud.eval.ray.worker_handle import WorkerHandle
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

_DRIVERS_OWN = ("HUD_JOBS_DIR",)
# Without its server's address, a judge on a worker would send one of these keys to the vendor's own server.
_SERVERS_OF_KEYS = {
    "ANTHROPIC_API_KEY": "ANTHROPIC_BASE_URL",
    "ANTHROPIC_AUTH_TOKEN": "ANTHROPIC_BASE_URL",
    "GEMINI_API_KEY": "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_API_KEY": "GOOGLE_GEMINI_BASE_URL",
    "OPENAI_API_KEY": "OPENAI_BASE_URL",
}
_INSPECTION_SECONDS = 120


@dataclass(frozen=True)
class WorkerInputs:
    """What the user asked to have on every worker."""

    provider: Provider | None
    secrets: Mapping[str, str]
    include: Sequence[Path]

    def pack(self, value: object, what: str) -> Packed:
        found = Secrets.of().items()
        held_back = (it for it in found if not any(it[1] in named for named in self.secrets.values()))
        return pack(value, what, Secrets(held_back))


class RayDeployment:
    """The workers of one `HostedRuntime`, and the files, provider and agents that they have been sent."""

    def __init__(self, cluster: Cluster, inputs: WorkerInputs, sizing: Sizing) -> None:
        self.pool = Pool(cluster, sizing, self._open)
        self._cluster = cluster
        self._inputs = inputs
        self._provider = inputs.pack(inputs.provider, "the provider")
        self._resources = Router.of(inputs.provider).default_resources()
        self._archives: dict[Path, tuple[FolderArchive, Any]] = {}
        self._packing = asyncio.Lock()
        self._agent_numbers = itertools.count()
        self._inspected: set[str] = set()

    async def begin_batch(self) -> None:
        """Find out now whatever about the files, the nodes or the provider would fail every rollout."""
        await self._check_copies()
        self.pool.clear_node_failures()
        await self._archives_of(self._provider, *self._inputs.include)
        await self._inspect_nodes()
        async with self._any_worker():
            pass

    async def try_agent(self, agent: AgentFunction) -> None:
        """Find out now whether a worker can load the agent."""
        async with self._any_worker() as worker:
            with suppress(WorkerLostError):  # Another will replace it.
                await self._admit(worker, agent)

    @asynccontextmanager
    async def hand_over(self, task: Task) -> AsyncIterator[HandOver]:
        """Wait for a slot on a worker that has the row's files, and hold it for one rollout."""
        row = pack((task, [] if self._inputs.provider else _providers_of(task)), f"the row {task.slug}")
        asked = task.runtime_config.resources if task.runtime_config else None
        needs = Needs.of(asked, kind_of(task).resources(task), self._resources)
        async with AsyncExitStack() as stack:
            with deadlines_paused():
                archives = await self._archives_of(row)
                worker = await stack.enter_async_context(self.pool.slot(needs))
                await worker.unpack(archives)
            executor = RayExecutor(worker, row.pickled, partial(self._admit, worker))
            try:
                yield HandOver(f"ray://{worker.host}", executor=executor)
            finally:
                with deadlines_paused():
                    await executor.close()

    def _any_worker(self) -> AbstractAsyncContextManager[WorkerHandle]:
        worker = next((it for it in self.pool.workers if it.is_open), None)
        return nullcontext(worker) if worker else self.pool.slot(Needs.of(self._resources))

    async def _check_copies(self) -> None:
        """Replace the workers if a file has changed. An old copy of a grader would give wrong rewards."""
        changed: set[Path] = set()
        for archive, _ in list(self._archives.values()):
            changed |= await asyncio.to_thread(archive.changed_files)
        if not changed:
            return
        if not self.pool.is_idle:
            warn_once(f"the workers keep an old copy of {min(changed)} while another batch is using them")
            return
        if data := [file for file in changed if file.suffix != ".py"]:
            warn_once(
                f"{min(data)} has changed, so the workers are replaced, which takes seconds; "
                "if rollouts don't read it, list it in .rayignore"
            )
        await self.pool.dismiss_all()
        self._archives.clear()

    async def _inspect_nodes(self) -> None:
        """Check every node that Ray may choose, since a worker on one may start only late in the job."""

        async def inspect(node: Node) -> None:
            probe = self.pool.probes.of(node)
            await asyncio.wait([probe], timeout=_INSPECTION_SECONDS)
            # Each worker is asked again as it starts, so a node that gives no answer is let pass.
            if probe.done() and not probe.cancelled() and (error := probe.result()):
                raise error
            self._inspected.add(node.id)

        nodes = [it for it in await self._cluster.nodes() if it.resources.get("CPU")]
        if len(nodes) < 2:  # The first worker will tell.
            return
        skipped = self._inspected | {node.id for node in self.pool.probes.stuck}
        checks = [asyncio.create_task(inspect(node)) for node in nodes if node.id not in skipped]
        try:
            await asyncio.gather(*checks)
        finally:
            await cancel_and_join(*checks)

    async def _open(self, worker: WorkerHandle) -> None:
        servers = set(map(_SERVERS_OF_KEYS.get, self._inputs.secrets))
        settings = {
            name: value
            for name, value in os.environ.items()
            if name in servers
            or (name.startswith("HUD_") and name not in _DRIVERS_OWN and not is_secret_name(name, True))
        }
        opening = Opening(
            self._provider.pickled,
            str(Path.cwd()),
            own_import_path(),
            settings | dict(self._inputs.secrets),
            tuple(self._inputs.secrets),
            logging.getLogger("hud").getEffectiveLevel(),
        )
        await worker.open(opening, await self._archives_of(self._provider, *self._inputs.include))

    async def _admit(self, worker: WorkerHandle, agent: AgentFunction) -> tuple[int, Sequence[type]]:
        async with shared_by_batch((self, id(agent)), partial(self._packed_agent, agent)) as (number, packed):
            await worker.unpack(await self._archives_of(packed))
            await worker.load(number, packed.pickled)
            return number, packed.classes

    @asynccontextmanager
    async def _packed_agent(self, agent: AgentFunction) -> AsyncIterator[tuple[int, Packed]]:
        """Pickle the agent for one batch, since a trainer changes it between batches."""
        number = next(self._agent_numbers)
        try:
            yield number, self._inputs.pack(agent, "the agent")
        finally:
            for worker in self.pool.workers:
                await worker.forget(number)

    async def _archives_of(self, packed: Packed, *more: Path) -> list[tuple[Path, Any]]:
        for file in packed.private_files:
            sent = await self._archives_for({*packed.folders, *self._inputs.include})
            if not any(archive.holds(file) for archive, _ in sent):
                raise UnsendableError(
                    f"a Compose project reads {file}, which may hold secrets, so it goes to the workers only "
                    f"when it is named: pass include=['{file}'], or add the line !{file.name} to .rayignore"
                )
        return [(archive.path, data) for archive, data in await self._archives_for({*packed.folders, *more})]

    async def _archives_for(self, paths: Iterable[Path]) -> list[tuple[FolderArchive, Any]]:
        """Pack each path once, so that every rollout sees the same files."""
        wanted: list[tuple[FolderArchive, Any]] = []
        for path in sorted(paths):
            if any(archive.holds(path) for archive, _ in wanted):
                continue
            if path not in self._archives:
                async with self._packing:
                    if path not in self._archives:
                        self._archives[path] = await self._pack(path)
            wanted.append(self._archives[path])
        return wanted

    async def _pack(self, folder: Path) -> tuple[FolderArchive, Any]:
        try:
            archive, data = await asyncio.to_thread(FolderArchive.of, folder)
        except OSError as error:
            raise UnsendableError(f"{folder} can't be sent to the workers: {error}") from error
        return archive, await self._cluster.put(data)


def _providers_of(task: Task) -> RowProviders:
    """Say which file serves the row and its verifier, since a row forgets its template on the way."""
    providers: RowProviders = []
    for row in rows_to_start(task):
        if (template := template_of(row)) is None or names_its_environment(row):
            continue
        if (file := declaring_file(template)) is None:
            raise HostError(
                f"the template of {row.slug} lives only in this process; "
                "declare its environment in a file other than the script, or give HostedRuntime a provider"
            )
        providers.append((row, SubprocessRuntime(file)))
    return providers
