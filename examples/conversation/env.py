"""A scripted caller books a table, and gives each detail only when asked for it."""

import random

from hud import Environment
from hud.environment import Turn

env = Environment(name="conversation")

RULES = (
    "You take a restaurant's bookings. Ask the caller one question at a time, about the day, the time or the "
    "number of people. When you know all three, reply with only: BOOK <day> <time> <people>"
)


@env.template(description="Take a booking from a caller.")
async def book(patience: int):
    wishes = {
        "day": random.choice(["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]),
        "time": f"{random.randint(17, 21)}:{random.choice(['00', '15', '30', '45'])}",
        "people": str(random.randint(2, 9)),
    }
    reply = yield [{"role": "system", "content": RULES}, {"role": "user", "content": "I'd like a table."}]

    for _ in range(patience):
        if not reply or str(reply).lstrip().startswith("BOOK"):  # The agent has gone, or has decided.
            break
        topic = next((it for it in wishes if it in str(reply).lower()), None)
        reply = yield Turn(f"{wishes[topic]}, please." if topic else "Sorry, what do you need to know?")

    yield str(reply).split() == ["BOOK", *wishes.values()]


tasks = [book(patience=3), book(patience=6)]
