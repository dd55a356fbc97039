"""A pretrained model of the timm library, without its classifier."""

import hashlib
import importlib.util
from typing import Any

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.features.models import hub
from mediastorm.features.models.network import (
    ImageSide,
    Inputs,
    Network,
    import_extra,
    torch_device,
    without_long_ends,
)

PREFIX = "timm/"


def is_timm_name(name: str) -> bool:
    return importlib.util.find_spec("timm") is not None and import_extra("timm", "timm").is_model(name)


def pinned(name: str, revision: str) -> str:
    """Nothing for the few models whose weights are not on the Hub. Their checksum guards them."""
    return hub.pinned(repository, revision, "timm") if (repository := _repository(name)) else ""


def load(name: str, revision: str) -> Network:
    timm, torch, repository = import_extra("timm", "timm"), import_extra("torch", "timm"), _repository(name)
    overlay = {"hf_hub_id": f"{repository}@{revision}"} if revision else None
    with hub.loading(name):
        model = timm.create_model(
            name.removeprefix(PREFIX), pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay
        )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    checksum = hashlib.sha256()
    for _, weights in sorted(model.state_dict().items()):
        checksum.update(weights.numpy().tobytes())
    model.to(device := torch_device(torch)).eval()

    def run(inputs: Inputs) -> np.ndarray:
        with torch.inference_mode():
            return model(torch.as_tensor(inputs["pixels"], device=device)).cpu().numpy()

    of_images = ImageSide(lambda image: {"pixels": transform(without_long_ends(image))[None].numpy()}, run)
    return Network(of_images, checksum=checksum.hexdigest())


def _repository(name: str) -> Any:
    timm, short_name = import_extra("timm", "timm"), name.removeprefix(PREFIX)
    if not timm.is_model(short_name):
        raise UsageError(f"timm has no model {short_name!r}; `timm.list_pretrained()` lists those that it has")
    with hub.loading(name):
        return getattr(timm.get_pretrained_cfg(short_name), "hf_hub_id", None)
