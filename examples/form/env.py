"""A booking form that the agent fills in a browser.

The site listens on the environment's loopback, so only that browser reaches it. The grade rests on what the
site received, which no script in the page can change afterwards.
"""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from hud import Environment

env = Environment(name="form")
browser = env.browser()

FORM = """<!doctype html><title>Book a table</title>
<form method="post">
  <p><label>Name <input name="name" required></label>
  <p><label>Guests <input name="guests" type="number" min="1" required></label>
  <p><label><input name="terrace" type="checkbox"> On the terrace</label>
  <p><button>Book</button>
</form>"""

bookings: list[dict[str, str]] = []


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.show(FORM)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        bookings.append(dict(parse_qsl(body.decode())))
        self.show("<!doctype html><title>Booked</title><h1>Your table is booked</h1>")

    def show(self, page: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, format: str, *args: object) -> None:
        """Requests would crowd out the output that an error shows."""


@env.template(description="Book one table through a web form.")
async def book(name: str, guests: int, terrace: bool):
    bookings.clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        try:
            await browser.goto(f"http://127.0.0.1:{site.server_port}/")
            place = "on the terrace" if terrace else "indoors"
            yield f'Book a table for {guests} in the name "{name}", {place}.'
        finally:
            site.shutdown()

    wanted = {"name": name, "guests": str(guests)} | ({"terrace": "on"} if terrace else {})
    yield bookings == [wanted]


tasks = [book("Ada Lovelace", 2, terrace=True), book("Paul Erdős", 6, terrace=False)]
