"""Agents and templates at work in one Chromium, which these tests share."""

import asyncio
import base64
import json
import struct
import urllib.request
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright

from hud import connect
from hud.capabilities import Capability, CDPClient
from hud.clients.cdp import CDPError
from hud.environment.browser import PageError
from tests.capabilities.browsers import echo_site, served, value
from tests.support import leaks
from tests.support.programs import NO_TELEMETRY, original_python
from tests.support.waiting import eventually


@pytest.fixture(scope="module", autouse=True)
def _nothing_left_behind():
    """Once for the module, since the shared Chromium starts and ends processes as it likes."""
    before = leaks.inventory()
    yield
    leaks.assert_back_to(before)


@pytest.fixture(scope="module")
def site():
    with echo_site() as site:
        yield site


@pytest.fixture(scope="module")
async def web(site):
    async with served(size=(1000, 700)) as web:
        yield web


@pytest.fixture
async def client(web, site):
    """A new client, and a browser with one tab."""
    async with CDPClient.connect(web.env.capability("browser")) as page:
        for target in (await page.send("Target.getTargets"))["targetInfos"]:
            if target["type"] == "page" and target["targetId"] != await target_of(page):
                await page.send("Target.closeTarget", {"targetId": target["targetId"]})
    await until_tabs(web, 1)
    await web.browser.goto(site("<title>Start</title>"))
    async with connect(web.runtime) as client:
        yield client


@pytest.fixture
async def page(client):
    page = await client.open("cdp")
    assert await value(page, "document.title") == "Start"
    return page


async def target_of(page):
    return (await page.send("Target.getTargetInfo"))["targetInfo"]["targetId"]


async def until_tabs(web, count):
    while len(await web.browser.tabs()) != count:
        await asyncio.sleep(0.01)


async def test_playwright_works_through_the_tunnel(web, client, site):
    async with async_playwright() as playwright:
        remote = await playwright.chromium.connect_over_cdp(client.binding("browser").url)
        (tab,) = remote.contexts[0].pages
        await tab.goto(site("<input><button onclick='document.title = confirm(1)'>Go</button>"))
        await tab.fill("input", "Zoë 你好")
        tab.on("dialog", lambda dialog: dialog.accept())
        await tab.click("button")
        await remote.close()
    state = await web.browser.evaluate("[document.querySelector('input').value, document.title]")
    assert state == ["Zoë 你好", "true"]


async def test_the_original_client_works_through_the_tunnel(web, client):
    script = f"""
import asyncio
from hud.capabilities import Capability, CDPClient
async def main():
    page = await CDPClient.connect(Capability.from_manifest({client.binding("cdp").to_manifest()!r}))
    await page.send("Runtime.evaluate", {{"expression": "document.title += ' and more'"}})
    await page.close()
asyncio.run(main())
"""
    process = await asyncio.create_subprocess_exec(original_python(), "-I", "-c", script, env=NO_TELEMETRY)
    assert await process.wait() == 0
    assert await web.browser.evaluate("document.title") == "Start and more"


async def test_debugger_urls_name_the_clients_end_of_the_tunnel(web, client):
    url = client.binding("browser").url
    assert urlsplit(url).port != urlsplit(web.env.capability("browser").url).port
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/json/version") as version, opener.open(f"{url}/json/list") as targets:
        found = [entry["webSocketDebuggerUrl"] for entry in (json.load(version), json.load(targets)[0])]
    for debugger_url in found:
        assert urlsplit(debugger_url).netloc == urlsplit(url).netloc
        async with CDPClient.connect(Capability.cdp(url=debugger_url)) as page:
            assert "Chrome" in (await page.send("Browser.getVersion"))["product"]


async def test_the_target_is_the_paths_or_else_the_one_named(client, page):
    first = await target_of(page)
    second = (await page.send("Target.createTarget", {"url": "about:blank"}))["targetId"]
    address = urlsplit(client.binding("browser").url).netloc
    for url, target_id, expected in [
        (address, first, first),
        (f"http://{address}/", second, second),
        (f"ws://{address}/devtools/page/{first}", second, first),
    ]:
        other = await CDPClient.connect(Capability.cdp(url=url, target_id=target_id))
        assert await target_of(other) == expected
        await other.close()
        with pytest.raises(ConnectionError, match="is closed"):
            await other.send("Page.reload")
    with pytest.raises(ConnectionError, match="would not attach to the target 'NONE'"):
        await CDPClient.connect(Capability.cdp(url=address, target_id="NONE"))


async def test_proxy_variables_are_ignored(client, site, monkeypatch):
    for name in ("http_proxy", "https_proxy", "ws_proxy", "all_proxy"):
        monkeypatch.setenv(name, site())
    monkeypatch.setenv("no_proxy", "")
    async with CDPClient.connect(client.binding("cdp")) as direct:
        assert await value(direct, "1") == await value(await client.open("cdp"), "1") == 1


async def test_concurrent_commands_each_get_their_own_reply(page):
    await value(page, "window.waiting = []")
    # The last to arrive releases the rest, in reverse.
    script = "new Promise(f => waiting.push(() => f(%d)) == 50 && waiting.reverse().forEach(g => g()))"
    assert await asyncio.gather(*(value(page, script % n) for n in range(50))) == list(range(50))


async def test_a_large_screenshot_has_the_size_asked_for(web, page, site):
    await web.browser.goto(site("<body style='margin: 0; overflow: hidden'><canvas width=1000 height=700>"))
    noise = """const c = document.querySelector('canvas').getContext('2d'), i = c.createImageData(1000, 700);
        i.data.forEach((_, n) => i.data[n] = n % 4 == 3 ? 255 : Math.random() * 256);
        c.putImageData(i, 0, 0)"""
    await value(page, noise)
    png = base64.b64decode((await page.send("Page.captureScreenshot"))["data"])
    assert len(png) > 2_000_000
    assert struct.unpack(">II", png[16:24]) == (1000, 700)
    assert len(await value(page, "'é'.repeat(4e6)")) == 4_000_000


async def test_errors_name_the_command_and_leave_the_client_usable(page):
    with pytest.raises(CDPError, match=r"'No\.such' failed \[-32601\]") as caught:
        await page.send("No.such")
    assert caught.value.code == -32601
    with pytest.raises(CDPError, match=r"Invalid parameters.*url"):
        await page.send("Page.navigate")
    with pytest.raises(TypeError, match="a name and a dict"):
        await page.send("Page.navigate", "about:blank")
    with pytest.raises(TimeoutError, match=r"'Runtime\.evaluate' got no reply"):
        await value(page, "new Promise(() => {})", timeout=0.05)
    assert await value(page, "1 + 1") == 2


async def test_events_come_in_order_and_unread_ones_are_bounded(page):
    with page.events("Runtime.consoleAPICalled") as logs:
        await value(page, "for (const n of [1, 2, 3]) console.log(n)")
    assert [event["params"]["args"][0]["value"] async for event in logs] == [1, 2, 3]

    await page.send("Runtime.addBinding", {"name": "emit"})
    with page.events("Runtime.bindingCalled") as flood:
        await value(page, "for (let n = 0; n < 40; n++) emit('x'.repeat(2 ** 20))")
    kept = 0
    with pytest.raises(BufferError, match="events were lost"):
        async for _ in flood:
            kept += 1
    assert kept == 32


async def test_a_dialog_is_an_error_until_it_is_answered(page):
    with pytest.raises(CDPError, match=r"confirm\('Sure\?'\).*Page\.handleJavaScriptDialog"):
        await value(page, "window.answer = confirm('Sure?')")
    await page.send("Page.handleJavaScriptDialog", {"accept": True})
    assert await value(page, "answer") is True


async def test_a_dialog_left_open_is_declined_for_the_grader(web, client, page):
    with page.events("Page.javascriptDialogOpening") as dialogs:
        await value(page, "setTimeout(() => window.answer = confirm('Sure?'))")
        await anext(dialogs)
    await page.close()
    assert await client.open("cdp") is not page
    assert await web.browser.evaluate("[answer, prompt('And now?')]") == [False, None]


async def test_a_crashed_page_is_an_error_until_it_is_revived(web, page, site):
    with pytest.raises(CDPError, match="crashed"):
        await page.send("Page.crash")
    with pytest.raises(RuntimeError, match=r"Chromium .* lost a tab to a crash"):
        web.browser.check()
    await page.send("Page.navigate", {"url": site("<title>Back</title>")})
    assert await web.browser.evaluate("document.title") == "Back"
    web.browser.check()


async def test_closing_every_tab_leaves_a_browser_to_open_and_to_grade(web, client, page):
    await page.send("Page.close")
    with pytest.raises(ConnectionError, match="page in 'browser' was closed"):
        while True:
            await value(page, "1")
    await until_tabs(web, 0)
    reopened = await client.open("cdp")
    assert await value(reopened, "location.href") == "about:blank"

    await reopened.send("Page.close")
    await until_tabs(web, 0)
    web.browser.check()
    assert await web.browser.evaluate("location.href") == "about:blank"


async def test_a_template_sees_each_tab(web, page, site):
    url = site("<title>Second</title>")
    target = await page.send("Target.createTarget", {"url": "about:blank"})
    session = (await page.send("Target.attachToTarget", {**target, "flatten": True}))["sessionId"]
    await page.send("Page.navigate", {"url": url}, session_id=session)
    tabs = await web.browser.tabs()
    assert [await tab.evaluate("document.title") for tab in tabs] == ["Start", "Second"]
    assert await tabs[1].url() == url
    await page.send("Target.activateTarget", target)
    assert await web.browser.evaluate("document.title") == "Start"


async def test_a_page_that_opens_a_window_goes_on(web, page, site):
    script = f"window.open({site('<title>Help</title>')!r}); document.title = 'Done'"
    await page.send("Runtime.evaluate", {"expression": script, "userGesture": True}, timeout=30)
    await until_tabs(web, 2)
    assert await web.browser.evaluate("document.title") == "Done"


async def test_a_template_gets_values_and_clear_errors(web, client, site):
    await web.browser.goto(site(f"<script>location = {site('<title>Moved</title>')!r}</script>"))
    assert await web.browser.evaluate("Promise.resolve({at: [document.title]})") == {"at": ["Moved"]}
    assert await web.browser.evaluate("document.querySelector('p')?.innerText") is None
    assert await web.browser.evaluate("2n ** 70n") == 2**70
    with pytest.raises(PageError, match="ReferenceError: missing is not defined"):
        await web.browser.evaluate("missing")
    with pytest.raises(PageError, match="invalid URL"):
        await web.browser.goto("no scheme")
    with pytest.raises(TimeoutError, match="gave no value"):
        await web.browser.evaluate("new Promise(() => {})", timeout=0.05)


@pytest.mark.slow
async def test_a_script_left_spinning_does_not_stop_the_grader(web, page):
    with pytest.raises(TimeoutError):
        await value(page, "while (true);", timeout=0.1)
    assert await web.browser.evaluate("document.title") == "Start"


async def test_a_download_lands_where_the_template_can_read_it(web, page):
    link = "{href: 'data:text/plain,report', download: 'report.txt'}"
    await value(page, f"Object.assign(document.createElement('a'), {link}).click()")
    report = web.browser.downloads / "report.txt"
    await eventually(lambda: report.exists() and report.read_text() == "report")
