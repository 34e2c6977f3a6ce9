"""An agent that knows the fix, and makes it through the shell."""

from hud import Run
from hud.agents import Agent

EDITS = {
    "in intervals:": "in sorted(intervals):",
    "start < merged": "start <= merged",
    "[1] = end": "[1] = max(merged[-1][1], end)",
}


class Fixer(Agent):
    async def __call__(self, run: Run) -> None:
        shell = await run.client.open("shell")
        source = await shell.read_text("intervals.py")
        for wrong, right in EDITS.items():
            source = source.replace(wrong, right)
        await shell.write_text("intervals.py", source)
        await shell.run("python3 -m doctest intervals.py", check=True, timeout=30)
        run.trace.content = (
            "merge() now sorts its input, joins intervals that touch, and keeps the later end."
        )
