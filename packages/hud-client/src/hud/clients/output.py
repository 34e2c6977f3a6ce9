"""Keeping a command's output within a limit."""


class StartAndEnd:
    """The start and the end of a stream, which is where errors and summaries are."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head, self._tail = bytearray(), bytearray()
        self._size = 0

    @property
    def is_cut(self) -> bool:
        return self._size > self._limit

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        room = self._limit // 2 - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -(self._limit - self._limit // 2)]

    def text(self, encoding: str | None, errors: str) -> str | bytes:
        if (omitted := self._size - self._limit) <= 0:
            whole = b"".join([self._head, self._tail])
            return whole.decode(encoding, errors) if encoding else whole
        mark = f"\n[... truncated: {omitted} bytes omitted ...]\n"
        if encoding is None:
            return b"".join([self._head, mark.encode(), self._tail])
        # The cut may have split a character.
        return self._head.decode(encoding, "replace") + mark + self._tail.decode(encoding, "replace")
