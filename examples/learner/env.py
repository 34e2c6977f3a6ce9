"""Route a support ticket to the right team. Only the reward tells which that is."""

import random

from hud import Environment

env = Environment(name="tickets")

TOPICS = {
    "billing": ["invoice", "refund", "card", "receipt"],
    "shipping": ["parcel", "courier", "address", "delivery"],
    "accounts": ["password", "login", "username", "profile"],
    "returns": ["size", "exchange", "colour", "warranty"],
}
FILLER = ["please", "help", "my", "is", "wrong", "again", "urgent", "the", "about"]


@env.template()
async def route(seed: int):
    draw = random.Random(seed)
    team = draw.choice(list(TOPICS))
    words = [*draw.sample(TOPICS[team], 2), *draw.sample(FILLER, 4)]
    draw.shuffle(words)
    answer = yield f"Teams: {' '.join(TOPICS)}\nTicket: {' '.join(words)}"
    yield answer == team


# For `hud check`. The trainer makes its own rows.
tasks = [route(seed) for seed in range(4)]
