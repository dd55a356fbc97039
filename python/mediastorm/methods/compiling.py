"""numba's `njit`, with its cache wherever there is a place for one."""

from collections.abc import Callable
from typing import Any

from numba import njit


def cached_njit(signature: Any = None, **options: Any) -> Callable[[Callable], Any]:
    def decorate(function: Callable) -> Any:
        try:
            return njit(signature, cache=True, **options)(function)
        except RuntimeError:
            # No folder of numba's can be written. A shared temporary one will not do, since a cache file is code.
            return njit(signature, **options)(function)

    return decorate
