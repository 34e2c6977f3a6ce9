"""Containers that share a small disk. Each is a guest under bubblewrap, since the engine's disk is large."""

import asyncio
import socket
import subprocess
from contextlib import asynccontextmanager

import pytest

from hud._process import supervised
from hud.eval.containers.limits import Shortages
from hud.sandbox.guest import GuestSandbox
from hud.sandbox.wire import GuestAddress, encode
from hud.transport._native import guest_program
from tests.capabilities.workspaces import require_bubblewrap
from tests.support.programs import succeed, unavailable

pytestmark = pytest.mark.slow


class Container(GuestSandbox):
    cwd = "/"

    def __init__(self, port):
        self.address = GuestAddress(("127.0.0.1", port, []), "token")

    def check(self):
        pass

    async def connect(self, *request):
        return await self.address.open(*request)

    async def lose(self, error):
        return error

    async def sh(self, script):
        return (await self.run(["/bin/sh", "-c", script])).returncode

    async def shortages(self):
        found = Shortages.of(await self.ask("limits"))
        return bool(found.passed_disk), bool(found.met_full_disk)


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", folder]).returncode:
        unavailable("mounting a tmpfs needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@asynccontextmanager
async def container(root):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    root.mkdir()
    (root / "guest").write_bytes(guest_program(succeed("uname", "-m").strip()))
    (root / "guest").chmod(0o755)
    (root / "plan").write_bytes(
        encode(port, False, False, "token", False, False, "", [], 0, False, [], False)
    )
    command = [require_bubblewrap(), "--bind", root, "/", "--proc", "/proc", "--dev", "/dev"]
    command += [it for name in ("/bin", "/lib", "/lib64") for it in ("--ro-bind-try", name, name)]
    command += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "/guest", "start", "/plan"]
    async with (
        supervised("the guest", list(map(str, command)), env={"PATH": "/bin"}, grace=0),
        asyncio.timeout(120),
    ):
        sandbox = Container(port)
        while True:
            try:
                await sandbox.spare_running_processes()
                break
            except ConnectionRefusedError:
                await asyncio.sleep(0.02)
        yield sandbox


@pytest.mark.parametrize("fill", ["cat /dev/zero > big", "fallocate -l 185M big"])
async def test_one_that_fills_the_disk_is_blamed_and_its_neighbour_can_write_again(fill, disk):
    async with container(disk / "hog") as hog, container(disk / "neighbour") as neighbour:
        await hog.sh(f"echo 1 > work; {fill}")
        assert await hog.shortages() == (True, False)
        assert await hog.sh("grep -q 1 work") == await neighbour.sh("head -c 50M /dev/zero > work") == 0
        assert not (await neighbour.shortages())[0]


async def test_a_disk_that_something_else_fills_is_the_machines_fault(disk):
    async with container(disk / "victim") as victim:
        await victim.sh("head -c 20M /dev/zero > work")
        assert await victim.shortages() == (False, False)
        subprocess.run("cat /dev/zero > other", shell=True, cwd=disk, capture_output=True)
        assert await victim.shortages() == (False, True)
