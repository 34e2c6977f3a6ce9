"""Bugs put into toolz, a real library, and graded by its own tests."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from fetch import SOURCE, TESTS, TOOLS, fetch

from hud import Environment
from hud.environment import Mount
from hud.graders import SuiteGrader, combine

# Each bug's file, the right text, the wrong text, and what a user would report.
BUGS = {
    "unique": (
        "itertoolz.py",
        "seen_add(val)",
        "seen_add(item)",
        "unique(['cat', 'dog', 'mouse'], key=len) gives all three words, though two have the same length.",
    ),
    "tail": (
        "itertoolz.py",
        "tuple(collections.deque(seq, n))",
        "tuple(itertools.islice(seq, n))",
        "tail() gives the right items of a list, and the wrong ones of a generator.",
    ),
    "update-in": (
        "dicttoolz.py",
        "inner[k] = func(default)",
        "inner[k] = default",
        "Counting with update_in({}, ['a'], lambda n: n + 1, 0) gives {'a': 0}.",
    ),
    "partitionby": (
        "recipes.py",
        "itertools.groupby(seq, key=func)",
        "itertools.groupby(sorted(seq, key=func), key=func)",
        "partitionby() puts items together that were not next to each other.",
    ),
}
# The file that is left out lists the builtins of the Pythons that this release knew.
PYTEST = "python3 -m pytest -q toolz/tests --ignore=toolz/tests/test_inspect_args.py --junitxml={report}"

env = Environment(name="library")


@env.initialize
async def fetch_before_it_is_mounted():
    await asyncio.to_thread(fetch)


workspace = env.workspace(
    mounts=[Mount("ro", TOOLS, "/opt/tools")],
    env={"PYTHONPATH": "/opt/tools"},
    track_files=True,
    require_isolation=True,
)


@env.template(description="Find and fix a bug in a library, from a user's report.")
async def fix(bug: str):
    name, right, wrong, report = BUGS[bug]
    # Each row has a seed of its own, which the grader needs as well as the agent.
    with tempfile.TemporaryDirectory() as seed:
        shutil.copytree(SOURCE, seed, dirs_exist_ok=True)
        file = Path(seed, "toolz", name)
        file.write_text(file.read_text().replace(right, wrong))
        # With new times for all, or the file with the bug would stand out.
        shutil.copytree(seed, workspace.root, dirs_exist_ok=True, copy_function=shutil.copy)

        yield f"The library toolz is in your folder. Fix the bug that a user has reported:\n\n{report}"

        yield await combine(
            SuiteGrader.grade(
                1,
                workspace=workspace,
                seed=seed,
                tests=TESTS,
                command=PYTEST,
                editable=["toolz/"],
                timeout_seconds=120,
            )
        )


tasks = [fix(bug) for bug in BUGS]
for task in tasks:
    task.slug = task.args["bug"]
