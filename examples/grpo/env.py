"""Two turns: the agent is told two facts, and is then asked for one of them."""

import itertools
import random
import re

from hud import Environment
from hud.environment import Turn

env = Environment(name="colours")

COLOURS = ["red", "blue", "green", "yellow", "black", "white", "pink", "brown"]
THINGS = ["box", "cup", "hat", "car", "door", "ball", "book", "pen"]
HELD_OUT_THINGS = ["bag", "chair", "shoe", "lamp"]


@env.template()
async def recall(things: list[str], colours: list[str], asked: str):
    facts = dict(zip(things, colours, strict=True))
    yield " ".join(f"The {thing} is {colour}." for thing, colour in facts.items())
    answer = yield Turn(f"What colour is the {asked}? Answer in one word.")
    words = re.findall(r"\w+", (answer or "").lower())
    named = set(words) & set(COLOURS)
    # The right colour alone earns 1, and less the more words it comes with.
    yield (named == {facts[asked]}) / max(len(words), 1)


def rows(things: list[str], count: int, split: str):
    choose = random.Random(0)
    pairs = itertools.product(itertools.permutations(things, 2), itertools.permutations(COLOURS, 2))
    for names, colours in choose.sample(list(pairs), count):
        row = recall(list(names), list(colours), choose.choice(names))
        row.columns = {"split": split}
        yield row


tasks = [*rows(THINGS, 200, "train"), *rows(HELD_OUT_THINGS, 48, "test")]
