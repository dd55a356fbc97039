"""`mediastorm serve` in a process of its own, and the lightest client that Python has."""

import contextlib
import http.client
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import orjson

from mediastorm.errors import MediastormError
from mediastorm.server.access import READ_TOKEN_VARIABLE, TOKEN_VARIABLE


class Server(NamedTuple):
    url: str
    pid: int


@contextlib.contextmanager
def running_server(home: Path, variables: Mapping[str, str] | None = None) -> Iterator[Server]:
    """On a free port of loopback. It has no token unless `variables` gives it one."""
    command = [sys.executable, "-m", "mediastorm", "--home", str(home), "--json", "serve", "--port", "0"]
    inherited = {name: value for name, value in os.environ.items() if name not in (TOKEN_VARIABLE, READ_TOKEN_VARIABLE)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**inherited, **(variables or {})}) as process:
        try:
            if not (line := process.stdout and process.stdout.readline()):
                raise MediastormError("the server did not start; its error is above")
            yield Server(orjson.loads(line)["url"], process.pid)
        finally:
            process.terminate()


class Client:
    """One connection, kept alive."""

    def __init__(self, url: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)

    def ask(self, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        """The status and the reply; 0 and the error if there was none."""
        try:
            self._connection.request("GET" if body is None else "POST", path, body)
            reply = self._connection.getresponse()
            return reply.status, reply.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            return 0, repr(error).encode()

    def close(self) -> None:
        self._connection.close()
