"""One call of `add`: what its data is, and which way it takes into the collection."""

import contextlib
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mediastorm.api.handle import CollectionLike
from mediastorm.api.inputs import Rows, open_input, paths_in
from mediastorm.api.writers import Write
from mediastorm.errors import InputError, UsageError
from mediastorm.index import bulk
from mediastorm.index.storage.catalog import Catalog, CollectionExistsError
from mediastorm.io.files.file_set import FileSet
from mediastorm.io.files.formats import has_vector_suffix
from mediastorm.io.files.source import Source
from mediastorm.io.objects import is_url
from mediastorm.progress import Progress
from mediastorm.records.answers import AddReport
from mediastorm.records.spec import Spec

if TYPE_CHECKING:
    from mediastorm.extract.streams import Listed

ENGINES = ("auto", "flink", "process")
LOCAL_FLINK_BYTES = 64 * 2**20  # below this, starting a JVM takes far longer than the indexing


class IncompleteAddError(InputError):
    """Some files could not be read to their end. `report` counts all that was read, and that much is kept."""

    def __init__(self, errors: list[str], report: AddReport) -> None:
        super().__init__("\n".join(errors))
        self.report = report


@dataclass
class Adding:
    collection: CollectionLike
    catalog: Catalog
    wait: bool
    engine: str
    progress: Progress

    def __post_init__(self) -> None:
        self._handle, self._settings = self.collection.handle, self.collection.handle.settings
        # Kafka orders the writes to a cluster, so that they can wait side by side.
        self._turn: Any = self._handle.writing if self._settings.embedded else contextlib.nullcontext()
        if self.engine not in ENGINES or (self.engine == "process" and not self._settings.embedded):
            raise UsageError(f"engine is {self.engine!r}; choose auto, flink or, for the embedded store, process")

    def add(self, data: Any, columns: Mapping[str, Any], choice: Mapping[str, Any], prune: bool) -> AddReport:
        """`columns` gives an array its ids, tags and versions, and `choice` names a file's columns."""
        paths, existing = paths_in(data), self.catalog.find(self.collection.name)
        spec, urls = existing.spec if existing else None, list(filter(is_url, paths))
        if paths and any(values is not None for values in columns.values()):
            raise UsageError("ids, tags and versions go with an array; files carry their own")
        if 0 < len(urls) < len(paths):
            raise UsageError("give either files or s3:// URLs, and the others in a call of their own")
        if not paths:
            refuse_columns("arrays, tables or dictionaries", **choice)
        elif not urls and are_photos(paths, spec):
            refuse_columns("photos", **choice)
            return self._photo_files(paths, prune)
        if prune:
            raise UsageError("prune deletes photos whose files are gone; it goes only with a folder of photos")
        if urls and (not spec or spec.of_photos):
            from mediastorm.api import photo_objects

            if photo_objects.are_photo_objects(self._handle.objects, urls):
                refuse_columns("photos", **choice)
                return self._photos(lambda write: photo_objects.changed_photos(self._handle, urls, write.report))
        source, lists_photos = self._open(data, columns, choice, spec)
        with contextlib.closing(source):
            report = self._photos(partial(_listed_photos, source)) if lists_photos else self._records(source)
        if source.errors:
            raise IncompleteAddError(source.errors, report)
        return report

    def _open(
        self, data: Any, columns: Mapping[str, Any], choice: Mapping[str, Any], spec: Spec | None
    ) -> tuple[FileSet | Rows, bool]:
        """The input, and whether its rows are photos. For a new collection, they are only if they have no vectors."""
        reading = {**choice, "texts": bool(spec and spec.of_texts), "photos": bool(spec and spec.of_photos)}
        source = open_input(data, columns, reading, self._handle.objects)
        if spec or isinstance(source, Rows):
            return source, (not spec or spec.of_photos) and source.lists_photos()
        try:
            source.guess()
        except InputError:
            source.close()
            if "-" not in map(str, paths_in(data)):  # which cannot be read twice
                again = open_input(data, columns, reading | {"photos": True}, self._handle.objects)
                if again.lists_photos():
                    return again, True
                again.close()
            raise
        return source, False

    def _records(self, source: FileSet | Rows) -> AddReport:
        with self._turn:
            write = self._start(lambda: Spec(**source.guess()._asdict()))
            write.report.skipped, spec = source.skipped, write.spec
            if not self._settings.embedded:
                write.through_kafka(source.blocks(spec), self.wait)
            elif self._wants_flink(source.file_bytes):
                write.through_local_flink(source.blocks(spec))
            elif isinstance(source, Rows) and source.is_one_table and bulk.suits(spec, len(source.rows)):
                write.in_bulk(source.coming(spec), partial(source.blocks, spec))
            else:
                write.in_process(source.blocks(spec))
        return write.report

    def _photo_files(self, paths: list[Any], prune: bool) -> AddReport:
        from mediastorm.api.moves import Moves
        from mediastorm.extract.photos import Photos

        self.progress("Looking for photos", None)
        photos = Photos(paths)
        if prune and not photos.folders:
            raise UsageError("prune looks for missing files in the folders that are added; name a folder")
        with self._handle.writing:
            write, moves = self._start(_default_photos), Moves(self.collection, photos)
            write.report.skipped = photos.skipped
            if self._settings.embedded and self._wants_flink(photos.file_bytes):
                write.through_local_flink(photos.path_messages(), "images")
            else:
                self._write_photos(write, photos.listed(), self.wait and bool(photos.files))
        moves.finish(write.report, prune, self.wait)
        return write.report

    def _photos(self, listed: Callable[[Write], Iterable["Listed"]]) -> AddReport:
        with self._turn:
            self._write_photos(write := self._start(_default_photos), listed(write), self.wait)
        return write.report

    def _write_photos(self, write: Write, photos: Iterable["Listed"], wait: bool) -> None:
        from mediastorm.extract import streams

        if self._settings.embedded:
            write.in_process(streams.extracted(photos, write.spec, self._settings.parallelism, self._handle.objects))
        else:
            write.through_kafka(streams.messages(photos, self._handle.objects), wait, "images")

    def _start(self, spec_if_missing: Callable[[], Spec]) -> Write:
        created, name = False, self.collection.name
        while not self.catalog.find(name):
            try:
                created = bool(self.catalog.create(name, spec_if_missing()))
            except CollectionExistsError:
                if self.catalog.alias_target(name):
                    raise
                time.sleep(random.uniform(0.05, 0.25))  # another writer is creating it
        write = Write(self._handle, self.progress)
        write.report.created = created
        return write

    def _wants_flink(self, file_bytes: int) -> bool:
        return self.engine == "flink" or (self.engine == "auto" and file_bytes > LOCAL_FLINK_BYTES)


def _default_photos() -> Spec:
    from mediastorm.extract.photos import feature_spec

    return feature_spec("mpeg7")


def _listed_photos(source: FileSet | Rows, write: Write) -> Iterator["Listed"]:
    from mediastorm.extract.listed import id_of_bytes, photo_of_row

    def of_file(file: Source, constants: dict[str, object]) -> Iterator[tuple[Any, float]]:
        folder = os.path.dirname(file.name)
        return ((photo_of_row(row, folder, write.spec), done) for rows, done in file.rows(constants) for row in rows)

    write.report.skipped = source.skipped
    if isinstance(source, FileSet):
        return source.each(of_file)
    rows = enumerate(source.listed(id_of_bytes), 1)
    return ((photo_of_row(row, "", write.spec), number / len(source.rows)) for number, row in rows)


def refuse_columns(data: str, **choice: object) -> None:
    if given := [name for name, column in choice.items() if column is not None]:
        what = "that of" if given[0] == "encoding" else "a column in"
        raise UsageError(f"{given[0]} names {what} a file of vectors, and does nothing for {data}; leave it out")


def are_photos(paths: list[Any], spec: Spec | None) -> bool:
    if all(has_vector_suffix(Path(path)) and not Path(path).is_dir() for path in paths):
        return False  # without loading the image libraries
    from mediastorm.extract import photos

    return photos.are_photos(paths, spec)
