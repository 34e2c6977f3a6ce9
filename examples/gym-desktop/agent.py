"""An agent that finds the bin by its colour."""

import re
from statistics import median

from hud import Run
from hud.agents import Agent

RGB = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}


class Stocktaker(Agent):
    async def __call__(self, run: Run) -> None:
        ((colour, count),) = re.findall(r"the (\w+) bin to (\d+)", run.prompt_text)
        screen = await run.client.open("screen")

        rows, columns = (await screen.frame() == RGB[colour]).all(axis=2).nonzero()
        await screen.click(median(columns), median(rows))
        await screen.type(count)
        await screen.press("enter")
