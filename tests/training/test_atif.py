"""`hud export --format atif`, checked by the format's own models."""

import base64
import json
import shutil

import atif
import pytest
from click.testing import CliRunner

from hud import Environment, Job, LocalRuntime, Taskset
from hud.agents.fake import FakeAgent, call
from hud.agents.types import AgentStep, Sample, ToolCall, ToolResult, ToolStep, Usage
from hud.environment import Turn
from hud.eval.cli.commands.export import command
from hud.eval.store.database import FILE
from tests.agents.providers import CHAT, asking, image_block, with_tools
from tests.support.models import Call, Say
from tests.support.programs import ROOT


def export(job, folder):
    return CliRunner().invoke(command, [str(job), "--format", "atif", "-o", str(folder)])


def read(job, folder):
    result = export(job, folder)
    assert result.exit_code == 0, result.output
    return [atif.Trajectory.model_validate_json(it.read_bytes()) for it in sorted(folder.glob("*.json"))]


@pytest.fixture
def exported(tmp_path):
    async def exported(template, agent):
        await template().run(agent, LocalRuntime(template.env), store=tmp_path / "job")
        (trajectory,) = read(tmp_path / "job", tmp_path / "out")
        return trajectory

    return exported


def said(trajectory):
    return [(step.source, step.message) for step in trajectory.steps]


async def done(run):
    run.trace.content = "done"


async def test_a_plain_agents_answer_is_its_step(exported):
    trajectory = await exported(asking(), done)
    assert said(trajectory) == [("user", "Say done."), ("agent", "done")]
    assert (trajectory.schema_version, trajectory.extra["reward"]) == ("ATIF-v1.8", 1)


async def test_a_models_calls_have_their_results_usage_and_tokens(exported):
    calls = [Call("add", {"a": 1, "b": 2}), Call("explode"), Call("add", "{broken")]
    options = {"system_prompt": "Be brief.", "completion_kwargs": {"return_token_ids": True}}
    with CHAT.serving([Say("Adding.", calls, reasoning="Hm."), "done"], **options) as (_, agent):
        trajectory = await exported(with_tools(), agent)
    assert said(trajectory) == [
        ("system", "Be brief."),
        ("user", "Say done."),
        ("agent", "Adding."),
        ("agent", "done"),
    ]
    *_, working, last = trajectory.steps
    results = working.observation.results
    assert [it.source_call_id for it in results] == [it.tool_call_id for it in working.tool_calls]
    assert (results[0].content, results[0].extra, results[1].extra) == ("3", None, {"is_error": True})
    assert [it.arguments for it in working.tool_calls] == [{"a": 1, "b": 2}, {}, {"malformed": "{broken"}]
    assert (working.reasoning_content, bytes(last.metrics.completion_token_ids)) == ("Hm.", b"done\n")
    total = working.metrics.prompt_tokens + last.metrics.prompt_tokens
    assert (trajectory.final_metrics.total_prompt_tokens, trajectory.agent.model_name) == (total, "qwen")
    assert "add" in [it["function"]["name"] for it in trajectory.agent.tool_definitions]


async def test_a_branchs_inherited_turns_are_copied_context(tmp_path):
    usage, template = Usage(prompt_tokens=5), asking()
    script = [AgentStep(tool_calls=[call("none")], usage=usage), AgentStep(content="done", usage=usage)]

    async def parent(run):
        await FakeAgent(script, max_steps=1)(run)
        await (await run.snapshot()).run(FakeAgent(script), store=tmp_path / "job")

    (first,) = (await template().run(parent, lambda task: LocalRuntime(asking().env)(task))).runs
    (branch,) = read(tmp_path / "job", tmp_path / "out")
    turns = [(it.is_copied_context, it.metrics is None) for it in branch.steps if it.source == "agent"]
    assert turns == [(True, True), (None, False)]
    assert (branch.final_metrics.total_prompt_tokens, branch.extra["parent"]["trace_id"]) == (
        5,
        first.trace_id,
    )


async def test_images_are_files_beside_the_trajectory(exported, tmp_path):
    prompt = [{"role": "user", "content": [image := image_block(colour="blue"), image_block(kind="BMP")]}]

    @with_tools().env.template()
    async def look():
        yield (yield prompt) == "done"

    trajectory = await exported(look, FakeAgent([call("photo"), "done"]))
    (shown, unfit), (taken,) = trajectory.steps[0].message, trajectory.steps[1].observation.results[0].content
    assert (tmp_path / "out" / shown.source.path).read_bytes() == base64.b64decode(image["data"])
    assert (tmp_path / "out" / taken.source.path).read_bytes().startswith(b"\x89PNG")
    assert "image/bmp" in unfit.text


@pytest.mark.parametrize("agent", [done, FakeAgent(["done"] * 3)], ids=["plain", "model"])
async def test_a_fresh_turn_is_another_conversation_of_the_same_trajectory(exported, agent):
    @Environment("leading").template()
    async def lead():
        yield "one"
        yield Turn("two")
        yield Turn([{"role": "assistant", "content": "Hello."}, "three"], fresh=True)
        yield 1

    trajectory = await exported(lead, agent)
    assert [(it.extra["conversation"], it.message) for it in trajectory.steps] == [
        *((1, it) for it in ("one", "done", "two", "done")),
        *((2, it) for it in ("Hello.", "three", "done")),
    ]
    assert [it.message for it in trajectory.steps if it.is_copied_context] == ["Hello."]


async def test_an_ungraded_run_has_its_error_and_no_reward(exported):
    @Environment("broken").template()
    async def broken():
        raise OSError("no disk")
        yield

    trajectory = await exported(broken, done)
    assert (trajectory.extra["reward"], trajectory.extra["error"]["phase"]) == (None, "setup")
    assert said(trajectory) == [("system", "OSError: no disk")]


async def test_whatever_a_script_records_is_valid(exported):
    async def script(run):
        tool_call = ToolCall(name="measure", arguments={"x": float("nan")})
        run.record(ToolStep(call=tool_call, result=ToolResult(structuredContent={"y": 1})))
        sample = Sample(output_token_ids=[1], output_logprobs=[float("-inf")])
        run.record(AgentStep(content="half a pair: \ud800", sample=sample, ended_at="yesterday"))
        run.trace.content = "done"

    _, measured, spoken = (await exported(asking(), script)).steps
    assert (measured.tool_calls[0].function_name, measured.observation.results[0].content) == (
        "measure",
        '{"y": 1}',
    )
    assert (spoken.message, spoken.metrics.logprobs, spoken.timestamp) == ("half a pair: ?", None, None)


def test_a_job_of_the_first_release_is_exported(tmp_path):
    project = shutil.copytree(ROOT / "tests/jobs/release-0.1.0", tmp_path / "project")
    (job,) = (it.parent for it in project.rglob("*") if it.name == FILE)
    rewards = [it.extra["reward"] for it in read(job, tmp_path / "out")]
    assert sorted(rewards, key=str) == sorted((run.reward for run in Job.load(job).runs), key=str) != []


async def test_names_are_safe_and_only_an_earlier_export_is_replaced(tmp_path):
    ask, slugs = asking(), ["../../up", "/a/b", "a:b", "A:B", "日本語", "-x" * 200]
    tasks = [ask().model_copy(update={"slug": slug}) for slug in slugs]
    await Taskset("odd", tasks).run(done, ask.provider, store=(job := tmp_path / "job"))
    out = tmp_path / "deep/er/out"
    assert sorted(it.extra["slug"] for it in read(job, out)) == sorted(slugs)
    first, *_, last = files = sorted((tmp_path / "deep").rglob("*.json"))
    assert {it.parent for it in files} == {out} and len({it.name.lower() for it in files}) == len(slugs)
    assert "Replaced 6" in export(job, out).output

    first.unlink()
    last.write_text(mine := json.dumps({"schema_version": "ATIF-v1.8"}))
    refused = export(job, out)
    assert refused.exit_code == 2 and last.name in refused.output
    assert last.read_text() == mine and not first.exists()
    assert [export(job, it).exit_code for it in (last, "-")] == [2, 2]
