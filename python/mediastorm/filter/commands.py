"""`mediastorm filter`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mediastorm.cli import bench
from mediastorm.cli.decisions import Output, WithJob, decisions_file, end_with_refusals, number_or_word
from mediastorm.cli.output import Encoding, command, emit, note, printable, progress_bar, session, table
from mediastorm.errors import UsageError
from mediastorm.filter.declaration import JOB

app = typer.Typer(help="Keep part of a stream, with classifiers that adapt to the load.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The filter.", show_default=False)]
Items = Annotated[Path, typer.Argument(metavar="PATH", help="A folder of photos, or a file of vectors.")]

_COLUMNS = ("id", "outcome", "stage", "score", "point", "threshold", "stream", "replica", "reason")


@command(app)
def train(
    name: Name,
    labels: Annotated[Path, typer.Argument(metavar="LABELS", help="A table of photos or vectors, with labels.")],
    stages: Annotated[Path, typer.Option(metavar="FILE", help="The TOML file that names the stages.")],
    encoding: Encoding = None,
) -> None:
    """Fit and calibrate each stage, and write a report with the DET curves."""
    from mediastorm.filter import api
    from mediastorm.filter.report import summary_rows, summary_sentence

    with progress_bar() as progress:
        result = api.train(session.settings, name, labels, stages, progress, encoding)
    lines = [f"Trained {name} on {result['trained']:,} rows", table(summary_rows(result)), summary_sentence(result)]
    emit(result, "\n".join([*lines, f"Report: {result['report']}"]))
    _list_refusals(result["refusals"])


@command(app)
def run(
    name: Name,
    path: Items,
    rate: Annotated[float | None, typer.Option(help="Replay at so many items a second, and tune to that.")] = None,
    pin: Annotated[list[str] | None, typer.Option(metavar="STAGE=POINT", help="Hold a stage's false alarms.")] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Score and recalibrate on these first.")] = None,
    output: Output = None,
    encoding: Encoding = None,
) -> None:
    """Filter a folder or a file here, and print the ids that are accepted. With `into`, they are also added."""
    from mediastorm.api.filter import Run

    if malformed := [text for text in pin or [] if "=" not in text]:
        raise UsageError(f"--pin is {malformed[0]!r}; write it as STAGE=POINT, such as fruit=0.05")
    pins = {stage: number_or_word(point) for stage, _, point in (text.partition("=") for text in pin or [])}
    if len(pins) < len(pin or []):
        raise UsageError("--pin names a stage twice; give each stage one point")
    decisions = Run(session.settings, name, path, rate, pins, encoding, labels)
    with decisions_file(output, _COLUMNS, path) as write:
        for decision in decisions:
            emit(decision, printable(decision["id"]) if decision["outcome"] == "accepted" else None)
            write(map(decision.get, _COLUMNS))
    emit(decisions.summary | {"refusals": decisions.refusals})
    note(_describe(decisions.summary))
    if "into" in decisions.summary:
        note("Added {added:,} to {into}".format(**decisions.summary))
    _list_refusals(decisions.refusals)


@command(app)
def simulate(
    name: Name,
    rate: Annotated[float, typer.Option(help="Items a second.")],
    intervals: Annotated[int, typer.Option(min=1)] = 200,
    seeds: Annotated[int, typer.Option(min=1)] = 20,
    learner: Annotated[str | None, typer.Option(help="In place of the stage file's.")] = None,
    noise: Annotated[float, typer.Option(help="In the utility that the stages see, such as 0.05.")] = 0.0,
) -> None:
    """Tune the filter in a queueing simulator, at any rate."""
    from mediastorm.filter import api

    result = api.simulate(session.settings, name, rate, intervals, seeds, learner, noise)
    shown = sorted({at for at in (1, 10, 25, 50, 100, 200, 500, intervals) if at <= intervals})
    rows = [(at, f"{result['utility'][at - 1]:.4f}", f"{result['played'][at - 1]:.4f}") for at in shown]
    progress = table([("interval", "baseline", "played"), *rows])
    emit(result, f"{progress}\nThe best utility is {result['best']:.4f}\n\n{_points(result['baseline'])}")
    if result["reason"]:
        note(f"The chain earns nothing at this rate: {result['reason']}")


@command(app)
def send(
    name: Name,
    path: Items,
    rate: Annotated[float | None, typer.Option(help="Items a second, at most.")] = None,
    encoding: Encoding = None,
) -> None:
    """Put photos or vectors on the job's input topic."""
    from mediastorm.filter import api

    result = api.send(session.settings, name, path, rate, encoding)
    emit(result, f"Sent {result['sent']:,} items to {result['topic']}")
    _list_refusals(result["refusals"])


@command(app, "pin")
def pin_point(
    name: Name,
    stage: Annotated[str, typer.Argument(metavar="STAGE")],
    point: Annotated[str, typer.Argument(metavar="POINT", help="A false-alarm rate, 0 to 1, or auto to learn again.")],
) -> None:
    """Hold a stage of the running job at an operating point, or let it go."""
    from mediastorm.filter import api

    api.pin(session.settings, name, stage, number_or_word(point))
    outcome = "tunes itself again" if point == "auto" else f"is pinned at {point}"
    emit({"name": name, "stage": stage, "point": number_or_word(point)}, f"The stage {stage} of {name} {outcome}")


@command(app)
def status(name: Name) -> None:
    """Show the job's counts, utility and operating points."""

    found = JOB.status(session.settings, name)
    text = _describe(found) if found else f"The filter job of {name} has read nothing yet; `submit` starts it"
    emit(found or {}, text)


@command(bench.app, "filter")
def benchmark(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Holds photos/, with grocery.csv and objects.csv.")],
    plots: bench.Plots = Path(),
    seeds: Annotated[int, typer.Option(min=1, help="Of each simulation.")] = 20,
    job: WithJob = True,
) -> None:
    """Classifier chains: the learners against a grid search, and the job against fixed thresholds."""
    from mediastorm.filter.bench import suite

    bench.show(suite.measure(session.settings, data, plots, seeds, job, note))


def _describe(status: dict[str, Any]) -> str:
    lines = ["{read:,} read: {accepted:,} accepted, {rejected:,} rejected, {shed:,} shed, {refused:,} refused"]
    if status["utility"] is not None:
        lines.append("After {interval:,} intervals: {rate:,.0f} items a second, utility {utility:.4f}")
    if status.get("retried") or status.get("waiting"):
        lines.append("Overflow: {retried:,} judged again, {superseded:,} superseded, {waiting:,} messages waiting")
    if status.get("labels", {}).get("count"):
        lines.append(
            "Of {labels[count]:,} labelled items, it rightly accepted {labels[detections]:,}, "
            "wrongly accepted {labels[false_alarms]:,}, and missed {labels[misses]:,}"
        )
    if status.get("drifted"):
        lines.append(
            "Warning: {drifted:,} items came while the stream was unlike the training data, so their decisions may "
            "be wrong; feed some labels back, or train again"
        )
    return "\n".join([*(line.format(**status) for line in lines), _points(status["baseline"], status["nodes"])])


def _points(baseline: dict[str, Any], nodes: list[dict[str, Any]] | None = None) -> str:
    loads = {(node["stage"], node["replica"]): f"{node['load']:.2f}" for node in nodes or []}
    rows = [("stage", "replica", "point", "routed", "load" if loads else "")]
    for stage, learned in baseline.items():
        for replica, points in enumerate(learned["points"]):
            point = " ".join(f"{each:.4f}" for each in points) if learned["pin"] is None else f"{learned['pin']} pinned"
            if min(keeps := learned.get("keeps", {replica: [1]})[replica]) < 1:
                point += ", keeping the best " + " ".join(f"{each:.1%}" for each in keeps)
            routed = " ".join(f"{shares[replica]:.0%}" for shares in learned["routes"])
            rows.append((stage, str(replica), point, routed, loads.get((stage, replica), "")))
    return table(rows)


def _list_refusals(refusals: list) -> None:
    end_with_refusals([f"{refusal.source}: {refusal.reason}" for refusal in refusals], len(refusals))
