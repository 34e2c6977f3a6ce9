"""What storing a job costs, against not storing it and against Inspect, and how it scales.

Every sample is a process of its own, which does the same work: add two numbers, with no model.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.harness import Samples, interleave
from tests.support.programs import HUD, ROOT, peer_python

INSPECT = "inspect-ai==0.3.298"
RATE = "trivial work in process (rollouts/s)"
CPU = "CPU time per trivial rollout (ms)"

_ROLLOUTS = 2000
_INSPECT_SAMPLES = 500
_MOST_BYTES = 2 * 2**30
_MOST_SECONDS = 900

# Each takes a count and a folder, warms up, and prints the seconds and CPU seconds of one job.
_OURS = """
import asyncio, json, sys, time
from hud import Environment, LocalRuntime, Task, Taskset

def sums():
    env = Environment("sums")

    @env.template()
    async def add(a: int):
        answer = yield f"{a}+1"
        yield answer == str(a + 1)

    return env

async def adder(run):
    run.trace.content = str(sum(map(int, run.prompt_text.split("+"))))

async def measure(count, store):
    # One server for the job, as Inspect has no placement: a rollout is as cheap as it can be.
    rows = Taskset("sums", (Task(env="sums", id="add", args={"a": a}, slug=str(a)) for a in range(count)))
    async with LocalRuntime(sums())(next(iter(rows))) as served:
        began, cpu = time.perf_counter(), time.process_time()
        job = await rows.run(adder, served, max_concurrent=30, store=store)
        spent = time.perf_counter() - began, time.process_time() - cpu
    assert (job.summary.graded, job.reward) == (count, 1), job.summary
    return spent

count, folder = int(sys.argv[1]), sys.argv[2]
asyncio.run(measure(20, folder and folder + "/warm-up" or None))
print(json.dumps(asyncio.run(measure(count, folder and folder + "/job" or None))))
"""
_THEIRS = """
import json, sys, time
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver

@solver
def adder():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("none", str(sum(map(int, state.input_text.split("+")))))
        return state
    return solve

def measure(count):
    samples = [Sample(input=f"{a}+1", target=str(a + 1)) for a in range(count)]
    task = Task(dataset=samples, solver=adder(), scorer=match("exact"))
    began, cpu = time.perf_counter(), time.process_time()
    (log,) = eval(task, model=None, log_dir=sys.argv[2], display="none", max_samples=30)
    spent = time.perf_counter() - began, time.process_time() - cpu
    assert (log.results.completed_samples, log.results.scores[0].metrics["accuracy"].value) == (count, 1)
    return spent

measure(20)
print(json.dumps(measure(int(sys.argv[1]))))
"""


def measure(rounds: int) -> Samples:
    """Ours stores its job, and Inspect saves its log, with its default settings."""
    inspect = str(peer_python("inspect", INSPECT))
    contestants = {
        "ours": (sys.executable, _OURS, _ROLLOUTS, True),
        "unstored": (sys.executable, _OURS, _ROLLOUTS, False),
        "Inspect": (inspect, _THEIRS, _INSPECT_SAMPLES, True),
    }
    return interleave(rounds, contestants, lambda contestant: _play(*contestant))


def _play(python: str, script: str, count: int, is_stored: bool) -> dict[str, float]:
    with _scratch() as folder:
        output, _peak = _run([python, "-c", script, str(count), folder * is_stored], folder)
    seconds, cpu = json.loads(output.splitlines()[-1])
    return {RATE: count / seconds, CPU: cpu / count * 1000}


def measure_large() -> dict[str, float]:
    """One stored job of 10,000 rollouts and one of 100,000, and `hud jobs` on each."""
    results = {}
    for count in (10_000, 100_000):
        with _scratch() as folder:
            output, peak = _run([sys.executable, "-c", _OURS, str(count), folder], folder)
            results[f"{count:,} stored rollouts (s)"] = json.loads(output)[0]
            results[f"{count:,} stored rollouts, peak memory (MB)"] = peak / 1e6
            began = time.perf_counter()
            _run([*HUD, "jobs", f"{folder}/job"], folder)
            results[f"hud jobs on {count:,} rollouts (s)"] = time.perf_counter() - began
    return results


def _scratch() -> tempfile.TemporaryDirectory[str]:
    # Beside the checkout, since /tmp may be memory, where a commit costs nothing.
    (ROOT / ".tools").mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / ".tools")


def _run(command: list[str], folder: str) -> tuple[str, int]:
    """The output and the peak resident bytes of a process, which is killed if it passes a cap."""
    # Inspect keeps buffers and traces in the user's data folder.
    env = {**os.environ, "XDG_DATA_HOME": folder, "XDG_CACHE_HOME": folder}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, cwd=folder, env=env)
        watched, deadline = psutil.Process(process.pid), time.monotonic() + _MOST_SECONDS
        try:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                if time.monotonic() > deadline or _resident(watched) > _MOST_BYTES:
                    raise RuntimeError(f"{command[0]} passed {_MOST_SECONDS} s or {_MOST_BYTES} bytes")
                time.sleep(0.05)
            process.returncode = os.waitstatus_to_exitcode(ended[1])
        finally:
            process.kill()
            process.wait()
        if process.returncode:
            raise RuntimeError(f"{command[0]} exited with code {process.returncode}")
        output.seek(0)
        return output.read(), ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0
