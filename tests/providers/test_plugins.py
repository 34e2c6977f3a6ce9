"""Providers in other distributions, named by `--runtime`."""

import json
import re
import sys

import pytest

from hud import Task, Taskset
from tests.containers.engines import engine_socket, scope  # noqa: F401
from tests.gyms.boxes import gym
from tests.jobs.support import report
from tests.support.programs import ROOT, hud, succeed, uv

pytestmark = pytest.mark.timeout(900)

ENV = """
    import os
    from hud import Environment

    env = Environment("sums")

    @env.template()
    async def free(reward: float):
        yield "Go."
        assert not os.environ.get("BROKEN")
        yield reward

    tasks = [free(0), free(0.5)]
"""
PLUGIN = """
    from hud import LocalRuntime
    from hud.eval.runtime import BaseProvider

    class Lab(BaseProvider):
        def __init__(self, request):
            if request.argument == "closed":
                raise ValueError("that room is closed")
            self.room, self.source = request.argument, request.source

        def __call__(self, task):
            with open("calls", "a") as calls:
                print(self.room, self.source.name, file=calls)
            return LocalRuntime(self.source)(task)

        def check_row(self, task):
            if self.room == "small" and task.args["reward"]:
                raise ValueError("it does not fit")

    async def later(request):
        return Lab(request)
"""


@pytest.fixture
def register(write, tmp_path, monkeypatch):
    """Install a distribution that has these entry points."""

    def register(distribution, **entries):
        info = f"site/{distribution}-1.dist-info"
        write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1\n")
        write(f"{info}/entry_points.txt", "\n".join(["[hud.runtimes]", *map(" = ".join, entries.items())]))

    write("site/lab.py", PLUGIN)
    write("work/env.py", ENV)
    register("lab", lab="lab:Lab", raylab="lab:Lab", local="lab:Missing", absent="no_such_module:make")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path / "work")
    return register


def rewards(*arguments, code=0, **options):
    return [run["reward"] for run in report(hud(*arguments, "--json", **options), code)["runs"]]


@pytest.mark.usefixtures("register")
def test_every_command_takes_it_and_a_job_resumes_on_it(tmp_path):
    flag = "--runtime", "raylab://north"
    assert rewards("eval", "env.py", "null", *flag, code=1, env={"BROKEN": "1"}) == [None, None]
    assert rewards("resume", "latest", "--errors") == [0, 0.5]
    assert report(hud("check", "env.py", "--runtime", "lab", "--json"), 1)["free_reward"] == 1
    graded = hud("task", "grade", "1", "--source", "env.py", "--answer", "", *flag, "--json")
    assert report(graded)["score"] == 0.5
    calls = (tmp_path / "work/calls").read_text().splitlines()
    assert calls == ["north env.py"] * 4 + ["None env.py"] * 2 + ["north env.py"]


@pytest.mark.usefixtures("register")
def test_it_can_not_replace_a_built_in_name():
    assert rewards("eval", "env.py", "null", "--runtime", "local") == [0, 0.5]


@pytest.mark.parametrize(
    ("runtime", "problem"),
    [
        ("lab://closed", "--runtime lab can't be used: that room is closed"),
        ("lab://small", r"env.py.*: it does not fit"),
        ("absent", "--runtime absent can't be used: ModuleNotFoundError: .*no_such_module"),
        ("later", "--runtime later can't be used: .* without `async`"),
        ("labs", "--runtime is local, .*, absent, lab, later, raylab, twice or ray, not 'labs'"),
        ("twice", "registered as both lab:Lab and lab:Other"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(runtime, problem, register, tmp_path):
    register("one", twice="lab:Lab", later="lab:later")
    register("two", twice="lab:Other")
    result = hud("eval", "env.py", "null", "--runtime", runtime)
    assert result.returncode == 2 and re.search(problem, " ".join(result.stderr.split())), result.stderr
    assert not (tmp_path / "work/calls").exists()


@pytest.mark.usefixtures("scope")
def test_the_guides_provider_runs_a_gym_on_the_engine_that_it_chooses(tmp_path, write):
    example = ROOT / "examples/provider"
    succeed(
        uv(),
        "pip",
        "install",
        "--no-config",
        "--python",
        sys.executable,
        "--target",
        tmp_path / "site",
        example,
    )
    guide = (ROOT / "docs/reference/providers.md").read_text()
    assert (example / "hud_engines.py").read_text().split("\n\n", 1)[1] in guide

    rows = [Task(prompt="Go.", gym=gym(), evaluate=("give", score)) for score in (0.25, 0.75)]
    Taskset("t", rows).to_file(tmp_path / "tasks.jsonl")
    # The default engine is one that isn't there, so a reward shows that the provider ran the row.
    variables = {"PYTHONPATH": str(tmp_path / "site"), "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    command, options = ("eval", "tasks.jsonl", "null"), {"cwd": tmp_path, "env": variables}
    assert rewards(*command, "--runtime", f"engines://unix://{engine_socket()}", **options) == [0.25, 0.75]
    assert rewards(*command, code=1, **options) == [None, None]

    write("tasks.jsonl", json.dumps({"env": "sums", "id": "free"}))
    refused = hud(*command, "--runtime", "engines://unix:///unused", **options)
    assert refused.returncode == 2 and "does not list 'template'" in refused.stderr
