"""`bench filter`."""

from collections.abc import Iterator
from pathlib import Path

from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import cluster
from mediastorm.filter.bench import on_stack, simulated
from mediastorm.filter.bench.chains import QUERIES, train_query
from mediastorm.progress import Report
from mediastorm.settings import Settings


def measure(
    settings: Settings, data: Path, plots: Path | None, seeds: int, job: bool, report: Report
) -> Iterator[Figure]:
    report("Training the stages")
    queries = {name: train_query(data, name) for name in (QUERIES if job else ["fruit"])}
    yield from simulated.measure(queries["fruit"], plots, seeds)
    if not job:
        return
    results = {}
    with cluster(settings, report) as home:
        for name, query in queries.items():
            report(f"Running the job on {name}, for about four minutes")
            results[name] = on_stack.run_policies(home, query)
            yield from on_stack.figures(name, results[name])
    if plots:
        on_stack.plot(results, plots)
