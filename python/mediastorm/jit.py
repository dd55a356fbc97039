"""Compile with Numba, with its cache wherever there is a place for one."""

import functools
from collections.abc import Callable
from typing import Any

from numba import njit, types


def cached_njit(signature: Any = None, **options: Any) -> Callable[[Callable], Any]:
    def decorate(function: Callable) -> Any:
        try:
            return njit(signature, cache=True, **options)(function)
        except RuntimeError:
            # No folder of numba's can be written. A shared temporary one will not do, since a cache file is code.
            return njit(signature, **options)(function)

    return decorate


def reads(kind: Any, rank: int = 1) -> Any:
    return types.Array(kind, rank, "C", readonly=True)


def writes(kind: Any, rank: int = 1) -> Any:
    return types.Array(kind, rank, "C")


def kernel(*arguments: Any) -> Callable[[Callable], Callable[..., None]]:
    """Compiled, or loaded from the cache, at its first call: commands that need none start a second sooner."""

    def decorate(function: Callable) -> Callable[..., None]:
        @functools.cache
        def compiled() -> Callable[..., None]:
            return cached_njit(types.void(*arguments), nogil=True, fastmath={"reassoc", "contract"})(function)

        return functools.wraps(function)(lambda *values: compiled()(*values))

    return decorate
