"""Sending whole rollouts to the workers of a Ray cluster."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Self

from pydantic import SecretStr

from hud.environment.loading.sources import existing_path
from hud.eval.common.batch import batch_agent, shared_by_batch
from hud.eval.common.checks import check_count, check_provider, check_seconds
from hud.eval.common.ref_counted import RefCounted
from hud.eval.ray.cluster import Cluster, connection
from hud.eval.ray.deployment import RayDeployment, WorkerInputs
from hud.eval.ray.pool import Sizing
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task


class HostedRuntime:
    """Each rollout runs on a worker, its agent included, with `provider` or else the row's default one.

    With no `address` it uses the cluster that this process is connected to, else `RAY_ADDRESS`, else a local
    one that lasts for the batch. Entering the provider keeps its workers from one batch to the next.

    `secrets` names the environment variables that the workers get, or maps names to values. `include` lists
    files and folders to send besides the environment's and the agent's. There are at most `workers`, on nodes
    with these `labels`, and each runs at most `per_worker` rollouts at once. A request that no node can meet
    fails after `wait_for_nodes` seconds.
    """

    _takes_gyms = True

    def __init__(
        self,
        provider: Provider | None = None,
        address: str | None = None,
        *,
        secrets: Iterable[str] | Mapping[str, str] = (),
        include: Iterable[str | os.PathLike[str]] = (),
        workers: int | None = None,
        per_worker: int = 64,
        labels: Mapping[str, str] | None = None,
        wait_for_nodes: float = 0,
    ) -> None:
        if provider is not None:
            check_provider(provider)
        if isinstance(provider, HostedRuntime):
            raise TypeError("HostedRuntime takes the provider that its workers use, not another of its kind")
        if not isinstance(address, str | None):
            raise TypeError(f"address is text, such as 'ray://HOST:10001', not {address!r}")
        check_count("workers", 1 if workers is None else workers)
        check_count("per_worker", per_worker)
        check_seconds("wait_for_nodes", wait_for_nodes or None)
        self.provider = provider
        self.address = address
        # A stored job reads these, to record where it ran and to notice that the environment has changed.
        self.source = getattr(provider, "source", None)
        self.image = getattr(provider, "image", None)
        self.image_id = getattr(provider, "image_id", None)
        self._env_vars = _values_of(secrets)
        paths = [include] if isinstance(include, str | os.PathLike) else include
        self._include = [existing_path(path) for path in paths]
        self._sizing = Sizing(workers, per_worker, wait_for_nodes)
        self._labels = dict(labels or {})
        self._deployment: RefCounted[RayDeployment] = RefCounted()

    async def __aenter__(self) -> Self:
        if (agent := batch_agent.get()) and not self._deployment.is_entered:
            self._inputs().pack(agent, "the agent")  # It takes seconds to reach a cluster.
        async with self._deployment.entering(self._started) as deployment:
            await deployment.begin_batch(agent)
            if agent:  # Or its first rollout would begin the batch again, and might replace the new workers.
                async with shared_by_batch(self, partial(self._for_batch, has_begun=True)):
                    pass
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._deployment.exit()

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        async with shared_by_batch(self, self._for_batch) as deployment, deployment.place(task) as seat:
            yield seat

    @asynccontextmanager
    async def _for_batch(self, *, has_begun: bool = False) -> AsyncIterator[RayDeployment]:
        """Behind a routing function, nothing else enters this provider."""
        async with self._deployment.entering(self._started) as deployment:
            if not has_begun:
                await deployment.begin_batch(None)
        try:
            yield deployment
        finally:
            await self._deployment.exit()

    def _inputs(self) -> WorkerInputs:
        secrets = {name: value.get_secret_value() for name, value in self._env_vars.items()}
        return WorkerInputs(self.provider, secrets, self._include)

    @asynccontextmanager
    async def _started(self) -> AsyncIterator[RayDeployment]:
        (inputs := self._inputs()).pack(self.provider, "the provider")
        async with connection(self.address):
            deployment = RayDeployment(Cluster(self._labels), inputs, self._sizing)
            async with deployment.pool.running():
                yield deployment


def _values_of(secrets: Iterable[str] | Mapping[str, str]) -> dict[str, SecretStr]:
    known = secrets if isinstance(secrets, Mapping) else os.environ
    values = {}
    for name in [secrets] if isinstance(secrets, str) else secrets:
        if not (
            isinstance(name, str) and name.isidentifier()
        ):  # It may be the secret itself, so it isn't shown.
            raise ValueError("a secret is given by the name of its environment variable, not by its value")
        if not isinstance(value := known.get(name), str):
            raise ValueError(f"the secret {name} is not set")
        values[name] = SecretStr(value)
    return values
