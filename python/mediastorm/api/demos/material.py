"""What the demos are made of: the photos that scikit-image ships, and files that the user may have edited."""

import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage.data
from matplotlib.figure import Figure
from PIL import Image

_PHOTOS = (
    *("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "gravel"),
    *("hubble_deep_field", "ihc", "moon", "motorcycle_left", "page", "retina", "rocket"),
)


class DemoResult(NamedTuple):
    summary: str
    picture: Path
    commands: list[str]  # that do the same


def shipped_photos() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(skimage.data.__file__).parent.iterdir()) if path.stem in _PHOTOS}


def photo(name: str) -> Image.Image:
    return Image.open(shipped_photos()[name]).convert("RGB")


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """A folder that exists is left as it is, so a demo runs again on the user's changes."""
    if not folder.exists():
        shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft)
        draft.rename(folder)
    return folder


def command(*words: object) -> str:
    return shlex.join(["mediastorm", *map(str, words)])


def draw_rows(path: Path, rows: dict[str, np.ndarray]) -> Path:
    """Pictures of one width, each under its title."""
    heights = [len(row) / row.shape[1] for row in rows.values()]
    figure = Figure(figsize=(10, 10 * sum(heights) + 0.45 * len(rows)), layout="constrained")
    for axes, (title, row) in zip(figure.subplots(len(rows), squeeze=False).flat, rows.items(), strict=True):
        axes.imshow(row)
        axes.set_title(title, loc="left", parse_math=False)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
    return path
