"""A browser's cookies and local storage, in the form of Playwright's `storage_state`."""

import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hud._advice import warn_once
from hud.environment.browser.devtools import DevTools, PageError
from hud.environment.browser.tab import Tab

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_COOKIE_FIELDS = ("name", "value", "domain", "path", "expires", "httpOnly", "secure")


class _Part(BaseModel):
    """An error must not quote the input, which holds logins."""

    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True, allow_inf_nan=False)


class _Item(_Part):
    """A name and its value."""

    name: str
    value: str = Field(repr=False)


class _Cookie(_Item):
    """A cookie. It expires with the session if `expires` is negative."""

    domain: str | None = None
    url: str | None = None
    path: str = "/"
    expires: float = -1
    httpOnly: bool = False
    secure: bool = False
    sameSite: Literal["Strict", "Lax", "None"] | None = None


class _Origin(_Part):
    """What one site has stored."""

    origin: str = Field(pattern=r"^https?://")
    localStorage: list[_Item] = []
    indexedDB: list[Any] = Field([], max_length=0)


class State(_Part):
    """Saved logins."""

    model_config = ConfigDict(extra="forbid")

    cookies: list[_Cookie] = []
    origins: list[_Origin] = []


def read_state(source: Source) -> State:
    """Read a file or its content. Raise `ValueError` if it is neither."""
    try:
        return State.model_validate(
            source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
        )
    except ValidationError as error:
        problem = error.errors()[0]
        words = "it is not supported" if "indexedDB" in problem["loc"] else problem["msg"]
        reason = f"{'.'.join(map(str, problem['loc']))}: {words}".removeprefix(": ")
    except OSError as error:
        reason = error.strerror or str(error)
    except ValueError as error:
        reason = f"it is not JSON: {error}"
    # Text that was given in place of a path may be the logins themselves.
    name = "" if isinstance(source, Mapping) or "{" in os.fspath(source) else f" {os.fspath(source)}"
    raise ValueError(f"the storage state{name} can't be used: {reason}")


async def load_state(devtools: DevTools, state: State) -> None:
    """Add the cookies and the stored items to those that the browser has."""
    cookies = [it for it in state.cookies if not 0 <= it.expires <= time.time()]
    if expired := sorted({it.name for it in state.cookies if it not in cookies}):
        warn_once(
            f"a storage state's cookies have expired, so the agent may not be logged in: {', '.join(expired)}"
        )
    for cookie in cookies:
        fields = cookie.model_dump(exclude_none=True, exclude={"expires"} if cookie.expires < 0 else None)
        # Playwright writes this for a cookie that names none, and Chromium would drop it in silence.
        if cookie.sameSite == "None" and not cookie.secure:
            del fields["sameSite"]
        try:
            await devtools.call("Storage.setCookies", cookies=[fields])
        except PageError as error:
            raise PageError(f"the cookie {cookie.name!r} can't be set: {error}") from None
    if origins := [it for it in state.origins if it.localStorage]:
        async with _visiting(devtools) as evaluate_at:
            for origin in origins:
                items = json.dumps([[it.name, it.value] for it in origin.localStorage])
                await evaluate_at(origin.origin, f"{items}.forEach(it => localStorage.setItem(...it))")


async def saved_state(devtools: DevTools) -> dict[str, Any]:
    """Give every cookie, and the stored items of each site that the browser has been to."""
    cookies = [
        {name: it[name] for name in _COOKIE_FIELDS} | {"sameSite": it.get("sameSite", "Lax")}
        for it in (await devtools.call("Storage.getCookies"))["cookies"]
    ]
    origins = []
    async with _visiting(devtools) as evaluate_at:
        for origin in sorted(devtools.origins):
            if items := await evaluate_at(origin, "Object.entries(localStorage)"):
                stored = [{"name": name, "value": value} for name, value in items]
                origins.append({"origin": origin, "localStorage": stored})
    return {"cookies": cookies, "origins": origins}


@asynccontextmanager
async def _visiting(devtools: DevTools) -> AsyncIterator[Callable[[str, str], Awaitable[Any]]]:
    """Give a way to run a script at any origin, in a tab of its own that asks no server for anything."""

    async def answer(paused: dict[str, Any]) -> None:
        await devtools.tell(
            "Fetch.fulfillRequest", session, requestId=paused["requestId"], responseCode=200, body="PHA+"
        )

    async def evaluate_at(origin: str, expression: str) -> Any:
        if reason := (await devtools.navigate(session, origin)).get("errorText"):
            raise PageError(f"the storage of {origin} can't be reached: {reason}")
        return await Tab(devtools, session).evaluate(expression)

    target = (await devtools.call("Target.createTarget", url="about:blank", background=True))["targetId"]
    try:
        session = await devtools.until_tab(target)
        devtools.handlers["Fetch.requestPaused", session.id] = answer
        await devtools.call("Network.setBypassServiceWorker", session, bypass=True)
        await devtools.call("Fetch.enable", session)
        yield evaluate_at
        del devtools.handlers["Fetch.requestPaused", session.id]
    finally:
        await devtools.close_tab(target)
