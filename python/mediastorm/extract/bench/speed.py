"""`bench extract`: photos a second, beside OpenCV's decoder and beside a plain loop."""

import itertools
import multiprocessing
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import skimage.data
from PIL import Image

from mediastorm.api.home import Home
from mediastorm.bench.feeds import Feed, Feeder
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import Receipts, scratch_name
from mediastorm.bench.turns import in_turns
from mediastorm.errors import InputError
from mediastorm.features.extractors import Description, Extractor, choose_extractor, shared_extractor
from mediastorm.features.models.network import ImageSide, Inputs
from mediastorm.io.images.decoder import decode
from mediastorm.io.images.folders import PhotoFile, walk_photos
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.one_core import work_on_one_core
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


def through_the_job(
    home: Home, photos: Sequence[bytes], features: str, warm: float, report: Report
) -> Iterator[Figure]:
    """From the first send until the last photo is searchable. Every round has new ids. The loop keeps nothing.

    With a model, the loop is the bare model on pictures that are already prepared.
    """
    name, partitions, ids = scratch_name(), home.settings.partitions, itertools.count()
    described = Description.from_json(home.create(name, features=features).spec.features or {})
    groups = [photos[start : start + described.batch] for start in range(0, len(photos), described.batch)]
    work = partial(_bare_model if described.model else _with_thumbnails, described)
    try:
        report("Submitting extract and index")
        for kind in ("extract", "index"):
            home.submit(kind, name)
        with (
            Receipts(home.settings, name, "images") as receipts,
            multiprocessing.get_context("spawn").Pool(2, _use_one_core) as pool,
        ):
            feeder = Feeder(home.settings, topic_name(name, "images"), partitions)
            feed = Feed(len(photos), lambda start, stop: ((photo, b"%d" % next(ids)) for photo in photos[start:stop]))

            def job() -> None:
                feeder.send(feed)
                receipts.wait(feeder.flush())

            rivals = {
                "the loop": partial(_seconds, pool.map, work, groups, 1 if described.model else 64),
                "the jobs": partial(_seconds, job),
            }
            loop, ours = in_turns(rivals, warm, report).values()
        yield Figure("photos that are not searchable", next(ids) - home.collection(name).info()["count"], at_most=0)
    finally:
        home.drop(name)
    baseline = (
        "the bare model in two processes"
        if described.model
        else "a plain loop in two processes, with thumbnails and keypoints"
    )
    yield Figure(baseline, len(photos) / loop, "photos a second")
    yield Figure(
        "Kafka > extract > index > HBase, with thumbnails and keypoints", len(photos) / ours, "photos a second"
    )
    yield Figure("that / the loop", loop / ours, at_least=0.8 if described.model else 0.6)


@cache
def _mpeg7() -> Extractor:
    return choose_extractor("mpeg7")


def _use_one_core() -> None:
    work_on_one_core()
    os.environ["OMP_NUM_THREADS"] = "1"  # which the models' libraries read when they load


def _with_thumbnails(described: Description, photos: Sequence[bytes]) -> None:
    shared_extractor(described).extract_all(photos, with_thumbnails=True, with_references=True)


def _bare_model(described: Description, photos: Sequence[bytes]) -> None:
    side, inputs = _prepared(described, len(photos))
    side.run(inputs)


@cache
def _prepared(described: Description, count: int) -> tuple[ImageSide, Inputs]:
    network = shared_extractor(described).network
    assert network is not None
    assert network.of_images
    inputs = network.of_images.prepare(Image.fromarray(skimage.data.coffee()))
    return network.of_images, {name: np.repeat(values, count, axis=0) for name, values in inputs.items()}


def _decode_only(photo: bytes) -> None:
    cv2.imdecode(np.frombuffer(photo, np.uint8), cv2.IMREAD_COLOR)


def _seconds(run: Callable[..., object], *arguments: object) -> float:
    start = time.monotonic()
    run(*arguments)
    return time.monotonic() - start


def _median_seconds(photos: Sequence[bytes], *works: Callable[[bytes], object]) -> list[float]:
    rivals = {work.__name__: partial(_seconds, lambda work: [*map(work, photos)], work) for work in works}
    return [*in_turns(rivals, 0, ignore).values()]
