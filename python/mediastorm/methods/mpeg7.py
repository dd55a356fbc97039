"""The public import path of features/mpeg7."""

from mediastorm.features.mpeg7 import *  # noqa: F403
