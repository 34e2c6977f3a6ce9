"""What the tests of workspaces share."""

import contextlib
import os
import random
import sys

import psutil
import pytest

from hud import Environment, Runtime, connect
from hud.environment.serving.server import serving
from tests.support.programs import require_program, unavailable


def require_bubblewrap():
    if sys.platform != "linux":
        unavailable("bubblewrap needs Linux")
    return require_program("bwrap", install="apt-get install bubblewrap")


@pytest.fixture
def isolated():
    require_bubblewrap()


BACKENDS = ["bwrap", "none", "portable"]


def no_guest():
    raise OSError("the guest can't be run: it needs Linux")


def use_backend(name, monkeypatch):
    """Make this machine one that has only that backend, and give the isolation that it reports."""
    if name == "bwrap":
        require_bubblewrap()
        return "bwrap"
    monkeypatch.setenv("PATH", "/nowhere")
    if name == "portable":
        monkeypatch.setattr("hud.sandbox.local.guest_file", no_guest)
    return "none"


@pytest.fixture(params=BACKENDS)
def isolation(request, monkeypatch):
    return use_backend(request.param, monkeypatch)


@contextlib.asynccontextmanager
async def client_of(env):
    async with serving(env, token="the-token") as server:
        url = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with connect(Runtime(url, {"token": "the-token"})) as client:
            client.port = server.sockets[0].getsockname()[1]
            yield client


@contextlib.asynccontextmanager
async def served(*arguments, **options):
    """A workspace, and a shell in it by way of the tunnel."""
    env = Environment()
    workspace = env.workspace(*arguments, **options)
    async with client_of(env) as client:
        yield workspace, await client.open("shell")


class Sleeper:
    """A `sleep` command that can be told from any other among this process's descendants."""

    def __init__(self):
        self.argv = ["sleep", f"600.{random.randrange(10**9)}"]

    def __str__(self):
        return " ".join(self.argv)

    def count(self):
        return len(descendants(lambda argv: argv == self.argv))


def descendants(matches):
    found = []
    for process in psutil.Process(os.getpid()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if matches(process.cmdline()):
                found.append(process)
    return found
