"""From images to records, as plain functions: the `extract` job calls them, and so does a small `add`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.extract.attachments import attachment_of
from mediastorm.features.extractors import Features
from mediastorm.features.sandbox import ExtractorSandbox
from mediastorm.index.derived import encode_derived
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.storage.refusals import Refused
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.images.origins import origin_of
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.io.objects import NoSuchObjectError, Objects, ahead, is_url
from mediastorm.limits import MAX_IMAGE_FILE_BYTES
from mediastorm.records.arrays import from_numpy, from_utf8
from mediastorm.records.block import COLUMNS, Records, concat_points
from mediastorm.records.fingerprints import KEYPOINTS, fingerprint
from mediastorm.records.origins import UPLOADED, Origin
from mediastorm.records.parsing.fields import check_version
from mediastorm.records.parsing.images import ImageMessage
from mediastorm.records.parsing.updates import check_update
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import stamped

_GROUP_BYTES = 8 * 2**20  # of images that go to the sandbox together
_GROUP_IMAGES = 64

T = TypeVar("T")


@dataclass(frozen=True)
class Extracted:
    """One image's record. A delete has no features. Nor has an update, whose `tags` are its change."""

    id: str
    tags: str | None
    version: int
    fingerprint: int = 0
    features: Features | None = None
    origin: Origin = UPLOADED
    source: str | None = None
    etag: str | None = None

    @property
    def is_delete(self) -> bool:
        return self.features is None and self.tags is None

    @property
    def has_keypoints(self) -> bool:
        return bool(self.features and self.features.reference)

    @property
    def nbytes(self) -> int:
        return self.features.vectors.nbytes + sum(map(len, _parts(self.features).values())) if self.features else 0


_Read = tuple[Extracted | InputError, bytes | None]  # a record that lacks its features, and the image for them


def extract(sandbox: ExtractorSandbox, spec: Spec, message: ImageMessage, folders: Sequence[str] | None) -> Extracted:
    """Raises InputError for an image that is refused."""
    (found,) = extract_all(sandbox, spec, [message], folders)
    if isinstance(found, InputError):
        raise found
    return found


def extract_all(
    sandbox: ExtractorSandbox, spec: Spec, messages: Iterable[ImageMessage | InputError], folders: Sequence[str] | None
) -> Iterator[Extracted | InputError]:
    """For each message its record, or why it is refused. A `path` must lie in one of `folders`, unless that is None."""
    group, size = [], 0
    for message in messages:
        group.append(read := (message, None) if isinstance(message, InputError) else _read(message, spec, folders))
        size += len(read[1] or b"")
        if size >= _GROUP_BYTES or len(group) == _GROUP_IMAGES:
            yield from _with_features(sandbox, group)
            group, size = [], 0
    yield from _with_features(sandbox, group)


def with_objects(objects: Objects, messages: Iterable[ImageMessage | T]) -> Iterator[ImageMessage | InputError | T]:
    """Those that name an object get its bytes. Many are fetched at once, and while earlier ones are extracted."""

    def fetch(message: ImageMessage | T) -> ImageMessage | InputError | T:
        if not isinstance(message, ImageMessage) or not message.path or not is_url(message.path):
            return message
        try:
            image, etag = objects.read(message.path, MAX_IMAGE_FILE_BYTES)
        except InputError as error:
            return replace(message, path=None) if message.delete and isinstance(error, NoSuchObjectError) else error
        # S3's events can come in any order, so what the bucket holds now decides.
        return replace(message, image=image, path=None, source=message.path, etag=etag, delete=False)

    return ahead(fetch, messages, lambda one: len(getattr(one, "image", None) or b""))


def _read(message: ImageMessage, spec: Spec, folders: Sequence[str] | None) -> _Read:
    try:
        with blaming_the_message:
            if message.update is not None:
                return Extracted(message.id, check_update(message.update, spec)[1].encode().decode(), 0), None
            version, path = check_version(message.version, spec), message.path
            if message.delete:
                return Extracted(message.id, None, version), None
            image = message.image if message.image is not None else read_image_file(allowed_path(path or "", folders))
            origin = origin_of(Path(path), message.id) if path else message.origin
            source = (path or message.source or "").encode(errors="replace").decode()
            record = Extracted(message.id, message.tags, version, fingerprint(image), None, origin)
            return replace(record, source=source if source != message.id else None, etag=message.etag), image
    except InputError as error:
        return error, None


def _with_features(sandbox: ExtractorSandbox, group: list[_Read]) -> Iterator[Extracted | InputError]:
    found = iter(sandbox.extract([image for _, image in group if image is not None]))
    for record, image in group:
        if isinstance(record, InputError) or image is None:
            yield record
        else:
            yield features if isinstance(features := next(found), InputError) else replace(record, features=features)


def allowed_path(path: str, folders: Sequence[str] | None) -> Path:
    # Links are resolved first, so that none leads out of an allowed folder.
    real = Path(os.path.realpath(path))
    if folders is None or (os.path.isabs(path) and any(real.is_relative_to(os.path.realpath(one)) for one in folders)):
        return real
    raise InputError(
        "its path is not in a folder that the setting image_folders allows; add it there, or send the bytes"
    )


def records_of(extracted: Sequence[Extracted], spec: Spec) -> Records:
    found = [one.features for one in extracted if one.features]
    counts = [len(one.features.vectors) if one.features else 0 for one in extracted]
    columns = [
        from_utf8([one.id.encode() for one in extracted]),
        from_numpy(np.array([one.version for one in extracted], np.int64)),
        from_numpy(np.arange(len(extracted), dtype=np.uint32)),
        from_numpy(np.array([one.is_delete for one in extracted], bool)),
        from_numpy(np.array(counts, np.uint32)),
        from_utf8([one.tags.encode() if one.tags else None for one in extracted]),
        from_numpy(np.array([one.fingerprint | KEYPOINTS * one.has_keypoints for one in extracted], np.int64)),
    ]
    table = pa.RecordBatch.from_arrays(columns, [*COLUMNS.names, "fingerprint"])
    vectors = np.concatenate([np.empty((0, spec.dim), spec.dtype), *(one.vectors for one in found)], dtype=spec.dtype)
    return Records(table, vectors, concat_points(found), from_utf8(list(map(_attachment, extracted))).view(pa.binary()))


def _parts(features: Features) -> dict[str, bytes]:
    parts = {"thumbnail": features.thumbnail} if features.thumbnail else {}
    return parts | (features.reference._asdict() if features.reference else {})


def _attachment(record: Extracted) -> bytes:
    if not record.features:
        return b""
    known = {"source": record.source, "etag": record.etag, "pixels": record.features.pixels}
    return attachment_of(_parts(record.features), record.origin, known)


def pack(messages: StampedMessages, outcomes: Sequence[Extracted | Refused | None], spec: Spec) -> bytes:
    """What became of these messages of `images`, as one message for the `records` topic."""
    kept = np.flatnonzero([isinstance(outcome, Extracted) for outcome in outcomes])
    records = stamped(records_of([one for one in outcomes if isinstance(one, Extracted)], spec), messages.stamps(kept))
    spans, witnesses = messages.coverage()
    return encode_derived(records, spans, [one for one in outcomes if isinstance(one, Refused)], spec, witnesses)
