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
    from mediastorm.api.duplicates import Copy, Verdict
    from mediastorm.io.images.contact_sheet import Shown

app = typer.Typer()
_PANEL = "Records"
_SHOWN_OF_A_GROUP = 100
_KINDS = {"file": "the same file as", "picture": "the same picture as", "part": "a part of", "contains": "contains"}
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


@command(app, panel=_PANEL)
def blocklist(
    name: Name,
    collection: Annotated[str | None, typer.Option(metavar="NAME", help="Its photos are blocked.")] = None,
    where: Annotated[str | None, typer.Option(metavar="EXPR", help="Only records with these tags are.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Have no blocklist.")] = False,
) -> None:
    """Have a collection's verdicts name the copies that are in another collection, or that pass a filter."""
    if remove == (collection is not None or where is not None):
        raise UsageError("give --collection, --where or both, or else --remove; `info` shows the blocklist")
    with session.home() as home:
        count = home.collection(name).set_blocklist(collection, where=where)
    text = f"{name} has no blocklist now" if remove else f"Photos on the blocklist of {name} now: {count:,}"
    emit({"name": name, "count": count}, text)


@command(app, "not-a-copy", _PANEL)
def not_a_copy(
    name: Name,
    photos: Annotated[tuple[str, str], typer.Argument(metavar="PHOTO PHOTO", help="Ids or paths.", show_default=False)],
    undo: Annotated[bool, typer.Option("--undo", help="Take the mark back.")] = False,
) -> None:
    """Mark two photos as different, so that no verdict or group has them together again."""
    with session.home() as home:
        home.collection(name).not_a_copy(*photos, undo=undo)
    emit({"name": name, "photos": photos, "marked": not undo}, "The mark is gone" if undo else "Marked as no copies")


def _of_photos(collection: "Collection", paths: list[Path], html: Path | None, where: str | None) -> list["Verdict"]:
    from mediastorm.api.duplicates import check
    from mediastorm.io.images.contact_sheet import Shown

    verdicts, rows = [], []
    for verdict, thumbnail in check(collection, paths, where):
        emit(verdict.to_json(), _verdict_text(verdict))
        verdicts.append(verdict)
        if html:
            copies = {copy.id: _GONE if copy.missing else _label(copy) for copy in verdict.duplicates}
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
        text = None if verdict.status == "ok" and not verdict.blocked else _verdict_text(verdict)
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
    copies = f"more than {count} copies" if verdict.more else {0: "no copy", 1: "1 copy"}.get(count, f"{count} copies")
    return f"blocked, and has {copies}" if verdict.blocked else copies


def _label(copy: "Copy") -> str:
    return f"{copy.score:.2f}, {_KINDS[copy.kind]}"


def _verdict_text(verdict: "Verdict") -> str:
    noted = [(copy, "(on the blocklist)") for copy in verdict.blocked or ()]
    noted += [(copy, _GONE * copy.missing) for copy in verdict.duplicates]
    copies = table(("", _label(copy), copy.id, remark) for copy, remark in noted)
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
    queries: Annotated[int, typer.Option(min=1, help="Copies to make with each edit.")] = 100,
    accuracy: Annotated[bool, typer.Option(help="Measure what is found, and what is wrong.")] = True,
    peers: Annotated[bool, typer.Option(help="Also run PDQ, which is installed apart, and DINOv2.")] = True,
    job: WithJob = True,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Show the pairs that count as wrong.")] = None,
) -> None:
    """Duplicate verdicts: edited copies found and wrong verdicts beside PDQ and DINOv2, and the time to a verdict."""
    from mediastorm.duplicates.bench import on_stack, suite

    if not accuracy and (html or not job):
        raise UsageError("--no-accuracy leaves only the job to measure; it goes with neither --html nor --no-job")
    if accuracy:
        bench.show(suite.measure(data, queries, peers, html, note))
    if job:
        bench.show(on_stack.measure(session.settings, data, note))
