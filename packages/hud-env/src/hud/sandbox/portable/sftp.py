"""asyncssh's SFTP server on standard input and output, as a script: `sftp.py CLIENT_VERSION [UID GID]`.

asyncssh serves SFTP only over SSH, so this is a server and its one client, joined by a socket pair.
"""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator
from typing import Any

import asyncssh

_NO_SETTINGS: dict[str, Any] = {"config": None, "gss_host": None}


class _Server(asyncssh.SSHServer):
    """A server that asks for no login, since only this process can reach it."""

    def begin_auth(self, username: str) -> bool:
        return False


class _Files(asyncssh.SFTPServer):
    """An SFTP server that lists a folder as the guest's does, without `.` and `..`."""

    async def scandir(self, path: bytes) -> AsyncIterator[asyncssh.SFTPName]:
        async for entry in super().scandir(path):
            if entry.filename not in (b".", b".."):
                yield entry


async def _serve(client_version: str, identity: list[int]) -> None:
    near, far = socket.socketpair()
    keys = [asyncssh.generate_private_key("ssh-ed25519")]
    # The server reads from the version in which order a client gives a link and its target.
    version = "AsyncSSH" if "AsyncSSH" in client_version else "OpenSSH"
    login: dict[str, Any] = {"username": "agent", "known_hosts": None, "client_keys": None}
    _, client = await asyncio.gather(
        asyncssh.run_server(
            far, server_factory=_Server, server_host_keys=keys, sftp_factory=_Files, **_NO_SETTINGS
        ),
        asyncssh.connect("sftp", sock=near, client_version=version, **login, **_NO_SETTINGS),
    )
    if identity:
        os.setgroups([])
        os.setgid(identity[1])
        os.setuid(identity[0])
    await client.run(subsystem="sftp", stdin=sys.stdin.buffer, stdout=sys.stdout.buffer, encoding=None)


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], list(map(int, sys.argv[2:]))))
