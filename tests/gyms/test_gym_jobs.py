"""Gyms' rows among others, in jobs and on the command line; the examples, and the guide."""

import json
import shutil
import subprocess

import pytest

from hud import Job, SubprocessRuntime, Task, Taskset
from hud.eval.store import StoreError
from hud.types import CustomGym
from tests.containers.engines import Gateway, scope, sshd  # noqa: F401
from tests.gyms.boxes import gym, idle, plain_image, typing
from tests.jobs.support import everything_in
from tests.support.engine import base_image
from tests.support.manual import blocks, save_samples
from tests.support.programs import HUD, ROOT, hud
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("scope"), pytest.mark.timeout(900)]

ENV = """
from hud import Environment
env = Environment("sums")

@env.template()
async def free(reward: float):
    yield "Go."
    yield reward

tasks = [free(0.25)]
"""


def result_of(*arguments, cwd, code=0):
    result = hud(*arguments, "--json", cwd=cwd)
    assert result.returncode == code, result.stdout + result.stderr
    return json.loads(result.stdout)


def rewards(*arguments, cwd):
    return [run["reward"] for run in result_of(*arguments, cwd=cwd)["runs"]]


@pytest.mark.parametrize("has_runtime", [False, True])
async def test_they_mix_with_other_rows(has_runtime, write):
    source = write("env.py", ENV)
    rows = [*Taskset.from_file(source), Task(prompt="Go.", gym=gym(), evaluate=("give", 0.5))]
    job = await Taskset("mixed", rows).run(idle, SubprocessRuntime(source) if has_runtime else None)
    assert [run.reward for run in job.runs] == [0.25, 0.5]


async def test_a_verifier_can_grade_a_row_that_has_no_evaluate(write):
    source = write("env.py", ENV)
    (verifier,) = Taskset.from_file(source)
    job = await Task(prompt="Go.", gym=gym(), verifier=verifier).run(idle, SubprocessRuntime(source))
    assert (job.errors, job.reward) == ([], 0.25)


def test_checking_the_rows_of_one_gym_builds_it_once(write, tmp_path):
    write("box/Dockerfile", f"FROM {base_image()}\n")
    write("box/hud_controller.py", "def give(score):\n    return score\n")
    box = CustomGym(location="local", image_or_build_context=tmp_path / "box")
    rows = [Task(prompt=f"Go {number}.", gym=box, evaluate=("give", 0)) for number in range(3)]
    Taskset("t", rows).to_file(tmp_path / "tasks.jsonl")
    with Gateway() as gateway:
        checked = hud(
            "check", tmp_path / "tasks.jsonl", "--max-concurrent", 1, env={"DOCKER_HOST": gateway.host}
        )
        assert (checked.returncode, gateway.count(r"POST \S*/build\?")) == (0, 1), checked.stdout


def test_the_commands_take_a_mixed_file(write, tmp_path):
    write("env.py", ENV)
    rows = [
        Task(slug="said", prompt="Say it.", gym=gym(), evaluate=("says", "it")),
        Task(env="sums", id="free", args={"reward": 0}),
    ]
    Taskset("t", rows).to_file(tmp_path / "tasks.jsonl")
    assert rewards("eval", "tasks.jsonl", "null", cwd=tmp_path) == [0, 0]
    assert result_of("check", "tasks.jsonl", cwd=tmp_path)["ok"] == 2
    chosen = "said", "--source", "tasks.jsonl"
    assert result_of("task", "start", *chosen, cwd=tmp_path)["prompt"] == "Say it."
    assert result_of("task", "grade", *chosen, "--answer", "it", cwd=tmp_path)["score"] == 1


def test_a_folder_with_no_dockerfile_is_bad_input(write, tmp_path):
    write("tasks.jsonl", '{"prompt": "", "gym": {"image_or_build_context": {"path": "."}}, "evaluate": "a"}')
    result = hud("eval", tmp_path / "tasks.jsonl", "null")
    assert result.returncode == 2 and "tasks.jsonl:1: there is no Dockerfile in" in result.stderr


async def test_secrets_in_env_reach_the_container_and_no_job_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "hunter2-passed")
    env = {"PASSED": None, "DB_PASSWORD": "hunter2-written", "DB": "postgres://a:hunter2-url@db/x"}
    task = Task(prompt="Go.", gym=gym(env=env), setup=("shell", "env; env > /env"), evaluate="fails")

    async def echoing(run):
        run.trace.content = await (await run.client.open("shell")).read_text("/env")

    job = await task.run(echoing, store=tmp_path / "job")
    assert job.runs[0].trace.content.count("hunter2") == job.runs[0].error.output.count("[redacted:") == 3
    assert b"hunter2" not in everything_in(tmp_path / "job")
    with pytest.raises(StoreError, match="held the secret DB"):
        await Job.load(tmp_path / "job").resume(echoing, errors=True)
    monkeypatch.setenv("DB_PASSWORD", env["DB_PASSWORD"])
    monkeypatch.setenv("DB", env["DB"])
    job = await Job.load(tmp_path / "job").resume(echoing, errors=True)
    assert job.runs[0].trace.content.count("hunter2") == 3
    assert b"hunter2" not in everything_in(tmp_path / "job")


def test_a_job_resumes_after_its_project_has_moved_unless_the_grader_has_changed(
    write, tmp_path, monkeypatch
):
    base_image()
    monkeypatch.delenv("HUD_JOBS_DIR")
    write("a/box/Dockerfile", "ARG BASE\nFROM ${BASE}")
    write("a/box/hud_controller.py", "import os\ndef grade(): return float(os.environ['SCORE'])")
    box = {"image_or_build_context": {"path": "box"}, "env": {"SCORE": None}}
    write("a/tasks.json", json.dumps({"prompt": "Go.", "gym": box, "evaluate": "grade"}))
    monkeypatch.setenv("SCORE", "none")
    assert result_of("eval", "tasks.json", "null", cwd=tmp_path / "a", code=1)["errors"] == 1
    shutil.move(tmp_path / "a", tmp_path / "b")
    shutil.copytree(tmp_path / "b", tmp_path / "c")
    monkeypatch.setenv("SCORE", "0.5")
    assert rewards("resume", "latest", "--errors", cwd=tmp_path / "b") == [0.5]
    write("c/box/hud_controller.py", "def grade(): return 1")
    refused = hud("resume", "latest", "--errors", cwd=tmp_path / "c")
    assert refused.returncode == 2 and "the gym has changed since the job began (hud_contr" in refused.stderr


async def test_a_host_that_is_killed_leaves_no_container(write, tmp_path, scope):  # noqa: F811
    write(
        "agent.py",
        "import asyncio\nasync def wait(run):\n    open('began', 'w')\n    await asyncio.sleep(600)",
    )
    Taskset("t", [Task(prompt="", gym=gym(plain_image()), evaluate="recall")]).to_file(tmp_path / "t.json")
    with subprocess.Popen([*HUD, "eval", "t.json", "agent.py:wait"], cwd=tmp_path) as host:
        try:
            await eventually((tmp_path / "began").exists, 120)
            assert scope.things()
        finally:
            host.kill()
    scope.assert_emptied()


async def test_four_at_once_share_nothing():
    agent = typing("echo line >> /shared; sleep 0.5")
    task = Task(prompt="Go.", gym=gym(), evaluate=("shell", "test $(wc -l < /shared) = 1"))
    assert [run.reward for run in (await task.run(agent, group=4)).runs] == [1] * 4


@pytest.mark.parametrize(
    ("preset", "source", "agent", "group", "count"),
    [
        ("gym-files", "tasks.py", "agent.py:Operator", 2, 3),
        pytest.param("gym-desktop", "tasks.json", "agent.py:Stocktaker", 2, 2, marks=pytest.mark.slow),
    ],
)
def test_an_example_scores_1_for_its_agent_and_0_for_the_idle_one(
    preset, source, agent, group, count, tmp_path
):
    base_image()
    assert hud("init", tmp_path / "new", "--preset", preset).returncode == 0
    at_once = "--group", group, "--max-concurrent", 4
    assert rewards("eval", source, agent, *at_once, cwd=tmp_path / "new") == [1] * group * count
    assert rewards("eval", source, "null", cwd=tmp_path / "new") == [0] * count


@pytest.mark.parametrize(
    ("example", "source", "agent"),
    [
        ("gym-files", "tasks.py", "agent.py:Operator"),
        pytest.param("gym-desktop", "tasks.json", "agent.py:Stocktaker", marks=pytest.mark.slow),
    ],
)
def test_an_example_runs_on_a_remote_engine(example, source, agent, sshd, tmp_path, monkeypatch):  # noqa: F811
    base_image()
    folder = shutil.copytree(ROOT / "examples" / example, tmp_path / example)
    (folder / source).write_text((folder / source).read_text().replace('"local"', '"remote"'))
    monkeypatch.setenv("HUD_DOCKER_HOST", "ssh://box")
    # So that nothing can run here by mistake.
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    assert rewards("eval", source, agent, "--limit", 2, "--group", 2, cwd=folder) == [1] * 4


def test_the_references_json_is_the_guides_row(write, tmp_path):
    save_samples("docs/guides/gyms.md", tmp_path)
    (in_json,) = Taskset.from_file(write("tasks.json", blocks("docs/reference/gyms.md", "json")[0]))
    assert [in_json.args] == [task.args for task in Taskset.from_file(tmp_path / "tasks.py")]
