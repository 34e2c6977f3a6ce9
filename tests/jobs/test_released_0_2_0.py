"""A project with a job that release 0.2.0 stored. Every later release must open, resume and regrade it.

It was made in /tmp/notes by `hud eval env.py openai_compatible --group 2 --keep-files --name "first try"`,
with a scripted `ChatServer` as the model, and interrupted in the last rollout. Never make it again or edit
its files: the job has their digests.
"""

import json
import shutil
from pathlib import Path

import pytest

from hud import Job
from hud.eval.training import token_samples
from tests.capabilities.workspaces import isolated  # noqa: F401
from tests.jobs.support import query, report
from tests.support.models import KEY, Call, ChatServer
from tests.support.programs import HUD, hud, succeed

PROJECT = Path(__file__).parent / "release-0.2.0"
ID = "ca10db0224524063bf13c2443c8edacd"
RUNS = [
    ("append-de31e4fe", "55ccc3fa757147ac9e85065427d9c4c0", 1, "2"),
    ("append-de31e4fe", "bcf5a96f9b3c461a89faf31047cad5b3", 0.25, "2"),
    ("append-a638cf73", "64aedf32de5741338f6680f27268eb3a", None, "A few"),
]
SYSTEM = "Be brief. " * 24  # Long enough for the prompts to be shared.


@pytest.fixture
def project(tmp_path, monkeypatch):
    copy = Path(shutil.copytree(PROJECT, tmp_path / "project"))
    monkeypatch.setenv("HUD_JOBS_DIR", str(copy / "jobs"))
    return copy


def described(runs):
    return [(run.slug, run.trace_id, run.reward, run.trace.content) for run in runs]


def conversation(asked, written, answer):
    """A rollout's token ids, which are the bytes of the server's chat template."""
    return (
        f"<system>{SYSTEM}\n<user>Add the line {asked} to note.\n"
        f'<assistant>bash{{"command": "echo {written} >> note"}}\n<tool>(no output)\n<assistant>Added.\n'
        f"<user>How many lines has it now?\n<assistant>{answer}\n"
    ).encode()


def test_its_runs_turns_and_error_are_all_there(project):
    job = Job.load(ID)
    assert (job.name, job.group, job.status, job.missing) == ("first try", 2, "interrupted", 1)
    assert described(job.runs) == RUNS
    error = job.runs[2].error
    assert (error.phase, error.fault, error.type) == ("grade", "environment", "ValueError")
    assert error.after_agent
    calls = [step.task_call for step in job.runs[0].trace.steps if step.source == "task"]
    assert [(it.phase, it.arguments) for it in calls] == [
        ("setup", {"word": "two"}),
        ("turn", {"answer": "Added."}),
        ("evaluate", {"answer": "2"}),
    ]
    assert calls[1].result["next_turn"]["prompt"] == "How many lines has it now?"


def test_hud_export_gives_the_whole_of_its_shared_prompts(project):
    prefixes = "SELECT json_extract(step, '$.sample.prompt_prefix') AS it FROM steps WHERE attempt = 1"
    assert query(project / "jobs" / ID, f"{prefixes} AND it NOT NULL") == [("[4,292]",), ("[6,357]",)]
    lines = succeed(*HUD, "export", "first try", "--format", "tokens").splitlines()
    samples = list(map(json.loads, lines))
    assert [(bytes(it["token_ids"]), it["advantage"]) for it in samples] == [
        (conversation("two", "two", "2"), 0.375),
        (conversation("two", "too", "2"), -0.375),
    ]
    for sample in samples:
        assert sample["loss_mask"] == [0] * 292 + [1] * 36 + [0] * 29 + [1] * 7 + [0] * 44 + [1] * 2
        pairs = zip(sample["token_ids"], sample["loss_mask"], strict=True)
        assert sample["logprobs"] == [-token / 100 * is_written for token, is_written in pairs]


def test_hud_resume_runs_only_the_unfinished_rollout_and_keeps_its_files(project):
    with ChatServer(first=[Call("bash", {"command": "echo three >> note"}), "Added.", "2"]) as server:
        report(hud("resume", ID, "-c", f"base_url={server.url}", "-c", f"api_key={KEY}", "--json"), code=1)
    assert [(it.model, it.system) for it in server.requests] == [("policy", SYSTEM)] * 3
    job = Job.load(ID)
    assert (job.status, described(job.runs[:3]), job.runs[3].reward) == ("completed", RUNS, 1)
    assert sum("saved_files" in step.extra for step in job.runs[3].trace.steps) == 2
    # The rollout that broke its grader is the worst of its group.
    assert [(bytes(it.token_ids), it.advantage) for it in token_samples(job.runs)[2:]] == [
        (conversation("three", "three", "A few"), -0.5),
        (conversation("three", "three", "2"), 0.5),
    ]


def test_hud_regrade_scores_its_kept_files_with_a_mended_grader(project, isolated):  # noqa: F811
    source = project / "env.py"
    source.write_text(source.read_text().replace("int(answer) == 2", "answer == '2'"))
    (project / "seed/note").chmod(0o644)  # The job has its mode, which git leaves to the umask.
    regraded = hud("regrade", ID, "--json", umask=0o022)
    assert [run["reward"] for run in json.loads(regraded.stdout)["runs"]] == [1, 0.25, 0.75], regraded.stderr
