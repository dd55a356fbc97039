"""The messages of the `frames` topic."""

import base64
from dataclasses import dataclass

import numpy as np
import orjson
import simplejpeg

from mediastorm.errors import InputError
from mediastorm.io.images.decoder import REDUCTION, Picture, decode
from mediastorm.io.images.formats import image_format
from mediastorm.limits import MAX_ID_BYTES
from mediastorm.records.parsing.json_text import parse_json

MAX_FRAME_PIXELS = 4096 * 2304  # more would take so long to decode that it held up other frames

_QUALITY = 90


@dataclass(frozen=True)
class FrameMessage:
    stream: str
    number: int
    time: float | None
    image: bytes | str  # text is still in base64: a frame that is dropped is never decoded


def encode_frame(stream: str, number: int, time: float, rgb: np.ndarray) -> bytes:
    image = simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), _QUALITY, colorsubsampling="420")
    return orjson.dumps({"stream": stream, "frame": number, "time": time, "image": base64.b64encode(image).decode()})


def parse_frame(payload: bytes | None, key: bytes | None, offset: int) -> FrameMessage:
    """JSON, or an image's bytes with the stream as the message's key. Raises InputError."""
    stream = (key or b"").decode(errors="replace")
    if not (payload or b"")[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return FrameMessage(check_stream(stream), offset, None, payload or b"")
    found = parse_json(payload or b"")
    if not isinstance(found, dict):
        raise InputError(str(found))
    number, time, image = found.get("frame", offset), found.get("time"), found.get("image")
    if type(number) is not int or not 0 <= number < 2**53:
        raise InputError(f"its frame is {number!r:.40}; give a whole number that rises from 0")
    if time is not None and not (type(time) in (int, float) and abs(time) < 1e11):
        raise InputError(f"its time is {time!r:.40}; give a number of seconds, not milliseconds or a date")
    if not isinstance(image, str):
        raise InputError("it has no image; give a JPEG or PNG in base64")
    return FrameMessage(check_stream(found.get("stream", stream)), number, time, image)


def check_stream(stream: object) -> str:
    text = str(stream) if type(stream) is int else stream
    if not isinstance(text, str) or len(data := text.encode(errors="replace")) > MAX_ID_BYTES:
        raise InputError(f"its stream is {stream!r:.40}; give text of at most {MAX_ID_BYTES} bytes")
    return data.decode()


def decode_frame(image: bytes | str) -> Picture:
    """Reduced to a megapixel or less. Raises InputError."""
    try:
        data = base64.b64decode(image) if isinstance(image, str) else image
    except ValueError:
        raise InputError("its image is not base64; encode the bytes of a JPEG or PNG") from None
    kind = image_format(data)
    if kind not in ("JPEG", "PNG"):
        raise InputError(f"its image is {kind}; send frames as JPEG or PNG")
    rows, cols = _size(data, kind)
    if rows * cols > MAX_FRAME_PIXELS:
        raise InputError(f"it is {cols:,} x {rows:,} pixels, and a frame may have as many as 4096 x 2304; reduce it")
    return decode(data, REDUCTION)


def _size(data: bytes, kind: str) -> tuple[int, int]:
    if kind == "PNG":
        return int.from_bytes(data[20:24]), int.from_bytes(data[16:20])
    try:
        return simplejpeg.decode_jpeg_header(data, strict=False)[:2]
    except (ValueError, KeyError):
        raise InputError("the JPEG's header is truncated or damaged; send the frame again") from None
