"""The viewer's numbers are the command line's, however it came by them."""

import asyncio
import json
import shutil

import pytest

from hud import Job, LocalRuntime, Task, Taskset
from hud.agents import InfrastructureError
from tests.jobs.support import EACH_ITS_OWN, everything_in, query, rows
from tests.support.programs import ROOT, hud
from tests.support.sums import adder, sums
from tests.viewer import scenes


def printed(*arguments):
    return json.loads(hud("jobs", *arguments, "--json").stdout)


def assert_agrees(figures, report):
    assert figures["mean"] == {name: report[name] for name in figures["mean"]}
    assert figures["usage"] == pytest.approx(report["usage"])
    assert {str(it.pop("k")): it for it in figures["pass_rates"]} == report["pass_rates"]
    assert (figures["groups"], figures["flat_groups"]) == (report["groups"], len(report["flat_groups"]))
    parts = {it["name"]: {part.pop("label"): part for part in it["parts"]} for it in figures["breakdowns"]}
    assert parts == {**report["by_column"], "subscore": report["by_subscore"]}
    assert [(it["type"], it["runs"]) for it in figures["causes"]] == [
        (it["type"], it["runs"]) for it in report["causes"]
    ]
    assert sum(it["count"] for it in figures["histogram"]) == report["graded"]


def matching(grid):
    return [(it["slug"], cell["reward"]) for it in grid["lines"] for cell in it["cells"] if cell["matches"]]


async def test_a_job_and_a_comparison_have_the_command_lines_numbers(viewer):
    a, b = await scenes.repair_job(), await scenes.repair_job("better", 0.6, (2, 3, 4))
    saved = everything_in(a.path)
    assert_agrees((await viewer.get(f"/jobs/{a.id}"))["figures"], printed(a.id))

    for ours, theirs in zip(await viewer.get("/jobs"), printed(), strict=True):
        figures = ours["figures"] or await viewer.get(f"/jobs/{ours['key']}/figures")
        assert figures["usage"] == pytest.approx(theirs.pop("usage"))
        assert figures["mean"]["taken_over"] == theirs.pop("taken_over")
        assert figures["mean"]["after_agent"] == theirs.pop("after_agent")
        assert theirs.items() <= ours.items()

    ours, theirs = await viewer.get(f"/jobs/{a.id}/compare/{b.id}"), printed("compare", a.id, b.id)
    assert ours["means"][0].items() <= theirs["a"].items() and ours["means"][1].items() <= theirs["b"].items()
    for name in ("difference", "difference_errors_as_zero"):
        assert theirs[name].items() <= ours[name].items()
    moved = [(it["slug"], it["change"]) for it in ours["rows"] if it["change"]]
    assert moved == [(it["slug"], it["change"]) for it in theirs["moved"]]
    assert (ours["counts"]["only_in_a"], ours["counts"]["only_in_b"], ours["counts"]["ungraded"]) == (6, 6, 1)
    assert everything_in(a.path) == saved


async def test_a_damaged_blob_is_marked_and_not_shown(viewer):
    async def agent(run):
        run.trace.content = "word " * 10_000

    job = await rows(1).run(agent, EACH_ITS_OWN, store=True)
    [blob] = (job.path / "blobs").glob("*/*")
    blob.write_text("word")
    page = json.dumps(await viewer.get(f"/jobs/{job.id}/rollouts/1"))
    assert '"is_damaged": true' in page and "word" not in page


async def test_a_comparison_names_the_files_that_differ(viewer, write):
    jobs = []
    for reward in (0, 1):
        source = "from hud import Environment\nenv = Environment('sums')\n@env.template()\n"
        path = write("env.py", f"{source}async def add(a: int):\n    yield '1+1'\n    yield {reward}")
        jobs.append(await rows(1).run(adder, LocalRuntime(path), store=True))
    assert (await viewer.get(f"/jobs/{jobs[0].id}/compare/{jobs[1].id}"))["environment_changes"] == ["env.py"]


async def test_a_large_jobs_digest_is_used_until_the_job_changes(viewer, monkeypatch):
    monkeypatch.setattr("hud.eval.store.digest._FEWEST_ATTEMPTS", 200)
    rows = scenes.repair_rows()
    job = await scenes.run("large", scenes.repairs, rows, scenes.repairer(0.4), group=12)
    assert_agrees(json.loads(query(job.path, "SELECT figures FROM digest")[0][0]), printed(job.id))
    query(job.path, "UPDATE digest SET figures = json_set(figures, '$.groups', -1)")
    assert (await viewer.get(f"/jobs/{job.id}/figures"))["groups"] == -1

    await scenes.run("large", scenes.repairs, rows[:2], scenes.repairer(0.9), job=job)
    assert_agrees(await viewer.get(f"/jobs/{job.id}/figures"), printed(job.id))


async def test_filters_search_and_order(viewer):
    job = await scenes.repair_job()
    path, runs = f"/jobs/{job.id}", [(run.slug, run.reward) for run in job.runs]

    async def found(**params):
        return matching(await viewer.get(f"{path}/grid", **params))

    assert await found() == runs
    assert await found(show="passed") == [it for it in runs if it[1] == 1]
    assert await found(show="ungraded") == [("csv-quoting-3", None)] * 4
    assert {slug for slug, _ in await found(show="limited")} == {"retry-backoff-3"}
    assert await found(column="level", value="2", show="failed") == [
        it for it in runs if it[0].endswith("2") and it[1] < 1
    ]
    assert await found(search="HAD NO content") == [("lru-cache-2", 0)]
    assert await found(search=job.runs[5].trace_id[:12]) == [runs[5]]
    assert len(await found(search="tests of parse-dates fail")) == 12
    assert await found(search="trace_id") == await found(search="%") == await found(template="other") == []

    figures = await viewer.get(f"{path}/figures")
    for it in figures["histogram"][:-1]:
        assert len(await found(low=it["low"], below=it["high"])) == it["count"]
    assert [len(await found(cause=it["cause"])) for it in figures["causes"]] == [4, 1]

    means = [it["reward"] for it in (await viewer.get(f"{path}/grid", sort="-reward"))["lines"]]
    assert means[-1] is None and means[:-1] == sorted(means[:-1], reverse=True)
    assert "sort=" in (await viewer.get(f"{path}/grid", 400, sort="colour"))["error"]
    assert "page=" in (await viewer.get(f"{path}/grid", 400, page=10**30))["error"]
    await viewer.get(f"{path}/rollouts/{10**30}", 404)


@pytest.mark.parametrize(("tasks", "group"), [(60, 1), (2, 70)])
@pytest.mark.parametrize("params", [{}, {"sort": "task"}])
async def test_pages_and_neighbours_reach_every_rollout_once(viewer, tasks, group, params):
    job = await rows(tasks).run(adder, EACH_ITS_OWN, group=group, store=True)
    path, ids = f"/jobs/{job.id}", []
    for page in range(1, (await viewer.get(f"{path}/grid", **params))["pages"] + 1):
        lines = (await viewer.get(f"{path}/grid", page=page, **params))["lines"]
        ids += [cell["id"] for line in lines for cell in line["cells"]]
    assert ids == [it for (it,) in query(job.path, "SELECT id FROM attempts ORDER BY slot")]
    for place in (0, 49, len(ids) - 1):
        near = await viewer.get(f"{path}/rollouts/{ids[place]}/neighbours", **params)
        assert [near["previous"], near["next"]] == [None, *ids, None][place : place + 3 : 2]


async def test_a_running_resume_replaces_results(viewer):
    is_mended, gate = False, asyncio.Event()

    async def agent(run):
        if run.args["a"] and not is_mended:
            raise InfrastructureError("503")
        if run.args["a"] == 2:
            await gate.wait()
        await adder(run)

    job = await rows(3).run(agent, EACH_ITS_OWN, store=True, stop_early=False)
    assert (await viewer.get(f"/jobs/{job.id}/figures"))["mean"]["errors"] == 2
    is_mended = True
    async with scenes.in_background(job.resume(agent, EACH_ITS_OWN, errors=True)) as resuming:
        figures = await viewer.until(f"/jobs/{job.id}/figures", lambda it: it["mean"]["graded"] == 2)
        assert (figures["mean"]["total"], figures["mean"]["errors"]) == (3, 1)
        gate.set()
        await resuming
    figures = await viewer.get(f"/jobs/{job.id}/figures")
    assert (figures["mean"]["graded"], figures["mean"]["errors"], figures["failed_attempts"]) == (3, 0, 2)


async def test_the_oldest_format_opens(viewer, jobs):
    shutil.copytree(ROOT / "tests/jobs/format-1", jobs / "old")
    saved = Job.load("old")
    assert (await viewer.get("/jobs/old"))["figures"]["mean"]["reward"] == saved.reward
    cells = [cell for line in (await viewer.get("/jobs/old/grid"))["lines"] for cell in line["cells"] if cell]
    records = [await viewer.get(f"/jobs/old/rollouts/{it['id']}") for it in cells if it["state"] == "final"]
    assert [it["trace_id"] for it in records] == [run.trace_id for run in saved.runs]


async def test_odd_values_arrive_whole(viewer):
    async def agent(run):
        run.trace.content = "half a pair: \ud83d, CRÈME"
        run.trace.extra = {"loss": float("nan"), "seed": 2**63 + 1}

    task = Task(env="sums", id="add", args={"a": 1}, columns={"weight": float("inf")})
    job = await Taskset("odd", [task]).run(agent, LocalRuntime(sums()), store=True)
    record = await viewer.get(f"/jobs/{job.id}/rollouts/1")
    assert record["answer"] == job.runs[0].trace.content
    assert [it["value"] for it in record["extra"].values()] == ["nan", str(2**63 + 1)]
    assert (await viewer.get(f"/jobs/{job.id}/grid", search="crème"))["matches"] == 1


async def test_a_phases_median_of_two_lies_between_them(viewer):
    job = await rows(2).run(adder, EACH_ITS_OWN, store=True)
    phases = (await viewer.get(f"/jobs/{job.id}/figures"))["phases"]
    medians = {it["phase"]: it["median"] for it in phases}
    assert medians["setup"] == pytest.approx(sum(run.timings["setup"] for run in job.runs) / 2)
