"""A driver outside the cluster, which reaches it through Ray Client."""

import json
import socket
import sys
import textwrap

import pytest

from tests.hosted.clusters import VARIABLES, Cluster, wait_for
from tests.support import leaks
from tests.support.programs import hud, run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.timeout(400)]

# The server forks among gRPC's threads, whose handlers now and then kill the child.
STEADY = {"GRPC_ENABLE_FORK_SUPPORT": "0"}
# Unlike a real one, this server descends from `uv run`, which Ray would take for its clients' launcher.
STEADY |= {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
DOOM = """
    import os, pathlib, sys

    def die_once():
        if (doom := pathlib.Path(__file__).with_name("doom")).exists():
            doom.unlink()
            os._exit(1)

    if "--mode=proxy" in sys.orig_argv:
        os.register_at_fork(after_in_child=die_once)
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def doom(tmp_path_factory):
    """While this file exists, the next process that the server forks for a client dies, and removes it."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "sitecustomize.py").write_text(textwrap.dedent(DOOM))
    return folder / "doom"


@pytest.fixture(scope="module")
def cluster(doom):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    before = leaks.inventory()
    with Cluster() as cluster:
        variables = STEADY | {"PYTHONPATH": str(doom.parent)}
        cluster.add("head", variables, num_cpus=2, ray_client_server_port=port)
        wait_for(lambda: is_listening(port))
        cluster.client_address = f"ray://127.0.0.1:{port}"
        yield cluster
    leaks.assert_back_to(before, seconds=30)


def test_a_job_runs_through_a_client_server_that_fails_at_first(cluster, doom, sums, write):
    write("agent.py", "async def solve(run): run.trace.content = str(eval(run.prompt_text))")
    doom.touch()
    flags = ["--runtime", f"{cluster.client_address}+inline", "--json"]
    result = hud("eval", "env.py", "agent.py:solve", *flags, cwd=sums.parent, env=VARIABLES)
    assert result.returncode == 0, result.stderr
    assert (json.loads(result.stdout)["reward"], doom.exists()) == (1, False)
    assert "Traceback" not in result.stderr


def test_neither_grpc_nor_ray_prints_on_the_driver(cluster, sums, write):
    script = """
        import asyncio, subprocess, sys
        from hud import HostedRuntime

        async def main():
            async with HostedRuntime(address=sys.argv[1]):
                # gRPC remarks on a fork, as on a peer's goodbye. The child may report its closed files.
                subprocess.run(["true"], preexec_fn=int, stderr=subprocess.DEVNULL)
                async with HostedRuntime():
                    await asyncio.sleep(0.5)
                await asyncio.sleep(3)  # Its last call for news is answered when nobody waits any more.

        asyncio.run(main())
    """
    result = run(sys.executable, write("forks.py", script), cluster.client_address, env=VARIABLES)
    assert (result.returncode, result.stderr) == (0, "")
