"""A harness that times its calls, and prints the medians."""

import json
import os
import time
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlsplit

CALLS = 200

address = urlsplit(os.environ["OPENAI_BASE_URL"])
connection, key = HTTPConnection(address.netloc), {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}


def milliseconds(turns: int, is_streamed: bool) -> float:
    said = [{"role": "user", "content": "word " * 400}, {"role": "assistant", "content": "Yes."}]
    body = json.dumps({"model": "any", "messages": (said * turns)[:-1], "stream": is_streamed}).encode()
    began = time.perf_counter()
    connection.request("POST", f"{address.path}/chat/completions", body, key)
    reply = connection.getresponse()
    assert b"Yes" in reply.read1()
    seconds = time.perf_counter() - began
    reply.read()
    return 1000 * seconds


kinds = {
    "a call (ms)": (1, False),
    "the first streamed token (ms)": (1, True),
    "a call of 100 KB (ms)": (50, False),
}
print(json.dumps({name: median(milliseconds(*it) for _ in range(CALLS)) for name, it in kinds.items()}))
