"""Commands that make, describe, copy and remove collections."""

import dataclasses
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from mediastorm.cli.output import Encoding, Name, command, emit, note, printable, progress_bar, session, table
from mediastorm.errors import MediastormError, UsageError
from mediastorm.runtime.registry import KINDS

app = typer.Typer()
_PANEL = "Collections"
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", text.strip())):
        raise UsageError(f"--ttl is {text!r}; give seconds, or a number with s, m, h or d, such as 36h")
    return float(found[1]) * _SECONDS[found[2]]


@command(app, panel=_PANEL)
def create(
    name: Name,
    dim: Annotated[int | None, typer.Option(help="For vectors: their dimensions, up to 4096.")] = None,
    features: Annotated[
        str | None,
        typer.Option(help="For photos or texts: mpeg7, sift, FILE.onnx, or a model's folder or name on the Hub."),
    ] = None,
    thumbnails: Annotated[bool, typer.Option(help="Keep a small copy of each photo.")] = True,
    keypoints: Annotated[bool, typer.Option(help="With it, keep what finds a photo inside another.")] = True,
    dtype: Annotated[Literal["uint8", "float16", "float32"] | None, typer.Option(help="Else float32.")] = None,
    metric: Annotated[Literal["l2", "cosine", "ip", "hamming"] | None, typer.Option(help="Else l2.")] = None,
    key: Annotated[Literal["cells", "dvc"], typer.Option(help="dvc is the paper's; its recall is low.")] = "cells",
    sample: Annotated[Path | None, typer.Option(metavar="FILE", help="Learn the first codebook from this.")] = None,
    encoding: Encoding = None,
    versioned: Annotated[bool, typer.Option("--versioned", help="Records carry a version; the highest wins.")] = False,
    ttl: Annotated[str | None, typer.Option(metavar="TIME", help="Records expire after this: 90s, 15m, 7d.")] = None,
) -> None:
    """Create an empty collection. `add` creates one too, from its data."""
    options: dict[str, Any] = {
        "features": features,
        "thumbnails": thumbnails,
        "keypoints": keypoints,
        "dtype": dtype,
        "metric": metric,
        "key": key,
        "encoding": encoding,
    }
    with session.home() as home:
        spec = home.create(name, dim, **options, sample=sample, versioned=versioned, ttl=_seconds(ttl)).spec
    emit({"name": name, **dataclasses.asdict(spec)}, f"Created {name}: {spec}")


@command(app, "list", _PANEL)
def list_collections() -> None:
    """List the collections."""
    with session.home() as home:
        aliases = home.aliases()
        found = [
            {"name": stored.name, **dataclasses.asdict(stored.spec)}
            | {"aliases": [alias for alias, target in aliases.items() if target == stored.name]}
            for stored in home.catalog.collections()
        ]
    for collection in found:
        emit(collection)
    if not session.json:
        columns = ("name", "dim", "dtype", "metric", "key")
        rows: list[list[object]] = [
            [*columns, "aliases" if aliases else ""],
            *([*(one[column] for column in columns), " ".join(one["aliases"])] for one in found),
        ]
        print(table(rows) if found else "There are no collections yet. `mediastorm add NAME FILE` makes one.")


@command(app, panel=_PANEL)
def info(name: Name) -> None:
    """Show a collection's settings, and how many live ids it has."""
    with session.home() as home:
        facts = home.collection(name).info()
    shown = facts | {"features": facts["features"] and (facts["features"]["model"] or facts["features"]["name"])}
    shown["blocklist"] = facts["blocklist"] and " where ".join(filter(None, facts["blocklist"].values()))
    shown["attached"] = ", ".join(facts["attached"]) or None
    rows = [(key, f"{value:,}" if type(value) is int else value) for key, value in shown.items() if value is not None]
    emit(facts, table(rows))


@command(app, panel=_PANEL)
def drop(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    kind: Annotated[str | None, typer.Option(help=f"One of {', '.join(KINDS)}, if two share the name.")] = None,
) -> None:
    """Remove a collection, filter, shedder or recogniser, with its jobs, checkpoints and topics."""
    if not yes:
        if not sys.stdin.isatty():
            raise UsageError(f"dropping {name} removes all its records for good; add --yes to confirm")
        typer.confirm(f"Remove {name} and all its records for good?", abort=True, err=True)
    with session.home() as home:
        home.drop(name, kind)
    emit({"name": name, "dropped": True}, f"Dropped {name}")


@command(app, panel=_PANEL)
def purge(name: Name) -> None:
    """Erase deleted, replaced and expired records now, and the reasons of refusals. Live records stay."""
    with session.home() as home, progress_bar() as progress:
        report = home.collection(name).purge(progress)
        rest = "" if home.settings.embedded else ". HBase's files keep the bytes until its next major compaction"
    said = f"Purged {name}: {report.freed_bytes:,} bytes freed, {report.stored_bytes:,} stored{rest}"
    emit({"name": name, **dataclasses.asdict(report)}, said)


@command(app, panel=_PANEL)
def alias(
    name: Annotated[str, typer.Argument(metavar="ALIAS", help="The name that clients use.", show_default=False)],
    collection: Annotated[str | None, typer.Argument(metavar="[COLLECTION]", show_default=False)] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the alias. Its collection stays.")] = False,
) -> None:
    """Point an alias at a collection, even while it is served. With no COLLECTION, show where it points."""
    if remove and collection is not None:
        raise UsageError("give either a collection for the alias to point at, or --remove")
    with session.home() as home:
        previous = home.catalog.alias_target(name)
        if collection is None and previous is None:
            raise MediastormError(f"there is no alias named {name}; `mediastorm alias {name} COLLECTION` makes one")
        if remove or collection is not None:
            previous = home.alias(name, collection)
        else:
            collection = previous
    was = f" (it pointed at {previous})" if previous not in (None, collection) else ""
    said = f"Removed the alias {name}" if remove else f"{name} points at {collection}"
    emit({"alias": name, "collection": collection, "previous": previous}, said + was)


@command(app, panel=_PANEL)
def backup(name: Name, file: str) -> None:
    """Copy a collection's live records into one file or s3:// object, while indexing goes on."""
    with session.home() as home, progress_bar() as progress:
        home.collection(name).backup(file, progress)
        objects = home.collection(name).handle.objects
        size = next(objects.under(file)).size if file.startswith("s3://") else Path(file).stat().st_size
    emit({"name": name, "file": str(file), "bytes": size}, f"Wrote {name} to {file} ({size:,} bytes)")


@command(app, panel=_PANEL)
def restore(
    name: Name,
    file: str,
    model: Annotated[Path | None, typer.Option(help="Where the collection's model file or folder lies now.")] = None,
) -> None:
    """Create a collection from a backup's file or s3:// object. The name must be free."""
    with session.home() as home, progress_bar() as progress:
        count = home.restore(name, file, progress, model=model).info()["count"]
    emit({"name": name, "count": count}, f"Restored {name}: {count:,} records")


@command(app, panel=_PANEL)
def attach(
    name: Name, remove: Annotated[str | None, typer.Option(metavar="TOPIC", help="Stop reading this topic.")] = None
) -> None:
    """Have a collection read your own topics, as the settings map them, and start its jobs."""
    with session.home() as home, progress_bar() as progress:
        done = home.attach(name, remove=remove, progress=progress)
    for remark in done["notes"]:
        note(printable(remark))
    emit(done, f"{done['name']} is attached to {', '.join(done['topics']) or 'no topic'}")


@command(app, panel=_PANEL)
def reindex(
    name: Name,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The collection to fill.", show_default=False)],
    features: Annotated[str, typer.Option(help="As for `create`.", show_default=False)],
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Leave out what has no original.")] = False,
) -> None:
    """Fill a new collection from the originals under other features, and move the aliases to it. It can be resumed."""
    with session.home() as home, progress_bar() as progress:
        done = home.reindex(name, new, features=features, allow_missing=allow_missing, progress=progress)
    for refusal in done["missing"]:
        note(printable(f"left out {refusal.id}: {refusal.reason}"))
    moved = (
        f"{', '.join(done['aliases'])} now points at it" if done["aliases"] else f"{done['name']} had no alias to move"
    )
    emit(done, f"Filled {new} with {done['count']:,} records; {moved}")
