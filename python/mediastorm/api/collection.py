"""`Collection`: add to, search and read one collection."""

import contextlib
import copy
import dataclasses
import os
import random
import secrets
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import orjson
import pyarrow as pa

from mediastorm.api.handle import Handle, Opened
from mediastorm.api.inputs import Rows, open_input, paths_in
from mediastorm.api.writers import AddReport, Write
from mediastorm.errors import InputError, UsageError
from mediastorm.index import bulk
from mediastorm.index.storage.catalog import Catalog, CollectionExistsError, check_name
from mediastorm.index.storage.copy import copy_collection
from mediastorm.index.storage.lookup import Record, get_attachments, get_records, live_records
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.purge import PurgeReport, purge
from mediastorm.index.storage.refusals import read_refusals
from mediastorm.index.storage.selection import count_by, count_passing, passing
from mediastorm.index.storage.sweep import held
from mediastorm.io.files.export import write_records
from mediastorm.io.files.formats import has_vector_suffix
from mediastorm.io.files.source import open_source
from mediastorm.io.stores.sqlite import SqliteStore
from mediastorm.progress import Progress, no_progress
from mediastorm.records.arrays import from_numpy
from mediastorm.records.block import Refusal
from mediastorm.records.parsing.fields import check_id
from mediastorm.records.parsing.queries import check_queries
from mediastorm.records.search_options import SearchOptions
from mediastorm.records.spec import Spec
from mediastorm.search.photo_search import options_for_vectors, photo_results
from mediastorm.search.results import Results, UnevenResults
from mediastorm.search.searcher import Searcher
from mediastorm.search.text_search import embed_queries
from mediastorm.settings import Settings

if TYPE_CHECKING:
    from mediastorm.api.duplicates import Verdict

T = TypeVar("T")

ENGINES = ("auto", "flink", "process")
LOCAL_FLINK_BYTES = 64 * 2**20  # below this, starting a JVM takes far longer than the indexing


class IncompleteAddError(InputError):
    """Some files could not be read to their end. `report` counts all that was read, and that much is kept."""

    def __init__(self, errors: list[str], report: AddReport) -> None:
        super().__init__("\n".join(errors))
        self.report = report


class Answer(NamedTuple):
    """To a block of vectors, or to one photo or text."""

    results: Results
    name: str | None = None
    thumbnail: bytes | None = None
    error: str | None = None


class Tagged(NamedTuple):
    id: str
    tags: dict[str, Any]


class Collection:
    """Keep one and reuse it: its searches copy what they need of the index, and later ones only catch up."""

    def __init__(self, settings: Settings, catalog: Catalog, name: str) -> None:
        self.name = check_name(name)
        self._catalog, self.handle = catalog, Handle(settings, catalog, name)

    @property
    def spec(self) -> Spec:
        return self.handle.current().stored.spec

    def add(
        self,
        data: Any,
        ids: Any = None,
        *,
        tags: Any = None,
        versions: Any = None,
        wait: bool = True,
        engine: str = "auto",
        id_column: str | None = None,
        vector_column: str | None = None,
        encoding: str | None = None,
        rename: Mapping[str, str] | None = None,
        leave_out: Sequence[str] | None = None,
        prune: bool = False,
        progress: Progress = no_progress,
    ) -> AddReport:
        """Index an array, an Arrow table, dictionaries, or files and folders of vectors or photos.

        Returns once they are searchable. A missing collection is created from the data. `engine` says where an
        embedded write runs. Photos that have moved are followed; with `prune`, those whose files are gone are deleted.
        """
        if engine not in ENGINES or (engine == "process" and not self.handle.settings.embedded):
            raise UsageError(f"engine is {engine!r}; choose auto, flink or, for the embedded store, process")
        columns = {"id": ids, "tags": tags, "version": versions}
        paths, existing = paths_in(data), self._catalog.find(self.name)
        if paths and any(values is not None for values in columns.values()):
            raise UsageError("ids, tags and versions go with an array; files carry their own")
        choice: dict[str, Any] = {"id_column": id_column, "vector_column": vector_column, "encoding": encoding}
        choice |= {"rename": rename or None, "leave_out": leave_out or None}
        if not paths:
            _refuse_columns("arrays, tables or dictionaries", **choice)
        elif _are_photos(paths, existing.spec if existing else None):
            _refuse_columns("photos", **choice)
            return self._add_photos(paths, wait, engine, prune, progress)
        if prune:
            raise UsageError("prune deletes photos whose files are gone; it goes only with a folder of photos")
        reading = {**choice, "texts": bool(existing and existing.spec.of_texts)}
        with contextlib.closing(open_input(data, columns, reading)) as source, self.handle.writing:
            write = self._start_write(lambda: Spec(**source.guess()._asdict()), progress)
            write.report.skipped, blocks = source.skipped, source.blocks(self.spec)
            if not self.handle.settings.embedded:
                write.through_kafka(blocks, wait)
            elif _wants_flink(engine, source.file_bytes):
                write.through_local_flink(blocks)
            elif isinstance(source, Rows) and source.is_one_table and bulk.suits(self.spec, len(source.rows)):
                write.in_bulk(source.coming(self.spec), partial(source.blocks, self.spec))
            else:
                write.in_process(blocks)
        if source.errors:
            raise IncompleteAddError(source.errors, write.report)
        return write.report

    def _add_photos(self, paths: list[Any], wait: bool, engine: str, prune: bool, progress: Progress) -> AddReport:
        from mediastorm.api.moves import Moves
        from mediastorm.extract.photos import Photos, feature_spec

        progress("Looking for photos", None)
        photos = Photos(paths)
        if prune and not photos.folders:
            raise UsageError("prune looks for missing files in the folders that are added; name a folder")
        with self.handle.writing:
            write, spec = self._start_write(lambda: feature_spec("mpeg7"), progress), self.spec
            moves = Moves(self, photos)
            write.report.skipped = photos.skipped
            if not self.handle.settings.embedded:
                write.through_kafka(photos.image_messages(), wait and bool(photos.files), "images")
            elif _wants_flink(engine, photos.file_bytes):
                write.through_local_flink(photos.path_messages(), "images")
            else:
                write.in_process(photos.records(spec, self.handle.settings.parallelism))
        moves.finish(write.report, prune, wait)
        return write.report

    def _start_write(self, spec_if_missing: Callable[[], Spec], progress: Progress) -> Write:
        created = False
        while not self._catalog.find(self.name):
            try:
                created = bool(self._catalog.create(self.name, spec_if_missing()))
            except CollectionExistsError:
                if self._catalog.alias_target(self.name):
                    raise
                time.sleep(random.uniform(0.05, 0.25))  # another writer is creating it
        write = Write(self.handle, progress)
        write.report.created = created
        return write

    def delete(
        self, ids: Any = None, *, where: str | None = None, version: int | None = None, wait: bool = True
    ) -> AddReport:
        """Hide every earlier write of these ids, or of those that now pass a filter. An absent id is no error."""
        if (ids is None) == (where is None):
            raise UsageError("give either ids or where")
        if self.spec.versioned != (version is not None):
            advice = "give the version of the delete" if version is None else "leave the version out"
            raise UsageError(f"{self.name} has {'' if version is None else 'no '}versions; {advice}")
        if where is None:
            return self.add([{"id": id, "delete": True, "version": version} for id in _ids(ids)], wait=wait)
        table = pa.table({"id": pa.chunked_array([block["id"] for block in self._passing(where)], pa.string())})
        for name, value in {"delete": True, "version": version}.items():
            table = table if value is None else table.append_column(name, from_numpy(np.full(len(table), value)))
        return self.add(table, wait=wait)

    def count(self, where: str | None = None) -> int:
        """Of the live records that pass the filter."""
        SearchOptions(where=where)
        return self.handle.read_mirror(lambda mirror: count_passing(mirror, mirror.filter(where)))

    def count_by(self, tag: str, where: str | None = None) -> list[tuple[Any, int]]:
        """Each value of a tag and how many records hold it, the commonest first."""
        SearchOptions(where=where)
        return self.handle.read_mirror(lambda mirror: count_by(mirror, tag, mirror.filter(where)))

    def records(self, where: str | None = None) -> Generator[Tagged, None, None]:
        """The id and tags of each record that passes the filter when the first is asked for, in no order."""
        for block in self._passing(where):
            for id, tags in zip(block["id"].to_pylist(), block["tags"].to_pylist(), strict=True):
                yield Tagged(id, orjson.loads(tags or "{}"))

    def _passing(self, where: str | None) -> Iterator[pa.RecordBatch]:
        SearchOptions(where=where)
        with held(self.handle.current().stored) as renew:
            mirror, wanted = self.handle.read_mirror(lambda mirror: (copy.copy(mirror), mirror.filter(where)))
            yield from _each(passing(mirror, wanted), renew)

    def search(
        self,
        queries: Any = None,
        k: int | None = None,
        *,
        text: str | Sequence[str] | None = None,
        exact: bool = False,
        radius: float | None = None,
        where: str | None = None,
        probes: int | None = None,
        window: int | None = None,
        refresh: bool = True,
        encoding: str | None = None,
    ) -> Results:
        """The k nearest ids for one vector or many, for an image's bytes, for each query in files and folders, or
        for one `text` or many.

        k is 10 unless told. With a radius and no k, all within it are given; with both, `more` says if k cut them.
        With `refresh=False` the store is not checked for new writes, and the answer is as of this object's last read.
        """
        options = SearchOptions(k, exact, radius, where, probes, window)
        if (queries is None) == (text is None):
            raise UsageError("give either queries (vectors, an image or paths) or text")
        if text is not None:
            _refuse_columns("text", encoding=encoding)
            return self._search(embed_queries(self.spec, text), options, refresh)
        if not (paths := paths_in(queries)):
            _refuse_columns("arrays or images", encoding=encoding)
            if isinstance(queries, bytes):
                return _together([self._search_photo(queries, options, refresh).results], options)
            return self._search(queries, options, refresh)
        answers = []
        for answer in (answer for path in paths for answer in self.search_path(path, options, None, refresh, encoding)):
            if answer.error:
                raise InputError(f"{answer.name}: {answer.error}")
            answers.append(answer.results)
        return _together(answers, options)

    def search_path(
        self,
        path: str | os.PathLike[str],
        options: SearchOptions,
        vector_column: str | None = None,
        refresh: bool = True,
        encoding: str | None = None,
    ) -> Iterator[Answer]:
        """The answers to a file of vectors, some at a time, or to each photo in a file or a folder."""
        spec = self.spec
        if not _are_photos([path], spec):
            with open_source(path, vector_column=vector_column, encoding=encoding) as source:
                for queries in source.queries(spec):
                    yield from map(Answer, self._stream(queries, options, refresh))
            return
        from mediastorm.extract.photos import Photos

        _refuse_columns("photos", vector_column=vector_column, encoding=encoding)
        photos = Photos([path])
        yield from (Answer(Results.empty(1, 0), one.source, error=one.reason) for one in photos.refusals)
        for photo in photos.files:
            try:
                yield self._search_photo(photo.path, options, refresh)._replace(name=photo.id)
            except InputError as error:
                yield Answer(Results.empty(1, 0), photo.id, error=str(error))

    def _search(self, queries: Any, options: SearchOptions, refresh: bool) -> Results:
        return self._with_searcher(lambda searcher, matrix: searcher.search(matrix, options, False), queries, refresh)

    def _stream(self, queries: np.ndarray, options: SearchOptions, refresh: bool) -> Iterator[Results]:
        """A radius without k can make every answer as large as the collection, so those come one by one."""
        if options.width:
            return iter([self._search(queries, options, refresh)])
        stream = self._with_searcher(lambda searcher, matrix: searcher.stream(matrix, options), queries, refresh)

        def step() -> Results:
            with self.handle.reading:
                return next(stream)

        return (step() for _ in queries)

    def _with_searcher(self, call: Callable[[Searcher, np.ndarray], T], queries: Any, refresh: bool) -> T:
        def search(opened: Opened) -> T:
            if refresh:
                opened.searcher.catch_up()  # first, since the name may now belong to a collection of another shape
            return call(opened.searcher, check_queries(queries, opened.stored.spec))

        return self.handle.read(search)

    def _search_photo(self, image: bytes | Path, options: SearchOptions, refresh: bool) -> Answer:
        opened = self.handle.current()
        features, spec = opened.extractor.extract(image, with_thumbnail=True), opened.stored.spec
        found = self._search(features.vectors.astype(np.float32), options_for_vectors(spec, options), refresh)
        return Answer(photo_results(spec, found, options).costing(found), thumbnail=features.thumbnail)

    def duplicates(self, images_or_ids: Any = None, *, where: str | None = None) -> list["Verdict"]:
        """A verdict for each image's bytes, path, or id in the collection. With nothing given, for all its photos."""
        from mediastorm.api import duplicates

        if images_or_ids is None:
            return duplicates.survey(self, where=where).verdicts
        return list(duplicates.verdicts(self, images_or_ids, where))

    def thumbnails(self, ids: Any) -> list[bytes | None]:
        """A small JPEG for each id, or None where there is none."""
        from mediastorm.extract.extraction import thumbnail_in

        wanted = _ids(ids)
        found = self.handle.read_mirror(lambda mirror: get_attachments(mirror, wanted), resolve=False)
        return [thumbnail_in(found.get(id)) for id in wanted]

    def get(self, ids: Any) -> list[Record | None]:
        """A record for each id, or None where there is none."""
        wanted = _ids(ids)
        found = self.handle.read_mirror(lambda mirror: get_records(mirror, wanted), resolve=False)
        return [found.get(id) for id in wanted]

    def info(self) -> dict[str, Any]:
        def describe(mirror: Mirror) -> dict[str, Any]:
            stored, manifest = mirror.stored, mirror.manifest
            codebook = stored.codebook(manifest.codebook)
            return {
                "name": self.name,
                "count": mirror.count(),
                **dataclasses.asdict(stored.spec),
                "cells": len(codebook.centroids),
                "probes": codebook.probes,
                "code_bytes": codebook.width,
                "runs": len(manifest.listed),
                "stored_bytes": manifest.size,
            }

        return self.handle.read_mirror(describe)

    def refused(self) -> Iterator[Refusal]:
        """Every record that was refused, and every stretch of input that Kafka lost."""
        return read_refusals(self.handle.current().stored)

    def purge(self, progress: Progress = no_progress) -> PurgeReport:
        """Erase what is deleted, replaced or expired from the store now, and the reasons of refusals."""
        report = purge((opened := self.handle.current()).stored, progress)
        opened.mirror.disk.keep_only(opened.stored.manifest().segment_ids)
        return report

    def export(self, path: str | os.PathLike[str]) -> int:
        """Write the live records in the format that the file's name says, and return how many."""
        with held(self.handle.current().stored) as renew:

            def write(mirror: Mirror) -> int:
                return write_records(path, mirror.stored.spec, _each(live_records(mirror), renew))

            return self.handle.read_mirror(write)

    def backup(self, path: str | os.PathLike[str], progress: Progress = no_progress) -> None:
        """Copy the live records as they are at one moment into a file, while indexing goes on."""
        target, stored = Path(path), self.handle.current().stored
        if target.is_dir() or not target.parent.is_dir():
            raise UsageError(f"cannot write {target}: name a file in a folder that exists")
        if target.resolve().parent == self.handle.settings.home and target.name.startswith(
            ("store.sqlite", "mediastorm.")
        ):
            raise UsageError(f"{target} is the home's own file; give the backup another name")
        draft = SqliteStore(target.with_name(f".{target.name}.{secrets.token_hex(4)}"), shared=False)
        try:
            with held(stored) as renew, contextlib.closing(draft):

                def report(done: float) -> None:
                    renew()
                    progress("Copying", done)

                copy_collection(stored, Catalog(draft), self.name, report, refusals=False)
            draft.path.replace(target)
        finally:
            draft.path.unlink(missing_ok=True)


def _together(answers: list[Results], options: SearchOptions) -> Results:
    if options.width:
        return Results.joined(answers or [Results.empty(0, options.width)])
    return UnevenResults([one for answer in answers for one in answer.each()])


def _refuse_columns(data: str, **choice: str | None) -> None:
    if given := [name for name, column in choice.items() if column is not None]:
        what = "that of" if given[0] == "encoding" else "a column in"
        raise UsageError(f"{given[0]} names {what} a file of vectors, and does nothing for {data}; leave it out")


def _wants_flink(engine: str, file_bytes: int) -> bool:
    return engine == "flink" or (engine == "auto" and file_bytes > LOCAL_FLINK_BYTES)


def _are_photos(paths: list[Any], spec: Spec | None) -> bool:
    if all(has_vector_suffix(Path(path)) and not Path(path).is_dir() for path in paths):
        return False  # without loading the image libraries
    from mediastorm.extract.photos import are_photos

    return are_photos(paths, spec)


def _each(items: Iterable[T], call: Callable[[], None]) -> Iterator[T]:
    for item in items:
        call()
        yield item


def _ids(ids: Any) -> list[str]:
    values = [ids] if np.isscalar(ids) else ids.to_pylist() if hasattr(ids, "to_pylist") else list(ids)
    try:
        return [check_id(value).decode() for value in values]
    except InputError as error:
        raise UsageError(f"a bad id was given: {error}") from None
