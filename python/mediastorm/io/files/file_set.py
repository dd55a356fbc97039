"""Many files, in folders or in S3, read one after another."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mediastorm.errors import InputError
from mediastorm.io.files.formats import DATA_SET_FILES, find_files, has_vector_suffix
from mediastorm.io.files.hive import HivePartitions
from mediastorm.io.files.paired import pair_up
from mediastorm.io.files.source import Guess, Source, open_source
from mediastorm.io.objects import Objects, ahead, is_url
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records
from mediastorm.records.parsing.builder import Checked
from mediastorm.records.spec import Spec

T = TypeVar("T")

_SMALL_OBJECT_BYTES = 16 * 2**20  # those are fetched many at a time


class _File(NamedTuple):
    path: Path
    size: int
    url: str | None = None  # it is copied to `path` for as long as it is read
    beside: Path | None = None  # the table with its ids and tags


def is_table(url: str) -> bool:
    """Not what Spark and Hugging Face keep beside their data, or are still writing."""
    names = url.split("/")[3:]
    return (
        has_vector_suffix(Path(url))
        and names[-1] not in DATA_SET_FILES
        and not any(name.startswith((".", "_")) and "=" not in name for name in names)
    )


class FileSet(contextlib.ExitStack):
    """`choice` has the options of `open_source`."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], choice: Mapping[str, Any], objects: Objects) -> None:
        super().__init__()
        self._choice, self._objects, self._open = choice, objects, self.enter_context(contextlib.ExitStack())
        found, skipped = find_files(path for path in paths if not is_url(path))
        self._files = [
            _File(path, max(1, path.stat().st_size if path != Path("-") else 0), None, beside)
            for path, beside in pair_up(found)
        ]
        self.skipped = len(skipped)
        self._first: Source | None = None
        for url in map(str, filter(is_url, paths)):
            self._list(url)
        self.file_bytes = sum(file.size for file in self._files)
        self.errors: list[str] = []  # files that could not be read to their end
        if not self._files:
            raise InputError(
                f"there is no file of vectors in {', '.join(map(str, paths))}; see `mediastorm add --help`"
            )

    @property
    def first(self) -> Source:
        """Kept open, because standard input cannot be read twice."""
        self._first = self._first or self._source(self._fetched(self._files[0]))
        return self._first

    def guess(self) -> Guess:
        return self.first.guess()

    def lists_photos(self) -> bool:
        try:
            return self.first.lists_photos()
        except InputError:
            if self._files[0].path == Path("-"):  # which cannot be read again
                raise
            return False  # it is raised again in its turn

    def blocks(self, spec: Spec) -> Iterator[tuple[Records, list[Refusal], float]]:
        def read(source: Source, constants: dict[str, object]) -> Iterator[tuple[Checked, float]]:
            return (((records, refusals), done) for records, refusals, done in source.records(spec, constants))

        return ((*checked, done) for checked, done in self.each(read))

    def each(self, read: Callable[[Source, dict[str, object]], Iterator[tuple[T, float]]]) -> Iterator[tuple[T, float]]:
        """What `read` yields for each file and its partition's columns, with the share of all that is done."""
        before, partitions = 0, HivePartitions()
        small = ahead(self._fetched_if_small, self._files, lambda file: file.size)
        for file in small if any(file.url for file in self._files[1:]) else self._files:
            first, self._first = self._first, None
            try:
                with self._open:
                    if file.url:
                        self._open.callback(file.path.unlink, missing_ok=True)
                    for item, done in read(
                        first or self._source(self._fetched(file)), partitions.columns_of(file.path)
                    ):
                        yield item, (before + done * file.size) / self.file_bytes
            except InputError as error:
                self.errors.append(str(error))
            before += file.size

    def _list(self, url: str) -> None:
        listed = list(self._objects.under(url))
        if not listed:
            raise InputError(f"there is no object at or under {url}; check the path")
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="mediastorm-", ignore_cleanup_errors=True)))
        files: dict[Path, _File] = {}
        for number, one in enumerate(listed):
            if one.url != url and not is_table("s3://-/" + one.url.removeprefix(url)):
                self.skipped += 1
                continue
            # Under the folders whose names are columns.
            path = folder.joinpath(*(name for name in one.url.split("/")[3:-1] if "=" in name), str(number))
            path.parent.mkdir(parents=True, exist_ok=True)
            # A path would drop the empty folders that tell two keys apart.
            files[Path(re.sub(r"/(?=\.?/)", "/_", one.url[5:]))] = _File(path, max(1, one.size), one.url)
        for name, table in pair_up(list(files), lambda name: self._fetched(files[name]).path):
            self._files.append(files[name]._replace(beside=table and files[table].path))

    def _source(self, file: _File) -> Source:
        return self._open.enter_context(open_source(file.path, name=file.url, beside=file.beside, **self._choice))

    def _fetched(self, file: _File) -> _File:
        if file.url and not file.path.exists():
            self._objects.download(file.url, file.path)
        return file

    def _fetched_if_small(self, file: _File) -> _File:
        with contextlib.suppress(InputError):  # which is raised again in its turn
            return self._fetched(file) if file.size <= _SMALL_OBJECT_BYTES else file
        return file
