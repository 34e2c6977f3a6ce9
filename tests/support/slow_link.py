"""A relay on the loopback that is as slow as a distant link, as `ssh -L` may be."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

from tests.support.wire import tcp_server

_PACKET_BYTES = 8192


@dataclass
class Link:
    bits_a_second: float
    round_trip: float
    url: str = ""
    bytes_down: int = 0


@asynccontextmanager
async def slow_link(port: int, bits_a_second: float = 10e6, round_trip: float = 0.04) -> AsyncIterator[Link]:
    """Its connections share each direction's bandwidth, and each waits a round trip to open."""
    link, free_at = Link(bits_a_second, round_trip), [0.0, 0.0]

    async def carry(source, sink, is_down):
        on_the_way = asyncio.Queue(64)

        async def deliver():
            while True:
                due, data = await on_the_way.get()
                await asyncio.sleep(due - time.monotonic())
                if not data:
                    return sink.write_eof()
                sink.write(data)
                await sink.drain()

        async with asyncio.TaskGroup() as group:
            group.create_task(deliver())
            data = b"-"
            while data:
                data = await source.read(_PACKET_BYTES)
                link.bytes_down += len(data) * is_down
                free_at[is_down] = (
                    max(free_at[is_down], time.monotonic()) + 8 * len(data) / link.bits_a_second
                )
                await on_the_way.put((free_at[is_down] + link.round_trip / 2, data))

    async def relay(reader, writer):
        await asyncio.sleep(link.round_trip)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(far_writer), suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(carry(reader, far_writer, False))
                group.create_task(carry(far_reader, writer, True))

    async with tcp_server(relay) as own_port:
        link.url = f"tcp://127.0.0.1:{own_port}"
        yield link
