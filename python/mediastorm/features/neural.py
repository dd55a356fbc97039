"""Embeddings from an ONNX file or a timm model. Their libraries are extras, imported only when they are needed."""

import hashlib
import importlib
import importlib.util
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mediastorm.errors import InputError, MediastormError, UsageError
from mediastorm.limits import MAX_DIMENSIONS
from mediastorm.runtime.archive import shipped
from mediastorm.runtime.requirements import install_command, requirements

TIMM_PREFIX = "timm/"

_USUAL_SIDE = 224
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_EMBEDDING_OUTPUTS = ("embedding", "image_embeds", "pooler_output")


class Network:
    """A loaded model that has been tried on one picture."""

    def __init__(self, name: str, run: Callable[[Image.Image], np.ndarray], checksum: str) -> None:
        self.run, self.checksum = run, checksum
        try:
            self.dim = len(run(Image.new("RGB", (_USUAL_SIDE, _USUAL_SIDE), "grey")))
        except Exception as error:  # Neither library has a base class for its errors.
            raise UsageError(f"the model {name} does not run on one RGB picture: {_brief(error)}") from None
        if not 1 <= self.dim <= MAX_DIMENSIONS:
            raise UsageError(f"the model {name} gives {self.dim} values; choose one that gives 1 to {MAX_DIMENSIONS}")

    def embed(self, rgb: np.ndarray) -> np.ndarray:
        """(dim,) float32, of length 1."""
        vector = self.run(Image.fromarray(rgb)).astype(np.float64)
        length = np.linalg.norm(vector)
        if not 0 < length < np.inf:
            raise InputError("the model's vector for it is zero or not finite, so it has no cosine with any other")
        return (vector / length).astype(np.float32)


def load_onnx(path: Path) -> Network:
    """A model in one file, whose one input is a batch of RGB pictures. docs/reference/images.md has the rules."""
    runtime = _import_extra("onnxruntime", "onnx")
    try:
        content = shipped(path).read_bytes()
    except OSError as error:
        raise UsageError(
            f"the model {path} cannot be read: {error.strerror}; it must be at that path for every command"
        ) from None
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Errors arrive as exceptions.
    options.intra_op_num_threads = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else 0
    try:
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise UsageError(f"{path} is not an ONNX model with its weights in one file: {_brief(error)}") from None
    prepare = _onnx_preparation(path, session)
    outputs = [output.name for output in session.get_outputs()]
    wanted = next((name for name in _EMBEDDING_OUTPUTS if name in outputs), outputs[0])
    given = session.get_inputs()[0]

    def run(image: Image.Image) -> np.ndarray:
        output = session.run([wanted], {given.name: prepare(image)})[0][0]
        if output.ndim == 3:  # A map of features, laid out as the input was.
            return output.mean(axis=(1, 2) if given.shape[1] == 3 else (0, 1))
        return output.mean(axis=0) if output.ndim == 2 else output

    return Network(str(path), run, hashlib.sha256(content).hexdigest())


def _onnx_preparation(path: Path, session: Any) -> Callable[[Image.Image], np.ndarray]:
    inputs = session.get_inputs()
    shape = inputs[0].shape if len(inputs) == 1 else []
    if len(shape) != 4 or 3 not in (shape[1], shape[3]) or inputs[0].type not in _INPUT_TYPES:
        found = ", ".join(f"{given.name} {given.type} {given.shape}" for given in inputs) or "nothing"
        raise UsageError(
            f"the model {path} takes {found}; export it with one input of float32, float16 or uint8, "
            "shaped (batch, 3, rows, cols) or (batch, rows, cols, 3)"
        )
    channels_first, dtype = shape[1] == 3, _INPUT_TYPES[inputs[0].type]
    rows, cols = (
        side if isinstance(side, int) else _USUAL_SIDE for side in (shape[2:] if channels_first else shape[1:3])
    )
    mean, std = (_channel_values(path, session, key) for key in ("mean", "std"))

    def prepare(image: Image.Image) -> np.ndarray:
        pixels = np.asarray(image.resize((cols, rows), Image.Resampling.BICUBIC))
        if dtype is not np.uint8:
            pixels = (pixels / np.float32(255) - mean) / std
        return np.ascontiguousarray((pixels.transpose(2, 0, 1) if channels_first else pixels)[None], dtype)

    return prepare


def _channel_values(path: Path, session: Any, key: str) -> np.ndarray:
    text = session.get_modelmeta().custom_metadata_map.get(key)
    try:
        return np.broadcast_to(np.array(json.loads(text) if text else _IMAGENET[key], np.float32), 3)
    except (ValueError, TypeError):
        raise UsageError(f"the model {path} has the metadata {key} = {text!r}; write it as [0.5, 0.5, 0.5]") from None


def is_timm_name(name: str) -> bool:
    return importlib.util.find_spec("timm") is not None and _import_extra("timm", "timm").is_model(name)


def load_timm(name: str) -> Network:
    """A pretrained model without its classifier, fed as its authors fed it. Weights come from the Hugging Face Hub."""
    timm, torch = _import_extra("timm", "timm"), _import_extra("torch", "timm")
    short_name = name.removeprefix(TIMM_PREFIX)
    if not timm.is_model(short_name):
        raise UsageError(f"timm has no model {short_name!r}; `timm.list_pretrained()` lists those that it has")
    try:
        model = timm.create_model(short_name, pretrained=True, num_classes=0).eval()
    except Exception as error:
        raise MediastormError(
            f"the weights of {name} could not be loaded: {_brief(error)}; check the name, and that this machine "
            "reaches the Hugging Face Hub or has them under HF_HOME"
        ) from None
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    checksum = hashlib.sha256()
    for _, weights in sorted(model.state_dict().items()):
        checksum.update(weights.numpy().tobytes())

    def run(image: Image.Image) -> np.ndarray:
        with torch.inference_mode():
            return model(prepare(_no_longer_than(image, 8))[None])[0].numpy()

    return Network(name, run, checksum.hexdigest())


def _no_longer_than(image: Image.Image, ratio: int) -> Image.Image:
    """The middle of a strip. timm enlarges the shorter side before it crops, which for a thin one takes gigabytes."""
    cols, rows = (min(side, ratio * min(image.size)) for side in image.size)
    left, top = (image.width - cols) // 2, (image.height - rows) // 2
    return image.crop((left, top, left + cols, top + rows))


def _import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"this model needs {module} ({error}); run `{install_command(requirements(extra))}`") from None


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
