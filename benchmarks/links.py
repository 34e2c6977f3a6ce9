"""Tunnels over real links: into a container, with TLS, and through a slow relay."""

import asyncio
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.containers import _throughput, _tunnel
from benchmarks.desktop import contestants_on
from benchmarks.harness import PROGRAMS, Samples, interleave, started
from benchmarks.tunnels import _bulk, _drive, _haproxy, _load, _sdk, _trips
from tests.support.certificates import certified


def measure(rounds: int) -> Samples:
    return _with_tls(rounds) | _into_a_container(rounds) | asyncio.run(_far_away(min(rounds, 3)))


async def _far_away(rounds: int) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    async with contestants_on(sessions=1, rate=0, is_far=True) as contestants:
        for number in range(rounds):
            for who in sorted(contestants, reverse=number % 2 == 1):
                for name, metric in [
                    ("first_screenshot", "first screenshot"),
                    ("clicks", "click to screenshot"),
                ]:
                    samples[f"10 Mbit/s: {metric} (ms)"][who].append(
                        1000 * (await contestants[who](name))["seconds"]
                    )
    return samples


def _with_tls(rounds: int) -> Samples:
    with started(_load(), "daemon") as daemon, ExitStack() as stack:
        target, folder = int(daemon.read_number()), stack.enter_context(tempfile.TemporaryDirectory())
        tls = certified(Path(folder, "server"))
        routes = {
            "ours": stack.enter_context(_sdk(sys.executable, target, tls)),
            "HAProxy": stack.enter_context(_haproxy(target, tls)),
        }
        for route in routes.values():
            _drive("run", route.port, 0.3, 1, 1)
        samples = interleave(rounds, routes, lambda it: _bulk(it, 1))
        samples |= interleave(rounds, routes, lambda it: _bulk(it, 8))
        samples |= interleave(rounds, routes, lambda it: _trips(it, 1))
    return {f"TLS: {metric}": values for metric, values in samples.items()}


def _into_a_container(rounds: int) -> Samples:
    """Both have the same daemon, which is one that any container can run."""
    with ExitStack() as stack:
        daemon = stack.enter_context(
            started(sys.executable, PROGRAMS / "frames_daemon.py", env={"DAEMON_PORT": "0"})
        )
        local = stack.enter_context(_sdk(sys.executable, int(daemon.read_number())))
        _drive("run", local.port, 0.3, 1, 1)
        ports = {"ours": stack.enter_context(_tunnel("ours")), "local": local.port}
        return interleave(rounds, ports, _throughput)
