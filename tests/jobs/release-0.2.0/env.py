from pathlib import Path

from hud import Environment
from hud.environment import Turn

env = Environment("notes")
workspace = env.workspace(seed=Path(__file__).with_name("seed"))


@env.template()
async def append(word: str):
    yield f"Add the line {word} to note."
    answer = yield Turn("How many lines has it now?")
    note = (await workspace.run("cat note")).stdout.decode()
    yield (note == f"one\n{word}\n") * 0.75 + (int(answer) == 2) * 0.25


tasks = [append("two"), append("three")]
