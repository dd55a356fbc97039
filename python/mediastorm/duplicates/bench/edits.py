"""The edits that the benchmarks make copies with, after those of the Image Similarity Challenge (Douze and others)."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from mediastorm.duplicates.bench.drawing import Chance, colour, font, words
from mediastorm.duplicates.bench.templates import in_app

Edit = Callable[[Image.Image, Chance], Image.Image]


def cropped(image: Image.Image, share: float, across: float = 0.5, down: float = 0.5) -> Image.Image:
    """Without `share` of its width and of its height. `across` and `down` say how much of that goes first."""
    width, height = image.size
    left, top = round(width * share * across), round(height * share * down)
    return image.crop((left, top, left + round(width * (1 - share)), top + round(height * (1 - share))))


def captioned(image: Image.Image) -> Image.Image:
    """White letters on a black bar over the lowest sixth."""
    result, (width, height) = image.copy(), image.size
    draw = ImageDraw.Draw(result)
    draw.rectangle((0, height - height // 6, width, height), "black")
    draw.text((width / 2, height - height / 12), "SEEN THIS ONE YET?", "white", font(min(height / 9, width / 11)), "mm")
    return result


def _between_bars(image: Image.Image, chance: Chance) -> Image.Image:
    (width, height), (paper, ink) = image.size, chance.sample(["white", "black"], 2)
    above, below = (round(height * chance.uniform(0.12, 0.3)) for _ in range(2))
    draw = ImageDraw.Draw(result := ImageOps.expand(image, (0, above, 0, below), paper))
    for middle, room in ((above / 2, above), (result.height - below / 2, below)):
        draw.text((width / 2, middle), words(chance, 3).upper(), ink, font(min(0.6 * room, width / 13)), "mm")
    return result


def _on_blur(image: Image.Image, chance: Chance) -> Image.Image:
    side = max(image.size)
    size = chance.choice([(side, side * 16 // 9), (side * 16 // 9, side), (side * 5 // 4, side * 5 // 4)])
    result = ImageOps.fit(image, size).filter(ImageFilter.GaussianBlur(side / 25))
    result.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
    return result


def _filtered(image: Image.Image, chance: Chance) -> Image.Image:
    """A curve for each colour, other saturation and contrast, and darker corners."""
    image = ImageEnhance.Color(image).enhance(chance.uniform(0, 2))
    image = ImageEnhance.Contrast(image).enhance(chance.uniform(0.7, 1.4))
    curved = (np.asarray(image) / 255) ** [2 ** chance.uniform(-0.8, 0.8) for _ in range(3)]
    down, across = np.ogrid[-1 : 1 : image.height * 1j, -1 : 1 : image.width * 1j]
    shade = 1 - chance.uniform(0, 0.25) * (down**2 + across**2)
    return Image.fromarray((255 * curved * shade[..., None]).astype(np.uint8))


def _pasted(image: Image.Image, chance: Chance) -> Image.Image:
    """It takes 40 to 70% of one side."""
    ground = chance.photo()
    scale = max(np.divide(image.size, ground.size)) / chance.uniform(0.4, 0.7)
    ground = ground.resize((round(ground.width * scale), round(ground.height * scale)))
    ground.paste(
        image, (chance.randint(0, ground.width - image.width), chance.randint(0, ground.height - image.height))
    )
    return ground


def _collage(count: int, image: Image.Image, chance: Chance) -> Image.Image:
    """Each photo is cut to fill its cell."""
    columns, rows = (2, 2) if count == 4 else chance.choice([(2, 1), (1, 2)])
    width, height, gap = *chance.choice([(320, 320), (360, 270), image.size]), chance.choice([0, 4, 10])
    result = Image.new("RGB", (columns * (width + gap) + gap, rows * (height + gap) + gap), "white")
    for cell, photo in enumerate(chance.sample([image, *(chance.photo() for _ in range(count - 1))], count)):
        corner = gap + cell % columns * (width + gap), gap + cell // columns * (height + gap)
        result.paste(ImageOps.fit(photo, (width, height)), corner)
    return result


def _with_stickers(image: Image.Image, chance: Chance) -> Image.Image:
    """Two to four faces and stars, each a fifth to a third as wide as the shorter side, and a word."""
    draw, side = ImageDraw.Draw(result := image.copy()), min(image.size)
    for _ in range(chance.randint(2, 4)):
        radius = side * chance.uniform(0.1, 0.17)
        x, y = (chance.uniform(radius, length - radius) for length in image.size)
        if chance.random() < 0.5:
            draw.circle((x, y), radius, "gold", "black", 2)
            for eye in (-0.35, 0.35):
                draw.circle((x + eye * radius, y - 0.25 * radius), radius / 7, "black")
            draw.arc((x - 0.6 * radius, y - 0.4 * radius, x + 0.6 * radius, y + 0.6 * radius), 20, 160, "black", 3)
        else:
            tips = radius * np.tile([1.2, 0.55], 5) * np.exp(1j * (chance.random() + np.arange(10) * np.pi / 5))
            draw.polygon([(x + tip.real, y + tip.imag) for tip in tips], colour(chance), "white", 2)
    place = image.width / 2, image.height * chance.uniform(0.1, 0.9)
    draw.text(place, words(chance, 1).upper(), "white", font(side / 8), "mm", stroke_width=2, stroke_fill="black")
    return result


def _off_a_screen(image: Image.Image, chance: Chance) -> Image.Image:
    """Seen from the side, in a bezel and a room, with moiré, glare, blur and noise."""
    shown = np.asarray(ImageOps.expand(image, max(image.size) // 20, (15, 15, 15)), np.float32)
    (height, width), random = shown.shape[:2], np.random.default_rng(chance.getrandbits(32))
    size, corners = (round(1.35 * width), round(1.35 * height)), np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    seen = (corners + 0.175 + random.uniform(-0.08, 0.08, (4, 2))) * [width, height]
    warp = cv2.getPerspectiveTransform((corners * [width, height]).astype(np.float32), seen.astype(np.float32))
    room = np.asarray(chance.photo().resize(size).filter(ImageFilter.GaussianBlur(6)), np.float32) * np.float32(0.6)
    cv2.warpPerspective(shown, warp, size, room, borderMode=cv2.BORDER_TRANSPARENT)
    down, across = np.ogrid[: size[1], : size[0]]
    waves = np.sin(across * chance.uniform(0.3, 1.2) + down * chance.uniform(-0.6, 0.6) + (down / size[1] * 5) ** 2)
    glare = np.exp(-8 * ((across / size[0] - chance.random()) ** 2 + (down / size[1] - chance.random()) ** 2))
    lit = cv2.GaussianBlur(room, (0, 0), 0.8) * (0.85 + 0.04 * waves)[..., None] + (12 + 50 * glare)[..., None]
    tinted = lit * random.uniform(0.9, 1.1, 3) + random.normal(0, 3, lit.shape)
    return Image.fromarray(tinted.clip(0, 255).astype(np.uint8))


def _turned(image: Image.Image, chance: Chance) -> Image.Image:
    angle = chance.uniform(10, 20) * chance.choice([-1, 1])
    return image.rotate(
        angle, Image.Resampling.BICUBIC, chance.random() < 0.5, fillcolor=chance.choice(["white", "black"])
    )


PLAIN_EDITS: dict[str, Edit] = {
    "JPEG 30": lambda image, _: image,
    "half size": lambda image, _: image.resize((image.width // 2, image.height // 2), Image.Resampling.LANCZOS),
    "crop 10%": lambda image, _: cropped(image, 0.1),
    "crop 30%": lambda image, _: cropped(image, 0.3),
    "brighter": lambda image, _: ImageEnhance.Brightness(image).enhance(1.3),
    "grey": lambda image, _: ImageOps.grayscale(image).convert("RGB"),
    "caption": lambda image, _: captioned(image),
    "mirror": lambda image, _: ImageOps.mirror(image),
    "turn 5 degrees": lambda image, _: image.rotate(5, Image.Resampling.BICUBIC),
    "quarter turn": lambda image, _: image.rotate(90 if image.width % 2 else 270, expand=True),
}
_HARD_EDITS: dict[str, Edit] = {
    "caption bars": _between_bars,
    "on a blurred background": _on_blur,
    "colour filter": _filtered,
    "cropped to a third": lambda image, chance: cropped(image, 1 - 3**-0.5, chance.random(), chance.random()),
    "pasted on another picture": _pasted,
    "collage of two": lambda image, chance: _collage(2, image, chance),
    "collage of four": lambda image, chance: _collage(4, image, chance),
    "stickers": _with_stickers,
    "phone screenshot": lambda image, chance: in_app(image, chance, chance),
    "photo of a screen": _off_a_screen,
    "turned 10 to 20 degrees": _turned,
}
# A chain has at most one edit of each kind, in this order.
_KINDS = (
    ("crop 10%", "crop 30%", "cropped to a third", "mirror", "turned 10 to 20 degrees"),
    ("brighter", "grey", "colour filter"),
    ("caption", "stickers"),
    (
        *("caption bars", "on a blurred background", "pasted on another picture", "collage of two", "collage of four"),
        *("phone screenshot", "photo of a screen"),
    ),
    ("JPEG 30", "half size"),
)


def _chained(length: int, image: Image.Image, chance: Chance) -> Image.Image:
    for kind in sorted(chance.sample(range(len(_KINDS)), length)):
        edit = chance.choice(_KINDS[kind])
        image = Image.open(io.BytesIO(_saved(EDITS[edit](image, chance), edit)))
    return image


EDITS: dict[str, Edit] = {
    **PLAIN_EDITS,
    **_HARD_EDITS,
    "a chain of two": lambda image, chance: _chained(2, image, chance),
    "a chain of three": lambda image, chance: _chained(3, image, chance),
}


def edited(image: Image.Image, edit: str, seed: object = 0, others: Sequence[Path] = ()) -> bytes:
    """The copy as a JPEG file. Some edits need `others`, the photos that it is put among."""
    return _saved(EDITS[edit](image.convert("RGB"), Chance(f"{edit} {seed}", others)), edit)


def _saved(image: Image.Image, edit: str) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=30 if edit == "JPEG 30" else 85)
    return file.getvalue()
