"""The columns that a partitioned data set keeps in the names of its folders, as in `year=2020/part-0.parquet`."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import orjson

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # the second is DuckDB's


class HivePartitions:
    """A column's type comes from all its folders on the disk, so it does not depend on which files are added."""

    def __init__(self) -> None:
        self._readers: dict[str, Callable[[str], object]] = {}

    def columns_of(self, file: Path) -> dict[str, object]:
        if file == Path("-"):
            return {}
        parents = Path(os.path.abspath(file)).parents
        levels = list(itertools.takewhile(bool, (_PARTITION.fullmatch(folder.name) for folder in parents)))
        pattern, columns = glob.escape(str(parents[len(levels)])), dict[str, object]()
        for name, value in (level.groups() for level in reversed(levels) if level):
            pattern = os.path.join(pattern, f"{glob.escape(name)}=*")
            if pattern not in self._readers:
                self._readers[pattern] = _reader([Path(path).name.partition("=")[2] for path in glob.glob(pattern)])
            if value not in _NULLS:
                columns[unquote(name)] = self._readers[pattern](unquote(value))
        return columns


def _reader(values: list[str]) -> Callable[[str], object]:
    """Numbers and booleans only if all are written as JSON would write them, so that 007 stays text."""
    texts = [unquote(value) for value in values if value not in _NULLS]
    with contextlib.suppress(orjson.JSONDecodeError):
        parsed = [*map(orjson.loads, texts)]
        is_exact = [orjson.dumps(value).decode() for value in parsed] == texts
        if is_exact and ((kinds := set(map(type, parsed))) <= {int, float} or kinds == {bool}):
            return orjson.loads
    return str
