"""What is stored with a photo's record, and no search reads: small pictures, keypoints, and where it came from."""

import os
from typing import Any

from mediastorm.features.keypoints.reference import Reference
from mediastorm.index.storage import rows
from mediastorm.io.objects import is_url
from mediastorm.records.origins import Origin


def attachment_of(parts: dict[str, bytes], origin: Origin, facts: dict[str, Any]) -> bytes:
    known = {name: value for name, value in facts.items() if value}
    return rows.frame({"parts": list(parts), "origin": list(origin), **known}, list(parts.values()))


def source_in(id: str, attachment: bytes | None) -> tuple[str | None, str | None]:
    """The path or the URL of a photo's original, if it had one, and an object's ETag."""
    header = _header(attachment)
    return header.get("source") or (id if os.path.isabs(id) or is_url(id) else None), header.get("etag")


def origin_in(attachment: bytes | None) -> Origin | None:
    return Origin(*origin) if (origin := _header(attachment).get("origin")) else None


def pixels_in(attachment: bytes | None) -> list[int] | None:
    """The original's width and height."""
    return _header(attachment).get("pixels")


def thumbnail_in(attachment: bytes | None) -> bytes | None:
    return bytes(part) if (part := _parts(attachment).get("thumbnail")) else None


def reference_in(attachment: bytes | None) -> Reference | None:
    parts = _parts(attachment)
    return Reference(bytes(parts["picture"]), bytes(parts["keypoints"])) if "keypoints" in parts else None


def _header(attachment: bytes | None) -> dict[str, Any]:
    return rows.unframe(attachment)[0] if attachment else {}


def _parts(attachment: bytes | None) -> dict[str, memoryview]:
    if not attachment:
        return {}
    header, parts = rows.unframe(attachment)
    return dict(zip(header["parts"], parts, strict=True))
