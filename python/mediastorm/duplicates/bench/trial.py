"""The photos, copies and templates of `bench duplicates`. Limits were set on the other half, and on other templates."""

import itertools
import random
import zlib
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from mediastorm.bench.datasets import photo_folder
from mediastorm.duplicates.bench.drawing import Chance
from mediastorm.duplicates.bench.edits import EDITS, edited
from mediastorm.duplicates.bench.templates import SMALL_SLOT, TEMPLATES, on_template
from mediastorm.extract.photos import Photos

Pair = tuple[int, int]

_TEMPLATE_SIZES = [2] * 15 + [10] * 5 + [40]  # in a pair, nothing shows that what the two share is common


def objects_folder(data: Path) -> Path:
    folder = photo_folder(data)
    return folder / "objects" if (folder / "objects").is_dir() else folder


def photos_in(folder: Path) -> list[Path]:
    return sorted(photo.path for photo in Photos([folder]).files)


class CopyTrial:
    """`files` are the collection: the photos, and then the pictures on templates."""

    def __init__(self, folder: Path, queries: int, scratch: Path) -> None:
        self.files = photos_in(folder)
        self.photos, self.names = (
            len(self.files),
            [path.relative_to(folder.resolve()).as_posix() for path in self.files],
        )
        self.reported = [at for at, name in enumerate(self.names) if zlib.crc32(name.encode(errors="replace")) % 2] or [
            0
        ]
        others, self._scratch = [self.files[at] for at in self.reported], scratch
        self.copies: dict[str, dict[int, Path]] = {}  # by edit and original
        for edit in EDITS:
            originals = random.Random(edit).sample(self.reported, min(queries, len(self.reported)))
            made = {at: edited(Image.open(self.files[at]), edit, at, others) for at in originals}
            self.copies[edit] = {at: self._saved(f"{edit} {at}", content) for at, content in made.items()}
        self.templates = {kind: self._fill(kind, others) for kind in TEMPLATES}
        numbers = {name: at for at, name in enumerate(self.names)}
        lines = Path(__file__).with_name("real_copies.txt").read_text().splitlines()
        groups = ([numbers[name] for name in line.split() if name in numbers] for line in lines)
        self.real = {pair for group in groups for pair in itertools.permutations(group, 2)}

    def wrong(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Among the photos. One that a template shows is rightly named."""
        return [pair for pair in pairs if pair not in self.real and pair[1] < self.photos]

    def wrong_share(self, pairs: Iterable[Pair]) -> float:
        return len({photo for photo, _ in self.wrong(pairs)}) / len(self.reported)

    def _fill(self, kind: str, photos: list[Path]) -> range:
        first, half = len(self.files), len(photos) // 2
        own = Chance(kind, photos[half:])
        for template, count in enumerate(_TEMPLATE_SIZES[15:] if kind == SMALL_SLOT else _TEMPLATE_SIZES):
            for _ in range(count):
                self.files.append(self._scratch / f"{len(self.files)}.jpg")
                on_template(kind, Chance(f"{kind} {template}", photos[:half]), own).save(self.files[-1], quality=85)
        return range(first, len(self.files))

    def _saved(self, name: str, content: bytes) -> Path:
        (path := self._scratch / f"{name}.jpg").write_bytes(content)
        return path
