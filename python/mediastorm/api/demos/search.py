"""The demo: index the photos that scikit-image ships, and find one from a cropped and turned copy."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mediastorm.api.collection import Collection
from mediastorm.api.demos.material import shipped_photos
from mediastorm.api.home import Home
from mediastorm.errors import MediastormError, UsageError
from mediastorm.features.extractors import Description, rebuild_extractor
from mediastorm.io.images.decoder import decode
from mediastorm.progress import Progress
from mediastorm.search.results import Hit

NAME = "demo"

_ASKED = "astronaut"
_DEGREES = 35
_LINES = 40


@dataclass(frozen=True)
class Demo:
    photos: int
    vectors: int
    query: Path
    hits: list[Hit]
    picture: Path


def run_demo(home: Home, progress: Progress) -> Demo:
    folder = home.settings.home / "demo"
    photos = _copy_photos(folder / "photos")
    collection = home.collection(NAME) if NAME in home.list() else home.create(NAME, features="sift")
    if (collection.spec.features or {}).get("name") != "sift":
        raise UsageError(f"this home has a collection of its own named {NAME}; give the demo another --home")
    collection.add(folder / "photos", engine="flink", progress=progress)

    progress("Searching", None)
    source, query, picture = photos[_ASKED], folder / "query.png", folder / "match.png"
    _write(query, _cropped_and_turned(decode(source.read_bytes()).rgb))
    (hits,) = collection.search(query, k=3)
    if Path(hits[0].id).name != source.name:
        raise MediastormError(f"the demo found {hits[0].id}, and should have found {source}")
    _write(picture, _match(collection, query, hits[0].id))
    records = collection.get([str(photo.resolve()) for photo in photos.values()])
    return Demo(len(photos), sum(len(record.vectors) for record in records if record), query, hits, picture)


def _copy_photos(folder: Path) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    return {name: Path(shutil.copy(path, folder)) for name, path in shipped_photos().items()}


def _cropped_and_turned(rgb: np.ndarray) -> np.ndarray:
    rows, cols = rgb.shape[:2]
    side, centre = min(rows, cols) // 2, np.array([0.42 * cols, 0.42 * rows])
    turn = np.array(cv2.getRotationMatrix2D(tuple(centre), _DEGREES, 1), np.float64)
    turn[:, 2] += side / 2 - centre
    return cv2.warpAffine(rgb, turn, (side, side))


def _match(collection: Collection, query: Path, id: str) -> np.ndarray:
    """The query beside the photo, with lines between the stored points that agree, and the outline that they give."""
    (record,) = collection.get(id)
    asked = rebuild_extractor(Description.from_json(collection.spec.features or {})).extract(query)
    if not record or record.points is None or asked.points is None:
        raise MediastormError(f"{id} has no SIFT points; drop the collection {NAME}, and run the demo again")
    pairs = cv2.BFMatcher(crossCheck=True).match(asked.vectors.astype(np.float32), record.vectors.astype(np.float32))
    here, there = asked.points[[one.queryIdx for one in pairs], :2], record.points[[one.trainIdx for one in pairs], :2]
    transform, agree = cv2.estimateAffinePartial2D(here.copy(), there.copy())
    left, right = (decode(path.read_bytes()).rgb for path in (query, Path(id)))
    side, top, gap = len(left), (len(right) - len(left)) // 2, 30
    canvas = np.full((len(right), side + gap + right.shape[1], 3), 255, np.uint8)
    canvas[top : top + side, :side], canvas[:, side + gap :] = left, right
    starts, ends = here + np.array([0, top]), there + np.array([side + gap, 0])
    for line in np.stack([starts, ends], axis=1)[np.flatnonzero(agree)[:_LINES]]:
        cv2.polylines(canvas, [line.astype(np.int32)], False, (0, 200, 255), 1, cv2.LINE_AA)
    corners = cv2.transform(np.array([[[0, 0], [side, 0], [side, side], [0, side]]], np.float32), transform)
    cv2.polylines(canvas, [(corners + np.array([side + gap, 0])).astype(np.int32)], True, (60, 255, 60), 3, cv2.LINE_AA)
    return canvas


def _write(path: Path, rgb: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(".png", rgb[..., ::-1])[1].tobytes())
