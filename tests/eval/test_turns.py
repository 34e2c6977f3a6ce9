"""Conversations that a template leads, with agents that are plain functions."""

import asyncio
import json
import threading
from pathlib import Path

import pytest

from hud import Environment, Job, LocalRuntime, Run, connect
from hud.environment import Turn
from hud.eval import rollout
from hud.eval.training import transcripts
from hud.protocol.errors import HudProtocolError
from tests.support.programs import ROOT, hud
from tests.support.wire import Proxy, served


def leading(*turns, first="one", **options):
    """A task that gives these turns after its first, and keeps each reply in `replies`."""
    env, replies = Environment("leading"), []

    @env.template(**options)
    async def lead():
        replies.append((yield first))
        for turn in turns:
            replies.append((yield turn))
        yield sum(map(bool, replies))

    lead.replies = replies
    return lead


def play(template, agent, seconds=None, **options):
    task = template()
    task.agent_config = seconds and {"timeout_seconds": seconds}
    return rollout(task, agent, runtime=LocalRuntime(template.env), **options)


async def obedient(run):
    """Do what the prompt says, or else answer with it in capitals."""
    if run.prompt_text == "stall":
        await asyncio.Event().wait()
    if run.prompt_text == "raise":
        raise ValueError("it broke")
    if run.prompt_text != "say nothing":
        run.trace.content = run.prompt_text.upper()


async def test_an_agent_is_called_for_each_turn_and_stored_as_one_run(tmp_path):
    task = leading(Turn([{"role": "user", "content": "two"}]), Turn("say nothing"), Turn("four", fresh=True))
    await task().run(obedient, LocalRuntime(task.env), store=tmp_path / "job")
    (run,) = Job.load(tmp_path / "job").runs
    assert task.replies == ["ONE", "TWO", None, "FOUR"]
    assert (run.reward, run.prompt, run.trace.content, run.trace.stop_reason) == (3, "one", "FOUR", "done")
    phases = run.trace.collect(lambda step: step.task_call and step.task_call.phase)
    assert phases == ["setup", "turn", "turn", "turn", "evaluate"]
    said = [[message["content"] for message in it["messages"]] for it in transcripts([run])]
    assert said == [["one", "ONE", "two", "TWO"], ["four", "FOUR"]]


async def test_each_reply_is_parsed_as_the_first_is():
    task = leading(Turn("2"), Turn("x"), first="1", returns=int)
    await play(task, obedient)
    assert [(it.content, bool(it.error)) for it in task.replies] == [(1, False), (2, False), ("X", True)]


@pytest.mark.parametrize("mishap", ["stall", "raise"])
async def test_after_a_mishap_only_a_turn_with_its_own_limit_runs(mishap):
    task = leading(Turn(mishap), Turn("missed"), Turn("own", timeout_seconds=30), Turn("last"))
    run = await play(task, obedient, seconds=0.5 if mishap == "stall" else None)
    assert task.replies == ["ONE", None, None, "OWN", None if mishap == "stall" else "LAST"]
    if mishap == "stall":
        assert (run.reward, run.error, run.trace.stop_reason) == (2, None, "timeout")
    else:
        assert (run.reward, run.error.fault, run.error.after_agent) == (3, "agent", False)


async def test_a_turns_own_limit_stops_it_and_spares_the_agents_time():
    task = leading(Turn("two"), first=Turn("stall", timeout_seconds=0.6))
    run = await play(task, obedient, seconds=0.5)
    assert (task.replies, run.trace.stop_reason) == ([None, "TWO"], "timeout")
    assert run.timings["agent"] >= 0.6


async def test_short_turns_add_up_to_the_agents_limit():
    async def dawdler(run):
        await asyncio.sleep(0.05)
        run.trace.content = "here"

    run = await play(leading(*[Turn("again")] * 20), dawdler, seconds=0.3)
    assert run.reward <= 6 and run.trace.stop_reason == "timeout"


@pytest.mark.parametrize("patience", [None, 0.05], ids=["timed out", "raised"])
async def test_a_thread_of_a_turn_that_failed_cannot_answer_the_next(patience):
    released, has_answered = threading.Event(), threading.Event()

    def answer_late(run):
        released.wait()
        run.trace.content = "late"
        has_answered.set()

    async def agent(run):
        if run.prompt == "one":
            await asyncio.wait_for(asyncio.to_thread(answer_late, run), patience)
        released.set()
        await asyncio.to_thread(has_answered.wait)

    task = leading(Turn("two", timeout_seconds=30), first=Turn("one", timeout_seconds=0.3))
    await play(task, agent)
    assert task.replies == [None, None]


@pytest.mark.parametrize(
    ("prompt", "needs_text", "outcome"),
    [
        ("go on", False, (None, "environment", "max_turns")),
        ("stall", False, (0, "agent", "max_turns")),
        ("raise", False, (0, "agent", "max_turns")),
        ("stall", True, (0, "agent", "AttributeError")),
    ],
)
async def test_an_endless_template_is_stopped_and_stalling_does_not_escape_a_grade(
    prompt, needs_text, outcome, monkeypatch
):
    monkeypatch.setenv("HUD_MAX_TURNS", "5")
    env = Environment("endless")

    @env.template()
    async def endless():
        reply = yield "one"
        while (reply.lower() if needs_text else reply) != "right":
            reply = yield Turn(prompt)
        yield 1

    run = await play(endless, obedient, seconds=0.3 if prompt == "stall" else None)
    assert (run.reward, run.error.fault) == outcome[:2]
    assert outcome[2] in run.error.message and run.error.after_agent


async def test_the_grade_timeout_is_for_each_step_and_none_of_it_is_the_agents():
    env = Environment("slow")

    @env.template()
    async def slow():
        yield "one"
        for _ in range(4):
            await asyncio.sleep(0.3)
            yield Turn("again")
        await asyncio.Event().wait()

    run = await play(slow, obedient, seconds=1, grade_timeout=1)
    assert sum(step.source == "user" for step in run.trace.steps) == 5
    assert (run.reward, run.error.phase) == (None, "grade") and "grade_timeout" in run.error.message


@pytest.mark.parametrize("lost", [b'"turn":2', b'"prompt":"three"'], ids=["answer", "turn"])
async def test_a_cut_connection_loses_no_turn_and_repeats_none(lost):
    task = leading(Turn("two"), Turn("three"))
    async with served(task.env) as port, (proxy := Proxy(port.number)).running() as runtime:
        proxy.cut_when = lambda data: lost in data
        run = await rollout(task(), obedient, runtime=runtime)
    assert (run.reward, task.replies, proxy.cut_when) == (3, ["ONE", "TWO", "THREE"], None)


async def test_a_verifier_follows_the_last_turn_with_the_artifacts_that_a_turn_named(tmp_path):
    (file := tmp_path / "made.txt").write_text("made")
    task = leading(Turn({"prompt": "two", "artifacts": [str(file)]}), Turn("three"))

    @task.env.template()
    async def verify():
        grade = yield ""
        yield 10 * grade["score"] + (Path(grade["artifacts"][0]).read_text() == "made")

    row = task()
    row.verifier = verify()
    assert (await rollout(row, obedient, runtime=LocalRuntime(task.env))).reward == 31


async def test_the_file_changes_are_those_of_all_the_turns(tmp_path):
    async def writer(run):
        await (await run.client.open("shell")).run(f"echo text > {run.prompt}.txt", check=True)

    task = leading(Turn("two"))
    task.env.workspace(tmp_path, track_files=True)
    (changes,) = (await play(task, writer)).evaluation["file_changes"].values()
    assert "one.txt" in changes and "two.txt" in changes


async def test_a_run_that_is_driven_by_hand_refuses_another_turn():
    async with served(leading(Turn("two")).env) as port, connect(port.runtime) as client:
        with pytest.raises(HudProtocolError, match="another turn"):
            async with Run(client, "lead") as run:
                run.trace.content = "ONE"
    assert (run.reward, run.error.after_agent) == (None, False)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "5", True])
def test_a_turn_refuses_a_limit_that_is_none(seconds):
    with pytest.raises(ValueError, match="timeout_seconds"):
        Turn("two", timeout_seconds=seconds)


def test_the_command_line_checks_and_shows_a_conversation_and_refuses_a_lone_answer():
    folder = ROOT / "examples/conversation"
    checked = hud("check", "env.py", "--agent", "agent.py:host", "--limit=1", "--json", cwd=folder)
    assert [task["verdict"] for task in json.loads(checked.stdout)["tasks"]] == ["ok"]
    ran = hud("eval", "env.py", "agent.py:host", "--limit=1", "--json", cwd=folder)
    shown = hud("trace", json.loads(ran.stdout)["runs"][0]["trace_id"], cwd=folder).stdout
    assert "task: turn book" in shown and "At what time?" in shown
    refused = hud("task", "grade", "0", "--answer", "Which day?", cwd=folder)
    assert (refused.returncode, refused.stdout) == (1, "") and "another turn" in refused.stderr
