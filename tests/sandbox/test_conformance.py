"""What every sandbox does, whichever backend starts it."""

# ruff: noqa: F811

import asyncio
import os
import signal
import struct
import time
import uuid
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from hud._async.tasks import cancel_and_join
from hud.eval.containers.errors import ContainerLostError
from hud.protocol.errors import DaemonError
from hud.sandbox.base import NotRunError
from hud.sandbox.files import first_line, write_files
from tests.containers.engines import scope  # noqa: F401
from tests.sandbox.backends import started  # noqa: F401
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)

ECHO = """
import socket
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
with listener.accept()[0] as peer:
    peer.sendall(peer.makefile("rb").read())
"""


def bash(text):
    return ["bash", "-c", text]


class Watched:
    """A process whose output is being relayed."""

    def __init__(self, process):
        self.process, self.output = process, bytearray()
        self.exit_code = asyncio.create_task(process.relay(self._keep))

    async def _keep(self, chunk, is_error):
        self.output += chunk

    async def says(self, text):
        await eventually(lambda: text in self.output)

    async def number(self):
        await self.says(b"\n")
        return int(self.output)


@asynccontextmanager
async def watching(spawning):
    with closing(await spawning) as process:
        watched = Watched(process)
        try:
            yield watched
        finally:
            await cancel_and_join(watched.exit_code)


async def is_alive(sandbox, pid):
    zombie = f"grep -qs ') Z ' /proc/{pid}/stat"
    return (await sandbox.run(bash(f"kill -0 {pid} && ! {zombie}"))).returncode == 0


async def wait_for_end(sandbox, pid):
    async with asyncio.timeout(30):
        while await is_alive(sandbox, pid):
            await asyncio.sleep(0.01)


async def test_a_command_has_input_two_outputs_and_an_exit_code(started):
    data = os.urandom(3_000_000)
    async with started as sandbox:
        result = await sandbox.run(bash("cat; echo oops >/dev/stderr; exit 3"), input=data)
        assert (result.returncode, result.stdout, result.stderr) == (3, data, b"oops\n")
        assert (await sandbox.run(["true"], input=data)).returncode == 0
        assert (await sandbox.run(bash("kill -TERM $$"))).returncode == -signal.SIGTERM
        assert (await sandbox.run(bash("yes | head -1"))).stderr == b""
        results = await asyncio.gather(*(sandbox.run(["echo", str(number)]) for number in range(40)))
        assert [int(result.stdout) for result in results] == list(range(40))
        flood = await sandbox.run(bash("head -c 20000000 /dev/zero"))
        assert (flood.returncode, flood.truncated, len(flood.stdout)) == (0, True, 2**24)


async def test_a_command_has_the_sandboxs_folder_and_variables_and_not_the_hosts(started, monkeypatch):
    monkeypatch.setenv("OF_THE_HOST", "secret")
    show = bash('echo "$(pwd -P), $GIVEN, $ASKED, $OF_THE_HOST"')
    async with started as sandbox:
        assert (await sandbox.run(bash("echo $HOME"), env={"HOME": "/asked"})).stdout == b"/asked\n"
        assert (await sandbox.run(show)).stdout.decode() == f"{sandbox.cwd}, by the backend, , \n"
        await sandbox.run(["mkdir", "below"])
        result = await sandbox.run(show, cwd="below", env={"GIVEN": "a", "ASKED": "b"})
        assert result.stdout.decode() == f"{sandbox.cwd}/below, a, b, \n"
        assert (await sandbox.run(["pwd"], cwd="/usr")).stdout == b"/usr\n"


async def test_a_command_that_cannot_run_raises_and_the_sandbox_lives_on(started):
    async with started as sandbox:
        await sandbox.run(bash("touch text; echo true > script; chmod +x script"))
        for argv, cwd, code in [
            (["no-such-program"], None, 127),
            (["./text"], None, 126),
            (["./script"], None, 126),
            (["true"], "absent", 126),
            (["echo", "\0"], None, 126),
            (["echo", "x" * 3_000_000], None, 126),
            (["echo", "x" * 5_000_000], None, 126),
        ]:
            with pytest.raises(NotRunError) as caught:
                await sandbox.spawn(argv, cwd=cwd)
            assert caught.value.exit_code == code, caught.value
            if cwd:
                assert cwd in str(caught.value) and "true" not in str(caught.value)
        with pytest.raises(OSError, match=r"one user|no-such-user"):
            await sandbox.spawn(["true"], user="no-such-user")
        assert (await sandbox.run(["true"])).returncode == 0


async def test_a_command_that_is_given_up_dies_with_its_children(started):
    family = bash("setsid sleep 600 & echo $!; wait")
    async with started as sandbox:
        late = await sandbox.run(["sleep", "600"], timeout=0.01)
        assert (late.returncode, late.timed_out) == (None, True)
        async with watching(sandbox.spawn(family)) as killed, watching(sandbox.spawn(family)) as closed:
            children = [await killed.number(), await closed.number()]
            assert [await is_alive(sandbox, child) for child in children] == [True, True]
            killed.process.send_signal(signal.SIGKILL)
            assert await killed.exit_code == -signal.SIGKILL
        for child in children:
            await wait_for_end(sandbox, child)


async def test_a_signal_reaches_the_command(started):
    trapping = bash("trap 'exit 42' USR1; echo ready; while :; do sleep 0.01; done")
    async with started as sandbox, watching(sandbox.spawn(trapping)) as watched:
        await watched.says(b"ready")
        watched.process.send_signal(signal.SIGUSR1)
        assert await watched.exit_code == 42


async def test_a_background_process_outlives_its_command_and_may_go_on_printing(started):
    async with started as sandbox:
        later = "(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch finished) & yes >&2 & echo left"
        assert (await sandbox.run(bash(later))).stdout == b"left\n"
        waiting = await sandbox.run(bash("touch go; until [ -e finished ]; do sleep 0.01; done"), timeout=60)
        assert waiting.returncode == 0


async def test_a_terminal_has_a_size_takes_control_keys_and_is_hung_up(started):
    async with started as sandbox:
        sizes = bash("stty size; read; stty size; exec tr a-z A-Z")
        async with watching(sandbox.spawn(sizes, terminal=(100, 30))) as watched:
            await watched.says(b"30 100")
            watched.process.resize(50, 20)
            await watched.process.write(b"\n")
            await watched.says(b"20 50")
            # Bash ignores an interrupt that comes as its child ends, so wait until it has been replaced.
            await watched.process.write(b"ready\n")
            await watched.says(b"READY")
            await watched.process.write(b"\x03")
            assert await watched.exit_code == -signal.SIGINT
        async with watching(sandbox.spawn(["cat"], terminal=(0, 0))) as watched:
            await watched.process.end_input()
            assert await watched.exit_code == 0
        deaf = bash("trap '' HUP; echo $$; exec cat")
        async with watching(sandbox.spawn(deaf, terminal=(80, 24))) as watched:
            pid = await watched.number()
        await wait_for_end(sandbox, pid)


async def test_sftp_serves_the_sandboxs_files(started):
    initialise = struct.pack(">IBI", 5, 1, 3)
    make_folder = struct.pack(">IBII4sI", 17, 14, 7777, 4, b"made", 0)
    async with started as sandbox, watching(sandbox.spawn_sftp("SSH-2.0-test")) as server:
        await server.process.write(initialise + make_folder)
        await server.says(struct.pack(">BII", 101, 7777, 0))
        assert (await sandbox.run(["test", "-d", "made"])).returncode == 0
        await server.process.end_input()
        assert await server.exit_code == 0


async def test_a_port_on_its_loopback_is_dialled(started):
    async with started as sandbox, watching(sandbox.spawn(["python3", "-c", ECHO])) as server:
        port = await server.number()
        reader, writer = await asyncio.open_connection(sock=await sandbox.dial(port))
        with closing(writer):
            writer.write(b"hello")
            writer.write_eof()
            assert await reader.read() == b"hello"
        assert await server.exit_code == 0
        with pytest.raises(OSError):
            await sandbox.dial(port)
        sandbox.check()


async def test_a_port_on_its_loopback_leads_outside_until_its_block_ends(started):
    async with started as sandbox:
        async with sandbox.listen() as listener:
            greet = bash(f"echo hello > /dev/tcp/127.0.0.1/{listener.port}")
            assert (await sandbox.run(greet)).returncode == 0
            with await listener.accept() as line:
                assert await asyncio.get_running_loop().sock_recv(line, 99) == b"hello\n"
        assert b"refused" in (await sandbox.run(greet)).stderr


async def test_an_abstract_socket_is_dialled(started):
    name = uuid.uuid4().hex
    script = ECHO.replace('("127.0.0.1", 0)', f'"\\x00{name}", family=socket.AF_UNIX')
    async with started as sandbox:
        with pytest.raises(OSError):
            await sandbox.dial(name)
        async with watching(sandbox.spawn(["python3", "-c", script])) as server:
            await server.says(b"\n")
            reader, writer = await asyncio.open_connection(sock=await sandbox.dial(name))
            with closing(writer):
                writer.write(b"hello")
                writer.write_eof()
                assert await reader.read() == b"hello"


async def test_programs_are_found_on_its_path_or_on_another(started):
    async with started as sandbox:
        await sandbox.run(bash("mkdir bin; touch bin/tool bin/text; chmod +x bin/tool"))
        found = await sandbox.which(["tool", "sh", "cat"])
        assert list(found) == ["sh", "cat"] and found["sh"].endswith("/bin/sh")
        folder = f"{sandbox.cwd}/bin"
        assert await sandbox.which(["tool", "text", "sh"], f"/absent:{folder}") == {"tool": f"{folder}/tool"}
        with pytest.raises(DaemonError, match="tool is not installed; install it with: make"):
            await sandbox.find_program("tool", "text", install="make")


async def test_small_files_are_written_whatever_they_hold(started):
    async with started as sandbox:
        path = Path(sandbox.cwd, "-a 'b'", "$c\né")
        assert await first_line(sandbox, path) is None
        await write_files(sandbox, {path: b"\\ %s\n" + bytes(range(256))})
        assert await first_line(sandbox, path) == "\\ %s"
        assert (await sandbox.run(["cat", str(path)])).stdout.endswith(bytes(range(256)))
        assert (await sandbox.run(["ls", "-ld", str(path.parent)])).stdout.startswith(b"drwx------")
        with pytest.raises(DaemonError, match="could not be filled"):
            await write_files(sandbox, {path / "below": b""})


async def test_a_supervised_programs_end_and_output_are_known_while_the_loop_is_blocked(started):
    last_words = bash("cat; echo $ASKED; pwd >&2; exit 3")
    async with started as sandbox:
        async with sandbox.supervised("it", last_words, env={"ASKED": "a"}, cwd="/usr") as program:
            deadline = time.monotonic() + 30
            while program.poll() is None and time.monotonic() < deadline:
                time.sleep(0.01)
            with pytest.raises(DaemonError, match=r"it exited with code 3\. Its last output:\na\n/usr$"):
                program.check()
        async with sandbox.supervised("it", ["seq", "500000"]) as program:
            assert await program.wait(60) == 0
            assert program.output.text().endswith("\n499999\n500000\n")
        with pytest.raises(DaemonError, match=r"it could not be started: .*no-such-program"):
            await sandbox.supervised("it", ["no-such-program"]).__aenter__()


async def test_a_supervised_program_is_asked_to_end_and_then_its_group_is_killed(started):
    script = "trap 'touch asked; exit' TERM; (trap '' TERM; echo $BASHPID; exec sleep 600) & wait"
    async with started as sandbox:
        async with sandbox.supervised("it", bash(script), grace=60) as program:
            deaf = int(await eventually(program.output.text))
            assert await is_alive(sandbox, deaf)
        assert program.poll() is not None
        assert (await sandbox.run(["test", "-e", "asked"])).returncode == 0
        await wait_for_end(sandbox, deaf)
        async with sandbox.supervised("it", ["sleep", "600"], grace=0) as program:
            pass
        assert program.poll() == -signal.SIGKILL


async def test_a_supervised_programs_daemon_outlives_it(started):
    script = "(setsid sh -c 'echo $$; exec sleep 600' &); sleep 600"
    async with started as sandbox:
        async with sandbox.supervised("it", bash(script)) as program:
            daemon = int(await eventually(program.output.text))
        assert await is_alive(sandbox, daemon)
        await sandbox.end_processes()
        await wait_for_end(sandbox, daemon)


async def test_settling_gives_up_on_a_program_that_is_always_busy(started):
    async with started as sandbox, watching(sandbox.spawn(bash("while :; do :; done"))) as busy:
        await sandbox.settle(0.05)
        assert not busy.exit_code.done()


async def test_ending_its_processes_keeps_its_files(started):
    async with started as sandbox:
        daemon = int((await sandbox.run(bash("echo kept > file; (setsid sleep 600 & echo $!)"))).stdout)
        assert await is_alive(sandbox, daemon)
        async with watching(sandbox.spawn(["sleep", "600"])) as running:
            await sandbox.end_processes()
            assert await running.exit_code == -signal.SIGKILL
        await wait_for_end(sandbox, daemon)
        assert (await sandbox.run(["cat", "file"])).stdout == b"kept\n"


async def test_a_command_is_killed_with_its_sandbox_which_then_says_that_it_has_gone(started):
    async with started as sandbox:
        process = await sandbox.spawn(["sleep", "600"])
        sandbox.check()
    with closing(process):
        assert await Watched(process).exit_code == -signal.SIGKILL
    with pytest.raises((DaemonError, ContainerLostError)):
        sandbox.check()
    with pytest.raises((DaemonError, ContainerLostError, OSError)):
        await sandbox.run(["true"])
