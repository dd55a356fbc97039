"""What the generators of edits and of templates draw with."""

import functools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageFont

_LETTERS = "eeeeetttaaaooiinnsshhrrdlcumwfgypbvk"


class Chance(random.Random):
    """It also deals out photos, and none twice until all have been dealt."""

    def __init__(self, seed: str, photos: Sequence[Path] = ()) -> None:
        super().__init__(seed)
        self._photos, self._left = photos, list[Path]()

    def photo(self) -> Image.Image:
        self._left = self._left or list(self._photos)
        return Image.open(self._left.pop(self.randrange(len(self._left)))).convert("RGB")


def font(size: float) -> Any:
    return _font(max(8, int(size)))


_font = functools.cache(ImageFont.load_default)


def words(chance: random.Random, count: int) -> str:
    return " ".join("".join(chance.choices(_LETTERS, k=chance.randint(2, 8))) for _ in range(count))


def colour(chance: random.Random) -> tuple[int, int, int]:
    return chance.randrange(230), chance.randrange(230), chance.randrange(230)
