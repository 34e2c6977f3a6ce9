"""What an agent's last action began is finished before the grader looks."""

import asyncio
import contextlib
from types import SimpleNamespace
from urllib.parse import quote, unquote

import pytest
from playwright.async_api import async_playwright

from hud import Environment, LocalRuntime
from hud.eval import rollout
from tests.capabilities.browsers import chromium, main_process, served, value
from tests.support.waiting import eventually, is_running

# Longer than the pause that `settle` takes for quiet, which must not be what passes a test.
LATENCY = 0.5
ORDER = "fetch('/slow').then(() => document.title = 'done')"


@pytest.fixture
async def site():
    """Serves `/slow` and `/file` late, any file's body slowly, `/endless` for ever, and the rest at once."""
    answered, handlers = [], []

    async def answer(reader, writer):
        handlers.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            if path.startswith(("/slow", "/file")):
                await asyncio.sleep(LATENCY)
            kind = "application/zip" if "/file" in path else "text/html"
            kind = "text/event-stream" if path == "/endless" else kind
            writer.write(f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode())
            writer.write(unquote(path.removeprefix("/page/")).encode())
            if "/file" in path:
                await asyncio.sleep(LATENCY)
            if path == "/endless":
                await reader.read()
            answered.append(path.rstrip("?"))

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        yield SimpleNamespace(
            answered=answered,
            page=lambda html="", host="127.0.0.1": f"http://{host}:{port}/page/{quote(html, safe='')}",
        )
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)


async def graded(url, agent, grade):
    chromium()
    env = Environment(name="web")
    browser = env.browser(url=url)

    @env.template()
    async def task():
        yield "Act."
        yield await grade(browser)

    return await rollout(task(), agent, runtime=LocalRuntime(env))


def running(script):
    async def agent(run):
        await value(await run.client.open("browser"), f"{script}; 0", timeout=30)

    return agent


async def click(run):
    page = await run.client.open("browser")
    for kind in ("mousePressed", "mouseReleased"):
        where = {"x": 16, "y": 16, "button": "left", "clickCount": 1}
        await page.send("Input.dispatchMouseEvent", {"type": kind, **where})


async def is_done(browser):
    return await browser.evaluate("document.title", timeout=20) == "done"


async def has_the_file(browser):
    return [(path.stem, path.read_text()[-5:]) for path in browser.downloads.iterdir()] == [("file", "/file")]


@pytest.mark.parametrize(
    "html",
    [
        "<form method=post action=/slow><button>Go</button></form>",
        "<form method=post action=/slow target=_blank><button>Go</button></form>",
        "<button onclick=\"fetch('/slow-first').then(() => fetch('/slow'))\">Go</button>",
    ],
)
async def test_the_server_has_handled_the_last_click(site, html):
    async def grade(_):
        return "/slow" in site.answered

    assert (await graded(site.page(html), click, grade)).reward == 1


@pytest.mark.parametrize("helper", ["frame", "worker"])
async def test_requests_from_other_processes_and_threads_count(site, helper):
    script = "onmessage = () => fetch(location.origin + '/slow')"
    frame = site.page(f"<script>{script}</script>", "localhost")
    worker = f"""worker = new Worker(URL.createObjectURL(new Blob(["{script}; postMessage(0)"])));
        ready = new Promise(done => worker.onmessage = done)"""
    html, action = {
        "frame": (f"<iframe src='{frame}'></iframe>", "frames[0].postMessage(0, '*')"),
        "worker": (f"<script>{worker}</script>", "ready.then(() => worker.postMessage(0))"),
    }[helper]
    async with served(url=site.page(html)) as web:
        assert await web.browser.settle(30)
        await web.browser.evaluate(action)
        assert await web.browser.settle(30)
        assert "/slow" in site.answered


async def test_the_page_shows_the_reply_to_the_last_click(site):
    assert (await graded(site.page(f'<button onclick="{ORDER}">Go</button>'), click, is_done)).reward == 1


@pytest.mark.parametrize("link", ["href=/file", "href=/file download", "href=/file target=_blank"])
async def test_the_last_clicks_download_is_whole(site, link):
    assert (await graded(site.page(f"<a {link}>Get</a>"), click, has_the_file)).reward == 1


@pytest.mark.parametrize("url", ["data:text/plain,x", "/file"])
async def test_a_finished_download_leaves_it_idle(site, url):
    async with served(url=site.page(f"<a href='{url}' download>Get</a>")) as web:
        await web.browser.evaluate("document.querySelector('a').click()")
        assert await web.browser.settle(10)
        assert len(list(web.browser.downloads.iterdir())) == 1


async def test_only_unfinished_work_keeps_it_from_settling(site):
    async with served(url=site.page()) as web:
        await web.browser.evaluate("new Promise(done => new EventSource('/endless').onopen = () => done())")
        assert await web.browser.settle(30)
        await web.browser.evaluate("fetch('/endless').then(reply => void reply.text())")
        assert not await web.browser.settle(0.5)
        await web.browser.goto(site.page("Another"))
        assert await web.browser.settle(30)


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "fetch('/endless').then(reply => reply.text())",
        "setInterval(() => alert(1), 50)",
        "setTimeout(() => { while (true); }, 50)",
        "setInterval(() => { while (true); }, 50)",
    ],
)
async def test_a_page_that_never_rests_is_still_graded(site, script):
    assert (await graded(site.page(), running(f"document.title = 'done'; {script}"), is_done)).reward == 1


@pytest.mark.parametrize("script", ["", "setInterval(() => { debugger }, 10)"])
async def test_a_paused_debugger_does_not_stop_the_grader(site, script):
    async def agent(run):
        page = await run.client.open("browser")
        await value(page, f"{ORDER}; {script}; 0")
        await page.send("Debugger.enable")
        await page.send("Debugger.pause")

    assert (await graded(site.page(), agent, is_done)).reward == 1


async def test_a_death_just_before_grading_is_an_error_and_not_a_zero(site):
    async with served(url=site.page()) as web:
        main_process().kill()
        with pytest.raises(RuntimeError, match="Chromium"):
            await web.browser.settle()

    async def agent(_):
        main_process().kill()

    run = await graded(site.page(), agent, has_the_file)
    assert (run.reward, run.error.fault) == (None, "environment")


@pytest.mark.parametrize(("needs_the_page", "goes_on"), [(True, False), (False, False), (True, True)])
async def test_an_agent_that_closes_its_browser_is_graded_on_what_is_left(site, needs_the_page, goes_on):
    async def agent(run):
        page, process = await run.client.open("browser"), main_process()
        with contextlib.suppress(ConnectionError):
            await page.send("Browser.close")
        await eventually(lambda: not is_running(process.pid))
        if goes_on:
            await page.send("Page.reload")

    async def half(browser):
        return await is_done(browser) if needs_the_page else 0.5

    run = await graded(site.page(), agent, half)
    assert (run.error.fault, run.error.type) == ("agent", "BrowserClosedError")
    assert (run.reward, run.error.after_agent) == ((0, True) if needs_the_page else (0.5, False))


async def test_a_browser_that_is_sent_sigterm_was_not_closed_by_the_agent(site):
    async def agent(_):
        (process := main_process()).terminate()
        await eventually(lambda: not is_running(process.pid))

    run = await graded(site.page(), agent, is_done)
    assert (run.reward, run.error.fault) == (None, "environment")


@pytest.mark.parametrize("restores_the_folder", [True, False])
async def test_playwrights_downloads_arrive_or_else_are_warned_of(site, restores_the_folder, caplog):
    async def agent(run):
        async with async_playwright() as playwright:
            remote = await playwright.chromium.connect_over_cdp(run.client.binding("browser").url)
            (page,) = remote.contexts[0].pages
            if restores_the_folder:
                session = await remote.new_browser_cdp_session()
                await session.send("Browser.setDownloadBehavior", {"behavior": "default"})
            async with page.expect_download() as download:
                await page.click("a")
            await (await download.value).failure()

    run = await graded(site.page("<a href=/file download>Get</a>"), agent, has_the_file)
    assert (run.error, run.reward) == (None, restores_the_folder)
    assert ("did not land in browser.downloads" in caplog.text) != restores_the_folder
