"""`bench extract`: photos a second, beside OpenCV's decoder and beside a plain loop."""

import itertools
import multiprocessing
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from mediastorm.api.home import Home
from mediastorm.bench.feeds import Feed, Feeder
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import Receipts, scratch_name
from mediastorm.bench.turns import in_turns
from mediastorm.errors import InputError
from mediastorm.features.extractors import Extractor, choose_extractor
from mediastorm.io.images.decoder import decode
from mediastorm.io.images.folders import PhotoFile, walk_photos
from mediastorm.io.kafka.client import topic_name
from mediastorm.progress import Report, ignore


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
            Receipts(home.settings, name, "images") as receipts,
            multiprocessing.get_context("spawn").Pool(2, cv2.setNumThreads, (1,)) as pool,
        ):
            feeder = Feeder(home.settings, topic_name(name, "images"), partitions)
            feed = Feed(len(photos), lambda start, stop: ((photo, b"%d" % next(ids)) for photo in photos[start:stop]))

            def job() -> None:
                feeder.send(feed)
                receipts.wait(feeder.flush())

            rivals = {
                "the loop": partial(_seconds, pool.map, _with_thumbnail, photos, 64),
                "the jobs": partial(_seconds, job),
            }
            loop, ours = in_turns(rivals, warm, report).values()
        yield Figure("photos that are not searchable", next(ids) - home.collection(name).info()["count"], at_most=0)
    finally:
        home.drop(name)
    yield Figure("a plain loop in two processes, with thumbnails", len(photos) / loop, "photos a second")
    yield Figure("Kafka > extract > index > HBase, with thumbnails", len(photos) / ours, "photos a second")
    yield Figure("that / the loop", loop / ours, at_least=0.6)


@cache
def _mpeg7() -> Extractor:
    return choose_extractor("mpeg7")


def _with_thumbnail(photo: bytes) -> None:
    _mpeg7().extract(photo, with_thumbnail=True)


def _decode_only(photo: bytes) -> None:
    cv2.imdecode(np.frombuffer(photo, np.uint8), cv2.IMREAD_COLOR)


def _seconds(run: Callable[..., object], *arguments: object) -> float:
    start = time.monotonic()
    run(*arguments)
    return time.monotonic() - start


def _median_seconds(photos: Sequence[bytes], *works: Callable[[bytes], object]) -> list[float]:
    rivals = {work.__name__: partial(_seconds, lambda work: [*map(work, photos)], work) for work in works}
    return [*in_turns(rivals, 0, ignore).values()]
