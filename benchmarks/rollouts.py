"""What a rollout costs when its task and its agent cost nothing."""

import socket
import time
from contextlib import ExitStack

from benchmarks.harness import PROGRAMS, Samples, interleave, pythons, serving, settle, started

# The original takes over a second for each process, and has no start-up to spread over a longer batch.
SUBPROCESS_ROLLOUTS = {"ours": 400, "original": 8}
LOCAL_ROLLOUTS = 1000
EPISODES = 8000
SESSION_STEPS = (100, 1000, 10_000)


def measure(rounds: int) -> Samples:
    names = {name: name for name in pythons()}
    samples = interleave(rounds, pythons(), _first_hello)
    samples |= interleave(
        rounds,
        names,
        lambda name: {
            "SubprocessRuntime (rollouts/s)": _host(name, "rollouts", "subprocess", SUBPROCESS_ROLLOUTS[name])
        },
    )
    samples |= interleave(
        rounds,
        names,
        lambda name: {"LocalRuntime (rollouts/s)": _host(name, "rollouts", "local", LOCAL_ROLLOUTS)},
    )
    with ExitStack() as stack:
        urls = {
            name: f"tcp://127.0.0.1:{stack.enter_context(serving(python))[1]}"
            for name, python in pythons().items()
        }
        return samples | interleave(
            rounds,
            names,
            lambda name: {"a warm server (episodes/s)": _host(name, "episodes", urls[name], EPISODES)},
        )


def measure_large() -> dict[str, float]:
    figures: dict[str, float] = {}
    for name in pythons():
        for count in SESSION_STEPS:
            sessions = _sessions(name, count)
        figures |= sessions
    with serving(pythons()["ours"]) as (_, port):
        times = interleave(
            3,
            {"1,000": 1000, "10,000": 10_000},
            lambda rows: {"time": 1000 / _host("ours", "rollouts", f"tcp://127.0.0.1:{port}", rows)},
        )
    for rows, values in times["time"].items():
        figures[f"time per rollout on a warm server, at {rows} rows (ms)"] = sorted(values)[1]
    return figures


def _host(name: str, *arguments: object) -> float:
    with started(pythons()[name], PROGRAMS / "host.py", *arguments) as host:
        return host.read_number()


def _first_hello(python: str) -> dict[str, float]:
    began = time.perf_counter()
    with serving(python) as (_, port), socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b'{"jsonrpc":"2.0","id":1,"method":"hello","params":{}}\n')
        assert b"session_id" in connection.recv(4096)
        return {"from exec to the first hello (ms)": (time.perf_counter() - began) * 1000}


def _sessions(name: str, count: int) -> dict[str, float]:
    with serving(pythons()[name]) as (server, port):
        before = settle(server.memory)
        with started(
            pythons()[name], PROGRAMS / "host.py", "sessions", f"tcp://127.0.0.1:{port}", count
        ) as host:
            host.read_number()
            each = (server.memory() - before) / count / 1024
            host.prompt()
            return {
                f"{name}: server memory for each of {count:,} sessions with a suspended task (KiB)": each,
                f"{name}: of those, graded correctly": host.read_number(),
            }
