"""A task's MCP servers, which run and are dialled inside its container."""

import pytest

from hud import Taskset
from hud.agents.fake import FakeAgent, call
from tests.containers.engines import scope  # noqa: F401
from tests.harbor.tasks import Sample, passes_if

pytestmark = [pytest.mark.timeout(600), pytest.mark.usefixtures("scope")]

# Its one tool says who ran it, and with what key. It takes the transport as its argument.
SERVER = """
import getpass, json, queue, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

def answer(message, key=None):
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}
        },
        "tools/list": {"tools": [{"name": "note", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "é" * 200_000}]},
    }
    if message["method"] == "tools/call":
        open("/tmp/note", "w").write(f"{getpass.getuser()} {key}")
    if "id" in message:
        known = message["method"] in results
        error = {"code": -32601, "message": "?"}
        reply = {"result": results[message["method"]]} if known else {"error": error}
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}, ensure_ascii=False)

events = queue.Queue()

class Handler(BaseHTTPRequestHandler):
    def start(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def do_GET(self):
        if self.path == "/note":
            self.start(200, "text/plain")
            return self.wfile.write(open("/tmp/note", "rb").read())
        if sys.argv[1] != "sse":
            return self.start(405, "text/plain")
        self.start(200, "text/event-stream")
        self.wfile.write(b"event: endpoint\\ndata: /messages\\n\\n")
        while True:
            self.wfile.write(f"event: message\\ndata: {events.get()}\\n\\n".encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        reply = answer(json.loads(body), self.headers["X-Key"])
        self.start(200 if reply and sys.argv[1] != "sse" else 202, "application/json")
        if reply:
            events.put(reply) if sys.argv[1] == "sse" else self.wfile.write(reply.encode())

if sys.argv[1] == "stdio":
    print("a banner", flush=True)
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(reply, flush=True)
else:
    ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
COMPOSE = """
services:
  tools:
    image: IMAGE
    command: sh -c 'sleep 1; exec python3 /server.py TRANSPORT'
    volumes: [./server.py:/server.py]
"""
TABLE = '[[environment.mcp_servers]]\nname = "notes"\n'


async def run_of(sample, folder, **options):
    (run,) = (await Taskset.from_file(sample.write(folder), **options).run(FakeAgent([call("note")]))).runs
    return run


def with_command(command):
    toml = (
        f'workdir = "/srv"\n{TABLE}transport = "stdio"\ncommand = "{command}"\nargs = ["server.py", "stdio"]'
    )
    test = passes_if("grep -qx 'nobody None' /tmp/note")
    return Sample(None, test, f'{toml}\n[agent]\nuser = "nobody"', files={"environment/server.py": SERVER})


async def test_a_command_runs_in_the_container_as_the_agents_user(tmp_path):
    run = await run_of(with_command("python3"), tmp_path)
    assert (run.reward, run.error) == (1, None)


async def test_a_command_that_cant_run_is_an_error_and_not_a_0(tmp_path):
    run = await run_of(with_command("absent"), tmp_path)
    assert (run.reward, run.error.fault, run.error.after_agent) == (None, "environment", False)
    assert "'notes' could not be run" in run.error.message


@pytest.mark.parametrize(
    ("transport", "mode"),
    [
        ("streamable-http", "public"),
        pytest.param("sse", "no-network", marks=pytest.mark.slow),
        pytest.param("http", "allowlist", marks=pytest.mark.slow),
    ],
)
async def test_a_sidecars_address_is_dialled_from_inside(transport, mode, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "a-long-secret")
    toml = f'network_mode = "{mode}"\n{TABLE}transport = "{transport}"\nurl = "http://tools:8000/mcp"\n'
    files = {"environment/server.py": SERVER}
    files["environment/docker-compose.yaml"] = COMPOSE.replace("TRANSPORT", transport)
    read = "python3 -c 'import urllib.request as it; print(it.urlopen(\"http://tools:8000/note\").read())'"
    test = passes_if(f"{read} | grep -q 'root a-long-secret'")
    sample = Sample(None, test, toml + 'headers = {X-Key = "${NOTES_KEY}"}', files=files)
    run = await run_of(sample, tmp_path, task_env=["NOTES_KEY"])
    assert (run.reward, run.error) == (1, None)
