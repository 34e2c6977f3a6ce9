"""`hud eval --name`, and a job's name in place of its id."""

import os
from pathlib import Path

import pytest

from hud import Job, Taskset
from hud.eval.store import StoreError
from tests.jobs.support import EACH_ITS_OWN, host, refusal, report, rows
from tests.support.sums import adder

EVAL = ("eval", "env.py", "agents.py:Adder", "--runtime", "inline", "--limit", 2)


async def named(name, job_id=None, store=True):
    job = job_id and Job(job_id, name)
    return await Taskset(name, rows(1)).run(adder, EACH_ITS_OWN, job=job, store=store)


def test_a_name_is_shown_and_survives_a_resume_by_that_name(cli):
    first = report(cli(*EVAL, "--name", "first try", "--json", env={"BROKEN": "1"}), 1)
    assert (first["name"], first["errors"]) == ("first try", 1)
    resumed = report(cli("resume", "first try", "--errors", "--json"))
    assert (resumed["job_id"], resumed["name"], resumed["errors"]) == (first["job_id"], "first try", 0)
    assert cli("jobs").stdout.split("\t")[2] == "first try"
    summary = cli("jobs", "first try").stdout
    assert "Its name: first try\n" in summary and f"hud jobs {first['job_id']} --tasks\n" in summary
    assert len(cli("export", "first try").stdout.splitlines()) == 2
    assert "reward 0.5" in cli("trace", resumed["runs"][1]["slug"], "--job", "first try").stdout


@pytest.mark.parametrize(("name", "words"), [("", "be empty"), (" \t", "be empty"), ("latest", "began last")])
def test_a_name_that_could_not_be_used_is_refused(cli, name, words):
    assert words in refusal(cli(*EVAL, "--name", name))
    assert report(cli("jobs", "--json")) == []


def test_a_name_stays_text(cli):
    name = "~nobody-here/../[bold]\x1b[2J\n" + "x" * 300
    ran = cli(*EVAL, "--name", name)
    job = report(cli("jobs", name, "--json"))
    assert job["name"] == name and Path(job["path"]) == Path(os.environ["HUD_JOBS_DIR"], job["job_id"])
    for text in (ran.stdout, cli("jobs").stdout, cli("jobs", "compare", name, name, name).stdout):
        assert r"~nobody-here/../[bold]\x1b[2J" in text and "\x1b" not in text


async def test_a_name_that_several_jobs_have_is_refused_with_their_ids(cli):
    older, newer, _ = [await named(name) for name in ("twin", "twin", "single")]
    assert f"newest first: {newer.id}, {older.id}\n" in refusal(cli("jobs", "twin"))
    assert "did you mean 'single'?" in refusal(cli("jobs", "singel"))


async def test_ids_folders_and_latest_come_before_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    by_id, by_folder = await named("one", "abcd1234"), await named("two", store="out")
    jobs = {name: await named(name) for name in ("abcd1234", "abcd", "out", "latest", "abc", "last")}
    found = [Job.load(it).id for it in ("abcd1234", "abcd", "out", "latest", "abc")]
    assert found == [by_id.id, by_id.id, by_folder.id, jobs["last"].id, jobs["abc"].id]
    with pytest.raises(StoreError, match="no job 'last'"):
        Job.load(Path("last"))


async def test_the_viewer_opens_a_job_by_name_unless_that_is_a_folder(tmp_path):
    def address():
        with host("view", "runs", "--no-open", cwd=tmp_path) as viewer:
            return viewer.stdout.readline().strip()

    job = await named("runs")
    assert address().endswith(f"#/jobs/{job.id}")
    (tmp_path / "runs").mkdir()
    assert "?token=" in (of_folder := address()) and "#" not in of_folder
