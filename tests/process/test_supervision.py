"""What is supervised ends with its block or with its owner, and so does a temporary folder."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from hud._process import Tail, kill_tree, supervised, temp_dir, tree
from hud.protocol.errors import DaemonError
from tests.support.waiting import eventually, is_running

SLEEPER = """
import os, sys, time
if "session" in sys.argv:
    os.setsid()
if "orphan" in sys.argv and os.fork():
    os._exit(0)
with open("pid", "w") as file:
    file.write(str(os.getpid()))
time.sleep(300)
"""
# How a child may get away: the start of its command, and its arguments.
WAYS_OUT = {
    "child": ("", ""),
    "orphan with no variables": ("env -i", "orphan"),
    "own session with no variables": ("env -i", "session"),
    "daemon": ("", "session orphan"),
}
OWNER = """
import asyncio, os, sys
from hud._process import supervised, temp_dir

async def main():
    async with temp_dir("owned-", parent=".") as folder, supervised("it", sys.argv[1:], env=os.environ):
        (folder / "file").touch()
        await asyncio.sleep(300)

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch, write):
    write("sleeper.py", SLEEPER)
    monkeypatch.chdir(tmp_path)


def starter(way):
    before, after = WAYS_OUT[way]
    return ["/bin/sh", "-c", f'{before} "$0" sleeper.py {after} & sleep 300', sys.executable]


async def sleeper():
    pid = int(await eventually(lambda: Path("pid").exists() and Path("pid").read_text()))
    assert is_running(pid)
    return pid


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("grace", [0, 1])
@pytest.mark.parametrize("has_proc", [True, False])
@pytest.mark.parametrize("way", WAYS_OUT)
async def test_all_that_a_program_started_ends_with_the_block(way, has_proc, grace, monkeypatch):
    if not has_proc:
        monkeypatch.setattr(tree, "_PROC", Path("/nowhere"))
    with started("sleep", "300") as stranger:
        async with supervised("it", starter(way), env=os.environ, grace=grace) as program:
            child = await sleeper()
        assert program.process.returncode == -(signal.SIGTERM if grace else signal.SIGKILL)
        await eventually(lambda: not is_running(child))
        assert psutil.Process(stranger.pid).status() in (psutil.STATUS_SLEEPING, psutil.STATUS_RUNNING)


@pytest.mark.parametrize("way", WAYS_OUT)
async def test_nothing_outlives_an_owner_that_is_killed(way, tmp_path):
    with started(sys.executable, "-c", OWNER, *starter(way)):
        child = await sleeper()
        await eventually(lambda: list(tmp_path.glob("owned-*/file")))
    await eventually(lambda: not is_running(child) and not list(tmp_path.glob("owned-*")))


async def test_killing_a_tree_lets_the_watchdogs_in_it_finish(tmp_path):
    with started(sys.executable, "-c", OWNER, *starter("daemon"), start_new_session=True) as owner:
        child = await sleeper()
        kill_tree(owner.pid)
        assert owner.wait() == -signal.SIGKILL
    await eventually(lambda: not is_running(child) and not list(tmp_path.glob("owned-*")))


async def test_a_daemon_can_be_left_to_end_with_another_program():
    async with supervised("outer", ["sleep", "300"], env=os.environ) as outer:
        env = {**os.environ, **outer.marker}
        async with supervised("inner", starter("daemon"), env=env, kill_daemons=False) as inner:
            daemon = await sleeper()
        assert inner.process.returncode is not None and is_running(daemon)
    await eventually(lambda: not is_running(daemon))


async def test_a_program_that_ignores_sigterm_is_killed_though_its_owner_is_cancelled():
    async def own():
        command = ["/bin/sh", "-c", "trap '' TERM; echo $$ > pid; sleep 300"]
        async with supervised("it", command, env=os.environ):
            await asyncio.Event().wait()

    owner = asyncio.create_task(own())
    shell = await sleeper()
    while not owner.done():
        owner.cancel()
        await asyncio.sleep(0.01)
    assert not is_running(shell)


async def test_a_stranger_that_was_given_the_id_of_an_ended_program_is_spared():
    with started("sleep", "300", start_new_session=True) as stranger:
        command = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
        command += [sys.executable, "sleeper.py", "session", "orphan"]
        async with supervised("it", command, env=os.environ) as program:
            daemon = await sleeper()
            assert await program.wait(30) == 0
            program.process.pid = stranger.pid
        await eventually(lambda: not is_running(daemon))
        assert is_running(stranger.pid)


async def test_an_end_is_reported_with_the_last_output():
    async with supervised("it", ["/bin/sh", "-c", "echo why >&2; exit 3"], env={}) as program:
        assert await program.wait(30) == 3
        with pytest.raises(DaemonError, match=r"it exited with code 3\. Its last output:\nwhy"):
            program.check()
    with pytest.raises(DaemonError, match="it could not be started"):
        async with supervised("it", ["./missing"], env={}):
            pass


async def test_a_folder_is_removed_whatever_is_in_it_and_no_link_is_followed(tmp_path):
    async with temp_dir("it's a ", parent=tmp_path) as folder:
        assert folder.stat().st_mode & 0o777 == 0o700
        (folder / "link").symlink_to(tmp_path)
        (folder / "locked").mkdir()
        (folder / "locked/file").touch()
        (folder / "locked").chmod(0)
    assert os.listdir(tmp_path) == ["sleeper.py"]


def test_a_folder_is_removed_though_its_watchdog_was_killed(tmp_path):
    before = set(psutil.Process().children())
    with temp_dir("a-", parent=tmp_path) as folder:
        (watchdog,) = set(psutil.Process().children()) - before
        watchdog.kill()
    assert not folder.exists()


def test_a_tail_keeps_the_end_and_says_that_there_was_more():
    tail = Tail()
    tail.add(b"a\xff")
    assert tail.text() == "a\ufffd"
    tail.add(b"b" * 20_000)
    tail.add(b"end")
    assert tail.text() == "[…]" + "b" * (16 * 1024 - 3) + "end"
