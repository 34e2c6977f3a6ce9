"""An agent that solves the task with the keyboard."""

from hud import Run


async def solve(run: Run) -> None:
    screen, last = await run.client.open("screen"), run.args["rows"] + 1
    for key in ("ctrl+Down", "Right"):
        await screen.press(key)
    await screen.type(f"=SUM(B2:B{last})\n")
    await screen.press("ctrl+s")
