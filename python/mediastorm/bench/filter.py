"""`bench filter`."""

from collections.abc import Iterator
from pathlib import Path

from mediastorm.bench import filter_job, filter_learners
from mediastorm.bench.figures import Figure
from mediastorm.bench.filter_data import QUERIES, train_query
from mediastorm.bench.photo_vectors import Report
from mediastorm.bench.rig import cluster
from mediastorm.settings import Settings


def measure(
    settings: Settings, data: Path, plots: Path | None, seeds: int, job: bool, report: Report
) -> Iterator[Figure]:
    report("Training the stages")
    queries = {name: train_query(data, name) for name in (QUERIES if job else ["fruit"])}
    yield from filter_learners.measure(queries["fruit"], plots, seeds)
    if not job:
        return
    results = {}
    with cluster(settings, report) as home:
        for name, query in queries.items():
            report(f"Running the job on {name}, for about four minutes")
            results[name] = filter_job.run_policies(home.settings, query)
            yield from filter_job.figures(name, results[name])
    if plots:
        filter_job.plot(results, plots)
