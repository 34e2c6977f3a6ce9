"""What tools do to a rollout's outcome."""

import asyncio
import contextlib
import json
import threading

import pytest
from pydantic import BaseModel

from hud import Environment, LocalRuntime, SubprocessRuntime, Task, Taskset
from hud.environment.tools import server
from hud.eval import rollout
from hud.protocol.errors import DaemonError
from tests.support.programs import ROOT, hud
from tests.support.waiting import eventually


def env_with(tool, score):
    env = Environment("kit")
    env.tool(name="act")(tool)

    @env.template()
    async def play():
        yield "go"
        yield score()

    return env


async def run_on(env, agent):
    return await rollout(Task(env="kit", id="play"), agent, runtime=LocalRuntime(env))


async def act(run):
    return await (await run.client.open("mcp")).call_tool("act", {})


def leaves_once(condition):
    async def agent(run):
        call = asyncio.create_task(act(run))
        await eventually(condition)
        call.cancel()
        await asyncio.wait([call])

    return agent


@pytest.mark.parametrize(("agent", "reward"), [("examples/game/agent.py:Codebreaker", 1.0), ("null", 0.0)])
def test_the_game_is_won_only_by_playing(agent, reward):
    result = hud("eval", "examples/game/env.py", agent, "--json", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [reward] * 3


async def test_rollouts_in_one_process_each_have_their_own_state():
    def build(task):
        calls = []
        return env_with(lambda: calls.append(1), lambda: len(calls))

    together = asyncio.Barrier(4)

    async def agent(run):
        await act(run)
        await together.wait()

    job = await Taskset("t", [Task(env="kit", id="play")]).run(agent, runtime=LocalRuntime(build), group=4)
    assert [run.reward for run in job.runs] == [1.0] * 4


async def test_one_environment_is_served_again_and_again():
    calls = []
    env = env_with(lambda: calls.append(1), lambda: len(calls))
    assert [(await run_on(env, act)).reward for _ in range(2)] == [1.0, 2.0]


async def test_a_tool_that_raises_leaves_the_run_graded():
    run = await run_on(env_with(lambda: 1 / 0, lambda: 0.5), act)
    assert (run.reward, run.error) == (0.5, None)


async def test_a_tool_whose_daemon_died_leaves_the_run_ungraded():
    def query():
        raise DaemonError("postgres exited with code 1")

    run = await run_on(env_with(query, lambda: 0), act)
    assert (run.reward, run.error.fault) == (None, "environment")
    assert "the tool server of 'kit' failed: DaemonError: postgres exited with code 1" in run.error.message


async def test_a_tool_that_ends_the_process_leaves_the_run_ungraded(write):
    source = write(
        "env.py",
        """
        import os
        from hud import Environment

        env = Environment("kit")

        @env.tool
        def act():
            os._exit(1)

        @env.template()
        async def play():
            yield "go"
            yield 0
        """,
    )

    async def shrugs(run):
        with contextlib.suppress(Exception):
            await act(run)

    run = await rollout(Task(env="kit", id="play"), shrugs, runtime=SubprocessRuntime(source))
    assert run.reward is None and run.error.fault != "agent"


async def test_a_signature_with_no_schema_stops_the_start():
    class Broken(BaseModel):
        model_config = {"json_schema_extra": lambda schema: 1 / 0}

    def tool(argument: Broken): ...

    run = await run_on(env_with(tool, lambda: 0), act)
    assert (run.reward, run.error.fault) == (None, "environment")
    assert "the tool act has no schema: ZeroDivisionError" in run.error.message


async def test_grading_waits_for_a_call_that_the_agent_left():
    steps = []

    async def transfer():
        steps.append("debit")
        await asyncio.sleep(0.5)
        steps.append("credit")

    run = await run_on(env_with(transfer, lambda: steps == ["debit", "credit"]), leaves_once(lambda: steps))
    assert run.reward == 1


async def test_a_sync_call_that_never_ends_holds_up_neither_grade_nor_teardown(monkeypatch):
    monkeypatch.setattr(server, "_SETTLE_SECONDS", 0.05)
    started, release = threading.Event(), threading.Event()

    def hang():
        started.set()
        release.wait()

    try:
        run = await run_on(env_with(hang, lambda: 0.25), leaves_once(started.is_set))
    finally:
        release.set()
    assert (run.reward, run.error, run.teardown_error) == (0.25, None, None)


async def test_an_async_call_that_never_ends_is_cancelled_at_teardown(monkeypatch):
    monkeypatch.setattr(server, "_SETTLE_SECONDS", 0.05)
    steps = []

    async def hang():
        try:
            steps.append("started")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            steps.append("cleaned up")

    run = await run_on(env_with(hang, lambda: steps == ["started"]), leaves_once(lambda: steps))
    assert (run.reward, steps) == (1, ["started", "cleaned up"])
