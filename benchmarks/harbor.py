"""Trials of a trivial Harbor task, by our command and by Harbor's, and the loading of a large folder."""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import Samples, interleave
from hud import Taskset
from hud.eval.rollouts.checks import check_row
from tests.harbor.peer import harbor, installed
from tests.harbor.tasks import Sample
from tests.support.programs import hud

TRIALS, AT_ONCE, MANY = 16, 4, 4000


def measure(rounds: int) -> Samples:
    installed()
    return interleave(rounds, {"ours": _ours, "Harbor": _theirs}, _play)


def measure_large() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(MANY):
            Sample(top=f'[metadata]\nlevel = "{number % 3}"').write(Path(folder, f"task-{number}"))
        began = time.perf_counter()
        for row in Taskset.from_file(folder):
            check_row(row)
        return {f"loading and checking {MANY:,} tasks (s)": time.perf_counter() - began}


def _play(contestant: Callable[[Path, Path], list[float]]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        task = Sample().write(Path(folder, "tasks/plain"))
        began, busy_before = time.perf_counter(), _processor_seconds()
        rewards = contestant(task.parent, Path(folder))
        seconds, busy = time.perf_counter() - began, _processor_seconds() - busy_before
    assert rewards == [1] * TRIALS, rewards
    return {
        "trials a second": TRIALS / seconds,
        "the command's processor time for a trial (s)": busy / TRIALS,
    }


def _ours(tasks: Path, folder: Path) -> list[float]:
    result = hud(
        "eval", tasks, "oracle", "--group", TRIALS, "--max-concurrent", AT_ONCE, "--json", cwd=folder
    )
    return [run["reward"] for run in json.loads(result.stdout)["runs"]]


def _theirs(tasks: Path, folder: Path) -> list[float]:
    trials = harbor(tasks, "oracle", folder, "-k", str(TRIALS), "-n", str(AT_ONCE))
    return [trial["verifier_result"]["rewards"]["reward"] for trial in trials]


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 3), indent=2))
