"""Ask one service for an answer that needs no other. The kernel accepts connections even for a process that hangs."""

import socket
import ssl
import struct
from urllib.parse import quote

PROBE_SECONDS = 4
# Kafka's ApiVersions request, which needs no login. kafka-python would log an error for each attempt that fails.
API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 1, -1)


def reply(address: str, request: bytes) -> bytes:
    """The first bytes that come back, or none."""
    host, port = address.rsplit(":", 1)
    try:
        with socket.create_connection((host, int(port)), PROBE_SECONDS) as connection:
            connection.sendall(request)
            return connection.recv(4096)
    except OSError:
        return b""


def broker_answers(address: str, tls: ssl.SSLContext | None) -> bool:
    """A refusal is an answer too. To kafka-python, a refused login looks like a broker that hangs."""
    host, port = address.strip().rsplit(":", 1)
    try:
        plain = socket.create_connection((host, int(port)), PROBE_SECONDS)
        with tls.wrap_socket(plain, server_hostname=host) if tls else plain as connection:
            connection.sendall(API_VERSIONS)
            connection.recv(4096)
    except OSError as error:
        return isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError)
    return True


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
