import contextlib
import json
import sqlite3
import subprocess

from hud import LocalRuntime, Task, Taskset
from tests.support.programs import HUD
from tests.support.sums import sums

EACH_ITS_OWN = LocalRuntime(lambda task: sums())

ENV = """
    import os
    from hud import Environment
    env = Environment("sums")

    @env.template()
    async def add(a: int):
        from marking import mark
        answer = yield f"{a}+1"
        if str(a) in os.environ.get("BROKEN", "").split():
            raise KeyError("no such case")
        yield mark(answer, a + 1) / (1 + a % 3)

    tasks = [add(a) for a in range(int(os.environ.get("TASKS", 10)))]
"""
AGENTS = """
    import asyncio, os
    from hud.agents import Agent, InfrastructureError
    from hud.agents.types import AgentConfig
    from hud.types import Step

    class Config(AgentConfig):
        api_key: str | None = None

    class Adder(Agent):
        def __init__(self):
            super().__init__(Config())

        async def __call__(self, run):
            if calls := os.environ.get("CALLS"):
                with open(calls, "a") as file:
                    print(run.slug, run.trace_id, file=file)
            words = int(os.environ.get("WORDY", 1)) if run.args["a"] > 1 else 1
            run.record(Step(source="agent", extra={"thought": "carry the one" * words}))
            if self.config.api_key == "sk-revoked":
                raise InfrastructureError(f"401: {self.config.api_key} is not a valid key")
            if run.args["a"] >= int(os.environ.get("STALL_FROM", 10**9)):
                await asyncio.Event().wait()
            await asyncio.sleep(float(os.environ.get("THINK", 0)))
            run.trace.content = str(run.args["a"] + 1)
"""


def rows(count):
    return Taskset("sums", [Task(env="sums", id="add", args={"a": a}, slug=f"add{a}") for a in range(count)])


def report(result, code=0):
    assert result.returncode == code, result.stdout + result.stderr
    return json.loads(result.stdout)


def refusal(result):
    assert (result.returncode, result.stdout) == (2, "") and "Traceback" not in result.stderr, result.stderr
    return result.stderr


def query(folder, sql):
    with contextlib.closing(sqlite3.connect(folder / "job.db", isolation_level=None)) as db:
        return db.execute(sql).fetchall()


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@contextlib.contextmanager
def host(*arguments, cwd):
    """`hud` in the background. It is killed on exit."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*HUD, *map(str, arguments)], cwd=cwd, process_group=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
