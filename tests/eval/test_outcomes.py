"""A reward is a measurement of the agent. A failure of anything else is never a reward."""

import asyncio
import contextlib
import importlib
import os
import signal
import socket
import sys
import time
from urllib.parse import urlsplit

import psutil
import pytest

from hud import Environment, LocalRuntime, Runtime, SubprocessRuntime, Task, Taskset
from hud.agents import Agent, InfrastructureError
from hud.agents.types import AgentConfig
from hud.environment import Capability
from hud.eval import rollout
from tests.support.programs import succeed
from tests.support.sums import adder, idle, sums
from tests.support.waiting import eventually, is_running
from tests.support.wire import FRAME_LIMIT, echo, served, tcp_server


def verdict(run):
    return (run.reward, run.error and (run.error.phase, run.error.fault))


async def only(row, agent, **options):
    (run,) = (await row.run(agent, **options)).runs
    return run


async def forever(run):
    await asyncio.Event().wait()


async def test_the_mean_has_its_denominator():
    env = Environment()

    @env.template()
    async def case(n: int):
        yield ""
        yield [1, 1, 0, 0, 0, 0][n]

    job = await Taskset("eight", map(case, range(8))).run(idle)
    summary = job.summary
    assert (summary.total, summary.graded, summary.errors, len(job.errors)) == (8, 6, 2, 2)
    assert job.reward == pytest.approx(1 / 3) and summary.reward_errors_as_zero == 0.25
    failures = "2 errors, 2 failed after the agent"
    assert str(summary) == f"reward 0.333 over 6 graded, 0.250 with errors as zero, {failures}"
    assert (await case(7).run(idle)).reward is None


async def test_the_agents_time_limit_does_not_cover_the_grader():
    env, is_past_the_limit = Environment(), asyncio.Event()

    @env.template()
    async def slow_grader():
        answer = yield ""
        await is_past_the_limit.wait()
        yield answer == "done"

    async def agent(run):
        asyncio.get_running_loop().call_later(0.5, is_past_the_limit.set)
        run.trace.content = "done"

    row = slow_grader()
    row.agent_config = {"timeout_seconds": 0.3}
    run = await only(row, agent)
    assert verdict(run) == (1.0, None) and run.trace.stop_reason == "done"


async def test_an_agent_is_charged_for_its_own_blocking_but_not_for_others(caplog):
    everyone = asyncio.Barrier(4)

    async def agent(run):
        await everyone.wait()
        for _ in range(3 if run.args["a"] == 0 else 1):
            time.sleep(1)
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        await adder(run)

    config = {"timeout_seconds": 2.5}
    rows = Taskset("t", [Task(env="sums", id="add", args={"a": a}, agent_config=config) for a in range(4)])
    job = await rows.run(agent, runtime=LocalRuntime(lambda task: sums()))
    assert [run.trace.stop_reason for run in job.runs] == ["timeout", "done", "done", "done"]
    assert caplog.text.count("blocked the event loop") == 1


async def test_a_slow_first_import_is_not_warned_of_as_blocking(caplog, write, monkeypatch):
    monkeypatch.syspath_prepend(write("heavy_sdk.py", "import time; time.sleep(1)").parent)

    async def agent(run):
        importlib.import_module("heavy_sdk")
        await adder(run)

    job = await Taskset("t", [Task(env="sums", id="add", args={"a": 1})]).run(
        agent, runtime=LocalRuntime(lambda task: sums())
    )
    assert job.runs[0].reward == 1 and "blocked the event loop" not in caplog.text


async def test_an_answer_left_in_the_wrong_place_is_warned_of(caplog):
    async def agent(run):
        return "2"

    assert verdict(await only(sums().tasks["add"](1), agent)) == (0, None)
    assert "run.trace.content" in caplog.text


@pytest.mark.parametrize("swallows", [0, 1])
async def test_an_agent_out_of_time_cleans_up_and_is_graded(swallows):
    class Slow(Agent):
        async def __call__(self, run):
            try:
                for _ in range(swallows):
                    with contextlib.suppress(asyncio.CancelledError):
                        await forever(run)
                await forever(run)
            finally:
                await asyncio.sleep(0.01)
                run.trace.content = "2"

    run = await only(sums().tasks["add"](1), Slow(AgentConfig(timeout_seconds=0.05)))
    assert verdict(run) == (1.0, None) and run.trace.stop_reason == "timeout"


@pytest.mark.parametrize("error", [KeyError("k"), TimeoutError(), SystemExit(1), asyncio.CancelledError()])
async def test_an_agent_that_answers_and_then_raises_is_graded(error):
    async def agent(run):
        await adder(run)
        raise error

    job = await sums().tasks["add"](1).run(agent, retries=1)
    (run,) = job.runs
    assert verdict(run) == (1.0, ("agent", "agent")) and run.error.type == type(error).__name__
    assert job.errors == [] and run.failed_attempts == []


def deeply_nested():
    value = []
    for _ in range(200):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("x" * FRAME_LIMIT, str(FRAME_LIMIT)),
        (object(), "object"),
        (deeply_nested(), "nested"),
        (float("nan"), "JSON"),
    ],
    ids=["huge", "object", "deep", "nan"],
)
async def test_an_answer_that_cannot_be_sent_is_the_agents_fault_and_graded_as_none(answer, words):
    async def agent(run):
        run.trace.content = answer

    run = await only(sums().tasks["mirror"](None), agent)
    assert verdict(run) == (1.0, ("agent", "agent")) and words in run.error.message


async def test_a_failed_service_leaves_the_run_ungraded_and_is_retried():
    env, calls = sums(), []

    async def agent(run):
        calls.append(run.slug)
        if run.prompt_text == "0+1" or len(calls) == 2:
            async with asyncio.TaskGroup():
                raise InfrastructureError("the model answered 500")
        await adder(run)

    job = await Taskset("t", map(env.tasks["add"], range(2))).run(agent, retries=1)
    assert [verdict(run) for run in job.runs] == [(None, ("agent", "infrastructure")), (1.0, None)]
    assert [len(run.failed_attempts) for run in job.runs] == [1, 1]
    assert env.events.count("grade") == 1 and env.events.count("finally") == 4


async def test_an_environments_failure_is_not_retried():
    env = sums()
    run = await only(Task(env="sums", id="nope"), idle, runtime=LocalRuntime(env), retries=3)
    assert verdict(run) == (None, ("setup", "environment")) and run.failed_attempts == []


@pytest.mark.parametrize("swallowed", [(), (ConnectionError,)])
async def test_an_agent_that_finds_a_daemon_dead_is_not_scored(swallowed):
    async def agent(run):
        url = urlsplit(run.client.binding("daemon").url)
        with contextlib.suppress(*swallowed):
            reader, writer = await asyncio.open_connection(url.hostname, url.port)
            with contextlib.closing(writer):
                await reader.readuntil()

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        env = sums()
        env.add_capability(Capability("daemon", "raw/1", f"tcp://127.0.0.1:{unused.getsockname()[1]}"))
        run = await only(env.tasks["add"](1), agent)
    assert verdict(run) == (None, ("agent", "environment")) and "'daemon'" in run.error.message


@pytest.mark.parametrize(
    ("dies", "expected"), [(True, (None, ("agent", "environment"))), (False, (0, ("agent", "agent")))]
)
async def test_a_daemon_that_dies_under_an_open_tunnel_is_told_from_one_that_hangs_up(dies, expected):
    def hang_up(reader, writer):
        if dies:
            daemon.close()
        writer.close()

    async def agent(run):
        url = urlsplit(run.client.binding("daemon").url)
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        with contextlib.closing(writer):
            await reader.readuntil()

    async with await asyncio.start_server(hang_up, sock=socket.create_server(("127.0.0.1", 0))) as daemon:
        env = sums()
        env.add_capability(
            Capability("daemon", "raw/1", f"tcp://127.0.0.1:{daemon.sockets[0].getsockname()[1]}")
        )
        assert verdict(await only(env.tasks["add"](1), agent)) == expected


async def test_an_agent_that_was_refused_a_tunnel_is_not_scored_even_if_it_carries_on():
    async def agent(run):
        url = urlsplit(run.client.binding("daemon").url)
        with contextlib.suppress(ConnectionError):
            reader, writer = await asyncio.open_connection(url.hostname, url.port)
            with contextlib.closing(writer):
                await reader.read()

    env = sums()
    env.add_capability(Capability("daemon", "raw/1", "tcp://127.0.0.1:9"))
    async with served(env, max_connections=1) as port:
        run = await only(env.tasks["add"](1), agent, runtime=port.runtime)
    assert verdict(run) == (None, ("agent", "infrastructure")) and "max_connections" in run.error.message


@pytest.mark.parametrize(
    ("step", "limit", "expected"),
    [
        ("start", "setup_timeout", ("setup", "environment")),
        ("grade", "grade_timeout", ("grade", "environment")),
        ("start", "rollout_timeout", ("setup", "infrastructure")),
        ("agent", "rollout_timeout", ("agent", "infrastructure")),
        ("grade", "rollout_timeout", ("grade", "infrastructure")),
    ],
)
async def test_a_deadline_leaves_the_run_ungraded_and_cleans_up(step, limit, expected):
    env = sums()
    run = await only(env.tasks["slow"](step), forever if step == "agent" else idle, **{limit: 1})
    assert verdict(run) == (None, expected) and limit in run.error.message
    assert env.events[-1] == "finally" and run.teardown_error is None


async def test_a_rows_run_timeout_is_honoured():
    row = sums().tasks["add"](1)
    row.runtime_config = {"limits": {"run_timeout_s": 0.5}}
    run = await only(row, forever)
    assert verdict(run) == (None, ("agent", "infrastructure")) and "run_timeout_s" in run.error.message


@pytest.mark.parametrize("queue", ["slots", "a live environment"])
async def test_the_clock_starts_with_the_rollout_not_the_queue(queue):
    async def agent(run):
        await asyncio.sleep(0.25)
        await adder(run)

    options = {"runtime": LocalRuntime(lambda task: sums()), "max_concurrent": 1} if queue == "slots" else {}
    job = await sums().tasks["add"](1).run(agent, group=10, rollout_timeout=2, **options)
    assert [verdict(run) for run in job.runs] == [(1.0, None)] * 10


async def test_a_provider_that_fails_is_infrastructure():
    def broken(task):
        raise OSError("no capacity")

    @contextlib.asynccontextmanager
    async def confused(task):
        yield "tcp://127.0.0.1:1"

    for provider, words in ((broken, "no capacity"), (confused, "must yield a Runtime")):
        run = await rollout(Task(env="e", id="t"), idle, runtime=provider)
        assert verdict(run) == (None, ("placement", "infrastructure")) and words in run.error.message


@pytest.mark.parametrize("agent", [adder, forever])
async def test_a_providers_clean_up_runs_and_its_failure_changes_no_verdict(agent):
    events = []

    @contextlib.asynccontextmanager
    async def provider(task):
        async with LocalRuntime(sums())(task) as runtime:
            try:
                yield runtime
            finally:
                await asyncio.sleep(0.01)
                events.append("cleaned")
                raise OSError("could not remove it")

    run = await rollout(Task(env="sums", id="add", args={"a": 1}), agent, runtime=provider, rollout_timeout=1)
    assert verdict(run) == ((1.0, None) if agent is adder else (None, ("agent", "infrastructure")))
    assert events == ["cleaned"] and run.teardown_error.message == "could not remove it"


async def test_a_slow_teardown_does_not_count_against_the_deadline():
    env = sums()
    env.shutdown(lambda: asyncio.sleep(1.5))
    run = await only(env.tasks["add"](1), adder, rollout_timeout=1)
    assert verdict(run) == (1.0, None) and run.teardown_error is None


PROCESS = """
    import asyncio, ctypes, os, pathlib, sys, time
    from hud import Environment
    env = Environment("e")

    @env.template()
    async def task(grader: str, after: str = ""):
        yield str(os.getpid())
        pathlib.Path("grading").touch()
        exec(grader)
        yield 1
        exec(after)
"""


@pytest.fixture
def in_process(write):
    def run(grader, agent=idle, after="", source=PROCESS, **options):
        row = Task(env="e", id="task", args={"grader": grader, "after": after})
        return rollout(row, agent, runtime=SubprocessRuntime(write("env.py", source)), **options)

    return run


async def test_a_bare_assert_is_reported_by_its_line(in_process):
    run = await in_process("", source=PROCESS.replace("exec(grader)", "assert 1 + 1 == 3"))
    assert verdict(run) == (None, ("grade", "environment")) and run.error.type == "AssertionError"
    assert "assert 1 + 1 == 3" in run.error.message and 'env.py", line 9' in run.error.traceback


@pytest.mark.parametrize(
    ("ending", "fault", "words"),
    [
        ("sys.exit(3)", "environment", "sys.exit(3)"),
        ("os._exit(3)", "infrastructure", "exited with code 3"),
        ("ctypes.string_at(0)", "infrastructure", "SIGSEGV"),
    ],
)
async def test_100_mb_of_output_and_an_exit_show_the_last_words(in_process, ending, fault, words):
    memory = psutil.Process().memory_info().rss
    run = await in_process(f"for _ in range(100): print('x' * 2**20)\nprint('last words')\n{ending}")
    assert verdict(run) == (None, ("grade", fault)) and words in run.error.message
    assert run.error.after_agent  # The grader may have run the agent's code.
    assert "last words" in run.error.output and len(run.error.output) < 20_000
    assert psutil.Process().memory_info().rss - memory < 50e6


async def test_a_process_that_dies_after_the_score_keeps_the_grade(in_process):
    run = await in_process("", after="os._exit(9)")
    assert verdict(run) == (1.0, None) and "code 9" in run.teardown_error.message


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_process_stopped_or_killed_during_a_grade_is_infrastructure(in_process, tmp_path, number):
    pids = []

    async def agent(run):
        pids.append(int(run.prompt))

    running = asyncio.create_task(in_process("time.sleep(100)", agent))
    await eventually((tmp_path / "grading").exists)
    os.kill(pids[0], number)
    run = await asyncio.wait_for(running, 30)
    assert verdict(run) == (None, ("grade", "infrastructure")) and not is_running(pids[0])


async def test_an_agent_is_stopped_when_its_environment_dies(in_process):
    async def agent(run):
        os.kill(int(run.prompt), signal.SIGKILL)
        await forever(run)

    run = await in_process("", agent)
    assert verdict(run) == (None, ("agent", "infrastructure")) and "SIGKILL" in run.error.message


async def test_a_grader_may_terminate_forked_workers(in_process):
    grader = """
import multiprocessing
for _ in range(20):
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
    worker.start()
    worker.terminate()
    worker.join()
    assert worker.exitcode == -15
"""
    run = await in_process(grader, source=PROCESS.replace("yield 1", "yield await asyncio.sleep(0.1, 1)"))
    assert verdict(run) == (1.0, None) and run.teardown_error is None


async def test_a_grader_that_blocks_for_ever_is_ended(in_process):
    run = await in_process("time.sleep(1000)", grade_timeout=0.5)
    assert verdict(run) == (None, ("grade", "environment")) and not is_running(int(run.prompt))


@pytest.mark.parametrize(
    "grader",
    [
        "ctypes.PyDLL(None).sleep(25)",
        pytest.param("end = time.time() + 60\nwhile time.time() < end: pass", marks=pytest.mark.slow),
    ],
    ids=["holds the GIL", "spins"],
)
async def test_a_busy_grader_is_not_taken_for_dead_and_tunnels_flow(in_process, tmp_path, grader):
    urls = []

    async def agent(run):
        urls.append(urlsplit(run.client.binding("echo").url))

    async with tcp_server(echo) as daemon:
        publish = f"env.add_capability(Capability('echo', 'raw/1', 'tcp://127.0.0.1:{daemon}'))"
        source = f"{PROCESS}\n    from hud.environment import Capability\n    {publish}"
        running = asyncio.create_task(in_process(grader, agent, source=source))
        await eventually((tmp_path / "grading").exists)
        reader, writer = await asyncio.open_connection(urls[0].hostname, urls[0].port)
        writer.write(b"hi\n")
        assert await reader.readline() == b"hi\n" and not running.done()
        writer.close()
        assert verdict(await running) == (1.0, None)


async def test_a_template_that_blocks_this_process_is_not_taken_for_dead():
    env = Environment()

    @env.template()
    async def blocking():
        yield ""
        time.sleep(7)
        yield 1

    assert verdict(await only(blocking(), idle)) == (1.0, None)


async def test_a_refused_token_is_a_connect_error():
    async with LocalRuntime(sums())(Task(env="sums", id="add")) as runtime:
        run = await rollout(Task(env="sums", id="add"), idle, runtime=Runtime(runtime.url))
    assert verdict(run) == (None, ("connect", "infrastructure")) and "token" in run.error.message


def test_a_host_that_runs_out_of_descriptors_grades_nobody_for_it(write):
    script = """
        import asyncio, contextlib, os, resource, hud.eval
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        env = hud.Environment("e")

        @env.template()
        async def task():
            yield (yield "go") == "done"

        async def agent(run):
            with contextlib.suppress(OSError):  # As its neighbours would have.
                while True:
                    held.append(os.open(os.devnull, os.O_RDONLY))
            os.close(held.pop())
            raise ValueError("a library failed in its own way")

        held = []
        run = asyncio.run(hud.eval.rollout(task(), agent, runtime=hud.LocalRuntime(env)))
        print(run.reward, run.error)
    """
    output = succeed(sys.executable, write("host.py", script))
    assert output.startswith("None ValueError in agent (infrastructure)")
    assert "limit of 256 open files; raise that with ulimit -n" in output
