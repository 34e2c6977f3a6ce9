"""What the browser's tests share."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote, unquote

import psutil

from hud import Environment, LocalRuntime, connect
from tests.support.programs import require_program


def chromium():
    return require_program("chromium", "google-chrome", install="apt-get install chromium")


def browser_env(**options):
    env = Environment(name="web")
    browser = env.browser(**options)

    @env.template()
    async def idle():
        yield "Do nothing."
        yield 0.0

    return env, browser, idle()


@contextlib.asynccontextmanager
async def served(**options):
    chromium()
    env, browser, task = browser_env(**options)
    async with LocalRuntime(env)(task) as runtime, connect(runtime) as client:
        yield SimpleNamespace(env=env, browser=browser, runtime=runtime, client=client)


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(unquote(self.path[1:]).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def echo_site():
    """Gives a function from some HTML to a loopback URL that serves it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield lambda html="": f"http://127.0.0.1:{server.server_port}/{quote(html, safe='')}"
        finally:
            server.shutdown()
            thread.join()


async def value(page, expression, **options):
    params = {"expression": expression, "returnByValue": True, "awaitPromise": True}
    return (await page.send("Runtime.evaluate", params, **options))["result"].get("value")


def processes_with(text):
    """This test's descendants that have `text` in their command line."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if text in " ".join(process.cmdline()):
                found.append(process)
    return found


def main_process():
    """The one Chromium that this test runs, and not its helpers or wrappers."""
    helpers = processes_with("--type=")
    (main,) = (p for p in processes_with("--user-data-dir=") if p not in helpers and p.name() != "bwrap")
    return main
