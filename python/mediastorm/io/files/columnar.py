"""Parquet files, and Arrow IPC files and streams."""

import contextlib
import struct
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.io.files import spark_vectors
from mediastorm.io.files.content import Content
from mediastorm.io.files.naming import Choice, lay_out
from mediastorm.io.files.reader import Block, Reader, gathered, rows_per_block
from mediastorm.records.arrays import bitmap, from_numpy, to_numpy, valid
from mediastorm.records.parsing.columns import safe_columns
from mediastorm.records.parsing.ipc import BATCH_TYPES, FILE_MAGIC, STREAM_MAGIC, batch_header
from mediastorm.records.parsing.vectors import is_list, is_number

PANDAS_INDEX = "__index_level_0__"


class _ColumnarReader(Reader):
    def __init__(self, content: Content, choice: Choice) -> None:
        super().__init__(content, choice)
        schema = self._schema()
        kinds = {field.name: getattr(field.type, "storage_type", field.type) for field in schema}
        self._from_spark = [name for name, kind in kinds.items() if spark_vectors.is_spark_vector(kind)]
        kinds |= dict.fromkeys(self._from_spark, spark_vectors.LIST_TYPE)
        if len(kinds) < len(schema):
            raise InputError(f"{content.name} has two columns of one name; rename one")
        # An unnamed pandas index of numbers is left over from filtering rows. One of text names them.
        index = None if choice.id_column == PANDAS_INDEX else kinds.pop(PANDAS_INDEX, None)
        lists = {name for name, kind in kinds.items() if is_list(kind) and is_number(kind.value_type)}
        numbers = {name for name, kind in kinds.items() if is_number(kind)}
        self._names, self._spread = lay_out(content.name, list(kinds), lists, numbers, choice)
        if index is not None and not is_number(index):
            self._names[PANDAS_INDEX] = "index" if "id" in self._names.values() else "id"
        if strangers := [name for name in self._spread if name not in numbers]:
            raise InputError(f"{content.name}: the vector's column {strangers[0]!r} holds {kinds[strangers[0]]}")
        self.width = len(self._spread) or None
        for name, field in self._names.items():
            if field in ("vector", "vectors") and is_list(kind := kinds[name]):
                if is_list(kind.value_type) and "vectors" not in self._names.values():
                    self._names[name] = field = "vectors"
                kind = kind.value_type if field == "vectors" else kind
                self.width = kind.list_size if pa.types.is_fixed_size_list(kind) else self.width

    @abstractmethod
    def _schema(self) -> pa.Schema: ...

    @abstractmethod
    def _tables(self) -> Iterator[tuple[pa.Table, float]]:
        """The file in blocks, each with the share that is done."""

    def blocks(self) -> Iterator[Block]:
        for table, done in self._tables():
            for name, column in safe_columns(table.select(self._from_spark)).items():
                table = table.set_column(table.column_names.index(name), name, spark_vectors.dense(column))
            rows = table.select(list(self._names)).rename_columns(list(self._names.values()))
            if self._spread:
                vectors = _stacked(list(safe_columns(table.select(self._spread)).values()))
                rows = pa.Table.from_arrays([*rows.columns, vectors], [*rows.column_names, "vector"])
            yield Block(rows, done)


def _stacked(columns: list[pa.Array]) -> pa.FixedSizeListArray:
    values = from_numpy(np.stack([to_numpy(column) for column in columns], axis=1))
    if any(column.null_count for column in columns):
        present = bitmap(np.stack([valid(column) for column in columns], axis=1).ravel())
        values = pa.Array.from_buffers(values.type, len(values), [present, values.buffers()[1]])
    return pa.FixedSizeListArray.from_arrays(values, len(columns))


class ParquetReader(_ColumnarReader):
    def _schema(self) -> pa.Schema:
        import pyarrow.parquet as pq

        with self.content.plain_path.open("rb") as file:
            begins = file.read(4)
            end = file.seek(0, 2)
            file.seek(max(0, end - 4))
            if begins == b"PAR1" and (end < 12 or file.read() != b"PAR1"):
                raise self.content.ends_early(f"at byte {end}, without the footer that ends a Parquet file")
            with pq.ParquetFile(file) as parquet:
                return parquet.schema_arrow

    def _tables(self) -> Iterator[tuple[pa.Table, float]]:
        import pyarrow.parquet as pq

        # Without a buffer size, a whole row group is read at once, and many writers make the file one group.
        with pa.OSFile(bytes(self.content.plain_path)) as file, pq.ParquetFile(file, buffer_size=2**16) as parquet:
            groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
            chunks = (group.column(at) for group in groups for at in range(group.num_columns))
            size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
            total, read = max(1, parquet.metadata.num_rows), 0
            for batch in parquet.iter_batches(rows_per_block(size / total), use_threads=False):
                read += batch.num_rows
                yield pa.Table.from_batches([batch]), min(1.0, read / total)


class ArrowReader(_ColumnarReader):
    @property
    def _has_bare_schema(self) -> bool:
        """Polars leaves out the length of a file's first message, so only the footer leads to the rest."""
        return self.content.head(12) == FILE_MAGIC + b"\0\0\4\0\0\0"

    def _schema(self) -> pa.Schema:
        if self._has_bare_schema:
            with pa.memory_map(bytes(self.content.plain_path)) as file:
                return pa.ipc.open_file(file).schema
        with self.content.open() as stream:
            return pa.ipc.open_stream(self._past_mark(stream)).schema

    def _past_mark(self, stream: Any) -> Any:
        """An Arrow file is a stream between a mark and a footer, and read so, it needs no footer."""
        head = self.content.head(2**20 if self._has_bare_schema else 72)
        if self._has_bare_schema:
            stream.read(next((at for at in range(8, len(head), 8) if head.startswith(STREAM_MAGIC, at)), 0))
        elif head.startswith(FILE_MAGIC):
            stream.read(len(head) - len(head[len(FILE_MAGIC) :].lstrip(b"\0")))
        return stream

    def _check_headers(self, file: pa.MemoryMappedFile) -> None:
        # A file that is only cut short is left for the reading to report, after its whole batches.
        with contextlib.suppress(pa.ArrowException, OSError, struct.error):
            for message in pa.ipc.MessageReader.open_stream(self._past_mark(file)):
                if message.type in BATCH_TYPES:
                    batch_header(message)
        file.seek(0)

    def _tables(self) -> Iterator[tuple[pa.Table, float]]:
        return ((pa.Table.from_batches(batches), done[-1]) for batches, done in gathered(self._slices()))

    def _slices(self) -> Iterator[tuple[pa.RecordBatch, float, int]]:
        row = 0
        # Mapped, so that one huge batch is not copied into memory.
        with pa.memory_map(bytes(self.content.plain_path)) as file:
            try:
                for batch, begin, end in self._batches(file):
                    batch.validate()
                    step = rows_per_block(row_bytes := batch.get_total_buffer_size() / max(1, len(batch)))
                    for start in range(0, len(batch), step):
                        part = batch.slice(start, step)
                        size = 2 * len(part) * max(int(row_bytes), 64)  # from half a block up, it is not worth a copy
                        yield part, begin + (end - begin) * (start + len(part)) / len(batch), size
                    row += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise InputError(
                    f"{self.content.name} is cut short or damaged: it ends at row {row} ({error}); "
                    "copy or write the file again"
                ) from None

    def _batches(self, file: pa.MemoryMappedFile) -> Iterator[tuple[pa.RecordBatch, float, float]]:
        """Each batch, and the shares of the file at which it begins and ends."""
        self._check_headers(file)
        marked = file.read_at(len(FILE_MAGIC), 0) == FILE_MAGIC
        if marked and file.read_at(len(FILE_MAGIC), file.size() - len(FILE_MAGIC)) == FILE_MAGIC:
            reader = pa.ipc.open_file(file)
            if not reader.schema.equals(self._schema()):
                raise OSError("its footer names other columns than its beginning")
            for at in range(count := reader.num_record_batches):
                yield reader.get_batch(at), at / count, (at + 1) / count
            return
        stream, begin = pa.ipc.open_stream(self._past_mark(file)), 0.0
        while True:
            for batch in stream:
                yield batch, begin, (begin := file.tell() / file.size())
            if marked:
                raise OSError("the footer of the Arrow file is missing")
            if file.tell() == file.size():
                return
            stream = pa.ipc.open_stream(file)  # streams that were joined with cat
            if not stream.schema.equals(self._schema()):
                raise OSError("a second stream with other columns follows")
