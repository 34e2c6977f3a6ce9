"""An attached container's limits on memory and disk, and what its guest reports of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Shortages:
    """What a container has run out of since its start.

    Attributes:
        memory_kills: How many of its processes the kernel has killed for want of memory.
        memory_peak: The most bytes that it has held, or 0 if the kernel doesn't say.
        refused_forks: How many processes it was refused.
        passed_disk: How often it has passed its limit on the disk.
        met_full_disk: How often the disk has filled up for another cause.
    """

    memory_kills: int
    memory_peak: int
    refused_forks: int
    passed_disk: int
    met_full_disk: int

    @classmethod
    def of(cls, lines: Sequence[str]) -> Self:
        """Read the guest's answer to `limits`."""
        return cls(**{name.replace("-", "_"): int(count) for name, count in map(str.split, lines)})


@dataclass(frozen=True)
class Limits:
    """The limits that the author set, and the memory of the backend's machine, or 0 if it can set none."""

    memory_mb: int | None
    storage_mb: int | None
    machine_bytes: int

    @property
    def default_memory(self) -> int:
        """The bytes that keep a container with no limit from taking the whole machine, or else 0."""
        return 0 if self.memory_mb else self.machine_bytes * 9 // 10

    def is_cause_of_kills(self, shortages: Shortages) -> bool:
        """Whether the container had reached its limit, or held half of the machine's memory."""
        enough = [self.machine_bytes // 2, ((self.memory_mb or 0) << 20) * 9 // 10]
        return not shortages.memory_peak or shortages.memory_peak >= min(filter(None, enough), default=0)
