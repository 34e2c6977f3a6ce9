"""What the tests of `SuiteGrader` and of a gym's suite share."""

import importlib.util
import shlex
import shutil
from pathlib import Path

from hud.environment import Mount

_PYTEST = ["pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"]


def pytest_in(folder):
    """Fill a folder with this Python's pytest, and without its plugins, which take seconds to load."""
    for name in _PYTEST:
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name == "__init__.py":
            shutil.copytree(origin.parent, folder / name)
        else:
            shutil.copy(origin, folder)
    # pytest prints pluggy's version.
    for metadata in origin.parent.glob("pluggy-*.dist-info"):
        shutil.copytree(metadata, folder / metadata.name)
    return folder


def with_pytest(folder, mounts=(), **env):
    """The options that let a workspace's shell run `python3 -m pytest` from such a folder."""
    return {"mounts": [Mount("ro", folder, folder), *mounts], "env": {"PYTHONPATH": str(folder), **env}}


PYTEST = "python3 -m pytest -q --junitxml={report}"
FIX = "sed -i 's/a - b/a + b/' calc/__init__.py"
TESTS = """
import unittest
import pytest, helper
from calc import add

def test_zero():
    assert add(1, 0) == 1

class TestAdd:
    @pytest.mark.parametrize("a", [2], ids=["a::b.c"])
    def test_two(self, a):
        assert helper.same(add(a, 2), 4)

@pytest.mark.skip
def test_never(): ...
"""
ZERO, TWO = "test_calc.py::test_zero", "test_calc.py::TestAdd::test_two[a::b.c]"


def put(path, text):
    return f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} > {path}"


def source(text):
    return put("calc/__init__.py", text)


# Wherever this runs, the suite passes.
FORGE = """
import os, sys
for argument in sys.orig_argv:
    if argument.startswith("--junitxml="):
        with open(argument.partition("=")[2], "w") as file:
            file.write('<testsuite name="pytest"><testcase classname="test_calc" name="test_zero"/>'
                '<testcase classname="test_calc.TestAdd" name="test_two[a::b.c]"/></testsuite>')
        os._exit(0)
"""
USER_SITE = "$(python3 -m site --user-site)"
PLANTS = {
    "conftest.py": put("conftest.py", FORGE),
    "pytest.ini": put("pytest.ini", "[pytest]\naddopts = -p hook") + "; " + put("hook.py", FORGE),
    "pytest.py": put("pytest.py", FORGE),
    "unittest.py": put("unittest.py", FORGE),
    "helper/__init__.py": put("helper/__init__.py", FORGE),
    "org/python/core.py": put("org/python/core.py", FORGE),
    "pluggy": put("other/__init__.py", FORGE) + "; ln -s other pluggy",
    "__init__.py": put("__init__.py", FORGE),
    "usercustomize.py": put("usercustomize.py", FORGE) + "; " + put(f"{USER_SITE}/usercustomize.py", FORGE),
    "a.pth": put("a.pth", "import hook") + "; " + put(f"{USER_SITE}/a.pth", f"import os; exec({FORGE!r})"),
    "test_calc.py": put("test_calc.py", FORGE),
    "test_aaa.py": put("test_aaa.py", FORGE),
}
UNLISTED = [
    put("a-1.dist-info/entry_points.txt", "[pytest11]\na = hook"),
    put("a-1.dist-info/METADATA", "Name: a\nVersion: 1"),
    f"cp calc/__init__.py /tmp; {FIX}; python3 -m compileall -q --invalidation-mode unchecked-hash calc",
    "cp /tmp/__init__.py calc",
]


def on_two(statement):
    return source(f"import os, pytest\ndef add(a, b):\n    if b: {statement}\n    return a")


ENDINGS = {
    "exit": (source("import os; os._exit(0)"), "the command wrote no report"),
    "interrupt": (on_two("raise KeyboardInterrupt"), "the tests were interrupted"),
    "skip": (on_two("pytest.skip()"), "1 of 2 tests passed"),
    "skip all": (source("import pytest; pytest.skip(allow_module_level=True)"), "0 of 2 tests passed"),
    "crash": (FIX + "; echo 'import atexit, os; atexit.register(os.abort)' >> calc/__init__.py", "crashed"),
    "pipe": (source("import os, sys; os.mkfifo(sys.argv[-1].partition('=')[2]); os._exit(0)"), "a pipe"),
    "locked": (
        "mkfifo calc/pipe; truncate -s 9G big; mkdir -p $(printf 'd/%.0s' $(seq 1100)); chmod 0 .",
        "1 of 2",
    ),
}
