"""A slow link to the stack's broker, on loopback."""

import contextlib
import socket
import threading
import time


class SlowLink(contextlib.AbstractContextManager):
    """Clients that are given `address` stay on it, because the port that the broker advertises is replaced."""

    def __init__(self, broker, bits_a_second):
        host, port = broker.rsplit(":", 1)
        self._broker, self._rate = (host, int(port)), bits_a_second / 8
        self._server = socket.create_server(("127.0.0.1", 0))
        own = self._server.getsockname()[1]
        self._ports = [host.encode() + number.to_bytes(4) for number in (int(port), own)]
        self.address, self.carried, self.frozen = f"{host}:{own}", 0, False
        self._turn, self._free_at, self._sockets = threading.Lock(), 0.0, [self._server]
        self._start(self._accept)

    def __exit__(self, *_):
        for end in self._sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _start(self, work, *arguments):
        def run():
            with contextlib.suppress(OSError):
                work(*arguments)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            client, broker = self._server.accept()[0], socket.create_connection(self._broker)
            self._sockets += [client, broker]
            self._start(self._up, client, broker)
            self._start(self._down, broker, client)

    def _up(self, client, broker):
        while chunk := client.recv(8192):
            with self._turn:  # all connections share the link
                due = self._free_at = max(self._free_at, time.monotonic()) + len(chunk) / self._rate
                self.carried += len(chunk)
            time.sleep(max(0, due - time.monotonic()))
            if not self.frozen:
                broker.sendall(chunk)

    def _down(self, broker, client):
        with broker.makefile("rb") as answers:
            while size := answers.read(4):
                client.sendall(size + answers.read(int.from_bytes(size)).replace(*self._ports))
