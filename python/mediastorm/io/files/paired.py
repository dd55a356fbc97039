"""Vectors in .npy files, whose ids and tags are in Parquet files beside them, as clip-retrieval writes them."""

import contextlib
import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.io.files.columnar import PANDAS_INDEX
from mediastorm.io.files.content import Content
from mediastorm.io.files.named_arrays import NpyReader
from mediastorm.io.files.naming import Choice, lay_out
from mediastorm.io.files.reader import Block, Reader
from mediastorm.records.parsing.vectors import is_list, is_number

_VECTOR = "vector"

_FEW_NUMBERS = 8  # columns, such as a width and a height, which beside an array are tags and no vector


def pair_up(paths: list[Path], local: Callable[[Path], Path] = Path) -> list[tuple[Path, Path | None]]:
    """Each file with its table, if any: one without vectors that has the same name, or ends in the same number.

    `local` gives the file in which a table can be read.
    """
    arrays, tables = defaultdict(list), {}
    for path in paths:
        if path.suffix == ".npy":
            arrays[_number(path)].append(path)
    for table in (path for path in paths if path.suffix == ".parquet" and _number(path) in arrays):
        near = [one for one in arrays[_number(table)] if one.parent.parent == table.parent.parent]
        near = [one for one in near if one.parent == table.parent] or near
        near = [one for one in near if one.stem == table.stem] or near
        if near and _lacks_vectors(local(table)):
            if len(near) > 1 or near[0] in tables:
                raise InputError(
                    f"{table} has no vectors, and it is not clear whether it describes {near[0]} or another file; "
                    "name one folder of .npy files, and the folder of their tables"
                )
            tables[near[0]] = table
    taken = set(tables.values())
    return [(path, tables.get(path)) for path in paths if path not in taken]


def _number(path: Path) -> int | None:
    return int(found[0]) if (found := re.search(r"[0-9]+\Z", path.stem)) else None


def _lacks_vectors(path: Path) -> bool:
    import pyarrow.parquet as pq

    with contextlib.suppress(pa.ArrowException, OSError):  # its own reader says what is wrong
        schema = pq.read_schema(path)
        lists = [field.name for field in schema if is_list(field.type) and is_number(field.type.value_type)]
        numbers = [field.name for field in schema if is_number(field.type)]
        try:
            kept, spread = lay_out("", schema.names, lists, numbers, Choice())
        except InputError:
            return not lists
        return len(spread) <= _FEW_NUMBERS and not {"vector", "vectors", "delete", "update"} & set(kept.values())
    return False


class PairedReader(Reader):
    def __init__(self, content: Content, choice: Choice, table: Path) -> None:
        import pyarrow.parquet as pq

        super().__init__(content, choice)
        self._vectors, self._table = NpyReader(content, Choice()), pq.read_table(table, partitioning=None)
        self.width, names = self._vectors.width, [name for name in self._table.column_names if name != PANDAS_INDEX]
        own = dataclasses.replace(choice, vector_column=None)
        self._names = lay_out(str(table), [*names, _VECTOR], [_VECTOR], (), own)[0]
        if (count := self._vectors.count()) != len(self._table):
            raise InputError(
                f"{content.name} has {count:,} vectors, but {table} has {len(self._table):,} rows; "
                "write both again, or add the .npy file alone"
            )

    def blocks(self) -> Iterator[Block]:
        first = 0
        for block in self._vectors.blocks():
            assert isinstance(block.rows, pa.Table)
            rows = self._table.slice(first, len(block.rows)).append_column(_VECTOR, block.rows[_VECTOR])
            yield Block(rows.select(list(self._names)).rename_columns(list(self._names.values())), block.done)
            first += len(rows)
