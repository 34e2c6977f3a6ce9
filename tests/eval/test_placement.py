import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys

import anyio
import psutil
import pytest

from hud import Environment, LocalRuntime, SubprocessRuntime, Task, Taskset
from hud.environment import load_environment
from hud.eval import rollout
from tests.support.programs import run as run_program
from tests.support.programs import unavailable
from tests.support.sums import adder, idle, sums
from tests.support.waiting import eventually, is_running
from tests.support.wire import served

FRESH = """
    import json, os, random, tempfile
    import counter
    from hud import Environment
    env = Environment("e")
    counter.count += 1
    folder, draw, starts = tempfile.mkdtemp(dir=os.path.dirname(__file__)), random.random(), 0

    @env.template()
    async def task():
        global starts
        starts += 1
        yield json.dumps(
            dict(counts=[counter.count, starts], folder=folder, draw=draw, pid=os.getpid(), cwd=os.getcwd())
        )
        yield 1

    tasks = [task()]
"""
ROW = Task(env="e", id="task")


@pytest.fixture(autouse=True)
def _restore_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def fresh(write):
    write("counter.py", "count = 0")
    return write("env.py", FRESH)


@pytest.fixture(params=["local", "fork", "exec"])
def provider(request, monkeypatch):
    if request.param == "local":
        return LocalRuntime
    monkeypatch.setenv("HUD_START_METHOD", request.param)
    return SubprocessRuntime


def facts(job):
    assert job.errors == []
    return [json.loads(run.prompt) for run in job.runs]


def distinct(job, key):
    return len({fact[key] for fact in facts(job)})


async def test_module_state_is_fresh_in_each_rollout(fresh, provider):
    job = await ROW.run(idle, runtime=provider(fresh), group=4)
    assert [fact["counts"] for fact in facts(job)] == [[1, 1]] * 4
    assert distinct(job, "folder") == distinct(job, "draw") == 4
    if provider is SubprocessRuntime:
        assert distinct(job, "pid") == 4 and facts(job)[0]["cwd"] == str(fresh.parent)


async def test_a_source_may_be_a_folder_or_a_declared_environment(fresh):
    for source in (fresh.parent, load_environment(fresh)):
        assert facts(await ROW.run(idle, runtime=SubprocessRuntime(source)))[0]["pid"] != os.getpid()
    with pytest.raises(ValueError, match="not a module-level name"):
        SubprocessRuntime(sums())
    with pytest.raises(FileNotFoundError, match=r"did you mean 'env\.py'"):
        SubprocessRuntime(fresh.with_name("evn.py"))


async def test_rows_from_a_file_run_fresh_and_in_parallel_by_default(fresh):
    everyone = asyncio.Barrier(3)
    job = await Taskset.from_file(fresh).run(lambda run: everyone.wait(), group=3)
    assert distinct(job, "pid") == 3 and [fact["counts"] for fact in facts(job)] == [[1, 1]] * 3


HOOKED = """
    from hud import Environment
    env, state = Environment("e"), []

    @env.template()
    async def task():
        yield ""
        yield len(state)
"""


async def test_the_default_keeps_hooks_that_other_code_adds(write):
    write("env.py", HOOKED)
    rows = Taskset.from_file(
        write("tasks.py", "import env\nenv.env.initialize(lambda: env.state.append(1))\ntasks = [env.task()]")
    )
    assert [run.reward for run in (await rows.run(idle, group=2)).runs] == [1, 1]
    sys.modules["env"].env.initialize(lambda: sys.modules["env"].state.append(1))
    assert (await rows.run(idle)).reward == 2


async def test_two_environments_of_one_name_are_not_confused(write):
    write("one.py", HOOKED)
    write("two.py", HOOKED.replace("len(state)", "1"))
    source = write("tasks.py", "import one, two\ntasks = [one.task(), two.task()]\ntasks[1].slug = 'other'")
    assert [run.reward for run in (await Taskset.from_file(source).run(idle)).runs] == [0, 1]
    result = run_program(sys.executable, "-m", "hud.cli", "eval", source, "null")
    assert result.returncode == 2 and "2 environments named 'e'" in result.stderr


async def test_a_sibling_imported_inside_a_template_is_the_rollouts_own(write):
    late = HOOKED.replace(
        "yield len(state)", "import grader\n        grader.score += 1\n        yield grader.score"
    )
    providers = {}
    for score in (10, 20):
        write(f"{score}/grader.py", f"score = {score}")
        providers[str(score)] = LocalRuntime(write(f"{score}/env.py", late))
    rows, everyone = (
        Taskset("t", [Task(env="e", id="task", slug=slug) for slug in providers]),
        asyncio.Barrier(4),
    )
    job = await rows.run(
        lambda run: everyone.wait(), runtime=lambda task: providers[task.slug](task), group=2
    )
    assert [run.reward for run in job.runs] == [11, 11, 21, 21]


async def test_rows_of_a_live_environment_take_turns_on_it():
    env = sums()
    env.initialize(lambda: env.events.append("up"))
    env.shutdown(lambda: env.events.append("down"))
    assert (await env.tasks["add"](1).run(adder, group=3)).reward == 1
    assert env.events == ["up", "start", "grade", "finally", "down"] * 3


def test_rows_declared_in_the_running_script_run_live(write):
    script = write(
        "main.py",
        """
        import asyncio, os
        from hud import Environment, SubprocessRuntime
        env = Environment("e")

        @env.template()
        async def task():
            yield os.getpid()
            yield 1

        async def idle(run): pass

        for runtime in (None, SubprocessRuntime(env)) if __name__ == "__main__" else ():
            print(asyncio.run(task().run(idle, runtime=runtime)).runs[0].prompt == os.getpid())
        """,
    )
    assert run_program(sys.executable, script).stdout.split() == ["True", "False"]


async def test_a_source_that_starts_rollouts_on_import_does_not_multiply(write, tmp_path):
    source = write(
        "env.py",
        """
        import asyncio
        from hud import Environment, SubprocessRuntime
        env = Environment("e")

        @env.template()
        async def task():
            yield job.runs[0].error.message
            yield 1

        job = asyncio.run(task().run(lambda run: None, runtime=SubprocessRuntime(__file__)))
        """,
    )
    assert "starts rollouts on import" in (await rollout(ROW, idle, runtime=SubprocessRuntime(source))).prompt


async def test_rollouts_in_process_leave_no_port_waiting():
    job = await sums().tasks["add"](1).run(adder, group=20)
    ports = {int(run.runtime.rpartition(":")[2]) for run in job.runs}
    waiting = {it.raddr.port for it in psutil.net_connections() if it.status == psutil.CONN_TIME_WAIT}
    # Another test may have had some of the same ports.
    assert job.reward == 1 and len(ports & waiting) < len(ports) / 2


async def test_rows_without_a_template_need_a_runtime():
    with pytest.raises(ValueError, match=r"SubprocessRuntime.*LocalRuntime.*Runtime\('tcp"):
        await ROW.run(idle)


async def test_a_function_routes_rows_to_different_places(fresh):
    shared, local = sums(), sums()
    async with served(shared) as port:
        providers = {"e": SubprocessRuntime(fresh), "shared": port.runtime, "local": LocalRuntime(local)}
        rows = [ROW, *(Task(env=name, id="add", args={"a": 1}, slug=name) for name in ("shared", "local"))]
        job = await Taskset("mixed", rows).run(idle, runtime=lambda task: providers[task.env](task), group=2)
    assert [run.reward for run in job.runs] == [1, 1, 0, 0, 0, 0]
    assert {run.runtime for run in job.results["shared"]} == {port.url}
    assert shared.events.count("grade") == local.events.count("grade") == 2


async def test_a_provider_that_is_a_context_manager_is_entered_once_per_batch(caplog):
    events = []

    class Provider:
        async def __aenter__(self):
            events.append("enter")

        async def __aexit__(self, *exception):
            events.append("exit")
            raise OSError("could not clean up")

        def __call__(self, task):
            events.append("call")
            return LocalRuntime(sums())(task)

    job = await Task(env="sums", id="add", args={"a": 1}).run(adder, runtime=Provider(), group=2)
    assert job.reward == 1 and events == ["enter", "call", "call", "exit"]
    assert "could not clean up" in caplog.text


async def test_a_source_with_several_environments_serves_the_rows_own(write, provider):
    source = write(
        "env.py",
        """
        from hud import Environment
        one, two = Environment("one"), Environment("two")
        for env in (one, two):
            @env.template()
            async def task(name=env.name):
                yield name
                yield 1
        """,
    )
    rows = Taskset("t", [Task(env=name, id="task", slug=name) for name in ("one", "two", "tow")])
    job = await rows.run(idle, runtime=provider(source))
    assert [run.prompt for run in job.runs] == ["one", "two", None]
    assert job.runs[2].error.fault == "environment" and "did you mean 'two'" in job.runs[2].error.message
    assert {run.prompt for run in (await rows.run(idle, runtime=provider(source, env="two"))).runs} == {"two"}


@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        ("import not_installed", "ModuleNotFoundError", "No module named 'not_installed'"),
        ("def f(:", "SyntaxError", "env.py"),
        ("raise SystemExit(4)", "SystemExit", "sys.exit(4)"),
        ("@env.initialize\nasync def up(): raise SystemExit(4)", "SystemExit", "sys.exit(4)"),
        ("@env.initialize\nasync def up(): raise KeyError('port')", "KeyError", "'port'"),
    ],
)
async def test_a_failure_to_start_is_the_environments(write, provider, ending, kind, words):
    source = write("env.py", f"import hud\nenv = hud.Environment('e')\n{ending}")
    error = (await rollout(ROW, idle, runtime=provider(source))).error
    assert (error.phase, error.fault, error.type) == ("placement", "environment", kind)
    assert words in error.message and "env.py" in error.traceback


async def test_a_failing_shutdown_hook_keeps_the_grade(fresh, provider):
    fresh.write_text(fresh.read_text() + "@env.shutdown\nasync def down(): raise OSError('disk')")
    run = await rollout(ROW, idle, runtime=provider(fresh))
    assert (run.reward, run.error, run.teardown_error.message) == (1, None, "disk")


async def test_a_hook_that_hangs_in_this_process_is_cancelled():
    env = Environment("e")
    env.initialize(asyncio.Event().wait)
    error = (await rollout(ROW, idle, runtime=LocalRuntime(env, ready_timeout=0.1))).error
    assert error.fault == "environment" and "ready_timeout" in error.message


async def test_an_environment_that_never_becomes_ready_shows_its_output_and_is_ended(write):
    source = write("env.py", "import os, time\nprint(os.getpid(), 'loading weights')\ntime.sleep(1000)")
    error = (await rollout(ROW, idle, runtime=SubprocessRuntime(source, ready_timeout=8))).error
    assert (error.phase, error.fault) == ("placement", "environment") and "loading weights" in error.output
    assert not is_running(int(error.output.split()[0]))


async def test_what_a_provider_cannot_honour_is_refused_by_name(fresh, provider):
    row = Task(env="e", id="task", runtime_config={"image": "i", "resources": {"memory_mb": 5}})
    run = await rollout(row, idle, runtime=provider(fresh))
    assert run.reward is None and "image, resources.memory_mb" in run.error.message


SPAWNER = """
    import ctypes, os, pathlib, subprocess
    from hud import Environment
    env = Environment("e")

    @env.template()
    async def task(hang: bool = False):
        plain = subprocess.Popen(["sleep", "300"]).pid
        detached = subprocess.getoutput("setsid sleep 300 >/dev/null 2>&1 & echo $!")
        pathlib.Path("pids.new").write_text(f"{os.getpid()} {plain} {detached}")
        os.rename("pids.new", "pids")
        if hang:
            ctypes.PyDLL(None).sleep(300)
        yield ""
        yield 1

    tasks = [task(hang=True)]
"""


async def spawned(folder):
    await eventually((folder / "pids").exists)
    pids = list(map(int, (folder / "pids").read_text().split()))
    assert all(map(is_running, pids))
    return pids


async def test_a_rollout_ends_with_all_that_it_started(write, tmp_path):
    pids = []

    async def agent(run):
        pids.extend(await spawned(tmp_path))

    run = await rollout(ROW, agent, runtime=SubprocessRuntime(write("env.py", SPAWNER)))
    assert (run.reward, run.error) == (1, None) and not any(map(is_running, pids))


async def test_a_rollout_ends_with_the_orphans_that_it_left_in_a_pid_namespace(write, tmp_path):
    unshare = "unshare --map-root-user --pid"
    if subprocess.run(f"{unshare} true", shell=True).returncode:
        unavailable("a PID namespace can't be made")
    # The first sleep is the namespace's init, which can't end until the others have been collected.
    orphans = (
        f"{unshare} sh -c 'for i in {' '.join('x' * 20)}; do setsid sleep 300 & echo $!; done' > orphans"
    )
    source = write("env.py", SPAWNER.replace("plain = ", f'os.system("{orphans}"); plain = '))
    run = await rollout(ROW, idle, runtime=SubprocessRuntime(source))
    assert (run.reward, run.teardown_error) == (1, None)
    assert not any(psutil.pid_exists(int(pid)) for pid in (tmp_path / "orphans").read_text().split())


async def test_a_cancelled_batch_leaves_nothing(write, tmp_path):
    async with anyio.create_task_group() as group:
        group.start_soon(Taskset.from_file(write("env.py", SPAWNER)).run, idle)
        pids = await spawned(tmp_path)
        group.cancel_scope.cancel()
    assert not any(map(is_running, pids))


async def test_nothing_outlives_a_killed_host_by_five_seconds(write, tmp_path):
    command = [sys.executable, "-m", "hud.cli", "eval", write("env.py", SPAWNER), "null"]
    with subprocess.Popen(command) as host:
        try:
            pids = await spawned(tmp_path) + [
                it.pid for it in psutil.Process(host.pid).children(recursive=True)
            ]
        finally:
            host.send_signal(signal.SIGKILL)
    await eventually(lambda: not any(map(is_running, pids)), seconds=5)


async def test_exit_handlers_run_and_open_files_are_flushed(fresh):
    fresh.write_text(
        fresh.read_text()
        + "import atexit\nlog = open('log', 'w')\nlog.write('a')\natexit.register(log.write, 'b')\n"
    )
    await rollout(ROW, idle, runtime=SubprocessRuntime(fresh))
    assert fresh.with_name("log").read_text() == "ab"


async def test_a_provider_works_on_its_own_and_its_token_is_in_no_environment(fresh):
    async with SubprocessRuntime(fresh)(ROW) as runtime:
        token = runtime.params["token"]
        assert token not in repr(runtime)
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                assert token not in str((process.environ(), process.cmdline()))
        assert (await rollout(ROW, idle, runtime=runtime)).reward == 1


async def test_the_sdks_warnings_from_a_subprocess_reach_the_host_once(fresh, caplog):
    fresh.write_text(
        fresh.read_text() + "import logging\nlogging.getLogger('hud.environment').warning('careful')"
    )
    await ROW.run(idle, runtime=SubprocessRuntime(fresh), group=3)
    assert caplog.messages == ["careful"]
