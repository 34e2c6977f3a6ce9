"""What the agent's shell can reach, and what happens where it can't be isolated."""

import asyncio
import os
import secrets

import asyncssh
import pytest

from hud import Environment, Runtime, connect
from hud.environment import Mount, Workspace, load_environment
from hud.protocol.errors import DaemonError
from hud.sandbox.mounts import default_system_mounts
from tests.capabilities.workspaces import BACKENDS, client_of, isolated, no_guest, served, use_backend  # noqa: F401
from tests.support.programs import server_process

pytestmark = pytest.mark.usefixtures("isolated")


@pytest.mark.parametrize("network", [False, True])
async def test_the_shell_gets_neither_the_token_nor_the_source(write, network):
    token = secrets.token_hex(16)
    source = write(
        "env.py", f"from hud import Environment\nenv = Environment()\nenv.workspace(network={network})"
    )
    async with (
        server_process(source, env={"HUD_TOKEN": token}) as server,
        connect(Runtime(server.url, {"token": token})) as client,
    ):
        shell = await client.open("ssh")
        seen = await shell.run(f"cat {source} /proc/*/root{source} /proc/*/environ /proc/*/cmdline")
        assert "PATH=" in seen.stdout
        assert token not in seen.stdout and "Environment" not in seen.stdout
        hello = '{"id": 1, "method": "hello"}'
        dialled = await shell.run(
            f"exec 3<>/dev/tcp/127.0.0.1/{server.port} && echo '{hello}' >&3 && head -1 <&3"
        )
        assert "-32001" in dialled.stdout if network else "Connection refused" in dialled.stderr


async def test_only_the_workspace_its_mounts_and_scratch_space_are_writable(write, tmp_path):
    data, out = write("data/facts", "facts").parent, write("out/old", "").parent
    mounts = [
        Mount("ro", data, "/mnt/deep/data"),
        Mount("rw", out, "/out"),
        Mount("tmpfs", dst="/cache", mode=0o700),
        Mount("symlink", "/mnt/deep/data/facts", "/facts"),
        Mount("ro", tmp_path / "absent", "/absent", optional=True),
    ]
    async with served(mounts=mounts, guest_path="/srv/app") as (_, shell):
        paths = (
            "/ /usr /etc /etc/passwd /mnt/deep/data /proc/sys/kernel/core_pattern /srv/app /out /cache /tmp ~"
        )
        writable = await shell.run(f"for path in {paths}; do test -w $path && echo $path; done")
        assert writable.stdout.split() == ["/srv/app", "/out", "/cache", "/tmp", "/home/agent"]
        assert (await shell.run("pwd; cat /facts; touch /out/new")).stdout == "/srv/app\nfacts"
        assert (out / "new").exists()
        for path in (tmp_path, "/etc/shadow", "/absent"):
            assert (await shell.run(f"test -e {path}")).returncode == 1
        status = dict(line.split(":\t") for line in (await shell.read_text("/proc/self/status")).splitlines())
        assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
        assert status["NoNewPrivs"] == "1"


async def test_commands_share_a_sandbox_that_they_cannot_end():
    async with served(require_isolation=True) as (workspace, shell):
        pid = (await shell.run("touch /tmp/note; sleep 600 & echo $!")).stdout.strip()
        assert (await shell.run(f"test -e /tmp/note && kill -0 {pid}")).returncode == 0
        assert (await shell.run("cat /proc/1/comm")).stdout == "cat\n"
        await shell.run("kill -KILL -1; kill -KILL 1; kill -TERM 1")
        # An orphan that nobody reaped would stay for ever.
        await shell.run(f"while test -e /proc/{pid}; do sleep 0.01; done", timeout=30)
        assert "denied" in (await shell.run("cat /proc/1/environ")).stderr
        await shell.run("chmod 000 . /tmp ~")
        await workspace.terminate_sessions()
        assert (await workspace.run("true")).returncode == 126
        workspace.check()
    assert not workspace.root.parent.exists()


async def test_file_transfer_follows_links_only_as_the_shell_does(write):
    secret, data = write("outside/secret", "secret"), write("data/facts", "facts").parent
    async with (
        served(mounts=[Mount("ro", data, "/data")]) as (workspace, shell),
        shell.conn.start_sftp_client() as sftp,
    ):
        await shell.run(f"ln -s {secret} file; ln -s {secret.parent} folder; ln -s /data/facts facts")
        assert (workspace.root / "file").read_text() == "secret"
        for path in (str(secret), f"../../..{secret}", "file", "folder/secret", f"/proc/self/root{secret}"):
            for mode in "rw":
                with pytest.raises(asyncssh.SFTPNoSuchFile):
                    await sftp.open(path, mode)
        async with sftp.open("facts") as file:
            assert await file.read() == "facts"
        with pytest.raises(asyncssh.SFTPPermissionDenied):
            await sftp.open("facts", "w")
        # The listing itself takes two.
        assert len(await sftp.listdir("/proc/self/fd")) <= 5
    assert secret.read_text() == "secret"


@pytest.mark.parametrize("how", ["root", "seed", "mount", "system"])
async def test_the_source_is_hidden_in_a_folder_that_the_shell_can_see(write, how):
    options = {
        "root": "here",
        "seed": "seed=here",
        "mount": "mounts=[Mount('ro', here, '/app')]",
        "system": "system_mounts=[*default_system_mounts(), Mount('ro', here.parent, '/src')]",
    }
    source = write(
        "src/app/env.py",
        f"""
        from pathlib import Path
        from hud.environment import Environment, Mount
        from {default_system_mounts.__module__} import default_system_mounts
        here = Path(__file__).parent
        env = Environment()
        env.workspace({options[how]})
        """,
    )
    write("src/app/beside.txt", "beside\n")
    write("src/above.txt", "above\n")
    async with client_of(load_environment(source)) as client:
        seen = await (await client.open("shell")).run("cat * /app/* /src/* /src/app/*")
    assert seen.stdout == ("above\n" if how == "system" else "beside\n")


async def test_a_mount_that_the_agent_redirects_is_not_followed(write, tmp_path):
    secret, data = write("outside/secret", "secret"), write("root/data/facts", "facts").parent
    async with served(tmp_path / "root", mounts=[Mount("ro", data, "/data")]) as (workspace, shell):
        await shell.run(f"mv data moved && ln -s {secret.parent} data", check=True)
        await workspace.terminate_sessions()
        with pytest.raises(DaemonError, match="replaced by a link"):
            await workspace.run("cat /data/secret")


@pytest.mark.parametrize("backend", BACKENDS)
async def test_shell_uid_owns_the_seed_and_not_what_the_author_adds(write, monkeypatch, backend):
    use_backend(backend, monkeypatch)
    seed = write("seed/folder/mine", "").parent.parent
    if os.geteuid() != 0:
        with pytest.raises(DaemonError, match="only root"):
            await Workspace(shell_uid=1234).start()
        return
    async with served(seed=seed, shell_uid=1234, shell_gid=99) as (workspace, shell):
        (workspace.root / "private").touch(0o600)
        result = await shell.run("id -u; id -G >/dev/stdout; touch folder/mine new ~/x /tmp/x; cat private")
        assert (result.stdout, result.stderr) == ("1234\n99\n", "cat: private: Permission denied\n")
        async with shell.conn.start_sftp_client() as sftp:
            with pytest.raises(asyncssh.SFTPPermissionDenied):
                await sftp.open("private")


@pytest.fixture
def broken_bubblewrap(write, monkeypatch):
    """The cause is unique, because each warning is given once in a process."""
    cause = f"bwrap: no namespaces {secrets.token_hex(4)}"
    program = write("bin/bwrap", f"#!/bin/sh\necho '{cause}' >&2; exit 1")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))
    return cause


async def test_where_bubblewrap_cannot_run_that_is_said_once(broken_bubblewrap, caplog):
    for _ in range(2):
        async with served() as (workspace, shell):
            assert workspace.capability().params["isolation"] == "none"
            assert (await shell.run("pwd")).stdout == f"{workspace.root}\n"
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "hud"]
    assert "not isolated" in warning and broken_bubblewrap in warning


@pytest.mark.parametrize("options", [{"require_isolation": True}, {"mounts": [Mount("ro", "/usr", "/data")]}])
async def test_what_needs_isolation_fails_without_it(broken_bubblewrap, options):
    workspace = Workspace(**options)
    with pytest.raises(DaemonError, match=f"workspace 'shell'.*{broken_bubblewrap}"):
        await workspace.start()
    assert not workspace.root.parent.exists()


async def test_a_missing_bubblewrap_is_named_with_its_package(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(DaemonError, match="apt-get install bubblewrap"):
        await Workspace(require_isolation=True).start()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mounts": [Mount("ro", "/no/such/folder", "/data")]}, "/no/such/folder, which does not exist"),
        ({"mounts": [Mount("tmpfs", dst="/usr/new-folder")]}, "Read-only file system"),
        ({"system_mounts": []}, "bash"),
        ({"seed": "/no/such/folder"}, "not a folder"),
    ],
)
async def test_a_mistake_is_an_error_and_never_costs_the_isolation(options, cause):
    env = Environment()
    env.workspace(name="box", **options)
    with pytest.raises(DaemonError, match=f"(?s)workspace 'box'.*{cause}"):
        await env.start()


async def test_a_start_can_be_cancelled_at_any_point():
    for delay in (0, 0.002, 0.01, 0.02, 0.04, 0.06):
        workspace = Workspace()
        starting = asyncio.create_task(workspace.start())
        await asyncio.sleep(delay)
        starting.cancel()
        await asyncio.wait([starting])
        await workspace.stop()
        assert not workspace.root.parent.exists()


async def test_commands_that_stop_every_process_cannot_hang_a_grader():
    async with served(require_isolation=True) as (workspace, shell):
        await shell.run("(sleep 0.2; while :; do kill -STOP -1; done) >/dev/null 2>&1 &")
        async with asyncio.timeout(120):
            while not (await workspace.run("sleep 0.1", max_wait=0.3)).timed_out:
                pass
            for _ in range(10):
                assert (await workspace.run("sleep 600", max_wait=0.01)).timed_out
        await workspace.terminate_sessions()
        assert (await workspace.run("true")).returncode == 0


async def test_the_guest_is_out_of_sight_and_its_file_cannot_be_changed():
    async with served(require_isolation=True) as (workspace, shell), shell.conn.start_sftp_client():
        commands = (await shell.run(r"cat /proc/[0-9]*/cmdline | tr '\0' ' '")).stdout
        assert " sftp " in commands and "hud-guest" not in commands
        folder = "$(dirname $(grep -lzx 'sft[p]' /proc/[0-9]*/cmdline))"
        result = await shell.run(f"exec 3<{folder}/exe && head -c 4 <&3 && ! echo x 1<>/dev/fd/3")
        assert (result.returncode, result.stdout) == (0, "\x7fELF"), result.stderr
        await shell.run(f"chmod 000 {folder}/exe")
        await workspace.terminate_sessions()
        assert (await workspace.run("true")).returncode == 0


async def test_a_host_with_no_guest_has_no_isolation(monkeypatch):
    monkeypatch.setattr("hud.sandbox.local.guest_file", no_guest)
    with pytest.raises(DaemonError, match=r"requires isolation, but .* it needs Linux"):
        await Workspace(require_isolation=True).start()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("given", [".", "out", "out/deep"])
async def test_a_root_servers_shell_can_write_what_is_given_to_another_user(given, write, caplog):
    file = write("root/out/deep/file", "old ")
    root, outside = file.parents[2], write("outside", "")
    env = Environment()
    workspace = env.workspace(root, name=f"shell-{secrets.token_hex(4)}")
    async with client_of(env) as client:
        (file.parent / "link").symlink_to(outside)
        for path in (outside, root / given, *(root / given).rglob("*")):
            os.chown(path, 1000, 1000)
        before = outside.stat().st_mode
        shell = await client.open("ssh")
        await shell.run("cd out/deep && echo new >> file && touch made ../../top", check=True)
        assert (await workspace.run("rm out/deep/made")).returncode == 0
    assert (file.read_text(), file.stat().st_uid, outside.stat().st_mode) == ("old new\n", 1000, before)
    assert "pass shell_uid=1000" in caplog.text


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
async def test_another_users_private_file_stays_private_unless_the_root_is_theirs(write):
    (file := write("root/answer", "42")).chmod(0o600)
    os.chown(file, 1000, 1000)
    async with served(file.parent) as (workspace, shell):
        assert (await shell.run("cat answer")).returncode == 1
        os.chown(workspace.root, 1000, 1000)
        workspace.root.chmod(0o700)
        assert (await workspace.run("cat answer")).stdout == b"42"
