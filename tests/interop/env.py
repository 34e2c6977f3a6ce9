"""An environment that either SDK can serve."""

import asyncio
import hashlib

from pydantic import BaseModel

from hud import Environment
from hud.environment import Capability
from hud.graders import EvaluationResult, SubScore

env = Environment(name="both", version="2.0")
servers = []


async def digest_and_echo(reader, writer):
    """Says nothing until the client has half-closed."""
    data = await reader.read()
    writer.write(hashlib.sha256(data).digest() + data)
    await writer.drain()
    writer.close()


@env.initialize
async def start():
    servers.append(await asyncio.start_server(digest_and_echo, "127.0.0.1", 0))
    env.add_capability(
        Capability("digest", "raw/1", f"tcp://127.0.0.1:{servers[0].sockets[0].getsockname()[1]}")
    )


class Point(BaseModel):
    x: int


@env.template(description="Add.")
async def add(a: int, b: int = 1):
    answer = yield f"{a}+{b}"
    yield 1.0 if answer == str(a + b) else 0.0


@env.template(returns=Point)
async def locate():
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    answer = yield [{"role": "user", "content": [{"type": "text", "text": "どこ?"}, image]}]
    parts = [SubScore(name="x", value=0.5, children=[SubScore(name="sign", value=1)])]
    yield EvaluationResult(reward=answer.content.x / 4, subscores=parts, info={"k": 1})


@env.template()
async def broken():
    yield "prompt"
    raise KeyError("oops")
