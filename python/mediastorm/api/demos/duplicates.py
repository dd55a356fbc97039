"""`demo duplicates`: find the originals of a crop, a collage and a meme."""

import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from mediastorm.api.demos.material import DemoResult, command, draw_rows, made_once, photo, shipped_photos
from mediastorm.api.duplicates import check
from mediastorm.api.home import Home
from mediastorm.duplicates.algorithm.verdict import Box
from mediastorm.progress import Progress

NAME = "demo-duplicates"

_SIDE, _PAIRS, _MOST_SHOWN = 200, 2, 8
_KINDS = {"file": "is the file", "picture": "is the picture", "part": "is a part of", "contains": "contains"}


def run(home: Home, progress: Progress) -> DemoResult:
    folder = made_once(home.settings.home / "demo" / "duplicates", _make)
    photos, uploads = folder / "photos", folder / "uploads"
    (collection := home.collection(NAME)).add(photos, progress=progress)
    progress("Comparing", None)
    rows = {}
    for verdict, thumbnail in check(collection, uploads):
        strip, said = Image.new("RGB", (2 * _PAIRS * (_SIDE + 10), _SIDE), "white"), []
        for place, copy in enumerate(verdict.duplicates[:_PAIRS]):
            said.append(f"{_KINDS[copy.kind]} {Path(copy.id).name}")
            _paste(strip, 2 * place, thumbnail, copy.region)
            _paste(strip, 2 * place + 1, collection.thumbnails([copy.id])[0], copy.copy_region)
        if not said:
            _paste(strip, 0, thumbnail, None)
        rows[f"{Path(verdict.id or '').name} {', and '.join(said) or 'has no copy'}"] = np.asarray(strip)
    return DemoResult(
        "\n".join(rows),
        draw_rows(folder / "result.png", dict(list(rows.items())[:_MOST_SHOWN])),
        [command("add", NAME, photos), command("duplicates", NAME, uploads)],
    )


def _make(folder: Path) -> None:
    for part in ("photos", "uploads"):
        (folder / part).mkdir()
    for name, path in shipped_photos().items():
        shutil.copy(path, folder / ("uploads" if name == "rocket" else "photos"))
    collage, meme = Image.new("RGB", (900, 300)), ImageOps.expand(ImageOps.mirror(photo("motorcycle_left")), (0, 150))
    for place, name in enumerate(("coffee", "chelsea")):
        collage.paste(photo(name).resize((450, 300)), (450 * place, 0))
    ImageDraw.Draw(meme).text((30, 40), "ONE DAY I WILL RIDE IT", "white", font_size=56)
    for name, image in {"collage": collage, "crop": photo("astronaut").crop((80, 20, 400, 320)), "meme": meme}.items():
        image.save(folder / "uploads" / f"{name}.jpg", quality=70)


def _paste(strip: Image.Image, place: int, thumbnail: bytes | None, region: Box | None) -> None:
    if thumbnail:
        image = ImageOps.contain(Image.open(io.BytesIO(thumbnail)).convert("RGB"), (_SIDE, _SIDE))
        if region:
            ImageDraw.Draw(image).rectangle((np.multiply(region, image.size * 2) - 1).clip(0).tolist(), None, "lime", 3)
        strip.paste(image, (place * (_SIDE + 10), 0))
