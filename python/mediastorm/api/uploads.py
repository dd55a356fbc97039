"""Writes and searches whose input is untrusted bytes: a message of records, or one image."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mediastorm.api import duplicates
from mediastorm.api.collection import Collection
from mediastorm.api.writers import Batch, Write, deletes_of
from mediastorm.duplicates.algorithm.verdict import Verdict
from mediastorm.duplicates.stored_photos import Photo, check_has_thumbnails
from mediastorm.errors import InputError, UsageError
from mediastorm.extract import extraction
from mediastorm.features.extractors import Features
from mediastorm.features.sandbox import ExtractorSandbox, open_sandbox
from mediastorm.records.answers import AddReport, Refusal
from mediastorm.records.parsing.fields import check_id, check_version
from mediastorm.records.parsing.images import ImageMessage, encode_image_message
from mediastorm.records.parsing.messages import parse_message
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.search_options import SearchOptions
from mediastorm.records.spec import Spec
from mediastorm.search.photo_search import options_for_vectors, photo_results
from mediastorm.search.results import Results

_SOURCE = "HTTP request"
_MOST_DECODERS = 4


class Decoders:
    """A child process for each kind of features in use, so that a decoder's crash costs one image."""

    def __init__(self) -> None:
        self._sandboxes: OrderedDict[str, ExtractorSandbox] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, spec: Spec) -> ExtractorSandbox:
        key = repr((spec.features, spec.thumbnails, spec.keypoints))
        with self._lock:
            sandbox = self._sandboxes.setdefault(key, open_sandbox(spec))  # its child starts when it is first used
            self._sandboxes.move_to_end(key)
            oldest = self._sandboxes.popitem(last=False)[1] if len(self._sandboxes) > _MOST_DECODERS else None
        if oldest:
            oldest.close()
        return sandbox

    def close(self) -> None:
        while self._sandboxes:
            self._sandboxes.popitem()[1].close()


def add_message(collection: Collection, message: bytes, wait: bool) -> AddReport:
    """Write whatever the `records` topic takes. The collection must exist."""
    write = Write(collection.handle)
    return _send(collection, write, (*parse_message(message, write.spec, _SOURCE), 1), wait)


def delete(collection: Collection, ids: Sequence[str], version: int | None, wait: bool) -> AddReport:
    write = Write(collection.handle)
    with rejecting("the delete"):
        check_version(version, write.spec)
        deletes = deletes_of(collection.handle, [check_id(id).decode() for id in ids], version)
    return _send(collection, write, (*check_objects(deletes, write.spec, lambda _: _SOURCE), 1), wait)


def add_image(collection: Collection, decoders: Decoders, image: ImageMessage, wait: bool) -> AddReport:
    write = Write(collection.handle)
    _require_photos(collection.name, write.spec)
    with rejecting("the image"):
        check_id(image.id)
        check_version(image.version, write.spec)
    if not collection.handle.settings.embedded:
        # Never the bare bytes: the job would take an upload that is JSON for a message, with a path or a delete.
        write.through_kafka([([(image.id, encode_image_message(image))], [], 1)], wait, "images")
        return write.report
    try:
        extracted = extraction.extract(decoders.of(write.spec), write.spec, image, ())
    except InputError as error:
        return _send(collection, write, ([], [Refusal(_SOURCE, str(error), image.id)], 1), wait)
    return _send(collection, write, (extraction.records_of([extracted], write.spec), [], 1), wait)


def search_image(collection: Collection, decoders: Decoders, image: bytes, options: SearchOptions) -> Results:
    return search_vectors_of_one(collection, _features(collection, decoders, image).vectors, options)


def search_vectors_of_one(
    collection: Collection, vectors: np.ndarray, options: SearchOptions, refresh: bool = True
) -> Results:
    """The hits for one photo or record. Of a photo's many vectors each has a vote; else the nearest counts."""
    spec = collection.handle.read(lambda opened: opened.stored.spec)
    asked: dict[str, Any] = vars(options_for_vectors(spec, options))
    return photo_results(spec, collection.search(vectors.astype(np.float32), **asked, refresh=refresh), options)


def verify_image(collection: Collection, decoders: Decoders, image: bytes, where: str | None = None) -> Verdict:
    check_has_thumbnails(collection.handle.current().stored)
    features = _features(collection, decoders, image)
    return duplicates.check_photo(collection, Photo.of(None, features, image), where).verdict


def _features(collection: Collection, decoders: Decoders, image: bytes) -> Features:
    spec = collection.spec
    _require_photos(collection.name, spec)
    (features,) = decoders.of(spec).extract([image])
    if isinstance(features, InputError):
        raise InputError(f"the image cannot be read: {features}")
    return features


def _require_photos(name: str, spec: Spec) -> None:
    if not spec.of_photos:
        raise UsageError(f"{name} holds {spec.contents}, not photos; send those, or create a collection with features")


def _send(collection: Collection, write: Write, batch: Batch, wait: bool) -> AddReport:
    if collection.handle.settings.embedded:
        with collection.handle.writing:
            write.in_process([batch])
    else:  # Kafka orders these, so that they can wait side by side
        write.through_kafka([batch], wait and bool(len(batch[0])))
    return write.report


@contextlib.contextmanager
def rejecting(what: str) -> Iterator[None]:
    """Bad input in here fails the whole request, and is not stored as a refusal."""
    try:
        yield
    except InputError as error:
        raise UsageError(f"{what} was not written: {error}") from None
