"""Commands that write, find and read records."""

import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import orjson
import typer

from mediastorm.cli.output import SOME_REFUSED, Name, command, emit, note, printable, progress_bar, session, table

if TYPE_CHECKING:
    from mediastorm.api.writers import AddReport
    from mediastorm.index.lookup import Record

app = typer.Typer()
_PANEL = "Records"
_REFUSALS_SHOWN = 5

Ids = Annotated[list[str], typer.Argument(metavar="ID...", show_default=False)]
VectorColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="If it is not vector or embedding.")]


@command(app, panel=_PANEL)
def add(
    name: Name,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders; - is standard input.")],
    wait: Annotated[bool, typer.Option(help="On a cluster, --no-wait only sends.")] = True,
    vector_column: VectorColumn = None,
    id_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="If it is not id.")] = None,
    engine: Annotated[
        Literal["auto", "flink", "process"], typer.Option(help="Where an embedded add runs; auto picks by size.")
    ] = "auto",
) -> None:
    """Index files, and return when they are searchable. Creates a missing collection.

    Reads npy, npz, fvecs, bvecs, fbin, u8bin, HDF5, Parquet, Arrow, JSON, JSON Lines, CSV and TSV, gzipped too.
    """
    from mediastorm.api.collection import IncompleteAddError

    started, incomplete = time.monotonic(), None
    with session.home() as home:
        collection = home.collection(name)
        try:
            with progress_bar() as progress:
                columns = {"id_column": id_column, "vector_column": vector_column}
                report = collection.add(paths, wait=wait, engine=engine, progress=progress, **columns)
        except IncompleteAddError as error:
            report, incomplete = error.report, error
        if report.created:
            spec = collection.spec
            note(f"Created {name}: {spec.dim} x {spec.dtype}, {spec.metric}{', versioned' if spec.versioned else ''}")
    done = f"sent {report.pending:,}" if report.pending else f"indexed {report.indexed:,}"
    skipped = f", skipped {report.skipped:,} files" if report.skipped else ""
    seconds = time.monotonic() - started
    emit(_counts(report), f"Read {report.read:,}, {done}, refused {report.refused:,}{skipped} in {seconds:.1f} s")
    _finish(name, report, incomplete)


@command(app, panel=_PANEL)
def search(
    name: Name,
    path: Annotated[Path, typer.Argument(help="Each vector in it is a query; - is standard input.")],
    k: Annotated[int, typer.Option("-k", help="Hits for each query, up to 1000.")] = 10,
    exact: Annotated[bool, typer.Option("--exact", help="Look at every record.")] = False,
    radius: Annotated[float | None, typer.Option(help="Of the k nearest, only those this near.")] = None,
    where: Annotated[str | None, typer.Option(metavar="EXPR", help="Such as: site = 'a' AND year >= 2020")] = None,
    probes: Annotated[int | None, typer.Option(help="Cells to read. More find more; `info` has the default.")] = None,
    window: Annotated[int | None, typer.Option(help="For dvc: entries to read on each side (2000).")] = None,
    vector_column: VectorColumn = None,
) -> None:
    """Find the nearest records for each query in a file."""
    from mediastorm.methods.options import SearchOptions

    options, query = SearchOptions(k, exact, radius, where, probes, window), 0
    with session.home() as home:
        for results in home.collection(name).search_file(path, options, vector_column=vector_column):
            for hits in results.as_json():
                emit({"query": query, "hits": hits}, None if session.json else _hits_text(query, hits))
                query += 1


def _hits_text(query: int, hits: list[dict[str, Any]]) -> str:
    rows = [("", f"{hit['distance']:.6g}", hit["id"], _tags_text(hit["tags"])) for hit in hits]
    return f"query {query}\n{table(rows) or '  no hits'}"


def _tags_text(tags: object) -> str:
    return orjson.dumps(tags).decode() if tags else ""


@command(app, panel=_PANEL)
def get(name: Name, ids: Ids) -> None:
    """Print records by id. Exits with 1 if one is not there."""
    with session.home() as home:
        records = home.collection(name).get(ids)
    for record in filter(None, records):
        emit(_record_json(record), None if session.json else _record_text(record))
    if missing := [id for id, record in zip(ids, records, strict=True) if not record]:
        note(f"{name} has no record with the id {', '.join(map(repr, missing))}")
        raise typer.Exit(1)


def _record_json(record: "Record") -> dict[str, Any]:
    """In the form that `add` reads."""
    single = len(record.vectors) == 1 and record.points is None
    vectors = {"vector": record.vector} if single else {"vectors": record.vectors, "points": record.points}
    fields = {"id": record.id, **vectors, "tags": record.tags, "version": record.version}
    return {name: value for name, value in fields.items() if value is not None}


def _record_text(record: "Record") -> str:
    rows = [("", "version", record.version)] if record.version is not None else []
    rows += [("", "tags", _tags_text(record.tags))] if record.tags else []
    vectors = [("", "vector", " ".join(map(str, vector))) for vector in record.vectors]
    return f"{printable(record.id)}\n{table([*rows, *vectors])}"


@command(app, panel=_PANEL)
def delete(
    name: Name,
    ids: Ids,
    version: Annotated[int | None, typer.Option(help="The delete's version, in a versioned collection.")] = None,
) -> None:
    """Delete records by id, and return when no search finds them."""
    with session.home() as home:
        report = home.collection(name).delete(ids, version=version)
    emit(_counts(report), f"Wrote a delete for {report.indexed:,} {'id' if report.indexed == 1 else 'ids'}")
    _finish(name, report)


@command(app, panel=_PANEL)
def export(name: Name, file: Path) -> None:
    """Write the live records to a .parquet, .arrow, .jsonl, .json, .csv or .tsv file that `add` reads."""
    with session.home() as home, progress_bar() as progress:
        progress("Exporting", None)
        count = home.collection(name).export(file)
    emit({"name": name, "file": str(file), "count": count}, f"Wrote {count:,} records to {file}")


@command(app, panel=_PANEL)
def refused(name: Name) -> None:
    """List what was refused or lost, with its source and the reason."""
    with session.home() as home:
        for refusal in home.collection(name).refused():
            id = f" (id {refusal.id})" if refusal.id else ""
            emit(refusal, printable(f"{refusal.source}{id}: {refusal.reason}"))


def _counts(report: "AddReport") -> dict[str, Any]:
    return {field.name: getattr(report, field.name) for field in dataclasses.fields(report) if field.name != "refusals"}


def _finish(name: str, report: "AddReport", error: Exception | None = None) -> None:
    for refusal in report.refusals[:_REFUSALS_SHOWN]:
        note(printable(f"refused {refusal.source}: {refusal.reason}"))
    if report.refused > _REFUSALS_SHOWN:
        note(f"`mediastorm refused {name}` lists the other {report.refused - _REFUSALS_SHOWN:,}")
    if error:
        raise error
    if report.refused:
        raise typer.Exit(SOME_REFUSED)
