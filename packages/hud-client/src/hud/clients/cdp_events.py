"""A page's events, kept for one reader in bounded memory."""

import asyncio
from collections import deque
from typing import Any, Self

_MAX_UNREAD_BYTES = 32 * 1024 * 1024


class Events:
    """An async iterator of `{"method": …, "params": …}`. It raises rather than skip one."""

    def __init__(self, methods: tuple[str, ...]) -> None:
        self._methods = methods
        self._unread: deque[tuple[dict[str, Any], int]] = deque()
        self._unread_bytes = 0
        self._news = asyncio.Event()
        self._end: Exception | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> dict[str, Any]:
        while not self._unread:
            if self._end:
                raise self._end
            self._news.clear()
            await self._news.wait()
        event, size = self._unread.popleft()
        self._unread_bytes -= size
        return event

    def offer(self, event: dict[str, Any], size: int) -> None:
        """Keep an event of `size` bytes, if it is one of those wanted."""
        if self._end or (self._methods and event["method"] not in self._methods):
            return
        if self._unread_bytes > _MAX_UNREAD_BYTES:
            self.finish(BufferError(f"events were lost: over {_MAX_UNREAD_BYTES >> 20} MiB went unread"))
            return
        self._unread.append((event, size))
        self._unread_bytes += size
        self._news.set()

    def finish(self, end: Exception) -> None:
        """Take no more events, and raise `end` once those that are kept have been read."""
        self._end = self._end or end
        self._news.set()
