"""Commands, terminals and files through `SSHClient`, with and without isolation."""

import asyncio
import os
import tracemalloc
from dataclasses import replace

import asyncssh
import pytest

from hud.agents import InfrastructureError
from hud.capabilities import SSHClient
from hud.clients.errors import ConnectionLostError
from tests.capabilities.workspaces import Sleeper, isolation, served  # noqa: F401
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("isolation")


async def test_a_command_has_input_two_outputs_and_an_exit_code(request):
    async with served() as (workspace, shell):
        result = await shell.run("cat; pwd; echo oops >/dev/stderr; exit 3", input="héllo\n")
        params = workspace.capability().params
        assert params["isolation"] == request.getfixturevalue("isolation")
        assert (result.stdout, result.stderr, result.returncode) == (f"héllo\n{params['cwd']}\n", "oops\n", 3)
        assert (await shell.run("cat")).stdout == ""
        assert (await shell.run("kill -TERM $$")).exit_signal[0] == "TERM"
        assert (await shell.run("yes | head -1")).stderr == ""
        with pytest.raises(asyncssh.ProcessError):
            await shell.run("false", check=True)


async def test_many_commands_at_once_keep_their_outputs_apart():
    async with served() as (_, shell):
        results = await asyncio.gather(*(shell.run(f"seq {n} 20000") for n in range(30)))
    assert [result.stdout.split() for result in results] == [
        list(map(str, range(n, 20001))) for n in range(30)
    ]


async def test_the_hosts_variables_stay_out(monkeypatch):
    monkeypatch.setenv("MODEL_API_KEY", "hunter2")
    async with served(env={"GREETING": "hello"}, user="ada") as (_, shell):
        variables = (await shell.run("env", env={"ASKED": "yes"})).stdout
    assert "hunter2" not in variables
    assert {"GREETING=hello", "ASKED=yes", "USER=ada"} <= set(variables.splitlines())


@pytest.mark.parametrize(
    "command", ["sh -c '{} & wait'", "setsid {} & wait", "(timeout 900 {} &); sleep 900"]
)
@pytest.mark.parametrize("how", ["timeout", "cancellation", "close"])
async def test_a_command_that_is_given_up_dies_with_its_children(command, how):
    sleeper = Sleeper()
    command = f"echo begun; {command.format(sleeper)}"
    async with served() as (_, shell):
        if how == "close":
            process = await shell.create_process(command)
            process.stdin.write(bytes(1_000_000))
            await eventually(sleeper.count)
            process.channel.abort()
        else:
            running = asyncio.create_task(shell.run(command, timeout=1.5 if how == "timeout" else None))
            await eventually(sleeper.count)
            if how == "cancellation":
                running.cancel()
            with pytest.raises(TimeoutError if how == "timeout" else asyncio.CancelledError) as caught:
                await running
            assert how != "timeout" or (caught.value.stdout == "begun\n" and "1.5 s" in str(caught.value))
        await eventually(lambda: not sleeper.count())
        assert (await shell.run("echo alive")).stdout == "alive\n"


@pytest.mark.parametrize("command", ["{} &", "(setsid {} &)"])
async def test_a_background_process_lives_until_teardown_and_no_longer(command):
    sleeper = Sleeper()
    async with served() as (_, shell):
        assert (await shell.run(command.format(sleeper))).returncode == 0
        await eventually(sleeper.count)
        await shell.close()
        assert sleeper.count() == 1
    assert sleeper.count() == 0


async def test_a_background_process_may_go_on_printing():
    async with served() as (workspace, shell):
        await shell.run("(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch finished) & yes &")
        await shell.run("touch go")
        await eventually((workspace.root / "finished").exists)


async def test_a_flood_of_output_is_cut_in_the_middle_in_bounded_memory():
    async with served() as (_, shell):
        tracemalloc.start()
        try:
            result = await shell.run("echo first; head -c 200000000 /dev/zero; echo last", max_output=1000)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    mark = f"\n[... truncated: {200_000_011 - 1000} bytes omitted ...]\n"
    assert result.stdout == "first\n" + "\0" * 494 + mark + "\0" * 495 + "last\n"
    assert peak < 30_000_000


async def test_endless_output_ends_with_the_timeout():
    async with served() as (_, shell):
        with pytest.raises(TimeoutError) as caught:
            await shell.run("yes", timeout=1, max_output=100)
    assert "truncated" in caught.value.stdout and len(caught.value.stdout) < 200


async def test_what_must_be_text_says_so():
    async with served() as (_, shell):
        with pytest.raises(TypeError, match="a command is text"):
            await shell.run(["ls", "-l"])
        with pytest.raises(TypeError, match="write_bytes"):
            await shell.write_text("file", b"data")


async def test_bytes_that_are_not_text():
    async with served() as (_, shell):
        assert (await shell.run(r"printf '\xff\xfe'")).stdout == "\ufffd\ufffd"
        assert (await shell.run(r"printf '\xff\xfe'", encoding=None)).stdout == b"\xff\xfe"
        assert (await shell.run("printf aéb", max_output=4)).stdout == "aéb"


@pytest.mark.parametrize(
    ("command", "cause"), [("echo \0", "null"), (": " + "x" * 3_000_000, "too long")], ids=["nul", "long"]
)
async def test_a_command_that_cannot_start_says_why(command, cause):
    async with served() as (workspace, shell):
        result = await shell.run(command)
        assert result.returncode == 126 and cause in result.stderr
        workspace.check()


async def test_a_terminal_has_a_size_and_takes_control_characters():
    sleeper = Sleeper()
    async with served() as (_, shell):
        async with shell.conn.create_process(term_type="xterm", term_size=(100, 30)) as terminal:
            terminal.stdin.write("echo $TERM $(stty size) $(tty)\n")
            await terminal.stdout.readuntil("xterm 30 100 /dev/")
            terminal.change_terminal_size(50, 20)
            terminal.stdin.write(f"stty size; {sleeper}\n")
            await terminal.stdout.readuntil("20 50")
            await eventually(sleeper.count)
            terminal.stdin.write("\x03")
            await eventually(lambda: not sleeper.count())
            terminal.stdin.write("exit 7\n")
            assert (await terminal.wait()).returncode == 7

        async with shell.conn.create_process(term_type="xterm") as terminal:
            terminal.stdin.write(f"{sleeper}\n")
            await eventually(sleeper.count)
        await eventually(lambda: not sleeper.count())


async def test_a_signal_reaches_the_command():
    async with served() as (_, shell):
        process = await shell.create_process("trap 'exit 42' USR1; echo ready; while :; do sleep 0.01; done")
        await process.stdout.readline()
        process.send_signal("USR1")
        assert (await process.wait()).returncode == 42


async def test_files_of_any_name_and_content():
    content, names = os.urandom(5_000_000), ["$(x) 'é'", "-rf", ".hidden", "two\nlines"]
    async with served() as (workspace, shell):
        for name in names:
            await shell.write_text(name, name)
            assert await shell.read_text(name) == (workspace.root / name).read_text() == name
        assert await shell.listdir(".") == names
        await shell.write_bytes("big", content)
        assert await shell.read_bytes("big") == content
        for attempt in (shell.read_text("absent"), shell.listdir("absent"), shell.write_text("absent/x", "")):
            with pytest.raises(asyncssh.ProcessError, match=r"absent.*No such file"):
                await attempt


async def test_sftp_serves_every_kind_of_request():
    content = os.urandom(3_000_000)
    async with served() as (workspace, shell), shell.conn.start_sftp_client() as sftp:
        await sftp.makedirs("a/b")
        async with sftp.open("a/file", "wb") as file:
            await file.write(content)
            await file.fsync()
        async with sftp.open("a/file", "ab") as file:
            await file.write(b"more")
        await sftp.symlink("a/file", "link")
        async with sftp.open("link", "rb") as file:
            assert await file.read() == content + b"more"
        assert await sftp.readlink("link") == "a/file"
        await sftp.truncate("a/file", 3)
        await sftp.chmod("a/file", 0o751)
        await sftp.utime("a/file", (1000, 2000))
        with pytest.raises(asyncssh.SFTPFailure, match="exists"):
            await sftp.rename("a/file", "link")
        await sftp.posix_rename("a/file", "link")
        status = (workspace.root / "link").lstat()
        assert (status.st_size, status.st_mode, status.st_mtime) == (3, 0o100751, 2000)
        await shell.run("touch a/b/{1..250}")
        assert len(await sftp.listdir("a/b")) == 250
        await sftp.rmtree("a")
        assert await sftp.listdir() == ["link"]
        with pytest.raises(asyncssh.SFTPNoSuchFile):
            await sftp.stat("a")


async def test_both_keys_are_checked():
    other = asyncssh.generate_private_key("ssh-ed25519")
    async with served() as (workspace, _):
        real = workspace.capability()
        for change, cause in [
            ({"host_pubkey": other.export_public_key().decode()}, "not trusted"),
            ({"host_pubkey": ""}, "no valid host_pubkey"),
            ({"client_key": other.export_private_key().decode()}, "Permission denied"),
            ({"user": "root"}, "Permission denied"),
        ]:
            with pytest.raises(InfrastructureError, match=cause):
                await SSHClient.connect(replace(real, params=real.params | change))
        shell = await SSHClient.connect(real)
        with pytest.raises(asyncssh.ChannelOpenError):
            await shell.conn.open_connection(*shell.conn.get_extra_info("peername"))
        await shell.close()


async def test_a_cut_connection_is_no_exit_code_and_the_next_command_reconnects():
    sleeper = Sleeper()
    async with served() as (_, shell):
        running = asyncio.create_task(shell.run(str(sleeper)))
        await eventually(sleeper.count)
        shell.conn.abort()
        with pytest.raises(ConnectionLostError):
            await running
        assert (await shell.run("echo again")).stdout == "again\n"
        await eventually(lambda: not sleeper.count())


async def test_the_environment_runs_commands_of_its_own():
    sleeper = Sleeper()
    async with served() as (workspace, shell):
        result = await workspace.run(["sh", "-c", "cat; echo $A >&2; exit 2"], input="in", env={"A": "b"})
        assert (result.returncode, result.stdout, result.stderr) == (2, b"in", b"b\n")
        assert (await workspace.run(["no-such-program"])).returncode == 127
        late = await workspace.run("sleep 900", max_wait=0.01)
        assert (late.timed_out, late.returncode) == (True, None)
        flood = await workspace.run("head -c 20000000 /dev/zero")
        assert (flood.truncated, len(flood.stdout)) == (True, 2**24)

        await shell.run(f"echo kept > file; setsid {sleeper} &")
        await eventually(sleeper.count)
        await workspace.terminate_sessions()
        assert sleeper.count() == 0
        assert await shell.read_text("file") == "kept\n"
