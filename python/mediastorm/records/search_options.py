"""What a search may ask for beside its vectors."""

import dataclasses
import numbers
import reprlib
import sys
from dataclasses import dataclass

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.limits import DEFAULT_K, MAX_K, MAX_RADIUS_HITS
from mediastorm.records.where import parse_where

_MAX_COUNT = 2**31 - 1


@dataclass(frozen=True)
class SearchOptions:
    k: int | None = None  # stays None only with a radius, and then means every hit
    exact: bool = False
    radius: float | None = None  # may be negative, as distances by inner product are
    where: str | None = None
    probes: int | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        # Plain Python values replace NumPy's, so that the options can be written as JSON.
        if self.k is not None:
            object.__setattr__(self, "k", _count("k", self.k, MAX_K if self.radius is None else MAX_RADIUS_HITS))
        elif self.radius is None:
            object.__setattr__(self, "k", DEFAULT_K)
        for name in ("probes", "window"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _count(name, getattr(self, name), _MAX_COUNT))
        if not isinstance(self.exact, bool | np.bool_):
            raise UsageError(f"exact is {reprlib.repr(self.exact)}; give true or false")
        object.__setattr__(self, "exact", bool(self.exact))
        if self.exact and (self.probes or self.window):
            idle = "probes" if self.probes else "window"
            raise UsageError(f"{idle} does nothing in an exact search, which misses nothing; leave one of them out")
        if self.radius is not None:
            object.__setattr__(self, "radius", _radius(self.radius))
        if self.where is not None:
            if not isinstance(self.where, str):
                raise UsageError(f"where is {reprlib.repr(self.where)}; give text such as \"site = 'a'\"")
            parse_where(self.where)

    @property
    def width(self) -> int | None:
        """The room that every query gets for its hits. None where each gets just what it fills."""
        return self.k if self.k and self.k <= MAX_K else None

    def capped(self) -> "SearchOptions":
        """For a service, where one wide radius must not take the memory of all who share it."""
        return self if self.k else dataclasses.replace(self, k=MAX_RADIUS_HITS)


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
