"""A job's rewards come from one environment and one working agent, or it says otherwise."""

import asyncio
import json
import shutil

from hud import Job, SubprocessRuntime, Taskset
from tests.jobs.support import everything_in, refusal, report
from tests.support.sums import adder

EVAL = ("eval", "env.py", "agents.py:Adder", "--json")
KEYED = """
    import os
    async def agent(run):
        os.environ["MODEL_API_KEY"]
        run.trace.content = str(run.args["a"] + 1)
"""


def test_an_agent_that_always_crashes_stops_the_job_and_its_zeros_can_be_replaced(cli, write):
    write("keyed.py", KEYED)
    arguments = "eval", "env.py", "keyed.py:agent", "--json", "--runtime", "inline", "--max-concurrent", 1
    result = cli(*arguments, env={"TASKS": "40"})
    stopped = report(result, 1)
    assert stopped["status"] == "stopped" and stopped["reward"] == 0 and "--agent-errors" in result.stderr
    job = report(cli("resume", "latest", "--agent-errors", "--json", env={"MODEL_API_KEY": "sk-hunter2"}))
    assert job["total"] == 40 and all(run["reward"] > 0 for run in job["runs"])
    assert sum(len(run.failed_attempts) for run in Job.load("latest").runs) == stopped["total"]
    assert report(cli("jobs", "--json"))[0]["graded"] == 40


def test_a_resume_without_the_jobs_api_key_is_refused(cli):
    report(cli(*EVAL, "--limit", 2, env={"BROKEN": "1", "MODEL_API_KEY": "sk-hunter2"}), 1)
    assert "MODEL_API_KEY was set" in refusal(cli("resume", "latest", "--errors"))


async def test_an_edit_to_the_environment_stops_a_running_job(cli, write, tmp_path):
    async def agent(run):
        write("marking.py", "def mark(answer, right): return 0.0  # edited")
        await asyncio.sleep(0.15)
        await adder(run)

    source = tmp_path / "env.py"
    job = await Taskset.from_file(source).run(agent, SubprocessRuntime(source), max_concurrent=1, store=True)
    assert (job.status, len(job.runs)) == ("stopped", 1) and "marking.py changed" in job.stop_reason


def test_a_copied_project_resumes_on_its_own_files_and_a_forced_mix_is_marked(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("HUD_JOBS_DIR")
    assert report(cli(*EVAL, "--limit", 2, env={"BROKEN": "1"}), 1)["mixed"] is False
    copy = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"))
    (copy / "marking.py").write_text("def mark(answer, right): return 0.5")
    assert str(copy) in refusal(cli("resume", "latest", "--errors", cwd=copy))
    job = report(cli("resume", "latest", "--errors", "--force", "--json", cwd=copy))
    assert job["runs"][1]["reward"] == 0.25 and job["mixed"] is True
    assert "more than one version" in cli("jobs", "latest", cwd=copy).stdout


def test_a_row_is_not_restored_with_another_secret(cli, write):
    write("rows.jsonl", json.dumps({"env": "sums", "id": "add", "args": {"a": 1}, "slug": "banana"}))
    report(
        cli("eval", "rows.jsonl", "agents.py:Adder", "--json", env={"BROKEN": "1", "DB_PASSWORD": "banana"}),
        1,
    )
    message = refusal(cli("resume", "latest", "--errors", env={"DB_PASSWORD": "rotated99"}))
    assert "DB_PASSWORD, which has changed" in message and "rotated99" not in message
    assert report(cli("resume", "latest", "--errors", "--json", env={"DB_PASSWORD": "banana"}))["graded"] == 1


def test_a_key_in_a_urls_query_is_not_saved(cli):
    job = report(cli(*EVAL, "--limit", 1, "-m", "http://localhost/?v=1&key=qsSECRET999"))
    assert b"qsSECRET999" not in everything_in(Job.load(job["job_id"]).path)


def test_a_thread_that_the_environment_starts_does_not_keep_the_command(cli, tmp_path):
    with (tmp_path / "env.py").open("a") as source:
        source.write("import threading\nthreading.Thread(target=threading.Event().wait).start()")
    assert report(cli(*EVAL, "--limit", 1, timeout=60))["graded"] == 1


def test_an_export_replaces_only_an_earlier_one(cli, write):
    report(cli(*EVAL, "--limit", 1))
    tasks = write("tasks.csv", "a\n1\n")
    assert "not an earlier export" in refusal(cli("export", "latest", "-o", tasks))
    assert tasks.read_text() == "a\n1\n"
    assert [cli("export", "latest", "-o", name).returncode for name in ("a.csv", "a.jsonl") * 2] == [0] * 4
