"""Label one of four tiles in a desktop program. The tiles are shuffled, so the agent has to look.

Needs: apt-get install tigervnc-standalone-server openbox fonts-dejavu-core python3-tk
"""

import json
import random
from pathlib import Path

from hud import Environment

COLOURS = {"red": "#ff0000", "green": "#00ff00", "blue": "#0000ff", "yellow": "#ffff00"}
LABELLER = Path(__file__).resolve().with_name("labeller.py")

env = Environment(name="labeller")
desktop = env.desktop(size=(1280, 800))


@env.template(description="Change one label, and save.")
async def label(colour: str, text: str):
    saved = desktop.home / "labels.json"
    saved.unlink(missing_ok=True)
    tiles = random.sample(list(COLOURS.values()), len(COLOURS))
    async with await desktop.launch("/usr/bin/python3", LABELLER, saved, *tiles, window="Labeller"):
        yield f'Label the {colour} tile "{text}", leave the others as they are, and save.'

        expected = dict.fromkeys(tiles, "untitled") | {COLOURS[colour]: text}
        yield saved.exists() and json.loads(saved.read_text()) == expected


tasks = [label("red", "Stop!"), label("green", "Crème brûlée"), label("blue", "Синий ≠ μπλε")]
