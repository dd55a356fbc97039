"""The public import path of shed's `Run`, and its choice of cameras for `recognize`."""

from collections.abc import Callable, Sequence
from functools import partial

from mediastorm.errors import UsageError
from mediastorm.settings import Settings
from mediastorm.shed.api import ShedRun as Run
from mediastorm.shed.model_file import model_path, read_model
from mediastorm.shed.video import CameraChoice

__all__ = ["Run", "camera_choice"]


def camera_choice(
    settings: Settings, budget: float | None, name: str | None
) -> Callable[[Sequence[str]], CameraChoice]:
    """It is given the streams' names. With a model's `name`, the budget may be that of its task file."""
    model = read_model(model_path(settings, name)) if name else None
    share = model.options.budget if model and budget is None else budget
    if share is None or share == "auto":
        raise UsageError("say what share of the frames to read, such as --budget 0.5")
    return partial(CameraChoice, budget=float(share), model=model)
