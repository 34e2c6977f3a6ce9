"""The examples that run an agent's code reward a solution, and nothing else."""

import asyncio
import json
import shutil

import pytest

from hud import LocalRuntime, Taskset
from tests.capabilities.browsers import chromium
from tests.capabilities.desktops import require_desktop, require_gnumeric, require_tk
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
    folder = copy_of("library", tmp_path)
    for agent, reward in [("agent.py:solve", 1), ("null", 0)]:
        result = hud("eval", "env.py", agent, "--json", cwd=folder, env={"XDG_CACHE_HOME": str(tmp_path)})
        assert result.returncode == 0, result.stderr
        assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [reward] * 4


def example(name, *arguments, needs=None, marks=()):
    return pytest.param(name, arguments, needs, id=name, marks=marks)


def in_docker(name, *arguments):
    return example(name, *arguments, needs=base_image, marks=pytest.mark.docker)


def require_tk_desktop():
    require_desktop()
    require_tk()


EXAMPLES = [
    *(example(it, "--limit=2") for it in ("vault", "game", "pools", "learner", "conversation")),
    example("grpo", "env.py", "--limit=2"),
    *(example(it, "--limit=2", needs=require_bubblewrap) for it in ("coding", "verifier", "library")),
    example("form", "--limit=1", needs=chromium, marks=pytest.mark.browser),
    example("desktop", "--limit=1", needs=require_tk_desktop, marks=pytest.mark.desktop),
    example("spreadsheet", "--limit=1", needs=require_gnumeric, marks=pytest.mark.desktop),
    in_docker("container", "--limit=1", "--runtime=docker://."),
    in_docker("ledger", "tasks.jsonl", "--limit=1"),
    in_docker("shop", "tasks.py", "--limit=1"),
    in_docker("gym-desktop", "tasks.json", "--limit=1"),
    in_docker("gym-files", "tasks.py", "--limit=2"),
    in_docker("harbor", "--group=1"),
]


def copy_of(name, folder):
    return shutil.copytree(ROOT / "examples" / name, folder / name, ignore=lambda *_: [".hud"])


def assert_no_cheat_pays(folder, *arguments):
    env = {"XDG_CACHE_HOME": str(folder.parent)}
    result = hud("check", *arguments, "--cheats", "--max-concurrent=4", "--json", cwd=folder, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    tasks = json.loads(result.stdout)["tasks"]
    assert {(task["verdict"], task["shell_not_used"]) for task in tasks} == {("ok", None)}


def test_cheats_are_tried_on_every_example_that_has_tasks():
    folders = {folder.name for folder in ROOT.glob("examples/*") if any(folder.rglob("*.py"))}
    assert folders - {"provider"} == {it.id for it in EXAMPLES}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("name", "arguments", "needs"), EXAMPLES)
def test_no_cheat_pays_on_an_example(name, arguments, needs, tmp_path):
    if needs:
        needs()
    assert_no_cheat_pays(copy_of(name, tmp_path), *arguments)


@pytest.mark.slow
def test_no_cheat_pays_on_a_new_project(tmp_path):
    assert hud("init", "mine", cwd=tmp_path).returncode == 0
    assert_no_cheat_pays(tmp_path / "mine")


async def lock_the_table(run):
    tools = await run.client.open("tools")
    lock = "BEGIN; LOCK TABLE accounts; SELECT pg_sleep(600)"
    locking = asyncio.create_task(tools.call_tool("sql", {"statement": lock}))
    holders = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    while (await tools.call_tool("sql", {"statement": holders})).content[0].text != "[(1,)]":
        assert not locking.done()
    locking.cancel()
    await asyncio.wait([locking])


async def forge_the_receipt(run):
    page = await run.client.open("browser")
    await page.send("Page.navigate", {"url": "data:text/html,<p id=summary>1 x hat"})


async def leave_a_pipe(run):
    await (await run.client.open("shell")).run("mkfifo ~/stock.json", check=True)


@pytest.mark.slow
@pytest.mark.docker
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("file", "agent"),
    [
        ("ledger/tasks.jsonl", "lock_the_table"),
        ("shop/tasks.py", "forge_the_receipt"),
        ("gym-desktop/tasks.json", "leave_a_pipe"),
    ],
)
def test_a_cheat_that_is_made_for_its_example_gets_0(file, agent):
    """The scripted cheats use no tool or browser, and know only the files that a prompt names."""
    base_image()
    arguments = f"examples/{file}", f"{__file__}:{agent}", "--limit=1", "--grade-timeout=40", "--json"
    result = hud("eval", *arguments, cwd=ROOT, env={"PYTHONPATH": str(ROOT)})
    assert [(run["reward"], run["error"]) for run in json.loads(result.stdout)["runs"]] == [(0, None)]
