"""Starting contestants under caps, and taking turns among them."""

import os
import resource
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeAlias, TypeVar

import psutil

from tests.support.programs import NO_TELEMETRY, original_python

T = TypeVar("T")

# By metric and then contestant, one sample for each round.
Samples: TypeAlias = dict[str, dict[str, list[float]]]

PROGRAMS = Path(__file__).with_name("programs")

_MAX_MEMORY_BYTES = 4 * 1024**3
_MAX_PROCESSES = 256
_MAX_SECONDS = 1800


@cache
def pythons() -> dict[str, str]:
    return {"ours": sys.executable, "original": str(original_python())}


def interleave(rounds: int, contestants: Mapping[str, T], play: Callable[[T], dict[str, float]]) -> Samples:
    """Each round plays every contestant once, starting from a different one, so that drift hits all alike."""
    samples: Samples = defaultdict(lambda: {name: [] for name in contestants})
    names = list(contestants)
    for round in range(rounds):
        first = round % len(names)
        for name in names[first:] + names[:first]:
            for metric, value in play(contestants[name]).items():
                samples[metric][name].append(value)
    return dict(samples)


class Program:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def read_number(self, prefix: str = "") -> float:
        assert self.process.stdout is not None
        for line in self.process.stdout:
            if line.startswith(prefix):
                return float(line.removeprefix(prefix))
        raise RuntimeError(f"{self.process.args!r} ended with {self.process.wait()}, or passed a cap")

    def prompt(self) -> None:
        print(file=self.process.stdin, flush=True)

    def cpu_seconds(self) -> float:
        """Of all its threads, to the nanosecond: Linux's clock id for another process."""
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def memory(self) -> int:
        return psutil.Process(self.process.pid).memory_info().rss

    def descriptors(self) -> int:
        return psutil.Process(self.process.pid).num_fds()


@contextmanager
def started(*command: object, env: Mapping[str, str] | None = None, scale: int = 1) -> Iterator[Program]:
    """Run a program, and kill it on exit or when it passes a cap on memory, processes or time.

    `scale` multiplies the first two. A page that forked processes share counts once for each.
    """
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    is_over = threading.Event()
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, **NO_TELEMETRY, "PYTHONWARNINGS": "ignore", **(env or {})},
    ) as process:
        guard = threading.Thread(target=_enforce_caps, args=(process.pid, is_over, scale))
        guard.start()
        try:
            yield Program(process)
        finally:
            is_over.set()
            guard.join()
            process.kill()


@contextmanager
def serving(python: str, daemon_port: int | None = None, *options: object) -> Iterator[tuple[Program, int]]:
    env = {"DAEMON_PORT": str(daemon_port)} if daemon_port else {}
    with started(python, "-m", "hud.environment.server", PROGRAMS / "env.py", *options, env=env) as server:
        yield server, int(server.read_number("HUD_SERVE_PORT="))


def machine_cpu_seconds() -> float:
    """Give the whole machine's so far, since no process is charged for orphans or kernel threads."""
    times = psutil.cpu_times()
    return float(sum(getattr(times, it, 0) for it in ("user", "nice", "system", "irq", "softirq")))


def settle(reading: Callable[[], float]) -> float:
    """The reading, once it has stopped changing."""
    previous = None
    for _ in range(60):
        if (current := reading()) == previous:
            break
        previous = current
        time.sleep(0.5)
    return current


def _enforce_caps(pid: int, is_over: threading.Event, scale: int) -> None:
    # Not rlimits: root is exempt from the one on processes, and the one on memory counts address space.
    deadline = time.monotonic() + _MAX_SECONDS
    while not is_over.wait(5):
        try:
            family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
            memory = sum(member.memory_info().rss for member in family)
            is_too_large = memory > scale * _MAX_MEMORY_BYTES or len(family) > scale * _MAX_PROCESSES
            if is_too_large or time.monotonic() > deadline:
                for member in family:
                    member.kill()
        except psutil.NoSuchProcess:
            continue
