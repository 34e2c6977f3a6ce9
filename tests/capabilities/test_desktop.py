"""`env.desktop()`: what it starts, who may use it, how it fails, and what it leaves."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from hud import Environment, LocalRuntime, SubprocessRuntime, Task
from hud.capabilities import RFBClient
from hud.clients.rfb import RFBError
from hud.eval import rollout
from hud.protocol.errors import DaemonError
from tests.capabilities.desktops import (
    descendants,
    output_of,
    require_desktop,
    require_tk,
    served,
    x_image,
    xterm,
)
from tests.support.programs import HUD, ROOT, hud, require_program
from tests.support.waiting import eventually, is_running

WATCHED_ENV = """
    from hud import Environment

    env = Environment()
    desktop = env.desktop((320, 200))

    @env.template()
    async def watch():
        yield "look"
        yield 0.0

    tasks = [watch()]
"""
LAUNCH = 'await desktop.launch(*{!r}, "-e", "cat"); yield str(desktop.home)'


@pytest.fixture(autouse=True)
def _programs():
    require_desktop()


def test_declaring_starts_nothing():
    desktop = Environment().desktop()
    assert descendants() == []
    with pytest.raises(RuntimeError, match="'screen' is not running"):
        _ = desktop.home


@pytest.mark.parametrize("size", [(0, 600), (800,), "800x600", (800.0, 600), (800, 100_000)])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match=r"size is \(width, height\)"):
        Environment().desktop(size)


async def test_desktops_that_start_at_once_are_apart():
    envs = [Environment() for _ in range(6)]
    desktops = [env.desktop((200 + number, 100)) for number, env in enumerate(envs)]
    try:
        await asyncio.gather(*(env.start() for env in envs))
        for number, (env, desktop) in enumerate(zip(envs, desktops, strict=True)):
            async with RFBClient.connect(env.capability("screen")) as screen:
                assert screen.width == (await x_image(desktop)).shape[1] == 200 + number
        assert len({env.capability("screen").params["password"] for env in envs}) == len(envs)
    finally:
        await asyncio.gather(*(env.stop() for env in envs))


async def test_it_listens_on_loopback_and_wants_its_credentials():
    async with served() as it:
        capability = it.env.capability("screen")
        (server,) = descendants("vnc")
        assert {c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
        assert capability.params["password"] not in " ".join(server.cmdline())

        with pytest.raises(RFBError, match="wants a password"):
            await RFBClient.connect(replace(capability, params={}))
        for _ in range(7):
            with pytest.raises(RFBError, match="refused the password"):
                await RFBClient.connect(replace(capability, params={"password": "mistaken"}))
        await (await RFBClient.connect(capability)).close()

        xwd = require_program("xwd", install="apt-get install x11-apps")
        await output_of(xwd, "-root", env=it.desktop.env | {"XAUTHORITY": os.devnull}, status=1)


async def test_programs_get_only_the_variables_given(monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    async with served(env={"FOR_ALL": "1"}) as it:
        program = await it.desktop.launch("env", window=False, env={"FOR_ONE": "2"})
        await eventually(lambda: program.returncode == 0)
        assert {"FOR_ALL=1", "FOR_ONE=2", f"HOME={it.desktop.home}"} <= set(program.output.splitlines())
        assert "hunter2" not in program.output
        assert not any("HOST_SECRET" in child.environ() for child in descendants())


async def test_launch_waits_for_its_own_window():
    async with served() as it:
        await it.desktop.launch(*xterm(), "-T", "Notes 1", "-e", "cat")
        script = 'sleep 0.3; exec "$@" -T "Notes 2" -e cat'
        async with await it.desktop.launch("sh", "-c", script, "sh", *xterm(), window="Notes") as second:
            assert await it.desktop.windows() == ["Notes 1", "Notes 2"]
        assert not is_running(second.pid)
        await it.desktop.settle()
        assert await it.desktop.windows() == ["Notes 1"]


async def test_a_daemon_outlives_the_program_that_started_it_and_ends_with_the_desktop():
    async with served() as it:
        script = "(setsid sh -c 'echo $$; exec sleep 300' &); sleep 300"
        async with await it.desktop.launch("sh", "-c", script, window=False) as program:
            daemon = int(await eventually(lambda: program.output))
        assert is_running(daemon) and not is_running(program.pid)
    await eventually(lambda: not is_running(daemon))


async def test_a_launch_that_fails_says_why():
    async with served() as it:
        with pytest.raises(DaemonError, match=r"no-such-program .* could not be started"):
            await it.desktop.launch("no-such-program")
        with pytest.raises(DaemonError, match=r"(?s)exited with code 3.*no licence"):
            await it.desktop.launch("sh", "-c", "echo no licence; exit 3")
        with pytest.raises(DaemonError, match=r"'Editor' in its title.*not ready within 0\.2 s"):
            await it.desktop.launch("sleep", "300", window="Editor", timeout=0.2)
        assert descendants("sleep") == []
        with pytest.raises(TypeError, match="a program and its arguments"):
            await it.desktop.launch(["xterm", "-e", "top"])


async def test_settle_waits_for_work_and_gives_up_on_endless_work():
    async with served() as it:
        work = (
            "import time\nwhile time.process_time() < 0.2: pass\nprint('done', flush=True); time.sleep(300)"
        )
        program = await it.desktop.launch(
            "sh", "-c", '"$0" -c "$1" & wait', sys.executable, work, window=False
        )
        assert await it.desktop.settle(60)
        assert program.output == "done\n"
        await it.desktop.launch("sh", "-c", "while :; do :; done", window=False)
        assert not await it.desktop.settle(0.1)


async def test_the_end_of_the_server_is_seen_by_a_grader_that_blocks():
    async with served() as it:
        (server,) = descendants("vnc")
        server.kill()
        deadline = time.monotonic() + 30
        with pytest.raises(DaemonError, match=r"of desktop 'screen' (was killed|exited)"):
            while time.monotonic() < deadline:
                it.desktop.check()


async def test_the_window_manager_has_no_menu_but_closes_windows():
    async with served() as it:
        for button in ("right", "middle"):
            await it.screen.click(100, 100, button)
            assert not (await x_image(it.desktop)).any()

        terminal = await it.desktop.launch(*xterm(), "-geometry", "40x10+0+0", "-e", "cat")
        before = await x_image(it.desktop)
        await it.screen.click(100, 8, "right")
        assert (await x_image(it.desktop) == before).all()

        await it.screen.press("alt+F4")
        await eventually(lambda: terminal.returncode is not None)
        it.desktop.check()


async def test_the_pointer_is_drawn_on_request():
    async with served(cursor=True) as it:
        await it.desktop.launch(*xterm(), "-geometry", "40x10+0+0", "-e", "cat")
        await it.screen.move(100, 100)
        await it.desktop.settle()
        difference = await it.screen.frame() != await x_image(it.desktop)
        assert 0 < difference[80:120, 80:120].sum() == difference.sum()


async def test_stopping_leaves_nothing_and_it_can_start_again():
    env = Environment()
    desktop = env.desktop((320, 200))
    for _ in range(2):
        await env.start()
        try:
            home = desktop.home
            assert os.listdir(home) == []
            await desktop.launch("sh", "-c", "touch litter; sleep 300 & wait", window=False)
            await eventually(lambda: descendants("sleep"))
        finally:
            await env.stop()
        await eventually(lambda: not descendants())
        assert not home.parent.exists()


@pytest.mark.parametrize("runtime", ["inline", "local"])
async def test_nothing_is_left_after_the_host_is_killed(write, tmp_path, runtime):
    source = write("env.py", WATCHED_ENV.replace('yield "look"', LAUNCH.format(xterm())))
    write(
        "agent.py",
        "import asyncio\nasync def wait(run): print(run.prompt, flush=True); await asyncio.Future()",
    )
    (temporary := tmp_path / "tmp").mkdir()
    host = await asyncio.create_subprocess_exec(
        *(*HUD, "eval", source, "agent.py:wait", "--runtime", runtime),
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
    )
    try:
        while not (line := (await host.stderr.readline()).decode()).startswith(str(temporary)):
            assert line
        folder = Path(line.strip()).parent
        assert folder.is_dir() and all(descendants(name) for name in ("vnc", "openbox", "xterm", "cat"))
    finally:
        host.kill()
        await host.communicate()
    await eventually(lambda: not descendants() and not folder.exists(), 10)


async def look(run):
    await (await run.client.open("screen")).screenshot_png()


@pytest.mark.parametrize(("program", "name"), [("Xtigervnc", "Xvnc"), ("openbox", "openbox")])
async def test_a_daemon_that_fails_to_start_is_named(write, monkeypatch, program, name):
    broken = write(f"bin/{program}", "#!/bin/sh\necho 'cannot find its fonts' >&2; exit 7\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", f"{broken.parent}:{os.environ['PATH']}")
    runtime = LocalRuntime(write("env.py", WATCHED_ENV))
    run = await rollout(Task(env="environment", id="watch"), look, runtime=runtime)
    assert (run.reward, run.error.fault) == (None, "environment")
    assert f"{name} of desktop 'screen' exited with code 7" in run.error.message
    assert "cannot find its fonts" in run.error.message


async def test_a_missing_program_comes_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    env = Environment()
    env.desktop()
    with pytest.raises(DaemonError, match="apt-get install tigervnc-standalone-server"):
        await env.start()


@pytest.mark.parametrize(("process", "looks_again"), [("vnc", False), ("vnc", True), ("openbox", True)])
async def test_a_daemon_that_dies_in_a_rollout_is_no_score(write, process, looks_again):
    async def agent(run):
        await look(run)
        (victim,) = descendants(process)
        victim.send_signal(signal.SIGKILL)
        await eventually(lambda: not is_running(victim.pid))
        if looks_again:
            await look(run)

    runtime = SubprocessRuntime(write("env.py", WATCHED_ENV))
    run = await rollout(Task(env="environment", id="watch"), agent, runtime=runtime)
    assert (run.reward, run.error.fault) == (None, "environment")
    report = run.error.message + run.error.output
    assert f"{process} of desktop 'screen'" in report
    assert process != "vnc" or "Listening for VNC connections" in report


@pytest.mark.parametrize(("agent", "reward"), [("examples/desktop/agent.py:Labeller", 1.0), ("null", 0.0)])
def test_the_example(agent, reward):
    require_tk()
    result = hud("eval", "examples/desktop/env.py", agent, "--json", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [reward] * 3
