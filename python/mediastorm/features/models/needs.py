"""What a job that runs a model must bring to the TaskManagers. Importing this loads no image library."""

import os

CENTRE_CROP = "centre crop"


def is_configuration(preprocessing: str) -> bool:
    """Whether an ONNX file's pictures go through an image processor of the transformers library."""
    return preprocessing not in ("", CENTRE_CROP)


def model_needs(kind: str, model: str, preprocessing: str = "") -> list[tuple[str, str]]:
    """The (format, path) pairs for `Job.files`. A model on the Hub has no path."""
    if kind == "onnx":
        return [(kind, model), *[("transformers", "")] * is_configuration(preprocessing)]
    return [("timm" if kind == "timm" else "transformers", model if os.path.isabs(model) else "")] if model else []
