"""A server of Chat Completions that answers at once. It prints its port."""

import json
import socket
import threading
import time

REPLY = {"choices": [{"message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}]}
FIRST = {"choices": [{"delta": {"content": "Yes"}}]}
LAST = {"choices": [{"delta": {"content": "."}, "finish_reason": "stop"}]}
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(text: str) -> bytes:
    return f"{len(text):x}\r\n{text}\r\n".encode()


def serve(line: socket.socket) -> None:
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with line, line.makefile("rb") as reader:
        while head := b"".join(iter(lambda: reader.readline().rstrip(b"\r\n") + b"\n", b"\n")).lower():
            body = reader.read(int(head.partition(b"content-length:")[2].split()[0]))
            if b'"stream": true' in body:
                line.sendall(STREAM + chunk(f"data: {json.dumps(FIRST)}\n\n"))
                time.sleep(0.005)
                line.sendall(chunk(f"data: {json.dumps(LAST)}\n\ndata: [DONE]\n\n") + chunk(""))
            else:
                text = json.dumps(REPLY)
                line.sendall(f"HTTP/1.1 200 OK\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode())


with socket.create_server(("127.0.0.1", 0)) as server:
    print(server.getsockname()[1], flush=True)
    while True:
        threading.Thread(target=serve, args=(server.accept()[0],), daemon=True).start()
