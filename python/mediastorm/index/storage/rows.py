"""The keys of all stored rows, and the envelope around every value. docs/design.md describes the format."""

import struct
from collections.abc import Sequence
from typing import Any

import orjson
from crc32c import crc32c

from mediastorm.errors import DamagedError, MediastormError

FORMAT = 2  # a manifest says so, which stops an older release from reading or changing its collection
_PLAIN_FORMAT = 1  # of all other values, which have not changed
SALTS = "0123456789abcdef"  # segment rows start with one of these, which spreads them over HBase's regions
NAMES = "name/"

_ENVELOPE = struct.Struct("<BI")  # format, CRC-32C of the key and the content


def name_key(name: str) -> str:
    return NAMES + name


def manifest_key(uid: str) -> str:
    return f"meta/{uid}/manifest"


def codebook_key(uid: str, codebook: str) -> str:
    return f"meta/{uid}/codebook/{codebook}"


def refusals_prefix(uid: str) -> str:
    return f"meta/{uid}/refused/"


def marks_prefix(uid: str) -> str:
    return f"meta/{uid}/distinct/"


def blocked_prefix(uid: str) -> str:
    return f"meta/{uid}/blocked/"


def segments_prefix(uid: str, salt: str) -> str:
    return f"{salt}/{uid}/run/"


def chunk_key(uid: str, segment: str, chunk: int) -> str:
    return f"{segments_prefix(uid, segment[-1])}{segment}/{chunk:05}"


def pivots_key(uid: str, pivots: str) -> str:
    return f"meta/{uid}/pivots/{pivots}"


def loads_prefix(uid: str) -> str:
    return f"meta/{uid}/load/"


def tables_prefix(uid: str, salt: str) -> str:
    return f"{salt}/{uid}/table/"


def table_prefix(uid: str, segment: str) -> str:
    return f"{tables_prefix(uid, segment[-1])}{segment}/"


def prefixes(uid: str) -> list[str]:
    """Between them these hold every row of a collection but its name."""
    return [f"{start}/{uid}/" for start in ("meta", *SALTS)]


def seal(key: str, content: bytes | memoryview, format: int = _PLAIN_FORMAT) -> bytes:
    return _ENVELOPE.pack(format, crc32c(content, crc32c(key.encode()))) + content


def unseal(key: str, value: bytes | None) -> memoryview:
    advice = "restore the collection from a backup, or add its records again under a new name"
    if value is None:
        raise DamagedError(f"the stored row {key} is missing; {advice}")
    content = memoryview(value)[_ENVELOPE.size :]
    if len(value) < _ENVELOPE.size or _ENVELOPE.unpack_from(value)[1] != crc32c(content, crc32c(key.encode())):
        raise DamagedError(f"the stored row {key} is damaged: it fails its checksum; {advice}")
    if not 1 <= value[0] <= FORMAT:
        raise DamagedError(f"the stored row {key} has format {value[0]}, and this is {FORMAT}; upgrade mediastorm")
    return content


def seal_json(key: str, value: object) -> bytes:
    return seal(key, orjson.dumps(value))


def unseal_json(key: str, value: bytes | None) -> Any:
    return orjson.loads(unseal(key, value))


def frame(header: dict, parts: Sequence[Any]) -> bytes:
    """A JSON header and some buffers as one value."""
    views = [memoryview(part).cast("B") if len(part) else b"" for part in parts]
    text = orjson.dumps([header, [len(view) for view in views]])
    return b"".join([_ENVELOPE.pack(_PLAIN_FORMAT, len(text)), text, *views])


def unframe(value: bytes | memoryview) -> tuple[dict, list[memoryview]]:
    format, length = _ENVELOPE.unpack_from(value)
    if format != _PLAIN_FORMAT:
        raise MediastormError(f"saved state has format {format}, and this is {_PLAIN_FORMAT}; upgrade mediastorm")
    view, start = memoryview(value), _ENVELOPE.size + length
    header, sizes = orjson.loads(view[_ENVELOPE.size : start])
    parts = []
    for size in sizes:
        parts.append(view[start : start + size])
        start += size
    return header, parts
