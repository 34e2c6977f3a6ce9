"""What recording costs an agent that takes screenshots as fast as it can, of a screen that never rests."""

import asyncio
import tempfile
from collections import defaultdict

import psutil
from PIL import Image

from benchmarks.desktop import scene_server
from benchmarks.harness import Samples
from benchmarks.programs.desktop_agent import screenshots
from hud import Run, Runtime, Task
from hud.agents.base import AgentFunction
from hud.eval.watching.encoder import Encoder

LONG_SECONDS = 120
FRAMES_IN_AN_HOUR = 36_000


def measure(rounds: int) -> Samples:
    return asyncio.run(_rates(rounds))


def measure_large() -> dict[str, float]:
    return asyncio.run(_long_rollout()) | _an_hour_of_frames()


async def _play(url: str, agent: AgentFunction, *, video: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = await Task(env="environment", id="look").run(
            agent, Runtime(url), store=f"{folder}/job", video=video
        )
        assert job.path and [(it.reward, it.error) for it in job.runs] == [(1, None)]
        assert any(job.path.glob("videos/*/1.mp4")) == video


async def _rates(rounds: int) -> Samples:
    rates: dict[str, list[float]] = defaultdict(list)

    async def agent(run: Run) -> None:
        rates[who].append((await screenshots([await run.client.open("screen0")]))["rate"])

    async with scene_server(sessions=1, rate=120) as server:
        for number in range(rounds):
            for who in sorted(["ours", "unrecorded"], reverse=number % 2 == 1):
                await _play(server.url, agent, video=who == "ours")
    return {"1080p screenshots while recording (frames/s)": rates}


async def _long_rollout() -> dict[str, float]:
    figures = {}

    async def agent(run: Run) -> None:
        for part in range(1, 5):
            await asyncio.sleep(LONG_SECONDS / 4)
            figures[f"the job's memory after {part * LONG_SECONDS // 4} s of recording (MB)"] = _megabytes()

    async with scene_server(sessions=1, rate=120) as server:
        await _play(server.url, agent, video=True)
    return figures


def _an_hour_of_frames() -> dict[str, float]:
    encoder, before = Encoder(len, (320, 200)), 0.0
    for number in range(FRAMES_IN_AN_HOUR):
        encoder.add(Image.new("RGBA", (320, 200), number * 997), "rgba", number / 10)
        before = _megabytes() if number == 600 else before
    grown = _megabytes() - before
    encoder.close()
    return {"growth from a minute's small frames to an hour's (MB)": grown}


def _megabytes() -> float:
    return float(psutil.Process().memory_info().rss / 1e6)
