"""What every kind of model becomes once it is loaded."""

import importlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_DIMENSIONS
from mediastorm.runtime.requirements import install_command, requirements

USUAL_SIDE = 224

Inputs = dict[str, np.ndarray]  # by name, each with the batch as its first axis


@dataclass(frozen=True)
class ImageSide:
    prepare: Callable[[Image.Image], Inputs]
    run: Callable[[Inputs], np.ndarray]

    def __call__(self, images: Sequence[Image.Image]) -> np.ndarray:
        """Only pictures of one prepared shape share a batch: padding would make a vector depend on its neighbours."""
        prepared, groups, found = [*map(self.prepare, images)], defaultdict(list), dict[int, np.ndarray]()
        for at, inputs in enumerate(prepared):
            groups[tuple(array.shape for array in inputs.values())].append(at)
        for group in groups.values():
            batch = {name: np.concatenate([prepared[at][name] for at in group]) for name in prepared[0]}
            found.update(zip(group, self.run(batch), strict=True))
        return np.stack([found[at] for at in range(len(images))])


@dataclass(frozen=True)
class Network:
    of_images: ImageSide | None = None
    of_texts: Callable[[list[str], bool], np.ndarray] | None = None  # the flag says that they are queries
    checksum: str = ""
    metric: str = "cosine"

    def tried(self, name: str) -> int:
        """The length of its vectors, or a UsageError if a collection could not use them."""
        try:
            first, second = self._sample(), self._sample()
        except Exception as error:  # No library has a base class for its errors.
            given = "one RGB picture" if self.of_images else "one text"
            raise UsageError(f"the model {name} does not run on {given}: {brief(error)}") from None
        if not 1 <= len(first) <= MAX_DIMENSIONS:
            raise UsageError(f"the model {name} gives {len(first)} values; choose one that gives 1 to {MAX_DIMENSIONS}")
        if np.abs(first - second).max() > 1e-3 * np.abs(first).max():
            raise UsageError(f"the model {name} gives another vector each time; choose one without random masking")
        return len(first)

    def _sample(self) -> np.ndarray:
        if self.of_images:
            return self.of_images([Image.radial_gradient("L").convert("RGB")])[0]
        assert self.of_texts
        return self.of_texts(["a text"], False)[0]


def without_long_ends(image: Image.Image) -> Image.Image:
    """The middle of a strip. Enlarging its shorter side before a centre crop would take gigabytes."""
    cols, rows = (min(side, 8 * min(image.size)) for side in image.size)
    left, top = (image.width - cols) // 2, (image.height - rows) // 2
    return image.crop((left, top, left + cols, top + rows))


def torch_device(torch: Any) -> Any:
    return torch.accelerator.current_accelerator(check_available=True) or "cpu"


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"this model needs {module} ({error}); run `{install_command(requirements(extra))}`") from None


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
