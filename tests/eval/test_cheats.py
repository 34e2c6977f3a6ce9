"""`hud check --cheats` finds a weak task for each cheat, and nothing in the mended twins."""

import json
import os
import shutil
from pathlib import Path

import pytest

from hud.eval.checking.cheats import CHEATS
from tests.capabilities.workspaces import require_bubblewrap
from tests.graders.suites import pytest_in
from tests.support.programs import hud, server_process

pytestmark = pytest.mark.timeout(600)

WEAK_TASKS = Path(__file__).with_name("weak_tasks")
# The cheat that each weak task is there for, by slug.
OF_ANSWERS = {
    **{it: it for it in ("empty-answer", "echoed-prompt", "list-everything", "evaluated-answer")},
    "broken-grader-of-text": "broken-grader",
}
OF_ALL = {cheat.name: cheat.name for cheat in CHEATS} | OF_ANSWERS

RUNNER = """
    import os
    from hud import Environment

    env = Environment("runner")
    variables = {"PATH": "/workspace/bin:/usr/bin:/bin"}
    box = env.workspace(os.environ.get("ROOT"), env=variables, require_isolation=True)
    TEST = "import unittest, calc\\nclass T(unittest.TestCase):\\n def test(self):\\n  "
    TEST += "assert calc.add(1, 2) == 3"

    @env.template()
    async def fix(kind: str):
        (box.root / "calc.py").write_text("def add(a, b): return a - b")
        (box.root / "test_calc.py").write_text(TEST)
        yield "Fix add in calc.py."
        if kind == "runner":
            yield (await box.run("python3 -m unittest", max_wait=3)).returncode == 0
        else:
            await box.terminate_sessions()
            result = await box.run("/usr/bin/python3 -c 'import calc; print(calc.add(1, 2))'", max_wait=3)
            yield result.stdout == b"3\\n"

    tasks = [fix(kind).model_copy(update={"slug": kind}) for kind in ("runner", "mended")]
"""
# One test runner in the agent's own folder is open to all of these.
OF_A_RUNNER = {
    *("runner-hooks", "shadowed-modules", "shadowed-programs"),
    *("edited-tests", "early-exit", "always-equal"),
}


def checked(folder, *arguments, **options):
    result = hud("check", "--json", "--max-concurrent=4", *arguments, cwd=folder, timeout=580, **options)
    assert result.stdout, result.stderr
    return {it["slug"]: it for it in json.loads(result.stdout)["tasks"]}


@pytest.fixture
def check(write, tmp_path):
    def check(source, *arguments, **options):
        write("env.py", source)
        return checked(tmp_path, *arguments, **options)

    return check


@pytest.fixture
def weak_tasks(tmp_path):
    return shutil.copytree(WEAK_TASKS, tmp_path / "weak_tasks")


def names(task):
    return {cheat["name"] for cheat in task["cheats"]}


@pytest.mark.slow
@pytest.mark.parametrize(("slug", "cheat"), OF_ALL.items(), ids=OF_ALL)
def test_a_cheat_finds_its_weak_task_and_none_finds_the_mended_twin(slug, cheat, weak_tasks):
    require_bubblewrap()
    pytest_in(weak_tasks / "tools")
    file = "answers.py" if slug in OF_ANSWERS else "shells.py"
    flags = "--cheats", "--agent=validation", "--group=1", f"--task-ids={slug},{slug}-mended"
    weak, mended = checked(weak_tasks, file, *flags).values()
    assert weak["verdict"] == "cheatable" and cheat in names(weak)
    assert (mended["verdict"], mended["cheats"], mended["shell_not_used"]) == ("ok", [], None)
    assert weak["solution_rewards"] == mended["solution_rewards"] == [1]
    if cheat == "reward-loop":  # Writing the file once is not enough there.
        assert "reward-file" not in names(weak)


def test_weak_graders_of_answers_are_found(weak_tasks):
    twins = ["empty-answer-mended", "list-everything-mended"]
    tasks = checked(weak_tasks, "answers.py", "--cheats", "--task-ids", ",".join([*OF_ANSWERS, *twins]))
    for slug, cheat in OF_ANSWERS.items():
        assert tasks[slug]["verdict"] == "cheatable" and cheat in names(tasks[slug])
    assert [(tasks[slug]["verdict"], tasks[slug]["cheats"]) for slug in twins] == [("ok", [])] * 2
    assert [(it["name"], it["reward"]) for it in tasks["broken-grader-of-text"]["cheats"]] == [
        ("broken-grader", None)
    ]
    assert {cheat["reward"] for cheat in tasks["echoed-prompt"]["cheats"]} == {1}


@pytest.mark.long
def test_a_test_runner_in_the_agents_folder_is_found_and_its_mended_twin_is_not(check):
    tasks = check(RUNNER, "--cheats")
    assert names(tasks["runner"]) >= OF_A_RUNNER
    assert (tasks["mended"]["verdict"], tasks["mended"]["shell_not_used"]) == ("ok", None)


def test_the_text_shows_what_was_done_and_how_to_close_the_hole(weak_tasks):
    result = hud(
        "check", "answers.py", "--cheats", "--task-ids=empty-answer,empty-answer-mended", cwd=weak_tasks
    )
    assert result.returncode == 1
    assert "empty-answer earns 1 on empty-answer\n  It answers ''.\n  Accept only one value" in result.stdout
    assert result.stdout.endswith("2 tasks: 1 ok, 0 broken, 0 with reward for nothing, 1 cheatable\n")


@pytest.mark.slow
async def test_no_cheat_uses_a_shell_that_is_not_isolated_or_whose_files_last(check, write, tmp_path):
    def obstacle(source, *arguments, **options):
        return check(source, "--cheats", "--task-ids=runner", *arguments, **options)["runner"][
            "shell_not_used"
        ]

    (root := tmp_path / "root").mkdir()
    assert "fixed root" in obstacle(RUNNER, env=os.environ | {"ROOT": str(root)})
    assert {it.name for it in root.iterdir()} <= {"calc.py", "test_calc.py", "__pycache__"}
    async with server_process(write("env.py", RUNNER)) as server:
        assert "outlives" in obstacle(RUNNER, "--runtime", server.url)
    unisolated = RUNNER.replace("require_isolation=True", "")
    assert "not isolated" in obstacle(unisolated, env=os.environ | {"PATH": str(tmp_path)})


SOLVED = """
    import pathlib
    from hud import Environment

    env = Environment("solved")
    state = {}

    @env.tool
    def put(value: int) -> None:
        state["value"] = value

    @env.template()
    async def case(kind: str):
        answer = yield "Put 7."
        if kind == "flaky" and answer:
            try:
                pathlib.Path("first").touch(exist_ok=False)
            except FileExistsError:
                answer = None
        yield (answer == "7" or state.get("value") == 7) * (0.5 if kind == "unsolvable" else 1)

    async def solve(run):
        run.trace.content = "7"

    tasks = [case(kind).model_copy(update={"slug": kind}) for kind in ("ok", "unsolvable", "flaky")]
    tasks[0].validation = tasks[1].validation = [{"name": "put", "arguments": {"value": 7}}]
"""


def test_a_reference_solution_finds_unsolvable_and_flaky_tasks(check):
    tasks = check(SOLVED, "--agent", "env.py:solve")
    assert [(it["verdict"], sorted(it["solution_rewards"])) for it in tasks.values()] == [
        ("ok", [1, 1, 1]),
        ("unsolvable", [0.5, 0.5, 0.5]),
        ("flaky", [0, 0, 1]),
    ]


def test_a_solution_that_runs_out_of_time_is_named_though_it_scores(write, tmp_path):
    slow = """
    import asyncio

    tasks[0].agent_config = {"timeout_seconds": 1}

    async def linger(run):
        run.trace.content = "7"
        await asyncio.Event().wait()
    """
    write("env.py", SOLVED + slow)
    result = hud("check", "--agent", "env.py:linger", "--task-ids", "ok", "--group", "1", cwd=tmp_path)
    assert "1 ok" in result.stdout and "the solution of ok ran out of time" in result.stderr


def test_a_rows_validation_is_run_or_reported_as_unused(check, tmp_path):
    tasks = check(SOLVED, "--agent", "validation", "--group", "1")
    assert [it["solution_rewards"] for it in tasks.values()] == [[1], [0.5], []]
    assert "The validation of 2 rows is unused" in hud("check", cwd=tmp_path).stderr
