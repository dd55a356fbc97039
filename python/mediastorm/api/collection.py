"""`Collection`: add to, search and read one collection."""

import contextlib
import copy
import dataclasses
import os
import secrets
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import orjson
import pyarrow as pa

from mediastorm.api.adding import Adding, are_photos, refuse_columns
from mediastorm.api.handle import Handle, Opened
from mediastorm.api.inputs import paths_in
from mediastorm.api.writers import deletes_of
from mediastorm.errors import InputError, UsageError
from mediastorm.index.storage.catalog import Catalog, check_name
from mediastorm.index.storage.copy import copy_collection
from mediastorm.index.storage.lookup import get_attachments, get_records, live_records
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.purge import PurgeReport, purge
from mediastorm.index.storage.refusals import read_refusals
from mediastorm.index.storage.selection import count_by, count_passing, passing
from mediastorm.index.storage.sizes import byte_counts, count_with_keypoints
from mediastorm.index.storage.sweep import held
from mediastorm.io.files.export import write_records
from mediastorm.io.files.source import open_source
from mediastorm.io.stores.sqlite import SqliteStore
from mediastorm.progress import Progress, no_progress
from mediastorm.records.answers import AddReport, Record, Refusal, Tagged
from mediastorm.records.parsing.fields import check_id
from mediastorm.records.parsing.queries import check_queries
from mediastorm.records.parsing.updates import check_update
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


class Answer(NamedTuple):
    """To a block of vectors, or to one photo or text."""

    results: Results
    name: str | None = None
    thumbnail: bytes | None = None
    error: str | None = None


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
        """Index an array, an Arrow table, dictionaries, or files, folders and s3:// URLs of vectors or photos.

        Returns once they are searchable. A missing collection is created from the data. `engine` says where an
        embedded write runs. Photos that have moved are followed; with `prune`, those whose files are gone are deleted.
        """
        columns = {"id": ids, "tags": tags, "version": versions}
        choice: dict[str, Any] = {"id_column": id_column, "vector_column": vector_column, "encoding": encoding}
        choice |= {"rename": rename or None, "leave_out": leave_out or None}
        return Adding(self, self._catalog, wait, engine, progress).add(data, columns, choice, prune)

    def delete(
        self, ids: Any = None, *, where: str | None = None, version: int | None = None, wait: bool = True
    ) -> AddReport:
        """Hide every earlier write of these ids, or every record that passes a filter. An absent id is no error."""
        if where is not None or ids is None:
            return self._change(ids, where, {"delete": True, "version": version}, wait)
        if self.spec.versioned != (version is not None):
            advice = "give the version of the delete" if version is None else "leave the version out"
            raise UsageError(f"{self.name} has {'' if version is None else 'no '}versions; {advice}")
        return self.add(deletes_of(self.handle, _ids(ids), version), wait=wait)

    def update(
        self,
        ids: Any = None,
        tags: Mapping[str, Any] | None = None,
        *,
        where: str | None = None,
        version: int | None = None,
        wait: bool = True,
    ) -> AddReport:
        """Set these tags of some records, or of all that pass a filter. None removes a tag, and the others stay."""
        if not tags:
            raise UsageError('give the tags to set, as in {"state": "blocked"}; None removes one')
        return self._change(ids, where, {"update": tags, "version": version}, wait)

    def _change(self, ids: Any, where: str | None, change: dict[str, Any], wait: bool) -> AddReport:
        if (ids is None) == (where is None):
            raise UsageError("give either ids or where")
        matched = None if where is None else self.count(where)
        try:
            check_update({"id": "any"} | change if where is None else {"where": where} | change, self.spec)
        except InputError as error:
            raise UsageError(f"nothing was changed: {error}") from None
        records = [{"id": id} | change for id in _ids(ids)] if where is None else [{"where": where} | change]
        return dataclasses.replace(self.add(records, wait=wait), matched=matched)

    def count(self, where: str | None = None) -> int:
        """Of the live records that pass the filter."""
        SearchOptions(where=where)
        return self.handle.read_aside(lambda mirror: count_passing(mirror, mirror.filter(where)))

    def count_by(self, tag: str, where: str | None = None) -> list[tuple[Any, int]]:
        """Each value of a tag and how many records hold it, the commonest first."""
        SearchOptions(where=where)
        return self.handle.read_aside(lambda mirror: count_by(mirror, tag, mirror.filter(where)))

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
            refuse_columns("text", encoding=encoding)
            return self._search(embed_queries(self.spec, text), options, refresh)
        if not (paths := paths_in(queries)):
            refuse_columns("arrays or images", encoding=encoding)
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
        if not are_photos([path], spec):
            with open_source(path, vector_column=vector_column, encoding=encoding) as source:
                for queries in source.queries(spec):
                    yield from map(Answer, self._stream(queries, options, refresh))
            return
        from mediastorm.extract.photos import Photos

        refuse_columns("photos", vector_column=vector_column, encoding=encoding)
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

    def set_blocklist(self, collection: str | None = None, *, where: str | None = None) -> int:
        """From now on, verdicts also name the `blocked` copies: those in another collection, those that pass a filter,
        or both. With neither, there is no blocklist. Returns how many records are on it now.
        """
        from mediastorm.api import blocklists

        return blocklists.set_blocklist(self, collection, where)

    def not_a_copy(self, first: Any, second: Any, *, undo: bool = False) -> None:
        """No verdict or group has these two files together again. Each is an id, a path or an image's bytes."""
        from mediastorm.api import blocklists

        blocklists.mark(self, [first, second], undo)

    def thumbnails(self, ids: Any) -> list[bytes | None]:
        """A small JPEG for each id, or None where there is none."""
        from mediastorm.extract.attachments import thumbnail_in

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
                **byte_counts(mirror),
                "with_keypoints": count_with_keypoints(mirror),
                "blocklist": manifest.blocklist,
                "attached": [one["topic"] for one in manifest.attached],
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
        with self.handle.objects.writing(path) as local, held(self.handle.current().stored) as renew:

            def write(mirror: Mirror) -> int:
                return write_records(local, mirror.stored.spec, _each(live_records(mirror), renew))

            return self.handle.read_aside(write, whole=True)

    def backup(self, path: str | os.PathLike[str], progress: Progress = no_progress) -> None:
        """Copy the live records as they are at one moment into a file or an object, while indexing goes on."""
        with self.handle.objects.writing(path) as local:
            self._back_up(Path(local), progress)

    def _back_up(self, target: Path, progress: Progress) -> None:
        stored = self.handle.current().stored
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
