"""A small environment whose templates tell a test what they have done."""

import asyncio

from hud import Environment


def sums():
    """`env.events` lists what has run, and `env.gate` lets the slow templates go on."""
    env = Environment("sums", version="1.2")
    env.events, env.gate = [], asyncio.Event()

    @env.template(description="Add two numbers.")
    async def add(a: int, b: int = 1):
        env.events.append("start")
        try:
            answer = yield f"{a}+{b}"
            env.events.append("grade")
            yield answer == str(a + b)
        finally:
            await asyncio.sleep(0)
            env.events.append("finally")

    @env.template()
    async def slow(step: str):
        try:
            env.events.append("start")
            if step == "start":
                await env.gate.wait()
            answer = yield "ready"
            env.events.append("grade")
            if step == "grade":
                await env.gate.wait()
            yield {"score": 0.5, "answer": answer}
        finally:
            await asyncio.sleep(0)
            env.events.append("finally")

    @env.template()
    async def mirror(value=None):
        answer = yield value
        yield {"score": answer == value}

    return env


async def adder(run):
    run.trace.content = str(sum(map(int, run.prompt_text.split("+"))))


async def idle(run):
    pass
