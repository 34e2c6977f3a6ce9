"""What a rollout asks Ray for, and which nodes have it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from hud.protocol.runtime_config import RuntimeResources

GPU_TYPE = "ray.io/accelerator-type"

# A worker holds its resources while it lives, so a wide one would keep them from other work.
_MOST_CPUS = 4
_MOST_MEMORY_MB = 16 * 1024
_TOLERATED_WASTE = 1 / 8


@dataclass(frozen=True)
class Node:
    """One machine of the cluster."""

    id: str
    name: str
    resources: Mapping[str, float]
    labels: Mapping[str, str]

    def __str__(self) -> str:
        have = self.resources.get
        types = (self.labels[GPU_TYPE],) if GPU_TYPE in self.labels else ()
        return _in_words(have("CPU", 0), int(have("memory", 0)) >> 20, have("GPU", 0), types)


@dataclass(frozen=True)
class Needs:
    """The resources that Ray reserves for one rollout. Rollouts that ask for no CPU share their worker's."""

    cpu: float = 0
    memory_mb: int = 0
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()

    @classmethod
    def of(cls, *requests: RuntimeResources | None) -> Self:
        """Each amount is that of the first request that has one."""
        asked = [request for request in requests if request]
        cpu, memory_mb, gpu = (
            next(filter(None, (getattr(it, name) for it in asked)), None)
            for name in ("cpu", "memory_mb", "gpu")
        )
        types = gpu and gpu.type and ([gpu.type] if isinstance(gpu.type, str) else gpu.type)
        return cls(cpu or 0, memory_mb or 0, gpu.count if gpu else 0, tuple(types or ()))

    def __str__(self) -> str:
        return _in_words(self.cpu or 1, self.memory_mb, self.gpus, self.gpu_types)

    def of_worker(self, slots: int) -> dict[str, float]:
        cpu = round(self.cpu * slots, 4) or 1
        # Ray takes a fraction only below 1.
        amounts = {"CPU": cpu if cpu < 1 else math.ceil(cpu), "memory": self.memory_mb * slots << 20}
        return {name: amount for name, amount in (amounts | {"GPU": self.gpus * slots}).items() if amount}

    def workers_on(self, node: Node, slots: int) -> int:
        if self.gpu_types and node.labels.get(GPU_TYPE) not in self.gpu_types:
            return 0
        return int(min(node.resources.get(name, 0) / it + 1e-9 for name, it in self.of_worker(slots).items()))

    def best_slots(self, nodes: Sequence[Node], most: int) -> int:
        """The most rollouts to a worker that leave little of the nodes unused."""
        if self.gpus:  # Ray shows a process the devices that it holds, and no two rollouts should share one.
            return 1
        bounds = ((_MOST_CPUS, self.cpu), (_MOST_MEMORY_MB, self.memory_mb))
        widths = range(1, max(1, min([most, *(int(bound / each) for bound, each in bounds if each)])) + 1)
        if self == Needs():
            return most
        if not any(self.workers_on(node, 1) for node in nodes):
            return 1  # An autoscaler is asked for no more than one rollout needs.
        room = {slots: slots * sum(self.workers_on(node, slots) for node in nodes) for slots in widths}
        enough = max(room.values()) * (1 - _TOLERATED_WASTE)
        return max(slots for slots in widths if room[slots] >= enough)


def _in_words(cpu: float, memory_mb: int, gpus: float, types: Sequence[str]) -> str:
    words = [f"{cpu:g} CPU"]
    if memory_mb:
        words.append(f"{memory_mb} MB")
    if gpus:
        words.append(f"{gpus:g} GPU ({' or '.join(types)})" if types else f"{gpus:g} GPU")
    return ", ".join(words)
