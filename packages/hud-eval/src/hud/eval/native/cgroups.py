"""The cgroups that keep a native sandbox to its limits, of version 1 or 2."""

import os
from contextlib import suppress
from pathlib import Path

from hud._advice import warn_once
from hud.eval.containers.limits import Limits
from hud.eval.containers.running import PROCESS_LIMIT
from hud.sandbox.advice import FOR_CGROUPS
from hud.sandbox.cgroups import cgroup_parents, own_cgroups
from hud.sandbox.usage import read
from hud.sandbox.wire import encode

_PERIOD = 100_000


class Cgroups:
    """Where this process may make cgroups, if anywhere."""

    def __init__(self) -> None:
        found = cgroup_parents()
        self._parents = dict(zip(("memory", "pids"), found or (), strict=False))
        self._is_v1 = bool(found and found[0] != found[1])
        if self._is_v1 and os.access(cpu := own_cgroups("cpu")[0], os.W_OK):
            self._parents["cpu"] = cpu
        elif found and "cpu" in read(found[0] / "cgroup.subtree_control").split():
            self._parents["cpu"] = found[0]

    def plan(self, name: str, limits: Limits, cpu: float | None) -> tuple[bytes, bytes]:
        """Give the fields for a sandbox's cgroups, and those for the limits that its guest must keep."""
        memory = (limits.memory_mb or 0) << 20 or limits.default_memory
        if cpu and "cpu" not in self._parents:
            warn_once(
                f"native sandboxes can't have a cgroup for it here, so resources.cpu is not kept. "
                f"{FOR_CGROUPS}"
            )
        if not self._parents:
            warn_once(
                "native sandboxes can't have cgroups here, so their memory and processes are watched, "
                f"and can pass their limits for a moment. {FOR_CGROUPS}"
            )
            return encode(0), encode(memory >> 20, PROCESS_LIMIT)
        groups: dict[Path, tuple[str, list[str]]] = {}
        for controller, settings in self._settings(memory, cpu, may_swap=not limits.memory_mb).items():
            seen_at = controller if self._is_v1 else ""
            groups.setdefault(self._parents[controller] / f"hud-native-{name}", (seen_at, []))[1].extend(
                settings
            )
        # Moving one thread takes no lock that the whole machine shares.
        entrance = "tasks" if self._is_v1 else "cgroup.procs"
        fields = (encode(str(folder), seen_at, entrance, it) for folder, (seen_at, it) in groups.items())
        return encode(len(groups)) + b"".join(fields), encode(0, 0)

    def remove_those_of(self, engine: str) -> None:
        """Remove the empty cgroups of an engine that was killed."""
        for parent in set(self._parents.values()):
            for folder in parent.glob(f"hud-native-{engine}-*"):
                with suppress(OSError):
                    folder.rmdir()

    def _settings(self, memory: int, cpu: float | None, *, may_swap: bool) -> dict[str, list[str]]:
        size, quota = str(memory), str(max(round((cpu or 0) * _PERIOD), 1000))
        if self._is_v1:
            of_memory, no_swap = ["memory.limit_in_bytes", size], ["?memory.memsw.limit_in_bytes", size]
            of_cpu = ["cpu.cfs_quota_us", quota]
        else:
            of_memory, no_swap = ["memory.max", size], ["?memory.swap.max", "0"]
            of_cpu = ["cpu.max", f"{quota} {_PERIOD}"]
        settings = {
            "memory": of_memory + ([] if may_swap else no_swap),
            "pids": ["pids.max", str(PROCESS_LIMIT)],
        }
        return settings | ({"cpu": of_cpu} if cpu and "cpu" in self._parents else {})
