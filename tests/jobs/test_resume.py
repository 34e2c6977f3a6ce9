"""`hud resume`, after everything that can end a job."""

import collections
import ctypes
import os
import random
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from hud import Job
from hud.eval.store import StoreError
from tests.jobs.support import everything_in, host, query, refusal, report
from tests.support.programs import succeed
from tests.support.waiting import eventually, is_running

EVAL = ("eval", "env.py", "agents.py:Adder", "--json")
INLINE = (*EVAL, "--runtime", "inline")
TOTALS = ("job_id", "status", "total", "graded", "errors", "reward", "ci95", "pass_at_k", "runs")
_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1


def saved():
    try:
        return Job.load("latest").runs
    except StoreError as error:
        assert "no job" in str(error)
        return []


def obey_permissions():
    """Root ignores a folder's mode, unless it gives that power up."""
    if os.geteuid() == 0 and sys.platform == "linux":
        assert ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0) == 0


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The slugs and trace ids that the agent was called with."""
    monkeypatch.setenv("CALLS", str(file := tmp_path / "calls"))
    file.touch()
    return lambda: [tuple(line.split()) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_a_job_ended_after_3_of_10_is_finished_without_repeats(
    cli, calls, tmp_path, monkeypatch, number
):
    monkeypatch.setenv("STALL_FROM", "3")
    with host(*EVAL, cwd=tmp_path) as process:
        before = await eventually(lambda: len(calls()) == 10 and len(runs := saved()) == 3 and runs)
        assert "already running" in refusal(cli("resume", "latest"))
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        stderr = process.communicate()[1]
    await eventually(lambda: not any(is_running(child.pid) for child in children), seconds=5)
    if number == signal.SIGINT:
        assert process.returncode == 130 and f"hud resume {before[0].job_id}" in stderr
    assert (Job.load("latest").status, len(saved())) == ("interrupted", 3) and len(children) >= 7

    monkeypatch.delenv("STALL_FROM")
    job = report(cli("resume", before[0].job_id, "--json", cwd="/"))
    assert (job["status"], job["total"], job["graded"], len(calls())) == ("completed", 10, 10, 17)
    assert [run["trace_id"] for run in job["runs"][:3]] == [run.trace_id for run in before]
    assert report(cli("resume", "latest", "--json")) == job and len(calls()) == 17


@pytest.mark.parametrize(
    ("seed", "runtime", "kills"),
    [
        (0, "inline", 4),
        *(pytest.param(*it, 12, marks=pytest.mark.slow) for it in [(1, "inline"), (2, "local")]),
    ],
)
async def test_a_host_killed_at_random_moments_ends_with_each_rollout_once(
    cli, calls, tmp_path, monkeypatch, seed, runtime, kills
):
    chance, tasks, width = random.Random(seed), 15 * kills, 4
    for name, value in {"TASKS": tasks, "BROKEN": 5, "THINK": 0.02, "WORDY": 3000}.items():
        monkeypatch.setenv(name, str(value))
    command, kept = (*EVAL, "--runtime", runtime, "--group", 2, "--max-concurrent", width), set()
    for _ in range(kills):
        target = len(calls()) + chance.randint(1, 12)
        with host(*command, cwd=tmp_path):
            await eventually(lambda target=target: len(calls()) >= target)
            time.sleep(chance.uniform(0, 0.03))
        now = {run.trace_id for run in saved()}
        assert now >= kept and Job.load("latest").missing
        command, kept = ("resume", "latest", "--json"), now

    live = report(cli(*command), code=1)
    assert set(collections.Counter(run["slug"] for run in live["runs"]).values()) == {2}
    assert (live["total"], live["errors"]) == (2 * tasks, 2) and kept <= {
        it["trace_id"] for it in live["runs"]
    }
    assert live["reward"] == pytest.approx(sum(1 / (1 + a % 3) for a in range(tasks) if a != 5) / (tasks - 1))
    assert len(calls()) <= 2 * tasks + kills * width
    stored = report(cli("jobs", "latest", "--json"))
    assert [stored[key] for key in TOTALS] == [live[key] for key in TOTALS]
    assert query(Job.load("latest").path, "PRAGMA integrity_check") == [("ok",)]


def test_errors_reruns_only_the_ungraded_and_keeps_their_attempts(cli, calls):
    first = report(cli(*INLINE, env={"BROKEN": "2 7"}), code=1)
    assert report(cli("resume", "latest", "--json"), code=1)["runs"] == first["runs"] and len(calls()) == 10
    second = report(cli("resume", "latest", "--errors", "--json"))
    assert (second["total"], second["graded"], len(calls())) == (10, 10, 12)
    failed = [attempt.trace_id for run in saved() for attempt in run.failed_attempts]
    assert failed == [first["runs"][index]["trace_id"] for index in (2, 7)]


def test_a_second_chance_after_a_wrong_answer_broke_the_grader_is_shown_beside_the_mean(cli, write):
    write(
        "careless.py",
        """
        import itertools
        from hud import Environment

        env, calls = Environment("careless"), itertools.count()

        @env.template()
        async def add():
            yield int((yield "3 + 4?")) == 7

        async def half(run):
            run.trace.content = ["7", "no idea"][next(calls) % 2]

        tasks = [add()]
        """,
    )
    first = cli("eval", "careless.py", "careless.py:half", "--group", "4", "--runtime", "inline")
    assert "0.500 with errors as zero" in first.stdout and "second chance" not in first.stdout
    resumed = cli("resume", "latest", "--errors")
    assert "inflates the mean" in resumed.stderr
    for text in (resumed.stdout, cli("jobs", "latest").stdout):
        assert "Given a second chance: 2 runs; first tries score 0.500 with errors as zero" in text


def test_a_changed_environment_or_model_is_refused_unless_forced(cli, write):
    cli(*INLINE, "-m", "small", env={"BROKEN": "2"})
    write("notes.py", "unrelated = True")
    assert "was Adder (small), and is now Adder (large)" in refusal(
        cli("resume", "latest", "--errors", "-c", "model=large")
    )
    write("marking.py", "def mark(answer, right): return 0.75")
    message = refusal(cli("resume", "latest", "--errors"))
    assert "(marking.py), at " in message and "start a new job, or pass --force" in message
    assert report(cli("resume", "latest", "--errors", "--force", "--json"))["runs"][2]["reward"] == 0.25


def test_a_job_from_python_is_resumed_once_its_agent_is_named(cli, write):
    script = """
        import asyncio, agents, hud
        rows = hud.Taskset.from_file("env.py").filter("add-e4ad4daa")
        asyncio.run(rows.run(agents.Adder(), hud.SubprocessRuntime("env.py"), store=True))
    """
    succeed(sys.executable, file := write("run.py", script), cwd=file.parent, env={"BROKEN": "1"})
    assert "--agent" in refusal(cli("resume", "latest", "--errors"))
    assert (
        report(cli("resume", "latest", "--errors", "--agent", "agents.py:Adder", "--json"))["reward"] == 0.5
    )


def test_a_project_is_resumed_after_it_has_moved(cli, tmp_path):
    project, here = tmp_path / "project", {"HUD_JOBS_DIR": ""}
    shutil.copytree(tmp_path, project, ignore=shutil.ignore_patterns("project"))
    cli(*INLINE, cwd=project, env=here | {"BROKEN": "2"})
    moved = project.rename(tmp_path / "moved")
    assert report(cli("resume", "latest", "--errors", "--json", cwd=moved, env=here))["graded"] == 10


def test_a_refused_key_stops_the_job_is_not_saved_and_must_be_given_again(cli):
    result = cli(*INLINE, "-c", "api_key=sk-revoked", "--max-concurrent", 2, env={"TASKS": "40"})
    job = report(result, code=1)
    assert (job["status"], job["reward"], job["graded"]) == ("stopped", None, 0) and job["missing"] > 20
    assert "401" in job["stop_reason"] and f"hud resume {job['job_id']} --errors" in result.stderr
    assert b"sk-revoked" not in everything_in(Path(job["path"]))
    assert "-c api_key=" in refusal(cli("resume", "latest", "--errors"))
    job = report(cli("resume", "latest", "--errors", "-c", "api_key=sk-renewed", "--json"))
    assert (job["status"], job["graded"], job["stop_reason"]) == ("completed", 40, None)


@pytest.mark.parametrize("words", [500, 40_000], ids=["the database", "a blob"])
def test_a_disk_that_fills_stops_the_job_and_what_was_saved_opens(cli, calls, words):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    result = cli(
        *INLINE, "--max-concurrent", 1, env={"TASKS": "60", "WORDY": str(words)}, preexec_fn=limit_files
    )
    job = report(result, code=1)
    assert "the job can't be saved in" in result.stderr and "Traceback" not in result.stderr
    assert job["status"] == "stopped" and 2 <= job["total"] == len(saved()) == len(calls()) - 1 < 59
    assert report(cli("resume", "latest", "--json"))["graded"] == 60


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_a_read_only_job_opens_but_is_not_run(cli, calls, tmp_path, monkeypatch, number):
    monkeypatch.setenv("STALL_FROM", "3")
    with host(*INLINE, "--max-concurrent", 1, cwd=tmp_path) as process:
        await eventually(lambda: len(calls()) == 4)
        process.send_signal(number)
        process.wait()
    (folder,) = (jobs := Path(os.environ["HUD_JOBS_DIR"])).iterdir()
    (folder / "job.db-shm").unlink(missing_ok=True)
    assert (folder / "job.db-wal").exists() == (number == signal.SIGKILL)
    for path in (jobs, folder, *folder.iterdir()):
        path.chmod(0o555)
    assert report(cli("jobs", "latest", "--json", preexec_fn=obey_permissions))["graded"] == 3
    for command in (["resume", "latest"], INLINE):
        message = refusal(cli(*command, preexec_fn=obey_permissions))
        assert "can't be saved in" in message and "Permission denied" in message
    assert len(calls()) == 4
