"""A project with a job that release 0.1.0 stored. Every later release must open and resume it.

It was made in /tmp/project by `hud eval tasks.jsonl openai_compatible --group 2`, with a scripted
`ChatServer` as the model and Docker for the gym, and interrupted in the last rollout. Never make it again or
edit its files: the job has their digests.
"""

import base64
import csv
import json
import shutil
from pathlib import Path

import pytest

from hud import Job, Taskset
from hud.agents.types import AgentStep, ToolStep
from hud.eval.training import advantages, token_samples, transcripts
from hud.types import Step
from tests.jobs.support import refusal, report
from tests.support.models import KEY, Call, ChatServer
from tests.support.programs import HUD, hud, succeed

PROJECT = Path(__file__).parent / "release-0.1.0"
ID = "afe5eed21ca7405280e35cb40cba58fe"
SLUGS = ["colour-24976d36", "colour-24976d36", "gym-051899f6", "gym-051899f6", "second-lamp"]
REWARDS = [1, 0, 0.5, 0.25, 1]
ANSWERS = ["red", "green", "Done.", "I can", "blue"]
ADVANTAGES = [0.5, -0.5, 0.125, -0.125, 0]
TRACE_IDS = [
    "0e8ee56d26134a7eb3da222727361488",
    "186b80a1893949cab61dc8b3c5cb2386",
    "b478845bb27043f09652a601fed4a2f6",
    "749ef71cfe694d59a4491e9e3b5e263b",
    "02f04d1c9f9748c09bb8c1dca9d14dd5",
]
GYM_ROW = {
    "prompt": "Add lines to /note until it has four.",
    "gym": {"image_or_build_context": {"path": "/tmp/project/gym"}, "location": "local"},
    "setup": [{"function": "prepare", "args": ["one\n"]}],
    "evaluate": [{"function": "lines", "args": [4]}],
}
RED, BLUE = (base64.b64encode((PROJECT / f"lamp{it}.png").read_bytes()).decode() for it in (1, 2))


@pytest.fixture
def project(tmp_path, monkeypatch):
    copy = Path(shutil.copytree(PROJECT, tmp_path / "project"))
    monkeypatch.setenv("HUD_JOBS_DIR", str(copy / "jobs"))
    return copy


@pytest.fixture
def job(project):
    return Job.load(project / "jobs" / ID)


def as_far_as(expected, found):
    """`found` without the keys that `expected` lacks, since a later release may add some."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: as_far_as(expected[key], found[key]) for key in expected if key in found}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found


def rollout(name, row, prompt, tools, call, result, answer, score, usages, reasoning=None, **end):
    """The steps of a rollout in which the model calls one tool and then answers."""

    def message(role, text):
        return [{"role": role, "content": {"type": "text", "text": text}}]

    def task(phase, arguments, result):
        return {"phase": phase, "name": name, "arguments": arguments, "result": result}

    def turn(usage, **fields):
        usage = dict(zip(("prompt_tokens", "completion_tokens", "cost_usd"), usage, strict=True))
        usage |= {"cost_usd": pytest.approx(usage["cost_usd"]), "llm_call_count": 1}
        return {"source": "agent", "model": "policy", "usage": usage, "stop_reason": None, **fields}

    call, tools = {"id": "call_0_0", **call}, {"tools": [{"name": it} for it in tools]}
    calling = {"content": None, "reasoning": reasoning, "tool_calls": [call], "done": False}
    steps = [
        {"source": "task", "task_call": task("setup", row, {"prompt": prompt})},
        {"source": "user", "messages": message("user", prompt)},
        {"source": "system", "messages": message("system", "Be brief."), "extra": tools},
        turn(usages[0], **calling, finish_reason="tool_calls"),
        {"source": "tool", "call": call, "result": {"call_id": "call_0_0", "isError": False, **result}},
        turn(usages[1], content=answer, tool_calls=[], done=True, finish_reason="stop") | end,
        {"source": "task", "task_call": task("evaluate", {"answer": answer}, {"score": score})},
    ]
    return [{"step_id": number, "error": None, **step} for number, step in enumerate(steps, 1)]


def lamp(number, right, picture, answer, score, last_usage):
    row, prompt = {"lamp": number, "right": right}, f"What colour is lamp {number}?"
    call = {"name": "screenshot", "arguments": {"lamp": number}}
    result = {"content": [{"type": "image", "data": picture, "mimeType": "image/png"}]}
    usages = [(58, 22, 0.102), last_usage]
    return rollout("colour", row, prompt, ["screenshot"], call, result, answer, score, usages, "Look first.")


def gym(command, output, answer, score, usages, is_error=False, **end):
    call = {"name": "bash", "arguments": {"command": command}}
    result = {"content": [{"type": "text", "text": output}], "isError": is_error}
    prompt = GYM_ROW["prompt"]
    return rollout("gym", GYM_ROW, prompt, ["bash", "edit"], call, result, answer, score, usages, **end)


STEPS = [
    lamp(1, "red", RED, "red", 1, (340, 4, 0.348)),
    lamp(1, "red", RED, "green", 0, (340, 6, 0.352)),
    gym("echo two >> /note; cat /note", "one\ntwo", "Done.", 0.5, [(73, 48, 0.169), (146, 6, 0.158)]),
    gym(
        "cat /missing",
        "cat: /missing: No such file or directory\nExit code 1",
        "I can",
        0.25,
        [(73, 32, 0.137), (182, 6, 0.194)],
        is_error=True,
        finish_reason="length",
        stop_reason="length",
    ),
    lamp(2, "blue", BLUE, "blue", 1, (344, 5, 0.354)),
]


def exported(*options):
    return [json.loads(line) for line in succeed(*HUD, "export", ID, *options).splitlines()]


def test_its_runs_are_all_there(job):
    assert (job.id, job.name, job.group, job.status, job.missing) == (ID, "project", 2, "interrupted", 1)
    found = [(run.slug, run.trace_id, run.reward, run.trace.content) for run in job.runs]
    assert found == list(zip(SLUGS, TRACE_IDS, REWARDS, ANSWERS, strict=True))
    assert [run.trace.stop_reason for run in job.runs] == ["done", "done", "done", "length", "done"]
    assert {(run.job_id, run.trace.status, run.error) for run in job.runs} == {(ID, "completed", None)}
    usages = [(run.usage.prompt_tokens, run.usage.completion_tokens) for run in job.runs]
    assert usages == [(398, 26), (398, 28), (219, 54), (255, 38), (402, 27)]
    assert (job.reward, job.summary.usage.cost_usd) == pytest.approx((0.55, 2.018))
    first = job.runs[0]
    assert (first.task_id, first.args) == ("colour", {"lamp": 1, "right": "red"})
    assert (first.prompt, first.columns) == ("What colour is lamp 1?", {"level": "easy"})
    assert (first.group_id, first.evaluation) == ("d75e113cb6794c488b80b7346be72815", {"score": 1})
    assert first.timings["agent"] == 0.4466258510000216


def test_each_step_has_its_class_and_content(job):
    for run, expected in zip(job.runs, STEPS, strict=True):
        assert list(map(type, run.trace.steps)) == [Step, Step, Step, AgentStep, ToolStep, AgentStep, Step]
        assert as_far_as(expected, [step.model_dump() for step in run.trace.steps]) == expected


def test_the_screenshots_come_from_the_jobs_own_blobs(project):
    for picture in project.glob("*.png"):
        picture.unlink()
    runs = Job.load(ID).runs
    found = [base64.b64decode(runs[it].trace.steps[4].result.content[0].data) for it in (0, 1, 4)]
    assert found == [(PROJECT / f"lamp{it}.png").read_bytes() for it in (1, 1, 2)]


def test_the_gyms_row_is_kept_and_the_same_rows_still_get_the_same_slugs(job, project):
    assert (job.runs[2].task_id, job.runs[2].args, job.runs[2].prompt) == ("gym", GYM_ROW, GYM_ROW["prompt"])
    assert [task.slug for task in Taskset.from_file(project / "tasks.jsonl")] == SLUGS[::2]


def test_it_can_be_trained_on(job):
    """The server's token ids were the bytes of its chat template, and a log-probability was -id / 100."""
    samples = token_samples(job.runs)
    assert advantages(job.runs) == [it.advantage for it in samples] == ADVANTAGES
    assert [(it.trace_id, it.parts) for it in samples] == [(it, 1) for it in TRACE_IDS]
    assert [len(it.token_ids) for it in samples] == [344, 346, 152, 188, 349]
    assert bytes(samples[2].token_ids) == (
        b"<system>Be brief.\n<user>Add lines to /note until it has four.\n"
        b'<assistant>bash{"command": "echo two >> /note; cat /note"}\n<tool>one\ntwo\n<assistant>Done.\n'
    )
    assert samples[2].loss_mask == [0] * 73 + [1] * 48 + [0] * 25 + [1] * 6
    for sample in samples:
        pairs = zip(sample.token_ids, sample.loss_mask, strict=True)
        assert sample.logprobs == [-token / 100 * is_written for token, is_written in pairs]
    assert [it["messages"][-1]["content"] for it in transcripts(job.runs, min_reward=1)] == ["red", "blue"]


def test_hud_jobs_lists_it(project):
    (line,) = succeed(*HUD, "jobs").splitlines()
    cells = line.split("\t")
    assert cells[0] == "afe5eed2"
    assert cells[2:7] == ["project", "OpenAIChatAgent (policy)", "interrupted", "0.550", "5/6"]
    summary = report(hud("jobs", ID, "--json"))
    assert [(run["slug"], run["reward"]) for run in summary["runs"]] == list(zip(SLUGS, REWARDS, strict=True))
    # The rollout that was cut short is on the bill too.
    expected = {"prompt_tokens": 1730, "completion_tokens": 195, "cost_usd": pytest.approx(2.12)}
    assert as_far_as(expected, summary["usage"]) == expected


@pytest.mark.parametrize(
    ("trace", "parts"),
    [
        ("0e8ee56d", ["colour-24976d36: reward 1", "reasoning: Look first.", "<image of 73 bytes, 4x3>"]),
        ("749ef71c", ["gym-051899f6: reward 0.25", "tool: bash failed", "cat: /missing: No such file"]),
        ("0abfdaa7", ["second-lamp", "cut short", "<image of 77 bytes, 4x3>"]),
    ],
)
def test_hud_trace_shows_its_rollouts(project, trace, parts):
    text = succeed(*HUD, "trace", trace)
    assert [part for part in parts if part not in text] == [], text


def test_hud_export_writes_all_of_it(job):
    records = exported()
    expected = [
        {"slug": slug, "reward": reward, "answer": answer, "steps": steps}
        for slug, reward, answer, steps in zip(SLUGS, REWARDS, ANSWERS, STEPS, strict=True)
    ]
    assert as_far_as(expected, records) == expected
    table = csv.DictReader(succeed(*HUD, "export", ID, "--format", "csv").splitlines())
    assert [(float(row["reward"]), row["answer"]) for row in table] == list(
        zip(REWARDS, ANSWERS, strict=True)
    )
    samples = exported("--format", "tokens")
    assert [it["advantage"] for it in samples] == ADVANTAGES
    assert [it["token_ids"] for it in samples] == [it.token_ids for it in token_samples(job.runs)]
    assert exported("--format", "chat", "--min-reward", 1) == transcripts(job.runs, min_reward=1)


def test_hud_resume_runs_only_the_unfinished_rollout_with_the_saved_config(project):
    with ChatServer([Call("screenshot", {"lamp": 2}), "grey"]) as server:
        report(hud("resume", ID, "-c", f"base_url={server.url}", "-c", f"api_key={KEY}", "--json"))
    assert [(it.model, it.system, it.prompt, len(it.images)) for it in server.requests] == [
        ("policy", "Be brief.", "What colour is lamp 2?", images) for images in (0, 1)
    ]
    job = Job.load(ID)
    assert (job.status, [run.reward for run in job.runs]) == ("completed", [*REWARDS, 0])
    assert [run.trace_id for run in job.runs[:5]] == TRACE_IDS
    assert [it.advantage for it in token_samples(job.runs)] == [*ADVANTAGES[:4], 0.5, -0.5]
    expected = [*STEPS, lamp(2, "blue", BLUE, "grey", 0, (344, 5, 0.354))]
    expected[5][3]["reasoning"] = None
    assert as_far_as(expected, [[it.model_dump() for it in run.trace.steps] for run in job.runs]) == expected


@pytest.mark.parametrize(
    ("file", "words"), [("env.py", "the environment has changed"), ("gym/hud_controller.py", "the gym has")]
)
def test_its_digests_still_keep_a_changed_grader_out(project, file, words):
    (project / file).write_text((project / file).read_text() + "\nCHANGED = True\n")
    with ChatServer() as server:
        assert words in refusal(hud("resume", ID, "-c", f"base_url={server.url}", "-c", f"api_key={KEY}"))
