"""Asking nodes for a process that holds nothing, which shows whether Ray can start any there."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join, uninterrupted
from hud.eval.common.errors import HostError
from hud.eval.ray.cluster import Cluster
from hud.eval.ray.errors import WorkerLostError
from hud.eval.ray.needs import Needs, Node
from hud.eval.ray.worker_handle import WorkerHandle

_STUCK_SECONDS = 20


@dataclass(frozen=True)
class _Probe:
    node: Node
    since: float
    task: "asyncio.Task[HostError | None]"


class Probes:
    """The probes that are out. Each lasts until its node answers or leaves, since Ray reports no failure."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._out: dict[str, _Probe] = {}

    def of(self, node: Node) -> "asyncio.Task[HostError | None]":
        """Probe a node. The result is what is wrong with its SDK, if anything."""
        if node.id not in self._out:
            self._out[node.id] = _Probe(node, time.monotonic(), asyncio.create_task(self._ask(node)))
            self._out[node.id].task.add_done_callback(lambda _: self._out.pop(node.id))
        return self._out[node.id].task

    def is_out(self, node: Node) -> bool:
        return node.id in self._out

    @property
    def stuck(self) -> list[Node]:
        return [it.node for it in self._out.values() if time.monotonic() - it.since > _STUCK_SECONDS]

    def warn(self) -> None:
        for node in self.stuck:
            warn_once(
                f"Ray has not started a process on the node {node.name} in {_STUCK_SECONDS} s, even one that "
                "needs no resources; see raylet.err in that node's logs. Other nodes are used, if any fit"
            )

    def keep_to(self, nodes: Iterable[Node]) -> None:
        for gone in self._out.keys() - {node.id for node in nodes}:
            self._out[gone].task.cancel()

    async def close(self) -> None:
        await cancel_and_join(*(it.task for it in self._out.values()))

    async def _ask(self, node: Node) -> HostError | None:
        inspector = WorkerHandle(self._cluster, self._cluster.start_inspector(node), Needs(), 0)
        try:
            await inspector.greet()
        except HostError as error:
            return error
        except WorkerLostError:  # Each worker is asked again as it starts.
            pass
        finally:
            await uninterrupted(inspector.close())
        return None
