"""MCP servers that are unlike ours: one that loses its session, and one that has no handshake."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hud import Environment
from hud.agents import FakeAgent
from hud.agents.fake import call
from hud.environment import Capability
from tests.agents.providers import asking, play, results

TOOL = {
    "name": "echo",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string", "x-mcp-header": "Text"}}},
}
MODERN = "2026-07-28"


@contextlib.contextmanager
def task_with(respond):
    """`respond(method, params, headers)` gives a result, or a status and an error."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = respond(request["method"], request.get("params"), self.headers) if "id" in request else {}
            status, kind, value = (200, "result", reply) if isinstance(reply, dict) else reply
            self.send_response(status if "id" in request else 202)
            self.send_header("content-type", "application/json")
            if request["method"] == "initialize" and status == 200:
                self.send_header("mcp-session-id", "1")
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), kind: value}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            capability = Capability.mcp(url=f"http://127.0.0.1:{server.server_port}/mcp")
            yield asking(Environment("foreign", capabilities=[capability]))
        finally:
            server.shutdown()
            thread.join()


def refusal(message, code=-32000, **fields):
    return 400, "error", {"code": code, "message": message, **fields}


async def test_a_400_for_a_lost_session_is_a_lost_connection_and_one_for_a_call_is_not():
    is_lost = False

    def respond(method, params, headers):
        nonlocal is_lost
        is_lost = is_lost or params == {"name": "echo", "arguments": {"text": "restart"}}
        if is_lost or method == "tools/call":
            return refusal("Bad Request: No valid session ID provided")
        greeting = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "", "version": ""},
        }
        return {"initialize": greeting, "tools/list": {"tools": [TOOL]}, "ping": {}}[method]

    with task_with(respond) as task:
        quoted = await play(FakeAgent([call("echo", text="bad"), "done"]), task)
        lost = await play(FakeAgent([call("echo", text="restart"), "done"]), task)
    assert (quoted.reward, results(quoted)) == (1, ["Bad Request: No valid session ID provided"])
    assert (lost.reward, lost.error.fault) == (None, "infrastructure")


async def test_a_server_of_only_the_2026_revision_works():
    def respond(method, params, headers):
        if headers["mcp-protocol-version"] != MODERN or headers["mcp-method"] != method:
            return refusal("Unsupported", -32022, data={"supported": [MODERN], "requested": "2025-11-25"})
        common = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if method == "tools/call":
            text = f"{headers['mcp-name']} {headers['mcp-param-text']} {params['arguments']}"
            return {"resultType": "complete", "content": [{"type": "text", "text": text}]}
        found = {"supportedVersions": [MODERN], "capabilities": {"tools": {}}}
        return common | {"server/discover": found, "tools/list": {"tools": [TOOL]}}[method]

    with task_with(respond) as task:
        run = await play(FakeAgent([call("echo", text="hi"), "done"]), task)
    assert results(run) == ["echo hi {'text': 'hi'}"]
