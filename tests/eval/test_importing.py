"""When, and how often, the files of a project are imported."""

import asyncio
import sys

import pytest

from hud import LocalRuntime, Taskset
from tests.jobs.support import report
from tests.support.programs import hud
from tests.support.sums import idle

ENV = """
    import json
    from hud import Environment
    from shared import KNOWN

    env = Environment("e")
    env.seen, SEEN, COUNT, is_ready = [], [], 2, False

    def prepare():
        SEEN.append(1)

    @env.template()
    async def ask(n: int):
        yield "go"
        yield bool(KNOWN or SEEN or env.seen or is_ready or hasattr(json, "is_patched"))
"""


@pytest.fixture(autouse=True)
def _restore_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def evaluate(write, tmp_path):
    """Run a tasks.py, and give the job's reward and how often that file was imported."""
    write("env.py", ENV)
    write("shared.py", "KNOWN = []")
    write("loader.py", "def load(): return range(2)")
    write("filler.py", "from env import SEEN\nSEEN.append(1)")

    def evaluate(text, source="tasks.py"):
        write("tasks.py", f"with open('imports', 'a') as file: file.write('x')\n{text}")
        job = report(hud("eval", source, "null", "--json", cwd=tmp_path))
        return job["reward"], len((tmp_path / "imports").read_text())

    return evaluate


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("from env import ask, env\nfrom loader import load\ntasks = [ask(n) for n in load()]", "tasks.py"),
        ("import env\ntasks = [env.ask(n) for n in range(env.COUNT)]", "."),
    ],
)
def test_a_file_that_only_lists_rows_is_imported_once(evaluate, text, source):
    assert evaluate(text, source) == (0, 1)


@pytest.mark.parametrize(
    "text",
    [
        "from env import SEEN\nSEEN.append(1)",
        "from env import *\nprepare()",
        "from env import env\nenv.seen.append(1)",
        "import env\nenv.is_ready = True",
        "from shared import KNOWN\nKNOWN.append(1)",
        "import filler",
        "from env import env\nalias = env\nalias.seen.append(1)",
        "from env import ask\nimport sys\nsys.modules['env'].SEEN.append(1)",
        "import json\njson.is_patched = True",
    ],
)
def test_a_file_that_prepares_the_grader_is_imported_in_each_rollout(evaluate, text):
    assert evaluate(f"{text}\nfrom env import ask\ntasks = [ask(0)]") == (1, 2)


async def test_a_file_may_call_asyncio_run_although_a_loop_is_running(write):
    source = """
        import asyncio, atexit, sqlite3
        from contextlib import closing
        from hud import Environment

        env, db = Environment("e"), sqlite3.connect(":memory:")
        atexit.register(db.close)  # The import that only lists the rows runs no template.
        WORD = asyncio.run(asyncio.sleep(0.001, "one"))

        @env.template()
        async def say(word: str):
            yield word
            with closing(db):
                yield db.execute("SELECT ?", [word]).fetchone() == (WORD,)

        tasks = (say(asyncio.run(asyncio.sleep(0, word))) for word in ["one"])
    """
    task, path = asyncio.current_task(), write("env.py", source)
    job = await Taskset.from_file(path).run(idle, LocalRuntime(path))
    assert job.reward == 1
    with pytest.raises(ZeroDivisionError):
        Taskset.from_file(write("bad.py", "1 / 0"))
    assert asyncio.current_task() is task
