"""Ask one service for an answer that needs no other. The kernel accepts connections even for a process that hangs."""

import socket
import struct
from urllib.parse import quote

PROBE_SECONDS = 4


def reply(address: str, request: bytes) -> bytes:
    """The first bytes that come back, or none."""
    host, port = address.rsplit(":", 1)
    try:
        with socket.create_connection((host, int(port)), PROBE_SECONDS) as connection:
            connection.sendall(request)
            return connection.recv(4096)
    except OSError:
        return b""


def thrift_answers(address: str) -> bool:
    version, method = b"\x80\x01", b"getThriftServerType"  # a server too old to have it answers that
    call = version + struct.pack(f">hi{len(method)}sib", 1, len(method), method, 0, 0)
    return reply(address, call).startswith(version)


def zookeeper_answers(address: str) -> bool:
    return reply(address, b"srvr").startswith(b"Zookeeper")


def taskmanager_answers(jobmanager: str, id: str) -> bool:
    """The JobManager lists a silent TaskManager for a minute, but must ask it for the names of its logs."""
    request = f"GET /taskmanagers/{quote(id)}/logs HTTP/1.1\r\nHost: {jobmanager}\r\nConnection: close\r\n\r\n"
    return reply(jobmanager, request.encode()).startswith(b"HTTP/1.1 200")
