"""The one decoder: the bytes of an image in any supported format -> upright, opaque, 8-bit RGB."""

import contextlib
import io
import re
import struct
from dataclasses import dataclass

import cv2
import numpy as np
import pillow_heif
import simplejpeg
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from mediastorm.errors import InputError, UsageError
from mediastorm.io.images.colour import eight_bit, mend_png_transparency, opaque_rgb
from mediastorm.io.images.formats import image_format
from mediastorm.io.images.jpeg_end import with_end_marker
from mediastorm.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE

# A rule halves both sides until at most this many pixels are left. Collections record its name, and descriptors depend
# on the pixels that it gives, so a change of any kind is a new rule.
REDUCTION = "halve-to-1mp-v1"
REDUCTIONS = {REDUCTION: 2**20}

_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "AVIF": AvifImagePlugin.AvifImageFile,
    "HEIC": pillow_heif.HeifImageFile,
}
_LARGEST_JPEG_STEP = 8
_SENSOR_MOSAIC = 32803
_JPEG_METADATA, _JPEG_PIXELS = 0xFFE1, 0xFFDA
_JPEG_DATA_LOST = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_HEIF_SIZE_BOX = re.compile(rb"\0\0\0\x14ispe\0\0\0\0(.{8})", re.DOTALL)
_UNSUPPORTED_KIND = re.compile("cannot handle|unsupported|not supported", re.IGNORECASE)
# EXIF orientation -> (swap rows and columns, then OpenCV's code for a flip)
_TURNS = {2: (False, 1), 3: (False, -1), 4: (False, 0), 5: (True, None), 6: (True, 1), 7: (True, -1), 8: (True, 0)}

# Pillow has these limits only as globals. Its own would refuse pictures within ours, and PNGs with long edit histories.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)


@dataclass(frozen=True)
class Picture:
    rgb: np.ndarray  # (rows, cols, 3) uint8; perhaps read-only
    step: int = 1  # how many of the original's pixels lie along one side of one of these
    sides: tuple[int, int] | None = None  # of the original, as it is stored

    @property
    def pixels(self) -> tuple[int, int]:
        """The upright original's width and height."""
        rows, cols = self.rgb.shape[:2]
        shorter, longer = sorted(self.sides or (cols, rows))
        return (longer, shorter) if cols >= rows else (shorter, longer)


def decode(data: bytes, reduction: str | None = None) -> Picture:
    """The first frame of an image: in full, or reduced by the named rule if it is large.

    An InputError gives the reason for a refusal. The caller knows the image's name, and adds it.
    """
    if reduction is not None and reduction not in REDUCTIONS:
        raise UsageError(f"there is no reduction rule {reduction!r}; this release has {', '.join(REDUCTIONS)}")
    most_pixels = REDUCTIONS[reduction] if reduction else MAX_IMAGE_PIXELS
    kind = image_format(data)
    try:
        return (kind == "JPEG" and _decode_plain_jpeg(data, most_pixels)) or _decode_any(data, kind, most_pixels)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large("its header states too many pixels") from None
    except MemoryError:
        raise InputError("there is not enough memory to decode it; save a smaller copy") from None
    except Exception as error:  # Pillow and its libraries report bad data as almost any kind of exception.
        detail = " ".join(str(error).split()) or type(error).__name__
        if kind == "TIFF" and _is_raw(data):
            raise InputError("it is a camera's raw file, which is not supported; develop it into a JPEG") from None
        if _UNSUPPORTED_KIND.search(detail):
            raise InputError(f"this kind of {kind} is not supported ({detail}); save it as 8-bit JPEG or PNG") from None
        if detail == "unknown pixel mode":  # Pillow says so too of a TIFF whose tags are cut off.
            raise InputError(
                f"the {kind} is truncated, or its kind of pixel is not supported; export it again"
            ) from None
        raise _damaged(kind, detail) from None


def _decode_plain_jpeg(data: bytes, most_pixels: int, mends: bool = True) -> Picture | None:
    """The fast way, which nearly all JPEGs take. None leaves CMYK files and those with quirks to Pillow."""
    try:
        rows, cols, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    step = _step(cols, rows, most_pixels)
    if colours in ("CMYK", "YCCK"):
        return None
    early = min(step, _LARGEST_JPEG_STEP)
    least = {"min_height": -(-rows // early), "min_width": -(-cols // early)} if early > 1 else {}
    try:
        rgb = simplejpeg.decode_jpeg(data, strict=True, **least)
    except ValueError as error:
        if mends and "end of JPEG file" in str(error) and (ended := with_end_marker(data)):
            return _decode_plain_jpeg(ended, most_pixels, False) or _decode_any(ended, "JPEG", most_pixels)
        if _JPEG_DATA_LOST.search(str(error)):
            raise _damaged("JPEG", str(error)) from None
        return None
    if step > early:
        rgb = np.asarray(Image.fromarray(rgb).reduce(step // early))
    if _may_have_metadata(data):
        with contextlib.suppress(Exception):  # Pillow gives up on some metadata, and the pixels are sound.
            rgb = _upright(rgb, _READERS["JPEG"](io.BytesIO(data)))
    return Picture(rgb, step, (cols, rows))


def _may_have_metadata(jpeg: bytes) -> bool:
    """Steps over the segments before the pixels, as a search of the whole file would cost 5% of its decoding."""
    at = 2
    while at + 4 <= len(jpeg):
        marker, size = struct.unpack_from(">HH", jpeg, at)
        if marker in (_JPEG_METADATA, _JPEG_PIXELS) or not 0xFFC0 <= marker < 0xFFFF:
            return marker != _JPEG_PIXELS
        at += 2 + size
    return True


def _decode_any(data: bytes, kind: str, most_pixels: int) -> Picture:
    if kind in ("AVIF", "HEIC"):
        # Their libraries refuse a huge picture too, but in the words that they use for a damaged one.
        for size in _HEIF_SIZE_BOX.findall(data, 0, 2**16):
            _check_size(*struct.unpack(">II", size))
        if missing := _missing_box_bytes(data):
            raise _damaged(kind, f"its last {missing:,} bytes are missing")
    image = _READERS[kind](io.BytesIO(data))
    cols, rows = image.size
    step = left = _step(cols, rows, most_pixels)
    if kind == "JPEG" and step > 1:
        early = min(step, _LARGEST_JPEG_STEP)
        image.draft(None, (max(1, cols // early), max(1, rows // early)))
        left = step // round(max(cols, rows) / max(image.size))
    elif kind == "PNG" and image.tile:
        mend_png_transparency(image, str(image.tile[0].args))
    image.load()
    plain = eight_bit(image)
    return Picture(_upright(opaque_rgb(plain.reduce(left) if left > 1 else plain), image), step, (cols, rows))


def _is_raw(tiff: bytes) -> bool:
    tags = Image.Exif()
    with contextlib.suppress(Exception):  # then it is only damaged
        tags.load(tiff)
    return ExifTags.Base.DNGVersion in tags or tags.get(ExifTags.Base.PhotometricInterpretation) == _SENSOR_MOSAIC


def _missing_box_bytes(data: bytes) -> int:
    """How far the picture data of a HEIC or AVIF runs past the file's end. libheif would leave those tiles blank."""
    at = 0
    while at + 16 <= len(data):
        size, name, long_size = struct.unpack_from(">I4sQ", data, at)
        size = long_size if size == 1 else size
        if size < 8:
            break
        at += size
        if name == b"mdat" and at > len(data):
            return at - len(data)
    return 0


def _step(cols: int, rows: int, most_pixels: int) -> int:
    _check_size(cols, rows)
    step = 1
    while -(-cols // step) * -(-rows // step) > most_pixels:
        step *= 2
    return step


def _check_size(cols: int, rows: int) -> None:
    if cols * rows > MAX_IMAGE_PIXELS or max(cols, rows) > MAX_IMAGE_SIDE:
        raise _too_large(f"it is {cols:,} x {rows:,} pixels")


def _upright(rgb: np.ndarray, image: Image.Image) -> np.ndarray:
    """Where a library has turned the pixels itself (TIFF, HEIC), it has also cleared the tag."""
    try:
        swap, flip = _TURNS[image.getexif()[ExifTags.Base.Orientation]]
    except Exception:  # No tag, or broken metadata, which costs the picture nothing in a viewer either.
        return rgb
    turned = cv2.transpose(rgb) if swap else rgb
    return turned if flip is None else cv2.flip(turned, flip)


def _too_large(size: str) -> InputError:
    limit = f"{MAX_IMAGE_PIXELS // 10**6} megapixels and {MAX_IMAGE_SIDE:,} pixels a side"
    return InputError(f"{size}, and the limit is {limit}; save a smaller copy")


def _damaged(kind: str, detail: str) -> InputError:
    return InputError(f"the {kind} data is truncated or damaged ({detail}); copy or export the image again")
