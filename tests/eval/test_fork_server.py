"""Preloading must save time and change nothing else."""

import asyncio
import json
import os
import shutil
import site
import subprocess
import sys

import psutil
import pytest

from hud import SubprocessRuntime, Task
from tests.support.programs import succeed, uv
from tests.support.sums import idle
from tests.support.waiting import eventually, is_running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems start each process by exec")

ROW = Task(env="e", id="task")


def source(imports, prompt):
    return (
        f"{imports}\nimport json, os, hud\nenv = hud.Environment('e')\n"
        f"@env.template()\nasync def task():\n    yield json.dumps({prompt})\n    yield 1\n"
    )


async def prompts(runtime, group=4):
    job = await ROW.run(idle, runtime=runtime, group=group)
    assert job.errors == []
    return [json.loads(run.prompt) for run in job.runs]


@pytest.fixture
def with_libraries(write, tmp_path, monkeypatch):
    """Run rollouts in a Python whose site-packages has these modules, beside all of ours."""
    succeed(uv(), "venv", "--no-project", "--python", sys.executable, tmp_path / "venv")
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv/bin/python"))
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages)])

    def runtime(imports, prompt, **libraries):
        for name, text in libraries.items():
            (packages / f"{name}.py").write_text(f"import os\npid = os.getpid()\n{text}")
        return SubprocessRuntime(write("src/env.py", source(imports, prompt)))

    runtime.packages = packages
    return runtime


@pytest.mark.parametrize("is_routed", [False, True])
async def test_a_library_is_imported_once_for_all_but_the_first_rollout(with_libraries, is_routed):
    runtime = with_libraries("import heavy", "[heavy.pid, os.getpid()]", heavy="")
    first, *rest = await prompts(
        (lambda task: SubprocessRuntime(runtime.source)(task)) if is_routed else runtime
    )
    assert first[0] == first[1] and len({importer for importer, _ in rest}) == 1
    assert len({pid for _, pid in rest} | {rest[0][0]}) == 4


async def test_numpy_draws_are_fresh_and_a_seed_still_holds(write, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    imports = "import numpy as np, numpy.random\nfresh = np.random.rand()\nnp.random.seed(1)"
    prompt = "[fresh, np.random.rand(), float((np.ones((300, 300)) @ np.ones((300, 300))).sum())]"
    fresh, seeded, product = zip(
        *await prompts(SubprocessRuntime(write("env.py", source(imports, prompt)))), strict=True
    )
    assert len(set(fresh)) == 4 and len(set(seeded)) == 1 and set(product) == {300.0**3}


async def test_a_librarys_own_generator_is_fresh_unless_it_is_seeded(with_libraries):
    faker = "import random\nloose, fixed = random.Random(), random.Random(7)"
    runtime = with_libraries(
        "import faker", "[faker.loose.random(), faker.fixed.random(), faker.pid]", faker=faker
    )
    loose, fixed, importers = map(set, zip(*await prompts(runtime), strict=True))
    assert (len(loose), len(fixed), len(importers)) == (4, 1, 2)


@pytest.mark.parametrize(
    "unsafe",
    [
        "import threading\nthreading.Thread(target=threading.Event().wait).start()",
        "import socket\nshared = socket.socket()",
        "from hud import Environment",
    ],
    ids=["thread", "descriptor", "declares"],
)
async def test_a_library_that_cannot_be_shared_is_imported_by_each_rollout(with_libraries, unsafe):
    runtime = with_libraries(
        "import safe, unsafe", "[safe.pid, unsafe.pid == os.getpid()]", safe="", unsafe=unsafe
    )
    importers, is_own = zip(*await prompts(runtime), strict=True)
    assert all(is_own) and len(set(importers)) == 2


async def test_the_authors_own_installed_package_is_imported_by_each_rollout(with_libraries):
    runtime = with_libraries("import mine", "mine.pid == os.getpid()", mine="")
    (metadata := with_libraries.packages / "mine-1.dist-info").mkdir()
    (metadata / "direct_url.json").write_text("{}")
    (metadata / "RECORD").write_text("mine.py,,\n")
    assert all(await prompts(runtime))


async def test_a_setting_made_before_an_import_reaches_the_library(with_libraries):
    imports = "import os\nos.environ['BACKEND'] = 'egl'\nimport renderer"
    runtime = with_libraries(imports, "renderer.backend", renderer="backend = os.environ.get('BACKEND')")
    assert await prompts(runtime) == ["egl"] * 4


async def test_a_variable_that_a_library_sets_stays_set(with_libraries):
    runtime = with_libraries("import lib", "os.environ.get('FLAG')", lib="os.environ['FLAG'] = 'on'")
    assert await prompts(runtime) == ["on"] * 4


async def test_a_thread_started_on_import_runs_in_each_rollout(write):
    imports = "import threading\nthread = threading.Thread(target=threading.Event().wait)\nthread.start()"
    job = await ROW.run(
        idle, runtime=SubprocessRuntime(write("env.py", source(imports, "thread.is_alive()"))), group=3
    )
    assert [(run.prompt, run.teardown_error) for run in job.runs] == [("true", None)] * 3


async def test_a_crash_on_import_is_an_error_of_each_rollout(write):
    runtime = SubprocessRuntime(write("env.py", "import ctypes\nctypes.string_at(0)"))
    for run in (await ROW.run(idle, runtime=runtime, group=3)).runs:
        assert run.error.fault == "environment" and "SIGSEGV" in run.error.message
        assert 'env.py", line 2' in run.error.output


async def test_an_environment_that_is_killed_leaves_no_folder_and_no_watchdog(write, tmp_path):
    imports = (
        "from hud._process import Watchdog, temp_dir\n"
        "folder, stuck = temp_dir('owned-', parent='.'), Watchdog('sleep 300')"
    )
    runtime = SubprocessRuntime(write("env.py", source(imports, "[os.getpid(), stuck.process.pid]")))

    async def kill(run):
        assert list(tmp_path.glob("owned-*"))
        os.kill(json.loads(run.prompt)[0], 9)

    (run,) = (await ROW.run(kill, runtime=runtime)).runs
    assert run.reward is None and "SIGKILL" in run.error.message
    await eventually(lambda: not list(tmp_path.glob("owned-*")) and not is_running(json.loads(run.prompt)[1]))


async def test_a_folder_that_takes_long_to_remove_is_still_removed(write, tmp_path, monkeypatch):
    write("bin/rm", f'#!/bin/sh\nsleep 6; exec {shutil.which("rm")} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    imports = "from hud._process import temp_dir\nfolder = temp_dir('owned-', parent='.')"

    async def kill(run):
        os.kill(json.loads(run.prompt), 9)

    await ROW.run(kill, runtime=SubprocessRuntime(write("env.py", source(imports, "os.getpid()"))))
    await eventually(lambda: not list(tmp_path.glob("owned-*")))


@pytest.mark.parametrize("generation", [0, 1], ids=["keeper", "server"])
async def test_a_keeper_or_server_that_is_stopped_holds_nothing_up(write, generation):
    async def stop(run):
        psutil.Process(json.loads(run.prompt)).parents()[generation].suspend()

    runtime = SubprocessRuntime(write("env.py", source("", "os.getpid()")), ready_timeout=30)
    job = await ROW.run(stop, runtime=runtime, group=2, max_concurrent=1)
    assert [(run.reward, run.teardown_error) for run in job.runs] == [(1, None)] * 2


def test_a_stopped_keeper_and_server_do_not_outlive_a_host_that_is_killed(write):
    script = """
        import asyncio, json, os, psutil, hud

        async def agent(run):
            own = psutil.Process(json.loads(run.prompt))
            print(*(it.pid for it in (own, *own.parents()[:2])), flush=True)
            for parent in own.parents()[:2]:
                parent.suspend()
            os.kill(os.getpid(), 9)

        asyncio.run(hud.Task(env="e", id="task").run(agent, runtime=hud.SubprocessRuntime("env.py")))
    """
    folder = write("env.py", source("", "os.getpid()")).parent
    command = [sys.executable, write("host.py", script)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as host:
        pids = list(map(int, host.stdout.readline().split()))
    assert len(pids) == 3
    asyncio.run(eventually(lambda: not any(map(is_running, pids))))


async def test_a_keeper_serves_again_and_passes_nothing_on(write):
    facts = "[os.getppid(), os.listdir('/dev/fd'), handler]"
    imports = "import signal\nhandler = [signal.getsignal(it) for it in (signal.SIGCHLD, signal.SIGTERM)]"
    async with SubprocessRuntime(write("env.py", source(imports, facts))) as runtime:
        job = await ROW.run(idle, runtime=runtime, group=12, max_concurrent=1)
        keepers, descriptors, handlers = zip(*(json.loads(run.prompt) for run in job.runs), strict=True)
        assert len(set(keepers)) < 12 and handlers == ([0, 0],) * 12
        assert len(set(map(len, descriptors))) == 1
        await eventually(lambda: not any(map(is_running, keepers)))
        assert (await ROW.run(idle, runtime=runtime)).runs[0].reward == 1


async def test_an_entered_provider_sees_edits_and_survives_its_fork_server(write, monkeypatch):
    async with SubprocessRuntime(write("env.py", source("", "1"))) as runtime:
        assert await prompts(runtime, 1) == [1]
        (server,) = (it for it in psutil.Process().children() if "-m" in it.cmdline())
        write("env.py", source("", "os.environ['LATER']"))
        monkeypatch.setenv("LATER", "yes")
        assert await prompts(runtime, 1) == ["yes"] and is_running(server.pid)
        os.kill(server.pid, 9)
        await eventually(lambda: not is_running(server.pid))
        assert await prompts(runtime, 1) == ["yes"]
