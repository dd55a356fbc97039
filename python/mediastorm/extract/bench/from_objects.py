"""`bench objects`: what latency costs when photos come from S3."""

import asyncio
import contextlib
import itertools
import multiprocessing
import socket
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from mediastorm.api.home import Home
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import cluster
from mediastorm.bench.turns import in_turns
from mediastorm.errors import MediastormError, UsageError
from mediastorm.io.objects import Objects
from mediastorm.progress import Report
from mediastorm.settings import Settings

_LATENCIES = {"near": 0.0, "far": 0.05}  # seconds


def measure(
    scratch: Settings, given: Settings, prefix: str, photos: Sequence[bytes], report: Report
) -> Iterator[Figure]:
    """Both rivals go through a proxy, so that only its delay differs."""
    if (endpoint := urlsplit(given.s3_endpoint)).scheme != "http":
        raise UsageError("this benchmark puts a proxy before the store; set s3_endpoint to a nearby http:// one")
    objects, urls = Objects(given), [f"{prefix.rstrip('/')}/{number}.jpg" for number in range(len(photos))]
    access = {"s3_prefixes": [prefix], "s3_key_id": given.s3_key_id, "s3_secret": given.s3_secret}
    with contextlib.ExitStack() as opened:
        report(f"Uploading {len(photos):,} photos")
        for url, photo in zip(urls, photos, strict=True):
            with objects.writing(url) as path:
                Path(path).write_bytes(photo)
            opened.callback(objects.delete, url)
        target = endpoint.hostname or "", endpoint.port or 80
        proxies = {name: opened.enter_context(_proxy(target, delay)) for name, delay in _LATENCIES.items()}
        yield from _raced("embedded", scratch.save(**access), proxies, urls, report)
        on_stack = opened.enter_context(cluster(scratch, report)).settings
        yield from _raced("through the jobs", on_stack.save(**access), proxies, urls, report)


def _raced(
    label: str, settings: Settings, proxies: dict[str, str], urls: list[str], report: Report
) -> Iterator[Figure]:
    ids = itertools.count()

    def add(name: str) -> float:
        with Home(
            settings.save(s3_endpoint=proxies[name])
        ) as home:  # which a job keeps, once the warm-up has started it
            start = time.monotonic()
            written = home.collection(name).add([{"id": next(ids), "path": url} for url in urls])
            if written.refusals:
                raise MediastormError(f"a photo was refused: {written.refusals[0].reason}")
            return len(urls) / (time.monotonic() - start)

    near, far = in_turns({name: partial(add, name) for name in proxies}, 0, report).values()
    with Home(settings) as home:
        for name in proxies:
            home.drop(name)
    yield Figure(f"{label}: with no delay", near, "photos a second")
    yield Figure(f"{label}: with 50 ms for each request", far, "photos a second")
    yield Figure(f"{label}: the second / the first", far / near, at_least=0.8)


@contextlib.contextmanager
def _proxy(target: tuple[str, int], delay: float) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_forward, args=(listener, target, delay))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()


def _forward(listener: socket.socket, target: tuple[str, int], delay: float) -> None:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while chunk := await reader.read(2**16):
                await asyncio.sleep(seconds)
                writer.write(chunk)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection(*target)
        await asyncio.gather(copy(reader, requests, delay), copy(answers, writer, 0))

    async def serve() -> None:
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    asyncio.run(serve())
