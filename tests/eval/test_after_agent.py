"""A failure that the agent can cause never does better for it than an honest 0."""

import asyncio
import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hud import Environment, Job, LocalRuntime, Task, Taskset
from hud.agents.steps import AgentStep, Sample
from hud.eval import RunError
from hud.eval.comparison import Comparison
from hud.eval.training import advantages, token_samples, transcripts
from hud.graders import GraderUnavailableError
from tests.support.programs import hud
from tests.support.results import finished

SABOTAGE = RunError("grade", "environment", "KeyError", "'x'", after_agent=True)
FORFEIT = RunError("grade", "agent", "BrowserClosedError", "closed", after_agent=True)
OUTAGE = RunError("grade", "environment", "JudgeError", "503")


def fragile():
    env = Environment("fragile")

    @env.template()
    async def ask(broken_setup: bool = False):
        assert not broken_setup
        match answer := (yield "Answer."):
            case "outage":
                raise GraderUnavailableError("the search service is down")
            case "outages":
                raise ExceptionGroup("judges", [GraderUnavailableError("a"), GraderUnavailableError("b")])
            case "hang":
                await asyncio.Event().wait()
            case "isError":
                yield {"isError": True}
            case _:
                yield float(answer)

    return env


def answering(*answers):
    left = list(answers)

    async def agent(run):
        run.trace.content = left.pop(0)
        sample = Sample(prompt_token_ids=[1], output_token_ids=[2], output_logprobs=[-1.0])
        run.record(AgentStep(content=run.trace.content, sample=sample))

    return agent


async def job_of(*answers, **options):
    row, runtime = Task(env="fragile", id="ask"), LocalRuntime(lambda task: fragile())
    return await row.run(answering(*answers), runtime, group=len(answers), max_concurrent=1, **options)


@pytest.mark.parametrize(
    ("answer", "after_agent"),
    [("junk", True), ("nan", True), ("hang", True), ("isError", True), ("outage", False), ("outages", False)],
)
async def test_a_graders_failure_may_be_the_agents_doing_unless_it_is_an_outage(answer, after_agent):
    (run,) = (await job_of(answer, grade_timeout=0.2 if answer == "hang" else 60)).runs
    assert (run.reward, run.error.fault, run.error.after_agent) == (None, "environment", after_agent)


@pytest.mark.parametrize(("answer", "after_agent"), [("junk", True), ("outage", False)])
async def test_a_verifier_that_passes_on_the_first_graders_failure_keeps_its_blame(answer, after_agent):
    @(env := fragile()).template()
    async def same():
        yield (yield "")

    row = Task(env="fragile", id="ask", verifier=same())
    (run,) = (await row.run(answering(answer), LocalRuntime(env))).runs
    assert (run.reward, run.error.phase, run.error.after_agent) == (None, "verify", after_agent)


async def test_nothing_before_the_agents_turn_is_its_doing():
    (run,) = (await fragile().tasks["ask"](broken_setup=True).run(answering("1"))).runs
    assert (run.error.phase, run.error.after_agent) == ("setup", False)


async def test_a_verifier_that_cannot_be_started_is_not_the_agents_doing():
    def build(task):
        return fragile() if task.env == "fragile" else Environment(name="")

    row = Task(env="fragile", id="ask", verifier=Task(env="judge", id="check"))
    (run,) = (await row.run(answering("1"), LocalRuntime(build))).runs
    assert (run.reward, run.error.phase, run.error.after_agent) == (None, "verify", False)


async def test_stalling_until_the_rollouts_deadline_earns_no_second_try():
    async def stall(run):
        await asyncio.Event().wait()

    (run,) = (await fragile().tasks["ask"]().run(stall, rollout_timeout=1, retries=1)).runs
    assert (run.reward, run.error.phase, run.error.after_agent, run.failed_attempts) == (
        None,
        "agent",
        True,
        [],
    )


async def test_a_command_that_hangs_under_a_grader_fails_within_the_grades_time():
    env = Environment()
    workspace = env.workspace()

    @env.template()
    async def wait():
        yield ""
        first, second = await workspace.run("sleep 600"), await workspace.run("sleep 600", max_wait=600)
        yield 0.25 * (first.timed_out + second.timed_out)

    assert (await wait().run(answering(""), grade_timeout=3)).reward == 0.5


async def test_a_policy_that_breaks_its_grader_when_it_fails_is_penalised():
    job = await job_of("1", "junk", "junk", "junk", "outage")
    assert advantages(job.runs) == [0.75, -0.25, -0.25, -0.25, None]
    assert advantages(job.runs, failed="drop") == [0, None, None, None, None]
    samples = token_samples(job.runs)
    assert [(it.reward, it.after_agent, it.group_size) for it in samples] == [
        (1, False, 4),
        *[(0, True, 4)] * 3,
    ]
    assert len(token_samples(job.runs, failed="drop")) == len(transcripts(job.runs)) == 1
    assert str(job.summary).endswith("0.200 with errors as zero, 4 errors, 3 failed after the agent")
    assert (job.summary.groups, job.summary.flat_groups) == (1, [])
    with pytest.raises(ValueError, match='"lowest" or "drop"'):
        advantages(job.runs, failed="zero")


def test_a_group_with_no_graded_run_has_no_advantages():
    assert advantages([finished("a", None, error=SABOTAGE), finished("a", 0, error=FORFEIT)]) == [None, None]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.floats(-1e6, 1e6) | st.sampled_from([SABOTAGE, FORFEIT, OUTAGE]), max_size=8), st.booleans()
)
def test_a_run_that_failed_after_the_agent_never_ranks_above_a_graded_one(outcomes, normalize):
    runs = [
        finished("a", it) if isinstance(it, float) else finished("a", 0 if it is FORFEIT else None, error=it)
        for it in outcomes
    ]
    ranked = list(zip(outcomes, advantages(runs, normalize=normalize), strict=True))
    graded = [advantage for it, advantage in ranked if isinstance(it, float)]
    for outcome, advantage in ranked:
        if outcome is OUTAGE or not graded:
            assert advantage is None
        elif not isinstance(outcome, float):
            assert advantage <= min(graded)


async def test_every_mean_has_the_count_beside_it():
    rows = [Task(env="fragile", id="ask", slug=slug, columns={"level": slug}) for slug in "ab"]
    agent, runtime = answering("1", "junk", "0", "outage"), LocalRuntime(lambda task: fragile())
    job = await Taskset("t", rows).run(agent, runtime, group=2, max_concurrent=1)
    levels = job.summary.by_column["level"]
    assert (job.summary.after_agent, levels["a"].after_agent, levels["b"].after_agent) == (1, 1, 0)
    comparison = Comparison.of(job.runs, [finished("a", 0), finished("b", 0)])
    assert (comparison.a.after_agent, comparison.b.after_agent, comparison.moved[0].a.after_agent) == (
        1,
        0,
        1,
    )


@pytest.mark.parametrize("is_of_first_release", [False, True])
async def test_a_stored_job_tells_them_apart_everywhere(tmp_path, monkeypatch, is_of_first_release):
    monkeypatch.setenv("HUD_JOBS_DIR", str(tmp_path))
    job = await job_of("1", "junk", "outage", store=tmp_path / "job")
    if is_of_first_release:
        with closing(sqlite3.connect(job.path / "job.db")) as db, db:
            db.execute("UPDATE attempts SET outcome = json_remove(outcome, '$.error.after_agent')")
            db.execute(
                "UPDATE attempts SET outcome = replace(outcome, 'GraderUnavailableError', 'JudgeError')"
            )

    def printed(*arguments):
        return hud(*map(str, arguments)).stdout

    assert [run.error and run.error.after_agent for run in Job.load(job.path).runs] == [None, True, False]
    records = [json.loads(line) for line in printed("export", job.path).splitlines()]
    assert [it["error"] and it["error"]["after_agent"] for it in records] == [None, True, False]
    sheet = csv.DictReader(io.StringIO(printed("export", job.path, "--format", "csv")))
    assert [it["error.after_agent"] for it in sheet] == ["", "1", "0"]
    for flags, expected in [((), [0.5, -0.5]), (("--failed", "drop"), [0])]:
        lines = printed("export", job.path, "--format", "tokens", *flags).splitlines()
        assert [json.loads(line)["advantage"] for line in lines] == expected
    assert "2 errors, 1 failed after the agent" in printed("jobs", job.path)
    assert printed("jobs").endswith("\t1/3\t2\t0.333\t-\t-\t1\n")
