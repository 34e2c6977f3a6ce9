"""Trials of a trivial Harbor task in native sandboxes, beside Docker's, Harbor's and a bare overlay."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness import PROGRAMS, Samples, interleave, machine_cpu_seconds, settle, started
from tests.harbor.peer import harbor, installed
from tests.harbor.tasks import Sample
from tests.support.engine import base_image
from tests.support.programs import ROOT, hud, succeed

AT_ONCE = 4
ALIVE = (50, 200, 500)
# Debian's has no overlays.
BUBBLEWRAP = ROOT / ".tools/bubblewrap/bin/bwrap"

_NATIVE = ["--runtime", "native"]


def measure(rounds: int) -> Samples:
    installed()
    with tempfile.TemporaryDirectory(prefix="hud-bench-") as folder:
        tasks, root = Sample().write(Path(folder, "tasks/plain")).parent, Path(folder, "root")
        _export(root)
        _ours(_NATIVE, tasks, 1)  # It unpacks the image.
        # Each has so many trials that its own start is a small share.
        contestants: dict[str, tuple[Callable[[int], list[float]], int]] = {
            "ours": (partial(_ours, _NATIVE, tasks), 1500),
            "Docker": (partial(_ours, [], tasks), 96),
            "Harbor": (partial(_harbors, tasks), 16),
            "bare": (partial(_bare, root), 4000),
        }
        return interleave(rounds, contestants, lambda it: _play(*it))


def measure_large() -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="hud-bench-") as folder:
        task = Sample().write(Path(folder, "plain"))
        for count in ALIVE:
            with started(sys.executable, PROGRAMS / "native_host.py", task, count, scale=8) as host:
                host.read_number()
                before = settle(_megabytes_used)
                host.prompt()
                assert host.read_number() == count
                added = settle(_megabytes_used) - before
                host.prompt()
                assert host.read_number() == count
    return {f"memory for each of {ALIVE[-1]} live sandboxes (MB)": added / ALIVE[-1]}


def _play(contestant: Callable[[int], list[float]], trials: int) -> dict[str, float]:
    began, busy_before = time.perf_counter(), machine_cpu_seconds()
    rewards = contestant(trials)
    seconds, busy = time.perf_counter() - began, machine_cpu_seconds() - busy_before
    assert rewards == [1] * trials, rewards
    return {"trials a second": trials / seconds, "the machine's CPU for a trial (ms)": 1000 * busy / trials}


def _ours(runtime: list[str], tasks: Path, trials: int) -> list[float]:
    flags = [*runtime, "--group", trials, "--max-concurrent", AT_ONCE, "--json"]
    with tempfile.TemporaryDirectory() as folder:
        result = hud("eval", tasks, "oracle", *flags, cwd=folder, timeout=600)
    return [run["reward"] for run in json.loads(result.stdout)["runs"]]


def _harbors(tasks: Path, trials: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        results = harbor(tasks, "oracle", Path(folder), "-k", str(trials), "-n", str(AT_ONCE))
    return [it["verifier_result"]["rewards"]["reward"] for it in results]


def _bare(root: Path, trials: int) -> list[float]:
    command = [str(BUBBLEWRAP), "--unshare-all", "--overlay-src", str(root), "--tmp-overlay", "/"]
    command += ["--proc", "/proc", "--dev", "/dev", "bash", "-c", "touch /tmp/done && test -e /tmp/done"]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        return [float(code == 0) for code in threads.map(subprocess.call, [command] * trials)]


def _export(root: Path) -> None:
    container = succeed("docker", "create", base_image(), "true").strip()
    try:
        succeed("docker", "export", "--output", archive := root.with_suffix(".tar"), container)
    finally:
        succeed("docker", "rm", container)
    root.mkdir()
    succeed("tar", "-xf", archive, "-C", root)


def _megabytes_used() -> float:
    """Give the whole machine's, so that the kernel's namespaces and mounts count. Caches of files don't."""
    os.sync()
    memory = psutil.virtual_memory()
    return float((memory.total - memory.free - memory.cached - memory.buffers + memory.shared) // 2**22 * 4)
