"""From items to raw scores: features, and the classifier, ONNX model or function that takes them."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mediastorm.errors import InputError, UsageError
from mediastorm.features.extractors import Description, choose_extractor
from mediastorm.features.models import onnx_model
from mediastorm.features.sandbox import ExtractorSandbox
from mediastorm.filter.algorithm.classifier import Classifier
from mediastorm.filter.model import UserScorer
from mediastorm.filter.stage_file import PIXELS
from mediastorm.io.images.decoder import REDUCTION, decode
from mediastorm.io.images.formats import read_image_file
from mediastorm.runtime.archive import shipped
from mediastorm.runtime.user_code import load_user_code

Score = Callable[[Any], Any]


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


def user_scorer(onnx: str, function: str, pixels: bool) -> UserScorer:
    checksum = _checksum(onnx, function)
    return UserScorer(onnx, function, checksum, onnx_model.choose_preprocessing(Path(onnx)) if onnx and pixels else "")


def _checksum(onnx: str, function: str) -> str:
    file = onnx or function.rpartition(":")[0]
    if not onnx and not file.lower().endswith(".py"):
        return ""
    try:
        return hashlib.sha256(shipped(file).read_bytes()).hexdigest()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}; it must be there wherever the stage runs") from None


def load_scorer(scorer: Classifier | UserScorer, pixels: bool) -> Score:
    if isinstance(scorer, Classifier):
        return scorer
    if _checksum(scorer.onnx, scorer.function) != scorer.checksum:
        raise UsageError(f"{scorer.onnx or scorer.function} has changed since training; train the filter again")
    if not scorer.onnx:
        return load_user_code(scorer.function, f"the function {scorer.function}")
    if pixels:
        network = onnx_model.load(Path(scorer.onnx), scorer.preprocessing)
        network.tried(scorer.onnx)
        of_images = network.of_images
        assert of_images
        return lambda pictures: of_images([*map(Image.fromarray, pictures)])
    return _onnx_on_rows(scorer.onnx)


def raw_scores(score: Score, inputs: np.ndarray | Sequence[np.ndarray]) -> tuple[np.ndarray, dict[int, str]]:
    """A score for each input, and the reason for each that has none. One bad input does not spoil the others."""
    try:
        scores = np.asarray(score(inputs), np.float64)
        if scores.shape == (len(inputs), 2):  # two classes, the positive last: probabilities, or else logits
            summed = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3)
            scores = scores[:, 1] if summed else scores[:, 1] - scores[:, 0]
        if scores.size != len(inputs):
            raise ValueError(f"it gave an array of shape {scores.shape}; give one number an item")
    except Exception as error:  # The user's code may raise anything, and would raise it again at every replay.
        if len(inputs) == 1:
            return np.zeros(1), {0: f"it could not be scored ({type(error).__name__}: {str(error)[:300]})"}
        singly = [raw_scores(score, inputs[at : at + 1]) for at in range(len(inputs))]
        return np.concatenate([one for one, _ in singly]), {at: why[0] for at, (_, why) in enumerate(singly) if why}
    scores = scores.ravel()
    faults = {at: f"its score is {scores[at]}" for at in np.flatnonzero(~np.isfinite(scores)).tolist()}
    return np.nan_to_num(scores, posinf=0, neginf=0), faults


def _onnx_on_rows(path: str) -> Score:
    try:
        import onnxruntime
    except ImportError:
        raise UsageError(f"{path} needs onnxruntime; run `pip install onnxruntime`") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(str(shipped(path)), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise UsageError(f"{path} is not an ONNX model: {str(error)[:300]}") from None
    given = session.get_inputs()
    if len(given) != 1 or len(given[0].shape) != 2:
        raise UsageError(f'{path} must take one input of (items, features); for pictures, set features = "pixels"')

    def score(rows: np.ndarray) -> Any:
        last = session.run(None, {given[0].name: np.asarray(rows, np.float32)})[-1]
        # scikit-learn's converter gives the labels, and then a map from class to probability for each row.
        return [list(row.values()) for row in last] if isinstance(last, list) else last

    return score
