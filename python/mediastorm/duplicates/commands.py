"""`mediastorm duplicates` and its benchmark."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mediastorm.cli import bench
from mediastorm.cli.decisions import WithJob
from mediastorm.cli.output import SOME_REFUSED, Name, command, emit, note, printable, progress_bar, session, table
from mediastorm.errors import UsageError

if TYPE_CHECKING:
    from mediastorm.api.collection import Collection
    from mediastorm.api.duplicates import Verdict
    from mediastorm.io.images.contact_sheet import Shown

app = typer.Typer()
_PANEL = "Records"
_SHOWN_OF_A_GROUP = 100
_GONE = "(its file is gone)"


@command(app, panel=_PANEL)
def duplicates(
    name: Name,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Photos or folders.", show_default=False)
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page that shows the copies.")] = None,
    where: Annotated[str | None, typer.Option(metavar="EXPR", help="Only records with these tags count.")] = None,
) -> None:
    """Find copies of these photos in a collection, or without a PATH the groups of copies inside it."""
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise UsageError(f"cannot write {html}: name a file in a folder that exists")
    with session.home() as home:
        collection = home.collection(name)
        verdicts = _of_photos(collection, paths, html, where) if paths else _of_collection(collection, html, where)
    if failed := sum(verdict.status == "error" for verdict in verdicts):
        raise typer.Exit(1 if failed == len(verdicts) else SOME_REFUSED)


def _of_photos(collection: "Collection", paths: list[Path], html: Path | None, where: str | None) -> list["Verdict"]:
    from mediastorm.api.duplicates import check
    from mediastorm.io.images.contact_sheet import Shown

    verdicts, rows = [], []
    for verdict, thumbnail in check(collection, paths, where):
        emit(verdict.to_json(), _verdict_text(verdict))
        verdicts.append(verdict)
        if html:
            copies = {copy.id: _GONE if copy.missing else f"Score {copy.score:.2f}" for copy in verdict.duplicates}
            rows.append((Shown(verdict.id or "", thumbnail, label=_summary(verdict)), copies))
    if html:
        _write_page(html, collection, rows)
    return verdicts


def _of_collection(collection: "Collection", html: Path | None, where: str | None) -> list["Verdict"]:
    from mediastorm.api.duplicates import survey
    from mediastorm.io.images.contact_sheet import Shown

    with progress_bar() as progress:
        groups, verdicts = survey(collection, progress, where)
    numbers = {id: number for number, group in enumerate(groups, 1) for id in group}
    for verdict in verdicts:
        text = None if verdict.status == "ok" else _verdict_text(verdict)
        emit(verdict.to_json() | {"group": numbers.get(verdict.id or "")}, text)
    for number, group in enumerate([] if session.json else groups, 1):
        print(f"group {number}: {len(group):,} photos\n{table(('', id) for id in group)}")
    note(f"{len(numbers):,} of {len(verdicts):,} photos are in {len(groups):,} groups of copies. Nothing was deleted.")
    if html:
        rows, firsts = [], collection.thumbnails([group[0] for group in groups])
        for number, (group, thumbnail) in enumerate(zip(groups, firsts, strict=True), 1):
            first = Shown(group[0], thumbnail, label=f"Group {number}: {len(group):,} photos")
            rows.append((first, dict.fromkeys(group[1:_SHOWN_OF_A_GROUP], "Copy")))
        _write_page(html, collection, rows)
    return verdicts


def _summary(verdict: "Verdict") -> str:
    if verdict.status == "blank":
        return "blank, and no other file has its bytes"
    if verdict.status == "error":
        return f"not checked: {verdict.reason}"
    count = sum(not copy.missing for copy in verdict.duplicates)
    return f"more than {count} copies" if verdict.more else {0: "no copy", 1: "1 copy"}.get(count, f"{count} copies")


def _verdict_text(verdict: "Verdict") -> str:
    copies = table(("", f"{copy.score:.2f}", copy.id, _GONE * copy.missing) for copy in verdict.duplicates)
    return f"{printable(verdict.id)}: {printable(_summary(verdict))}\n{copies}".rstrip("\n")


def _write_page(path: Path, collection: "Collection", rows: list[tuple["Shown", dict[str, str]]]) -> None:
    """Each row has a photo, and the label of each of its copies by id."""
    from mediastorm.io.images.contact_sheet import Shown, write_contact_sheet

    ids = [id for _, copies in rows for id in copies]
    small = dict(zip(ids, collection.thumbnails(ids), strict=True))
    shown = [(photo, [Shown(id, small[id], label=label) for id, label in copies.items()]) for photo, copies in rows]
    write_contact_sheet(path, f"Copies in {collection.name}", shown, nothing="")
    note(f"Wrote {path}")


@command(bench.app, "duplicates")
def bench_duplicates(
    data: bench.Photos,
    queries: Annotated[int, typer.Option(min=1, help="Copies to make with each edit.")] = 200,
    accuracy: Annotated[bool, typer.Option(help="Measure what is found, and what is wrong.")] = True,
    peers: Annotated[bool, typer.Option(help="Also run PDQ and pHash, which are installed apart.")] = True,
    job: WithJob = True,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Show the pairs that count as wrong.")] = None,
) -> None:
    """Duplicate verdicts: edited copies found and wrong verdicts beside PDQ and pHash, and the time to a verdict."""
    from mediastorm.duplicates.bench import on_stack, suite

    if not accuracy and (html or not job):
        raise UsageError("--no-accuracy leaves only the job to measure; it goes with neither --html nor --no-job")
    if accuracy:
        bench.show(suite.measure(data, queries, peers, html, note))
    if job:
        bench.show(on_stack.measure(session.settings, data, note))
