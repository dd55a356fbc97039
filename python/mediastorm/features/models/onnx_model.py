"""A model in one ONNX file, whose one input is a batch of RGB pictures. docs/reference/images.md has the rules."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from mediastorm.errors import UsageError
from mediastorm.features.models import hub, transformers_model
from mediastorm.features.models.needs import CENTRE_CROP, is_configuration
from mediastorm.features.models.network import USUAL_SIDE, ImageSide, Inputs, Network, brief, import_extra
from mediastorm.runtime.archive import shipped

_CONFIG = "preprocessor_config.json"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_EMBEDDING_OUTPUTS = ("embedding", "image_embeds", "pooler_output")
_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "CPUExecutionProvider")


def choose_preprocessing(path: Path) -> str:
    """What to record beside a model that is taken into use: CENTRE_CROP, or its image processor's configuration."""
    session = _open(path)[0]
    if _Input(path, session).dtype is np.uint8 or session.get_modelmeta().custom_metadata_map.keys() >= set(_IMAGENET):
        return CENTRE_CROP
    # The Hub keeps exported models in a folder named onnx.
    config = path.parent / _CONFIG
    config = path.parent.parent / _CONFIG if path.parent.name == "onnx" and not config.exists() else config
    try:
        return json.dumps(json.loads(config.read_bytes()))
    except FileNotFoundError:
        raise UsageError(
            f"the model {path} does not say how to scale its pixels; put its {_CONFIG} beside it, or set its metadata "
            f"mean and std, which for ImageNet are {list(_IMAGENET['mean'])} and {list(_IMAGENET['std'])}"
        ) from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{config} cannot be read ({brief(error)}); copy it from the model again") from None


def load(path: Path, preprocessing: str) -> Network:
    """Format 1 recorded no preprocessing. Its vectors are of squashed photos, so its new ones must be too."""
    session, checksum = _open(path)
    given, outputs = _Input(path, session), [output.name for output in session.get_outputs()]
    wanted = next((name for name in _EMBEDDING_OUTPUTS if name in outputs), outputs[0])
    if is_configuration(preprocessing):
        pixels_of = _by_processor(path, preprocessing)
    else:
        pixels_of = _by_metadata(path, session, given, ImageOps.fit if preprocessing else Image.Image.resize)

    def prepare(image: Image.Image) -> Inputs:
        pixels = pixels_of(image).transpose(2, 0, 1) if given.channels_first else pixels_of(image)
        return {given.name: np.ascontiguousarray(pixels[None], given.dtype)}

    def run(inputs: Inputs) -> np.ndarray:
        # One at a time is as fast on a processor, and an exporter may have fixed the batch inside the graph.
        batches = [inputs[given.name]] if given.in_batches else inputs[given.name][:, None]
        output = np.concatenate([session.run([wanted], {given.name: batch})[0] for batch in batches])
        if output.ndim == 4:  # A map of features, laid out as the input was.
            return output.mean(axis=(2, 3) if given.channels_first else (1, 2))
        return output.mean(axis=1) if output.ndim == 3 else output

    return Network(ImageSide(prepare, run), checksum=checksum)


def _open(path: Path) -> tuple[Any, str]:
    runtime = import_extra("onnxruntime", "onnx")
    try:
        content = shipped(path).read_bytes()
    except OSError as error:
        raise UsageError(
            f"the model {path} cannot be read: {error.strerror}; it must be at that path for every command"
        ) from None
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Errors arrive as exceptions.
    options.intra_op_num_threads = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else 0
    providers = [provider for provider in _PROVIDERS if provider in runtime.get_available_providers()]
    try:
        return runtime.InferenceSession(content, options, providers=providers), hashlib.sha256(content).hexdigest()
    except Exception as error:
        raise UsageError(f"{path} is not an ONNX model with its weights in one file: {brief(error)}") from None


class _Input:
    def __init__(self, path: Path, session: Any) -> None:
        inputs = session.get_inputs()
        shape = inputs[0].shape if len(inputs) == 1 else []
        fixed = [side if isinstance(side, int) else None for side in shape]
        if len(shape) != 4 or (fixed[1] not in (3, None) and fixed[3] != 3) or inputs[0].type not in _INPUT_TYPES:
            found = ", ".join(f"{given.name} {given.type} {given.shape}" for given in inputs) or "nothing"
            raise UsageError(
                f"the model {path} takes {found}; export it with one input of float32, float16 or uint8, "
                "shaped (batch, 3, rows, cols) or (batch, rows, cols, 3)"
            )
        self.name, self.dtype = inputs[0].name, _INPUT_TYPES[inputs[0].type]
        self.channels_first = fixed[1] == 3 or (fixed[3] != 3 and "channel" not in str(shape[3]))
        self.rows, self.cols = (side or USUAL_SIDE for side in (fixed[2:] if self.channels_first else fixed[1:3]))
        self.in_batches = fixed[0] is None and len(session.get_providers()) > 1


def _by_processor(path: Path, configuration: str) -> Callable[[Image.Image], np.ndarray]:
    with tempfile.TemporaryDirectory() as folder, hub.quiet_transformers() as transformers, hub.loading(str(path)):
        Path(folder, _CONFIG).write_text(configuration)
        # Pillow's backend gives the same pixels with and without PyTorch.
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
    prepare = transformers_model.preparation(processor, "np")
    return lambda image: prepare(image)["pixel_values"][0].transpose(1, 2, 0)


def _by_metadata(
    path: Path, session: Any, given: _Input, resize: Callable[..., Image.Image]
) -> Callable[[Image.Image], np.ndarray]:
    mean, std = (_channel_values(path, session, key) for key in ("mean", "std"))

    def pixels_of(image: Image.Image) -> np.ndarray:
        pixels = np.asarray(resize(image, (given.cols, given.rows), Image.Resampling.BICUBIC))
        return pixels if given.dtype is np.uint8 else (pixels / np.float32(255) - mean) / std

    return pixels_of


def _channel_values(path: Path, session: Any, key: str) -> np.ndarray:
    text = session.get_modelmeta().custom_metadata_map.get(key)
    try:
        return np.broadcast_to(np.array(json.loads(text) if text else _IMAGENET[key], np.float32), 3)
    except (ValueError, TypeError):
        raise UsageError(f"the model {path} has the metadata {key} = {text!r}; write it as [0.5, 0.5, 0.5]") from None
