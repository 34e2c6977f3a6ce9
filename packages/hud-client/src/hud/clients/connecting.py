"""What each capability client's `connect` gives."""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, Protocol, TypeVar


class _Closable(Protocol):
    """A client that has an async `close`."""

    async def close(self) -> None: ...


T = TypeVar("T", bound=_Closable)


class Connecting(Generic[T]):
    """A client that is about to connect. Use it with `async with`, or await it and `close()` the client."""

    def __init__(self, connect: Callable[[], Awaitable[T]]) -> None:
        self._connect = connect

    def __await__(self) -> Generator[Any, None, T]:
        return self._connect().__await__()

    async def __aenter__(self) -> T:
        self._client = await self._connect()
        return self._client

    async def __aexit__(self, *failure: Any) -> bool | None:
        await self._client.close()
        return None
