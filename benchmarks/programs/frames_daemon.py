"""The daemon of `tunnel-load`, for a container that this machine's build of that might not run in."""

import os
import socket
import socketserver

FRAME = memoryview(bytes(1920 * 1080 * 4))


class Frames(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := self.rfile.read(4):
            self.connection.sendall(FRAME[: int.from_bytes(size)])


if __name__ == "__main__":
    server = socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["DAEMON_PORT"])), Frames)
    print(server.server_address[1], flush=True)
    server.serve_forever()
