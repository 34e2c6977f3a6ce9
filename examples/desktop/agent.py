"""An agent that finds the tile by its colour, in a screenshot as small as one that a model would get."""

import re
from statistics import median

from hud import Run
from hud.agents import Agent

RGB = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}


class Labeller(Agent):
    async def __call__(self, run: Run) -> None:
        ((colour, text),) = re.findall(r'the (\w+) tile "(.*)"', run.prompt_text)
        screen = (await run.client.open("screen")).scaled(640, 400)

        rows, columns = (await screen.frame() == RGB[colour]).all(axis=2).nonzero()
        await screen.click(median(columns), median(rows))
        await screen.type(text)
        await screen.press("ctrl+s")
