"""What is known of photos' originals, and which of a group of copies to keep."""

from collections.abc import Sequence
from typing import NamedTuple

from mediastorm.api.handle import CollectionLike
from mediastorm.duplicates.stored_photos import StoredPhotos, fingerprint_at
from mediastorm.extract.attachments import origin_in, pixels_in, source_in
from mediastorm.index.storage.mirror import Mirror
from mediastorm.records.fingerprints import file_size
from mediastorm.records.origins import UPLOADED


class Original(NamedTuple):
    pixels: list[int] | None  # its width and height, unless an earlier release added it
    bytes: int
    time: float  # when its file was last changed, or else when it was added
    file: str | None  # its path or URL. An upload has none, whatever its id looks like


def originals(collection: CollectionLike, ids: Sequence[str]) -> dict[str, Original]:
    def read(mirror: Mirror) -> dict[str, Original]:
        photos, found = StoredPhotos(mirror), {}
        for id, place in photos.places(ids).items():
            attachment, added = photos.attachment(place), place[0].table["time"][place[1]].as_py()
            origin, (source, etag) = origin_in(attachment), source_in(id, attachment)
            is_file = origin != UPLOADED if origin else photos.file(id, place).here is not None
            time = origin.modified_ns / 1e9 if origin and is_file else added / 1000
            size = int(file_size(fingerprint_at(place)))
            found[id] = Original(pixels_in(attachment), size, time, source if is_file or etag else None)
        return found

    return collection.handle.read_aside(read)


def best_first(group: Sequence[str], known: dict[str, Original]) -> list[str]:
    """A file before an upload, which may have no other home; then the most pixels, the most bytes, and the oldest."""

    def rank(id: str) -> tuple[bool, int, int, float]:
        one = known[id]
        width, height = one.pixels if all_have_pixels and one.pixels else (0, 0)
        return one.file is None, -width * height, -one.bytes, one.time

    present = [id for id in group if id in known]
    all_have_pixels = all(known[id].pixels for id in present)
    return sorted(present, key=rank)
