"""An image model of the transformers library, with its text side if it has one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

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

_UNUSED_WEIGHTS = ("mask_token", "num_batches_tracked")


def takes_images(model: str, revision: str) -> bool:
    place, options = hub.source(model, revision)
    with hub.quiet_transformers() as transformers, hub.loading(model):
        return type(transformers.AutoConfig.from_pretrained(place, **options)) in transformers.IMAGE_PROCESSOR_MAPPING


def load(name: str, revision: str) -> Network:
    torch, (place, options) = import_extra("torch", hub.EXTRA), hub.source(name, revision)
    import_extra("torchvision", hub.EXTRA)  # without it, the library would resize another way
    with hub.quiet_transformers() as transformers, hub.loading(name):
        config = transformers.AutoConfig.from_pretrained(place, **options)
        # AutoModel would drop the projection of CLIP's image half.
        kind = next((one for one in config.architectures or () if one.endswith("WithProjection")), "AutoModel")
        model, report = getattr(transformers, kind).from_pretrained(
            place, dtype=torch.float32, output_loading_info=True, **options
        )
        processor = transformers.AutoImageProcessor.from_pretrained(place, **options)
        has_text_side = hasattr(model, "get_text_features")
        tokenizer = transformers.AutoTokenizer.from_pretrained(place, **options) if has_text_side else None
    # The library fills in missing weights at random. A ViT that was saved as a classifier lacks its pooler.
    missing = sorted(key for key in report["missing_keys"] if not key.endswith(_UNUSED_WEIGHTS))
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise UsageError(f"the model {name} lacks weights such as {needed[0]}, so its vectors would be random")
    model.to(device := torch_device(torch)).eval()

    def run(forward: Callable[..., Any], inputs: Inputs) -> np.ndarray:
        with torch.inference_mode():
            output = forward(**{key: torch.as_tensor(value, device=device) for key, value in inputs.items()})
            return (output.last_hidden_state[:, 0] if missing else _embedding(output)).cpu().numpy()

    def of_texts(texts: list[str], _: bool) -> np.ndarray:
        assert tokenizer
        # SigLIP reads its last token, and was trained on texts that were padded to the full length.
        length = config.text_config.max_position_embeddings
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="np")
        return run(model.get_text_features, tokens)

    of_pixels = model.get_image_features if has_text_side else model
    of_images = ImageSide(preparation(processor), lambda inputs: run(of_pixels, inputs))
    return Network(of_images, of_texts if has_text_side else None, hub.checksum(name, revision))


def preparation(processor: Any, tensors: str = "pt") -> Callable[[Image.Image], Inputs]:
    size = getattr(processor, "size", None)
    enlarges_strips = not size or (size.get("shortest_edge") and not size.get("longest_edge"))

    def prepare(image: Image.Image) -> Inputs:
        inputs = processor(without_long_ends(image) if enlarges_strips else image, return_tensors=tensors)
        return {name: np.asarray(values) for name, values in inputs.items()}

    return prepare


def _embedding(output: Any) -> Any:
    for name in ("image_embeds", "pooler_output"):
        if output.get(name) is not None:
            return output[name].flatten(1)
    states = output.last_hidden_state
    return states.mean(1) if states.ndim == 3 else states.mean((2, 3))
