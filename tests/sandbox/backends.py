"""A fixture that starts each kind of sandbox."""

import os
from contextlib import asynccontextmanager

import pytest

from hud.eval.docker.engine.engine import shared_engine
from hud.eval.docker.images.image import get_image
from hud.eval.docker.sandbox import attached
from hud.eval.native.backend import open_backend
from hud.sandbox import bubblewrap
from hud.sandbox.local import INIT, PATH, Plan, local_sandbox
from hud.sandbox.mounts import Mount, default_system_mounts
from hud.sandbox.portable import portable_sandbox
from tests.capabilities.workspaces import require_bubblewrap
from tests.gyms.boxes import plain_image
from tests.native.machine import require_native
from tests.support.programs import unavailable

VARIABLES = {"GIVEN": "by the backend"}


@asynccontextmanager
async def in_docker():
    async with (
        shared_engine() as engine,
        attached(engine, await get_image(engine, plain_image()), env=VARIABLES) as container,
    ):
        yield container


@asynccontextmanager
async def natively():
    async with (
        open_backend() as backend,
        backend.attached(await backend.image(plain_image()), env=VARIABLES) as container,
    ):
        yield container


def in_bubblewrap(folder):
    own = [Mount("rw", folder, "/workspace"), Mount("tmpfs", dst="/tmp")]
    own += [Mount("ro", path, path, optional=True) for path in ("/etc/chromium.d", "/etc/fonts")]
    layout = bubblewrap.Layout(default_system_mounts(), own, has_guest=True)
    return local_sandbox(plan("/workspace"), bubblewrap.command(require_bubblewrap(), layout, INIT))


def plan(cwd):
    return Plan("the sandbox", str(cwd), {"PATH": PATH, **VARIABLES})


@pytest.fixture(
    params=[
        "bubblewrap",
        "unisolated",
        "portable",
        *(pytest.param(it, marks=pytest.mark.docker) for it in ("docker", "native")),
    ]
)
def started(request, tmp_path):
    """A context manager that gives the sandbox."""
    if request.param == "docker":
        request.getfixturevalue("scope")
        return in_docker()
    if request.param == "native":
        require_native()
        return natively()
    if request.param == "portable":
        return portable_sandbox(plan(tmp_path.resolve()))
    if os.uname().sysname != "Linux":
        unavailable("the guest needs Linux")
    return in_bubblewrap(tmp_path) if request.param == "bubblewrap" else local_sandbox(plan(tmp_path))
