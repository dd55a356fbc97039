"""From images to records, as plain functions: the `extract` job calls them, and so does a small `add`."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from mediastorm.errors import InputError
from mediastorm.features.extractors import Features
from mediastorm.features.sandbox import ExtractorSandbox
from mediastorm.index.derived import encode_derived
from mediastorm.index.storage import rows
from mediastorm.index.storage.refusals import Refused
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.images.origins import origin_of
from mediastorm.records.arrays import from_numpy, from_utf8
from mediastorm.records.block import COLUMNS, Records, concat_points
from mediastorm.records.origins import UPLOADED, Origin
from mediastorm.records.parsing.fields import check_version
from mediastorm.records.parsing.images import ImageMessage
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import Stamp, stamped
from mediastorm.records.watermarks import Spans, Witnesses, joined, thinned


@dataclass(frozen=True)
class Extracted:
    """One image's record. A delete has no features."""

    id: str
    tags: str | None
    version: int
    fingerprint: int = 0
    features: Features | None = None
    origin: Origin = UPLOADED


@dataclass(frozen=True)
class ImageOutcome:
    """What became of one message of `images`: it passes from EXTRACT to PACK, and waits in Flink's state."""

    stamp: Stamp
    first: int  # the first offset that it accounts for
    extracted: Extracted | None
    refused: list[Refused] = field(default_factory=list)

    def to_bytes(self) -> bytes:
        header = {"stamp": list(self.stamp), "first": self.first, "refused": self.refused}
        if not (record := self.extracted):
            return rows.frame(header, [])
        header["record"] = [record.id, record.tags, record.version, record.fingerprint]
        header["origin"] = list(record.origin)
        if not (found := record.features):
            return rows.frame(header, [])
        return rows.frame(
            header, [found.vectors, b"" if found.points is None else found.points, found.thumbnail or b""]
        )

    @classmethod
    def from_bytes(cls, value: bytes, spec: Spec) -> "ImageOutcome":
        header, parts = rows.unframe(value)
        features = None
        if parts:
            points = np.frombuffer(parts[1], "<f4").reshape(-1, 4) if len(parts[1]) else None
            features = Features(np.frombuffer(parts[0], spec.dtype).reshape(-1, spec.dim), points, bytes(parts[2]))
        record, origin = header.get("record"), Origin(*header.get("origin", UPLOADED))
        refused = [Refused.from_json(one) for one in header["refused"]]
        return cls(
            Stamp(*header["stamp"]),
            header["first"],
            record and replace(Extracted(*record), features=features, origin=origin),
            refused,
        )


def fingerprint(image: bytes) -> int:
    """Tells whether a file has changed since it was added, and finds those with the same bytes."""
    return len(image) << 32 | crc32c(image)


def extract(sandbox: ExtractorSandbox, spec: Spec, message: ImageMessage, folders: Sequence[str] | None) -> Extracted:
    """Raises InputError for an image that is refused. A `path` must lie in one of `folders`, unless that is None."""
    version = check_version(message.version, spec)
    if message.delete:
        return Extracted(message.id, None, version)
    image = message.image if message.image is not None else read_image_file(allowed_path(message.path or "", folders))
    (features,) = sandbox.extract([image])
    if isinstance(features, InputError):
        raise features
    origin = origin_of(Path(message.path), message.id) if message.path else message.origin
    return Extracted(message.id, message.tags, version, fingerprint(image), features, origin)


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
        from_numpy(np.array([one.features is None for one in extracted], bool)),
        from_numpy(np.array(counts, np.uint32)),
        from_utf8([one.tags.encode() if one.tags else None for one in extracted]),
        from_numpy(np.array([one.fingerprint for one in extracted], np.int64)),
    ]
    table = pa.RecordBatch.from_arrays(columns, [*COLUMNS.names, "fingerprint"])
    vectors = np.concatenate([np.empty((0, spec.dim), spec.dtype), *(one.vectors for one in found)], dtype=spec.dtype)
    return Records(table, vectors, concat_points(found), from_utf8(list(map(_attachment, extracted))).view(pa.binary()))


def _attachment(record: Extracted) -> bytes:
    if not record.features:
        return b""
    parts = {"thumbnail": record.features.thumbnail} if record.features.thumbnail else {}
    return rows.frame({"parts": list(parts), "origin": list(record.origin)}, list(parts.values()))


def origin_in(attachment: bytes | None) -> Origin | None:
    origin = rows.unframe(attachment)[0].get("origin") if attachment else None
    return Origin(*origin) if origin else None


def thumbnail_in(attachment: bytes | None) -> bytes | None:
    if not attachment:
        return None
    header, parts = rows.unframe(attachment)
    return bytes(parts[header["parts"].index("thumbnail")]) if "thumbnail" in header["parts"] else None


def pack(outcomes: Sequence[ImageOutcome], spec: Spec) -> bytes:
    """One message for the `records` topic."""
    spans: dict[str, Spans] = defaultdict(list)
    seen: dict[str, Witnesses] = defaultdict(list)
    for outcome in outcomes:
        stream = f"{outcome.stamp.epoch}:{outcome.stamp.partition}"
        spans[stream].append([outcome.first, int(outcome.stamp.offset)])
        seen[stream].append([int(outcome.stamp.offset), int(outcome.stamp.time)])
    stamps = np.array([outcome.stamp for outcome in outcomes if outcome.extracted], np.int64).reshape(-1, 4)
    records = stamped(records_of([one.extracted for one in outcomes if one.extracted], spec), Stamp(*stamps.T))
    refused = [one for outcome in outcomes for one in outcome.refused]
    witnesses = {stream: thinned(held) for stream, held in seen.items()}
    return encode_derived(records, {stream: joined(held) for stream, held in spans.items()}, refused, spec, witnesses)
