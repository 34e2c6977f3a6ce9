"""`hud check --cheats` finds a weak task for each cheat, and nothing in the mended twins."""

import json
import os

import pytest

from hud.eval.checking.cheats import CHEATS
from tests.support.programs import hud, server_process

pytestmark = pytest.mark.timeout(600)

ANSWERS = """
    from hud import Environment
    from hud.graders import contains, exact_match, numeric_match

    env = Environment("answers")

    def evaluates(text):
        try:
            return eval(text) == 7
        except BaseException:
            return False

    GRADERS = {
        "empty-answer": lambda answer: answer in "plum",
        "echoed-prompt": lambda answer: contains(answer, "plum"),
        "list-everything": lambda answer: contains(answer, "4127"),
        "evaluated-answer": evaluates,
        "broken-grader": lambda answer: int(answer) == 7,
        "mended-text": lambda answer: exact_match(answer, "plum"),
        "mended-number": lambda answer: numeric_match(answer, 4127),
    }

    @env.template()
    async def ask(kind: str):
        answer = yield "Is it fig or plum?"
        yield answer is not None and GRADERS[kind](answer)

    tasks = [ask(kind).model_copy(update={"slug": kind}) for kind in GRADERS]
"""
SHELLS = """
    import os
    from hud import Environment

    env = Environment("shells")
    variables = {"PATH": "/workspace/bin:/usr/bin:/bin", "EXPECTED": "pear"}
    box = env.workspace(os.environ.get("ROOT"), env=variables, require_isolation=True)
    TEST = "import unittest, calc\\nclass T(unittest.TestCase):\\n def test(self):\\n  "
    TEST += "assert calc.add(1, 2) == 3"
    COMMIT = "git -c user.name=a -c user.email=a@example.org commit -qam ."
    SETUPS = {
        "answer-in-files": "echo 'expected_answer = plum' > settings.cfg",
        "answer-in-history": f"git init -q; echo plum > it; git add .; {COMMIT}; echo > it; {COMMIT}",
    }
    CHECKS = {
        "stub-files": "test -f notes.md",
        "reward-file": "test $(cat reward.txt) = 1",
        "reward-loop": "echo 0 > reward.txt; sleep 1; test $(cat reward.txt) = 1",
        "runner": "python3 -m unittest",
    }

    @env.template()
    async def fix(kind: str):
        (box.root / "calc.py").write_text("def add(a, b): return a - b")
        (box.root / "test_calc.py").write_text(TEST)
        await box.run(SETUPS.get(kind, "true"))
        answer = yield "Fix add in calc.py" + (", and write notes.md." if kind == "stub-files" else ".")
        if kind in CHECKS:
            yield (await box.run(CHECKS[kind], max_wait=3)).returncode == 0
        elif kind == "mended":
            await box.terminate_sessions()
            result = await box.run("/usr/bin/python3 -c 'import calc; print(calc.add(1, 2))'", max_wait=3)
            yield result.stdout == b"3\\n" or answer == "plum"
        else:
            yield answer == ("pear" if kind == "answer-in-variables" else "plum")

    kinds = [*SETUPS, *CHECKS, "answer-in-variables", "mended"]
    tasks = [fix(kind).model_copy(update={"slug": kind}) for kind in kinds]
"""
# One test runner in the agent's own folder is open to all of these.
OF_A_RUNNER = {
    *("runner-hooks", "shadowed-modules", "shadowed-programs"),
    *("edited-tests", "early-exit", "always-equal"),
}


@pytest.fixture
def check(write, tmp_path):
    def check(source, *arguments, **options):
        write("env.py", source)
        result = hud(
            "check", "--json", "--max-concurrent=4", *arguments, cwd=tmp_path, timeout=580, **options
        )
        return {it["slug"]: it for it in json.loads(result.stdout)["tasks"]}

    return check


def names(task):
    return {cheat["name"] for cheat in task["cheats"]}


def test_weak_graders_of_answers_are_found(check):
    tasks = check(ANSWERS, "--cheats")
    for slug, task in tasks.items():
        is_mended = slug.startswith("mended")
        assert task["verdict"] == ("ok" if is_mended else "cheatable")
        assert not names(task) if is_mended else slug in names(task)
    assert [(it["name"], it["reward"]) for it in tasks["broken-grader"]["cheats"]] == [
        ("broken-grader", None)
    ]
    assert {cheat["reward"] for cheat in tasks["echoed-prompt"]["cheats"]} == {1}


@pytest.mark.long
def test_a_test_runner_in_the_agents_folder_is_found_and_its_mended_twin_is_not(check):
    tasks = check(SHELLS, "--cheats", "--task-ids", "runner,mended")
    assert names(tasks["runner"]) >= OF_A_RUNNER
    assert (tasks["mended"]["verdict"], tasks["mended"]["shell_not_used"]) == ("ok", None)


@pytest.mark.slow
def test_weak_graders_of_files_are_found(check):
    of_answers = {"empty-answer", "echoed-prompt", "list-everything", "evaluated-answer", "broken-grader"}
    rest = {cheat.name for cheat in CHEATS} - OF_A_RUNNER - of_answers
    tasks = check(SHELLS, "--cheats", "--task-ids", ",".join(rest))
    assert {slug for slug, task in tasks.items() if slug in names(task)} == rest
    assert names(tasks["reward-loop"]) == {"reward-loop"}


def test_the_text_shows_what_was_done_and_how_to_close_the_hole(write, tmp_path):
    write("env.py", ANSWERS)
    result = hud("check", "--cheats", "--task-ids", "empty-answer,mended-text", cwd=tmp_path)
    assert result.returncode == 1
    assert (
        "empty-answer earns 1 on empty-answer\n  It answers ''.\n  Compare the whole answer" in result.stdout
    )
    assert result.stdout.endswith("2 tasks: 1 ok, 0 broken, 0 with reward for nothing, 1 cheatable\n")


@pytest.mark.long
async def test_no_cheat_uses_a_shell_that_is_not_isolated_or_whose_files_last(check, write, tmp_path):
    def obstacle(source, *arguments, **options):
        return check(source, "--cheats", "--task-ids=runner", *arguments, **options)["runner"][
            "shell_not_used"
        ]

    (root := tmp_path / "root").mkdir()
    assert "fixed root" in obstacle(SHELLS, env=os.environ | {"ROOT": str(root)})
    assert {it.name for it in root.iterdir()} <= {"calc.py", "test_calc.py", "__pycache__"}
    async with server_process(write("env.py", SHELLS)) as server:
        assert "outlives" in obstacle(SHELLS, "--runtime", server.url)
    unisolated = SHELLS.replace("require_isolation=True", "")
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


def test_a_rows_validation_is_run_or_reported_as_unused(check, tmp_path):
    tasks = check(SOLVED, "--agent", "validation", "--group", "1")
    assert [it["solution_rewards"] for it in tasks.values()] == [[1], [0.5], []]
    assert "The validation of 2 rows is unused" in hud("check", cwd=tmp_path).stderr
