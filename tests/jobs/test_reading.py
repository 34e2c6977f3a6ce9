"""`hud jobs`, `hud trace` and `hud export`, and jobs from other releases."""

import csv
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from hud import Job, Task, Taskset
from hud.eval.store import StoreError
from tests.jobs.support import EACH_ITS_OWN, host, query, refusal, report, rows
from tests.support.manual import save_samples
from tests.support.programs import HUD, ROOT, hud, succeed
from tests.support.results import Terminal
from tests.support.sums import adder, idle
from tests.support.waiting import eventually

FORMAT_1 = Path(__file__).parent / "format-1"
HOSTILE = "[bold]\x1b[2J\x9b[/]"

NEAR_MISS = """
    from hud import Environment
    env = Environment()

    @env.template()
    async def near():
        yield "Wait."
        first = {"name": "bash", "value": 1, "children": [{"name": "unit", "value": 0.5}]}
        yield {"score": 0.9999, "subscores": [first, {"name": "bash", "value": 0}]}

    tasks = [near()]
"""


@pytest.fixture
def old_job():
    """Written by release 0.1.0, and never to be written again: every later one must open it."""
    return Path(shutil.copytree(FORMAT_1, Path(os.environ["HUD_JOBS_DIR"]) / "old"))


def test_a_job_of_format_1_opens(old_job):
    job = Job.load(old_job)
    assert (job.name, job.status, job.missing) == ("fixture", "interrupted", 1)
    assert [(run.slug, run.reward) for run in job.runs] == [("passes", 1), ("retried", 0.5), ("breaks", None)]
    passes, retried, breaks = job.runs
    assert (
        passes.prompt == "draw 2"
        and passes.trace.content == "é\ud800"
        and passes.columns == {"level": "easy"}
    )
    assert passes.evaluation["subscores"][0]["name"] == "shape"
    step = passes.trace.steps[2]
    assert step.tokens == [1, 2] and step.extra["screen"].startswith("iVBOR") and step.extra["raw"] == b"\xff"
    assert retried.failed_attempts[0].error.fault == "infrastructure" and breaks.error.type == "KeyError"


async def test_a_newer_or_damaged_job_is_refused_and_the_others_are_still_listed(old_job):
    damaged = Path(shutil.copytree(old_job, old_job.with_name("damaged")))
    (damaged / "job.db").write_bytes(b"not a database" * 100)
    query(old_job, "PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99, which is newer"):
        Job.load(old_job)
    assert "upgrade hud-eval" in refusal(hud("resume", "old")) and "damaged" in refusal(
        hud("export", damaged)
    )
    await rows(1).run(adder, EACH_ITS_OWN, store=True)
    assert [job["status"] for job in report(hud("jobs", "--json"))] == [
        "completed",
        "unreadable",
        "unreadable",
    ]


async def test_jobs_are_listed_newest_first_with_their_denominators(old_job):
    job = await Taskset(HOSTILE, rows(2)).run(adder, EACH_ITS_OWN, store=True)
    new, old = (line.split("\t") for line in hud("jobs").stdout.splitlines())
    assert new[0] == job.id[:8] and new[2:5] == [r"[bold]\x1b[2J\x9b[/]", "adder", "completed"]
    assert old[4:] == ["interrupted", "0.750", "2/4", "1", "0.500", "-", "-", "1"]
    assert len(report(hud("jobs", "--json", "-n", 1))) == 1
    assert "hud resume old" in hud("jobs", "old").stdout

    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", 0) as shown:
        subprocess.run([*HUD, "jobs"], stdout=terminal, env={**os.environ, "COLUMNS": "160"}, check=True)
        os.close(terminal)
        text = b""
        with suppress(OSError):
            while chunk := shown.read(4096):
                text += chunk
    assert rb"[bold]\x1b[2J\x9b[/]" in text and b"\t" not in text


@pytest.mark.parametrize("columns", [80, 40])
def test_a_narrow_terminal_cuts_no_figure_of_a_job(old_job, columns):
    with Terminal(*HUD, "jobs", columns=columns) as terminal:
        assert terminal.finish() == 0
    assert re.search(r"0\.750 *2/4 *1 *0\.500 *1", "".join(terminal.screen))


def test_a_start_of_an_id_that_is_too_short_gets_the_ids_that_it_begins(old_job):
    job_id = Job.load(old_job).id
    message = refusal(hud("view", job_id[0], "--no-open"))
    assert "at least 4 characters" in message and job_id[:8] in message


def test_jobs_are_listed_by_their_projects_names_and_a_near_miss_is_not_rounded_to_1(write, tmp_path):
    (tmp_path / "sums.v2").mkdir()
    for file in ("sums.v2/env.py", "hard.py"):
        write(file, NEAR_MISS)
        hud("eval", file, "null", cwd=tmp_path)
    hud("eval", "sums.v2", "null", cwd=tmp_path)
    lines = [line.split("\t") for line in hud("jobs").stdout.splitlines()]
    assert [(it[2], it[5]) for it in lines] == [(name, "0.9999") for name in ("sums.v2", "hard", "sums.v2")]


def test_a_spreadsheet_has_every_subscore(write, tmp_path):
    hud("eval", write("env.py", NEAR_MISS), "null")
    (row,) = csv.DictReader(hud("export", "latest", "--format", "csv").stdout.splitlines())
    assert [row[f"subscores.{name}"] for name in ("bash", "bash/unit", "bash #2")] == ["1.0", "0.5", "0.0"]


async def test_two_jobs_are_compared():
    first, second = [await rows(3).run(agent, EACH_ITS_OWN, store=True) for agent in (idle, adder)]
    result = hud("jobs", "compare", first.id, second.id)
    assert result.returncode == 0 and "add2" in result.stdout


def test_a_comparison_says_when_the_environment_differs(cli, write, tmp_path):
    def evaluate(source="env.py"):
        return report(cli("eval", source, "null", "--limit", "1", "--runtime", "inline", "--json"))["job_id"]

    def changes(a, b):
        return report(cli("jobs", "compare", a, b, "--json"))["environment_changes"]

    first = evaluate()
    assert changes(first, evaluate(shutil.copy(tmp_path / "env.py", tmp_path / "other.py"))) == []
    write("other.py", (tmp_path / "env.py").read_text().replace("a % 3", "a % 4"))
    assert changes(first, evaluate("other.py")) == ["env.py", "other.py"]
    write("marking.py", "def mark(answer, right): return 1.0")
    assert "The environment differs (marking.py)" in cli("jobs", "compare", first, evaluate()).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["jobs", "nope"], "no job 'nope'"),
        (["jobs", "compare", "old"], "hud jobs compare A B"),
        (["resume", "."], "holds no job"),
        (["resume", "old"], "started from Python"),
        (["trace", "nope"], "no trace or slug 'nope'"),
        (["export", "old", "-o", "out.xlsx"], "--format"),
        (["export", "old", "-o", "nowhere/out.csv"], "can't write nowhere/out.csv"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_exits_2_with_one_message(old_job, tmp_path, arguments, words):
    assert words in refusal(hud(*arguments, cwd=tmp_path))


def test_a_trace_shows_its_steps_and_errors(old_job):
    passes, retried, _ = Job.load(old_job).runs
    text = hud("trace", passes.trace_id[:8]).stdout
    assert "passes: reward 1" in text and "user: draw 2" in text and "<image of 12 bytes>" in text
    assert "KeyError in grade (environment)" in hud("trace", "breaks", "--job", "old").stdout
    (failed,) = report(hud("trace", "retried", "--json"))["failed_attempts"]
    assert failed["trace_id"] == retried.failed_attempts[0].trace_id
    assert "a failed attempt" in hud("trace", failed["trace_id"]).stdout


async def test_a_trace_keeps_escapes_from_the_terminal_and_asks_which_of_a_group():
    async def agent(run):
        run.trace.content = HOSTILE + "x" * 5000

    job = await rows(1).run(agent, EACH_ITS_OWN, group=2, store=True)
    assert job.runs[1].trace_id in refusal(hud("trace", "add0"))
    short, full = (hud("trace", job.runs[0].trace_id, *flags).stdout for flags in ([], ["--full"]))
    assert "\x1b" not in short + full and "x" * 5000 in full and "x" * 5000 not in short


async def test_another_process_reads_a_running_rollouts_steps(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("STALL_FROM", "0")
    with host("eval", "env.py", "agents.py:Adder", "--runtime", "inline", "--task-ids", 1, cwd=tmp_path):
        text = await eventually(lambda: "carry the one" in (it := hud("trace", "add-e4ad4daa").stdout) and it)
        assert "still running" in text and report(hud("jobs", "latest", "--json"))["status"] == "running"
    assert "cut short" in hud("trace", "add-e4ad4daa").stdout


def test_json_lines_hold_all_of_each_rollout(old_job):
    result = hud("export", "old")
    passes, retried, breaks = map(json.loads, result.stdout.splitlines())
    assert (passes["reward"], retried["reward"], breaks["reward"]) == (1, 0.5, None)
    assert passes["answer"] == "é\ud800" and passes["steps"][2]["extra"]["screen"].startswith("iVBOR")
    assert breaks["error"]["phase"] == "grade" and "3 of its 4" in result.stderr
    assert '"steps"' not in hud("export", "old", "--no-steps").stdout
    assert "the job itself" in refusal(hud("export", "old", "--format", "csv", "-o", old_job / "job.db"))


async def test_text_stays_text_in_a_spreadsheet(old_job, tmp_path):
    guarded = ["=1+1", " @SUM(A1)", "+1", "-2", "\t=A1", "007", "1/2", "1e5", "12345678901234567", "'a"]
    plain = ["3", "0.5", 'é, "and"\nso', "3 apples"]

    async def agent(run):
        run.trace.content = run.prompt

    tasks = [Task(env="sums", id="mirror", args={"value": it}, columns={"n": -1}) for it in guarded + plain]
    await Taskset("t", tasks).run(agent, EACH_ITS_OWN, store=True)
    hud("export", "latest", "-o", tmp_path / "out.CSV")
    with (tmp_path / "out.CSV").open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [row["answer"] for row in table] == [f"'{text}" for text in guarded] + plain
    assert {(row["reward"], row["columns.n"]) for row in table} == {("1.0", "-1")}
    old = list(csv.DictReader(hud("export", "old", "--format", "csv").stdout.splitlines()))
    assert [(row["reward"], row["subscores.shape"]) for row in old] == [
        ("1.0", "1.0"),
        ("0.5", "0.5"),
        ("", ""),
    ]


def test_the_guides_sample_and_the_formats_query_run(tmp_path):
    for page in ("docs/reference/environments.md", "docs/reference/jobs.md"):
        save_samples(page, tmp_path)
    assert succeed(sys.executable, "stored.py", cwd=tmp_path).startswith("completed reward 1.000")
    sql = (ROOT / "docs/internals/job-format.md").read_text().split("```sql")[1].split("```")[0]
    assert {row[1:] for row in query(tmp_path / "jobs/first", sql)} == {(1, 1)}
