"""Saved logins, to and from Playwright."""

import json

import pytest
from playwright.async_api import async_playwright

from hud import Environment
from tests.capabilities.browsers import echo_site, served

LOG_IN = "<script>document.cookie = 'who=ann; path=/'; localStorage.token = 'é 1'</script>"
SEEN = "[document.cookie, localStorage.token]"


async def test_logins_pass_between_playwright_and_us(tmp_path):
    with echo_site() as page:
        async with served() as first, async_playwright() as playwright:
            await first.browser.goto(page(LOG_IN))
            await first.browser.goto("about:blank")
            await first.browser.storage_state(tmp_path / "ours.json")
            assert len(await first.browser.tabs()) == 1
            remote = await playwright.chromium.connect_over_cdp(first.client.binding("browser").url)
            context = await remote.new_context(storage_state=tmp_path / "ours.json")
            await (tab := await context.new_page()).goto(page())
            assert await tab.evaluate(SEEN) == ["who=ann", "é 1"]
            await context.add_cookies([{"name": "secret", "value": "s", "url": page(), "httpOnly": True}])
            await context.storage_state(path=tmp_path / "theirs.json")
        async with served(storage_state=tmp_path / "theirs.json", url=page()) as second:
            assert await second.browser.evaluate(SEEN) == ["who=ann", "é 1"]
            assert {it["name"] for it in (await second.browser.storage_state())["cookies"]} == {
                "who",
                "secret",
            }
    assert (tmp_path / "ours.json").stat().st_mode & 0o077 == 0


async def test_an_expired_cookie_is_named(caplog):
    cookie = {"name": "lapsed", "value": "hunter2", "domain": "127.0.0.1", "expires": 1}
    async with served() as web:
        await web.browser.load_storage_state({"cookies": [cookie]})
    assert "lapsed" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("absent.json", "absent.json can't be used: No such file"),
        (json.dumps({"cookies": "hunter2"}), "state can't be used"),
        ({"cookies": [{"value": "hunter2"}]}, "cookies.0.name"),
        ({"cookie": []}, "cookie: Extra"),
        ({"origins": [{"origin": "https://a.example", "indexedDB": [{}]}]}, "indexedDB: it is not supported"),
    ],
)
def test_a_bad_state_is_refused_without_being_shown(state, words):
    with pytest.raises(ValueError, match=words) as raised:
        Environment().browser(storage_state=state)
    assert "hunter2" not in str(raised.value)
