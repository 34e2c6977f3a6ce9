"""What the gateway adds to a model's call, and what ten times the turns cost."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import PROGRAMS, Samples, interleave, started
from tests.support.programs import succeed

SHORT, LONG = 50, 500


def measure(rounds: int) -> Samples:
    with started(sys.executable, PROGRAMS / "instant_model.py") as model:
        url = f"http://127.0.0.1:{model.read_number():.0f}/v1"
        contestants = {"ours": "sandbox", "on the host": "host", "direct": "direct"}
        samples = interleave(rounds, contestants, partial(_calls, url))
    for metric, times in list(samples.items()):
        direct = times["direct"]
        samples[f"added to {metric}"] = {
            name: [it - base for it, base in zip(times[name], direct, strict=True)]
            for name in ("ours", "on the host")
        }
    return samples


def measure_large() -> dict[str, float]:
    (short_memory, short_disk), (long_memory, long_disk) = map(_long_rollout, (SHORT, LONG))
    return {
        f"memory of a rollout of {LONG} turns (MB)": long_memory / 1e6,
        f"that, over one of {SHORT} turns": long_memory / short_memory,
        f"disk of a rollout of {LONG} turns (MB)": long_disk / 1e6,
        f"that, over the disk of one of {SHORT} turns": long_disk / short_disk,
    }


def _calls(url: str, where: str) -> dict[str, float]:
    figures: dict[str, float] = json.loads(succeed(sys.executable, PROGRAMS / "gateway_host.py", where, url))
    return figures


def _long_rollout(turns: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(prefix="hud-bench-") as folder:
        with started(sys.executable, PROGRAMS / "long_rollout.py", turns, folder) as host:
            memory = host.read_number()
            host.process.wait()
        return memory, sum(it.stat().st_size for it in Path(folder, "job").rglob("*") if it.is_file())
