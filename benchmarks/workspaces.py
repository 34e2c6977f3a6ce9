"""What a rollout with a workspace costs, with no seed and with a large one."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import PROGRAMS, Samples, interleave, machine_cpu_seconds, started

SEED_FOLDERS, FILES_IN_EACH = 100, 100
SHORT_BATCH, LONG_BATCH = 16, 216
COPIES = 3

_EMPTY = "CPU of a rollout with an empty workspace (ms)"
_SEEDED = f"CPU of a rollout with a seed of {SEED_FOLDERS * FILES_IN_EACH:,} files (ms)"


def measure(rounds: int) -> Samples:
    with tempfile.TemporaryDirectory(prefix="hud-bench-") as folder:
        seed = Path(folder, "seed")
        write_seed(seed)
        contestants: dict[str, Callable[[Path], dict[str, float]]] = {"ours": _rollouts, "copytree": _copies}
        return interleave(rounds, contestants, lambda play: play(seed))


def write_seed(seed: Path) -> None:
    for folder in range(SEED_FOLDERS):
        (package := seed / f"package_{folder}").mkdir(parents=True)
        for file in range(FILES_IN_EACH):
            (package / f"module_{file}.py").write_text(f"value = {folder * file}\n" * 20)


def _rollouts(seed: Path) -> dict[str, float]:
    figures = {}
    for metric, start, variable in [(_EMPTY, "an empty workspace", ""), (_SEEDED, "that seed", str(seed))]:
        short, long = (_cpu_seconds(partial(_batch, it, variable)) for it in (SHORT_BATCH, LONG_BATCH))
        each = (long - short) / (LONG_BATCH - SHORT_BATCH)
        figures[metric] = each * 1000
        figures[f"CPU that a batch takes once, with {start} (s)"] = short - SHORT_BATCH * each
    return figures


def _batch(count: int, seed: str) -> None:
    with started(sys.executable, PROGRAMS / "workspace_host.py", count, env={"SEED": seed}) as host:
        assert host.read_number() == count


def _copies(seed: Path) -> dict[str, float]:
    def copy_and_remove() -> None:
        shutil.rmtree(shutil.copytree(seed, seed.with_name("copy"), symlinks=True))

    return {_SEEDED: sum(_cpu_seconds(copy_and_remove) for _ in range(COPIES)) / COPIES * 1000}


def _cpu_seconds(work: Callable[[], None]) -> float:
    before = machine_cpu_seconds()
    work()
    return machine_cpu_seconds() - before
