"""mediastorm makes a flood of images or descriptors searchable within seconds.

>>> photos = mediastorm.open(home).collection("photos")
>>> photos.add(vectors, ids)
>>> photos.search(queries, k=10).ids
"""

import os
import sys
from typing import TYPE_CHECKING

from mediastorm.errors import (
    DamagedError,
    InputError,
    MediastormError,
    NoSuchCollectionError,
    ServiceError,
    UsageError,
)

if TYPE_CHECKING:
    from mediastorm.api.home import Home

__all__ = [
    "DamagedError",
    "InputError",
    "MediastormError",
    "NoSuchCollectionError",
    "ServiceError",
    "UsageError",
    "open",
]

# PyFlink's worker replaces `print`, and Numba will not load unless the module that it names holds it.
if not hasattr(sys.modules[print.__module__], "print"):
    sys.modules[print.__module__].__dict__["print"] = print


def open(home: str | os.PathLike[str] | None = None) -> "Home":
    """The folder `home`, else $MEDIASTORM_HOME, else `.mediastorm`."""
    from mediastorm.api.home import Home
    from mediastorm.settings import Settings

    return Home(Settings.load(home))
