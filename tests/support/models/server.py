"""What the providers' stand-ins share: HTTP, a script, and failures on demand."""

import asyncio
import base64
import contextlib
import functools
import io
import json
import re
import socket
import threading
import time
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field

from PIL import Image
from pydantic import TypeAdapter, ValidationError

KEY = "sk-loopback-0123456789"
# Half of a reply and then a closed socket; a 200 with no body; no reply at all; the provider's own error.
CUT, EMPTY, HANG, CONTEXT_FULL = (type(name, (), {})() for name in ("Cut", "Empty", "Hang", "ContextFull"))


@dataclass
class Call:
    """`arguments` as text are sent as they are. `toolset` is that of one of Claude's member tools."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    toolset: str | None = None


@dataclass
class Say:
    """`finish` is None, "length" or "refusal"."""

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    finish: str | None = None


@dataclass
class Fail:
    status: int
    retry_after: object = None
    message: str = "something went wrong"


@dataclass
class Raw:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    """A request in no provider's format. `turn` counts from 0, and `results` are the tools' texts."""

    body: dict
    headers: dict
    model: str = ""
    system: str = ""
    texts: list = field(default_factory=list)
    images: list = field(default_factory=list)
    results: list = field(default_factory=list)
    tools: dict = field(default_factory=dict)
    turn: int = 0
    at: float = field(default_factory=time.monotonic)

    @property
    def prompt(self):
        return self.texts[0]


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def need(condition, message, status=400):
    if not condition:
        raise Refused(message, status)


def only(fields, allowed, where):
    need(not (extra := fields.keys() - set(allowed.split())), f"{where}: unknown fields {sorted(extra)}")


def conforms(value, kind, where):
    """`kind` is one of the SDK's types, which are made from the provider's own specification."""
    try:
        _exhaust(_adapter(kind).validate_python(value, extra="forbid"))
    except ValidationError as error:
        raise Refused(f"{where} is invalid: {str(value)[:300]}: {str(error)[:1500]}") from None


_adapter = functools.cache(TypeAdapter)


def _exhaust(value):
    """pydantic checks an iterable's items only as they are read."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        for item in value.values() if isinstance(value, dict) else value:
            _exhaust(item)


def picture(data, mime_type):
    need(len(data) <= 5 * 1024 * 1024, "an image exceeds 5 MB")
    image = Image.open(
        io.BytesIO(base64.b64decode(data, altchars=b"-_" if re.search("[-_]", data) else None))
    )
    need(Image.MIME[image.format] == mime_type, f"an image is not {mime_type}")
    need(image.format in ("PNG", "JPEG", "WEBP") and max(image.size) <= 2000, "an unsupported image")
    return image


def picture_at(url):
    match = re.fullmatch(r"data:(.*?);base64,(.*)", url)
    need(match or url.startswith("http"), "an image's URL is invalid")
    return picture(match[2], match[1]) if match else url


def declare(seen, name, schema):
    need(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII), f"the tool name {name!r} is invalid")
    need(name not in seen.tools, f"tool names must be unique: {name}")
    if schema is not None:
        need(schema.get("type") == "object" and "properties" in schema, f"{name}: the schema is no object")
        need(not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, f"{name}: a top-level union")
        for key in schema["properties"]:
            need(re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII), f"{name}: the property key {key!r} is invalid")
        arrays = [it for it in schema["properties"].values() if it.get("type") == "array"]
        need(all("items" in it for it in arrays), f"{name}: an array's schema has no items")
    seen.tools[name] = schema


class ModelServer:
    """`with Server(script) as server`. It runs in a thread, so that blocking tests can use it too.

    `script` is a list with a reply for each turn, or a function of the `Seen` request. A reply is text, a
    `Call`, a list of those, a `Say` or a failure. The `first` replies go to the first requests, whatever they
    are. Leaving the block fails if a request was malformed.
    """

    suffix = ""

    def __init__(self, script=("done",), *, first=(), delay=0, key=KEY, models=None, keep=True):
        self.script, self.first, self.delay, self.key, self.models = script, list(first), delay, key, models
        self.requests, self.malformed = [], []
        self.connections = self.most_at_once = self._in_flight = 0
        self._keep = keep
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}{self.suffix}"

    def __enter__(self):
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, kind, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        assert not self.malformed, self.malformed[0]

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connection, sock=self._socket, backlog=2048)
        self._ready.set()
        await self._stop.wait()
        server.close()

    async def _connection(self, reader, writer):
        self.connections += 1
        try:
            with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
                while await self._exchange(reader, writer):
                    pass
        finally:
            self.connections -= 1
            writer.close()

    async def _exchange(self, reader, writer):
        start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        content = await reader.readexactly(int(headers.get("content-length", 0)))
        reply, raw = await self._answer(start.split()[1], headers, content)
        if reply is HANG:
            return await reader.read()
        body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        fields = {"content-type": "application/json", "content-length": len(body), **raw.headers}
        head = f"HTTP/1.1 {raw.status} Status\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items())
        writer.write(head.encode() + b"\r\n" + (body[: len(body) // 2] if reply is CUT else body))
        await writer.drain()
        return reply is not CUT

    async def _answer(self, path, headers, content):
        try:
            seen = Seen(json.loads(content), headers)
            if self.key and self.key_in(headers) != self.key:
                self.requests.append(seen)
                return None, self.bad_key()
            if aside := self.read(path, seen):
                return None, aside
            if self._keep:
                self.requests.append(seen)
            if self.models and seen.model not in self.models:
                return None, self.error(404, f"the model {seen.model} does not exist")
            reply = self._next(seen)
            self._in_flight += 1
            self.most_at_once = max(self.most_at_once, self._in_flight)
            if isinstance(self.delay, threading.Event):
                while not self.delay.is_set():
                    await asyncio.sleep(0.05)
            else:
                await asyncio.sleep(self.delay)
            self._in_flight -= 1
            return reply, self._render(reply, seen)
        except Exception as error:
            self.malformed.append(traceback.format_exc())
            return None, self.error(getattr(error, "status", 400), repr(error))

    def _next(self, seen):
        if self.first:
            return self.first.pop(0)
        return (
            self.script(seen) if callable(self.script) else self.script[min(seen.turn, len(self.script) - 1)]
        )

    def _render(self, reply, seen):
        if isinstance(reply, Raw):
            return reply
        if isinstance(reply, Fail):
            raw = self.error(reply.status, reply.message)
            raw.headers |= {} if reply.retry_after is None else {"retry-after": reply.retry_after}
            return raw
        if reply is CONTEXT_FULL:
            return self.context_full()
        if reply is EMPTY or reply is HANG:
            return Raw(b"")
        if not isinstance(reply, Say):
            parts = (
                ["half of this is lost"] if reply is CUT else reply if isinstance(reply, list) else [reply]
            )
            reply = Say(
                "".join(it for it in parts if isinstance(it, str)),
                [it for it in parts if isinstance(it, Call)],
            )
        return self.write(reply, seen)

    def key_in(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def bad_key(self):
        return self.error(401, "Incorrect API key provided")

    def error(self, status, message, code=None):
        return Raw({"error": {"message": message, "type": "error", "param": None, "code": code}}, status)

    def context_full(self):
        return self.error(
            400, "Your input exceeds the context window of this model.", "context_length_exceeded"
        )
