"""From any of Pillow's modes to opaque 8-bit RGB. No colour profile or gamma is applied."""

import cv2
import numpy as np
from PIL import Image

_PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 262, 0
_RIM = np.ones((7, 7), np.uint8)
_NEAR_WHITE, _NEAR_BLACK = 224, 32
_TOO_MUCH_LOST = 1 / 3


def mend_png_transparency(image: Image.Image, raw_mode: str) -> None:
    """Pillow scales the samples of these depths to 8 bits, but not the colour that stands for transparent."""
    key = image.info.get("transparency")
    if key is not None and raw_mode in ("L;2", "L;4"):
        top = 3 if raw_mode == "L;2" else 15
        image.info["transparency"] = key * (255 // top) if key <= top else key
    elif key is not None and raw_mode == "RGB;16B":
        image.info["transparency"] = tuple(sample >> 8 for sample in key)


def eight_bit(image: Image.Image) -> Image.Image:
    """The picture in mode L, RGB or RGBA."""
    if image.mode.startswith(("I", "F")):
        samples = np.asarray(image)
        grey = _scaled_to_bytes(samples)
        if image.mode.startswith("I;16") and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:
            grey = 255 - grey
        if "transparency" not in image.info:
            return Image.fromarray(grey)
        alpha = (samples != image.info["transparency"]) * np.uint8(255)
        return Image.fromarray(np.dstack([grey, grey, grey, alpha]))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _scaled_to_bytes(samples: np.ndarray) -> np.ndarray:
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind != "f" and low >= 0 and high < 2**16:
        # Instruments put 8, 10 or 12 bits into 16. Read as 16, their pictures would be black.
        bits = next(bits for bits in (8, 10, 12, 16) if high < 2**bits)
        return (samples >> (bits - 8)).astype(np.uint8)
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    return np.rint((samples.astype(np.float32) - low) * (255 / ((high - low) or 1))).astype(np.uint8)


def opaque_rgb(image: Image.Image) -> np.ndarray:
    """(rows, cols, 3) uint8 from a picture in mode L, RGB or RGBA."""
    if image.mode == "RGBA":
        page = Image.new("RGB", image.size, (_background(image),) * 3)
        page.paste(image, mask=image)
        image = page
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _background(image: Image.Image) -> int:
    """White, unless much of the drawing's rim would vanish on it. Then black, or grey if it would vanish on both."""
    alpha = np.asarray(image.getchannel("A"))
    rim = cv2.erode(alpha, _RIM) < 255
    ink = np.bincount(np.asarray(image.convert("L"))[rim], alpha[rim], 256)
    if ink[_NEAR_WHITE:].sum() <= _TOO_MUCH_LOST * ink.sum():
        return 255
    return 0 if ink[:_NEAR_BLACK].sum() <= _TOO_MUCH_LOST * ink.sum() else 128
