"""What sending a rollout to a worker costs, and how throughput grows with the workers.

The cluster has three nodes on this machine, and each round's driver is a process of its own.
"""

import json
import sys
import tempfile
from typing import Any

from benchmarks.harness import PROGRAMS, Samples
from tests.hosted.clusters import Cluster
from tests.support.programs import succeed

WORKERS = (1, 2, 4)


def measure(rounds: int) -> Samples:
    with _cluster() as cluster:
        played = [_drive(cluster, "costs") for _ in range(rounds)]
    samples = {
        metric: {name: [it[metric][name] for it in played] for name in figures}
        for metric, figures in played[0].items()
    }
    for metric, values in list(samples.items()):
        added = [ours - direct for ours, direct in zip(values["ours"], values["direct"], strict=True)]
        samples[f"added to the {metric}"] = {"ours": added}
    return samples


def measure_large() -> dict[str, float]:
    with _cluster() as cluster:
        return _drive(cluster, "growth", *WORKERS) | _drive(cluster, "budget")


def _cluster() -> Cluster:
    """Its CPUs are nominal: an agent that only waits needs none."""
    cluster = Cluster()
    try:
        for name, cpus in (("head", 0), ("first", max(WORKERS) // 2), ("second", max(WORKERS) // 2)):
            cluster.add(name, num_cpus=cpus)
    except BaseException:
        cluster.__exit__()
        raise
    return cluster


def _drive(cluster: Cluster, *arguments: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        program = [sys.executable, PROGRAMS / "ray_driver.py", *arguments]
        output = succeed(*program, cwd=folder, env=cluster.variables, timeout=600)
    figures: dict[str, Any] = json.loads(output.splitlines()[-1])
    return figures
