"""What a grader finds when an agent leaves "Leave site?" or a print preview open."""

import asyncio
import contextlib
from types import SimpleNamespace

import psutil
import pytest

from hud import Environment, LocalRuntime, connect
from hud.capabilities import CDPClient
from tests.capabilities.browsers import chromium, echo_site, processes_with, value
from tests.capabilities.desktops import require_desktop

pytestmark = [pytest.mark.browser, pytest.mark.desktop]

GUARDED = "<script>onbeforeunload = event => event.preventDefault()</script>"


@contextlib.asynccontextmanager
async def showing(html):
    """A browser on a desktop, whose page the agent has clicked on."""
    chromium()
    require_desktop()
    env = Environment("web")
    env.desktop((800, 600))
    browser = env.browser(headless=False, size=(800, 600))

    @env.template()
    async def idle():
        yield "Go."
        yield 0

    with echo_site() as site:
        async with LocalRuntime(env)(idle()) as runtime, connect(runtime) as client:
            await browser.goto(site(html + "<script>onclick = () => window.work = 'kept'</script>"))
            screen, page = await client.open("screen"), await client.open("browser")
            screen.configure(patience=0)
            await screen.click(400, 400)
            await browser.settle(30)
            yield SimpleNamespace(browser=browser, screen=screen, page=page, site=site, client=client)


@contextlib.contextmanager
def stalled_renderers():
    renderers = processes_with("--type=renderer")
    assert renderers
    with contextlib.ExitStack() as stalled:
        for renderer in renderers:
            with contextlib.suppress(psutil.NoSuchProcess):
                renderer.suspend()
                stalled.callback(renderer.resume)
        yield


async def try_to_leave(it, how):
    with it.page.events("Page.javascriptDialogOpening") as dialogs:
        if how == "link":
            await value(it.page, "setTimeout(() => location = '/next')")
        else:
            await it.screen.press(how)
        await anext(dialogs)


@pytest.mark.parametrize("how", ["link", "F5", "ctrl+w"])
async def test_leaving_that_was_not_confirmed_does_not_happen(how):
    async with showing(GUARDED) as it:
        await try_to_leave(it, how)
        assert await it.browser.settle(30)
        assert await it.browser.evaluate("window.work") == "kept"


@pytest.mark.parametrize("how", [None, "link", "F5", "ctrl+w"])
async def test_goto_leaves_a_page_that_asks(how):
    async with showing(GUARDED) as it:
        if how:
            await try_to_leave(it, how)
        await it.browser.goto(it.site("<title>Next</title>"))
        await it.browser.settle(30)
        assert await it.browser.evaluate("document.title") == "Next"


@pytest.mark.parametrize("how", ["link", "F5", "ctrl+w"])
async def test_goto_leaves_a_page_that_is_slow_to_hear_the_answer(how):
    async with showing(GUARDED) as it:
        await try_to_leave(it, how)
        with stalled_renderers():
            going = asyncio.create_task(it.browser.goto(it.site("<title>Next</title>")))
            await asyncio.wait([going], timeout=0.5)
        await going
        assert await it.browser.evaluate("document.title") == "Next"


async def test_a_new_client_hears_the_load_of_a_page_that_it_goes_to_from_a_slow_one():
    async def go(it):
        async with CDPClient.connect(it.client.binding("browser")) as page, asyncio.timeout(30):
            with page.events("Page.loadEventFired") as loads:
                await page.send("Page.navigate", {"url": it.site("<title>Next</title>")})
                await anext(loads)
            return await value(page, "document.title")

    async with showing("<title>First</title>") as it:
        with stalled_renderers():
            going = asyncio.create_task(go(it))
            await asyncio.wait([going], timeout=0.7)
        assert await going == "Next"


async def previews(page):
    targets = (await page.send("Target.getTargets"))["targetInfos"]
    return [it for it in targets if it["url"] == "chrome://print/"]


async def test_a_print_preview_left_open_is_cancelled():
    async with showing("<title>Bill</title>") as it:
        await value(it.page, "setTimeout(() => print())")
        while not await previews(it.page):
            await asyncio.sleep(0.01)
        assert await it.browser.evaluate("Promise.resolve(window.work)") == "kept"
        assert len(await it.browser.tabs()) == 1


async def test_a_print_preview_that_opens_during_grading_is_cancelled():
    async with showing("<title>Bill</title>") as it:
        await value(it.page, "setTimeout(() => { print(); window.work = 'printed' })")
        assert await it.browser.settle(30)
        assert await it.browser.evaluate("window.work") == "printed"
