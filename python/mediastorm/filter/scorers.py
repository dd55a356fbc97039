"""From items to raw scores: features, and the classifier, ONNX model or function that takes them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from mediastorm.errors import InputError
from mediastorm.features.extractors import Description, choose_extractor
from mediastorm.features.sandbox import ExtractorSandbox
from mediastorm.features.user_models import Score, UserModel, load_user_model
from mediastorm.filter.algorithm.classifier import Classifier
from mediastorm.filter.stage_file import PIXELS
from mediastorm.io.images.decoder import REDUCTION, decode
from mediastorm.io.images.formats import read_image_file


class PhotoFeatures:
    """One kind of features of photos, computed behind the sandbox."""

    def __init__(self, features: Description | str) -> None:
        self._pixels = features == PIXELS
        # Pixels are decoded in this process, but only after the sandbox's child has survived them.
        self._description = features if isinstance(features, Description) else choose_extractor("mpeg7").description
        self._comparable: Callable[[np.ndarray], np.ndarray] = np.asarray
        if self._description.metric == "mpeg7" and not self._pixels:
            from mediastorm.features.mpeg7 import euclidean_form  # It loads Numba, which is slow.

            self._comparable = euclidean_form
        self._sandbox = ExtractorSandbox(self._description)
        self._sandbox.start()

    def close(self) -> None:
        self._sandbox.close()

    def of(self, photo: bytes | Path) -> np.ndarray:
        """A row of numbers, or (rows, cols, 3) pixels. Raises InputError."""
        (found,) = self._sandbox.extract([photo])
        if isinstance(found, InputError):
            raise found
        if self._pixels:
            return decode(read_image_file(photo) if isinstance(photo, Path) else photo, REDUCTION).rgb
        vectors = found.vectors.astype(np.float32)
        if not self._description.many:
            return self._comparable(vectors)[0]
        roots = np.sqrt(vectors) if len(vectors) else np.zeros((1, self._description.dim), np.float32)
        return np.concatenate([roots.mean(axis=0), roots.std(axis=0)])


def load_scorer(scorer: Classifier | UserModel, pixels: bool) -> Score:
    return scorer if isinstance(scorer, Classifier) else load_user_model(scorer, pixels)
