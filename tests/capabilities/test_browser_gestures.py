"""Clicks and drags whose meaning depends on their timing, as a page receives them."""

import json

import pytest

from hud import Environment, LocalRuntime
from hud.agents import FakeAgent
from hud.agents.fake import call
from tests.capabilities.browsers import chromium, echo_site
from tests.capabilities.desktops import require_desktop

pytestmark = [pytest.mark.browser, pytest.mark.desktop]

CLICKS = "<script>seen = []; onclick = event => seen.push(event.detail + (event.shiftKey ? 10 : 0))</script>"
PRESSES = "<script>seen = []; onmousedown = event => seen.push(event.detail)</script>"
RELEASES_AND_KEYS = (
    "<script>seen = []; onmouseup = onkeydown = it => seen.push(it.key ?? it.screenX)</script>"
)
SCROLLING = """<div style='height: 90000px'></div>
<script>Object.defineProperty(window, "seen", {get: () => scrollY})</script>"""
# A narrow target, which only a drag's last motion reaches. Starting and entering each take `delay` ms.
DRAG_AND_DROP = """<style>div {{position: fixed; top: 0; height: 100%}}</style>
<script>seen = []; work = () => {{ for (const end = Date.now() + {delay}; Date.now() < end; ); }}</script>
<div style='left: 0; width: 300px' draggable=true
    ondragstart='work(); event.dataTransfer.setData("text", "hat")'></div>
<div style='left: 585px; width: 30px' ondragenter='work()' ondragover='event.preventDefault()'
    ondrop='event.preventDefault(); seen.push(event.dataTransfer.getData("text"))'></div>"""
FROM, TO = [100, 300], [600, 300]


async def seen_after(agent, html, *, headless=False):
    """The page's `seen`, as a grader finds it."""
    chromium()
    require_desktop()
    env = Environment("web")
    if not headless:
        env.desktop((800, 600))
    browser = env.browser(headless=headless, size=(800, 600))

    @env.template()
    async def look(url: str):
        await browser.goto(url)
        yield "Go."
        yield {"score": 1, "content": json.dumps(await browser.evaluate("seen"))}

    with echo_site() as site:
        [run] = (await look(site(html)).run(agent, LocalRuntime(env))).runs
    assert run.error is None
    return json.loads(run.grade.content)


async def test_clicks_count_as_double_and_triple():
    async def click(run):
        screen = await run.client.open("screen")
        screen.configure(patience=0)
        for x in (100, 200, 300):
            await screen.click(x, 300, count=2)
            await screen.click(x, 400, count=3, hold="shift")
            screen.conn.mouse.move(x, 500)
            screen.conn.mouse.click()
            screen.conn.mouse.click()
            await screen.drain()

    assert await seen_after(click, CLICKS) == [1, 2, 11, 12, 13, 1, 2] * 3


async def test_a_click_straight_after_a_double_click_is_a_single_one():
    async def click(run):
        screen = await run.client.open("screen")
        screen.configure(patience=0)
        for _ in range(20):
            await screen.click(100, 300, count=2)
            screen.conn.mouse.middle_click()
        await screen.drain()

    assert await seen_after(click, PRESSES) == [1, 2, 1] * 20


async def test_queued_input_neither_shifts_a_click_nor_overtakes_it():
    async def act(run):
        screen = await run.client.open("screen")
        mouse, keyboard = screen.conn.mouse, screen.conn.keyboard
        mouse.move(100, 300)
        mouse.click()
        mouse.move(200, 300)
        mouse.click()
        keyboard.write("a")
        mouse.click()
        keyboard.press("b")
        mouse.click()
        await screen.type("c")

    assert await seen_after(act, RELEASES_AND_KEYS) == [100, 200, "a", 200, "b", 200, "c"]


async def test_input_that_the_agent_did_not_drain_is_graded():
    async def act(run):
        conn = (await run.client.open("screen")).conn
        for x in range(100, 700, 50):
            conn.mouse.move(x, 300)
            conn.mouse.click()
        conn.keyboard.write("a")

    assert await seen_after(act, RELEASES_AND_KEYS) == [*range(100, 700, 50), "a"]


async def test_every_notch_of_the_wheel_scrolls():
    async def scroll(run):
        screen = await run.client.open("screen")
        for _ in range(4):
            await screen.scroll(100, 300, dy=20)
            await screen.frame()

    assert await seen_after(scroll, SCROLLING) == 4 * 20 * 120


@pytest.mark.parametrize("is_queued", [True, False])
async def test_a_scroll_up_at_the_top_takes_nothing_from_the_next_one_down(is_queued):
    async def scroll(run):
        screen = await run.client.open("screen")
        screen.conn.mouse.move(100, 300)
        screen.conn.mouse.scroll_up(3)
        if is_queued:
            screen.conn.mouse.scroll_down(5)
        else:
            await screen.scroll(dy=5)
        await screen.frame()

    assert await seen_after(scroll, SCROLLING) == 5 * 120


@pytest.mark.parametrize("delay", [0, 600])
async def test_a_drag_on_the_screen_drops(delay):
    async def drag(run):
        await (await run.client.open("screen")).drag(FROM, TO)

    assert await seen_after(drag, DRAG_AND_DROP.format(delay=delay)) == ["hat"]


@pytest.mark.parametrize("steps", [1, 10])
@pytest.mark.parametrize("delay", [0, 600])
async def test_a_queued_drag_drops(delay, steps):
    async def drag(run):
        mouse = (await run.client.open("screen")).conn.mouse
        mouse.move(*FROM)
        with mouse.hold():
            for step in range(1, steps + 1):
                mouse.move(FROM[0] + (TO[0] - FROM[0]) * step // steps, TO[1])
        mouse.move(10, 10)

    assert await seen_after(drag, DRAG_AND_DROP.format(delay=delay)) == ["hat"]


@pytest.mark.parametrize("is_queued", [True, False])
async def test_a_queued_click_straight_after_a_drop_counts(is_queued):
    async def drag(run):
        screen = await run.client.open("screen")
        mouse = screen.conn.mouse
        if is_queued:
            mouse.move(*FROM)
            with mouse.hold():
                mouse.move(*TO)
        else:
            await screen.drag(FROM, TO)
        mouse.move(400, 300)
        mouse.click()

    assert await seen_after(drag, DRAG_AND_DROP.format(delay=0) + CLICKS) == ["hat", 1]


async def test_a_drag_that_a_model_makes_in_three_actions_drops():
    script = [
        call("computer", action="left_mouse_down", coordinate=FROM),
        call("computer", action="mouse_move", coordinate=TO),
        call("computer", action="left_mouse_up"),
    ]
    assert await seen_after(FakeAgent([script, "done"]), DRAG_AND_DROP.format(delay=600)) == ["hat"]


@pytest.mark.parametrize("headless", [True, False])
@pytest.mark.parametrize("delay", [0, 600])
async def test_a_drag_of_the_browser_tool_drops(delay, headless):
    agent = FakeAgent(
        [call("browser", action="left_click_drag", start_coordinate=FROM, coordinate=TO), "done"]
    )
    assert await seen_after(agent, DRAG_AND_DROP.format(delay=delay), headless=headless) == ["hat"]
