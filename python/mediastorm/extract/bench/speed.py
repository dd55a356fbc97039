"""`bench extract`: photos a second, beside OpenCV's decoder and beside a plain loop."""

import itertools
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from mediastorm.api.home import Home
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import Receipts, scratch_name
from mediastorm.errors import InputError
from mediastorm.features.extractors import Extractor, choose_extractor
from mediastorm.io.images.decoder import decode
from mediastorm.io.images.folders import PhotoFile, walk_photos
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.progress import Report

_TRIALS = 3


def read_photos(folder: Path, count: int) -> list[bytes]:
    paths = sorted(one.path for one in walk_photos(folder) if isinstance(one, PhotoFile))
    random.Random(0).shuffle(paths)
    if not (photos := list(itertools.islice(filter(_is_readable, map(Path.read_bytes, paths)), count))):
        raise InputError(f"there are no photos in {folder}; give --data a folder with some")
    return photos


def _is_readable(photo: bytes) -> bool:
    try:
        decode(photo)
    except InputError:
        return False
    return True


def on_one_core(photos: Sequence[bytes]) -> Iterator[Figure]:
    cv2.setNumThreads(1)
    theirs, ours = _median_seconds(photos, _decode_only, _mpeg7().extract)
    yield Figure("OpenCV, decoding alone", len(photos) / theirs, "photos a second")
    yield Figure("decoding and the three descriptors", len(photos) / ours, "photos a second")
    yield Figure("that / OpenCV", theirs / ours, at_least=0.5)

    grain = np.random.default_rng(0).normal(0, 3, (3024, 4032, 1))  # as a camera's, which makes decoding dearer
    large = np.clip(cv2.resize(skimage.data.coffee(), (4032, 3024)) + grain, 0, 255).astype(np.uint8)
    theirs, ours = _median_seconds([cv2.imencode(".jpg", large)[1].tobytes()], _decode_only, _mpeg7().extract)
    yield Figure("a 12-megapixel JPEG: OpenCV's full decode", 1000 * theirs, "ms")
    yield Figure("a 12-megapixel JPEG: reduced decode and descriptors", 1000 * ours, "ms")
    yield Figure("that / the full decode", ours / theirs, at_most=1)


def through_the_job(home: Home, photos: Sequence[bytes], warm: float, report: Report) -> Iterator[Figure]:
    """From the first send until the last photo is searchable. Every round has new ids. The loop keeps nothing."""
    name, partitions, ids = scratch_name(), home.settings.partitions, itertools.count()
    home.create(name, features="mpeg7")
    try:
        report("Submitting extract and index")
        for kind in ("extract", "index"):
            home.submit(kind, name)
        with (
            Sender(home.settings, batch_size=2**19, linger_ms=20) as sender,
            Receipts(home.settings, name, "images") as receipts,
            multiprocessing.get_context("spawn").Pool(2, cv2.setNumThreads, (1,)) as pool,
        ):

            def job(_: object) -> None:
                for photo, number in zip(photos, ids, strict=False):
                    sender.send(topic_name(name, "images"), photo, number % partitions, b"%d" % number)
                sender.flush()
                for (_, partition), (_, last) in sender.sent.items():
                    receipts.when(partition, last)

            until = time.monotonic() + warm
            while time.monotonic() < until:
                job(None)
            loop, ours = _median_seconds([b""], lambda _: pool.map(_with_thumbnail, photos, 64), job)
        yield Figure("photos that are not searchable", next(ids) - home.collection(name).info()["count"], at_most=0)
    finally:
        home.drop(name)
    yield Figure("a plain loop in two processes, with thumbnails", len(photos) / loop, "photos a second")
    yield Figure("Kafka > extract > index > HBase, with thumbnails", len(photos) / ours, "photos a second")
    yield Figure("that / the loop", loop / ours, at_least=0.5)


@cache
def _mpeg7() -> Extractor:
    return choose_extractor("mpeg7")


def _with_thumbnail(photo: bytes) -> None:
    _mpeg7().extract(photo, with_thumbnail=True)


def _decode_only(photo: bytes) -> None:
    cv2.imdecode(np.frombuffer(photo, np.uint8), cv2.IMREAD_COLOR)


def _median_seconds(photos: Sequence[bytes], *works: Callable[[bytes], object]) -> list[float]:
    """For each kind of work. They take turns, and the first turn only warms them."""

    def seconds(work: Callable[[bytes], object]) -> float:
        start = time.monotonic()
        for photo in photos:
            work(photo)
        return time.monotonic() - start

    turns = [[seconds(work) for work in works] for _ in range(1 + _TRIALS)]
    return [statistics.median(column) for column in zip(*turns[1:], strict=True)]
