"""A bug to fix, graded by hidden tests.

The agent's code never shares a process with the tests. It runs in the sandbox, where it gets only the
inputs, and its outputs are compared out here. So it has no answer to read and no test runner to patch.
"""

import json
import random
from pathlib import Path

from hud import Environment
from hud.graders import EvaluationResult

env = Environment(name="coding")
workspace = env.workspace(seed=Path(__file__).parent / "project", track_files=True, require_isolation=True)

# The results go on a line of their own, after whatever the agent's code prints.
CALL_MERGE = """
import json, sys
cases = json.load(sys.stdin)
from intervals import merge
print("\\n" + json.dumps([merge(case) for case in cases]))
"""


def hidden_tests() -> list[tuple[list[list[int]], list[list[int]]]]:
    """Inputs and their right answers. Each input is made by cutting up its answer."""
    tests = []
    for size in range(40):
        bounds = sorted(random.sample(range(-500, 500), 2 * size))
        answer = [bounds[index : index + 2] for index in range(0, len(bounds), 2)]
        pieces = []
        for start, end in answer:
            cut = random.randint(start, end)
            pieces += [[start, cut], [cut, end], sorted(random.choices(range(start, end + 1), k=2))]
        tests.append((random.sample(pieces, len(pieces)), answer))
    return tests


@env.template(description="Make a function do what its docstring says.")
async def fix_merge():
    # Without this, a machine that lacks Python would give every agent 0.
    if (await workspace.run("python3 --version")).returncode != 0:
        raise RuntimeError("the shell needs python3 in /usr/bin or /usr/local/bin: apt-get install python3")

    yield "merge() in intervals.py does not do what its docstring says. Fix it."

    await workspace.terminate_sessions()
    inputs, answers = zip(*hidden_tests(), strict=True)
    # Without cached bytecode, which may be from before the agent's last edit.
    python = ["python3", "-X", "pycache_prefix=/dev/null"]
    result = await workspace.run([*python, "-c", CALL_MERGE], input=json.dumps(inputs), max_wait=30)
    try:
        outputs = json.loads(result.stdout.splitlines()[-1])
    except (IndexError, ValueError, RecursionError):
        outputs = None
    yield EvaluationResult(
        reward=float(outputs == list(answers)),
        info={"timed_out": result.timed_out, "stderr": result.stderr[-2000:].decode(errors="replace")},
    )


tasks = [fix_merge()]
