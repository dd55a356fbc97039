"""Commands for video."""

import contextlib
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mediastorm.cli import bench
from mediastorm.cli.output import SOME_REFUSED, command, emit, note, printable, progress_bar, session
from mediastorm.errors import UsageError

if TYPE_CHECKING:
    from mediastorm.recognize.api import Choice

_PANEL = "Video"

app = typer.Typer()
video = typer.Typer(help="Cut gestures, and set up, feed and watch a recognize job.", no_args_is_help=True)
app.add_typer(video, name="video", rich_help_panel=_PANEL)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The job.", show_default=False)]
Videos = Annotated[
    list[str], typer.Argument(metavar="VIDEO...", help="Files, or cameras by number or URL.", show_default=False)
]
Streams = Annotated[
    list[str] | None, typer.Option("--stream", metavar="NAME", help="One for each video. Else its own.")
]
Gallery = Annotated[str | None, typer.Option(metavar="COLLECTION", help="Find the objects of this sift collection.")]
Gestures = Annotated[
    list[Path] | None, typer.Option("--gesture", metavar="FILE", help="Find this gesture. Repeatable.")
]
Template = Annotated[Path | None, typer.Option(metavar="FILE", help="Run this pipeline of your own instead.")]
Tiles = Annotated[
    str | None, typer.Option(metavar="AxD", help="Tiles across and down for SIFT. Else 2x2 with 4 workers.")
]
Budget = Annotated[float | None, typer.Option(metavar="SHARE", help="Read only this share of the frames, 0 to 1.")]
Shed = Annotated[str | None, typer.Option(metavar="MODEL", help="This shed model chooses them. Else movement does.")]


@command(app, panel=_PANEL)
def recognize(
    videos: Videos,
    gallery: Gallery = None,
    gestures: Gestures = None,
    template: Template = None,
    tiles: Tiles = None,
    streams: Streams = None,
    budget: Budget = None,
    shed: Shed = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the video with its events drawn.")] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Stop at a stage's first error, with its trace.")] = False,
) -> None:
    """Find objects and gestures in video, in this process."""
    from mediastorm.io.allocator import keep_freed_memory
    from mediastorm.recognize import api

    keep_freed_memory()
    setup = api.choose(session.settings, gallery, gestures or (), template, _tiles(tiles))
    with progress_bar() as progress, contextlib.suppress(KeyboardInterrupt):
        # A bar and events would garble each other on one terminal.
        shown = (lambda *_: None) if sys.stdout.isatty() else progress
        run = api.VideoRun(session.settings, setup, videos, streams or (), output, debug, shown, _choice(budget, shed))
        for event in run:
            _show(event)
    summary = run.summary()
    times = ", ".join(f"{stage} {ms:.1f}" for stage, ms in summary["stage_ms"].items())
    emit(summary, f"{_counts(summary, 'processed')}; {summary['events']:,} events\nms a frame: {times}")
    _end(summary)


@command(video)
def gesture(
    clip: Annotated[Path, typer.Argument(metavar="VIDEO", show_default=False)],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Such as wave.gesture, which names it wave.")],
    start: Annotated[float, typer.Option("--from", metavar="SECONDS", min=0)] = 0,
    end: Annotated[float | None, typer.Option("--to", metavar="SECONDS", help="Else the end.")] = None,
    box: Annotated[str | None, typer.Option(metavar="X,Y,W,H", help="In pixels. Else the part that moves.")] = None,
) -> None:
    """Cut a gesture's template from a clip."""
    from mediastorm.recognize import api

    result = api.cut_gesture(clip, file, start, end, _numbers("--box", box, "200,40,160,240"))
    size = " x ".join(map(str, result["size"]))
    emit(result, f"Cut {printable(result['gesture'])}: {result['seconds']:g} s of {size} pixels, in {file}")


@command(video)
def setup(
    name: Name,
    gallery: Gallery = None,
    gestures: Gestures = None,
    template: Template = None,
    tiles: Tiles = None,
    latency: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The bound; else 1. With 0, no frame is dropped.")
    ] = None,
) -> None:
    """Say what a job looks for, and print its template. Then `submit recognize NAME`."""
    import tomlkit

    from mediastorm.recognize import api

    chosen = api.choose(session.settings, gallery, gestures or (), template, _tiles(tiles), latency)
    api.set_up(session.settings, name, chosen)
    emit({"name": name, "template": chosen.document}, tomlkit.dumps(chosen.document))
    note(f"Start it with `mediastorm submit recognize {name}`")


@command(video)
def send(
    name: Name,
    videos: Videos,
    streams: Streams = None,
    speed: Annotated[float, typer.Option(help="For files: 1 is real time, and 0 as fast as possible.")] = 1,
    budget: Budget = None,
    shed: Shed = None,
) -> None:
    """Put files or cameras on the job's `frames` topic."""
    from mediastorm.recognize import api

    with progress_bar() as progress:
        result = api.send(session.settings, name, videos, streams or (), speed, progress, _choice(budget, shed))
    emit(result, f"{_counts(result, 'sent')}, to {result['topic']}")
    _end(result)


@command(video)
def events(
    name: Name, follow: Annotated[bool, typer.Option("--follow", "-f", help="Only new ones, as they come.")] = False
) -> None:
    """Print the job's events."""
    from mediastorm.recognize import api

    with contextlib.suppress(KeyboardInterrupt):
        for event in api.events(session.settings, name, follow):
            _show(event)


@command(bench.app, "recognize")
def bench_recognize(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Holds video/ and photos/objects/.")],
    parts: Annotated[
        list[str] | None, typer.Option("--part", help="objects, gestures, speed or control. Repeatable; else all.")
    ] = None,
    frames: Annotated[int, typer.Option(min=10, help="Of each kind, for objects.")] = 200,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Objects and gestures in video: accuracy, speed-up, and the controller under overload."""
    from mediastorm.recognize.bench import suite

    bench.show(suite.measure(session.settings, data, parts or suite.PARTS, frames, seed, note))


def _choice(budget: float | None, model: str | None) -> "Choice | None":
    if budget is None and model is None:
        return None
    from mediastorm.api.shed import camera_choice

    return camera_choice(session.settings, budget, model)


def _numbers(option: str, text: str | None, example: str) -> list[int] | None:
    if text is None:
        return None
    parts = re.split(r"\s*[,xX\u00d7]\s*", text.strip())
    if len(parts) != len(re.findall(r"\d+", example)) or not all(re.fullmatch("[0-9]{1,6}", part) for part in parts):
        raise UsageError(f"{option} is {text!r}; write it like {example}")
    return list(map(int, parts))


def _tiles(text: str | None) -> tuple[int, int] | None:
    numbers = _numbers("--tiles", text, "2x2")
    return (numbers[0], numbers[1]) if numbers else None


def _show(event: dict[str, Any]) -> None:
    rest = {key: value for key, value in event.items() if key not in ("stream", "frame", "time", "type", "outline")}
    if outline := event.get("outline"):
        rest["at"] = ",".join(f"{sum(values) / len(outline):.0f}" for values in zip(*outline, strict=True))
    what = rest.pop(event["type"], "")
    details = "  ".join(f"{key} {value}" for key, value in rest.items())
    emit(event, printable(f"{event['stream']} frame {event['frame']}  {event['type']} {what}  {details}"))
    sys.stdout.flush()


def _counts(result: dict[str, Any], verb: str) -> str:
    return f"{result['read']:,} frames: " + ", ".join(f"{result[key]:,} {key}" for key in (verb, "dropped", "refused"))


def _end(result: dict[str, Any]) -> None:
    for refusal in result["refusals"]:
        note(refusal)
    if result["refused"]:
        raise typer.Exit(SOME_REFUSED)
