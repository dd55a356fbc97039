"""The edits that the benchmarks make copies with."""

import io
from collections.abc import Callable

from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps


def cropped(image: Image.Image, share: float, across: float = 0.5, down: float = 0.5) -> Image.Image:
    """Without `share` of its width and of its height. `across` and `down` say how much of that goes first."""
    width, height = image.size
    left, top = round(width * share * across), round(height * share * down)
    return image.crop((left, top, left + round(width * (1 - share)), top + round(height * (1 - share))))


def captioned(image: Image.Image) -> Image.Image:
    """White letters on a black bar over the lowest sixth."""
    result, (width, height) = image.copy(), image.size
    draw, font = ImageDraw.Draw(result), ImageFont.load_default(max(8, min(height // 9, width // 11)))
    draw.rectangle((0, height - height // 6, width, height), "black")
    draw.text((width / 2, height - height / 12), "SEEN THIS ONE YET?", "white", font, "mm")
    return result


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG 30": lambda image: image,
    "half size": lambda image: image.resize((image.width // 2, image.height // 2), Image.Resampling.LANCZOS),
    "crop 10%": lambda image: cropped(image, 0.1),
    "crop 30%": lambda image: cropped(image, 0.3),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "grey": ImageOps.grayscale,
    "caption": captioned,
    "mirror": ImageOps.mirror,
    "turn 5 degrees": lambda image: image.rotate(5, Image.Resampling.BICUBIC),
    "quarter turn": lambda image: image.rotate(90 if image.width % 2 else 270, expand=True),
}


def edited(image: Image.Image, edit: str) -> bytes:
    """The copy as a JPEG file."""
    file = io.BytesIO()
    EDITS[edit](image.convert("RGB")).save(file, "JPEG", quality=30 if edit == "JPEG 30" else 85)
    return file.getvalue()
