"""The public import path of shed's `Run`."""

from mediastorm.shed.api import ShedRun as Run

__all__ = ["Run"]
