"""What a search may ask for beside its vectors."""

import numbers
import reprlib
import sys
from dataclasses import dataclass

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_K
from mediastorm.methods.where import parse_where

_MAX_COUNT = 2**31 - 1


@dataclass(frozen=True)
class SearchOptions:
    k: int = 10
    exact: bool = False
    radius: float | None = None  # may be negative, as distances by inner product are
    where: str | None = None
    probes: int | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        # Plain Python values replace NumPy's, so that the options can be written as JSON.
        object.__setattr__(self, "k", _count("k", self.k, MAX_K))
        for name in ("probes", "window"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _count(name, getattr(self, name), _MAX_COUNT))
        if not isinstance(self.exact, bool | np.bool_):
            raise UsageError(f"exact is {reprlib.repr(self.exact)}; give true or false")
        object.__setattr__(self, "exact", bool(self.exact))
        if self.radius is not None:
            object.__setattr__(self, "radius", _radius(self.radius))
        if self.where is not None:
            if not isinstance(self.where, str):
                raise UsageError(f"where is {reprlib.repr(self.where)}; give text such as \"site = 'a'\"")
            parse_where(self.where)


def _count(name: str, value: object, most: int) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise UsageError(f"{name} is {reprlib.repr(value)}; give a whole number from 1 to {most}")
    return int(value)


def _radius(value: object) -> float:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
        raise UsageError(f"radius is {reprlib.repr(value)}; give a finite number")
    return float(value)
