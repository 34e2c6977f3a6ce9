"""A browser's window on a desktop, driven through the screen."""

import json

import pytest

from hud import Environment, LocalRuntime
from hud.protocol.errors import DaemonError
from tests.capabilities.browsers import chromium, echo_site
from tests.capabilities.desktops import require_desktop

# It has nothing that Chromium counts as content, so by default it would take no input for half a second.
EMPTY_FORM = "<textarea style='width: 95vw; height: 95vh'></textarea>"
FIELD = "<input autofocus>"
TYPED = "document.querySelector('input')?.value"
# With this switch no name resolves, so a test that fails reaches no outside host.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


async def seen_after(agent, html, expression=TYPED):
    """The expression's value in each tab, as a grader finds it once the agent has used the screen."""
    chromium()
    require_desktop()
    env = Environment("web")
    env.desktop((800, 600))
    browser = env.browser(headless=False, size=(800, 600), args=OFFLINE)

    @env.template()
    async def look(url: str):
        await browser.goto(url)
        yield "Go."
        await browser.evaluate("0")
        yield {
            "score": 1,
            "content": json.dumps([await it.evaluate(expression) for it in await browser.tabs()]),
        }

    async def on_screen(run):
        await agent(await run.client.open("screen"))

    with echo_site() as site:
        [run] = (await look(site(html)).run(on_screen, LocalRuntime(env))).runs
    assert run.error is None
    return json.loads(run.grade.content)


async def test_the_first_keys_go_to_the_page_and_not_to_the_address_bar():
    assert await seen_after(lambda screen: screen.type("hello"), FIELD) == ["hello"]


@pytest.mark.parametrize("keys", ["ctrl+w", "alt+F4"])
async def test_closing_the_window_does_not_escape_the_grader(keys):
    assert await seen_after(lambda screen: screen.press(keys), FIELD, "location.href") == ["about:blank"]


async def test_a_new_tab_is_blank_and_not_a_search_engines_page():
    assert (await seen_after(lambda screen: screen.press("ctrl+t"), FIELD, "location.href"))[1:] == [
        "about:blank"
    ]


async def test_words_in_the_address_bar_go_to_no_search_engine():
    async def search(screen):
        await screen.press("ctrl+l")
        await screen.type("two words\n")

    [address] = await seen_after(search, FIELD, "location.href")
    assert not address.startswith("chrome-error:")  # as any outside host's would be


async def test_a_screenshot_shows_what_a_click_brings_after_its_first_effect():
    # Each step is too far from the last for a plain desktop's client, and so is the end from the click.
    html = """<body style='margin: 0; height: 100vh' onmousedown="
        for (const [step, color] of ['red', 'lime', 'red', 'lime', 'red', 'blue'].entries())
            setTimeout(() => style.background = color, 120 * step)">"""

    async def click_and_look(screen):
        # A busy machine can stall any one try for longer than the client waits.
        while len(seen) < 8 and [0, 0, 255] not in seen:
            await screen.click(400, 400)
            seen.append((await screen.frame())[400, 400].tolist())
            await screen.press("F5")

    seen = []
    await seen_after(click_and_look, html)
    assert seen[-1] == [0, 0, 255]


@pytest.mark.slow
async def test_grading_waits_for_a_text_that_the_page_takes_long_to_read():
    slow = "<input autofocus onkeydown='for (const end = Date.now() + 100; Date.now() < end; );'>"
    text = "abcde" * 40
    assert await seen_after(lambda screen: screen.type(text), slow) == [text]


async def test_a_page_that_has_just_loaded_misses_no_click_or_key():
    text = "Grüße: " + "".join(map(chr, range(0x4E00, 0x4E18)))
    chromium()
    require_desktop()
    env = Environment("web")
    env.desktop((800, 600))
    browser = env.browser(headless=False, size=(800, 600))

    @env.template()
    async def write():
        yield "Type."
        typed = await browser.evaluate("document.querySelector('textarea').value")
        yield {"score": typed == text, "content": typed}

    async def type_it(run):
        screen = await run.client.open("screen")
        # Here, so that the click follows at once, and twice, since a first load is too slow for that.
        for _ in range(4):
            for url in (site(EMPTY_FORM), site("Another page"), site(EMPTY_FORM)):
                await browser.goto(url)
            await screen.click(400, 400)
            await browser.settle()
            assert await browser.evaluate("document.activeElement.tagName") == "TEXTAREA"
        await screen.type(text)

    with echo_site() as site:
        [run] = (await write().run(type_it, LocalRuntime(env))).runs
    assert (run.error, run.grade.content, run.reward) == (None, text, 1)


async def test_a_window_with_no_screen_says_how_to_get_one(monkeypatch):
    chromium()
    monkeypatch.delenv("DISPLAY", raising=False)
    env = Environment("web")
    env.browser(headless=False)
    with pytest.raises(DaemonError, match=r"declare env\.desktop\(\) before it"):
        await env.start()
    await env.stop()
