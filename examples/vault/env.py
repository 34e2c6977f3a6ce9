"""A vault whose combination only its lock knows. The agent must find it by talking to the lock.

The lock is a TCP daemon, which the agent can reach only through the environment's port.
"""

import asyncio
import random

from hud import Environment
from hud.environment import Capability
from hud.graders import EvaluationResult, SubScore

env = Environment(name="vault")


class Lock:
    """Answers each guess with `higher`, `lower` or `open`."""

    combination = 0
    guesses = 0
    is_open = False
    server: asyncio.Server

    async def talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while line := await reader.readline():
                writer.write(f"{self.judge(line.strip())}\n".encode())
        finally:
            writer.close()

    def judge(self, guess: bytes) -> str:
        if not guess.isdigit():
            return "digits only"
        self.guesses += 1
        if int(guess) != self.combination:
            return "higher" if int(guess) < self.combination else "lower"
        self.is_open = True
        return "open"


# Each rollout has a process of its own, and so a lock of its own.
lock = Lock()


@env.initialize
async def start_lock() -> None:
    lock.server = await asyncio.start_server(lock.talk, "127.0.0.1", 0)
    port = lock.server.sockets[0].getsockname()[1]
    env.add_capability(Capability("lock", "lines/1", f"tcp://127.0.0.1:{port}"))


@env.shutdown
async def stop_lock() -> None:
    lock.server.close()


@env.template(description="Open the vault in few guesses.")
async def crack(digits: int):
    lock.combination, lock.guesses, lock.is_open = random.randrange(10**digits), 0, False
    yield f"The combination has {digits} digits. Send guesses to the lock, one to a line, until it opens."

    enough = (10**digits).bit_length()
    opened = SubScore(name="opened", value=lock.is_open, weight=0.5)
    quick = SubScore(name="quick", value=lock.is_open and lock.guesses <= enough, weight=0.5)
    yield EvaluationResult(
        reward=opened.value * opened.weight + quick.value * quick.weight,
        subscores=[opened, quick],
        info={"guesses": lock.guesses},
    )


tasks = [crack(digits) for digits in (2, 4, 6)]
