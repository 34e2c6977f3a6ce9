from pathlib import Path

from hud import Environment

env = Environment("lamps")


@env.tool
def screenshot(lamp: int) -> bytes:
    """Look at a lamp."""
    return Path(__file__).with_name(f"lamp{lamp}.png").read_bytes()


@env.template()
async def colour(lamp: int, right: str):
    answer = yield f"What colour is lamp {lamp}?"
    yield float(answer == right)
