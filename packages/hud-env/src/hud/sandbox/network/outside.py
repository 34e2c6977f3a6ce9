"""Reaching an allowed host from this machine, at no address that its rule keeps closed."""

import asyncio
import base64
import socket
from concurrent.futures import Executor
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from hud.protocol.address import is_on_this_machine
from hud.protocol.network import Address, is_public
from hud.sandbox.network.requests import authority, read_head
from hud.sandbox.network.variables import inherited_variables
from hud.transport.stream import dial

_SECONDS_FOR_AN_ADDRESS = 10


class NotPublicError(OSError):
    """A host has no address but those that only the user's own list can open."""


async def reach(
    host: str, port: int, *, may_be_private: bool, lookups: Executor
) -> tuple[socket.socket, bytes]:
    """Connect, by way of this machine's own proxy if it has one. Also give any bytes that came early.

    Raises:
        NotPublicError: Nothing was sent.
        OSError: The host was not reached.
    """
    if may_be_private and (proxy := _own_proxy(host, port)):
        return await _through(proxy, host, port)
    found = await asyncio.get_running_loop().run_in_executor(lookups, _addresses, host)
    # What is dialled is the address that was checked, since the name may resolve to another next time.
    usable = [it for it in found if may_be_private or (is_public(it) and not _is_this_machines(it))]
    if not usable:
        raise NotPublicError("its address is not a public one, which only a list of the user's can allow")
    if proxy := _own_proxy(host, port):
        return await _through(proxy, str(usable[0]), port)
    for address in usable[:-1]:
        with suppress(OSError):
            async with asyncio.timeout(_SECONDS_FOR_AN_ADDRESS):
                return await dial(str(address), port), b""
    return await dial(str(usable[-1]), port), b""


def _addresses(host: str) -> list[Address]:
    return [ip_address(it[4][0]) for it in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def _is_this_machines(address: Address) -> bool:
    """Its own public address leads to its servers, behind any firewall."""
    with (
        suppress(OSError),
        socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe,
    ):
        probe.bind((str(address), 0))
        return True
    return False


def _own_proxy(host: str, port: int) -> str | None:
    proxies = getproxies_environment()
    is_direct = is_on_this_machine(f"//{authority(host, port)}") and not inherited_variables()
    if is_direct or proxy_bypass_environment(authority(host, port), proxies):
        return None
    return proxies.get("http" if port == 80 else "https")


async def _through(proxy: str, host: str, port: int) -> tuple[socket.socket, bytes]:
    url, target = urlsplit(proxy if "://" in proxy else f"http://{proxy}"), authority(host, port)
    if url.scheme != "http" or not url.hostname:
        raise OSError("this machine's own proxy is not an http:// one")
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if url.username:
        secret = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
        lines.append(f"Proxy-Authorization: Basic {secret}")
    line = await dial(url.hostname, url.port or 80)
    try:
        await asyncio.get_running_loop().sock_sendall(line, "\r\n".join([*lines, "", ""]).encode())
        (status, *_), early = await read_head(line)
        if status.split()[1:2] != ["200"]:
            raise OSError(f"this machine's own proxy answered {status:.100}")
    except BaseException:
        line.close()
        raise
    return line, early
