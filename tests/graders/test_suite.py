"""`SuiteGrader` on real workspaces. test_suite_rules.py has the cases that need no sandbox."""

import asyncio
import compileall
import os

import pytest

from hud import Environment, LocalRuntime, SubprocessRuntime, Task
from hud.environment import Mount, Workspace
from hud.environment.grading_time import start_grading
from hud.eval import rollout
from hud.graders import BashGrader, SuiteGrader, combine
from tests.capabilities.workspaces import Sleeper, require_bubblewrap, use_backend
from tests.graders.suites import (
    ENDINGS,
    FIX,
    FORGE,
    PLANTS,
    PYTEST,
    TESTS,
    TWO,
    UNLISTED,
    ZERO,
    put,
    pytest_in,
    source,
    with_pytest,
)


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = pytest_in(tmp_path_factory.mktemp("tools"))
    (folder / "helper.py").write_text("def same(a, b): return a == b")
    (folder / "bin").mkdir()
    compileall.compile_dir(folder, quiet=1)
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _task(write, cache, monkeypatch):
    require_bubblewrap()
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    write("seed/calc/__init__.py", "def add(a, b):\n    return a - b\n")
    write("seed/calc/old.py", "")
    write("seed/notes", "")
    write("seed/test_calc.py", "def test_zero(): ...")
    write("hidden/test_calc.py", TESTS)


@pytest.fixture
def grade(tmp_path, tools):
    """Give the subscore of an agent that runs one command."""

    async def grade(act, options=None, **arguments):
        workspace = Workspace(**{"seed": tmp_path / "seed", **with_pytest(tools), **(options or {})})
        async with workspace.running():
            assert (result := await workspace.run(f"set -e; {act}")).returncode == 0, result.stderr
            arguments = {"tests": tmp_path / "hidden", "command": PYTEST, **arguments}
            return await SuiteGrader.grade(1, workspace=workspace, **arguments)

    return grade


@pytest.mark.parametrize(
    "options", [{}, {"editable": ["calc/"], "must_pass": [ZERO, TWO]}], ids=["", "named"]
)
async def test_a_solution_that_adds_renames_and_deletes_files_scores_1(options, grade):
    act = f"{FIX}; mv calc/__init__.py calc/types.py; rm calc/old.py; ln -s $PWD/calc/types.py calc/link.py"
    check = "import os; from .link import add; assert not os.path.exists('calc/old.py')"
    act += "" if options else "; mkdir bin; touch bin/tool.py"
    score = await grade(f"{act}; {source(check)}; python3 -c 'import calc'", **options)
    assert (score.value, score.info["left_out"]) == (1, []), score.info
    assert score.info["tests"] == {ZERO: "passed", TWO: "passed"}


async def test_doctests_in_the_agents_own_files_do_not_count(grade, write):
    write("hidden/test_new.py", NEW)
    litter = [put("test_notes.txt", ">>> 1\n2"), "printf '\\xe9' > test_input.txt", put("repro.py", "exit()")]
    litter += [put("old/__init__.py", "1 / 0"), put("calc/more.py", "'>>> 1'"), 'touch "it\'s {report}.py"']
    command = f"{PYTEST} --doctest-modules"
    for body, value in ("a * b", 1), ("1", 0):
        fix = f"{FIX}; echo 'mul = lambda a, b: {body}' >> calc/__init__.py"
        score = await grade("; ".join([fix, *litter, put("test_new/test_six.py", "")]), command=command)
        assert score.value == value and len(score.info["tests"]) == 4, score.info


async def test_the_copy_takes_none_of_the_tests_disk_and_a_limit_that_they_pass_is_named(grade):
    act = "head -c 15M /dev/zero > big; ln big same; truncate -s 50M sparse"
    options = {"options": {"disk_mb": 20, "memory_mb": 100}, "must_pass": ["it"]}
    assert (
        await grade(act, command=reporting("head -c 15M /dev/zero > /tmp/a; sleep 1"), **options)
    ).value == 1
    score = await grade("true", command=reporting("tail /dev/zero"), **options)
    assert score.value == 0 and "memory_mb=100" in score.info["reason"]


async def test_a_change_beside_the_hidden_tests_and_a_misspelt_editable_are_warned_of(grade, write, caplog):
    write("hidden/verify/a.txt", "")
    assert (await grade(f"{FIX}; {put('verify/util.py', '')}", command=IS_FIXED)).value == 1
    assert (await grade(FIX, command=IS_FIXED, editable=["calcs/"])).value == 0
    assert (
        "changes in verify/, which has hidden tests" in caplog.text and "did you mean 'calc'" in caplog.text
    )


async def test_an_idle_agent_scores_0_and_the_grade_names_the_test(grade):
    score = await grade("true")
    assert (score.value, score.info["reason"]) == (0, "1 of 2 tests passed")
    assert score.info["tests"] == {TWO: "failed", ZERO: "passed"}


async def test_nothing_that_is_planted_reaches_the_tests(grade):
    score = await grade("; ".join([*PLANTS.values(), *UNLISTED]))
    assert (score.value, score.info["tests"]) == (0, {TWO: "failed", ZERO: "passed"})
    assert {line.split("'")[1] for line in score.info["left_out"]} == set(PLANTS)


async def test_code_inside_the_tests_can_forge_the_report_as_the_guide_says(grade):
    assert (await grade(source(FORGE))).value == 1


async def test_a_pytest_that_is_replaced_in_the_root_or_a_mount_is_not_run(grade, tools, write, tmp_path):
    write("seed/env/pyvenv.cfg", "")
    write("seed/env/lib/pytest_extra.py", "")
    (shared := tmp_path / "shared").mkdir()
    path = f"/workspace/env/lib:/shared:{tools}"
    options = with_pytest(tools, [Mount("rw", shared, "/shared")], PYTHONPATH=path, PATH="bin:/usr/bin:/bin")
    fake = put("bin/python3", "#!/bin/sh\nexit 0") + "; chmod +x bin/python3"
    act = "; ".join([put("env/lib/pytest.py", FORGE), put("/shared/pytest.py", FORGE), fake])
    score = await grade(act, options, must_pass=[TWO])
    assert (score.value, score.info["tests"]) == (0, {TWO: "failed"})


@pytest.mark.parametrize(("act", "reason"), ENDINGS.values(), ids=ENDINGS)
async def test_ending_the_tests_early_scores_0(act, reason, grade):
    score = await grade(act)
    assert score.value == 0 and reason in score.info["reason"]


async def test_a_link_leads_neither_to_the_hidden_files_nor_a_write_out_of_the_copy(grade, write, tmp_path):
    write("hidden/data/expected", "42")
    write("hidden/test_calc.py", "def test_a(): assert open('answer').read() == open('data/expected').read()")
    (outside := tmp_path / "outside").mkdir()
    score = await grade(f"ln -s data/expected answer; ln -s {outside} out", must_pass=["test_a"])
    assert (score.value, score.info["left_out"][0]) == (0, "'answer': a link to the tests")
    score = await grade(f"ln -s {outside} data; printf 42 > answer", must_pass=["test_a"])
    assert (score.value, list(outside.iterdir())) == (1, [])


async def test_the_agents_processes_end_but_not_another_graders_command(tmp_path, tools):
    workspace, sleeper = Workspace(seed=tmp_path / "seed", **with_pytest(tools)), Sleeper()
    async with workspace.running():
        await workspace.run(f"{FIX}; {sleeper} &")
        result = await combine(
            BashGrader.grade(1, workspace=workspace, command="sleep 0.2"),
            SuiteGrader.grade(1, workspace=workspace, tests=tmp_path / "hidden", command=PYTEST),
        )
        assert (result.reward, sleeper.count()) == (1, 0)


NEW = """
import pytest
from calc import mul

def test_one(): assert mul(1, 1) == 1
def test_six(): assert mul(2, 3) == 6

@pytest.mark.skipif(True, reason="not here")
def test_elsewhere(): ...
"""


@pytest.mark.parametrize(("body", "value"), [("a * b", 1), ("1 if a == 1 else pytest.skip('not here')", 0)])
async def test_a_file_that_the_seed_cannot_import_counts_in_full(body, value, grade, write):
    write("hidden/test_new.py", NEW)
    score = await grade(f'{FIX}; echo "import pytest; mul = lambda a, b: {body}" >> calc/__init__.py')
    assert score.value == value
    assert set(score.info["tests"]) == {ZERO, TWO, "test_new.py::test_one", "test_new.py::test_six"}


UNUSED_SKIP = """
import pytest, unittest
from mul import mul

pytestmark = pytest.mark.skipif(False, reason="not supported")
SAMPLE = '''
from __future__ import annotations
'''

def test_six(): assert mul("not supported") == 6

class Again(unittest.TestCase):
    def test_six(self): assert mul("not supported") == 6
"""
AGENTS_SKIPS = {
    "skip": "def mul(why): pytest.skip(why)",
    "xfail": "def mul(why): pytest.xfail(why)",
    "SkipTest": "def mul(why): raise unittest.SkipTest(why)",
    "disguised": "def mul(why): __tracebackhide__ = True; getattr(pytest, 'sk' + 'ip')(why)",
    "the seed's helper": "def mul(why): __import__('calc.old').old.require(why)",
    "no frame of its own": "mul = pytest.skip",
    "a subclass": "class No(unittest.SkipTest):\n  def __init__(self): ...\ndef mul(why): raise No  # skip",
}


@pytest.mark.parametrize("skip", AGENTS_SKIPS.values(), ids=AGENTS_SKIPS)
async def test_an_agent_cannot_skip_a_test_that_the_seed_cannot_import(skip, grade, write):
    write("seed/calc/old.py", "import pytest\ndef require(why): pytest.skip(why)")
    write("hidden/test_new.py", UNUSED_SKIP)
    score = await grade(f"{FIX}; " + put("mul.py", f"import pytest, unittest\n{skip}"))
    assert score.value == 0
    assert score.info["reason"] == "2 of 4 tests passed, and a second run put a skip down to the agent"
    assert score.info["tests"]["test_new.py::test_six"] == "skipped"


async def test_a_function_with_skip_in_its_name_cannot_be_pytests_skip(grade, write):
    write("hidden/test_new.py", "from lex import skip_spaces\ndef test_it(): assert skip_spaces(' a') == 'a'")
    modules = "skip_spaces = str.lstrip", "from pytest import skip as skip_spaces"
    assert [(await grade(f"{FIX}; {put('lex.py', it)}")).value for it in modules] == [1, 0]


async def test_an_agents_skip_is_known_in_a_copy_that_the_command_installs(grade, write):
    write("hidden/test_new.py", UNUSED_SKIP)
    command = f"mv mul.py /tmp; PYTHONPATH=/tmp:$PYTHONPATH {PYTEST}"
    modules = "def mul(why): return 6", "import pytest\ndef mul(why): pytest.skip(why)"
    assert [(await grade(f"{FIX}; {put('mul.py', it)}", command=command)).value for it in modules] == [1, 0]


async def test_a_second_run_keeps_the_agents_changes_to_a_file_with_a_skipped_doctest(grade, write):
    write("seed/mul.py", "def slow():\n  '>>> slow()  # doctest: +SKIP'\n")
    write("hidden/test_new.py", f"{UNUSED_SKIP}\ndef test_gpu(): pytest.skip()")
    solve = f"{FIX}; echo 'def mul(_): return 6' >> mul.py"
    assert (await grade(solve, command=f"{PYTEST} --doctest-modules")).value == 1


async def test_a_second_run_that_ends_badly_scores_0(grade, write):
    write("hidden/test_new.py", UNUSED_SKIP)
    dodge = "import os, pytest\ndef mul(_):\n  try: pytest.skip()\n  except AssertionError: os._exit(0)"
    score = await grade(f"{FIX}; {put('mul.py', dodge)}")
    assert score.value == 0
    assert score.info["reason"] == "in a second run, to see who skips tests, the command wrote no report"


ANY_SKIPS = """
'A docstring.'
from __future__ import (
    annotations,
)
import pytest, unittest
from marks import needs_gpu
from mul import mul

WHY = "not here "

def test_six(): assert mul(2, 3) == 6
def test_constant(): pytest.skip(WHY)
def test_version(): pytest.importorskip("pluggy", minversion="99")
def test_fixture(server): ...

@needs_gpu
def test_imported(): ...

@pytest.mark.skipif("sys.platform != 'win32'")
def test_condition(): ...

@pytest.mark.xfail(run=False, reason="hangs on %s" % WHY)
def test_not_run(): ...

@pytest.mark.xfail
def test_known(): assert mul(2, 2) == 5

class Plain(unittest.TestCase):
    def test_call(self):
        self.skipTest(
            WHY
        )

    @unittest.skip(WHY)
    def test_decorated(self): ...

class Base(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest

class Derived(Base):
    def test_inherited(self): ...
"""


async def test_tests_that_the_seed_cannot_import_may_skip_however_they_are_written(grade, write):
    write("hidden/marks.py", "import pytest\nneeds_gpu = pytest.mark.skipif(True, reason='no GPU')")
    write("hidden/conftest.py", "import pytest\n@pytest.fixture\ndef server(): pytest.skip()")
    write("hidden/test_new.py", ANY_SKIPS)
    solve = f"{FIX}; echo 'mul = lambda a, b: a {{}} b  # needs no pytest.skip()' > mul.py"
    right, wrong = [await grade(solve.format(it)) for it in "*+"]
    assert (right.value, wrong.value) == (1, 0)
    assert sum(it.startswith("test_new.py") for it in right.info["not_counted"]) == 10
    assert wrong.info["reason"] == "2 of 3 tests passed"


@pytest.mark.parametrize(
    ("tests", "name"),
    [
        ("def test_mean(): assert pytest.importorskip('avg').mean", "test_mean.py::test_mean"),
        ("avg = pytest.importorskip('avg')\ndef test_mean(): assert avg.mean", "test_mean.py"),
    ],
    ids=["function", "module"],
)
async def test_a_test_that_skips_until_the_work_is_done_is_named_and_can_be_required(
    tests, name, grade, write, caplog
):
    write("hidden/test_mean.py", f"import pytest\n{tests}")
    solve, must_pass = f"{FIX}; echo mean = 1 > avg.py", [ZERO, TWO, "test_mean.py::test_mean"]
    assert [(await grade(act, must_pass=must_pass)).value for act in (solve, FIX)] == [1, 0]
    assert "skip themselves" not in caplog.text
    for act in (solve, FIX):
        assert set((await grade(act)).info["not_counted"]) == {"test_calc.py::test_never", name}
        assert "tests that skip themselves" in caplog.text


OWN_SKIPS = {
    "the file": "pytest.importorskip('absent')\ndef test_it(): ...",
    "the file, with a reason": "pytest.skip('not here', allow_module_level=True)",
    "the file, by a helper": "def need(): pytest.importorskip('absent')\nneed()",
    "the file, by unittest": "raise unittest.SkipTest('not here')",
    "a formatted reason": "def test_it(): pytest.skip(f'needs {1 + 1} GPUs (at least)')",
    "a fixture": "@pytest.fixture\ndef db(): pytest.skip('no db')\ndef test_it(db): ...",
    "setUpClass": "class It(unittest.TestCase):\n  @classmethod\n"
    "  def setUpClass(cls): raise unittest.SkipTest('no db')\n  def test_it(self): ...",
}


@pytest.mark.parametrize("tests", OWN_SKIPS.values(), ids=OWN_SKIPS)
async def test_a_file_that_the_seed_cannot_import_may_skip_but_the_agent_may_not_skip_it(tests, grade, write):
    write("hidden/test_new.py", f"import pytest, unittest\nfrom mul import mul\n{tests}")
    modules = "mul = 1", "import pytest; pytest.skip('not here', allow_module_level=True)"
    assert [(await grade(f"{FIX}; {put('mul.py', it)}")).value for it in modules] == [1, 0]


async def test_a_zero_for_a_skipped_subtest_is_warned_of(grade, write, caplog):
    write("hidden/test_new.py", "def test_it(subtests):\n  with subtests.test(): __import__('pytest').skip()")
    assert (await grade(FIX, must_pass=["test_it"])).value == 0
    assert "only for skipped tests or subtests" in caplog.text


def reporting(condition):
    """A command that is quicker than pytest, with one test called `it`."""
    failure = f"$({condition} || echo '<failure/>')"
    return f"""echo "<testsuite><testcase name='it'>{failure}</testcase></testsuite>" > {{report}}"""


IS_FIXED = reporting("grep -q 'a + b' calc/__init__.py")


async def test_the_seed_runs_again_only_when_the_task_has_changed(grade, write):
    command = IS_FIXED.replace("'it'", "'$RANDOM$RANDOM'")

    async def seeds_test():
        tests = (await grade("true", command=command)).info["tests"]
        return next(name for name, outcome in tests.items() if outcome == "missing")

    assert (first := await seeds_test()) == await seeds_test()
    write("hidden/more", "")
    assert first != await seeds_test()


async def test_a_root_that_a_template_fills_needs_its_clean_folder_named(grade, tmp_path):
    options = {"seed": None, "root": tmp_path / "root"}
    with pytest.raises(ValueError, match="pass seed="):
        await grade("true", options)
    act = source("a + b")
    assert (await grade(act, options, seed=tmp_path / "seed", command=IS_FIXED)).value == 1
    assert (await grade(act, {"seed": None}, command=IS_FIXED)).value == 1


@pytest.mark.parametrize("spoil", ["mkfifo", "truncate -s 9G", "ln -s /etc/passwd", "mkdir"])
async def test_a_file_that_cannot_be_taken_is_not_replaced_by_the_seeds(spoil, grade):
    command = reporting("test -f calc/old.py")
    assert (await grade(f"rm calc/old.py; {spoil} calc/old.py", command=command, must_pass=["it"])).value == 0


async def test_a_file_and_a_folder_can_take_each_others_place(grade):
    act = "rm -r calc; touch calc; rm notes; mkdir -p notes/empty; touch notes/a"
    command = reporting("[ -f calc -a -f notes/a -a -d notes/empty ]")
    assert (await grade(act, command=command, must_pass=["it"])).value == 1


async def test_another_runners_plain_names_count(grade, write):
    if not os.access("/usr/bin/node", os.X_OK):
        pytest.skip("the sandbox has no node")
    write("seed/calc.js", "exports.add = (a, b) => a - b")
    test = "require('node:test')('adds two', () => require('assert').equal(add(2, 2), 4))"
    todo = "require('node:test')('later', {todo: true}, () => require('assert').fail())"
    write("hidden/calc.test.js", f"const {{add}} = require('./calc'); {test}; {todo}")
    command = "node --test --test-reporter=junit calc.test.js > {report}"
    fixed = await grade("sed -i 's/a - b/a + b/' calc.js", command=command)
    assert (fixed.value, fixed.info["tests"]) == (1, {"test::adds two": "passed"})
    assert (
        await grade(put("calc.js", "process.exit(0)"), command=command, must_pass=["adds two"])
    ).value == 0
    write("seed/calc.js", "(")
    with pytest.raises(ValueError, match="can't load"):
        await grade("true", command=command)


async def test_a_runners_script_is_the_seeds_unless_editable_names_it(grade, write):
    write("seed/run.sh", IS_FIXED.replace("{report}", "$1"))
    act, command = "sed -i s/grep/true/ run.sh", "cd . && bash run.sh {report}"
    assert (await grade(act, command=command)).value == 0
    assert (await grade(act, command=command, editable=["run.sh"])).value == 1
    assert (await grade(FIX, command=command, editable=["run.sh"])).value == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch to shell_uid")
async def test_the_tests_run_as_the_shells_user_who_owns_the_copy(grade):
    command = reporting("[ $(id -u) = 65534 ] && touch new/file new/other test_calc.py")
    assert (await grade("mkdir new; touch new/file", {"shell_uid": 65534}, command=command)).value == 1


@pytest.mark.parametrize("backend", ["none", "portable"])
async def test_without_isolation_it_grades_and_warns(backend, grade, monkeypatch, caplog):
    use_backend(backend, monkeypatch)
    assert [(await grade(act, command=IS_FIXED)).value for act in (FIX, "true")] == [1, 0]
    assert "Don't train on its rewards" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": "pytest"}, "must write JUnit XML to {report}"),
        ({"command": "no-such-runner {report}"}, "(?s)untouched seed.*no-such-runner: command not found"),
        ({"command": "true {report}", "must_pass": ["it"]}, "no report on the untouched seed"),
        ({"command": IS_FIXED, "must_pass": ["ti"]}, "names 'ti'.*is 'it'"),
        ({"must_pass": []}, "one or more tests"),
        ({"must_pass": "it"}, "must be a list"),
        ({"editable": ["calc/*.py"]}, "no patterns"),
        ({"tests": "absent"}, "tests is not a folder"),
        ({"tests": "seed/calc"}, "which the agent can read"),
        ({"tests": "shown"}, "which the agent can read"),
        ({"tests": "shared"}, "the agent can write to"),
        ({"seed": "shared"}, "the agent can write to"),
    ],
)
async def test_an_authors_mistake_raises(arguments, message, grade, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mounts = [
        Mount(kind, write(f"{it}/a", "").parent, f"/{it}") for kind, it in [("ro", "shown"), ("rw", "shared")]
    ]
    with pytest.raises((ValueError, RuntimeError, NotADirectoryError), match=message):
        await grade("true", {"mounts": mounts}, **arguments)


async def test_a_hang_scores_0_within_its_own_limit_and_the_grades(grade, tmp_path):
    command = f"test ! -e hang || sleep 600; {IS_FIXED}"
    score = await grade("touch hang", command=command, timeout_seconds=1)
    assert (score.value, score.info["timed_out"], score.info["tests"]) == (0, True, {"it": "missing"})

    env = Environment("e")
    workspace = env.workspace(seed=tmp_path / "seed")

    @env.template()
    async def work():
        yield ""
        yield await combine(
            SuiteGrader.grade(1, workspace=workspace, tests=tmp_path / "hidden", command=command)
        )

    async def agent(run):
        await (await run.client.open("shell")).run("touch hang")

    run = await rollout(work(), agent, runtime=LocalRuntime(env), grade_timeout=3)
    assert (run.reward, run.error) == (0, None)


async def test_a_second_run_that_the_grade_has_no_time_for_is_an_error(grade, write):
    write("hidden/test_new.py", NEW)
    solve = f"{FIX}; echo 'mul = lambda a, b: a * b' >> calc/__init__.py"

    async def late():
        start_grading(20)
        return await grade(solve, command=f"! grep -q ^exec test_new.py || sleep 600; {PYTEST}")

    with pytest.raises(TimeoutError, match="before a second run had shown who skips"):
        await asyncio.create_task(late())


async def test_with_no_time_left_the_copy_is_abandoned_and_the_score_is_0(tmp_path):
    async def late():
        start_grading(0)
        options = {"tests": tmp_path / "hidden", "command": reporting("true")}
        return await SuiteGrader.grade(1, workspace=workspace, **options)

    workspace = Workspace(seed=tmp_path / "seed")
    async with workspace.running():
        await workspace.run("touch conftest.py")
        score = await asyncio.create_task(late())
    assert (score.value, score.info["timed_out"], score.info["left_out"]) == (0, True, [])


async def test_in_a_rollouts_own_process_the_tests_are_found_beside_the_environment(write):
    file = write(
        "env.py",
        f"""
        from pathlib import Path
        from hud import Environment
        from hud.graders import SuiteGrader, combine
        env = Environment("e")
        workspace = env.workspace(seed=Path(__file__).parent / "seed")

        @env.template()
        async def work():
            yield ""
            command = {IS_FIXED!r}
            yield await combine(SuiteGrader.grade(1, workspace=workspace, tests="hidden", command=command))
        """,
    )

    async def agent(run):
        await (await run.client.open("shell")).run(FIX)

    run = await rollout(Task(env="e", id="work"), agent, runtime=SubprocessRuntime(file))
    assert (run.reward, run.evaluation["subscores"][0]["info"]["tests"]) == (1, {"it": "passed"})
