"""An agent that knows each fix, and makes it through the shell."""

from hud import Run

FIXES = {
    "unique(": (
        "toolz/itertoolz.py",
        "if val not in seen:\n                seen_add(item)",
        "if val not in seen:\n                seen_add(val)",
    ),
    "tail(": ("toolz/itertoolz.py", "tuple(itertools.islice(seq, n))", "tuple(collections.deque(seq, n))"),
    "update_in(": ("toolz/dicttoolz.py", "inner[k] = default", "inner[k] = func(default)"),
    "partitionby(": ("toolz/recipes.py", "sorted(seq, key=func)", "seq"),
}


async def solve(run: Run) -> None:
    path, wrong, right = next(fix for function, fix in FIXES.items() if function in run.prompt_text)
    shell = await run.client.open("shell")
    await shell.write_text(path, (await shell.read_text(path)).replace(wrong, right))
