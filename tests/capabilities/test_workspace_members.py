"""The members and options of a workspace that code written for the original uses."""

import asyncio
import os
import subprocess

import pytest

from hud import Environment, LocalRuntime
from hud.environment import Mount, Workspace
from hud.protocol.errors import DaemonError
from tests.capabilities.workspaces import Sleeper, isolation, served, use_backend  # noqa: F401
from tests.support.waiting import eventually


async def output_of(argv, **options):
    return (await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True, **options)).stdout


async def test_an_environment_may_publish_a_workspace_itself(tmp_path):
    env = Environment("by-hand")
    workspace = Workspace(tmp_path, host="127.0.0.1", port=0, track_files=True)

    @env.initialize
    async def start():
        await workspace.start()
        assert workspace.tracks_files
        env.add_capability(workspace.capability())
        env.add_capability(workspace.file_tracking_capability())

    env.shutdown(workspace.stop)

    @env.template()
    async def touch():
        yield "Make a file."
        yield (tmp_path / "made").exists()

    async def agent(run):
        assert run.client.binding("shell").params["host_pubkey"] == workspace.ssh_host_pubkey
        assert workspace.ssh_url.startswith("ssh://127.0.0.1:")
        await (await run.client.open("shell")).run("touch made")

    job = await touch().run(agent, LocalRuntime(env))
    assert (job.reward, job.runs[0].error) == (1, None)


async def test_it_says_whether_it_is_isolated(isolation):  # noqa: F811
    workspace = Workspace()
    before = workspace.bwrap_available
    async with workspace.running():
        assert before == workspace.bwrap_available == (isolation == "bwrap")


async def test_discarding_the_sandbox_ends_its_processes_and_keeps_its_files():
    sleeper = Sleeper()
    async with served() as (workspace, shell):
        await shell.run(f"touch kept; {sleeper} &")
        await eventually(sleeper.count)
        await workspace.discard_sandbox()
        assert not sleeper.count() and (await shell.run("ls")).stdout == "kept\n"
    await workspace.discard_sandbox()


async def test_shell_argv_has_the_shells_files_variables_and_isolation(isolation, write, monkeypatch):  # noqa: F811
    monkeypatch.setenv("HOSTS_OWN", "leaked")
    outside = write("outside", "seen")
    workspace = Workspace(seed=write("seed/sub/name", "sub ").parents[1], env={"A": "a"})
    async with workspace.running():
        script = f"cat name; echo $A$B$HOSTS_OWN; cat {outside}"
        printed = await output_of(workspace.shell_argv(script, cwd="sub", env={"B": "b"}))
        assert printed == ("sub ab\n" if isolation == "bwrap" else "sub ab\nseen")
        assert await output_of(workspace.shell_argv(), input="ls") == "sub\n"
        assert await output_of(workspace.shell_argv("echo ran", cwd="gone")) == ""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch to shell_uid")
async def test_shell_argv_runs_as_shell_uid():
    workspace = Workspace(shell_uid=1234)
    async with workspace.running():
        assert await output_of(workspace.shell_argv("touch a && id -u")) == "1234\n"
        assert (workspace.root / "a").stat().st_uid == 1234


async def test_shell_argv_refuses_a_mount_that_the_agent_has_redirected(write, monkeypatch):
    use_backend("bwrap", monkeypatch)
    data = write("root/data/file", "").parent
    workspace = Workspace(data.parent, mounts=[Mount("ro", data, "/data")])
    async with workspace.running():
        await workspace.run("mv data old; ln -s / data")
        with pytest.raises(DaemonError, match="replaced by a link"):
            workspace.shell_argv("true")


async def test_an_override_of_shell_argv_is_never_ignored_in_silence(isolation, caplog):  # noqa: F811
    class Demoted(Workspace):
        def shell_argv(self, command=None, **options):
            return ["setpriv", "--reuid=1000", *super().shell_argv(command, **options)]

    if isolation == "bwrap":
        async with Demoted().running():
            assert "Demoted overrides shell_argv" in caplog.text
    else:
        with pytest.raises(DaemonError, match=r"overrides shell_argv.*pass shell_uid"):
            await Demoted().start()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Workspace().bwrap_argv, r"bwrap_argv is not provided: use run\(\)"),
        (lambda: Workspace().ssh_client_key_path, "ssh_client_key_path is not provided: .*client_key"),
        (lambda: Workspace().rot, "has no attribute 'rot'"),
        (lambda: Workspace(host="0.0.0.0"), "'host' is not provided"),
        (lambda: Workspace(port=2222), "'port' is not provided"),
        (lambda: Workspace().file_tracking_capability(), "pass track_files=True"),
    ],
)
def test_what_it_lacks_is_refused_by_name(use, message):
    with pytest.raises((AttributeError, TypeError, RuntimeError), match=message):
        use()
