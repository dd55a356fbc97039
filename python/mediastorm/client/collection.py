"""`RemoteCollection`: the methods of a `Collection`, over HTTP. Threads may share one."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm.client.connection import Connection, NotThereError, encode
from mediastorm.client.rows import photo_in, rows_of
from mediastorm.duplicates.algorithm.verdict import Verdict
from mediastorm.errors import InputError, MediastormError, NoSuchCollectionError, UsageError
from mediastorm.limits import DEFAULT_K, MAX_K, NAME
from mediastorm.records.answers import AddReport, Record, Refusal, Tagged
from mediastorm.records.spec import Spec
from mediastorm.search.results import Results, UnevenResults

_BODY_BYTES = 8 * 2**20
_REFUSALS_SHOWN = 20
_PAGE = 1000


class RemoteCollection:
    def __init__(self, connection: Connection, name: str) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot name a collection; use 1 to 64 of a-z, 0-9, _ and -")
        self.name, self.path, self._connection = name, f"/v1/collections/{name}", connection

    @property
    def spec(self) -> Spec:
        info = self.info()
        return Spec(**{field.name: info[field.name] for field in dataclasses.fields(Spec)})

    def create(self, **options: Any) -> None:
        self._connection.send("POST", "/v1/collections", {"name": self.name} | _given(options))

    def info(self) -> dict[str, Any]:
        return self._call("GET", "")

    def add(
        self, data: Any, ids: Any = None, *, tags: Any = None, versions: Any = None, wait: bool = True
    ) -> AddReport:
        """An array, a data frame, dictionaries, the files or folders of photos, or s3:// URLs."""
        report, rows = AddReport(), rows_of(data, {"id": ids, "tags": tags, "version": versions})
        for is_photo, run in itertools.groupby(rows, lambda row: bool(photo_in(row))):
            for first, route, body, parameters in self._uploads(run, report) if is_photo else _bodies(run):
                try:
                    written = self._call("POST", route, body, **parameters, wait=wait)
                except NoSuchCollectionError:
                    report.created = self._create_for(first)
                    written = self._call("POST", route, body, **parameters, wait=wait)
                _count(report, written)
        return report

    def _uploads(self, rows: Iterable[Mapping[str, Any]], report: AddReport) -> Iterator[tuple[Any, str, Any, dict]]:
        for row in rows:
            column, content = photo_in(row) or ("", b"")
            own = {name: value for name, value in row.items() if name not in (column, "id", "version", "tags")}
            given = row.get("tags")
            tags = {**given, **own} if isinstance(given, Mapping) else own | _given({"tags": given})
            asked = _given({"id": None if row.get("id") is None else str(row["id"]), "version": row.get("version")})
            if isinstance(content, str) and content.startswith("s3://"):
                whole = {"id": content, "tags": tags} if tags or asked else {}
                yield row, "/objects", {"url": content} | whole | asked, {}
                continue
            try:
                image = content if isinstance(content, bytes) else Path(content).read_bytes()
            except OSError as error:
                refusal = {
                    "source": str(content),
                    "reason": f"it cannot be read: {error.strerror}",
                    "id": asked.get("id"),
                }
                _count(report, {"read": 1, "refused": 1, "refusals": [refusal]})
                continue
            digest = hashlib.blake2b(image, digest_size=12).hexdigest
            asked.setdefault("id", os.path.realpath(content) if isinstance(content, str) else f"image@{digest()}")
            yield row, "/images", image, asked | {"tags": encode(tags).decode() if tags else None}

    def _create_for(self, row: Mapping[str, Any]) -> bool:
        vector = next((row[name] for name in ("vector", "embedding") if row.get(name) is not None), None)
        if vector is None and not photo_in(row):
            return False
        dtype = getattr(getattr(vector, "dtype", None), "name", None)
        shape = (
            {"features": "mpeg7"}
            if vector is None
            else {"dim": len(vector), "dtype": dtype if dtype in ("uint8", "float16") else None}
        )
        try:
            self.create(**shape, versioned=isinstance(row.get("version"), int | np.integer))
        except MediastormError as error:
            if "exists" not in str(error):  # or another writer was quicker
                raise
            return False
        return True

    def delete(
        self, ids: Any = None, *, where: str | None = None, version: int | None = None, wait: bool = True
    ) -> AddReport:
        return self._change("/delete", ids, wait, where=where, version=version)

    def update(
        self,
        ids: Any = None,
        tags: Mapping[str, Any] | None = None,
        *,
        where: str | None = None,
        version: int | None = None,
        wait: bool = True,
    ) -> AddReport:
        return self._change("/update", ids, wait, tags=tags, where=where, version=version)

    def _change(self, route: str, ids: Any, wait: bool, **asked: Any) -> AddReport:
        report, wanted = AddReport(), None if ids is None else _ids(ids)
        if wanted != [] or asked["where"] is not None:
            _count(report, self._call("POST", route, _given(asked | {"ids": wanted}), wait=wait))
        return report

    def search(
        self, queries: Any = None, k: int | None = None, *, text: str | Sequence[str] | None = None, **options: Any
    ) -> Results:
        """For one vector or many, an image's bytes or path, or one `text` or many. Each query is a request."""
        if (queries is None) == (text is None):
            raise UsageError("give either queries (vectors, an image or its path) or text")
        asked = _given({name: value for name, value in options.items() if name != "refresh"} | {"k": k})
        if isinstance(queries, bytes | str | os.PathLike):
            answers = [self._call("POST", "/search/image", _image(queries), **asked)]
        else:
            texts = [text] if isinstance(text, str) else text
            bodies = (
                [{"text": one} for one in texts] if texts is not None else [{"vector": one} for one in _matrix(queries)]
            )
            answers = [self._call("POST", "/search", body | asked) for body in bodies]
        width = k or (0 if "radius" in asked else DEFAULT_K)
        each = [_results(answer, width if width <= MAX_K else 0) for answer in answers]
        return Results.joined(each or [Results.empty(0, width)]) if 0 < width <= MAX_K else UnevenResults(each)

    def get(self, ids: Any) -> list[Record | None]:
        dtype, records = self.spec.dtype, list[Record | None]()
        for id in _ids(ids):
            records.append(None)
            with contextlib.suppress(NotThereError):
                one = self._call("GET", "/record", id=id)
                vectors = np.array([one["vector"]] if "vector" in one else one["vectors"], dtype)
                points = np.array(one["points"], np.float32) if "points" in one else None
                records[-1] = Record(id, vectors, one["tags"], one.get("version"), points)
        return records

    def thumbnails(self, ids: Any) -> list[bytes | None]:
        def thumbnail(id: str) -> bytes | None:
            with contextlib.suppress(NotThereError):
                return self._connection.send("GET", f"{self.path}/thumbnail", id=id)
            return None

        return list(map(thumbnail, _ids(ids)))

    def count(self, where: str | None = None) -> int:
        return self._call("GET", "/count", where=where)["count"]

    def count_by(self, tag: str, where: str | None = None) -> list[tuple[Any, int]]:
        counted = self._call("GET", "/count", where=where, by=tag, limit=100_000)
        if counted["more"]:
            raise UsageError(f"the tag {tag!r} has more than 100,000 values, which is a server's limit; add a filter")
        return [(one["value"], one["count"]) for one in counted["values"]]

    def records(self, where: str | None = None) -> Iterator[Tagged]:
        return (Tagged(**one) for one in self._pages("/records", "records", where=where))

    def refused(self) -> Iterator[Refusal]:
        return (Refusal(one["source"], one["reason"], one["id"]) for one in self._pages("/refusals", "refusals"))

    def duplicates(self, images_or_ids: Any, *, where: str | None = None) -> list[Verdict]:
        """A verdict for each image's bytes, `Path`, or id in the collection."""
        verdicts = []
        for item in [images_or_ids] if isinstance(images_or_ids, bytes | str | os.PathLike) else images_or_ids:
            try:
                if isinstance(item, str):
                    one = self._call("GET", "/duplicates", id=item, where=where)
                else:
                    one = self._call("POST", "/duplicates/image", _image(item), where=where)
                verdicts.append(Verdict.from_json(one))
            except NotThereError as error:
                verdicts.append(Verdict.failed(str(item), error))
        return verdicts

    def set_blocklist(self, collection: str | None = None, *, where: str | None = None) -> int:
        return self._call("POST", "/blocklist", _given({"collection": collection, "where": where}))["count"]

    def not_a_copy(self, first: str, second: str, *, undo: bool = False) -> None:
        """Two ids."""
        self._call("POST", "/not-a-copy", {"ids": _ids([first, second]), "undo": undo})

    def purge(self) -> None:
        self._call("POST", "/purge")

    def backup(self, path: str | os.PathLike[str]) -> None:
        """An s3:// URL, or a path on the server."""
        self._call("POST", "/backup", {"path": os.fspath(path)})

    def export(self, path: str | os.PathLike[str]) -> int:
        return self._call("POST", "/export", {"path": os.fspath(path)})["count"]

    def _pages(self, route: str, key: str, **parameters: Any) -> Iterator[dict[str, Any]]:
        page = {"next": None}
        while True:
            page = self._call("GET", route, limit=_PAGE, after=page["next"], **parameters)
            yield from page[key] or ()
            if not page["next"]:
                return

    def _call(self, method: str, route: str, body: Any = None, **parameters: Any) -> Any:
        return self._connection.json(method, self.path + route, body, **parameters)


def _bodies(rows: Iterable[Mapping[str, Any]]) -> Iterator[tuple[Any, str, Any, dict]]:
    """JSON Lines, each with its first row."""
    lines, size, first = list[bytes](), 0, None
    for row in rows:
        lines.append(encode(dict(row)))
        first, size = first or row, size + len(lines[-1])
        if size >= _BODY_BYTES:
            yield first, "/records", b"\n".join(lines), {}
            lines, size = [], 0
    if lines:
        yield first, "/records", b"\n".join(lines), {}


def _count(report: AddReport, written: dict[str, Any]) -> None:
    for name in ("read", "indexed", "refused", "pending", "skipped"):
        setattr(report, name, getattr(report, name) + written.get(name, 0))
    report.matched = written.get("matched")
    report.refusals += [Refusal(**one) for one in written["refusals"][: _REFUSALS_SHOWN - len(report.refusals)]]


def _results(answer: dict[str, Any], width: int) -> Results:
    results = Results.empty(1, width or len(answer["hits"]))
    for at, hit in enumerate(answer["hits"]):
        results.ids[0, at], results.distances[0, at] = hit["id"], hit["distance"]
        results.tags_json[0, at] = orjson.dumps(hit["tags"]).decode()
    return dataclasses.replace(results, more=np.array([answer["more"]])) if "more" in answer else results


def _matrix(queries: Any) -> np.ndarray:
    try:
        return np.ascontiguousarray(np.atleast_2d(queries), np.float64)
    except (TypeError, ValueError):
        raise InputError("the queries are not numbers of shape (queries, dimensions)") from None


def _image(given: bytes | str | os.PathLike[str]) -> bytes:
    try:
        return given if isinstance(given, bytes) else Path(given).read_bytes()
    except OSError as error:
        raise InputError(f"{given!s} cannot be read: {error.strerror}") from None


def _ids(ids: Any) -> list[str]:
    values = [ids] if np.isscalar(ids) else ids.to_pylist() if hasattr(ids, "to_pylist") else list(ids)
    if not all(isinstance(one, str | int | np.integer) and not isinstance(one, bool) for one in values):
        raise UsageError("a bad id was given; an id is text or a whole number")
    return list(map(str, values))


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
