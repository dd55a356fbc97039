"""What a collection's stored bytes are spent on."""

from collections import Counter

from mediastorm.index.storage.manifest import AnyInfo, PagedInfo
from mediastorm.index.storage.mirror import Mirror
from mediastorm.records.fingerprints import has_keypoints

PARTS = ("live_bytes", "dead_bytes", "index_bytes", "thumbnail_bytes")


def byte_counts(mirror: Mirror) -> dict[str, int]:
    """They add up to the segments' size. A segment's dead records count as large as its average one."""
    mirror.resolve()
    counts = Counter[str]()
    for segment in mirror.segments.values():
        info, (index, thumbnails) = segment.info, _index_and_thumbnails(segment.info)
        data = max(0, info.size - index - thumbnails)
        for part, size in (("live_bytes", data), ("index_bytes", index), ("thumbnail_bytes", thumbnails)):
            counts[part] += size * segment.live_count // max(1, info.records)
    counts["dead_bytes"] = max(0, mirror.manifest.size - counts.total())
    return {part: counts[part] for part in PARTS}


def _index_and_thumbnails(info: AnyInfo) -> tuple[int, int]:
    if isinstance(info, PagedInfo):  # without a section of vectors, the codes are the vectors
        index = ("directory", "fences", "positions", "owners", *["codes"] * ("vectors" in info.sizes))
        return sum(info.sizes.get(name, 0) for name in index), info.sizes.get("attachment", 0)
    sizes = {
        name: stop - start
        for name in ("sketch", "positions", "directory", "attachments")
        for start, stop in [info.span(name)]
    }
    return sizes["sketch"] + sizes["positions"] + sizes["directory"], sizes["attachments"]


def count_with_keypoints(mirror: Mirror) -> int:
    segments = mirror.segments.values() if mirror.stored.spec.keypoints else ()
    return sum(int((segment.live & has_keypoints(segment.fetched.column("fingerprint"))).sum()) for segment in segments)
