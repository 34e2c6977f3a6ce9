"""Recording a rollout's screen or page, and watching that."""

import asyncio
import io
import socket

import av
import numpy as np
import pytest
from playwright.async_api import expect

from hud import Environment, LocalRuntime, Task
from hud.agents import FakeAgent
from hud.agents.fake import call
from hud.capabilities import Capability
from tests.capabilities.browsers import chromium
from tests.support.waiting import eventually
from tests.viewer import scenes
from tests.viewer.test_live import BLUE, RED, recording, shows, waiting_rollout

PAGE = "data:text/html,<body style='background:red;height:100vh' onclick=\"style.background='blue'\">"


def browsing():
    chromium()
    env = Environment("browsing")
    env.browser_in_use = browser = env.browser(size=(640, 480))

    @env.template()
    async def wait():
        await browser.goto(PAGE)
        yield "Click."
        yield await browser.evaluate("document.body.style.background") == "blue"

    return env


def frames_in(data):
    found = []
    with av.open(io.BytesIO(data)) as file:
        file.streams.video[0].thread_count = 1
        try:
            found.extend(
                (it.time, it.to_ndarray(format="rgb24", threads=1).astype(int)) for it in file.decode(video=0)
            )
        except av.InvalidDataError:
            assert found
    return found


def is_near(pixel, colour):
    return np.abs(pixel - colour).max() < 60


async def click(run):
    """It takes no screenshot."""
    if run.client.manifest.bindings[0].name == "screen":
        await (await run.client.open("screen")).click(300, 100)
    else:
        page = await run.client.open("browser")
        for kind in ("mousePressed", "mouseReleased"):
            await page.send(
                "Input.dispatchMouseEvent",
                {"type": kind, "x": 300, "y": 100, "button": "left", "clickCount": 1},
            )


@pytest.mark.parametrize("make", [recording, browsing])
async def test_a_video_shows_the_screen_and_the_click_even_if_it_is_cut_short(make, jobs):
    so_far = []

    async def agent(run):
        def has_turned_blue():
            so_far[:] = [it.read_bytes() for it in jobs.glob("*/videos/*/1.mp4")]
            return so_far and b"moof" in so_far[0] and is_near(frames_in(so_far[0])[-1][1][20, 20], BLUE)

        await click(run)
        await eventually(has_turned_blue, 60)

    env = make()
    job = await Task(env=env.name, id="wait").run(agent, LocalRuntime(env), video=True)
    (run,) = job.runs
    assert (run.reward, run.error) == (1, None)
    whole = (job.path / "videos" / run.trace_id / "1.mp4").read_bytes()
    times, frames = zip(*frames_in(whole), strict=True)
    assert frames[0].shape == (480, 640, 3) and list(times) == sorted(set(times))
    assert is_near(frames[0][20, 20], RED) and is_near(frames[-1][20, 20], BLUE)
    assert any(is_near(pixel, [255, 0, 255]) for frame in frames for pixel in frame[100, 300:320])
    assert whole.startswith(so_far[0]) and len(frames_in(whole[:-9])) >= len(frames) - 1


async def test_a_video_that_fails_changes_no_reward(jobs, caplog):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        env = Environment("dead", capabilities=[Capability.rfb(url=f"127.0.0.1:{dead.getsockname()[1]}")])

        @env.template()
        async def wait():
            yield (yield "Say yes.") == "yes"

        job = await wait().run(FakeAgent(["yes"], capabilities=[]), LocalRuntime(env), video=True)
    assert (job.reward, job.runs[0].error) == (1, None) and "was cut short" in caplog.text
    with pytest.raises(ValueError, match="store="):
        await wait().run(FakeAgent([]), LocalRuntime(env), video=True, store=False)


async def test_the_viewer_plays_it_in_step_with_the_trace(viewer, page):
    script = [
        call("browser", action="wait", duration=1),
        call("browser", action="left_click", coordinate=[300, 100]),
    ]
    script += [call("browser", action="wait", duration=1), "Done."]
    await scenes.run("filmed", browsing, [Task(env="browsing", id="wait")], FakeAgent(script), video=True)
    (listed,) = await viewer.until("/jobs", bool)
    await page.goto(viewer.link(f"/jobs/{listed['key']}/rollouts/1"))
    video, steps = page.locator("video"), page.locator("li.step")
    colour = """video => {
        if (video.seeking || video.readyState < 2) return [0, 0, 0];
        const pen = document.createElement("canvas").getContext("2d");
        pen.drawImage(video, 0, 0);
        return [...pen.getImageData(20, 20, 1, 1).data.slice(0, 3)];
    }"""
    for step, wanted in [(steps.filter(has_text="Done.").first, BLUE), (steps.nth(2), RED)]:
        await step.locator("header").click()
        async with asyncio.timeout(30):
            while not is_near(np.array(await video.evaluate(colour)), wanted):
                await asyncio.sleep(0.05)
        await expect(step).to_have_attribute("aria-current", "step")
    await video.evaluate("video => video.play()")
    await page.wait_for_function("() => document.querySelector('video').ended")
    assert int(await page.locator("[aria-current=step] .step-number").inner_text()) > 7


async def test_a_headless_browser_is_watched_live(viewer, page):
    async with waiting_rollout(viewer, env := browsing()) as rollout:
        await page.goto(viewer.link(rollout.path))
        await expect(page.get_by_role("region", name="Live page")).to_contain_text(
            "view only", timeout=30_000
        )
        await shows(page, RED)
        await env.browser_in_use.evaluate("document.body.click()")
        await shows(page, BLUE)
        assert (await rollout.finish()).reward == 1
        await expect(page.get_by_role("region", name="Live page")).to_have_count(0)
