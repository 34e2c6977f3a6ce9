"""A port with TLS."""

import asyncio
import json
import random
import ssl
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import pytest

from hud import Environment, Runtime, Task, connect
from hud.clients import ConnectionLostError, HudProtocolError
from hud.environment import Capability
from hud.environment.server import Limits, bind
from tests.support.certificates import certified
from tests.support.programs import hud, server_process
from tests.support.wire import echo, tcp_server

SOURCE = """
from hud import Environment

env = Environment("safe")
shell = env.workspace()

@env.template()
async def add(a: int = 1):
    yield (yield f"{a}+1") == str(a + 1)

tasks = [add()]
"""


@pytest.fixture
def authority(tmp_path):
    return certified(tmp_path / "authority")


@asynccontextmanager
async def secured(identity, daemon=9, **limits):
    env = Environment("safe", capabilities=[Capability("daemon", "raw/1", f"tcp://127.0.0.1:{daemon}")])

    @env.template()
    async def repeat(text: str = ""):
        yield (yield text) == text

    files = {"tls_cert": identity.cert, "tls_key": identity.key} if identity else {}
    async with await bind(env, token="t", limits=Limits(**limits), **files) as server:
        yield f"tls://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def greet(url, **params):
    async with connect(Runtime(url, {"token": "t", **params})) as client:
        return client.manifest.server_info.name


async def test_control_and_tunnels_pass_and_nothing_is_in_the_clear(authority, tmp_path):
    payload, text, seen = random.Random(0).randbytes(5_000_000), "plain words " * 100_000, bytearray()

    async def tap(reader, writer):
        async def copy(source, sink):
            while data := await source.read(65_536):
                seen.extend(data)
                sink.write(data)
                await sink.drain()
            sink.write_eof()

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        with closing(far_writer):
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    async with (
        tcp_server(echo) as daemon,
        secured(certified(tmp_path / "server", authority), daemon) as url,
        tcp_server(tap) as port,
        connect(Runtime(f"tls://127.0.0.1:{port}", {"token": "t", "ca": authority.cert})) as client,
    ):
        assert (await client.start_task("repeat", {"text": text}))["prompt"] == text
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", urlsplit(client.binding("daemon").url).port
        )
        with closing(writer):
            writer.write(payload)
            writer.write_eof()
            assert await reader.read() == payload
        assert (await client.grade({"answer": text}))["score"] == 1
    assert len(seen) > 2 * len(payload)
    assert not any(it in seen for it in (b"token", b"plain words", b"tunnel.open", payload[-32:]))


async def test_a_certificate_may_be_its_own_authority_or_be_pinned(authority, tmp_path, monkeypatch):
    async with secured(authority) as url:
        assert await greet(url, ca=str(authority.cert)) == "safe"
    async with secured(elsewhere := certified(tmp_path / "server", authority, "192.0.2.1")) as url:
        assert await greet(url, fingerprint=f"sha256 Fingerprint={elsewhere.fingerprint}") == "safe"
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.cert))
    async with secured(certified(tmp_path / "server", authority)) as url:
        assert await greet(url) == "safe"


async def test_a_server_that_is_not_the_one_is_refused_at_once(authority, tmp_path):
    stranger, lapsed = certified(tmp_path / "stranger"), certified(tmp_path / "lapsed", days=-1)
    ca = {"ca": authority.cert}
    for identity, params, words in [
        (stranger, ca, "not signed"),
        (certified(tmp_path / "a", stranger), ca, "not signed"),
        (
            stranger,
            {"fingerprint": authority.fingerprint},
            "another fingerprint",
        ),
        (stranger, ca | {"fingerprint": stranger.fingerprint}, "not signed"),
        (certified(tmp_path / "b", authority, "192.0.2.1"), ca, "not valid for name"),
        (certified(tmp_path / "c", authority, days=-1), ca, "expired"),
        (lapsed, {"ca": lapsed.cert}, "expired"),
        (lapsed, {"fingerprint": lapsed.fingerprint}, "expired"),
        (None, ca, "does not speak TLS"),
    ]:
        async with secured(identity) as url:
            with pytest.raises(ConnectionLostError, match=words):
                await greet(url, **params)


async def test_a_plain_client_and_a_wrong_token_are_told_so(authority):
    async with secured(authority) as url:
        with pytest.raises(HudProtocolError, match="needs TLS"):
            await greet(url.replace("tls:", "tcp:"))
        with pytest.raises(HudProtocolError, match="wrong token"):
            await greet(url, ca=authority.cert, token="other")


async def test_another_client_of_tls_is_served_or_told_of_the_limit(authority):
    context = ssl.create_default_context(cafile=authority.cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    async def hello(stack):
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port, ssl=context)
        stack.append(writer)
        writer.write(b'{"id":1,"method":"hello","params":{"token":"t"}}\n')
        return json.loads(await reader.readline())

    async with secured(authority, max_connections=1) as url:
        first, second = await hello(writers := []), await hello(writers)
        for writer in writers:
            writer.transport.abort()
    assert "result" in first and "max_connections" in second["error"]["message"]


@pytest.mark.parametrize("start", [b"\x16\x03\x01\x02\x00\x01", b"\x16" + bytes(99)], ids=["stalled", "junk"])
async def test_a_handshake_that_goes_nowhere_is_ended_with_an_alert(start, authority):
    async with secured(authority, first_frame_timeout=0.2) as url:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        with closing(writer):
            writer.write(start)
            assert (await reader.read()).startswith(b"\x15\x03")


@pytest.mark.long
async def test_a_server_that_stalls_its_handshake_is_given_up(authority):
    async with tcp_server(lambda reader, _: reader.read()) as port:
        with pytest.raises(ConnectionLostError, match="did not finish the handshake"):
            await greet(f"tls://127.0.0.1:{port}", ca=authority.cert)


async def test_mistaken_settings_are_named(authority, tmp_path):
    for url, params, words in [
        ("tcp://127.0.0.1:9", {"ca": authority.cert}, "would not be encrypted"),
        ("tls://127.0.0.1:9", {"ca": tmp_path / "absent"}, "absent can't be used"),
        ("tls://127.0.0.1:9", {"ca": authority.key}, "no certificate"),
        ("tls://127.0.0.1:9", {"fingerprint": "AB:CD"}, "SHA-256"),
    ]:
        with pytest.raises(ValueError, match=words):
            await greet(url, **params)
    other = certified(tmp_path / "other")
    for key, words in [(None, "both"), (other.key, "another certificate's"), (other.cert, "not in PEM")]:
        with pytest.raises(ValueError, match=words):
            await bind(Environment(), tls_cert=authority.cert, tls_key=key)


async def test_the_commands_serve_and_evaluate_over_tls(authority, tmp_path):
    async def agent(run):
        run.trace.content = (await (await run.client.open("shell")).run("echo 2")).stdout.strip()

    (source := tmp_path / "env.py").write_text(SOURCE)
    async with server_process(source, "--tls-cert", authority.cert, "--tls-key", authority.key) as server:
        url = f"tls://127.0.0.1:{server.port}"
        job = await Task(env="safe", id="add").run(agent, Runtime(url, {"ca": authority.cert}))
        assert job.reward == 1
        evaluate = ("eval", source, "null", "--runtime", url)
        assert hud(*evaluate, env={"HUD_TLS_FINGERPRINT": authority.fingerprint}).returncode == 0
        refused = hud(*evaluate, env={"HUD_TLS_CA": str(certified(tmp_path / "other").cert)})
    assert refused.returncode == 2 and "not signed" in refused.stderr
