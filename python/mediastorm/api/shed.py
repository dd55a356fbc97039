"""The public import path of `Run`."""

from mediastorm.shed.api import Run

__all__ = ["Run"]
