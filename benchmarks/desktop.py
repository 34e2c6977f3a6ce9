"""Screenshots of a 1080p desktop, through each SDK's own server, tunnel and client.

The original starts no desktop, so its server publishes the very Xvnc that ours does.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import PROGRAMS, Samples
from hud import Runtime, connect
from tests.support.programs import NO_TELEMETRY, original_python, server_process
from tests.support.slow_link import slow_link

Ask = Callable[[str], Awaitable[dict[str, float]]]

OUR_ENV = """
from hud import Environment

env = Environment()
desktops = [env.desktop({size}, f"screen{{number}}") for number in range({sessions})]

@env.initialize
async def show():
    for desktop in desktops:
        await desktop.launch("/usr/bin/python3", *{scene!r}, window="Button")

@env.template()
async def look():
    yield "Look."
    yield 1
"""
ORIGINAL_ENV = """
import json, os
from hud import Environment
from hud.capabilities import Capability

env = Environment(capabilities=[Capability.rfb(**screen) for screen in json.loads(os.environ["SCREENS"])])
"""


def measure(rounds: int) -> Samples:
    return asyncio.run(_measure(rounds))


async def _measure(rounds: int) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))

    async def results(name: str, sessions: int, rate: int) -> AsyncIterator[tuple[str, dict[str, float]]]:
        async with contestants_on(sessions, rate) as contestants:
            for number in range(rounds):
                for who in sorted(contestants, reverse=number % 2 == 1):
                    yield who, await contestants[who](name)

    async for who, result in results("screenshots", sessions=1, rate=120):
        samples["1080p screenshots (frames/s)"][who].append(result["rate"])
        samples["1080p PNG size (KiB)"][who].append(result["bytes"] / 1024)
    async for who, result in results("clicks", sessions=1, rate=0):
        samples["click to screenshot (ms)"][who].append(result["seconds"] * 1000)
    async for who, result in results("screenshots", sessions=16, rate=5):
        samples["1080p screenshots, 16 sessions (frames/s)"][who].append(result["rate"])
    return {metric: dict(by_contestant) for metric, by_contestant in samples.items()}


@asynccontextmanager
async def scene_server(sessions: int, rate: int, size: tuple[int, int] = (1920, 1080)) -> AsyncIterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        _photograph().save(photograph := Path(folder, "photograph.ppm"))
        scene = [str(PROGRAMS / "desktop_scene.py"), str(rate), str(photograph)]
        (source := Path(folder, "ours.py")).write_text(
            OUR_ENV.format(sessions=sessions, scene=scene, size=size)
        )
        async with server_process(source) as server:
            yield server


@asynccontextmanager
async def contestants_on(sessions: int, rate: int, *, is_far: bool = False) -> AsyncIterator[dict[str, Ask]]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "original.py").write_text(ORIGINAL_ENV)
        ours = await stack.enter_async_context(
            scene_server(sessions, rate, (1280, 800) if is_far else (1920, 1080))
        )
        async with connect(Runtime(ours.url)) as client:
            screens = [
                {"name": screen.name, "url": screen.url, "password": screen.params["password"]}
                for screen in client.manifest.bindings
            ]
        python = original_python()
        variables = {"SCREENS": json.dumps(screens), "PYTHONWARNINGS": "ignore"}
        original = await stack.enter_async_context(
            server_process(folder / "original.py", python=python, env=variables)
        )
        for server in (ours, original) if is_far else ():
            server.url = (await stack.enter_async_context(slow_link(server.port))).url
        yield {
            "ours": await stack.enter_async_context(_agent(sys.executable, ours.url, sessions)),
            "original": await stack.enter_async_context(_agent(str(python), original.url, sessions)),
        }


@asynccontextmanager
async def _agent(python: str, url: str, sessions: int) -> AsyncIterator[Ask]:
    process = await asyncio.create_subprocess_exec(
        *(python, "-P", "-W", "ignore", PROGRAMS / "desktop_agent.py", url, str(sessions)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | NO_TELEMETRY,
    )

    async def answer() -> dict[str, float]:
        assert process.stdout
        if not (line := await process.stdout.readline()):
            raise RuntimeError(f"the benchmark's agent on {python} failed")
        return dict(json.loads(line))

    async def ask(name: str) -> dict[str, float]:
        assert process.stdin
        process.stdin.write(f"{name}\n".encode())
        return await answer()

    try:
        await answer()
        yield ask
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


def _photograph() -> Image.Image:
    """Noise with detail at every scale, which compresses about as badly as a photograph does."""
    generator = np.random.default_rng(0)
    picture = np.full((500, 800, 3), 128.0)
    for cells in (4, 12, 40, 130, 400):
        noise = Image.fromarray(generator.integers(0, 256, (cells, cells, 3), np.uint8))
        picture += (np.asarray(noise.resize((800, 500), Image.Resampling.BICUBIC)) - 128.0) * cells**-0.45
    return Image.fromarray(picture.clip(0, 255).astype(np.uint8))


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 3), indent=2))
