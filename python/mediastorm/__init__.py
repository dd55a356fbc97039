"""mediastorm makes a flood of images or descriptors searchable within seconds.

>>> photos = mediastorm.open(home).collection("photos")
>>> photos.add(vectors, ids)
>>> photos.search(queries, k=10).ids
"""

import importlib.util
import os
import sys
from typing import TYPE_CHECKING, cast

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


def open(home: str | os.PathLike[str] | None = None, *, token: str | None = None) -> "Home":
    """The folder `home`, else $MEDIASTORM_HOME, else `.mediastorm`. Or the URL of a server, with its `token`."""
    named = os.fspath(home or os.environ.get("MEDIASTORM_HOME", ""))
    if named.lower().startswith(("http://", "https://")):
        from mediastorm.client.home import RemoteHome

        return cast("Home", RemoteHome(named, token))
    if token is not None:
        raise UsageError("a token is for a server; give its URL as the home, or leave the token out")
    if not importlib.util.find_spec("mediastorm.api"):
        raise UsageError("this is mediastorm-client, which opens only a server's URL; install mediastorm for a folder")
    from mediastorm.api.home import Home
    from mediastorm.settings import Settings

    return Home(Settings.load(home))
