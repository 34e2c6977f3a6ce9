"""Programs that we didn't write, on either end of the tunnel."""

import asyncio
import json
import os
from urllib.parse import urlsplit

import asyncssh
import pytest

from hud import Environment, Runtime, connect
from tests.capabilities.workspaces import Sleeper, client_of, isolated  # noqa: F401
from tests.support.programs import (
    NO_TELEMETRY,
    original_python,
    require_program,
    run,
    server_process,
    succeed,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("isolated")


async def test_openssh(write, tmp_path):
    ssh, sftp, scp = (
        require_program(name, install="apt-get install openssh-client") for name in ("ssh", "sftp", "scp")
    )
    content = os.urandom(2_000_000)
    (tmp_path / "upload").write_bytes(content)
    env = Environment()
    workspace = env.workspace()
    async with client_of(env) as client:
        binding = client.binding("shell")
        port = urlsplit(binding.url).port
        write("key", binding.params["client_key"]).chmod(0o600)
        write("hosts", f"[127.0.0.1]:{port} {binding.params['host_pubkey']}\n")
        write(
            "config",
            f"""
            HostName 127.0.0.1
            Port {port}
            User {binding.params["user"]}
            IdentityFile {tmp_path}/key
            IdentityAgent none
            UserKnownHostsFile {tmp_path}/hosts
            StrictHostKeyChecking yes
            BatchMode yes
            """,
        )

        async def call(program, *arguments, **options):
            return await asyncio.to_thread(run, program, "-F", "config", *arguments, cwd=tmp_path, **options)

        result = await call(ssh, "box", "tr a-z A-Z; echo oops >&2; exit 5", input="hello")
        assert (result.stdout, result.stderr, result.returncode) == ("HELLO", "oops\n", 5)
        result = await call(ssh, "-tt", "box", input="tty; exit 4\n")
        assert result.returncode == 4 and "/dev/pts/" in result.stdout

        batch = "mkdir d\nput -p upload d/a\nrename d/a d/b\nln -s d/b link\nls -l d\nget link download\n"
        result = await call(sftp, "-b", "-", "box", input=batch)
        assert result.returncode == 0 and "2000000" in result.stdout, result.stderr
        assert (tmp_path / "download").read_bytes() == (workspace.root / "d/b").read_bytes() == content
        result = await call(sftp, "-b", "-", "box", input=f"get {tmp_path}/key stolen\n")
        assert result.returncode == 1 and "not found" in result.stderr

        assert (await call(scp, "-r", "box:d", "copy")).returncode == 0
        assert (tmp_path / "copy/b").read_bytes() == content


async def test_the_originals_client_drives_our_workspace(write):
    source = write("env.py", "from hud import Environment\nenv = Environment()\nenv.workspace()")
    script = write(
        "drive.py",
        """
        import asyncio, json, sys
        from hud import Runtime, connect

        async def main():
            async with connect(Runtime(sys.argv[1])) as client:
                shell = await client.open("ssh")
                await shell.write_text("a note", "é" * 200_000)
                result = await shell.run("wc -c < 'a note'; exit 3")
                text = await shell.read_text("a note")
                print(json.dumps([result.stdout, result.returncode, len(text), await shell.listdir(".")]))

        asyncio.run(main())
        """,
    )
    async with server_process(source) as server:
        output = await asyncio.to_thread(succeed, original_python(), script, server.url, env=NO_TELEMETRY)
    assert json.loads(output) == ["400000\n", 3, 200_000, ["a note"]]


async def test_our_client_drives_the_originals_workspace(write, tmp_path):
    sleeper, content = Sleeper(), os.urandom(1_000_000)
    source = write(
        "env.py",
        f"from hud import Environment\nenv = Environment()\nenv.workspace({str(tmp_path / 'root')!r})",
    )
    async with (
        server_process(source, python=original_python()) as server,
        connect(Runtime(server.url)) as client,
    ):
        shell = await client.open("ssh")
        result = await shell.run("cat; echo oops >&2; exit 3", input="hello")
        assert (result.stdout, result.stderr, result.returncode) == ("hello", "oops\n", 3)
        await shell.write_bytes("a file", content)
        assert await shell.read_bytes("a file") == content
        assert await shell.listdir(".") == ["a file"]
        with pytest.raises(asyncssh.ProcessError, match="No such file"):
            await shell.read_text("absent")

        running = asyncio.create_task(shell.run(f"sh -c '{sleeper} & wait'", timeout=2))
        await eventually(sleeper.count)
        with pytest.raises(TimeoutError):
            await running
        await eventually(lambda: not sleeper.count())
