"""Two hops between a client and a daemon: ours, the original's and HAProxy's, and none at all."""

import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.harness import PROGRAMS, Program, Samples, interleave, pythons, serving, settle, started
from tests.support.certificates import Certified
from tests.support.programs import ROOT

SECONDS = 1.0
STREAMS = (1, 8, 64)
IDLE_STEPS = (50, 500, 5000)

_HAPROXY = """
global
    maxconn 1000
    ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
defaults
    mode tcp
    option splice-request
    option splice-response
    timeout connect 10s
    timeout client 1h
    timeout server 1h
listen hop
    bind 127.0.0.1:{port} {inward}
    server next 127.0.0.1:{target} {outward}
"""


@dataclass
class Route:
    port: int
    hops: list[Program]


def measure(rounds: int) -> Samples:
    with started(_load(), "daemon") as daemon, ExitStack() as stack:
        target = int(daemon.read_number())
        sdks = {name: stack.enter_context(_sdk(python, target)) for name, python in pythons().items()}
        routes = sdks | {"HAProxy": stack.enter_context(_haproxy(target)), "direct": Route(target, [])}
        for route in routes.values():
            _drive("run", route.port, 0.3, 1, 1)
        samples: Samples = {}
        for streams in STREAMS:
            samples |= interleave(rounds, routes, lambda route, streams=streams: _bulk(route, streams))  # type: ignore[misc]
        for streams in STREAMS:
            samples |= interleave(rounds, routes, lambda route, streams=streams: _trips(route, streams))  # type: ignore[misc]
        samples |= interleave(rounds, routes, _trips_beside_bulk)
        return samples | interleave(min(rounds, 3), sdks, _while_the_interpreter_is_held)


def measure_large() -> dict[str, float]:
    figures = _stalled_reader()
    for count in IDLE_STEPS:
        idle = _idle_tunnels(count)
    return idle | figures


def _bulk(route: Route, streams: int) -> dict[str, float]:
    before = sum(hop.cpu_seconds() for hop in route.hops)
    result = _drive("run", route.port, SECONDS, streams, 0)
    cpu, gigabytes = sum(hop.cpu_seconds() for hop in route.hops) - before, result["bytes"] / 1e9
    return {f"throughput, {_streams(streams)} (GB/s)": gigabytes / result["seconds"]} | (
        {f"CPU of both hops, {_streams(streams)} (s per GB)": cpu / gigabytes} if route.hops else {}
    )


def _trips(route: Route, streams: int) -> dict[str, float]:
    result = _drive("run", route.port, SECONDS, 0, streams)
    return {
        f"median round trip, {_streams(streams)} (µs)": result["p50"],
        f"99th percentile, {_streams(streams)} (µs)": result["p99"],
    }


def _trips_beside_bulk(route: Route) -> dict[str, float]:
    result = _drive("run", route.port, SECONDS, 1, 1)
    return {
        "median round trip beside a bulk stream (µs)": result["p50"],
        "99th percentile beside a bulk stream (µs)": result["p99"],
        "throughput of that bulk stream (GB/s)": result["bytes"] / 1e9 / result["seconds"],
    }


def _while_the_interpreter_is_held(route: Route) -> dict[str, float]:
    forwarder = route.hops[0]
    forwarder.prompt()
    slowest = _drive("dial", route.port, 3)["max"]
    forwarder.read_number()
    return {"slowest new tunnel and round trip while a template holds the GIL for 3 s (ms)": slowest / 1000}


def _idle_tunnels(count: int) -> dict[str, float]:
    with (
        socket.create_server(("127.0.0.1", 0)) as daemon,
        serving(pythons()["ours"], daemon.getsockname()[1]) as (server, port),
    ):

        @contextmanager
        def tunnel() -> Iterator[None]:
            with socket.create_connection(("127.0.0.1", port)) as near:
                near.sendall(b'{"id":1,"method":"tunnel.open","params":{"capability":"daemon"}}\nx')
                with daemon.accept()[0] as far:
                    assert far.recv(1) == b"x" and b"result" in near.recv(4096)
                    yield

        with tunnel():  # The first one pages in the code.
            pass
        descriptors, memory = settle(server.descriptors), settle(server.memory)
        with ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(tunnel())
            held = {
                f"server memory for each of {count:,} idle tunnels (KiB)": (server.memory() - memory)
                / count
                / 1024,
                "descriptors for each": (server.descriptors() - descriptors) / count,
            }
        return held | {
            "descriptors still held after they close": settle(server.descriptors) - descriptors,
            "memory still held after they close, in all (KiB)": (settle(server.memory) - memory) / 1024,
        }


def _stalled_reader() -> dict[str, float]:
    with started(_load(), "daemon") as daemon, _sdk(pythons()["ours"], int(daemon.read_number())) as route:
        _drive("run", route.port, 0.3, 1, 0)
        before = settle(lambda: sum(hop.memory() for hop in route.hops))
        with socket.create_connection(("127.0.0.1", route.port)) as reader:
            reader.sendall((8_000_000).to_bytes(4) * 125)
            time.sleep(3)
            grown = sum(hop.memory() for hop in route.hops) - before
    return {"growth of both hops while a reader ignores 1 GB for 3 s (KiB)": grown / 1024}


@contextmanager
def _sdk(python: str, target: int, tls: Certified | None = None) -> Iterator[Route]:
    options = ["--tls-cert", tls.cert, "--tls-key", tls.key] if tls else []
    scheme, ca = ("tls", [tls.cert]) if tls else ("tcp", [])
    with (
        serving(python, target, *options) as (server, port),
        started(python, PROGRAMS / "host.py", "forward", f"{scheme}://127.0.0.1:{port}", *ca) as forwarder,
    ):
        yield Route(int(forwarder.read_number()), [forwarder, server])


@contextmanager
def _haproxy(target: int, tls: Certified | None = None) -> Iterator[Route]:
    program = shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy")
    if program is None:
        raise SystemExit("HAProxy is needed as a peer: apt-get install haproxy")
    with ExitStack() as stack:
        folder, hops = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        sides = {"server": {"inward": "", "outward": ""}, "client": {"inward": "", "outward": ""}}
        if tls:
            (both := folder / "both.pem").write_text(tls.cert.read_text() + tls.key.read_text())
            sides["server"]["inward"] = f"ssl crt {both}"
            sides["client"]["outward"] = f"ssl verify required ca-file {tls.cert}"
        for name, side in sides.items():
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            (folder / name).write_text(_HAPROXY.format(port=port, target=target, **side))
            hops.append(stack.enter_context(started(program, "-db", "-f", folder / name)))
            _wait_for(target := port)
        yield Route(port, hops)


def _wait_for(port: int) -> None:
    for _ in range(500):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise TimeoutError("HAProxy did not start")


def _drive(*arguments: object) -> dict[str, float]:
    return dict(json.loads(subprocess.check_output([_load(), *map(str, arguments)], timeout=120)))


@cache
def _load() -> Path:
    target = ROOT / "target"
    subprocess.run(
        ["cargo", "build", "-q", "--release", "-p", "tunnel-load", "--target-dir", target],
        cwd=ROOT,
        check=True,
    )
    return target / "release" / "tunnel-load"


def _streams(count: int) -> str:
    return f"{count} stream{'s' * (count > 1)}"
