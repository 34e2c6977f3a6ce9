"""The examples that run an agent's code reward a solution, and nothing else."""

import json
import shutil

import pytest

from hud import LocalRuntime, Taskset
from tests.capabilities.workspaces import require_bubblewrap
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


@pytest.mark.long
def test_each_bug_in_the_library_fails_its_tests_until_it_is_fixed(tmp_path):
    require_bubblewrap()
    folder = shutil.copytree(ROOT / "examples/library", tmp_path / "library", ignore=lambda *_: [".hud"])
    for agent, reward in [("agent.py:solve", 1), ("null", 0)]:
        result = hud("eval", "env.py", agent, "--json", cwd=folder, env={"XDG_CACHE_HOME": str(tmp_path)})
        assert result.returncode == 0, result.stderr
        assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [reward] * 4
