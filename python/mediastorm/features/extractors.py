"""What turns a picture into vectors: chosen by name, recorded by a collection, and rebuilt from that record."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.features import neural, sift
from mediastorm.io.images.decoder import REDUCTION, REDUCTIONS, Picture, decode
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.images.thumbnails import thumbnail

_VERSION = 1  # An extractor whose vectors change needs a new version, beside the old one.
_MOST_SIFT_POINTS = 1000


@dataclass(frozen=True)
class Features:
    vectors: np.ndarray  # (n, dim) in the extractor's type; n is 1 unless it gives many, and then it may be 0
    points: np.ndarray | None = None  # (n, 4) float32: x, y, size, angle, in pixels of the upright original
    thumbnail: bytes | None = None


@dataclass(frozen=True)
class Description:
    """All that a collection must record for its queries to be treated as its photos were."""

    name: str  # mpeg7, sift, onnx or timm
    dim: int
    dtype: str
    metric: str  # mpeg7, l2 or cosine
    many: bool = False  # whether a photo has many vectors
    version: int = _VERSION
    reduction: str = REDUCTION
    model: str = ""  # an ONNX file's absolute path, or timm/NAME
    checksum: str = ""  # SHA-256 of the model

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, recorded: Mapping[str, Any]) -> "Description":
        try:
            return cls(**recorded)
        except TypeError:
            raise _unknown(recorded) from None


@dataclass(frozen=True)
class Extractor:
    description: Description
    of_picture: Callable[[Picture], Features]

    def extract(self, image: bytes | Path, with_thumbnail: bool = False) -> Features:
        """The features of an image's bytes or file, or an InputError. It decodes in this process: see sandbox.py."""
        picture = decode(read_image_file(image) if isinstance(image, Path) else image, self.description.reduction)
        found = self.of_picture(picture)
        return Features(found.vectors, found.points, thumbnail(picture.rgb)) if with_thumbnail else found


def choose_extractor(name: str) -> Extractor:
    """The extractor for `--features NAME`: mpeg7, sift, the path of an ONNX file, or the name of a timm model."""
    if name.lower() in ("mpeg7", "sift"):
        return _build(name.lower(), "")
    if name.lower().endswith(".onnx"):
        return _build("onnx", str(Path(name).expanduser().absolute()))
    if name.startswith(neural.TIMM_PREFIX) or neural.is_timm_name(name):
        return _build("timm", neural.TIMM_PREFIX + name.removeprefix(neural.TIMM_PREFIX))
    raise UsageError(
        f"there are no features named {name!r}; give mpeg7, sift, a FILE.onnx, or a model such as "
        "timm/resnet18.a1_in1k (which needs `pip install timm`)"
    )


def rebuild_extractor(description: Description) -> Extractor:
    """The extractor that a collection recorded, or a UsageError if it cannot give the same vectors any more."""
    if description.version != _VERSION or description.reduction not in REDUCTIONS:
        raise _unknown(description.to_json())
    built = _build(description.name, description.model)
    if built.description.checksum != description.checksum:
        raise UsageError(
            f"the model {description.model} has changed since the collection was created (SHA-256 "
            f"{built.description.checksum[:12]}, was {description.checksum[:12]}), so its vectors would not compare; "
            "put the old one back, or create a new collection"
        )
    return Extractor(description, built.of_picture)


def _build(name: str, model: str) -> Extractor:
    if name == "mpeg7":
        return Extractor(Description(name, 176, "float16", "mpeg7"), _mpeg7_features)
    if name == "sift":
        return Extractor(Description(name, sift.DIMENSIONS, "uint8", "l2", many=True), _sift_features)
    if name not in ("onnx", "timm"):
        raise _unknown({"name": name})
    network = neural.load_onnx(Path(model)) if name == "onnx" else neural.load_timm(model)
    description = Description(name, network.dim, "float32", "cosine", model=model, checksum=network.checksum)
    return Extractor(description, lambda picture: Features(network.embed(picture.rgb)[None]))


def _mpeg7_features(picture: Picture) -> Features:
    # Numba is slow to import, and a process that only holds a sandbox, or uses another extractor, does not need it.
    from mediastorm.features import mpeg7

    return Features(mpeg7.describe(picture.rgb).combined()[None])


def _sift_features(picture: Picture) -> Features:
    vectors, points = sift.sift_features(picture.rgb, _MOST_SIFT_POINTS)
    points[:, :3] *= picture.step
    return Features(vectors, points)


def _unknown(recorded: Mapping[str, Any]) -> UsageError:
    return UsageError(f"this release does not have the collection's extractor, {dict(recorded)}; upgrade mediastorm")
