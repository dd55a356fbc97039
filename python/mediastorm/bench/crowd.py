"""Many HTTP clients that each ask again as soon as they are answered. They cost far less than the server."""

import asyncio
import itertools
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httptools
import numpy as np
import uvloop

from mediastorm.errors import MediastormError

CLIENTS = 32

Request = tuple[str, bytes | None]  # a path, and a body to post


class Pace(NamedTuple):
    rate: float
    p99: float  # seconds


def crowd() -> ProcessPoolExecutor:
    """To run `pace` in, away from the producer's threads."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def pace(url: str, requests: Sequence[Request], seconds: float) -> Pace:
    address, times = urlsplit(url), list[float]()
    messages = itertools.cycle(
        f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: {address.netloc}\r\n"
        f"Content-Length: {len(body or b'')}\r\n\r\n".encode()
        + (body or b"")
        for path, body in requests
    )

    async def run() -> None:
        clients = [_Caller(messages, times, started + seconds) for _ in range(CLIENTS)]
        for client in clients:
            await asyncio.get_running_loop().create_connection(
                client.itself, address.hostname or "", address.port or 80
            )
        await asyncio.gather(*(client.done for client in clients))

    started = time.monotonic()
    uvloop.run(run())
    return Pace(len(times) / (time.monotonic() - started), float(np.quantile(times, 0.99)))


class _Caller(asyncio.Protocol):
    def __init__(self, messages: Iterator[bytes], times: list[float], until: float) -> None:
        self._messages, self._times, self._until = messages, times, until
        self._parser, self.done = httptools.HttpResponseParser(self), asyncio.get_running_loop().create_future()

    def itself(self) -> "_Caller":
        return self

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._ask()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(
                MediastormError(f"the server hung up, or answered {self._parser.get_status_code()}")
            )

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._times.append((now := time.monotonic()) - self._asked)
        if self._parser.get_status_code() != 200:
            self._transport.close()
        elif now < self._until:
            self._ask()
        else:
            self.done.set_result(None)
            self._transport.close()

    def _ask(self) -> None:
        self._asked = time.monotonic()
        self._transport.write(next(self._messages))
