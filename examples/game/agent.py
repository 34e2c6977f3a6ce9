"""An agent that always guesses a code that fits every hint so far."""

import itertools
from collections import Counter

from hud import Run
from hud.agents import Agent


def hint_for(pegs: tuple[str, ...], code: tuple[str, ...]) -> tuple[int, int]:
    exact = sum(peg == wanted for peg, wanted in zip(pegs, code, strict=True))
    return exact, (Counter(pegs) & Counter(code)).total() - exact


class Codebreaker(Agent):
    async def __call__(self, run: Run) -> None:
        tools = await run.client.open("mcp")
        schemas = {tool.name: tool.inputSchema for tool in await tools.list_tools()}
        colours = schemas["guess"]["properties"]["pegs"]["items"]["enum"]

        candidates = list(itertools.product(colours, repeat=4))
        while True:
            pegs = candidates[len(candidates) // 2]
            result = await tools.call_tool("guess", {"pegs": pegs})
            if result.isError:
                return
            hint = result.structuredContent["exact"], result.structuredContent["misplaced"]
            if hint == (4, 0):
                run.trace.content = " ".join(pegs)
                return
            candidates = [code for code in candidates if hint_for(pegs, code) == hint]
