"""One call of a harness's, from its request to its answer."""

import json
import uuid
from typing import Any

from hud._advice import warn_once
from hud.agents.adapters.adapter import reading_a_reply
from hud.agents.adapters.reply_text import separate_thoughts
from hud.agents.gateway.dialects.base import Data, Dialect
from hud.agents.gateway.dialects.chat import CHAT, THOUGHT_FIELDS, for_any_template, wants_usage
from hud.agents.gateway.http import Exchange
from hud.agents.gateway.reach import ways_out
from hud.agents.gateway.threads import Threads
from hud.agents.gateway.upstream import RefusedError, Reply, Upstream
from hud.agents.loop.failures import ContextFull

_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
# These are dropped with no warning, since they change no reply.
_NOTES = {"model", "n", "metadata", "client_metadata", "user", "safety_identifier", "store"}
_MOST_NAMED = 5


class Call:
    """A request that may be passed on.

    Attributes:
        asked: What is new in it.
        api: The one that the server was last asked by.

    Raises:
        ValueError: It is malformed, or asks for what the task doesn't allow.
    """

    def __init__(
        self, exchange: Exchange, dialect: Dialect, threads: Threads, has_public_network: bool
    ) -> None:
        self.exchange, self.dialect, self.api = exchange, dialect, dialect
        self._held: list[bytes] = []
        self._is_ending = False
        try:
            self._body: Data = json.loads(exchange.body)
            self._chat = dialect.as_chat(self._body)
            self.asked, self._wants_usage = threads.read(self._chat), wants_usage(self._body)
            self._passed = {name: it for name, it in self._body.items() if name in dialect.fields}
            way_out = None if has_public_network else next(ways_out(self._passed), None)
        except (AttributeError, LookupError, RecursionError, TypeError) as error:
            raise ValueError(f"the request is malformed: {type(error).__name__}: {error}") from None
        if way_out:
            raise ValueError(f"{way_out} is not allowed, since this task's network is not public")
        dropped = [name for name, it in self._body.items() if it and name not in dialect.fields | _NOTES]
        if dropped := sorted(it for it in dropped if it.isidentifier() and len(it) < 40)[:_MOST_NAMED]:
            warn_once(f"the gateway passes on no {', '.join(dropped)}; completion_kwargs can set such fields")

    def estimate(self) -> int:
        """Give about how many tokens its text has."""
        messages = [it | {"content": _without_images(it["content"])} for it in self._chat["messages"]]
        return len(json.dumps([messages, self._chat.get("tools")], ensure_ascii=False)) // 4

    async def attempt(self, upstream: Upstream) -> Reply:
        """Ask the server once, by the first API that it has. It raises as `Upstream.ask` does."""
        *others, last = upstream.server.apis_for(self.dialect, upstream.config)
        for api in others:
            try:
                return await self._within_the_context(upstream, api)
            except RefusedError as error:
                if error.status not in (404, 405):
                    raise
        return await self._within_the_context(upstream, last)

    def prepare(self, reply: Reply, used_ids: set[str]) -> None:
        """Mend a turn that is to be translated. `used_ids` are those of the rollout's earlier calls."""
        if self.api is not self.dialect:
            separate_thoughts(reply.step)
            for call in reply.step.tool_calls:
                call.id = f"call_{uuid.uuid4().hex}" if call.id in used_ids else call.id
                used_ids.add(call.id)

    def deliver(self, reply: Reply) -> None:
        """Send the harness the rest of its answer."""
        data, is_own = reply.data, self.api is self.dialect
        if not is_own:
            message = data["choices"][0]["message"]
            thoughts = next(filter(message.get, THOUGHT_FIELDS), THOUGHT_FIELDS[0])
            data = self.dialect.translate(reply.step, thoughts, self._body)
        if not self._body.get("stream"):
            self.exchange.answer(200, (is_own and reply.raw) or data)
        elif is_own and reply.raw is None:
            self.exchange.stream(b"".join(self._held), is_last=True)
        else:
            with reading_a_reply():
                self.exchange.stream(self.dialect.stream_of(data, self._body), is_last=True)

    def refuse(self, error: RefusedError) -> None:
        """Tell the harness that its request is at fault, in a way that it won't take for an outage."""
        is_full = isinstance(error.failure, ContextFull)
        if self.exchange.has_begun:
            body = self.dialect.error(error.words, is_full=is_full) | {"type": "error"}
            self.exchange.stream(f"event: error\ndata: {json.dumps(body)}\n\n".encode(), is_last=True)
        elif self.api is self.dialect is not CHAT and error.status == 400:  # Harnesses act on the words.
            self.exchange.answer(400, error.text.encode())
        else:
            self.exchange.answer(400, self.dialect.error(error.words, is_full=is_full))

    async def _within_the_context(self, upstream: Upstream, api: Dialect) -> Reply:
        """If the prompt fits but its longest reply doesn't, ask for what fits."""
        self.api, body = api, self._request(api, upstream.config.completion_kwargs)
        try:
            reply = await self._ask(upstream, body)
        except RefusedError as error:
            full, limits = error.failure, body.keys() & _LIMITS
            if (
                not (isinstance(full, ContextFull) and full.shorter_reply_may_fit and limits)
                or self.exchange.has_begun
            ):
                raise
            if not (full.room or api is CHAT):
                raise
            body = {name: it for name, it in body.items() if name not in limits}
            try:
                reply = await self._ask(
                    upstream, body | dict.fromkeys(limits if full.room else (), full.room)
                )
            except RefusedError as again:
                # By its first words the prompt fits, whatever it says of the shorter reply.
                raise error if full.room and isinstance(again.failure, ContextFull) else again from None
        upstream.server.answered[upstream.url, self.dialect.name] = api.name
        return reply

    async def _ask(self, upstream: Upstream, body: Data) -> Reply:
        self._held, self._is_ending = [], False
        return await upstream.ask(self.api, body, self.exchange.headers, self._pass_on)

    def _request(self, api: Dialect, kwargs: Data) -> Data:
        if api is not CHAT:
            return self._passed
        if self.dialect is CHAT:
            body = dict(self._passed)
        else:
            body = self._chat | {"messages": for_any_template(self._chat["messages"])}
        ours = {name: it for name, it in kwargs.items() if name != "extra_body"} | (
            kwargs.get("extra_body") or {}
        )
        if ours.keys() & _LIMITS:
            body = {name: it for name, it in body.items() if name not in _LIMITS}
        body |= ours
        if body.get("return_token_ids"):
            body["logprobs"] = True
        if body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        return body

    def _pass_on(self, event: Data | None, data: bytes) -> None:
        """The end is held back until the turn is recorded, and a first comment until there is more."""
        if self.api is not self.dialect or not self._body.get("stream"):
            return
        if event and self.api is CHAT and not (event.get("choices") or self._wants_usage):
            return
        self._held.append(data)
        self._is_ending |= bool(event and self.api.is_ending(event))
        if not self._is_ending and (event or (self.exchange.has_begun and b"[DONE]" not in data)):
            self.exchange.stream(b"".join(self._held))
            self._held.clear()


def _without_images(content: Any) -> Any:
    return [it for it in content if it["type"] == "text"] if isinstance(content, list) else content
