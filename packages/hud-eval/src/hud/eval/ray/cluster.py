"""The nodes and actors of the Ray cluster that this process is connected to."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from typing import Any

from hud.eval.ray.needs import GPU_TYPE, Needs, Node

_NODE_ID = "ray.io/node-id"
# One waits for events, one takes commands, and the rest are for calls that may take long.
_ACTOR_THREADS = 8
# A worker's children hold lifelines to it, and must live to remove its containers and its files.
_SPARE_CHILDREN = {"RAY_kill_child_processes_on_worker_exit": "0"}


class Cluster:
    """The cluster, or with `labels`, those of its nodes that have them."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        import ray

        self._ray: Any = ray
        self._labels = dict(labels)
        self._actor = self._ray.remote(_actor_class())

    async def nodes(self) -> list[Node]:
        found = (
            Node(it["NodeID"], it["NodeManagerAddress"], it["Resources"], it.get("Labels") or {})
            for it in await asyncio.to_thread(self._ray.nodes)
            if it["Alive"]
        )
        return [node for node in found if self._labels.items() <= node.labels.items()]

    def start_actor(self, needs: Needs, slots: int, avoiding: Collection[str]) -> Any:
        amounts, selector = needs.of_worker(slots), dict(self._labels)
        if needs.gpu_types:
            selector[GPU_TYPE] = f"in({','.join(needs.gpu_types)})"
        if avoiding:
            selector[_NODE_ID] = f"!in({','.join(avoiding)})"
        return self._actor.options(
            num_cpus=amounts["CPU"],
            num_gpus=amounts.get("GPU"),
            memory=amounts.get("memory"),
            label_selector=selector,
            # So that a lost node takes few rollouts with it. This also leaves the caller's placement group.
            scheduling_strategy="SPREAD",
            max_concurrency=_ACTOR_THREADS,
            max_restarts=0,
            runtime_env={"env_vars": _SPARE_CHILDREN},
        ).remote()

    def start_inspector(self, node: Node) -> Any:
        """Start an actor that holds nothing, so it starts even on a busy node."""
        selector = {_NODE_ID: node.id}
        return self._actor.options(
            num_cpus=0, label_selector=selector, scheduling_strategy="DEFAULT"
        ).remote()

    async def put(self, data: bytes) -> Any:
        """Store it once for all workers. A call that is given the result receives the bytes."""
        return await asyncio.to_thread(self._ray.put, data)

    def kill(self, actor: Any) -> None:
        try:
            self._ray.kill(actor)
        except Exception as error:  # The cluster has gone, and the actor with it.
            logging.getLogger("hud.eval").debug("a worker could not be ended: %r", error)


def _actor_class() -> type:
    """Make the actor's class here, so that it travels by value, to a node with any SDK or none."""

    class HudWorker:
        def hello(self) -> tuple[str, str, str | None]:
            import ray

            try:
                import hud

                version = getattr(hud, "__version__", "unknown")
            except ImportError:
                version = None
            host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
            return ray.get_runtime_context().get_node_id(), host, version

        def begin(self) -> None:
            from hud.eval.ray.worker import Worker

            self._worker = Worker()

        def call(self, method: str, *arguments: Any) -> Any:
            return getattr(self._worker, method)(*arguments)

        def execute(self, commands: bytes) -> None:
            self._worker.execute(commands)

        def events(self, commands: bytes) -> bytes:
            return self._worker.events(commands)

    return HudWorker
