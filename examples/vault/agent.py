"""An agent that opens the vault by halving the range of combinations."""

import asyncio
import re
from urllib.parse import urlsplit

from hud import Run
from hud.agents import Agent


class Bisect(Agent):
    async def __call__(self, run: Run) -> None:
        (digits,) = re.findall(r"\d+", run.prompt_text)
        # A loopback address on this machine, tunnelled to the lock wherever the environment runs.
        lock = urlsplit(run.client.binding("lock").url)
        reader, writer = await asyncio.open_connection(lock.hostname, lock.port)
        try:
            low, high = 0, 10 ** int(digits) - 1
            while low <= high:
                guess = (low + high) // 2
                writer.write(f"{guess}\n".encode())
                hint = (await reader.readuntil()).strip()
                if hint == b"open":
                    run.trace.content = str(guess)
                    return
                low, high = (guess + 1, high) if hint == b"higher" else (low, guess - 1)
        finally:
            writer.close()
