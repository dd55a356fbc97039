"""What turns a picture or a text into vectors: chosen by name, recorded by a collection, and rebuilt from that."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mediastorm.errors import InputError, UsageError
from mediastorm.features import sift
from mediastorm.features.keypoints.reference import Reference, reference_of
from mediastorm.features.models import hub, onnx_model, sentence_model, timm_model, transformers_model
from mediastorm.features.models.network import Network
from mediastorm.io.images.decoder import REDUCTION, REDUCTIONS, Picture, decode
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.images.thumbnails import thumbnail
from mediastorm.records.spec import SENTENCES

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_BATCH = 16
_VERSION = 1  # An extractor whose vectors change needs a new version, beside the old one.
_MOST_SIFT_POINTS = 1000


@dataclass(frozen=True)
class Features:
    vectors: np.ndarray  # (n, dim) in the extractor's type; n is 1 unless it gives many, and then it may be 0
    points: np.ndarray | None = None  # (n, 4) float32: x, y, size, angle, in pixels of the upright original
    thumbnail: bytes | None = None
    reference: Reference | None = None
    pixels: tuple[int, int] | None = None  # the upright original's width and height


@dataclass(frozen=True)
class Description:
    """All that a collection must record for its queries to be treated as its photos were."""

    name: str  # mpeg7, sift, onnx, timm, transformers or sentence-transformers
    dim: int
    dtype: str
    metric: str  # mpeg7, l2, cosine or ip
    many: bool = False  # whether a photo has many vectors
    version: int = _VERSION
    reduction: str = REDUCTION
    model: str = ""  # the absolute path of an ONNX file or a folder, or a name on the Hub
    checksum: str = ""  # SHA-256 of the model
    revision: str = ""  # its commit on the Hub
    preprocessing: str = ""  # of an ONNX file
    words: bool = False  # whether a query may be a text

    @property
    def batch(self) -> int:
        """How many pictures are best extracted together."""
        return _MODEL_BATCH if self.model else 1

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
    network: Network | None = None

    def extract(self, image: bytes | Path, with_thumbnail: bool = False, with_reference: bool = False) -> Features:
        """The features of an image's bytes or file, or an InputError. It decodes in this process: see sandbox.py."""
        (found,) = self.extract_all([image], with_thumbnail, with_reference)
        if isinstance(found, InputError):
            raise found
        return found

    def extract_all(
        self, images: Sequence[bytes | Path], with_thumbnails: bool, with_references: bool = False
    ) -> list[Features | InputError]:
        outcomes, pictures = dict[int, Features | InputError](), dict[int, Picture]()
        for at, image in enumerate(images):
            try:
                content = read_image_file(image) if isinstance(image, Path) else image
                pictures[at] = decode(content, self.description.reduction)
            except InputError as error:
                outcomes[at] = error
        for (at, picture), found in zip(pictures.items(), self.of_pictures([*pictures.values()]), strict=True):
            if isinstance(found, Features):
                small = thumbnail(picture.rgb) if with_thumbnails else None
                reference = reference_of(picture.rgb) if with_references else None
                found = Features(found.vectors, found.points, small, reference, picture.pixels)
            outcomes[at] = found
        return [outcomes[at] for at in range(len(images))]

    def of_pictures(self, pictures: Sequence[Picture]) -> list[Features | InputError]:
        if not self.network or not pictures:
            return [*map(_mpeg7_features if self.description.name == "mpeg7" else _sift_features, pictures)]
        assert self.network.of_images
        vectors = self.network.of_images([Image.fromarray(picture.rgb) for picture in pictures])
        return [*map(_of_unit_length, vectors.astype(np.float64))]


def choose_extractor(name: str, texts: bool = False) -> Extractor:
    """The extractor for `--features NAME`. It may be a sentence model only if the caller takes `texts`."""
    path, (model, _, revision) = Path(name).expanduser().absolute(), name.partition("@")
    if name.lower() in ("mpeg7", "sift"):
        return _build(name.lower())
    if name.lower().endswith(".onnx"):
        return _build("onnx", str(path), "", onnx_model.choose_preprocessing(path))
    if (path / "config.json").is_file():
        model, revision = str(path), ""
    elif model.startswith(timm_model.PREFIX) or timm_model.is_timm_name(model):
        model = timm_model.PREFIX + model.removeprefix(timm_model.PREFIX)
        return _build("timm", model, timm_model.pinned(model, revision))
    elif name and path.is_dir():
        raise UsageError(f"the folder {path} has no config.json; name the folder that `save_pretrained` wrote")
    elif _HUB_NAME.fullmatch(model):
        revision = hub.pinned(model, revision)
    else:
        raise UsageError(
            f"there are no features named {name!r}; give mpeg7, sift, a FILE.onnx, a model's folder, or its name on "
            "the Hugging Face Hub, such as facebook/dinov2-small"
        )
    if transformers_model.takes_images(model, revision):
        return _build("transformers", model, revision)
    if texts and sentence_model.is_sentence_model(model, revision):
        return _build(SENTENCES, model, revision)
    other = ", or one of sentence-transformers for texts" if texts else ""
    raise UsageError(f"the model {name} takes no pictures; choose an image model{other}")


def rebuild_extractor(description: Description) -> Extractor:
    """The extractor that a collection recorded, or a UsageError if it cannot give the same vectors any more."""
    if description.version != _VERSION or description.reduction not in REDUCTIONS:
        raise _unknown(description.to_json())
    built = _build(description.name, description.model, description.revision, description.preprocessing)
    if built.description.checksum != description.checksum:
        raise UsageError(
            f"the model {description.model} has changed since the collection was created (SHA-256 "
            f"{built.description.checksum[:12]}, was {description.checksum[:12]}), so its vectors would not compare; "
            "put the old one back, or create a new collection"
        )
    return Extractor(description, built.network)


@functools.lru_cache(4)
def shared_extractor(description: Description) -> Extractor:
    """A model is slow to load and large, so a process's collections and calls share it."""
    return rebuild_extractor(description)


def _build(name: str, model: str = "", revision: str = "", preprocessing: str = "") -> Extractor:
    if name == "mpeg7":
        return Extractor(Description(name, 176, "float16", "mpeg7"))
    if name == "sift":
        return Extractor(Description(name, sift.DIMENSIONS, "uint8", "l2", many=True))
    loaders: dict[str, Callable[[str, str], Network]] = {
        "onnx": lambda path, _: onnx_model.load(Path(path), preprocessing),
        "timm": timm_model.load,
        "transformers": transformers_model.load,
        SENTENCES: sentence_model.load,
    }
    if name not in loaders:
        raise _unknown({"name": name})
    network = loaders[name](model, revision)
    description = Description(
        name,
        network.tried(model),
        "float32",
        network.metric,
        model=model,
        checksum=network.checksum,
        revision=revision,
        preprocessing=preprocessing,
        words=bool(network.of_texts),
    )
    return Extractor(description, network)


def _of_unit_length(vector: np.ndarray) -> Features | InputError:
    if not 0 < (length := np.linalg.norm(vector)) < np.inf:
        return InputError("the model's vector for it is zero or not finite, so it has no cosine with any other")
    return Features((vector / length).astype(np.float32)[None])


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
