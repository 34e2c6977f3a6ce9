"""A client for a shell that an environment publishes over SSH."""

import asyncio
import shlex
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from hud._async.tasks import cancel_and_join
from hud.clients.connecting import Connecting
from hud.clients.errors import ConnectionLostError
from hud.clients.output import StartAndEnd
from hud.clients.tunnels import Tunnels
from hud.protocol.address import endpoint_of
from hud.protocol.capability import Capability
from hud.protocol.errors import InfrastructureError

with warnings.catch_warnings():
    # asyncssh names an algorithm that cryptography has deprecated, and that nothing here uses.
    warnings.filterwarnings("ignore", "DSA is deprecated")
    import asyncssh

# For the modules that would otherwise import asyncssh first, and so show its warning.
SSHError, NoForwardingError = asyncssh.Error, asyncssh.ChannelListenError

_MAX_OUTPUT_BYTES = 1024 * 1024
_MAX_FILE_BYTES = 256 * 1024 * 1024
# Linux takes no longer argument.
_MAX_COMMAND_BYTES = 128 * 1024 - 1
_CANNOT_RUN = 126
_CHUNK_BYTES = 256 * 1024
_LOGIN_SECONDS = 120
_KILL_SECONDS = 2

# What asyncssh's results and errors hold before the two outputs.
_Outcome = tuple[Any, str | None, str | None, int | None, tuple[str, bool, str, str] | None, int | None]


class SSHClient:
    """A client that runs commands, and reads and writes files, over SSH.

    Files go through commands, since not every server has SFTP. A file method takes a `path` that is absolute
    or relative to the shell's first folder. It raises `asyncssh.ProcessError` if its command fails, and
    `TimeoutError` after `timeout_s` seconds.
    """

    protocol: ClassVar[str] = "ssh/2"

    def __init__(self, capability: Capability, conn: asyncssh.SSHClientConnection) -> None:
        self.capability = capability
        self._conn = conn
        self._login: Callable[[], Awaitable[asyncssh.SSHClientConnection]] | None = None
        self._reconnecting = asyncio.Lock()
        self._is_closed = False

    @classmethod
    def connect(cls, cap: Capability, tunnels: Tunnels | None = None) -> Connecting["SSHClient"]:
        """Log in to an SSH server.

        Args:
            cap: The server's capability.
            tunnels: The tunnels of a `HudClient`. Without them, the capability's URL is dialled.

        Returns:
            The client, once this is entered with `async with`. Or await it, and call `close` later.

        Raises:
            ConnectionError: The tunnel can't be opened.
            InfrastructureError: A key is missing or invalid, or the login failed.
        """

        async def connect() -> SSHClient:
            login = partial(_log_in, cap, tunnels)
            client = cls(cap, await login())
            client._login = login
            return client

        return Connecting(connect)

    @property
    def conn(self) -> asyncssh.SSHClientConnection:
        """The underlying asyncssh connection, which is replaced after a reconnection."""
        return self._conn

    async def run(
        self,
        command: str,
        *,
        input: str | bytes | None = None,
        timeout: float | None = None,
        check: bool = False,
        encoding: str | None = "utf-8",
        errors: str = "replace",
        max_output: int = _MAX_OUTPUT_BYTES,
        **options: Any,
    ) -> asyncssh.SSHCompletedProcess:
        """Run a command, and wait for it. A timeout or a cancellation kills it and its children.

        Args:
            command: The command line, for the server's shell.
            input: What to give it on stdin.
            timeout: The limit in seconds, or None for none.
            check: Whether an exit status other than 0 raises.
            encoding: The encoding of its input and outputs. With None, the outputs are bytes.
            errors: How to handle output that isn't in that encoding, as in `bytes.decode`.
            max_output: The most bytes kept of each output, half from its start and half from its end.
            **options: Options of `conn.create_process`, such as `env` and `term_type`.

        Returns:
            The result, with its `stdout`, `stderr` and `returncode`.

        Raises:
            ConnectionLostError: The connection was lost during the command.
            TimeoutError: The time ran out. The error has the `stdout` and `stderr` so far.
            asyncssh.ProcessError: `check` is set, and the command failed.
        """
        if not isinstance(command, str):
            raise TypeError(f"a command is text, not {command!r:.100}; shlex.join makes that of a list")
        if max_output < 2:
            raise ValueError(f"max_output must be at least 2 bytes, not {max_output}")
        data = input.encode(encoding or "utf-8") if isinstance(input, str) else input or b""
        outputs = StartAndEnd(max_output), StartAndEnd(max_output)
        if len(command.encode()) > _MAX_COMMAND_BYTES:
            # Sent, it could break the connection, and the agent's mistake would pass for an outage.
            outputs[1].add(b"the command is too long: the limit is %d bytes\n" % _MAX_COMMAND_BYTES)
            outcome: _Outcome = {}, command, None, _CANNOT_RUN, None, _CANNOT_RUN
            is_late = False
        else:
            outcome, is_late = await self._execute(command, data, outputs, timeout, options)
        stdout, stderr = (output.text(encoding, errors) for output in outputs)
        fields = *outcome, stdout, stderr
        if is_late:
            late = asyncssh.TimeoutError(*fields)
            late.reason = f"the command was killed after {timeout:g} s"
            late.args = (late.reason,)
            raise late
        result = asyncssh.SSHCompletedProcess(*fields)
        if check and result.returncode != 0:
            raise asyncssh.ProcessError(*fields)
        return result

    async def create_process(self, command: str) -> asyncssh.SSHClientProcess[bytes]:
        """Start a command, and return its process, whose byte streams the caller reads and closes."""
        return await self._start(await self._connection(), command, {})

    async def read_bytes(self, path: str, *, timeout_s: float | None = None) -> bytes:
        """Return a file's content. One of over 256 MiB raises `ValueError`."""
        return await self._file_command(f"head -c {_MAX_FILE_BYTES + 1}", path, timeout_s)

    async def read_text(self, path: str, *, timeout_s: float | None = None) -> str:
        """Read a file as `read_bytes` does, and decode it as UTF-8, replacing any bad bytes."""
        return (await self.read_bytes(path, timeout_s=timeout_s)).decode(errors="replace")

    async def write_bytes(self, path: str, content: bytes, *, timeout_s: float | None = None) -> None:
        """Create or overwrite a file. Its folder must exist."""
        await self._file_command("cat >", path, timeout_s, content)

    async def write_text(self, path: str, content: str, *, timeout_s: float | None = None) -> None:
        """Write a file as `write_bytes` does, in UTF-8. Anything but text raises `TypeError`."""
        if not isinstance(content, str):
            raise TypeError(f"write_text takes text, not {type(content).__name__}; there is also write_bytes")
        await self.write_bytes(path, content.encode(), timeout_s=timeout_s)

    async def listdir(self, path: str = ".", *, timeout_s: float | None = None) -> list[str]:
        """Return the names in a folder, hidden ones too, sorted."""
        listing = await self._file_command(
            "find", f"{path or '.'}/.", timeout_s, suffix="-mindepth 1 -maxdepth 1 -print0"
        )
        return sorted(entry.rpartition("/")[2] for entry in listing.decode(errors="replace").split("\0")[:-1])

    async def close(self) -> None:
        """Close the connection for good."""
        self._is_closed = True
        self._conn.close()
        await self._conn.wait_closed()

    async def _file_command(
        self, program: str, path: str, timeout: float | None, content: bytes = b"", suffix: str = ""
    ) -> bytes:
        # With a leading ./ no name is taken for an option.
        operand = shlex.quote(str(path) if str(path).startswith("/") else f"./{path}")
        result = await self.run(
            f"{program} {operand} {suffix}",
            input=content,
            timeout=timeout,
            encoding=None,
            max_output=_MAX_FILE_BYTES,
        )
        assert isinstance(result.stdout, bytes) and isinstance(result.stderr, bytes)
        if result.returncode != 0:
            error = asyncssh.ProcessError(*_outcome(result), result.stdout, result.stderr)
            error.reason = result.stderr.decode(errors="replace").strip() or error.reason
            error.args = (error.reason,)
            raise error
        if len(result.stdout) > _MAX_FILE_BYTES:
            raise ValueError(f"{path} has over {_MAX_FILE_BYTES:,} bytes; stream it with create_process()")
        return result.stdout

    async def _connection(self) -> asyncssh.SSHClientConnection:
        """Return the connection, and log in again if it was cut between two commands."""
        async with self._reconnecting:
            if self._is_closed:
                raise RuntimeError("this SSH client is closed")
            if self._conn.is_closed() and self._login:
                self._conn = await self._login()
            return self._conn

    async def _execute(
        self,
        command: str,
        data: bytes,
        outputs: tuple[StartAndEnd, StartAndEnd],
        timeout: float | None,
        options: dict[str, Any],
    ) -> tuple[_Outcome, bool]:
        conn = await self._connection()
        process = await self._start(conn, command, options)
        feeding = asyncio.create_task(_feed(process.stdin, data))
        ending = asyncio.create_task(_collect(process, outputs))
        try:
            if is_late := not (await asyncio.wait([ending], timeout=timeout))[0]:
                _kill(process)
                await asyncio.wait([ending], timeout=_KILL_SECONDS)
        finally:
            if not ending.done():
                _kill(process)
            process.close()
            await cancel_and_join(feeding, ending)
        if not is_late:
            ending.result()
            if process.returncode is None and conn.is_closed():
                raise self._lost()
        return _outcome(process), is_late

    async def _start(
        self, conn: asyncssh.SSHClientConnection, command: str, options: dict[str, Any]
    ) -> asyncssh.SSHClientProcess[bytes]:
        try:
            return await conn.create_process(command, encoding=None, **options)
        except (asyncssh.Error, OSError, AttributeError) as error:
            # asyncssh raises the last when the cut comes right behind the server's reply.
            if conn.is_closed():
                raise self._lost() from error
            raise

    def _lost(self) -> ConnectionLostError:
        return ConnectionLostError(
            f"the SSH connection to {self.capability.name!r} was lost during a command"
        )


async def _log_in(capability: Capability, tunnels: Tunnels | None) -> asyncssh.SSHClientConnection:
    """Log in. No failure here is the agent's doing, so each is of a kind that leaves its run ungraded."""
    params, title = capability.params, f"the SSH capability {capability.name!r}"
    try:
        host_key = asyncssh.import_public_key(params.get("host_pubkey") or "")
    except asyncssh.KeyImportError:
        raise InfrastructureError(
            f"{title} has no valid host_pubkey, so its server can't be recognised"
        ) from None
    try:
        if text := params.get("client_key"):
            client_key = asyncssh.import_private_key(text)
        elif path := params.get("client_key_path"):
            client_key = asyncssh.read_private_key(path)
        else:
            raise InfrastructureError(f"{title} has neither a client_key nor a client_key_path")
    except (asyncssh.KeyImportError, OSError) as error:
        raise InfrastructureError(f"the client key of {title} can't be read: {error}") from None
    tunnel = await tunnels.dial(capability) if tunnels else None
    try:
        return await asyncssh.connect(
            *endpoint_of(capability.url),
            sock=tunnel,
            username=params.get("user", "agent"),
            client_keys=[client_key],
            known_hosts=([host_key], [], []),
            # Nothing of this user's own SSH setup is read, or offered to the environment.
            config=None,
            agent_path=None,
            gss_host=None,
            x509_trusted_certs=None,
            preferred_auth="publickey",
            encryption_algs="^aes128-gcm@openssh.com",
            login_timeout=_LOGIN_SECONDS,
        )
    except BaseException as error:
        if tunnel:
            tunnel.close()
        if isinstance(error, Exception):
            raise InfrastructureError(f"could not log in to {title}: {error}") from error
        raise


async def _feed(stdin: asyncssh.SSHWriter[bytes], data: bytes) -> None:
    with suppress(asyncssh.Error, OSError):  # The command need not read it.
        for start in range(0, len(data), _CHUNK_BYTES):
            stdin.write(data[start : start + _CHUNK_BYTES])
            await stdin.drain()
        stdin.write_eof()


async def _fill(output: StartAndEnd, stream: asyncssh.SSHReader[bytes]) -> None:
    with suppress(asyncssh.Error, OSError):  # A lost connection shows as a missing exit status.
        while chunk := await stream.read(_CHUNK_BYTES):
            output.add(chunk)


async def _collect(
    process: asyncssh.SSHClientProcess[bytes], outputs: tuple[StartAndEnd, StartAndEnd]
) -> None:
    await asyncio.gather(_fill(outputs[0], process.stdout), _fill(outputs[1], process.stderr))
    await process.wait_closed()


def _kill(process: asyncssh.SSHClientProcess[bytes]) -> None:
    with suppress(OSError):
        process.kill()


def _outcome(process: asyncssh.SSHClientProcess[bytes] | asyncssh.SSHCompletedProcess) -> _Outcome:
    return (
        process.env,
        process.command,
        process.subsystem,
        process.exit_status,
        process.exit_signal,
        process.returncode,
    )
