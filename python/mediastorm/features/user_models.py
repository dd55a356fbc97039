"""The user's own ONNX file or Python function, as a stage of `filter`, or a classifier or a camera of `shed`."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mediastorm.errors import UsageError
from mediastorm.features.models import onnx_model
from mediastorm.features.models.needs import model_needs
from mediastorm.runtime.archive import shipped
from mediastorm.runtime.user_code import load_user_code

Score = Callable[[Any], Any]


@dataclass(frozen=True)
class UserModel:
    """A trained model names it, and does not hold it."""

    onnx: str
    function: str
    checksum: str
    preprocessing: str = ""  # of an ONNX file that takes pixels

    def files(self) -> list[tuple[str, str]]:
        """To ship with a job. A function in a module has none."""
        if self.onnx:
            return model_needs("onnx", self.onnx, self.preprocessing)
        return [("python", self.function.rpartition(":")[0])] if self.checksum else []


def located(target: str, folder: Path) -> str:
    """The path in NAME.onnx or FILE.py:NAME counts from this folder. MODULE:NAME stays as it is."""
    is_module = ":" in target and not target.rpartition(":")[0].lower().endswith((".py", ".onnx"))
    return target if is_module or not target else str((folder / Path(target).expanduser()).absolute())


def user_model(onnx: str, function: str, pixels: bool) -> UserModel:
    checksum = _checksum(onnx, function)
    return UserModel(onnx, function, checksum, onnx_model.choose_preprocessing(Path(onnx)) if onnx and pixels else "")


def _checksum(onnx: str, function: str) -> str:
    file = onnx or function.rpartition(":")[0]
    if not onnx and not file.lower().endswith(".py"):
        return ""
    try:
        return hashlib.sha256(shipped(file).read_bytes()).hexdigest()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}; it must be there wherever it runs") from None


def load_user_model(model: UserModel, pixels: bool) -> Score:
    if _checksum(model.onnx, model.function) != model.checksum:
        raise UsageError(f"{model.onnx or model.function} has changed since training; train again")
    if not model.onnx:
        return load_user_code(model.function, f"the function {model.function}")
    if pixels:
        network = onnx_model.load(Path(model.onnx), model.preprocessing)
        network.tried(model.onnx)
        of_images = network.of_images
        assert of_images
        return lambda pictures: of_images([*map(Image.fromarray, pictures)])
    return _onnx_on_rows(model.onnx)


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
