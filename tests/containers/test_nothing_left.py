"""No container, network or volume outlives its rollout, and `hud clean` removes only what a crash left."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from hud import DockerRuntime
from hud.eval.docker.containers.container import running
from hud.eval.docker.engine.engine import shared_engine
from tests.containers.engines import Gateway, Scope, box_image, row
from tests.support.engine import base_image
from tests.support.programs import HUD, hud
from tests.support.sums import adder
from tests.support.waiting import eventually, is_running

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("scope")]

HOST = """
import asyncio, os, sys
from hud.eval.docker.cleanup import ownership
from hud.eval.docker.containers.container import running
from hud.eval.docker.engine.engine import shared_engine

if "elsewhere" in sys.argv:
    ownership.this_machine = lambda: "another machine"

async def main():
    async with shared_engine() as engine:
        name = engine.new_name()
        await engine.create(engine.api.create_volume, name, labels=engine.labels)
        await engine.create(engine.api.create_network, name, labels=engine.labels)
        config = {"Cmd": ["sleep", "600"], "HostConfig": {"NetworkMode": name, "Binds": [f"{name}:/data"]}}
        async with running(engine, sys.argv[1], config):
            if "fork" in sys.argv and os.fork() == 0:
                os.read(0, 1)
                os._exit(0)
            print("ready", flush=True)
            await asyncio.Event().wait()

asyncio.run(main())
"""


@contextlib.contextmanager
def started(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        list(map(str, command)), text=True, start_new_session=True, **pipes, **options
    ) as it:
        try:
            yield it
        finally:
            it.kill()


def host(*arguments):
    return started(sys.executable, "-c", HOST, base_image(), *arguments)


def reaper_of(process):
    children = psutil.Process(process.pid).children()
    return next(child for child in children if "cleanup.reaper" in " ".join(child.cmdline()))


def crash(process):
    """As when the power fails: the reaper dies too."""
    os.killpg(reaper_of(process).pid, signal.SIGKILL)
    process.kill()
    process.wait()


def clean(*flags):
    result = hud("clean", "--json", *flags)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    return [[len(names) for names in report[key].values()] for key in ("removed", "in_use")]


@pytest.mark.parametrize("ending", ["success", "failure", "timeout"])
async def test_a_container_and_its_volumes_end_with_their_rollout(scope, ending):
    volumes, seen_at_the_end = [], []
    provider = DockerRuntime(box_image(), run_args=["-v", "/anonymous"])

    async def agent(run):
        volumes.extend(it["Name"] for it in scope.inspect()[0]["Mounts"] if it["Type"] == "volume")
        if ending == "timeout":
            await asyncio.Event().wait()

    def on_run(run):
        seen_at_the_end.extend(
            {*scope.list("container"), *{*volumes} & {*scope.docker("volume", "ls").split()}}
        )

    limits = {"limits": {"run_timeout_s": 3}} if ending == "timeout" else None
    task = row("grade_by", limits, code="1 / 0" * (ending == "failure"))
    job = await task.run(agent, runtime=provider, on_run=on_run)
    assert job.reward == (1 if ending == "success" else None)
    assert (len(volumes), seen_at_the_end) == (1, [])


async def test_a_creation_that_is_cancelled_in_flight_is_removed(scope):
    with Gateway() as gateway:
        async with shared_engine(gateway.host) as engine:

            async def start():
                async with running(engine, base_image(), {"Cmd": ["sleep", "600"]}):
                    pytest.fail("it was cancelled before this")

            gateway.may_create.clear()
            starting = asyncio.create_task(start())
            await eventually(gateway.is_creating.is_set)
            for _ in range(2):
                starting.cancel()
                await asyncio.sleep(0)
            gateway.may_create.set()
            await asyncio.wait([starting])
            assert starting.cancelled()
            assert gateway.has_created.is_set()
            assert scope.list("container") == []


def test_ctrl_c_twice_leaves_nothing(scope, write, tmp_path):
    write("rows.json", json.dumps([row("grade_by", code="while True: pass").model_dump()]))
    write("agent.py", "async def work(run):\n    open('working', 'w').close()")
    command = [*HUD, "eval", "rows.json", "agent.py:work", "--runtime", f"docker://{box_image()}"]
    with started(*command, cwd=tmp_path, stderr=subprocess.STDOUT) as process:
        asyncio.run(eventually(lambda: (tmp_path / "working").exists() or process.poll() is not None, 120))
        os.killpg(process.pid, signal.SIGINT)
        assert any("Interrupt again" in line for line in process.stdout)
        assert scope.list("container")
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130
    scope.assert_emptied(30)


@pytest.mark.parametrize(
    "how", ["its group", pytest.param("a fork lives on", marks=pytest.mark.slow), "over ssh"]
)
def test_all_is_gone_soon_after_sigkill(scope, how, request, monkeypatch):
    if how == "over ssh":
        request.getfixturevalue("sshd")
        monkeypatch.setenv("DOCKER_HOST", "ssh://box")
    with host(*how.split()) as process:
        assert process.stdout.readline() == "ready\n"
        assert scope.things().keys() == {"container", "network", "volume"}
        (os.kill if "fork" in how else os.killpg)(process.pid, signal.SIGKILL)
        scope.assert_emptied(30)


@pytest.mark.slow
def test_a_creation_that_lands_after_sigkill_is_removed(scope, monkeypatch):
    with Gateway() as gateway:
        base_image()
        gateway.may_create.clear()
        monkeypatch.setenv("DOCKER_HOST", gateway.host)
        with host() as process:
            assert gateway.is_creating.wait(60)
            reaper = reaper_of(process)
        scope.assert_emptied(30)
        time.sleep(3)  # Longer than a reaper stays when nothing was in flight.
        gateway.may_create.set()
        assert gateway.has_created.wait(30)
        scope.assert_emptied(30)
        asyncio.run(eventually(lambda: not is_running(reaper.pid), 60))


@pytest.mark.slow
async def test_what_an_engine_held_while_it_was_away_goes_when_it_is_back(scope, monkeypatch, caplog):
    provider = DockerRuntime(box_image())
    with Gateway() as gateway:

        async def agent(run):
            gateway.is_down = True
            await eventually(lambda: run.client._channel.runtime.exit_reason())
            await adder(run)

        monkeypatch.setenv("DOCKER_HOST", gateway.host)
        (run,) = (await row("add", a=1).run(agent, runtime=provider)).runs
        assert (run.reward, run.teardown_error.fault) == (1, "infrastructure")
        assert "hud clean" in caplog.text
        assert scope.list("container")
        gateway.is_down = False
        scope.assert_emptied(30)
        await eventually(lambda: not any(is_running(it.pid) for it in psutil.Process().children()))


def test_clean_removes_only_what_a_dead_job_of_ours_left(scope):
    other_scope = Scope()
    not_ours = scope.docker("volume", "create", "--label", f"hud.scope={scope.name}").strip()
    with host() as alive, host() as dead:
        assert alive.stdout.readline() == dead.stdout.readline() == "ready\n"
        crash(dead)
        assert clean("--scope", other_scope.name) == [[0, 0, 0], [0, 0, 0]]
        assert hud("clean", "--dry-run").stdout.startswith(
            "Would remove 1 container, 1 network, 1 volume.\nKept 1 "
        )
        assert clean() == [[1, 1, 1], [1, 1, 1]]
        assert [it["State"]["Running"] for it in scope.inspect()] == [True]
        assert clean() == [[0, 0, 0], [1, 1, 1]]
    scope.docker("volume", "rm", not_ours)
    scope.assert_emptied()


@pytest.mark.slow
def test_clean_spares_a_job_on_another_machine_while_it_lives(scope):
    def drop_leases():
        for name in scope.list("volume"):
            if name.startswith("hud-lease"):
                scope.docker("volume", "rm", "--force", name)

    with host("elsewhere") as process:
        assert process.stdout.readline() == "ready\n"
        assert clean() == [[0, 0, 0], [1, 1, 1]]
        process.send_signal(signal.SIGSTOP)
        drop_leases()
        assert clean() == [[0, 0, 0], [1, 1, 1]]
        crash(process)
    assert clean() == [[0, 0, 0], [1, 1, 1]], "its lease has yet to lapse"
    drop_leases()
    assert clean() == [[1, 1, 1], [0, 0, 0]]


def test_clean_without_an_engine_says_so(tmp_path):
    result = hud("clean", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert (result.returncode, "no Docker engine is running" in result.stderr) == (2, True)
