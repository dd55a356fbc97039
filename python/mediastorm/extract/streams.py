"""A stream of photos for `add`: extracted here, or made into messages for the `images` topic."""

import contextlib
import itertools
import queue
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from mediastorm.errors import InputError
from mediastorm.extract import extraction
from mediastorm.features.sandbox import ExtractorSandbox, open_sandbox
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.images.origins import origin_of
from mediastorm.io.objects import Objects, is_url
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records
from mediastorm.records.parsing.images import ImageMessage, frame_image_message
from mediastorm.records.spec import Spec

T = TypeVar("T")
Listed = tuple[ImageMessage | Refusal, float | None]  # with the share of the input that is done
Batch = tuple[T, list[Refusal], float | None]

_PHOTOS_A_BATCH, _BATCH_BYTES = 256, 128 * 2**20
_PHOTOS_A_CALL = 16
_LARGEST_ON_A_TOPIC = MAX_MESSAGE_BYTES - 2**20


def extracted(photos: Iterable[Listed], spec: Spec, workers: int, objects: Objects) -> Iterator[Batch[Records]]:
    """By a few child processes."""
    sandboxes: queue.LifoQueue[ExtractorSandbox] = queue.LifoQueue()

    def extract(some: list[ImageMessage | InputError]) -> list[extraction.Extracted | InputError]:
        sandbox = sandboxes.get()
        try:
            return [*extraction.extract_all(sandbox, spec, some, None)]
        finally:
            sandboxes.put(sandbox)

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(workers))
        for batch in _batches(photos, objects):
            # A child takes a second to start, which a few photos do not repay.
            while sandboxes.qsize() < (workers if len(batch) == _PHOTOS_A_BATCH else 1):
                sandboxes.put(stack.enter_context(open_sandbox(spec)))
            asked = [(id, one) for id, one, _ in batch if not isinstance(one, Refusal)]
            calls = ([one for _, one in asked[at : at + _PHOTOS_A_CALL]] for at in range(0, len(asked), _PHOTOS_A_CALL))
            outcomes = [*zip(asked, itertools.chain.from_iterable(pool.map(extract, calls)), strict=True)]
            refusals = [one for _, one, _ in batch if isinstance(one, Refusal)]
            refusals += [Refusal(id, str(one), id) for (id, _), one in outcomes if isinstance(one, InputError)]
            kept = [one for _, one in outcomes if not isinstance(one, InputError)]
            yield extraction.records_of(kept, spec), refusals, batch[-1][2]


def _batches(
    photos: Iterable[Listed], objects: Objects
) -> Iterator[list[tuple[str, ImageMessage | InputError | Refusal, float | None]]]:
    """Each photo with its id, and with its object's bytes."""
    photos, same = itertools.tee(photos)
    batch, size = [], 0
    for fetched in extraction.with_objects(objects, (photo for photo, _ in same)):
        photo, done = next(photos)
        batch.append((photo.id or "", fetched, done))
        size += len(getattr(fetched, "image", None) or b"")
        if len(batch) == _PHOTOS_A_BATCH or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def messages(photos: Iterable[Listed], objects: Objects) -> Iterator[Batch[list[tuple[str, bytes]]]]:
    """(id, bytes) for the `images` topic. The job fetches objects itself, but may not see this machine's files."""
    for photo, done in photos:
        if isinstance(photo, Refusal):
            yield [], [photo], done
            continue
        try:
            if photo.path and is_url(photo.path):
                objects.check(photo.path)
            yield [(photo.id, frame_image_message(with_content(photo)))], [], done
        except InputError as error:
            yield [], [Refusal(photo.id, str(error), photo.id)], done


def with_content(photo: ImageMessage) -> ImageMessage:
    if not photo.path or is_url(photo.path):
        return photo
    origin, path = origin_of(Path(photo.path), photo.id), Path(photo.path)
    with contextlib.suppress(OSError):  # the read says why
        if (size := path.stat().st_size) > _LARGEST_ON_A_TOPIC:
            advice = "save a smaller copy, or send its `path` to the images topic"
            raise InputError(f"it has {size:,} bytes, and Kafka carries {_LARGEST_ON_A_TOPIC:,}; {advice}")
    source = photo.path.encode(errors="replace").decode()
    return replace(
        photo, image=read_image_file(path), path=None, origin=origin, source=None if source == photo.id else source
    )
