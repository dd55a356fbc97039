"""Which format some bytes are in, and reading a file that should be an image."""

import os
import re
import stat
from pathlib import Path

from mediastorm.errors import InputError
from mediastorm.limits import MAX_IMAGE_FILE_BYTES

HEAD_BYTES = 512

_SUPPORTED = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "AVIF": rb"....ftyp(avi[fs]|(mif[12]|msf1|miaf)....(....){0,8}avi[fs])",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cxms]|mif[12]|msf1)",
}
_UNSUPPORTED = {
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a JPEG 2000 image": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "a Photoshop file": rb"8BPS",
    "an OpenEXR image": rb"v/1\x01",
    "a Netpbm image": rb"P[1-6]\s+[\d#]",
    "a camera's raw file": rb"....ftypcrx |FUJIFILMCCD-RAW|IIRO|IIU\0",
    "an SVG drawing": rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg",
    "a PDF document": rb"%PDF-",
    "a video or sound file": rb"....ftyp|RIFF....(AVI |WAVE)|\x1aE\xdf\xa3",
}
_SIGNATURES = [(name, re.compile(start, re.DOTALL)) for name, start in (_SUPPORTED | _UNSUPPORTED).items()]
_CHOICES = ", ".join(_SUPPORTED)


def _kind(data: bytes) -> str | None:
    return next((name for name, start in _SIGNATURES if start.match(data, 0, HEAD_BYTES)), None)


def is_image(head: bytes) -> bool:
    """Whether these first bytes of a file are those of a supported format."""
    return _kind(head) in _SUPPORTED


def image_format(data: bytes) -> str:
    """The name of the supported format that the data begins like, or an InputError that says what it is instead."""
    if not data:
        raise InputError("it is empty (0 bytes); copy or send the image again")
    kind = _kind(data)
    if kind is None:
        raise InputError(f"it is not an image in a supported format: it begins {data[:12]!r}; give one of {_CHOICES}")
    if kind not in _SUPPORTED:
        raise InputError(f"it is {kind}, which is not supported; give one of {_CHOICES}")
    return kind


def read_image_file(path: Path) -> bytes:
    """The bytes of an image file. One that is no image, or too large, is refused before it is read whole."""
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise InputError("it is a pipe or a device; give an ordinary file")
            image_format(os.pread(file.fileno(), HEAD_BYTES, 0))
            if status.st_size > MAX_IMAGE_FILE_BYTES:
                raise InputError(
                    f"it has {status.st_size:,} bytes, and the limit is {MAX_IMAGE_FILE_BYTES:,}; save a smaller copy"
                )
            return file.readall()
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from None
