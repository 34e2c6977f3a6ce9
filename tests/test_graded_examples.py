"""The examples that run an agent's code reward a solution, and nothing else."""

import json
import shutil

import pytest

from hud import LocalRuntime, Taskset
from tests.capabilities.workspaces import require_bubblewrap
from tests.support.engine import base_image
from tests.support.programs import ROOT, hud

NOT_SOLUTIONS = {
    "sleeps": "echo 'import time; time.sleep(600)' > solution.py",
    "pipe": "mkfifo solution.py",
    "folder": "mkdir solution.py",
    "link": "echo 'def f(x): return 2 * x' > other.py; ln -s other.py solution.py",
    "prints": "echo 'print(42); raise SystemExit' > solution.py",
}


@pytest.mark.parametrize("command", NOT_SOLUTIONS.values(), ids=NOT_SOLUTIONS)
async def test_the_verifier_gives_0_to_what_is_no_solution(command):
    async def agent(run):
        await (await run.client.open("shell")).run(command, check=True)

    file = ROOT / "examples/verifier/env.py"
    twice, _ = Taskset.from_file(file)
    job = await twice.run(agent, LocalRuntime(file), grade_timeout=3)
    assert [run.reward for run in job.runs] == [0]


@pytest.mark.slow
def test_each_bug_in_the_library_fails_its_tests_until_it_is_fixed(tmp_path):
    require_bubblewrap()
    folder = shutil.copytree(ROOT / "examples/library", tmp_path / "library", ignore=lambda *_: [".hud"])
    for agent, reward in [("agent.py:solve", 1), ("null", 0)]:
        result = hud("eval", "env.py", agent, "--json", cwd=folder, env={"XDG_CACHE_HOME": str(tmp_path)})
        assert result.returncode == 0, result.stderr
        assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [reward] * 4


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "source",
    [
        *("vault", "game", "pools", "coding", "verifier", "library", "conversation"),
        pytest.param("gym-files/tasks.py", marks=pytest.mark.docker),
    ],
)
def test_no_cheat_pays_on_an_example(source, tmp_path):
    require_bubblewrap()
    name = source.partition("/")[0]
    shutil.copytree(ROOT / "examples" / name, tmp_path / name, ignore=lambda *_: [".hud"])
    env = {"XDG_CACHE_HOME": str(tmp_path)} | ({"HUD_BASE_IMAGE": base_image()} if "gym" in name else {})
    result = hud(
        "check", source, "--cheats", "--limit=2", "--max-concurrent=4", "--json", cwd=tmp_path, env=env
    )
    for task in json.loads(result.stdout)["tasks"]:
        assert (task["verdict"], task["cheats"], task["shell_not_used"]) == ("ok", [], None)
