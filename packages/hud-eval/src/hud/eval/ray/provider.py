"""Sending whole rollouts to the workers of a Ray cluster."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self

from pydantic import SecretStr

from hud.agents.base import AgentFunction
from hud.environment.loading.sources import existing_path
from hud.eval.common.batch import shared_by_batch
from hud.eval.common.checks import check_count, check_seconds
from hud.eval.common.circumstances import on_ray
from hud.eval.common.once import RefCounted
from hud.eval.providers.base import Wrapper
from hud.eval.providers.router import Router
from hud.eval.ray.cluster import Cluster
from hud.eval.ray.connection import connection
from hud.eval.ray.deployment import RayDeployment, WorkerInputs
from hud.eval.ray.pool import Sizing
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task


class HostedRuntime(Wrapper):
    """A provider that runs each whole rollout, its agent included, on a worker of a Ray cluster.

    Entering it keeps its workers from one batch to the next.

    Args:
        provider: What starts the environments on the workers. By default, each row's own.
        address: The cluster. By default, the one that this process is connected to, else `RAY_ADDRESS`, else
            a local one that lasts for the batch.
        secrets: The names of the environment variables that the workers get, or names with their values.
        include: Files and folders to send, besides the environment's and the agent's.
        workers: The most workers to start.
        per_worker: The most rollouts that a worker runs at once.
        labels: Ray labels that a node must have.
        wait_for_nodes: The seconds after which a request that no node can meet fails.

    Raises:
        TypeError: `provider` is not one, or is a `HostedRuntime`.
        ValueError: A secret is not set, or a number is out of range.
    """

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
        super().__init__(Router.of(provider))
        if isinstance(provider, HostedRuntime):
            raise TypeError("HostedRuntime takes the provider that its workers use, not another of its kind")
        if not isinstance(address, str | None):
            raise TypeError(f"address is text, such as 'ray://HOST:10001', not {address!r}")
        check_count("workers", 1 if workers is None else workers)
        check_count("per_worker", per_worker)
        check_seconds("wait_for_nodes", wait_for_nodes or None)
        self.provider = provider
        self.address = address
        self._env_vars = _values_of(secrets)
        paths = [include] if isinstance(include, str | os.PathLike) else include
        self._include = [existing_path(path) for path in paths]
        self._sizing = Sizing(workers, per_worker, wait_for_nodes)
        self._labels = dict(labels or {})
        self._deployment: RefCounted[RayDeployment] = RefCounted()

    async def __aenter__(self) -> Self:
        async with self._deployment.entering(self._started) as deployment:
            await deployment.begin_batch()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._deployment.exit()

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        async with (
            shared_by_batch(self, self._for_batch) as deployment,
            deployment.hand_over(task) as runtime,
        ):
            yield runtime

    def check_row(self, task: Task) -> None:
        if self.provider is not None:
            with on_ray():
                super().check_row(task)

    @asynccontextmanager
    async def open_batch(self, agent: AgentFunction | None) -> AsyncIterator[None]:
        if agent and not self._deployment.is_entered:
            self._inputs().pack(agent, "the agent")  # It takes seconds to reach a cluster.
        # Or its first rollout would begin the batch again, and might replace the new workers.
        begun = partial(self._deployment.entered, self._started)
        async with self, shared_by_batch(self, begun) as deployment:
            if agent:
                await deployment.try_agent(agent)
            yield

    def describe(self) -> dict[str, Any]:
        return {"name": type(self).__name__} if self.provider is None else super().describe()

    @asynccontextmanager
    async def _for_batch(self) -> AsyncIterator[RayDeployment]:
        """Begin the batch at its first rollout. Behind a routing function, nothing has opened it."""
        async with self._deployment.entered(self._started) as deployment:
            await deployment.begin_batch()
            yield deployment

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
        if not (isinstance(name, str) and name.isidentifier()):
            # It may be the secret itself, so it isn't shown.
            raise ValueError("a secret is given by the name of its environment variable, not by its value")
        if not isinstance(value := known.get(name), str):
            raise ValueError(f"the secret {name} is not set")
        values[name] = SecretStr(value)
    return values
