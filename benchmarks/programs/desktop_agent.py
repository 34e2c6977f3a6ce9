"""The client's side of the desktop benchmark. The same code runs on our SDK and on the original.

Each line of input names a measurement, and is answered with a line of JSON.
"""

import asyncio
import io
import json
import statistics
import sys
import time
from contextlib import AsyncExitStack
from typing import Any

from PIL import Image

from hud import Runtime, connect

BUTTON = (1200, 1010)
SECONDS = 3
CLICKS = 7


async def screenshots(screens: list[Any]) -> dict[str, float]:
    """A screenshot that equals the one before it does not count."""
    sizes = []
    start = time.perf_counter()

    async def watch(screen: Any) -> None:
        last = None
        while time.perf_counter() - start < SECONDS:
            png, _ = await screen.screenshot_png()
            if png == last:
                await asyncio.sleep(0.002 * len(screens))
            else:
                sizes.append(len(png))
            last = png

    await asyncio.gather(*map(watch, screens))
    return {"rate": len(sizes) / (time.perf_counter() - start), "bytes": statistics.median(sizes)}


async def clicks(screens: list[Any]) -> dict[str, float]:
    (screen,) = screens
    button = BUTTON[0] * screen.width // 1920, BUTTON[1] * screen.height // 1080

    async def look() -> tuple[float, object]:
        png, _ = await screen.screenshot_png()
        return time.perf_counter(), Image.open(io.BytesIO(png)).getpixel(button)

    # The pointer rests beside the pixel that is watched.
    screen.conn.mouse.move(button[0] + 100, button[1])
    _, before = await look()
    delays = []
    for _ in range(CLICKS):
        clicked_at = time.perf_counter()
        screen.conn.mouse.click()
        await screen.drain()
        while (seen := await look())[1] == before:
            if seen[0] - clicked_at > 30:
                raise TimeoutError("the click never showed")
        seen_at, before = seen
        delays.append(seen_at - clicked_at)
    return {"seconds": statistics.median(delays)}


async def first_screenshot(screens: list[Any]) -> dict[str, float]:
    async with connect(Runtime(sys.argv[1])) as client:
        began = time.perf_counter()
        await (await client.open("screen0")).screenshot_png()
        return {"seconds": time.perf_counter() - began}


async def main(url: str, sessions: int) -> None:
    async with AsyncExitStack() as stack:
        screens = []
        for number in range(sessions):
            client = await stack.enter_async_context(connect(Runtime(url)))
            screens.append(await client.open(f"screen{number}"))
            await screens[-1].screenshot_png()
        print("{}", flush=True)
        while name := (await asyncio.to_thread(sys.stdin.readline)).strip():
            print(json.dumps(await globals()[name](screens)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
