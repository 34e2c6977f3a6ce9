"""Workers, nodes and drivers that die in mid-job."""

import collections
import contextlib
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hud import Job
from tests.hosted.clusters import Cluster, hosted_processes, wait_for
from tests.support.programs import HUD, hud
from tests.support.waiting import is_running

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.timeout(400)]

ENV = """
    import asyncio, os, subprocess
    from hud import Environment

    env = Environment("waits")

    @env.template()
    async def wait(n: int):
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        yield f"{n} {os.getpid()} {daemon.pid}"
        yield n

    tasks = [wait(n) for n in range(9)]
"""
# The first three rows end at once, and the rest wait for the test.
AGENT = """
    import asyncio, os

    async def solve(run):
        with open("{folder}/begun", "a") as log:
            print(run.prompt_text, os.getpid(), os.environ["NODE_NAME"], file=log)
        while run.args["n"] >= 3 and not os.path.exists("{folder}/go"):
            await asyncio.sleep(0.1)
"""

Begun = collections.namedtuple("Begun", "row env daemon worker node")


class Driver:
    def __init__(self, folder, cluster, *flags):
        self.folder = folder
        (folder / "begun").touch()
        command = [*HUD, "eval", "env.py", "agent.py:solve", "--runtime", "ray", "--json", *flags]
        self.process = subprocess.Popen(
            command, cwd=folder, env=os.environ | cluster.variables, stdout=subprocess.PIPE, text=True
        )
        wait_for(lambda: len(self.begun()) == 9 and len(Job.load("latest").runs) == 3)
        self.waiting = [it for it in self.begun() if it.row >= 3]

    def begun(self):
        lines = map(str.split, (self.folder / "begun").read_text().splitlines())
        return [Begun(*map(int, words[:4]), words[4]) for words in lines]

    def release(self):
        (self.folder / "go").touch()

    def report(self):
        return json.loads(self.process.communicate(timeout=180)[0])


@pytest.fixture
def start(cluster, write, tmp_path):
    write("env.py", ENV)
    write("agent.py", AGENT.format(folder=tmp_path))
    drivers = []

    def start(*flags, on=cluster):
        drivers.append(Driver(tmp_path, on, *flags))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.process.kill()
        driver.process.communicate()


def assert_retried_once(driver, lost):
    wait_for(lambda: len(driver.begun()) == 9 + len(lost))
    driver.release()
    assert [run["reward"] for run in driver.report()["runs"]] == list(range(9))
    assert sorted(it.row for it in driver.begun()) == sorted([*range(9), *(it.row for it in lost)])
    failures = {run.args["n"]: run.failed_attempts for run in Job.load("latest").runs if run.failed_attempts}
    assert failures.keys() == {it.row for it in lost}
    for (attempt,) in failures.values():
        assert (attempt.error.fault, attempt.error.type) == ("infrastructure", "WorkerLostError")
    wait_for(lambda: not any(is_running(pid) for it in lost for pid in (it.env, it.daemon)))


def test_a_killed_workers_rollouts_are_retried(start):
    driver = start("--retries", "1")
    os.kill(victim := driver.waiting[0].worker, signal.SIGKILL)
    assert_retried_once(driver, [it for it in driver.waiting if it.worker == victim])


def test_a_removed_nodes_rollouts_are_retried(start, tmp_path_factory):
    # The other node joins late, since Ray might otherwise leave this one without a rollout.
    with Cluster() as cluster:
        cluster.add("head", num_cpus=0)
        cluster.add("doomed", {"TMPDIR": str(tmp_path_factory.mktemp("disk"))}, num_cpus=1)
        driver = start("--retries", "1", on=cluster)
        assert {it.node for it in driver.waiting} == {"doomed"}
        cluster.add("spare", num_cpus=1)
        cluster.nodes["doomed"].crash()
        assert_retried_once(driver, driver.waiting)


def test_without_retries_they_are_ungraded_until_a_resume(start, cluster, tmp_path):
    driver = start()
    os.kill(victim := driver.waiting[0].worker, signal.SIGKILL)
    lost = {it.row for it in driver.waiting if it.worker == victim}
    driver.release()
    runs = driver.report()["runs"]
    assert [run["reward"] for run in runs] == [None if row in lost else row for row in range(9)]
    assert driver.process.returncode == 1
    resumed = hud("resume", "latest", "--errors", "--json", "--max-concurrent", 1, env=cluster.variables)
    assert [run["reward"] for run in json.loads(resumed.stdout)["runs"]] == list(range(9))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_a_stopped_driver_leaves_nothing_running_and_resume_finishes(start, cluster, tmp_path, number):
    driver = start()
    pids = [pid for it in driver.waiting for pid in (it.env, it.daemon, it.worker)]
    copies = {psutil.Process(it.env).cwd() for it in driver.waiting}
    assert all(map(is_running, pids))
    driver.process.send_signal(number)
    assert driver.process.wait(120) == (-number if number == signal.SIGKILL else 130)
    wait_for(lambda: not any(map(is_running, pids)) and not hosted_processes())
    assert not any(map(os.path.exists, copies))
    driver.release()
    resumed = hud("resume", "latest", "--json", "--max-concurrent", 1, env=cluster.variables)
    assert [run["reward"] for run in json.loads(resumed.stdout)["runs"]] == list(range(9))
    assert sorted(it.row for it in driver.begun()) == sorted([*range(9), *range(3, 9)])


def test_a_grade_outlives_a_worker_that_dies_in_the_teardown(cluster, write, tmp_path):
    write(
        "env.py",
        """
        import asyncio
        from hud import Environment

        env = Environment("slow")

        @env.template()
        async def lingers():
            yield "go"
            yield 0.75
            await asyncio.sleep(600)
        """,
    )
    assert (
        cluster.drive(
            tmp_path,
            """
        async def agent(run):
            run.trace.content = os.getpid()

        async def main():
            provider = HostedRuntime(SubprocessRuntime("env.py"))
            row = Task(env="slow", id="lingers")
            running = asyncio.create_task(row.run(agent, provider, store="job", retries=1))
            await until(lambda: provider._deployment.is_entered and Job.load("job").runs)
            os.kill(Job.load("job").runs[0].trace.content, signal.SIGKILL)
            for run in (*(await running).runs, *Job.load("job").runs):
                show([run.reward, run.error, run.teardown_error.type, run.failed_attempts])
        """,
        )
        == [[0.75, None, "WorkerLostError", []]] * 2
    )


def test_a_worker_that_stops_answering_is_killed_and_its_rollouts_are_retried(start):
    driver = start("--retries", "1")
    victim = psutil.Process(driver.waiting[0].worker)
    victim.suspend()
    try:
        assert_retried_once(driver, [it for it in driver.waiting if it.worker == victim.pid])
        wait_for(lambda: not is_running(victim.pid))
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    messages = {it.error.message for run in Job.load("latest").runs for it in run.failed_attempts}
    assert messages == {"the worker on 127.0.0.1 has not answered for 60 s"}


def test_a_worker_that_freezes_as_it_starts_is_replaced(cluster, sums, tmp_path):
    result = cluster.drive(
        tmp_path,
        f"""
        MARK = {str(tmp_path / "frozen")!r}

        class Freezing(SubprocessRuntime):
            async def __aenter__(self):
                if not os.path.exists(MARK):
                    open(MARK, "w").close()
                    os.kill(os.getpid(), signal.SIGSTOP)
                return await super().__aenter__()

        async def agent(run):
            run.trace.content = "2"

        async def main():
            row = Task(env="sums", id="add", args={{"a": 1}})
            job = await row.run(agent, HostedRuntime(Freezing("env.py"), workers=1))
            show([job.reward, os.path.exists(MARK)])
        """,
    )
    assert result == [1, True]


def test_an_exit_from_a_callback_does_not_hang_the_worker(cluster, sums, tmp_path):
    reward = cluster.drive(
        tmp_path,
        """
        async def agent(run):
            asyncio.get_running_loop().call_soon(sys.exit, 3)
            run.trace.content = "2"

        async def main():
            row = Task(env="sums", id="add", args={"a": 1})
            show((await row.run(agent, HostedRuntime(SubprocessRuntime("env.py")))).reward)
        """,
    )
    assert reward == 1


def test_a_node_that_cannot_start_a_process_is_named_and_passed_over(cluster, sums, write, tmp_path):
    write(
        "broken/sitecustomize.py",
        """
        import os, sys

        if any(word.endswith("default_worker.py") for word in sys.orig_argv[:3]):
            os._exit(1)
        """,
    )
    script = """
        import logging

        async def agent(run):
            run.trace.content = os.environ["NODE_NAME"]

        async def main():
            logging.getLogger("hud").addHandler(logging.FileHandler("warnings"))
            provider = HostedRuntime(SubprocessRuntime("env.py"), labels={"pool": "new"})
            job = await Task(env="sums", id="add", args={"a": 1}).run(agent, provider)
            show(job.runs[0].trace.content)
    """
    warnings = write("warnings", "")
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as nodes:
        cluster.add("broken", {"PYTHONPATH": str(tmp_path / "broken")}, num_cpus=1, labels={"pool": "new"})
        nodes.callback(cluster.remove, "broken")
        driver = threads.submit(cluster.drive, tmp_path, script)
        first = wait_for(lambda: warnings.read_text() or (driver.done() and driver.result()), 240)
        cluster.add("sound", num_cpus=1, labels={"pool": "new"})
        nodes.callback(cluster.remove, "sound")
        assert driver.result(240) == "sound"
    assert first.startswith("Ray has not started a process on the node 127.0.0.1")


def test_a_wait_for_busy_cpus_says_so_and_ends_when_they_are_free(cluster, sums, tmp_path):
    reward = cluster.drive(
        tmp_path,
        """
        import logging, ray

        class Trainer:
            def ready(self):
                pass

        async def agent(run):
            run.trace.content = "2"

        async def main():
            logging.getLogger("hud").addHandler(logging.FileHandler("warnings"))
            ray.init(os.environ["RAY_ADDRESS"])
            trainer = ray.remote(num_cpus=2)(Trainer).remote()
            await trainer.ready.remote()
            provider = HostedRuntime(SubprocessRuntime("env.py"), labels={"size": "large"})
            running = asyncio.create_task(Task(env="sums", id="add", args={"a": 1}).run(agent, provider))
            await until(lambda: "to have 1 CPU free" in pathlib.Path("warnings").read_text())
            ray.kill(trainer)
            show((await running).reward)
        """,
    )
    assert reward == 1
