"""A record's fingerprint: the size and the CRC-32C of the image that it was made from, or 0. Numbers or arrays.

One more bit says that the record has keypoints, so that nobody has to read its attachment to know.
"""

from typing import Any

from crc32c import crc32c

KEYPOINTS = 2**62


def fingerprint(image: bytes) -> int:
    """Tells whether a file has changed since it was added, and finds those with the same bytes."""
    return len(image) << 32 | crc32c(image)


def of_file(stored: Any) -> Any:
    return stored & (KEYPOINTS - 1)


def file_size(stored: Any) -> Any:
    return of_file(stored) >> 32


def has_keypoints(stored: Any) -> Any:
    return stored >= KEYPOINTS
