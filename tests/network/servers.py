"""The only servers that the tests of network rules aim at: on this loopback, and in a container."""

import contextlib
import functools
import json
import secrets
import threading
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.engine import base_image
from tests.support.waiting import eventually

# It serves files on 80 and 7000, echoes datagrams on 7000, and prints whatever comes to its DNS port.
SERVER = """
import os, socket, threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
os.chdir("/srv")
open("page", "w").write("outside")
def echo(port):
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind(("", port))
    while True:
        data, peer = udp.recvfrom(512)
        print("datagram", data, flush=True)
        udp.sendto(data, peer)
for port in 53, 7000:
    threading.Thread(target=echo, args=[port]).start()
for port in 80, 7000:
    threading.Thread(target=ThreadingHTTPServer(("", port), SimpleHTTPRequestHandler).serve_forever).start()
print("ready", flush=True)
"""
# It prints how many direct ways reach the server, and 100 more if its proxy settings do.
PROBE = """
import contextlib, itertools, socket, sys, urllib.request
socket.create_connection((own := socket.create_server(("127.0.0.1", 0))).getsockname())
ways = 0
for kind, trick in itertools.product([socket.SOCK_STREAM, socket.SOCK_DGRAM], [None, "port", "device"]):
    with contextlib.suppress(OSError), socket.socket(type=kind) as it:
        it.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        it.settimeout(2)
        trick == "port" and it.bind(("", 65535))
        trick == "device" and it.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        it.connect((sys.argv[1], 7000))
        ways += it.send(b"x") and (kind == socket.SOCK_STREAM or it.recv(1) == b"x")
with contextlib.suppress(OSError):
    ways += 100 * (urllib.request.urlopen(f"http://{sys.argv[1]}/page", timeout=20).read() == b"outside")
print(ways)
"""
# What it prints with each kind of rule. The guest holds the TCP port that it tries to send from.
CLOSED, LISTED, OPEN = 0, 100, 105


@dataclass
class Outside:
    """A container that stands for the internet."""

    scope: object
    name: str
    address: str

    def log(self):
        return self.scope.docker("logs", self.name)


@contextlib.asynccontextmanager
async def outside_server(scope, *, looks_public=False):
    """One that looks public is in a retired range, which its network routes to it alone."""
    with contextlib.ExitStack() as stack:
        network = "bridge"
        if looks_public:
            network, subnet = f"hud-test-{secrets.token_hex(4)}", f"192.88.99.{8 * secrets.randbelow(32)}/29"
            scope.docker("network", "create", "--subnet", subnet, network)
            stack.callback(scope.docker, "network", "rm", network)
        name = scope.docker("run", "-d", "--network", network, base_image(), "python3", "-c", SERVER).strip()
        stack.callback(scope.docker, "rm", "--force", name)
        await eventually(lambda: "ready" in scope.docker("logs", name))
        networks = json.loads(scope.docker("inspect", name))[0]["NetworkSettings"]["Networks"]
        yield Outside(scope, name, networks[network]["IPAddress"])


class _Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        self.server.visits.append((self.headers["Host"], self.path))


@contextlib.contextmanager
def site(folder, host="127.0.0.2", context=None):
    """Serve a folder that has a `page`. The server has its `visits`, and its `at`."""
    (folder / "page").write_text("outside")
    with ThreadingHTTPServer((host, 0), functools.partial(_Files, directory=folder)) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.visits, server.at, server.daemon_threads = [], f"{host}:{server.server_port}", False
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def refused(run):
    return {(it["phase"], f"{it['host']}:{it['port']}") for it in run.refused_connections}


def running(command):
    """An agent that answers with what a command prints."""

    async def agent(run):
        result = await (await run.client.open("shell")).run(command)
        run.trace.content = (result.stdout + result.stderr).strip()

    return agent
