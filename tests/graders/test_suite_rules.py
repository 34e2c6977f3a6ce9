"""The parts of `SuiteGrader` that work on plain data: reports, verdicts and the choice of changes."""

from pathlib import PurePosixPath

import pytest

from hud.graders.suite.report import BadReportError, Case, read_report
from hud.graders.suite.selection import Selection
from hud.graders.suite.verdict import SuiteFiles, by_names, by_seed, unknown_names

BAD_REPORTS = {
    "empty": b"",
    "cut": b"<testsuite><testcase name='a'/>",
    "no tests": b"<testsuite tests='5'/>",
    "entity": b"<!DOCTYPE a [<!ENTITY b 'a'>]><testcase name='&b;'/>",
    "encoding": b"<?xml version='1.0' encoding='nothing'?><testcase name='a'/>",
    "wide encoding": b"<?xml version='1.0' encoding='shift_jis'?><testcase name='a'/>",
    "deep": b"<a>" * 1000 + b"<testcase name='a'/>" + b"</a>" * 1000,
}


@pytest.mark.parametrize("data", BAD_REPORTS.values(), ids=BAD_REPORTS)
def test_a_hostile_report_is_no_report(data):
    with pytest.raises(BadReportError):
        read_report(data)


def test_a_huge_report_is_refused():
    with pytest.raises(BadReportError, match="over 64 MiB"):
        read_report(b"<testcase name='a'/>" + b" " * 64 * 1024**2)


def test_every_case_of_a_name_must_pass():
    cases = read_report(b"""<testsuites><testsuite>
        <testcase classname="com.A" name="one"/><testcase classname="com.B" name="one"><error/></testcase>
        <testcase classname="t.x" name="two"/><testcase classname="t.x" name="two"><failure/></testcase>
        <testcase name="off" status="notrun"/><testcase classname="t.x" name="ok[a/b.py]"/>
    </testsuite></testsuites>""")
    outcomes = {"com.A.one": "passed", "com.A::one": "passed", "one": "failed", "t/x.py::two": "failed"}
    outcomes |= {"off": "skipped", "./t/x.py::ok[a/b.py]": "passed", "x.py::ok[a/b.py]": "missing"}
    assert by_names(list(outcomes), cases).listing() == outcomes


def test_only_a_todo_may_fail_and_count_as_skipped():
    cases = read_report(b"""<testsuite>
        <testcase name="todo"><skipped type="todo"/><failure/></testcase>
        <testcase name="subtest"><skipped type="pytest.skip"/><failure/></testcase>
        <testcase name="plain"><failure/></testcase>
    </testsuite>""")
    assert [case.outcome for case in cases] == ["skipped", "failed", "failed"]


FILES = SuiteFiles([PurePosixPath("t.py"), PurePosixPath("u.py")])
UNCOLLECTED = Case("", "", "t", "failed", "collection failure")


def case(name, outcome="passed", message="", classname="t"):
    return Case("", classname, name, outcome, message)


@pytest.mark.parametrize(
    ("seed", "cases", "exit_code", "has_passed"),
    [
        ([case("a", "failed"), case("b", "skipped")], [case("a"), case("b", "skipped")], 0, True),
        ([case("a", "failed"), case("b", "skipped")], [case("a"), case("b", "failed")], 1, False),
        ([case("a", "failed"), case("b")], [case("a")], 0, False),
        # The seed's run stopped at its first failure.
        ([case("a", "failed")], [case("a"), case("b", "skipped")], 0, False),
        ([UNCOLLECTED], [case("a")], 0, True),
        ([UNCOLLECTED], [case("a")], 2, False),
        ([UNCOLLECTED], [case("a"), case("")], 0, False),
        ([UNCOLLECTED], [case("a", classname="u")], 0, False),
        ([UNCOLLECTED], [case("a"), case("b", "skipped")], 0, False),
    ],
)
def test_the_seeds_report_says_what_must_pass(seed, cases, exit_code, has_passed):
    assert by_seed(seed, cases, exit_code, FILES).has_passed == has_passed


SKIPPED = case("b", "skipped")
EMPTY, NOT_PYTHON = case("b", "skipped", "got empty parameter set for (op)"), case("b", "skipped", "", "go")


@pytest.mark.parametrize(
    ("skipped", "guarded", "has_passed"),
    [
        (SKIPPED, [SKIPPED], True),
        (SKIPPED, [case("b")], True),
        (SKIPPED, [SKIPPED, case("b", "failed")], False),
        (SKIPPED, [case("a", "failed")], False),
        (EMPTY, [EMPTY], False),
        (NOT_PYTHON, [NOT_PYTHON], False),
    ],
)
def test_a_skip_that_the_seed_did_not_reach_must_hold_in_a_guarded_run(skipped, guarded, has_passed):
    assert by_seed([UNCOLLECTED], [case("a"), skipped], 0, FILES, guarded).has_passed == has_passed


def test_a_run_with_only_skips_does_not_pass():
    assert not by_seed([UNCOLLECTED], [SKIPPED], 0, FILES, [SKIPPED]).has_passed


def test_a_name_is_unknown_only_if_no_solution_could_add_its_test():
    names, seed = ["t.py::a[mul]", "t.py::b", "t.py::a", "hidden/t.py::b"], [case("a[add]"), case("b")]
    assert unknown_names(names, seed, FILES) == ["t.py::a", "hidden/t.py::b"]
    for stand_in in (UNCOLLECTED, case("u", "skipped", "collection skipped", "")):
        assert unknown_names(names, [*seed, stand_in], FILES) == []


def test_a_seed_that_skips_everything_is_the_authors_error():
    with pytest.raises(ValueError, match="skips every test"):
        by_seed([case("a", "skipped")], [case("a", "skipped")], 0, FILES)


SEED = (
    "src/calc/__init__.py plain/a.py queue.py html/index.html lib/test/client.py ci/run.sh old/test/test_a.py"
)
TESTS = "checks/test_calc.py checks/support.py"


def refusal(path, editable=None):
    seed, tests = (list(map(PurePosixPath, it.split())) for it in (SEED, TESTS))
    editable = editable and list(map(PurePosixPath, editable))
    command = "cd ci; A=b bash run.sh --out={report}"
    options = {"command": command, "editable": editable, "installed": ["numpy"]}
    return Selection(seed, tests, lambda _: b"from plain.a import b", **options).refusal(PurePosixPath(path))


WORK = """new.py src/calc/json.py src/calc/sub/types.py plain/types.py fresh/types.py queue/__init__.py
    html/page.py json/data.txt lib/test/client.py support.py"""
NOT_WORK = """json.py src/numpy.py src/json/__init__.py checks/random.py html/__init__.py zlib.cpython-311.so
    checks/support/__init__.py src/calc/conftest.py src/calc/a.pyc old/test/data.txt ci/run.sh checks
    node_modules/jest/a.js Makefile"""


def test_ordinary_work_is_taken_and_what_could_change_the_run_is_not():
    assert [path for path in WORK.split() if refusal(path)] == []
    assert [path for path in NOT_WORK.split() if not refusal(path)] == []


def test_no_new_module_takes_the_name_of_a_hidden_helper():
    seed = [PurePosixPath("src/calc/__init__.py")]
    tests = list(map(PurePosixPath, ["tests/test_a.py", "tests/helpers.py", "tests/utils.py", "checks.py"]))
    source = b"from tests.helpers import same\nimport checks, calc.utils"
    selection = Selection(seed, tests, lambda _: source, command="pytest {report}")
    rivals = ["src/tests/__init__.py", "src/tests/helpers.py", "src/checks.py", "tests.py", "src/checks/a.py"]
    assert [it for it in rivals if not selection.refusal(PurePosixPath(it))] == []
    assert [it for it in ["src/utils.py", "src/calc/checks.py"] if selection.refusal(PurePosixPath(it))] == []


def test_a_folder_of_tests_by_another_name_is_told_from_a_package_of_that_name():
    tests = list(map(PurePosixPath, ["testing/test_a.py", "lib/testing/tests/test_b.py"]))
    selection = Selection([], tests, lambda _: b"", command="pytest {report}")
    reasons = [selection.refusal(PurePosixPath(it)) for it in ("testing/util.py", "lib/testing/util.py")]
    assert reasons == ["a test", None]


def test_editable_narrows_the_choice_and_can_name_an_exception_but_no_hidden_test():
    editable = ["src/", "Makefile", "json/", "checks/support.py"]
    paths = ["src/a.py", "Makefile", "json/__init__.py", "src/conftest.py", "new.py", "checks/support.py"]
    assert [refusal(it, editable) is None for it in paths] == [True] * 3 + [False] * 3
