"""The shell and ports of a container whose image holds nothing of ours."""

import asyncio
import hashlib
import os
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import asyncssh
import pytest

from hud import Task
from hud.eval.docker.engine.engine import shared_engine
from hud.eval.docker.images.image import get_image
from hud.eval.docker.sandbox import attached
from hud.sandbox.wire import GuestAddress, RefusedError
from tests.containers.engines import scope  # noqa: F401
from tests.gyms.boxes import error_of, gym, image, plain_image, play, typing

pytestmark = [pytest.mark.usefixtures("scope"), pytest.mark.timeout(600)]

# Its command comes from a variable, so that one image does for many.
RUNS = 'CMD ["sh", "-c", "eval \\"$RUN\\""]'
ECHO = """python -c '
import socket, time
time.sleep(0.5)
listener = socket.create_server(("127.0.0.1", 7000))
while True:
    with listener.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read())
'"""


def running(command, **options):
    return gym(image(RUNS), env={"RUN": command}, **options)


def with_shell(use):
    async def agent(run):
        await use(await run.client.open("shell"))

    return agent


async def is_alive(shell, pid):
    return (await shell.run(f"test -e /proc/{pid}")).returncode == 0


async def test_commands_have_their_streams_and_exit_codes(monkeypatch):
    monkeypatch.setenv("HOST_API_KEY", "not for the agent")

    async def use(shell):
        result = await shell.run(
            "pwd; cat; echo $GIVEN $SENT >/dev/stderr; exit 3", input="in", env={"SENT": "b"}
        )
        assert (result.stdout, result.stderr, result.returncode) == ("/app\nin", "a b\n", 3)
        assert (await shell.run("kill -TERM $$")).exit_signal[0] == "TERM"
        assert (await shell.run("no-such-program")).returncode == 127
        assert (await shell.run(r"printf '\xff\xfe'", encoding=None)).stdout == b"\xff\xfe"
        assert "hud-" not in (await shell.run("ls -a / /tmp")).stdout
        assert "not for the agent" not in (await shell.run("env")).stdout
        data = os.urandom(8_000_000)
        await shell.write_bytes("it's big", data)
        assert await shell.read_bytes("/app/it's big") == data and "it's big" in await shell.listdir()
        assert (await shell.run("true", input=data)).returncode == 0
        results = await asyncio.gather(*(shell.run(f"echo {number}") for number in range(40)))
        assert [int(it.stdout) for it in results] == list(range(40))

    assert (await play(with_shell(use), gym(env={"GIVEN": "a"}))).reward == 1


async def test_what_times_out_dies_and_what_is_left_in_the_background_lives():
    async def use(shell):
        with pytest.raises(asyncssh.TimeoutError) as caught:
            command = "setsid sleep 300 & test -e /proc/$! && echo $!; wait"
            await shell.run(command, timeout=3, input=bytes(5_000_000))
        async with asyncio.timeout(30):
            while await is_alive(shell, int(caught.value.stdout)):
                await asyncio.sleep(0.02)
        chatty = int((await shell.run("while echo more >&2; do sleep 0.01; done & echo $!")).stdout)
        quiet = int((await shell.run("sleep 600 & echo $!")).stdout)
        flood = await shell.run("yes | head -c 200000000")
        assert "truncated" in flood.stdout and len(flood.stdout) < 2_000_000
        with pytest.raises(asyncssh.TimeoutError):
            await shell.run("yes", timeout=0.5)
        assert await is_alive(shell, chatty) and await is_alive(shell, quiet)

    assert (await play(with_shell(use))).reward == 1


async def test_a_terminal_has_a_size_and_takes_control_keys():
    async def use(shell):
        async with shell.conn.create_process(term_type="xterm", term_size=(100, 30)) as process:
            process.stdin.write("stty size; tty; echo $TERM\n")
            assert "/dev/pts/" in (await process.stdout.readuntil("xterm\r\n")).partition("30 100")[2]
            process.change_terminal_size(90, 20)
            process.stdin.write("sh -c 'stty size; exec sleep 600'\n")
            await process.stdout.readuntil("20 90")
            process.stdin.write("\x03")
            await process.stdout.readuntil("# ")
            process.stdin.write("exit 5\n")
            assert (await process.wait()).returncode == 5

    assert (await play(with_shell(use))).reward == 1


async def test_sftp_works_as_the_images_user():
    data = os.urandom(3_000_000)

    async def use(shell):
        assert (await shell.run("id -un; id -Gn; echo $HOME")).stdout == "ann\nann staff\n/home/ann\n"
        async with shell.conn.start_sftp_client() as sftp:
            await sftp.chdir("/home/ann")
            await sftp.makedirs("a/b")
            async with sftp.open("a/b/file", "wb") as file:
                await file.write(data)
                await file.chmod(0o640)
            await sftp.rename("a/b/file", "a/file")
            await sftp.symlink("/home/ann/a/file", "link")
            await sftp.utime("a/file", (1, 2))
            async with sftp.open("link", "rb") as file:
                assert await file.read() == data
            facts = await sftp.stat("link")
            assert (facts.size, facts.permissions & 0o777, facts.mtime) == (len(data), 0o640, 2)
            assert await sftp.realpath("link") == await sftp.readlink("link") == "/home/ann/a/file"
            await sftp.rmdir("a/b")
            assert await sftp.listdir("a") == ["file"]
            with pytest.raises(asyncssh.SFTPNoSuchFile):
                await sftp.remove("a/b")
            with pytest.raises(asyncssh.SFTPPermissionDenied):
                await sftp.open("/etc/shadow")

    on = gym(image("RUN useradd --create-home --groups staff ann\nUSER ann"))
    check = f"sha256sum ~/a/file | grep {hashlib.sha256(data).hexdigest()} && test -O ~/a/file"
    assert (await play(with_shell(use), on, evaluate=("shell", check))).reward == 1


async def test_a_port_on_the_containers_loopback_is_waited_for_and_reached():
    data = os.urandom(20_000_000)

    async def agent(run):
        address = urlsplit(run.client.binding("port-7000").url)
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        writer.write(data)
        writer.write_eof()
        assert await reader.read() == data
        writer.close()
        assert [it.name for it in run.client.manifest.bindings] == ["shell", "port-7000"]

    assert (await play(agent, running(ECHO, ports=[7000]))).reward == 1


@pytest.mark.parametrize("command", ["exit 2", "sleep 600 & bash"])
async def test_the_container_outlives_its_command(command):
    agent = typing("until test -e /ran; do sleep 0.02; done")
    assert (await play(agent, running(f"touch /ran; {command}"))).reward == 1


async def test_an_init_system_is_process_1():
    steps = (
        "RUN printf '#!/bin/sh\\necho $$ > /pid; exec sleep 600' > /init && chmod +x /init\nCMD [\"/init\"]"
    )
    agent = typing("until test -s /pid; do sleep 0.02; done; grep -x 1 /pid")
    assert (await play(agent, gym(image(steps)))).reward == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [("exec sleep 600", "in 3 s (startup_timeout_s)"), ("exit 3", "its command exited with code 3")],
)
async def test_an_app_that_never_listens_is_an_error_with_its_output(command, message):
    row = {"runtime_config": {"limits": {"startup_timeout_s": 3 if "sleep" in command else 120}}}
    error = error_of(await play(on=running(f"echo no database; {command}", ports=[80]), row=row), "placement")
    assert "never listened on port 80" in error.message and message in error.message
    assert "no database" in error.output


@pytest.mark.parametrize(
    ("steps", "message"),
    [('CMD ["serv"]', "(serv) could not be run: No such file"), ("USER bob", 'no "bob" in /etc/passwd')],
)
async def test_an_image_that_docker_could_not_run_is_an_error(steps, message):
    error = error_of(await play(on=gym(image(steps))), "placement")
    assert message in error.message + error.output


async def test_a_lost_container_is_the_infrastructures_fault_and_is_retried(scope):  # noqa: F811
    turns = []

    async def agent(run):
        turns.append(run)
        if len(turns) == 1:
            await asyncio.to_thread(lambda: scope.docker("kill", *scope.list("container")))

    assert (await play(agent, retries=1)).reward == 1
    assert turns[0].error.fault == "infrastructure" and "killed by SIGKILL" in turns[0].error.message


async def test_running_out_of_memory_kills_the_agents_command_and_not_its_grade():
    async def use(shell):
        assert (await shell.run("python -c 'b\"x\" * 2**30'")).returncode in (137, -9)

    task = Task(prompt="Go.", gym=gym(resources={"memory_mb": 128}), evaluate=("give", 1))
    (run,) = (await task.run(with_shell(use))).runs
    assert (run.reward, run.error.fault, run.error.after_agent) == (1, "agent", False)
    assert "128 MB (resources.memory_mb)" in run.error.message


async def test_an_agent_whose_files_use_up_its_containers_memory_gets_0_and_no_second_try():
    async def fill(run):
        shell = await run.client.open("shell")
        # The kernel can't free a file's memory by killing its writer, so it goes on to the rest.
        await shell.run("echo 0 > /proc/self/oom_score_adj; exec cat /dev/zero > /dev/shm/full")

    task = Task(
        prompt="Go.", gym=gym(resources={"memory_mb": 48}), evaluate=("give_code", "len(b'x' * 2**23) * 0")
    )
    (run,) = (await task.run(fill, retries=1)).runs
    assert (run.reward, run.error.fault, run.failed_attempts) == (0, "agent", [])
    assert "48 MB" in run.error.message


async def execute(box, *argv):
    """Its exit code and output."""
    chunks = []

    async def keep(chunk, is_error):
        chunks.append(chunk)

    with closing(await box.spawn(argv)) as command:
        return await command.relay(keep), b"".join(chunks)


async def test_a_container_that_is_full_of_processes_refuses_commands_and_is_not_lost():
    async with shared_engine() as engine:
        plain = await get_image(engine, image(RUNS))
        async with attached(engine, plain, host_config={"PidsLimit": 24}) as box:
            with ExitStack() as commands, pytest.raises(RefusedError, match="temporarily unavailable"):
                for _ in range(24):
                    commands.enter_context(closing(await box.spawn(["sleep", "600"])))
            async with asyncio.timeout(60):
                while (status := await box.try_status()) is None or status.processes:
                    await asyncio.sleep(0.05)
            assert await execute(box, "echo", "room") == (0, b"room\n")


async def test_nothing_answers_without_the_token():
    async with shared_engine() as engine:
        serving = await get_image(engine, image(RUNS))
        variables = {"RUN": "python -m http.server 8000"}
        async with (
            attached(engine, serving, env=variables) as box,
            attached(engine, serving, env=variables, is_fenced=False) as unfenced,
            attached(engine, await get_image(engine, plain_image())) as neighbour,
        ):
            reached = []
            for target in (box, unfenced):
                await target.wait_for_ports([8000], 60)
                (await target.dial(8000)).close()
                address = (await target.container.inspect())["NetworkSettings"]["IPAddress"]
                code, _ = await execute(neighbour, "timeout", "2", "bash", "-c", f"</dev/tcp/{address}/8000")
                reached.append(code == 0)
            assert reached == [False, True]
            for token in ("", "0" * 32, neighbour.guest.token):
                with pytest.raises(OSError, match=r"the token is wrong|reset"):
                    await GuestAddress(box.guest.way, token).ask("status")
            bounding = (await execute(box, "grep", "CapBnd", "/proc/self/status"))[1].split()[1]
            assert not int(bounding, 16) & 0b11 << 12, "it has NET_ADMIN or NET_RAW"


async def test_an_app_that_has_crashed_is_graded_with_a_warning(caplog):
    command = "python -m http.server 8123 & until [ -e /crash ]; do sleep 0.02; done; kill $!; wait; exit 9"
    on = gym(image(RUNS), ports=[8123], env={"RUN": f"echo $$ > /pid; {command}"})
    assert (await play(on=on)).reward == 1 and "port 8123 is closed" not in caplog.text
    run = await play(typing("touch /crash; while [ -e /proc/$(cat /pid) ]; do sleep 0.02; done"), on=on)
    assert run.reward == 1 and "exited with code 9, and port 8123 is closed" in caplog.text
