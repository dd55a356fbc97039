"""Load a function or a class of the user's, for a stage of `filter` or `recognize`."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from mediastorm.errors import UsageError
from mediastorm.runtime.archive import shipped


def load_user_code(target: str, what: str, folder: Path = Path()) -> Any:
    """`target` is FILE.py:NAME, with the file in `folder`, or MODULE:NAME. `what` names it in an error."""
    place, _, name = target.rpartition(":")
    try:
        if place.lower().endswith(".py"):
            module_name = f"_mediastorm_stage_{Path(place).stem}"
            spec: Any = importlib.util.spec_from_file_location(module_name, shipped(folder / place))
            module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(place)
        return getattr(module, name)
    except Exception as error:  # importing runs the user's code
        raise UsageError(f"{what} cannot be loaded ({type(error).__name__}: {error})") from None
