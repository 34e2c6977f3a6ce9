"""The built-in setups and evaluations. Making one checks its arguments, and needs no browser."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from hud._advice import warn_once
from hud.environment.browser.devtools import PageError
from hud.environment.browser.storage import read_state
from hud.eval.kinds.web_gym.page import Page
from hud.graders import contains_all

_WHOLE_URL = re.compile(r"[a-z][a-z0-9+.-]*://|about:|data:", re.IGNORECASE)
_STATUS = "performance.getEntriesByType('navigation')[0]?.responseStatus"
# Less than a tab waits before it stops the scripts of a busy page.
_STATUS_SECONDS = 5
_NOT_COPIED = "Runtime.evaluate failed: Object "

# A script's source, or a comment, often holds the very message that is shown once the task is done.
_TEXT_AND_HTML = """(function sources(tree) {
    const inert = document.implementation.createHTMLDocument(), copy = inert.createElement("div");
    for (const node of tree.childNodes)
        if (node.nodeType != Node.DOCUMENT_TYPE_NODE) copy.append(inert.importNode(node, true));
    for (const source of copy.querySelectorAll("script, noscript, style, template")) source.innerHTML = "";
    for (const element of copy.querySelectorAll("*"))
        for (const name of element.getAttributeNames())
            if (/^(on|srcdoc$)/.test(name) || /^ *javascript:/i.test(element.getAttribute(name)))
                element.getAttributeNode(name).value = "";
    const comments = inert.createNodeIterator(copy, NodeFilter.SHOW_COMMENT);
    while (comments.nextNode()) comments.referenceNode.remove();
    // A shadow root has no innerText.
    const root = tree.documentElement, text = root ? root.innerText ?? root.textContent : copy.textContent;
    // A form's fields hide its properties of the same name.
    const inner = [...tree.querySelectorAll(":not(form)")].map(it => it.shadowRoot ?? it.contentDocument);
    return [text, copy.innerHTML, ...inner.filter(Boolean).flatMap(sources)];
})(document)"""
# The innerText of a hidden element is its whole text.
_SHOWN_TEXTS = """[...document.querySelectorAll(SELECTOR)].flatMap(element => {
    if (element.matches("title")) return [element.textContent];
    let shown = element.closest("select") ?? element;
    while (getComputedStyle(shown).display == "contents" && shown.parentElement) shown = shown.parentElement;
    if (!shown.checkVisibility({visibilityProperty: true})) return [];
    if (element.matches("select")) return [...element.selectedOptions].map(option => option.text);
    return [element.matches("input, textarea") ? element.value : element.innerText ?? element.textContent];
})"""


class Step:
    """A built-in setup or evaluation, whose arguments have been checked."""

    async def check(self, page: Page) -> None:
        """Raise, before the agent starts, for a mistake that only a browser can find."""

    async def run(self, page: Page, answer: object) -> Any:
        """Carry it out. An evaluation gives its score."""
        raise NotImplementedError


class Goto(Step):
    """Loads a URL. A status of 500 or more is an error."""

    def __init__(self, url: object) -> None:
        self._url = _text(url, "a URL")
        if not _WHOLE_URL.match(self._url):
            raise ValueError(f"the URL needs a scheme, as in http://localhost:5000, unlike {url!r}")
        _ = urlsplit(self._url).port  # Raises for one that is not a number.

    async def run(self, page: Page, answer: object) -> None:
        tab, status = await page.tab(), None
        await tab.goto(self._url)
        with suppress(PageError, TimeoutError):  # The page is busy, or on its way to another.
            status = await tab.evaluate(_STATUS, timeout=_STATUS_SECONDS)
        answered = f"{self._url.partition('?')[0]} answered with HTTP status {status}"
        if isinstance(status, int) and status >= 500:
            raise PageError(answered)
        if status == 404:  # Some hosts serve a whole single-page app with it.
            warn_once(f"goto: {answered}, so the agent may be starting on the wrong page")


class LoadHtmlContent(Step):
    """Shows some HTML as the page."""

    def __init__(self, html: object) -> None:
        self._html = _text(html, "HTML")

    async def run(self, page: Page, answer: object) -> None:
        await page.show(self._html)


class LoadStorageState(Step):
    """Adds saved logins. It takes no path, since a row must not be able to read the host's files."""

    def __init__(self, state: object) -> None:
        if not isinstance(state, Mapping):
            raise ValueError("expected the content of Playwright's storage_state, with cookies and origins")
        self._state = read_state(state)

    async def run(self, page: Page, answer: object) -> None:
        await page.load(self._state)


class PageContains(Step):
    """Passes if the page's text or its HTML has every text."""

    def __init__(self, text: object, *more: object) -> None:
        self._wanted = _texts(text, more)

    async def run(self, page: Page, answer: object) -> bool:
        sources = [_spaced(it) for it in await (await page.tab()).evaluate(_TEXT_AND_HTML)]
        return all(any(_spaced(wanted) in source for source in sources) for wanted in self._wanted)


class ElementExists(Step):
    """Passes if an element matches the selector, whether or not it is shown."""

    def __init__(self, selector: object) -> None:
        self._selector = json.dumps(_text(selector, "a CSS selector"))

    async def check(self, page: Page) -> None:
        await self._exists(page)

    async def run(self, page: Page, answer: object) -> bool:
        return await self._exists(page)

    async def _exists(self, page: Page) -> bool:
        tab = await page.tab()
        return bool(await tab.evaluate(f"document.querySelector({self._selector}) !== null"))


class TextMatches(ElementExists):
    """Passes if the pattern is in the text or value of a matching element that is shown."""

    def __init__(self, selector: object, pattern: object) -> None:
        super().__init__(selector)
        self._pattern = _pattern(pattern)

    async def run(self, page: Page, answer: object) -> bool:
        texts = await (await page.tab()).evaluate(_SHOWN_TEXTS.replace("SELECTOR", self._selector))
        return any(self._pattern.search(text.replace("\xa0", " ").strip()) for text in texts)


class UrlContains(Step):
    """Passes if the URL has the text, percent-encoded or not."""

    def __init__(self, text: object) -> None:
        self._wanted = _text(text, "a part of a URL")

    async def run(self, page: Page, answer: object) -> bool:
        return any(self._wanted in url for url in await _spellings_of_url(page))


class UrlMatch(Step):
    """Passes if the URL matches.

    What begins with a scheme must match the whole URL, or the start page would match every other.
    """

    def __init__(self, url_or_pattern: object) -> None:
        self._wanted = _text(url_or_pattern, "a URL or a pattern")
        self._is_whole = _WHOLE_URL.match(self._wanted) is not None
        self._pattern = _pattern(self._wanted)

    async def run(self, page: Page, answer: object) -> bool:
        urls = await _spellings_of_url(page)
        matches = self._pattern.fullmatch if self._is_whole else self._pattern.search
        urls += [url.removesuffix("/") for url in urls if url.count("/") == 3]
        return any(url == self._wanted or matches(url) for url in urls)


class CookieExists(Step):
    """Passes if the browser has every one of these cookies."""

    def __init__(self, name: object, *more: object) -> None:
        self._names = _texts(name, more)

    async def run(self, page: Page, answer: object) -> bool:
        return (await page.cookie_names()).issuperset(self._names)


class ResponseIncludes(Step):
    """Passes if the agent's answer has every text."""

    def __init__(self, text: object, *more: object) -> None:
        self._wanted = _texts(text, more)

    async def run(self, page: Page, answer: object) -> float:
        return contains_all(answer, self._wanted)


class JavaScript(Step):
    """Runs code in the page, and drops its value."""

    def __init__(self, expression: object) -> None:
        self._expression = _text(expression, "an expression")

    async def check(self, page: Page) -> None:
        await page.check_syntax(self._expression)

    async def run(self, page: Page, answer: object) -> Any:
        try:
            await (await page.tab()).evaluate(self._expression)
        except PageError as error:
            # The code has run, and a setup has no use for its last value, such as an app's object.
            if not str(error).startswith(_NOT_COPIED):
                raise


class JavaScriptScore(JavaScript):
    """Scores by an expression that gives true, false or a number from 0 to 1.

    Truthiness won't do: "false", an empty list of elements and an uncalled function are all truthy.
    """

    async def run(self, page: Page, answer: object) -> float:
        # In a block, its `const` and `let` can't clash with the page's, or with another evaluation's.
        value = await (await page.tab()).evaluate(f"{{{self._expression}\n}}")
        if value is None:  # From `?.`, on a page that lacks the element.
            return 0.0
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise PageError(
                f"{self._expression!r} gave {value!r:.200}, and must give true, false or a number from 0 to 1"
            )
        return float(value)


SETUPS: Mapping[str, type[Step]] = {
    "goto": Goto,
    "load_html_content": LoadHtmlContent,
    "load_storage_state": LoadStorageState,
    "javascript": JavaScript,
}
EVALUATIONS: Mapping[str, type[Step]] = {
    "page_contains": PageContains,
    "element_exists": ElementExists,
    "text_matches": TextMatches,
    "url_contains": UrlContains,
    "url_match": UrlMatch,
    "cookie_exists": CookieExists,
    "response_includes": ResponseIncludes,
    "javascript": JavaScriptScore,
}


def make_step(kind: type[Step], name: str, args: Sequence[object]) -> Step:
    """Make the step that a row calls `name`, or raise `ValueError` for its arguments."""
    signature = inspect.signature(kind)
    try:
        signature.bind(*args)
    except TypeError:
        wanted = " and ".join(it for it in signature.parameters if it != "more")
        raise ValueError(f"{name} takes {wanted}, and was given {len(args)} arguments") from None
    try:
        return kind(*args)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


async def _spellings_of_url(page: Page) -> list[str]:
    url = await (await page.tab()).url()
    path, mark, rest = url.partition("?")
    query, hash_mark, fragment = rest.partition("#")
    # A form writes a space as a plus.
    spaced = path + mark + query.replace("+", "%20") + hash_mark + fragment
    return [url, unquote(url), spaced, unquote(spaced)]


def _text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected {what}, not {value!r:.200}")
    return value


def _texts(first: object, more: Sequence[object]) -> list[str]:
    """Every page holds the empty string, and all of an empty list."""
    given = [*first, *more] if isinstance(first, list | tuple) and first else [first, *more]
    return [_text(it, "some text, or a list of texts") for it in given]


def _pattern(value: object) -> re.Pattern[str]:
    try:
        return re.compile(_text(value, "a regular expression"))
    except re.error as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}") from None


def _spaced(text: str) -> str:
    return re.sub(r"\s+", " ", text)
