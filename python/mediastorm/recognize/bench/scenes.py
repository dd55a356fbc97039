"""Real photos pasted into real video frames at known places, and the movements in those videos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mediastorm.errors import UsageError
from mediastorm.io.images.decoder import decode
from mediastorm.io.images.folders import photo_id
from mediastorm.io.video import Video
from mediastorm.recognize.algorithm.geometry import corners, project

GALLERY = 200
KINDS = ("plain", "hard", "outside", "clean")

PEOPLE, BOTTLES, CARS = "one-by-one-person-detection.mp4", "bottle-detection.mp4", "car-detection.mp4"
# Every occurrence, as first and last frame. Model-labelled from every eighth frame, before the matcher was written.
MOVEMENTS = {
    "walk-in": (PEOPLE, [(60, 80), (226, 246), (502, 522), (746, 766), (922, 942), (1236, 1256)]),
    "walk-out": (PEOPLE, [(180, 198), (434, 450), (682, 698), (848, 868), (1178, 1198), (1342, 1358)]),
    "put-down": (BOTTLES, [(334, 362), (654, 684), (814, 840), (1034, 1066)]),
}

_BACKGROUND_EVERY = 20
_SIDES = (140, 260)
_TILT_DEGREES = (20, 40)
_BLUR_PIXELS = (0.8, 1.5)
_COVERED = 0.2


@dataclass(frozen=True)
class Scene:
    kind: str
    rgb: np.ndarray
    object: str | None = None  # the id of the gallery's photo in it
    outline: np.ndarray | None = None
    side: float = 0  # its longer side, in pixels


class Scenes:
    """The gallery is drawn at random, with no regard to whether a photo has any texture."""

    def __init__(self, data: Path, seed: int) -> None:
        photos = sorted(data.absolute().glob("photos/objects/*/*.jpg"))
        videos = [data / "video" / name for name in (PEOPLE, BOTTLES, CARS)]
        if len(photos) < 2 * GALLERY or not all(video.is_file() for video in videos):
            raise UsageError(f"{data} needs photos/objects/CLASS/*.jpg, and video/ with {PEOPLE}, {BOTTLES} and {CARS}")
        self._seed, order = seed, np.random.default_rng(seed).permutation(len(photos))
        self.gallery, self._others = [photos[at] for at in order[:GALLERY]], [photos[at] for at in order[GALLERY:]]
        self._backgrounds = []
        for path in videos:
            with Video(path) as video:
                self._backgrounds += [shot.rgb for shot in video if shot.number % _BACKGROUND_EVERY == 0]

    def make(self, kind: str, count: int) -> Iterator[Scene]:
        random = np.random.default_rng([self._seed, KINDS.index(kind)])
        for at, chosen in enumerate(np.resize(random.permutation(len(self._backgrounds)), count)):
            background = self._backgrounds[chosen]
            if kind == "clean":
                yield Scene(kind, background)
                continue
            path = self._others[at % len(self._others)] if kind == "outside" else self.gallery[at % GALLERY]
            cover = _read(self._others[-1 - at % GALLERY]) if kind == "hard" else None
            rgb, outline, side = paste(background, _read(path), random, cover)
            yield Scene(kind, rgb) if kind == "outside" else Scene(kind, rgb, photo_id(path), outline, side)


def paste(
    background: np.ndarray, photo: np.ndarray, random: np.random.Generator, cover: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """At any angle. With a `cover`, it is also tilted, relit, a fifth covered and blurred. Gives outline and side."""
    size, room = np.array(photo.shape[1::-1]), np.array(background.shape[1::-1])
    while True:
        side = random.uniform(*_SIDES)
        outline = _turned(corners(*size) + 0.5 - size / 2, random.uniform(0, 360)) * side / size.max()
        outline = outline if cover is None else _tilted(outline, side, random)
        if (np.ptp(outline, axis=0) < room - 2).all():
            break
    outline += random.uniform(-outline.min(axis=0), room - 1 - outline.max(axis=0))
    if cover is not None:
        photo = _covered(_relit(photo, random), cover, random)
    if side < size.max():  # a camera averages over each pixel, and a warp alone would not
        photo = cv2.resize(photo, None, fx=side / size.max(), fy=side / size.max(), interpolation=cv2.INTER_AREA)
    transform = cv2.getPerspectiveTransform(corners(*photo.shape[1::-1]).astype("f4"), outline.astype("f4"))
    layer = cv2.warpPerspective(np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)]), transform, room.tolist())
    if cover is not None:
        layer = cv2.GaussianBlur(layer, (0, 0), random.uniform(*_BLUR_PIXELS))
    blended = layer[..., :3] + background * (1 - layer[..., 3:] / np.float32(255))
    return blended.clip(0, 255).astype(np.uint8), project(transform, corners(*photo.shape[1::-1])), side


def _read(path: Path) -> np.ndarray:
    return decode(path.read_bytes()).rgb


def _turned(places: np.ndarray, degrees: float) -> np.ndarray:
    return places @ cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]


def _tilted(places: np.ndarray, side: float, random: np.random.Generator) -> np.ndarray:
    """About any axis in its plane, seen from two and a half times its side away."""
    axis, tilt = random.uniform(0, 360), np.radians(random.uniform(*_TILT_DEGREES))
    x, y = _turned(places, axis).T
    return _turned(np.stack([x * np.cos(tilt), y], axis=1) / (1 + x * np.sin(tilt) / (2.5 * side))[:, None], -axis)


def _relit(photo: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Another gamma, and light that changes from one side to the other."""
    light = np.linspace(random.uniform(0.5, 1.2), random.uniform(0.5, 1.2), photo.shape[1])[:, None]
    return (255 * (photo / 255) ** random.uniform(0.7, 1.4) * light).clip(0, 255).astype(np.uint8)


def _covered(photo: np.ndarray, cover: np.ndarray, random: np.random.Generator) -> np.ndarray:
    shape: Sequence[int] = np.ceil(np.array(photo.shape[:2]) * _COVERED**0.5).astype(int).tolist()
    top, left = (random.integers(whole - part + 1) for whole, part in zip(photo.shape, shape, strict=False))
    photo[top : top + shape[0], left : left + shape[1]] = cv2.resize(cover, shape[::-1], interpolation=cv2.INTER_AREA)
    return photo
