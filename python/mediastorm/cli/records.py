"""Commands that write, find and read records."""

import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import orjson
import typer

from mediastorm.cli.output import (
    SOME_REFUSED,
    Encoding,
    Name,
    command,
    emit,
    note,
    printable,
    progress_bar,
    session,
    table,
)
from mediastorm.errors import InputError, UsageError

if TYPE_CHECKING:
    from mediastorm.api.collection import Answer, Collection
    from mediastorm.records.answers import AddReport, Record, Refusal

app = typer.Typer()
_PANEL = "Records"
_REFUSALS_SHOWN = 5
_MORE = "more are within the radius; leave out -k for all"

Ids = Annotated[list[str], typer.Argument(metavar="ID...", show_default=False)]
Where = Annotated[str | None, typer.Option(metavar="EXPR", help="Such as: site = 'a' AND year >= 2020")]
VectorColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="If it is not vector or embedding.")]


@command(app, panel=_PANEL)
def add(
    name: Name,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or s3:// URLs; - is stdin.")],
    wait: Annotated[bool, typer.Option(help="On a cluster, --no-wait only sends.")] = True,
    vector_column: VectorColumn = None,
    id_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="If it is not id.")] = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Give a column another name.")] = None,
    leave_out: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Do not read this column.")] = None,
    encoding: Encoding = None,
    engine: Annotated[
        Literal["auto", "flink", "process"], typer.Option(help="Where an embedded add runs; auto picks by size.")
    ] = "auto",
    prune: Annotated[bool, typer.Option("--prune", help="Delete photos whose files have left these folders.")] = False,
) -> None:
    """Index vectors or photos, and return when they are searchable. Creates a missing collection.

    Reads npy, npz, fvecs, bvecs, fbin, u8bin, HDF5, Parquet, Arrow, JSON, JSON Lines, CSV and TSV, gzipped too,
    and JPEG, PNG, WebP, GIF, TIFF, BMP, HEIC and AVIF. A table may list photos, in a column named image or path.
    """
    from mediastorm.api.adding import IncompleteAddError

    renamed = dict(pair.rpartition("=")[::2] for pair in rename or ())
    if not all([*renamed, *renamed.values()]):
        raise UsageError("--rename takes the old name and the new one, as in --rename img_id=id")
    started, incomplete = time.monotonic(), None
    with session.home() as home:
        collection = home.collection(name)
        try:
            with progress_bar() as progress:
                columns: dict[str, Any] = {"id_column": id_column, "vector_column": vector_column, "encoding": encoding}
                columns |= {"rename": renamed, "leave_out": leave_out}
                report = collection.add(paths, wait=wait, engine=engine, prune=prune, progress=progress, **columns)
        except IncompleteAddError as error:
            report, incomplete = error.report, error
        if report.created:
            note(f"Created {name}: {collection.spec}")
    done = f"sent {report.pending:,}" if report.pending else f"indexed {report.indexed:,}"
    skipped = f", skipped {report.skipped:,} files" if report.skipped else ""
    seconds = time.monotonic() - started
    emit(_counts(report), f"Read {report.read:,}, {done}, refused {report.refused:,}{skipped} in {seconds:.1f} s")
    _note_moves(report, prune)
    _finish(name, report, incomplete)


@command(app, panel=_PANEL)
def search(
    name: Name,
    path: Annotated[
        Path | None, typer.Argument(help="Each vector or photo in it is a query; - is standard input.")
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="A query, if the collection's model has a text side.")
    ] = None,
    k: Annotated[
        int | None, typer.Option("-k", help="Hits for each query, up to 1000. Else 10, or all within --radius.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Miss nothing: by pivots, or by a scan.")] = False,
    radius: Annotated[
        float | None,
        typer.Option(help="Every record this near. Exact, unless with --probes or --window."),
    ] = None,
    where: Where = None,
    probes: Annotated[
        int | None, typer.Option(help="IVF lists to read. More find more; `info` has the default.")
    ] = None,
    window: Annotated[int | None, typer.Option(help="For dvc: entries to read on each side (2000).")] = None,
    vector_column: VectorColumn = None,
    encoding: Encoding = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page of photos and hits.")] = None,
) -> None:
    """Find the nearest records for each vector or photo in a file or a folder, or for some words."""
    from mediastorm.api.collection import Answer
    from mediastorm.records.search_options import SearchOptions

    if (path is None) == (not text):
        raise UsageError("give either the PATH of a file or a folder, or --text WORDS")
    if text and (vector_column or encoding):
        raise UsageError("--vector-column and --encoding are for a file of vectors; leave them out with --text")
    options, number, failed, shown = SearchOptions(k, exact, radius, where, probes, window), 0, 0, []
    with session.home() as home:
        collection = home.collection(name)
        answers = (
            collection.search_path(path, options, vector_column, encoding=encoding)
            if path
            else (Answer(collection.search(text=words, **vars(options)), words) for words in text or ())
        )
        for answer in answers:
            if answer.error and path and not path.is_dir():
                raise InputError(f"{path}: {answer.error}")
            for hits, method in zip(answer.results.as_json(), answer.results.methods(), strict=True):
                query, number = answer.name or number, number + 1
                if answer.error:
                    failed += 1
                    emit({"query": query, "error": answer.error}, printable(f"query {query}: {answer.error}"))
                else:
                    emit(
                        {"query": query, "hits": hits, **method},
                        None if session.json else _hits_text(query, hits, method),
                    )
            shown += [answer] if html and not answer.error else []
        if html:
            _write_sheet(html, collection, shown)
    if failed:
        raise typer.Exit(SOME_REFUSED)


def _write_sheet(path: Path, collection: "Collection", answers: list["Answer"]) -> None:
    from mediastorm.io.images.contact_sheet import Shown, write_contact_sheet

    queries = [(answer, one[0], bool(one.more)) for answer in answers for one in answer.results.each()]
    ids = list({hit.id for _, hits, _ in queries for hit in hits})
    small = dict(zip(ids, collection.thumbnails(ids), strict=True))
    rows = [
        (
            Shown(answer.name or f"vector {number}", answer.thumbnail, label=f"Query: {_MORE}" if more else ""),
            [Shown(hit.id, small[hit.id], hit.distance, hit.tags) for hit in hits],
        )
        for number, (answer, hits, more) in enumerate(queries)
    ]
    write_contact_sheet(path, f"Search of {collection.name}", rows)
    note(f"Wrote {path}")


def _hits_text(query: int | str, hits: list[dict[str, Any]], method: dict[str, Any]) -> str:
    rows = [("", f"{hit['distance']:.6g}", hit["id"], _tags_text(hit["tags"])) for hit in hits]
    how = f" (by {method['method']}, {method['distances_computed']:,} distances)" if "method" in method else ""
    more = f"\n  {_MORE}" if method.get("more") else ""
    return f"query {printable(query)}{how}\n{table(rows) or '  no hits'}{more}"


@command(app, panel=_PANEL)
def describe(paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Photos or folders.")]) -> None:
    """Print the MPEG-7 descriptors of photos, decoded in full."""
    from mediastorm.extract.photos import describe_photos

    outcomes = set()
    for id, found in describe_photos(paths):
        outcomes.add(isinstance(found, str))
        if isinstance(found, str):
            note(printable(f"refused {id}: {found}"))
            continue
        lists = {name: found[name] for name in ("edge_histogram", "scalable_color")}
        lists |= {f"color_layout {channel}": codes for channel, codes in found["color_layout"].items()}
        rows = [("", label, " ".join(map(str, values))) for label, values in lists.items()]
        emit({"id": id, **found}, f"{printable(id)}\n{table(rows)}")
    if True in outcomes:
        raise typer.Exit(SOME_REFUSED if False in outcomes else 1)


def _tags_text(tags: object) -> str:
    return orjson.dumps(tags).decode() if tags else ""


@command(app, panel=_PANEL)
def get(name: Name, ids: Ids) -> None:
    """Print records by id. Exits with 1 if one is not there."""
    with session.home() as home:
        records = home.collection(name).get(ids)
    for record in filter(None, records):
        emit(record.to_json(), None if session.json else _record_text(record))
    if missing := [id for id, record in zip(ids, records, strict=True) if not record]:
        note(f"{name} has no record with the id {', '.join(map(repr, missing))}")
        raise typer.Exit(1)


def _record_text(record: "Record") -> str:
    rows = [("", "version", str(record.version))] if record.version is not None else []
    rows += [("", "tags", _tags_text(record.tags))] if record.tags else []
    vectors = [("", "vector", " ".join(map(str, vector))) for vector in record.vectors]
    return f"{printable(record.id)}\n{table([*rows, *vectors])}"


@command(app, panel=_PANEL)
def delete(
    name: Name,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", show_default=False)] = None,
    where: Where = None,
    version: Annotated[int | None, typer.Option(help="The delete's version, in a versioned collection.")] = None,
) -> None:
    """Delete records by id or by a filter, and return when no search finds them."""
    if bool(ids) == (where is not None):
        raise UsageError("give either some ids or --where")
    with session.home() as home:
        report = home.collection(name).delete(ids or None, where=where, version=version)
    emit(_counts(report), _changed("a delete", report))
    _finish(name, report)


@command(app, panel=_PANEL)
def update(
    name: Name,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", show_default=False)] = None,
    where: Where = None,
    values: Annotated[
        list[str] | None, typer.Option("--set", metavar="TAG=VALUE", help="The value is JSON, or else text.")
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="TAG", help="Remove this tag.")] = None,
    version: Annotated[int | None, typer.Option(help="The records' new version, in a versioned collection.")] = None,
) -> None:
    """Change the tags of records by id or by a filter. Their vectors and other tags stay."""
    if bool(ids) == (where is not None):
        raise UsageError("give either some ids or --where")
    if not (values or remove) or not all(pair.partition("=")[0] and "=" in pair for pair in values or ()):
        raise UsageError("give the tags to change, as in --set state=blocked or --remove note")
    tags = {tag: _value(text) for tag, _, text in (pair.partition("=") for pair in values or ())}
    with session.home() as home:
        report = home.collection(name).update(
            ids or None, tags | dict.fromkeys(remove or ()), where=where, version=version
        )
    emit(_counts(report), _changed("an update", report))
    _finish(name, report)


def _value(text: str) -> object:
    """A number only if JSON would write it so: 1.10 and a long id stay text."""
    with contextlib.suppress(orjson.JSONDecodeError):
        if not isinstance(value := orjson.loads(text), int | float) or orjson.dumps(value).decode() == text:
            return value
    return text


def _changed(what: str, report: "AddReport") -> str:
    if report.matched is not None:
        return f"Wrote {what} for the filter, which {report.matched:,} passed"
    return f"Wrote {what} for {report.indexed:,} {'id' if report.indexed == 1 else 'ids'}"


@command(app, panel=_PANEL)
def count(
    name: Name,
    where: Where = None,
    by: Annotated[str | None, typer.Option(metavar="TAG", help="Count for each value of this tag.")] = None,
) -> None:
    """Count the records, or those that pass a filter."""
    with session.home() as home:
        if by is None:
            emit({"count": (total := home.collection(name).count(where))}, str(total))
            return
        for value, own in home.collection(name).count_by(by, where):
            emit({"value": value, "count": own}, f"{own:>10}  {printable(str(value))}")


@command(app, panel=_PANEL)
def records(name: Name, where: Where = None) -> None:
    """List the id and tags of the records, or of those that pass a filter."""
    with session.home() as home, contextlib.closing(home.collection(name).records(where)) as found:
        for one in found:
            emit(one._asdict(), None if session.json else printable(f"{one.id}  {_tags_text(one.tags)}".rstrip()))


@command(app, panel=_PANEL)
def export(name: Name, file: str) -> None:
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
            emit(refusal, printable(_refusal_text(refusal)))


def _refusal_text(refusal: "Refusal") -> str:
    id = f" (id {refusal.id})" if refusal.id and refusal.id != refusal.source else ""
    return f"{refusal.source}{id}: {refusal.reason}"


def _counts(report: "AddReport") -> dict[str, Any]:
    return {name: value for name, value in vars(report).items() if name != "refusals" and value is not None}


def _note_moves(report: "AddReport", prune: bool) -> None:
    if report.moved:
        note(f"{report.moved:,} photos had moved. Their tags went along, and their old ids were deleted")
    if report.pruned:
        note(f"Deleted {report.pruned:,} photos whose files are gone")
    if report.gone:
        way = "they may be another machine's, so only `delete` removes them" if prune else "--prune deletes them"
        note(f"The files of {len(report.gone):,} photos are gone, such as {printable(report.gone[0])}; {way}")


def _finish(name: str, report: "AddReport", error: Exception | None = None) -> None:
    for refusal in report.refusals[:_REFUSALS_SHOWN]:
        note(printable(f"refused {_refusal_text(refusal)}"))
    if report.refused > _REFUSALS_SHOWN:
        note(f"`mediastorm refused {name}` lists the other {report.refused - _REFUSALS_SHOWN:,}")
    if error:
        raise error
    if report.refused:
        raise typer.Exit(SOME_REFUSED)
