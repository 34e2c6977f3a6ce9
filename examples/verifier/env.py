"""The agent writes a function in one environment, and another, which it never touched, tests it.

hud eval examples/verifier/env.py examples/verifier/agent.py:solve
"""

import json
import random
import shutil
from pathlib import Path

from hud import Environment

workshop = Environment(name="workshop")
desk = workshop.workspace()

judge = Environment(name="judge")
bench = judge.workspace()

# The results go on a line of their own, after whatever the solution prints.
CALL_F = """
import json, sys
from solution import f
print("\\n" + json.dumps([f(x) for x in json.load(sys.stdin)]))
"""


@workshop.template()
async def write(what: str):
    yield {
        "prompt": f"In solution.py, write f(x) that gives {what}.",
        "artifacts": [desk.root / "solution.py"],
    }
    yield 0  # The verifier gives the grade.


@judge.template()
async def check(factor: int, power: int):
    first_grade = yield ""
    (solution,) = map(Path, first_grade["artifacts"])
    # A pipe or a link is never copied, but a folder is.
    if not solution.is_file() or solution.stat().st_size > 1_000_000:
        yield {"score": 0, "content": "there is no file solution.py of at most 1 MB"}
        return
    shutil.copy(solution, bench.root)
    # The inputs are new each time, and the right answers stay out here, so printing an answer earns nothing.
    inputs = random.sample(range(-1000, 1000), 20)
    result = await bench.run(["python3", "-c", CALL_F], input=json.dumps(inputs), max_wait=10)
    try:
        outputs = json.loads(result.stdout.splitlines()[-1])
    except (IndexError, ValueError, RecursionError):
        outputs = None
    yield result.returncode == 0 and outputs == [factor * x**power for x in inputs]


def task(what: str, factor: int, power: int):
    row = write(what)
    row.verifier = check(factor, power)
    return row


tasks = [task("twice x", factor=2, power=1), task("the square of x", factor=1, power=2)]
