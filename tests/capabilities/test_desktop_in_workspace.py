"""A desktop whose programs run in a workspace's sandbox, on a real Xvnc."""

import os

import pytest

from hud import Environment
from hud.environment import Workspace
from hud.protocol.errors import DaemonError
from tests.capabilities.desktops import launch_recorder, require_desktop, require_tk, xterm
from tests.capabilities.workspaces import client_of, isolated  # noqa: F401
from tests.support.waiting import eventually

pytestmark = [pytest.mark.desktop, pytest.mark.usefixtures("isolated")]


@pytest.mark.parametrize("network", [False, True])
async def test_a_terminal_has_the_workspaces_files_and_none_of_the_hosts(tmp_path, network):
    require_desktop()
    (secret := tmp_path / "secret").write_text("hidden")
    env = Environment()
    # xterm refuses to be root without capabilities.
    workspace = env.workspace(network=network, shell_uid=os.geteuid() or 4321)
    desktop = env.desktop((640, 480), workspace=workspace)
    async with client_of(env) as client:
        screen = await client.open("screen")
        terminal = await desktop.launch(*xterm(), "-e", "sh")
        await screen.type(f"test -e {secret}; echo $? $PWD > seen\n")
        assert await desktop.settle(30)
        assert (desktop.home / "seen").read_text() == "1 /workspace\n"

        await workspace.terminate_sessions()
        await eventually(lambda: terminal.returncode is not None)
        desktop.check()
        await desktop.launch(*xterm(), "-T", "Again", "-e", "sh", window="Again", cwd=workspace.root)


async def test_a_program_shows_its_window_under_the_servers_own_user():
    require_desktop()
    require_tk()
    env = Environment()
    desktop = env.desktop((640, 480), workspace=env.workspace())
    async with client_of(env) as client:
        events = await launch_recorder(desktop)
        await (await client.open("screen")).click(30, 40)
        assert [event[:3] for event in await events("ButtonPress")] == [(1, 30, 40)]


async def test_the_workspace_must_be_one_that_has_started():
    env = Environment()
    with pytest.raises(TypeError, match=r"env\.workspace\(\)"):
        env.desktop(workspace="shell")
    env.desktop(workspace=Workspace())
    with pytest.raises(DaemonError, match="before the desktop"):
        await env.start()
