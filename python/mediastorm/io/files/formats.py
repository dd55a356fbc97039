"""Which files can be read, and by which reader."""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from mediastorm.errors import InputError
from mediastorm.io.files.columnar import ArrowReader, ParquetReader
from mediastorm.io.files.content import Content
from mediastorm.io.files.delimited import DelimitedReader
from mediastorm.io.files.json_files import JsonReader
from mediastorm.io.files.named_arrays import BinReader, Hdf5Reader, NpyReader, NpzReader
from mediastorm.io.files.naming import Choice
from mediastorm.io.files.packed import VecsReader
from mediastorm.io.files.reader import Reader
from mediastorm.limits import MAX_DIMENSIONS
from mediastorm.records.parsing.ipc import FILE_MAGIC, STREAM_MAGIC

_READERS: dict[str, Callable[[Content, Choice], Reader]] = {
    ".npy": NpyReader,
    ".npz": NpzReader,
    ".fvecs": partial(VecsReader, kind="f4"),
    ".bvecs": partial(VecsReader, kind="u1"),
    ".fbin": partial(BinReader, kind="f4"),
    ".u8bin": partial(BinReader, kind="u1"),
    ".i8bin": partial(BinReader, kind="i1"),
    ".hdf5": Hdf5Reader,
    ".parquet": ParquetReader,
    ".arrow": ArrowReader,
    ".json": partial(JsonReader, by_line=False),
    ".jsonl": partial(JsonReader, by_line=True),
    ".csv": DelimitedReader,
    ".tsv": DelimitedReader,
}
_ALIASES = {".h5": ".hdf5", ".pq": ".parquet", ".arrows": ".arrow", ".feather": ".arrow", ".ndjson": ".jsonl"}
DATA_SET_FILES = ("dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json")
_GROUND_TRUTH = (".ivecs", ".ibin")
_MAGICS = {
    b"\x93NUMPY": ".npy",
    b"PK\x03\x04": ".npz",
    b"\x89HDF\r\n": ".hdf5",
    b"PAR1\x15": ".parquet",
    FILE_MAGIC + b"\0": ".arrow",
    STREAM_MAGIC: ".arrow",
}


def format_of(path: str | os.PathLike[str]) -> str:
    """The usual extension of the format that a name stands for, without .gz."""
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    return _ALIASES.get(suffix, suffix)


def has_vector_suffix(path: Path) -> bool:
    return format_of(path) in _READERS


def find_files(paths: Iterable[str | os.PathLike[str]]) -> tuple[list[Path], list[Path]]:
    """The files to read and those skipped. A file named outright is always read, and one found twice is read once."""
    readable: list[Path] = []
    skipped: list[Path] = []
    seen: set[Path] = set()
    for path in map(Path, paths):
        try:
            if str(path) != "-":
                path.stat()
            if str(path) == "-" or not path.is_dir():
                readable.append(path)
                seen.add(path.resolve())
                continue
            for found, wanted in _walk(path, seen):
                (readable if wanted else skipped).append(found)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}; check the path") from None
    return readable, skipped


def _walk(folder: Path, seen: set[Path]) -> Iterator[tuple[Path, bool]]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")) or path.name == "__MACOSX" or _describes_a_data_set(path):
            yield path, False
        elif path.is_dir():
            yield from _walk(path, seen)
        elif not path.is_file() or format_of(path) not in _READERS:
            yield path, False
        elif path.resolve() not in seen:
            seen.add(path.resolve())
            yield path, True


def _describes_a_data_set(path: Path) -> bool:
    """As the files do that Hugging Face's `save_to_disk` writes beside its tables."""
    return path.name in DATA_SET_FILES and (path.name != "state.json" or path.with_name("dataset_info.json").exists())


def open_reader(content: Content, choice: Choice) -> Reader:
    suffix = format_of(content.name)
    if suffix in _GROUND_TRUTH:
        raise InputError(f"{content.name} lists the neighbours of a benchmark's queries; give its base or query file")
    head = content.head(2**16)
    magic = next((suffix for magic, suffix in _MAGICS.items() if head.startswith(magic)), None)
    if magic == ".npz" and suffix != ".npz" and b".npy" not in head[:300]:
        raise InputError(f"{content.name} is a zip file or a workbook; unpack it, or save the sheet as CSV")
    suffix = magic or (suffix if suffix in _READERS else _sniff(content, head))
    if suffix in (".npy", ".fvecs", ".bvecs", ".fbin", ".u8bin", ".i8bin") and choice.names_any:
        raise InputError(f"{content.name} holds only vectors; leave out --id-column, --vector-column and the like")
    if suffix in (".json", ".jsonl", ".csv", ".tsv") and (text := _start(content)).count("\0") > len(text) / 4:
        raise content.not_text(content.name)
    return _READERS[suffix](content, choice)


def _sniff(content: Content, head: bytes) -> str:
    """The format of standard input, or of a file whose name does not say."""
    if len(head) >= 8:
        first, second = struct.unpack_from("<II", head)
        size = content.plain_path.stat().st_size if min(first, second) <= MAX_DIMENSIONS else 0
        for suffix, item in ((".fbin", 4), (".u8bin", 1)):
            if size == 8 + first * second * item > 8:
                return suffix
        for suffix, item in ((".bvecs", 1), (".fvecs", 4)):
            step = 4 + first * item
            starts = range(0, len(head) - 3, step)
            if 0 < first <= MAX_DIMENSIONS and size >= step and all(head[at : at + 4] == head[:4] for at in starts):
                return suffix
    if not set(text := _start(content)) & set("\0\1\2\3"):
        return ".json" if text[:1] in "[{" else ".csv"
    raise content.not_text(f"{content.name} is in none of the formats {', '.join(_READERS)}, and")


def _start(content: Content) -> str:
    with content.open_text() as text:
        return text.read(2**16).lstrip("\ufeff").lstrip()
