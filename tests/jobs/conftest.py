import pytest

from tests.jobs.support import AGENTS, ENV
from tests.support.programs import hud


@pytest.fixture
def cli(write, tmp_path):
    """`hud`, in a small project."""
    write("env.py", ENV)
    write("marking.py", "def mark(answer, right): return float(answer == str(right))")
    write("agents.py", AGENTS)
    return lambda *arguments, **options: hud(*arguments, **{"cwd": tmp_path, **options})
