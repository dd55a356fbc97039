"""Small values that never change, kept and swept as a segment's rows are."""

import itertools
from collections.abc import Sequence

import pyarrow as pa

from mediastorm.index.storage import rows
from mediastorm.index.storage.manifest import Blob, new_segment_id
from mediastorm.io.stores import Store

ZSTD = pa.Codec("zstd", 1)

_CHUNK_BYTES = 512 * 1024


def write_blob(store: Store, uid: str, content: bytes, sequence: int) -> Blob:
    packed = ZSTD.compress(content, asbytes=True)
    chunks = [packed[start : start + _CHUNK_BYTES] for start in range(0, len(packed), _CHUNK_BYTES)]
    blob = Blob(new_segment_id(sequence), len(chunks), len(content))
    store.put([(key, rows.seal(key, chunk)) for key, chunk in zip(_keys(uid, blob), chunks, strict=True)])
    return blob


def read_blobs(store: Store, uid: str, blobs: Sequence[Blob]) -> list[bytes]:
    keys = [key for blob in blobs for key in _keys(uid, blob)]
    chunks = map(rows.unseal, keys, store.get(keys) if keys else [])
    return [ZSTD.decompress(b"".join(itertools.islice(chunks, one.chunks)), one.size, asbytes=True) for one in blobs]


def _keys(uid: str, blob: Blob) -> Sequence[str]:
    return [rows.chunk_key(uid, blob.id, chunk) for chunk in range(blob.chunks)]
