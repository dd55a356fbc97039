"""Files of whole arrays: NumPy's .npy and .npz, HDF5, and Big ANN's .fbin. Nothing in them is unpickled."""

import contextlib
import functools
import math
import struct
import tokenize
import zipfile
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.io.files.content import Content
from mediastorm.io.files.naming import Choice, find_column, listed
from mediastorm.io.files.packed import byte_order, vector_table
from mediastorm.io.files.reader import Block, Reader, rows_per_block
from mediastorm.records.arrays import from_numpy, from_utf8

_VECTOR_NAMES = ("train", "vector", "vectors", "embedding", "embeddings")
_PLURALS = {"ids": "id", "versions": "version"}


@dataclass
class _Npy:
    """An array's bare values in a stream. Its slices must be taken in order, and are short where the stream is."""

    content: Content
    stream: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool = False

    @classmethod
    def read(cls, content: Content, stream: IO[bytes]) -> "_Npy":
        try:
            version = np.lib.format.read_magic(stream)
            read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = read(stream)
            if min(shape, default=0) < 0:
                raise ValueError(f"it claims the shape {shape}")
        except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise InputError(f"{content.name} has no whole .npy header ({error}); write it with numpy.save") from None
        return cls(content, stream, shape, dtype, fortran and len(shape) == 2)

    @functools.cached_property
    def _columns(self) -> tuple[IO[bytes], int]:
        if self.content.gzipped or isinstance(self.stream, zipfile.ZipExtFile):  # these cannot seek, or only slowly
            self.stream = self.content.enter_context(self.content.spool(self.stream).open("rb"))
        return self.stream, self.stream.tell()

    def __getitem__(self, rows: slice) -> np.ndarray:
        count, item, width = rows.stop - rows.start, self.dtype.itemsize, math.prod(self.shape[1:])
        if not self.by_column:
            data = self.stream.read(count * width * item)
            return np.frombuffer(data, self.dtype, len(data) // (width * item) * width).reshape(-1, *self.shape[1:])
        stream, start = self._columns
        columns = []
        for column in range(width):
            stream.seek(start + (column * self.shape[0] + rows.start) * item)
            columns.append(stream.read(count * item))
        return np.stack([np.frombuffer(data, self.dtype, len(columns[-1]) // item) for data in columns], axis=1)


class _ArraysReader(Reader):
    """One array holds the vectors. Those with a value for each vector give ids, versions and tags."""

    def __init__(self, content: Content, choice: Choice) -> None:
        super().__init__(content, choice)
        with contextlib.ExitStack() as stack:
            arrays = self._arrays(stack)
            self._name = self._choose(arrays)
            self._query_name = "test" if "test" in arrays and choice.vector_column is None else self._name
            self.width = self._vectors(arrays, self._name).shape[-1]

    @abstractmethod
    def _arrays(self, stack: contextlib.ExitStack) -> dict[str, Any]:
        """Each array by name: something with a shape, a dtype and slices."""

    def count(self) -> int:
        with contextlib.ExitStack() as stack:
            return math.prod(self._arrays(stack)[self._name].shape[:-1])

    def blocks(self) -> Iterator[Block]:
        return self._blocks(self._name, with_fields=True)

    def query_blocks(self) -> Iterator[Block]:
        return self._blocks(self._query_name, with_fields=False)

    def _choose(self, arrays: dict[str, Any]) -> str:
        names = list(arrays)
        if self.choice.vector_column is not None:
            return find_column(self.content.name, names, self.choice.vector_column, "--vector-column")
        usual = [name for name in names if name.lower() in _VECTOR_NAMES]
        for candidates in (names, usual, [name for name in names if len(arrays[name].shape) == 2]):
            if len(candidates) == 1:
                return candidates[0]
        raise InputError(
            f"{self.content.name} holds the arrays {listed(names) or '(none)'}; "
            "name the one that has the vectors with --vector-column"
        )

    def _vectors(self, arrays: dict[str, Any], name: str) -> Any:
        array = arrays[name]
        if array.dtype.kind not in "iuf" or len(array.shape) not in (1, 2) or not array.shape[-1]:
            found = "Python objects, which are never unpickled," if array.dtype.hasobject else str(array.dtype)[:80]
            raise InputError(
                f"{self.content.name} holds {found} in the shape {array.shape}; "
                "save an array of numbers with a row for each vector"
            )
        return array

    def _fields(self, arrays: dict[str, Any], count: int) -> dict[str, Any]:
        fields = {name: array for name, array in arrays.items() if name != self._name}
        for old, new in self.choice.renamed:
            array = fields.pop(find_column(self.content.name, list(fields), old, "--rename" if new else "--leave-out"))
            if new and fields.setdefault(new, array) is not array:
                raise InputError(
                    f"{self.content.name} would have two arrays named {new} after --rename; choose another"
                )
        if self.choice.id_column is not None:
            chosen = find_column(self.content.name, list(fields), self.choice.id_column, "--id-column")
            others = {"original_id" if name == "id" else name: a for name, a in fields.items() if name != chosen}
            fields = others | {"id": fields[chosen]}
        for name in list(fields):
            if (single := _PLURALS.get(name.lower())) and single not in fields:
                fields[single] = fields.pop(name)
        for name, array in fields.items():
            if name.lower() in _PLURALS.values() and array.shape not in ((count,), ()):
                raise InputError(f"{self.content.name} has {count} vectors, but its {name}s have shape {array.shape}")
            if array.shape == (count,) and isinstance(array, _Npy) and array.dtype.hasobject:
                raise InputError(
                    f"{self.content.name}: {name} holds Python objects, which are never unpickled; "
                    "save it with .astype(str)"
                )
        return {name: array for name, array in fields.items() if array.shape == (count,)}

    def _blocks(self, name: str, with_fields: bool) -> Iterator[Block]:
        with contextlib.ExitStack() as stack:
            arrays = self._arrays(stack)
            vectors = self._vectors(arrays, name)
            width, lone = vectors.shape[-1], len(vectors.shape) == 1
            count = 1 if lone else vectors.shape[0]
            fields = self._fields(arrays, count) if with_fields else {}
            step = rows_per_block(width * vectors.dtype.itemsize + sum(a.dtype.itemsize for a in fields.values()))
            for start in range(0, count, step):
                rows = slice(start, min(count, start + step))
                matrix = vectors[0:width][None] if lone else vectors[rows]
                whole = matrix.size // width
                if whole:
                    table = vector_table(matrix)
                    for field, array in fields.items():
                        table = table.append_column(field, _column(array[rows]))
                    yield Block(table, (start + whole) / count)
                if start + whole < rows.stop:
                    raise self.content.ends_early(f"in row {start + whole} of {count}")
            if isinstance(vectors, _Npy) and vectors.stream.read(1):
                raise InputError(
                    f"{self.content.name} goes on after the {count} vectors that its header counts; "
                    "mend the header, or check that the file's extension names its format"
                )


def _column(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "iufb":
        return from_numpy(values.astype(values.dtype.newbyteorder("=")))
    texts = [v if isinstance(v, bytes) else str(v).encode(errors="surrogatepass") for v in values.tolist()]
    return from_utf8(texts)


class NpyReader(_ArraysReader):
    def _arrays(self, stack: contextlib.ExitStack) -> dict[str, Any]:
        return {"vector": _Npy.read(self.content, stack.enter_context(self.content.open()))}


class BinReader(_ArraysReader):
    """The number of vectors and their length, as two uint32, and then the vectors."""

    def __init__(self, content: Content, choice: Choice, kind: str) -> None:
        self._kind = kind
        super().__init__(content, choice)

    def _arrays(self, stack: contextlib.ExitStack) -> dict[str, Any]:
        stream = stack.enter_context(self.content.open())
        if len(head := stream.read(8)) < 8:
            raise self.content.ends_early(f"at byte {len(head)}, inside its header")
        order, _ = byte_order(self.content, head[4:])
        return {"vector": _Npy(self.content, stream, struct.unpack(f"{order}II", head), np.dtype(order + self._kind))}


class NpzReader(_ArraysReader):
    def _arrays(self, stack: contextlib.ExitStack) -> dict[str, Any]:
        if not zipfile.is_zipfile(self.content.plain_path):
            raise self.content.ends_early(f"at byte {self.content.size}, without the directory that ends an .npz file")
        archive = stack.enter_context(zipfile.ZipFile(self.content.plain_path))
        return {
            Path(member).stem: _Npy.read(self.content, stack.enter_context(archive.open(member)))
            for member in archive.namelist()
            if member.endswith(".npy")
        }


class Hdf5Reader(_ArraysReader):
    def _arrays(self, stack: contextlib.ExitStack) -> dict[str, Any]:
        import h5py

        try:
            file = stack.enter_context(h5py.File(self.content.plain_path, "r", locking=False))
        except OSError as error:
            if "truncated" in str(error):
                raise self.content.ends_early(f"at byte {self.content.size}, before its HDF5 data does") from None
            raise
        arrays = {}

        def collect(name: str, item: Any) -> None:
            # Data that lies in other files is not the content of this one. `visititems` follows no links either.
            if isinstance(item, h5py.Dataset) and item.shape and not item.external and not item.is_virtual:
                arrays[name] = item

        try:
            file.visititems(collect)
        except (KeyError, TypeError) as error:  # how h5py reports a damaged dataset
            raise OSError(*error.args) from None
        return arrays
